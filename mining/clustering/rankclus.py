"""`hinstream mine rankclus`."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from ...state.compute.arrays import Array
from ...state.snapshot import Snapshot
from ..batch import Algorithm, Result, Run, setting
from ..batch.labels import encode_one_hot
from ..batch.ranks import TopSetting
from ..linalg.matrices import (
    compute_masked_product,
    compute_reciprocals,
    normalize_l1,
    replace_values,
    require_score_memory,
)
from ..ranking.functions import DAMPING, BiTypedNetwork, RankingMethod
from .clustering import Clustering, create_partition_error, find_linked_rows, get_previous_clusters, scatter_rows
from .initialization import (
    InitializationMethod,
    assign_nearest_centroids,
    compute_modularity,
    compute_profiles,
    create_initial_partitions,
    has_all_clusters,
)
from .report import build_clustering_result
from .settings import CLUSTERS, RestartsSetting

_ROUNDS, _RANKING_ROUNDS, _EM_ROUNDS = 20, 10, 5
# Score matrices that are allocated at the same time, in addition to one for each restart.
_SCORE_COPIES = 10


class RankClus(Algorithm, frozen=True, kw_only=True):
    """Cluster the nodes where a meta-path starts, and rank both its ends in each cluster.

    The ranks within a cluster define its model, and nodes move to the cluster whose model fits them best. It suits
    targets with many links each. From Sun, Han, Zhao, Yin, Cheng and Wu, EDBT 2009.
    """

    name: ClassVar[str] = "rankclus"
    example: ClassVar[dict[str, Any]] = {"path": "venue-paper-author", "clusters": 3}

    path: Annotated[str, setting("A meta-path from the type to cluster to its attribute type.")]
    clusters: Annotated[int, CLUSTERS]
    ranking: Annotated[RankingMethod, setting("The ranking function within a cluster.")] = "authority"
    start: Annotated[InitializationMethod, setting("The initial partition; the paper's is random.")] = "spectral"
    restarts: RestartsSetting = 8
    top: TopSetting = None

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        path, cluster_count = snapshot.path(self.path), self.clusters
        target_type, attribute_type = path.types[0], path.types[-1]
        node_count = snapshot.count_nodes(target_type)
        previous_clusters = get_previous_clusters(snapshot, run.previous, target_type)
        require_score_memory(
            node_count + snapshot.count_nodes(attribute_type), cluster_count, _SCORE_COPIES + self.restarts
        )
        # The paper's undamped ranks separate clusters better. The reported ranks are damped.
        network = BiTypedNetwork.from_path(snapshot, path, damping=1)
        rows = find_linked_rows(network.adjacency.sum(axis=1), target_type, cluster_count)
        network = replace(network, adjacency=network.adjacency[rows])
        profiles = compute_profiles(network.adjacency)
        partitions = [previous_clusters[rows]] * has_all_clusters(previous_clusters[rows], cluster_count)
        partitions += create_initial_partitions(profiles, cluster_count, self.start, self.restarts, run.rng)
        fits = run.map(partial(fit_rankclus, network, self.ranking, cluster_count), partitions, "restarts")
        scores = [compute_modularity(profiles, fit.clusters, cluster_count) for fit in fits]
        best_fit = fits[np.argmax(scores)]
        if not has_all_clusters(best_fit.clusters, cluster_count):
            raise create_partition_error(cluster_count, target_type)
        members = encode_one_hot(best_fit.clusters, cluster_count)
        targets, attributes = replace(network, damping=DAMPING).compute_ranks(members, self.ranking, _RANKING_ROUNDS)
        ranks = {attribute_type: attributes} | {target_type: scatter_rows(targets, rows, node_count)}
        clustering = Clustering(
            {target_type: scatter_rows(best_fit.clusters, rows, node_count, -1)},
            {target_type: scatter_rows(best_fit.memberships, rows, node_count)},
            dict(reversed(ranks.items())),
            cluster_count,
        )
        metrics = {"modularity": max(scores), "starts": len(partitions), "rounds": best_fit.rounds}
        return build_clustering_result(
            snapshot, clustering.renumber_clusters(previous_clusters), run.previous, self.top, metrics
        )


class RankClusFit(NamedTuple):
    """The outcome of one RankClus restart."""

    clusters: Array
    memberships: Array
    rounds: int


def fit_rankclus(network: BiTypedNetwork, method: RankingMethod, cluster_count: int, clusters: Array) -> RankClusFit:
    """Alternate ranking by `method` and reassignment on `network`, from the initial partition `clusters`.

    It stops when no node moves, or when a move would leave one of `cluster_count` clusters empty.
    """
    adjacency, rounds = network.adjacency, 0
    while True:
        _, attributes = network.compute_ranks(encode_one_hot(clusters, cluster_count), method, _RANKING_ROUNDS)
        targets, priors = normalize_l1(adjacency @ attributes), np.full(cluster_count, 1 / cluster_count)
        for _ in range(_EM_ROUNDS):
            ratios = replace_values(
                adjacency,
                adjacency.data * compute_reciprocals(compute_masked_product(adjacency, targets * priors, attributes)),
            )
            priors = normalize_l1(priors * (targets * (ratios @ attributes)).sum(axis=0))
        memberships, rounds = normalize_l1(targets * priors, axis=1), rounds + 1
        new_clusters = np.where(
            memberships.any(axis=1), assign_nearest_centroids(memberships, clusters, cluster_count), clusters
        )
        if rounds == _ROUNDS or (new_clusters == clusters).all() or not has_all_clusters(new_clusters, cluster_count):
            return RankClusFit(np.where(clusters < 0, new_clusters, clusters), memberships, rounds)
        clusters = new_clusters
