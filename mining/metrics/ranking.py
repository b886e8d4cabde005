"""Metrics of scored pairs and of ranked lists."""

import numpy as np

from ...state.compute.arrays import Array
from ...state.snapshot import Matrix
from ..linalg.sparse_products import gather_entries
from ..linalg.top_k import ScoredPairs, compute_row_positions


def compute_auc(scores: Array, is_linked: Array, weights: Array | None = None) -> float:
    """Return the area under the ROC curve of `scores` for the outcomes `is_linked`, with sample `weights`."""
    from sklearn.metrics import roc_auc_score

    return np.asarray(roc_auc_score(is_linked, scores, sample_weight=weights)).item()


def compute_list_metrics(ranked: ScoredPairs, truth: Matrix, top_k: int) -> dict[str, float]:
    """Return the recall and the mean reciprocal rank of `ranked` at `top_k`, over the non-empty rows of `truth`.

    >>> from scipy.sparse import csr_array
    >>> ranked = np.array([0, 0]), np.array([1, 2]), np.array([9, 8])
    >>> compute_list_metrics(ranked, csr_array([[1, 0, 1], [0, 0, 0]]), 2)
    {'recall': 0.5, 'mrr': 0.5}
    """
    rows, columns, _ = ranked
    positions, relevant_counts = compute_row_positions(rows), np.diff(truth.indptr)
    is_hit = (gather_entries(truth, rows, columns) > 0) & (positions < top_k)
    reciprocal_ranks = np.zeros(len(relevant_counts))
    np.maximum.at(reciprocal_ranks, rows[is_hit], 1 / (1 + positions[is_hit]))
    query_count = max(np.count_nonzero(relevant_counts), 1)
    recall = (1 / relevant_counts[rows[is_hit]]).sum() / query_count
    return {"recall": float(recall), "mrr": float(reciprocal_ranks.sum() / query_count)}
