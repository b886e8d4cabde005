"""NetClus's model of a star network, on sparse matrices."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import hstack

from ...state.compute.arrays import Array
from ...state.containers.sparse_products import multiply_sparse
from ...state.snapshot import Matrix
from ..batch.labels import encode_one_hot
from ..linalg.dense_products import multiply_dense
from ..linalg.matrices import compute_reciprocals, normalize_l1, normalize_rows
from .counts import MIN_PROBABILITY
from .initialization import (
    InitializationMethod,
    assign_nearest_centroids,
    compute_modularity,
    compute_profiles,
    create_initial_partitions,
    has_all_clusters,
)

_ROUNDS, _EM_ROUNDS, _AUTHORITY_ROUNDS = 30, 5, 5
_MOVE_TOLERANCE = 0.001
_HUB_DEGREE = 20


class StarFit(NamedTuple):
    """The outcome of one NetClus restart."""

    clusters: Array
    memberships: Array
    ranks: dict[str, Array]
    log_likelihood: float
    """The mean over the centres."""
    rounds: int


@dataclass(frozen=True)
class StarNetwork:
    """For each attribute type, the adjacency matrix from centres to attributes. Every centre has a link."""

    adjacency: dict[str, Matrix]
    smoothing: float
    authority: tuple[str, ...] = ()
    priors: dict[str, Array] = field(default_factory=dict)
    """By type, the seeds' prior on the ranks of their clusters. A column sums to the weight of the prior."""
    pinned: Array | None = None
    """For each centre, the cluster that a seed assigns it to, or -1."""

    @property
    def centre_count(self) -> int:
        """The number of centres."""
        return next(iter(self.adjacency.values())).shape[0]

    def extract_subnetwork(self, rows: Array) -> tuple[StarNetwork, dict[str, Array]]:
        """Return the subnetwork that the centres `rows` induce, and the indices of its attributes by type."""
        adjacency = {name: matrix[rows] for name, matrix in self.adjacency.items()}
        columns = {name: np.flatnonzero(matrix.sum(axis=0)) for name, matrix in adjacency.items()}
        adjacency = {name: matrix[:, columns[name]] for name, matrix in adjacency.items()}
        return replace(self, adjacency=adjacency, priors={}, pinned=None), columns

    def compute_ranks(self, members: Array) -> dict[str, Array]:
        """Return each type's ranks within subnetworks. Each column of `members` is the indicator of one's centres."""
        ranks = {name: normalize_l1(multiply_dense(matrix.T, members)) for name, matrix in self.adjacency.items()}
        means = {name: normalize_rows(self.adjacency[name]) for name in self.authority}
        for _ in range(_AUTHORITY_ROUNDS):
            for name, other in zip(self.authority, self.authority[::-1], strict=True):
                ranks[name] = normalize_l1(self.adjacency[name].T @ (members * (means[other] @ ranks[other])))
        return ranks

    def fit(self, cluster_count: int, clusters: Array) -> StarFit:
        """Alternate ranking and reassignment, from the initial partition `clusters`.

        It stops when few centres move, or when a move would leave one of `cluster_count` clusters empty.
        """
        background, rounds, is_converged = self.compute_ranks(np.ones((self.centre_count, 1))), 0, False
        while True:
            ranks = self.compute_ranks(encode_one_hot(clusters, cluster_count))
            posteriors, log_likelihood = self._compute_posteriors(ranks, background)
            new_clusters, rounds = assign_nearest_centroids(posteriors, clusters, cluster_count), rounds + 1
            new_clusters = new_clusters if self.pinned is None else np.where(self.pinned < 0, new_clusters, self.pinned)
            if is_converged or rounds == _ROUNDS or not has_all_clusters(new_clusters, cluster_count):
                return StarFit(
                    np.where(clusters < 0, new_clusters, clusters),
                    normalize_l1(posteriors, axis=1),
                    ranks,
                    log_likelihood,
                    rounds,
                )
            is_converged, clusters = (new_clusters != clusters).mean() <= _MOVE_TOLERANCE, new_clusters

    def compute_memberships(self, attribute_type: str, centre_memberships: Array) -> Array:
        """Return the memberships of the nodes of `attribute_type`: for each, the mean of its `centre_memberships`."""
        return normalize_l1(multiply_dense(self.adjacency[attribute_type].T, centre_memberships), axis=1)

    def _compute_posteriors(self, ranks: dict[str, Array], background: dict[str, Array]) -> tuple[Array, float]:
        log_likelihoods: Array = np.zeros((1, 1))
        for name, matrix in self.adjacency.items():
            cluster_ranks, background_ranks = ranks[name], background[name]
            if name in self.priors:
                cluster_ranks = cluster_ranks * (1 - self.priors[name].sum(axis=0)) + self.priors[name]
            smoothed = np.hstack(
                [(1 - self.smoothing) * cluster_ranks + self.smoothing * background_ranks, background_ranks]
            )
            log_likelihoods = log_likelihoods + multiply_dense(matrix, np.log(np.maximum(smoothed, MIN_PROBABILITY)))
        maxima = log_likelihoods.max(axis=1, keepdims=True)
        likelihoods = np.exp(np.maximum(log_likelihoods - maxima, -300))
        cluster_priors = normalize_l1(np.ones(log_likelihoods.shape[1]))
        for _ in range(_EM_ROUNDS):
            cluster_priors = normalize_l1(
                cluster_priors * (compute_reciprocals(likelihoods @ cluster_priors) @ likelihoods)
            )
        totals = likelihoods @ cluster_priors
        return (likelihoods * cluster_priors / totals[:, None])[:, :-1], float(np.log(totals).mean() + maxima.mean())


