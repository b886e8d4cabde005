"""PathSelClus's mixture model, on sparse matrices."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import hstack

from ...state.compute.arrays import Array
from ...state.snapshot import Matrix
from ..batch.labels import encode_one_hot, find_top_columns
from ..linalg.matrices import compute_masked_product, normalize_l1
from ..metrics.clustering import build_contingency_table
from .clustering import solve_assignment
from .counts import MIN_PROBABILITY, CountMatrix, update_factors
from .initialization import compute_profiles, create_initial_partitions, has_all_clusters

_ROUNDS, _EM_ROUNDS = 10, 50
_MEMBERSHIP_TOLERANCE, _WEIGHT_TOLERANCE = 1e-3, 1e-2
_REFINEMENT_ENTRIES = 20_000_000
_MAX_PATH_WEIGHT = 1e9


class MixtureFit(NamedTuple):
    """The parameters of a fitted `PathMixture`, and its objective."""

    memberships: Array
    features: list[Array]
    """For each path, each cluster's distribution over the nodes at the end of the path."""
    weights: Array
    objective: float


class PathMixture:
    """Models each path's counts, scaled to a total of 1, as samples from a mixture with shared memberships."""

    def __init__(self, adjacency: list[Matrix], seeds: Array, strength: float) -> None:
        self.adjacency, self.seeds, self.strength = adjacency, seeds, strength
        self._counts = [CountMatrix(matrix) for matrix in adjacency]

    def create_initial_memberships(
        self, previous_clusters: Array, restart_count: int, rng: np.random.Generator
    ) -> list[Array]:
        """Return initial memberships for `restart_count` restarts, and for `previous_clusters` if no cluster is empty.

        The restarts are a spectral partition by all paths, then one by each path, then random ones from `rng`.
        """
        cluster_count, seed_clusters = self.seeds.shape[1], find_top_columns(self.seeds)
        matrices = [
            hstack(self.adjacency, format="csr"),
            *self.adjacency[: restart_count - 1 if len(self.adjacency) > 1 else 0],
        ]
        partitions = [previous_clusters] * has_all_clusters(previous_clusters, cluster_count)
        partitions += [
            create_initial_partitions(compute_profiles(matrix), cluster_count, "spectral", 1, rng)[0]
            for matrix in matrices
        ]
        initial = []
        for clusters in partitions:
            order = solve_assignment(build_contingency_table(seed_clusters, clusters, (cluster_count, cluster_count)))
            initial.append(encode_one_hot(clusters, cluster_count)[:, order] + 0.2 / cluster_count)
        initial += [1 + rng.random(self.seeds.shape) for _ in range(restart_count - len(matrices))]
        return [
            normalize_l1(np.where(seed_clusters[:, None] < 0, memberships, self.seeds), axis=1)
            for memberships in initial
        ]

    def compute_weighted_degrees(self, weights: Array) -> Array:
        """Return each node's total count over all paths, which are weighted by `weights`."""
        return weights @ np.array([matrix.sum(axis=1) for matrix in self.adjacency])

    def fit(self, memberships: Array) -> MixtureFit:
        """Fit from the initial `memberships` to a loose tolerance, which is enough to compare restarts."""
        features = [normalize_l1(matrix.T @ memberships) for matrix in self.adjacency]
        return self._alternate_updates(
            memberships, features, np.ones(len(self.adjacency)), _EM_ROUNDS, _MEMBERSHIP_TOLERANCE
        )

    def refine_fit(self, fit: MixtureFit) -> MixtureFit:
        """Continue `fit` to a tighter tolerance, with more EM rounds if the matrices are small.

        EM converges slowly if a path of high weight barely separates the clusters.
        """
        round_count = np.clip(
            _REFINEMENT_ENTRIES // sum(matrix.nnz for matrix in self.adjacency), _EM_ROUNDS, 20 * _EM_ROUNDS
        )
        return self._alternate_updates(
            fit.memberships,
            fit.features,
            fit.weights,
            round_count,
            _MEMBERSHIP_TOLERANCE * (_EM_ROUNDS / round_count) ** 1.5,
        )

    def _alternate_updates(
        self, memberships: Array, features: list[Array], weights: Array, round_count: int, tolerance: float
    ) -> MixtureFit:
        terms = []
        for _ in range(_ROUNDS):
            memberships, features = self._run_em(memberships, features, weights, round_count, tolerance)
            pairs = zip(self.adjacency, features, strict=True)
            terms = [
                optimize_path_weight(matrix, _compute_entry_probabilities(matrix, memberships, path_features))
                for matrix, path_features in pairs
            ]
            previous_weights, weights = weights, np.array([weight for weight, _ in terms])
            if np.abs(weights / previous_weights - 1).max() < _WEIGHT_TOLERANCE:
                break
        seed_term = self.strength * (self.seeds * np.log(np.maximum(memberships, MIN_PROBABILITY))).sum()
        return MixtureFit(memberships, features, weights, float(sum(value for _, value in terms) + seed_term))

    def _run_em(
        self, memberships: Array, features: list[Array], weights: Array, round_count: int, tolerance: float
    ) -> tuple[Array, list[Array]]:
        for _ in range(round_count):
            expected_counts, new_features = self.strength * self.seeds, []
            for counts, path_features, weight in zip(self._counts, features, weights, strict=True):
                membership_gradient, feature_gradient = counts.compute_gradients(memberships, path_features)
                expected_counts = expected_counts + weight * memberships * membership_gradient
                new_features.append(update_factors(path_features, feature_gradient))
            previous_memberships = memberships
            memberships = normalize_l1(expected_counts, axis=1)
            features = new_features
            if np.abs(memberships - previous_memberships).sum(axis=1).mean() < tolerance:
                break
        return memberships, features


def _compute_entry_probabilities(matrix: Matrix, memberships: Array, features: Array) -> Array:
    return np.maximum(compute_masked_product(matrix, memberships, features), MIN_PROBABILITY)


def optimize_path_weight(matrix: Matrix, probabilities: Array) -> tuple[float, float]:
    """Return a path's optimal weight and its term of the objective, from its counts and their `probabilities`."""
    from scipy.optimize import brentq
    from scipy.special import digamma, gammaln

    # `digamma` and `gammaln` are slow, so they are evaluated once for each distinct count.
    (values, value_counts), (sums, sum_counts) = (
        np.unique(x, return_counts=True) for x in (matrix.data, matrix.sum(axis=1))
    )
    column_count, log_likelihood = matrix.shape[1], matrix.data @ np.log(probabilities)

    def compute_derivative(log_weight: float) -> float:
        path_weight = np.exp(log_weight)
        return (
            log_likelihood
            + (sum_counts * sums) @ digamma(path_weight * sums + column_count)
            - (value_counts * values) @ digamma(path_weight * values + 1)
        )

    low, high = np.log(1 / _MAX_PATH_WEIGHT), np.log(_MAX_PATH_WEIGHT)
    root: Any = (
        low
        if compute_derivative(low) <= 0
        else high
        if compute_derivative(high) >= 0
        else brentq(compute_derivative, low, high, xtol=1e-4)
    )
    weight = np.exp(root)
    row_term = sum_counts @ (gammaln(weight * sums + column_count) - gammaln(column_count))
    return float(weight), float(weight * log_likelihood + row_term - value_counts @ gammaln(weight * values + 1))
