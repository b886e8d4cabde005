"""Personalised PageRank on a bipartite network."""

import numpy as np

from ...state.common.query_limits import check_query_limits
from ...state.compute.arrays import Array
from ...state.snapshot import Matrix
from ..linalg.matrices import compute_reciprocals


def compute_bipartite_pagerank(
    adjacency: Matrix, row_restarts: Array, column_restarts: Array, damping: float, tolerance: float
) -> tuple[Array, Array]:
    """Return the PageRank of the rows and of the columns of `adjacency` under `damping`, to within `tolerance`.

    Each column of `row_restarts` and `column_restarts` is one walk's restart distribution.
    """
    row_scales, column_scales = (damping * compute_reciprocals(adjacency.sum(axis=axis))[:, None] for axis in (1, 0))
    rows, columns = (1 - damping) * row_restarts, (1 - damping) * column_restarts
    for _ in range(int(np.log(tolerance) / np.log(damping) / 2) + 1):
        check_query_limits()
        columns = adjacency.T @ (row_scales * rows) + (1 - damping) * column_restarts
        rows = adjacency @ (column_scales * columns) + (1 - damping) * row_restarts
    return rows, columns
