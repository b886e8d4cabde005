"""The tables and charts of a clustering."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array, compute_offsets
from ...state.containers.strings import as_strings
from ...state.graph.nodes import WORD
from ...state.snapshot import Snapshot
from ..batch import Result
from ..batch.pictures import Chart, Grid, Group, Heatmap, Scatter
from ..batch.ranks import arrange_sections, build_group_rank_tables, build_top_node_charts, build_type_column
from ..metrics.clustering import build_contingency_table, compute_nmi
from .clustering import Clustering, get_previous_clusters

_MAX_SCATTER_POINTS = 2000
_MAX_HEATMAP_SIZE = 40


def build_clustering_result(
    snapshot: Snapshot,
    clustering: Clustering,
    previous: Result | None,
    top: int | None,
    metrics: dict[str, Any],
    subcluster_charts: Sequence[Sequence[Group]] = (),
) -> Result:
    """Return the result of a renumbered `clustering`, with its `metrics` and the nodes that moved since `previous`.

    `top` limits the ranks of each type and cluster. `subcluster_charts` has a list for each cluster.
    """
    main_type, cluster_count = clustering.main_type, clustering.cluster_count
    clusters = clustering.clusters[main_type]
    sizes = np.bincount(clusters[clusters >= 0], minlength=cluster_count)
    types = [name for name in clustering.clusters if name != WORD or name == main_type]
    ranks = build_group_rank_tables(
        snapshot, clustering.ranks, [{"cluster": cluster} for cluster in range(cluster_count)], top
    )
    tables = {
        "clusters": pa.concat_tables(_build_members_table(snapshot, clustering, name) for name in types),
        "ranks": pa.concat_tables(ranks),
    }
    metrics = {"clusters": cluster_count, "clustered": int(sizes.sum()), **metrics, "sizes": sizes.tolist()}
    labels = clustering.seed_labels or [None] * cluster_count
    titles = [f"Cluster {number}" + (f": {label}" if label else "") for number, label in enumerate(labels)]
    charts_by_type = [build_top_node_charts(snapshot, name, scores) for name, scores in clustering.ranks.items()]
    groups = [
        Group(
            titles[cluster_index],
            [
                *(bars[cluster_index] for bars in charts_by_type),
                *(subcluster_charts[cluster_index] if subcluster_charts else ()),
            ],
            caption=format_node_count(sizes[cluster_index], main_type),
        )
        for cluster_index in range(cluster_count)
    ]
    charts = [*arrange_sections("Clusters", groups), _build_membership_chart(snapshot, clustering, titles)]
    if previous is not None and "clusters" in previous.tables:
        previous_clusters = {name: get_previous_clusters(snapshot, previous, name) for name in types}
        tables["moves"] = moves = pa.concat_tables(
            _build_moves_table(snapshot, name, previous_clusters[name], clustering) for name in types
        )
        metrics["moved"] = len(moves)
        charts.append(_build_moves_chart(moves, previous_clusters[main_type], clusters))
    if ((observed_labels := snapshot.labels(main_type)) >= 0).any():
        metrics["label_nmi"] = compute_nmi(observed_labels, clusters)
        charts += _build_label_charts(
            snapshot.classes, build_contingency_table(observed_labels, clusters, (len(snapshot.classes), cluster_count))
        )
    unlinked_count = len(clusters) - sizes.sum()
    notes = (
        [f"No cluster for {format_node_count(int(unlinked_count), main_type)} without links."] if unlinked_count else []
    )
    return Result(tables, metrics, charts, notes)


def format_node_count(node_count: int, node_type: str) -> str:
    """Return a phrase for `node_count` nodes of `node_type`, such as `1,200 paper nodes`."""
    return f"{node_count:,} {node_type} node{'s' * bool(node_count != 1)}"


def _build_members_table(snapshot: Snapshot, clustering: Clustering, node_type: str) -> pa.Table:
    clusters, memberships = clustering.clusters[node_type], clustering.memberships[node_type].astype(np.float32)
    numbers = pa.array(clusters, pa.int64(), mask=clusters < 0)
    columns = {
        "type": build_type_column(node_type, len(clusters)),
        "cluster": numbers,
        **({"label": as_strings(clustering.seed_labels).take(numbers)} if clustering.seed_labels else {}),
        "membership": pa.array(memberships[np.arange(len(clusters)), clusters], mask=clusters < 0),
        "memberships": pa.LargeListArray.from_arrays(
            compute_offsets(np.full(len(clusters), clustering.cluster_count)), memberships.ravel()
        ),
    }
    return snapshot.table(node_type, **columns)


def _build_moves_table(
    snapshot: Snapshot, node_type: str, previous_clusters: Array, clustering: Clustering
) -> pa.Table:
    current = clustering.clusters[node_type]
    moved = np.flatnonzero((previous_clusters != current) & (previous_clusters >= 0) & (current >= 0))
    columns = {
        "type": build_type_column(node_type, len(moved)),
        "previous": previous_clusters[moved],
        "cluster": current[moved],
    }
    return snapshot.table(node_type, moved, **columns)


def _build_moves_chart(moves: pa.Table, previous_clusters: Array, current: Array) -> Group:
    transitions = build_contingency_table(previous_clusters, current)
    rows = [[row["name"] or row["node"], row["previous"], row["cluster"]] for row in moves[:12].to_pylist()]
    axis_labels = [f"was {k}" for k in range(transitions.shape[0])], [f"now {k}" for k in range(transitions.shape[1])]
    parts: list[Chart] = [Heatmap("From cluster to cluster", *axis_labels, transitions)] * (
        max(transitions.shape) <= _MAX_HEATMAP_SIZE
    )
    parts += [Grid("The first moved nodes", ["node", "was", "now"], rows)] * bool(rows)
    return Group("Since the run before", parts, caption=f"{len(moves):,} moved.")


def _build_label_charts(classes: list[str], counts: Array) -> list[Chart]:
    used = np.flatnonzero(counts.any(axis=1))
    if not 0 < len(used) <= _MAX_HEATMAP_SIZE or counts.shape[1] > _MAX_HEATMAP_SIZE:
        return []
    axis_labels = [classes[index] for index in used], [str(k) for k in range(counts.shape[1])]
    return [
        Heatmap("Given labels by cluster", *axis_labels, counts[used], caption="The clustering does not use labels.")
    ]


def _build_membership_chart(snapshot: Snapshot, clustering: Clustering, titles: list[str]) -> Scatter:
    clusters = clustering.clusters[clustering.main_type]
    sample = np.flatnonzero(clusters >= 0)
    sample = sample[:: -(-len(sample) // _MAX_SCATTER_POINTS)]
    angles = np.pi / 4 + 2 * np.pi * np.arange(clustering.cluster_count) / clustering.cluster_count
    x, y = (clustering.memberships[clustering.main_type][sample] @ axis for axis in (np.cos(angles), np.sin(angles)))
    caption = "Each corner is a cluster. A node's position is the mean of the corners, weighted by its memberships."
    groups, labels = [titles[k] for k in clusters[sample]], snapshot.get_captions(clustering.main_type, sample)
    return Scatter("Memberships", x, y, groups, labels, caption=caption)
