"""Recursive NetClus within each cluster, which gives iNextCube's tree (Yu et al., VLDB 2009)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array
from ...state.containers.strings import STRING, as_numpy, encode_dictionary, pc
from ...state.snapshot import Snapshot
from ..batch import Result
from ..batch.pictures import Group
from ..batch.ranks import build_group_rank_tables, build_top_node_charts
from .clustering import compute_cluster_order
from .report import format_node_count
from .star import StarFit, StarNetwork

_MIN_CLUSTER_SIZE = 10


@dataclass
class ClusterHierarchy:
    """Builds a tree of clusters. A path includes the ancestors: `2.0` is the first subcluster of cluster 2."""

    snapshot: Snapshot
    centre_type: str
    subcluster_count: int
    levels: int
    top: int | None
    fit_subclusters: Callable[[StarNetwork, Array], StarFit | None]
    """Clusters a star network, given each centre's cluster in the previous run."""
    previous_paths: Any
    """Each centre's cluster path in the previous run."""
    _tree: list[dict[str, Any]] = field(default_factory=list)
    _ranks: list[pa.Table] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._tree_indices = np.full(self.snapshot.count_nodes(self.centre_type), -1)
        self._distinct_previous_paths, self._previous_path_codes = encode_dictionary(self.previous_paths.cast(STRING))

    def add_subtree(self, star: StarNetwork, rows: Array, node_indices: Array, path: str) -> list[Group]:
        """Record the cluster `path`, split it recursively, and return the charts of its subclusters.

        `rows` are the cluster's centres in `star`, and `node_indices` maps each row of `star` to its node.
        """
        level, members = path.count(".") + 1, node_indices[rows]
        self._tree_indices[members] = len(self._tree)
        self._tree.append({"path": path, "parent": path.rpartition(".")[0] or None, "level": level, "size": len(rows)})
        if level == self.levels or len(rows) < _MIN_CLUSTER_SIZE * self.subcluster_count:
            return []
        subnetwork, columns = star.extract_subnetwork(rows)
        previous_children = [
            int(previous_path.split(".")[level]) if previous_path.startswith(f"{path}.") else -1
            for previous_path in self._distinct_previous_paths
        ]
        previous_clusters = np.array([*previous_children, -1])[self._previous_path_codes[members]]
        if (fit := self.fit_subclusters(subnetwork, previous_clusters)) is None:
            return []
        order = compute_cluster_order(fit.clusters, previous_clusters, self.subcluster_count)
        ranks = {name: scores[:, order] for name, scores in fit.ranks.items()}
        group_columns = [
            {"cluster": int(path.partition(".")[0]), "path": f"{path}.{number}"}
            for number in range(self.subcluster_count)
        ]
        self._ranks += build_group_rank_tables(self.snapshot, ranks, group_columns, self.top, columns)
        charts_by_type = [
            build_top_node_charts(self.snapshot, name, scores, columns[name]) for name, scores in ranks.items()
        ]
        groups = []
        for number, cluster in enumerate(order):
            child, child_rows = f"{path}.{number}", rows[fit.clusters == cluster]
            bars = [charts[number] for charts in charts_by_type]
            caption = f"{format_node_count(len(child_rows), self.centre_type)}: {', '.join(bars[-1].labels[:4])}"
            groups.append(
                Group(
                    f"Cluster {child}",
                    [*bars, *self.add_subtree(star, child_rows, node_indices, child)],
                    caption=caption,
                )
            )
        return groups

    def extend_result(self, result: Result) -> Result:
        """Return `result` with a `path` column in `clusters` and `ranks`, and with the table `hierarchy`.

        Only centres have a path below the top level.
        """
        clusters, ranks = result["clusters"], result["ranks"]
        fields = [("path", pa.string()), ("parent", pa.string()), ("level", pa.int64()), ("size", pa.int64())]
        tree = pa.Table.from_pylist(self._tree, pa.schema(fields))
        centre_paths = tree["path"].take(pa.array(self._tree_indices, mask=self._tree_indices < 0))
        paths = pa.chunked_array(
            [*centre_paths.chunks, *clusters["cluster"][len(centre_paths) :].cast(pa.string()).chunks]
        )
        tables = {
            "clusters": clusters.append_column("path", paths),
            "ranks": pa.concat_tables([ranks.append_column("path", ranks["cluster"].cast(pa.string())), *self._ranks]),
            "hierarchy": tree,
        }
        leaf_count = int((~as_numpy(pc.is_in(tree["path"], tree["parent"].combine_chunks()))).sum())
        return replace(result, tables=result.tables | tables, metrics=result.metrics | {"leaves": leaf_count})