@dataclass(frozen=True)
class StarInitialization:
    """Initial partitions of a star network's centres, and the criterion that selects among their fits.

    A hub is an attribute with many centres, such as a venue. Its centres reinforce each other's cluster, so no round of
    NetClus moves it, and the likelihood favours any grouping of hubs with even sizes. So if a hub type predicts the
    other attributes well, the hubs are clustered first, and fits are scored by the modularity of the hubs' clusters.
    """

    partitions: list[Array]
    hub_type: str | None = None
    hub_rows: Array | None = None
    hub_profiles: Matrix | None = None

    @classmethod
    def from_star(
        cls,
        star: StarNetwork,
        cluster_count: int,
        method: InitializationMethod,
        restart_count: int,
        rng: np.random.Generator,
    ) -> StarInitialization:
        """Create up to `restart_count` partitions of `star` into `cluster_count` clusters, by `method`."""
        linked_columns = {name: np.flatnonzero(matrix.sum(axis=0)) for name, matrix in star.adjacency.items()}
        hub_types = [
            name
            for name in linked_columns
            if cluster_count <= len(linked_columns[name]) <= star.centre_count / _HUB_DEGREE
        ]
        if method == "random" or not hub_types or len(linked_columns) == 1:
            return cls(
                create_initial_partitions(_compute_star_profiles(star), cluster_count, method, restart_count, rng)
            )
        hub_type = min(hub_types, key=lambda name: len(linked_columns[name]))
        other_adjacency = hstack([matrix for name, matrix in star.adjacency.items() if name != hub_type], format="csr")
        hub_adjacency = star.adjacency[hub_type][:, linked_columns[hub_type]]
        hub_attributes = multiply_sparse(
            hub_adjacency.T, other_adjacency, f"the attributes of each {hub_type}", copy_count=3
        ).tocsr()
        profiles, hub_profiles = compute_profiles(other_adjacency), compute_profiles(hub_attributes)
        votes = [
            hub_adjacency @ encode_one_hot(partition, cluster_count)
            for partition in create_initial_partitions(hub_profiles, cluster_count, method, restart_count, rng)
        ]
        hub_partitions = [np.where(vote.any(axis=1), vote.argmax(axis=1), -1) for vote in votes]
        direct_partition = create_initial_partitions(profiles, cluster_count, method, 1, rng)[0]
        if (
            compute_modularity(profiles, hub_partitions[0], cluster_count)
            < compute_modularity(profiles, direct_partition, cluster_count) / 2
        ):
            return cls(create_initial_partitions(profiles, cluster_count, method, restart_count, rng))
        return cls(hub_partitions, hub_type, linked_columns[hub_type], hub_profiles)

    def score_fit(self, star: StarNetwork, fit: StarFit) -> float:
        """Return the selection criterion of `fit` on `star`. Higher is better."""
        if self.hub_type is None:
            return fit.log_likelihood
        clusters = star.compute_memberships(self.hub_type, fit.memberships)[self.hub_rows].argmax(axis=1)
        return compute_modularity(self.hub_profiles, clusters, fit.memberships.shape[1])


def _compute_star_profiles(star: StarNetwork) -> Matrix:
    return compute_profiles(hstack(list(star.adjacency.values()), format="csr"))
