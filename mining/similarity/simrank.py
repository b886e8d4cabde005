"""SimRank on a weighted bipartite network (Jeh and Widom, KDD 2002)."""

import numpy as np
from scipy.sparse import bmat
from scipy.sparse.csgraph import connected_components

from ...state import UsageError
from ...state.common.query_limits import check_query_limits
from ...state.compute.arrays import Array, iter_chunks
from ...state.snapshot import Matrix
from ..linalg.matrices import normalize_rows, scale_matrix

MAX_NODE_COUNT = 2000
_DECAY = 0.8
_CONVERGENCE_TOLERANCE = 1e-6
_CHUNK_ELEMENT_COUNT = 1 << 22


def compute_simrank_row(biadjacency: Matrix, row: int) -> Array:
    """Return the similarity of `row` to all rows of `biadjacency`.

    Either side's scores determine the other's, so only those of the smaller side of the row's connected component
    are stored. Raises `UsageError` if that side has more than `MAX_NODE_COUNT` nodes.
    """
    row_count = biadjacency.shape[0]
    _, components = connected_components(bmat([[None, biadjacency], [biadjacency.T, None]]), directed=False)
    rows, columns = (np.flatnonzero(side == components[row]) for side in np.split(components, [row_count]))
    if min(len(rows), len(columns)) > MAX_NODE_COUNT:
        raise UsageError(
            f"simrank needs at most {MAX_NODE_COUNT:,} connected nodes at the path's start or at its middle, and there "
            f"are {len(rows):,} and {len(columns):,}; pagerank has no such limit"
        )
    scores, component, index = np.zeros(row_count), biadjacency[rows][:, columns], rows.searchsorted(row)
    if len(rows) <= len(columns):
        scores[rows] = _compute_row_similarities(component)[index]
    elif len(columns):
        transition, column_scores = normalize_rows(component), _compute_row_similarities(component.T.tocsr())
        scores[rows] = _DECAY * (transition @ (transition[[index]] @ column_scores).ravel())
    scores[row] = 1
    return scores


def _compute_row_similarities(biadjacency: Matrix) -> Array:
    forward, backward = normalize_rows(biadjacency), normalize_rows(biadjacency.T.tocsr())
    round_trip, scores = forward @ backward, np.eye(biadjacency.shape[0])
    round_trip = round_trip.toarray() if round_trip.nnz > scores.size / 30 else round_trip
    chunks = [backward[rows] for rows in iter_chunks(np.arange(backward.shape[0]), _CHUNK_ELEMENT_COUNT // len(scores))]
    while True:
        check_query_limits()
        # The columns' scores are `_DECAY * backward @ scores @ backward.T`, plus a correction to a unit diagonal.
        correction = 1 - _DECAY * np.concatenate([chunk.multiply(chunk @ scores).sum(axis=1) for chunk in chunks])
        corrected = (scale_matrix(forward, None, correction) @ forward.T).toarray()
        new_scores = _DECAY * (_DECAY * (round_trip @ (round_trip @ scores).T) + corrected)
        np.fill_diagonal(new_scores, 1)
        if np.abs(new_scores - scores).max() < _CONVERGENCE_TOLERANCE:
            return new_scores
        scores = new_scores
