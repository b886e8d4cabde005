"""Top-k selection on numpy arrays. Scores must not be NaN."""

import numpy as np

from ...state.compute.arrays import Array

ScoredPairs = tuple[Array, Array, Array]
"""The rows, the columns and the scores of pairs."""


def mask_top_k(scores: Array, count: int) -> Array:
    """Return a mask of the `count` highest `scores`, and of all that tie with the lowest of those."""
    if len(scores) <= count:
        return np.ones(len(scores), bool)
    return scores >= np.partition(scores, -count)[-count]


def select_top_k(scores: Array, count: int | None = None) -> Array:
    """Return the indices of the `count` highest `scores`, or of all, highest first. Ties go to the lower index.

    >>> select_top_k(np.array([1, 5, 3, 5, 3]), 3).tolist()
    [1, 3, 2]
    """
    indices = np.flatnonzero(mask_top_k(scores, len(scores) if count is None else count))
    return indices[np.argsort(-scores[indices], kind="stable")[:count]]


def select_top_pairs(pairs: ScoredPairs, top_k: int) -> ScoredPairs:
    """Return the `top_k` highest-scoring `pairs` of each row, by row and then by score. Ties go to the lower column."""
    rows, columns, scores = pairs
    order = np.lexsort((columns, -scores, rows))
    order = order[compute_row_positions(rows[order]) < top_k]
    return rows[order], columns[order], scores[order]


def compute_row_positions(rows: Array) -> Array:
    """Return each element's position, from 0, within its run of equal values in the sorted array `rows`."""
    return np.arange(len(rows)) - np.searchsorted(rows, rows)
