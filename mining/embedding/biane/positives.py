"""Dynamic positives: for a node's latent in one view, the nearest latents of the other view."""

from typing import Any

import numpy as np
from usearch.index import Index

from ....state.compute.arrays import Array

NEIGHBOUR_COUNT = 5
_MAX_EXACT_SEARCH_POINTS = 1000


def find_nearest_points(task: tuple[Array, Array]) -> Array:
    """For `task` = (queries, points), return each query's `NEIGHBOUR_COUNT` nearest points by inner product.

    The search is exact for few points, and uses an HNSW index otherwise.
    """
    queries, points = task
    if len(points) <= _MAX_EXACT_SEARCH_POINTS:
        return np.argsort(-queries @ points.T, axis=1)[:, :NEIGHBOUR_COUNT]
    index = Index(ndim=points.shape[1], metric="ip", dtype="f32", connectivity=8, expansion_add=32, expansion_search=32)
    # One thread, because the graph depends on the order in which points arrive.
    index.add(np.arange(len(points)), points, threads=1)
    matches: Any = index.search(queries, NEIGHBOUR_COUNT, threads=1)
    keys = matches.keys.astype(np.int64)
    return np.where(np.arange(NEIGHBOUR_COUNT) < matches.counts[:, None], keys, keys[:, :1])
