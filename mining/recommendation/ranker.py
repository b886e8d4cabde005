"""A linear ranker, trained on the candidates of each query and their outcomes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...state.compute.arrays import Array
from ...state.compute.memory import require_memory
from ...state.snapshot import Matrix
from ..batch.model_serialization import stored_as
from ..linalg.sparse_products import gather_entries
from ..linalg.top_k import ScoredPairs, compute_row_positions, select_top_pairs
from ..supervised.scaling import FeatureScaler

_PRIOR_WEIGHT = 0.1
_L2_PENALTY, _GROUP_L2_PENALTY = 1.0, 10.0
_MAX_ITERATIONS = 60
_MAX_QUERIES, _QUERY_CHUNK_SIZE = 4000, 500


class CandidateFeatures(NamedTuple):
    """Pairs of a query (`rows`) and an item (`columns`), sorted by query."""

    rows: Array
    columns: Array
    values: Array
    """A row of non-negative features for each pair."""
    memberships: Array
    """A row of group memberships for each query."""


@dataclass(frozen=True)
class Ranker:
    """A query's feature weights are `shared_weights` plus its memberships times `group_offsets`."""

    scaling: FeatureScaler = stored_as("scaling")
    shared_weights: Array = stored_as("shared")
    group_offsets: Array = stored_as("departures")

    @classmethod
    def fit(cls, candidates: CandidateFeatures, truth: Matrix) -> Ranker:
        """Maximize the softmax likelihood of each query's items in `truth`, among its `candidates`.

        This is Bayesian personalised ranking against all candidates of a query. The L2 penalty keeps a group with few
        queries near the shared weights. Raises `MemoryLimitError` if the features do not fit.
        """
        from scipy.optimize import minimize

        scaling, feature_count = FeatureScaler.fit(candidates.values), candidates.values.shape[1]
        is_relevant = gather_entries(truth, candidates.rows, candidates.columns) > 0
        queries = np.unique(candidates.rows[is_relevant])
        mask = np.isin(candidates.rows, queries)
        positions = np.searchsorted(queries, candidates.rows[mask]), compute_row_positions(candidates.rows[mask])
        shape = len(queries), int(positions[1].max(initial=0)) + 1
        # The padded float32 features, and three temporary copies while they are scaled.
        require_memory(16 * math.prod(shape) * feature_count, f"the features of {len(queries):,} candidate lists")
        features = np.zeros((*shape, feature_count), np.float32)
        padding = np.full(shape, -np.inf)
        targets = np.zeros(shape)
        features[positions] = scaling(candidates.values[mask])
        padding[positions] = 0
        targets[positions] = is_relevant[mask]
        targets /= targets.sum(axis=1, keepdims=True)
        # After this scaling every parameter has the same L2 penalty, which conditions the problem better.
        memberships = np.column_stack(
            [np.full(len(queries), _L2_PENALTY**-0.5), candidates.memberships[queries] * _GROUP_L2_PENALTY**-0.5]
        )

        def compute_loss(parameters: Array) -> tuple[float, Array]:
            weights = (_PRIOR_WEIGHT + memberships @ parameters.reshape(-1, feature_count)).astype(np.float32)
            scores = (features @ weights[:, :, None])[:, :, 0].astype(np.float64)
            maxima = (scores + padding).max(axis=1, keepdims=True)
            exponentials = np.exp(scores + padding - maxima)
            totals = exponentials.sum(axis=1, keepdims=True)
            gradients = ((exponentials / totals - targets).astype(np.float32)[:, None, :] @ features)[:, 0]
            value = (np.log(totals) + maxima).sum() - np.vdot(targets, scores) + parameters @ parameters / 2
            return float(value), (memberships.T @ gradients).ravel() + parameters

        initial, options = np.zeros(memberships.shape[1] * feature_count), {"maxiter": _MAX_ITERATIONS, "ftol": 1e-6}
        optimum = minimize(compute_loss, initial, jac=True, method="L-BFGS-B", options=options).x.reshape(
            -1, feature_count
        )
        return cls(scaling, _PRIOR_WEIGHT + optimum[0] * _L2_PENALTY**-0.5, optimum[1:] * _GROUP_L2_PENALTY**-0.5)

    def score_candidates(self, candidates: CandidateFeatures) -> Array:
        """Return the score of each pair of `candidates`."""
        weights = self.shared_weights + candidates.memberships[:, : len(self.group_offsets)] @ self.group_offsets
        return np.einsum("pf,pf->p", self.scaling(candidates.values), weights.astype(np.float32)[candidates.rows])

    def rank_candidates(self, candidates: CandidateFeatures, top_k: int) -> ScoredPairs:
        """Return the `top_k` highest-scoring `candidates` of each query."""
        return select_top_pairs((candidates.rows, candidates.columns, self.score_candidates(candidates)), top_k)


def sample_queries(truth: Matrix, rng: np.random.Generator, max_count: int = _MAX_QUERIES) -> Array:
    """Return up to `max_count` random non-empty rows of `truth`. A few thousand determine a few hundred weights."""
    return rng.permutation(np.flatnonzero(np.diff(truth.indptr)))[:max_count]


def collect_candidates(build_candidates: Callable[[Array], CandidateFeatures], queries: Array) -> CandidateFeatures:
    """Call `build_candidates` on `queries` in chunks, and concatenate the results."""
    starts = range(0, max(len(queries), 1), _QUERY_CHUNK_SIZE)
    parts = [build_candidates(queries[start : start + _QUERY_CHUNK_SIZE]) for start in starts]
    parts = [part._replace(rows=part.rows + start) for part, start in zip(parts, starts, strict=True)]
    return CandidateFeatures(*map(np.concatenate, zip(*parts, strict=True)))
