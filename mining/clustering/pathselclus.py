"""`hinstream mine pathselclus`."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa

from ...state import UsageError
from ...state.snapshot import Snapshot
from ..batch import Algorithm, Result, Run, setting
from ..batch.labels import encode_labels, encode_one_hot
from ..batch.pictures import Bars
from ..batch.ranks import TopSetting
from ..linalg.matrices import normalize_l1, require_score_memory
from ..linalg.top_k import select_top_k
from .clustering import Clustering, find_linked_rows, get_previous_clusters, scatter_rows
from .initialization import assign_nearest_centroids
from .mixture import PathMixture
from .report import build_clustering_result
from .settings import CLUSTERS, RestartsSetting, SeedsSetting, resolve_seed_labels

# Score matrices that are allocated at the same time, in addition to one for each restart.
_SCORE_COPIES = 14


class PathSelClus(Algorithm, frozen=True, kw_only=True):
    """Cluster one type guided by a few seeds, and learn a weight for each meta-path.

    From Sun, Norick, Han, Yan, Yu and Yu, KDD 2012.
    """

    name: ClassVar[str] = "pathselclus"
    example: ClassVar[dict[str, Any]] = {
        "path": ["venue-paper-author-paper-venue", "venue-paper-word-paper-venue"],
        "seeds": {"venue:db0": "db", "venue:ir0": "ir", "venue:ml0": "ml"},
    }

    path: Annotated[tuple[str, ...], setting("A meta-path from the type to cluster.", min_length=1)]
    seeds: SeedsSetting = {}  # noqa: RUF012
    clusters: Annotated[int, CLUSTERS] | None = None
    strength: Annotated[float, setting("The weight of the seed constraints.", gt=0, le=1e12)] = 100.0
    restarts: RestartsSetting = 8
    top: TopSetting = None

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        paths = [snapshot.path(path) for path in self.path]
        target_type = paths[0].types[0]
        seed_labels, cluster_count = resolve_seed_labels(self.seeds, self.clusters)
        seeds, node_count = encode_labels(snapshot, self.seeds, seed_labels), snapshot.count_nodes(target_type)
        if invalid_types := sorted({*seeds, *(path.types[0] for path in paths)} - {target_type}):
            raise UsageError(
                f"all paths must start at one type, the type of the seeds; found {target_type} and {invalid_types[0]}"
            )
        require_score_memory(
            node_count + sum(snapshot.count_nodes(path.types[-1]) for path in paths),
            cluster_count,
            _SCORE_COPIES + self.restarts,
        )
        adjacency = [snapshot.matrix(path) for path in paths]
        if empty_paths := [path for path, matrix in zip(paths, adjacency, strict=True) if not matrix.nnz]:
            raise UsageError(f"no node has a path along {empty_paths[0]}")
        rows = find_linked_rows(
            np.sum([matrix.sum(axis=1) for matrix in adjacency], axis=0), target_type, cluster_count
        )
        seed_clusters = seeds.get(target_type, np.full(node_count, -1))
        previous_clusters = get_previous_clusters(snapshot, run.previous, target_type)
        model = PathMixture(
            [matrix[rows] / matrix.sum() for matrix in adjacency],
            encode_one_hot(seed_clusters[rows], cluster_count),
            self.strength,
        )
        initial_memberships = model.create_initial_memberships(previous_clusters[rows], self.restarts, run.rng)
        best_fit = model.refine_fit(
            max(run.map(model.fit, initial_memberships, "restarts"), key=lambda fit: fit.objective)
        )

        memberships = scatter_rows(best_fit.memberships, rows, node_count)
        ranks = {
            target_type: normalize_l1(
                memberships * scatter_rows(model.compute_weighted_degrees(best_fit.weights), rows, node_count)[:, None]
            )
        }
        for index in select_top_k(best_fit.weights):
            ranks.setdefault(paths[index].types[-1], best_fit.features[index])
        # Many mixtures have about equal likelihood. They agree more on the nearest centroid than on the largest
        # membership.
        nearest = assign_nearest_centroids(best_fit.memberships, best_fit.memberships.argmax(axis=1), cluster_count)
        clusters = np.where(seed_clusters < 0, scatter_rows(nearest, rows, node_count, -1), seed_clusters)
        clustering = Clustering(
            {target_type: clusters}, {target_type: memberships}, ranks, cluster_count, seed_labels
        ).renumber_clusters(previous_clusters)
        path_names, relative_weights = [str(path) for path in paths], normalize_l1(best_fit.weights)
        metrics = {
            "objective": best_fit.objective,
            "path_shares": dict(zip(path_names, relative_weights.tolist(), strict=True)),
        }
        result = build_clustering_result(snapshot, clustering, run.previous, self.top, metrics)
        link_weights = best_fit.weights / [matrix.sum() for matrix in adjacency]
        table = pa.table(
            {"path": path_names, "weight": best_fit.weights, "share": relative_weights, "weight_per_link": link_weights}
        )
        chart = Bars("Meta-path weights", path_names, relative_weights)
        return replace(result, tables=result.tables | {"paths": table}, pictures=[chart, *result.pictures])
