"""`hinstream mine netclus`."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from scipy.sparse import hstack

from ...state import HinstreamError, MetaPath, UsageError
from ...state.compute.arrays import Array
from ...state.metapaths.metapath import Step
from ...state.snapshot import Snapshot
from ..batch import Algorithm, Result, Run, setting
from ..batch.labels import encode_labels, encode_one_hot, find_top_columns
from ..batch.ranks import TopSetting
from ..linalg.matrices import normalize_l1, require_score_memory, sum_by_group
from ..ranking.pagerank import compute_bipartite_pagerank
from .clustering import (
    Clustering,
    create_partition_error,
    find_linked_rows,
    get_previous_clusters,
    get_previous_values,
    scatter_rows,
    solve_assignment,
)
from .hierarchy import ClusterHierarchy
from .initialization import InitializationMethod, has_all_clusters
from .report import build_clustering_result
from .settings import CLUSTERS, RestartsSetting, SeedsSetting, resolve_seed_labels
from .star import StarFit, StarInitialization, StarNetwork

_SEED_PRIOR_WEIGHT = 0.9
_DAMPING = 0.85
# Score matrices that are allocated at the same time, in addition to one for each restart.
_SCORE_COPIES = 10


class NetClus(Algorithm, frozen=True, kw_only=True):
    """Cluster a centre type together with the types that it links to, and rank every type in each cluster.

    Each cluster is a subnetwork, and a centre moves to the cluster under which its links have the highest likelihood.
    From Sun, Yu and Han, KDD 2009.
    """

    name: ClassVar[str] = "netclus"
    example: ClassVar[dict[str, Any]] = {"center": "paper", "clusters": 3}

    center: Annotated[str, setting("The type to cluster.")]
    clusters: Annotated[int, CLUSTERS] | None = None
    attributes: Annotated[tuple[str, ...], setting("An attribute type of the centres. Default: all, and word.")] = ()
    seeds: SeedsSetting = {}  # noqa: RUF012
    levels: Annotated[int, setting("Split clusters recursively to this depth.", ge=1, le=8)] = 1
    subclusters: (
        Annotated[int, setting("The cluster count at each lower level. Default: --clusters.", ge=2, le=1000)] | None
    ) = None
    authority: Annotated[tuple[str, ...], setting("Two attribute types to rank by mutual authority.")] = ()
    smoothing: Annotated[float, setting("The weight of the background model in each cluster.", gt=0, lt=1)] = 0.3
    start: Annotated[InitializationMethod, setting("The initial partition; the paper's is random.")] = "spectral"
    restarts: RestartsSetting = 8
    top: TopSetting = None

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        centre_type = snapshot.resolve_type(self.center)
        seed_labels, cluster_count = resolve_seed_labels(self.seeds, self.clusters)
        star, rows = self._build_star(snapshot, centre_type, cluster_count)
        node_count = snapshot.count_nodes(centre_type)
        previous_clusters = get_previous_clusters(snapshot, run.previous, centre_type)
        seeds = encode_labels(snapshot, self.seeds, seed_labels)
        if invalid_types := sorted(seeds.keys() - {centre_type, *star.adjacency}):
            raise UsageError(
                f"seeds of type {invalid_types[0]!r} are neither centres nor attributes: {', '.join(star.adjacency)}"
            )
        seed_priors = _SeedPriors(star, centre_type, rows, seeds, cluster_count) if seeds else None
        fit = self._fit_best_partition(
            run,
            cluster_count,
            seed_priors.star if seed_priors else star,
            previous_clusters[rows],
            seed_priors,
            "restarts",
        )
        if fit is None:
            raise create_partition_error(cluster_count, centre_type)
        memberships = {
            name: star.compute_memberships(name, fit.memberships) for name in star.adjacency if name != centre_type
        }
        clusters = {centre_type: scatter_rows(fit.clusters, rows, node_count, -1)}
        clusters |= {name: find_top_columns(scores) for name, scores in memberships.items()}
        clusters |= {
            name: np.where(seed_clusters < 0, clusters[name], seed_clusters) for name, seed_clusters in seeds.items()
        }
        memberships[centre_type] = scatter_rows(fit.memberships, rows, node_count)
        clustering = Clustering(clusters, memberships, fit.ranks, cluster_count, seed_labels).renumber_clusters(
            previous_clusters
        )
        metrics = {"log_likelihood": fit.log_likelihood, "rounds": fit.rounds}
        if self.levels == 1:
            return build_clustering_result(snapshot, clustering, run.previous, self.top, metrics)
        subcluster_count = self.subclusters or cluster_count
        previous_paths = get_previous_values(snapshot, run.previous, centre_type, "path")
        hierarchy = ClusterHierarchy(
            snapshot,
            centre_type,
            subcluster_count,
            self.levels,
            self.top,
            partial(self._fit_best_partition, run, subcluster_count),
            previous_paths,
        )
        subcluster_charts = []
        for cluster in range(cluster_count):
            run.progress(cluster / cluster_count, "subclusters")
            subcluster_charts.append(
                hierarchy.add_subtree(
                    star, np.flatnonzero(clustering.clusters[centre_type][rows] == cluster), rows, str(cluster)
                )
            )
        return hierarchy.extend_result(
            build_clustering_result(snapshot, clustering, run.previous, self.top, metrics, subcluster_charts)
        )

    def _build_star(self, snapshot: Snapshot, centre_type: str, cluster_count: int) -> tuple[StarNetwork, Array]:
        """Return the star network of the centres that have links, and the node indices of those centres."""
        types = [*map(snapshot.resolve_type, self.attributes)] or snapshot.get_neighbour_types(
            centre_type, include_words=True
        )
        if not types:
            raise HinstreamError(f"no node of type {centre_type!r} has an edge or text to cluster it by")
        authority = tuple(map(snapshot.resolve_type, self.authority))
        if authority and (len(authority) != 2 or len(set(authority) & set(types)) != 2):
            raise UsageError(f"authority takes two of the attribute types: {', '.join(types)}")
        require_score_memory(
            sum(map(snapshot.count_nodes, [centre_type, *types])), cluster_count, _SCORE_COPIES + self.restarts
        )
        adjacency = {name: snapshot.matrix(MetaPath((Step(centre_type, name),))) for name in types}
        rows = find_linked_rows(
            np.sum([matrix.sum(axis=1) for matrix in adjacency.values()], axis=0), centre_type, cluster_count
        )
        return StarNetwork({name: matrix[rows] for name, matrix in adjacency.items()}, self.smoothing, authority), rows

    def _fit_best_partition(
        self,
        run: Run,
        cluster_count: int,
        star: StarNetwork,
        previous_clusters: Array,
        seed_priors: _SeedPriors | None = None,
        progress_message: str = "",
    ) -> StarFit | None:
        initialization = StarInitialization.from_star(star, cluster_count, self.start, self.restarts, run.rng)
        partitions = [previous_clusters] * has_all_clusters(
            previous_clusters, cluster_count
        ) + initialization.partitions
        fits = run.map(
            partial(star.fit, cluster_count),
            seed_priors.align_partitions(partitions) if seed_priors else partitions,
            progress_message,
        )
        fits = [fit for fit in fits if has_all_clusters(fit.clusters, cluster_count)]
        return max(
            fits,
            key=lambda fit: (
                seed_priors.count_satisfied_seeds(fit) if seed_priors else 0,
                initialization.score_fit(star, fit),
            ),
            default=None,
        )


class _SeedPriors:
    """Propagates the seeds by PageRank, into rank priors for the seeds' types and into initial partitions."""

    def __init__(
        self, star: StarNetwork, centre_type: str, rows: Array, seeds: dict[str, Array], cluster_count: int
    ) -> None:
        self._cluster_count = cluster_count
        self._seeds = {name: seed_clusters for name, seed_clusters in seeds.items() if name != centre_type}
        pinned = seeds[centre_type][rows] if centre_type in seeds else np.full(star.centre_count, -1)
        seeds_by_type = [self._seeds.get(name, np.full(matrix.shape[1], -1)) for name, matrix in star.adjacency.items()]
        adjacency = hstack(list(star.adjacency.values()), format="csr")
        column_restarts = encode_one_hot(np.concatenate(seeds_by_type), cluster_count)
        self._centre_pageranks, attribute_pageranks = compute_bipartite_pagerank(
            adjacency, encode_one_hot(pinned, cluster_count), column_restarts, _DAMPING, 1e-3
        )
        self._centre_pageranks = normalize_l1(self._centre_pageranks)
        self._adjacent_seed_clusters = np.where(pinned < 0, find_top_columns(adjacency @ column_restarts), pinned)
        parts = zip(
            star.adjacency,
            np.split(attribute_pageranks, np.cumsum([len(part) for part in seeds_by_type])[:-1]),
            strict=True,
        )
        priors = {name: _SEED_PRIOR_WEIGHT * normalize_l1(part) for name, part in parts if name in self._seeds}
        self.star = replace(star, priors=priors, pinned=pinned)

    def align_partitions(self, partitions: list[Array]) -> list[Array]:
        """Return `partitions` renumbered to match the seeds, and the partition by PageRank if no cluster of it is
        empty.

        In each, the neighbours of a seed are moved to the seed's cluster.
        """
        memberships = normalize_l1(self._centre_pageranks, axis=1)
        orders = [
            solve_assignment(sum_by_group(clusters, self._cluster_count, self._centre_pageranks))
            for clusters in partitions
        ]
        aligned = [np.append(order, -1)[clusters] for order, clusters in zip(orders, partitions, strict=True)]
        aligned += [find_top_columns(memberships)] * bool(memberships.any(axis=0).all())
        return [
            np.where(self._adjacent_seed_clusters < 0, clusters, self._adjacent_seed_clusters) for clusters in aligned
        ]

    def count_satisfied_seeds(self, fit: StarFit) -> int:
        """Return the number of attribute seeds that `fit` assigns to their own clusters."""
        assigned = {
            name: find_top_columns(self.star.compute_memberships(name, fit.memberships)) for name in self._seeds
        }
        return sum(
            int((assigned[name] == seed_clusters)[seed_clusters >= 0].sum())
            for name, seed_clusters in self._seeds.items()
        )
