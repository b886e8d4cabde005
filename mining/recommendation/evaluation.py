"""Evaluation of a recommender and its baselines on held-out links."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ...state.compute.arrays import Array
from ...state.snapshot import Matrix
from ..batch import Run
from ..linalg.sparse_products import get_coordinates, multiply_top_k
from ..linalg.top_k import ScoredPairs, select_top_pairs
from ..metrics.ranking import compute_list_metrics
from ..supervised.suggestions import suggest_for_all


def suggest_by_product(
    profiles: Matrix | None, scores: Matrix, known_links: Matrix | None, queries: Array, top_k: int
) -> ScoredPairs:
    """Return the `top_k` entries of `profiles @ scores` for the rows `queries`, except `known_links`.

    If `profiles` is `None`, `scores` is one row that applies to every query.
    """
    rows = csr_array(np.ones((len(queries), 1))) if profiles is None else profiles[queries]
    top_entries = multiply_top_k(rows, scores, top_k, None if known_links is None else known_links[queries])
    return select_top_pairs((*get_coordinates(top_entries), top_entries.data), top_k)


def evaluate_recommender(
    suggest: Callable[[Array, int], ScoredPairs], queries: Array, truth: Matrix, top_k: int, run: Run
) -> dict[str, float]:
    """Return `compute_list_metrics` of the `top_k` suggestions of `suggest` for `queries`, sorted rows of `truth`."""
    rows, columns, scores = suggest_for_all(suggest, queries, top_k, replace(run, executor=map), "")
    return compute_list_metrics((np.searchsorted(queries, rows), columns, scores), truth[queries], top_k)
