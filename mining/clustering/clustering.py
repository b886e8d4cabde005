"""The output of a clustering algorithm, with cluster numbers that are stable across reruns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...state import HinstreamError
from ...state.compute.arrays import Array
from ...state.containers.strings import as_numpy, pc
from ...state.snapshot import Snapshot
from ..batch import Result
from ..metrics.clustering import build_contingency_table


@dataclass(frozen=True)
class Clustering:
    """Arrays by type, with a row for each node and a column for each cluster. The first type is the clustered one."""

    clusters: dict[str, Array]
    """Each node's cluster, or -1 for a node without links."""
    memberships: dict[str, Array]
    ranks: dict[str, Array]
    cluster_count: int
    seed_labels: Sequence[str | None] = ()
    """Each cluster's seed label."""

    @property
    def main_type(self) -> str:
        """The clustered type."""
        return next(iter(self.clusters))

    def renumber_clusters(self, previous_clusters: Array) -> Clustering:
        """Return a copy numbered to match `previous_clusters` of the main type; else seeded clusters first, then by
        size.
        """
        order = compute_cluster_order(
            self.clusters[self.main_type], previous_clusters, self.cluster_count, len(self.seed_labels)
        )
        new_numbers = np.append(np.argsort(order), -1)
        seed_labels = (
            [self.seed_labels[old_number] if old_number < len(self.seed_labels) else None for old_number in order]
            if self.seed_labels
            else ()
        )
        return Clustering(
            {name: new_numbers[clusters] for name, clusters in self.clusters.items()},
            {name: memberships[:, order] for name, memberships in self.memberships.items()},
            {name: ranks[:, order] for name, ranks in self.ranks.items()},
            self.cluster_count,
            seed_labels,
        )


def compute_cluster_order(clusters: Array, previous_clusters: Array, cluster_count: int, fixed_count: int = 0) -> Array:
    """Return, for each new cluster number, the value in `clusters` that gets it.

    The order maximizes the overlap with `previous_clusters`. Otherwise the first `fixed_count` keep their numbers, and
    the rest are ordered by size.
    """
    _, first_members, sizes = np.unique(
        np.append(clusters[clusters >= 0], np.arange(cluster_count)), True, return_counts=True
    )
    order = np.append(
        np.arange(fixed_count), fixed_count + np.lexsort((first_members[fixed_count:], -sizes[fixed_count:]))
    )
    overlaps = build_contingency_table(
        np.where(previous_clusters < cluster_count, previous_clusters, -1), clusters, (cluster_count, cluster_count)
    )[:, order]
    return order[solve_assignment(overlaps + np.eye(cluster_count) / (cluster_count + 1))]


def solve_assignment(gains: Array) -> Array:
    """Return a distinct column for each row of `gains`, such that the selected entries have the maximum sum."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(gains, maximize=True)[1]


def get_previous_values(snapshot: Snapshot, previous: Result | None, node_type: str, column: str) -> Any:
    """Return `column` of the `clusters` table of `previous` for each node of `node_type`, with null for a new node."""
    table = previous and previous.tables.get("clusters")
    if table is None or column not in table.column_names:
        return pa.nulls(snapshot.count_nodes(node_type))
    return table[column].take(pc.index_in(snapshot.keys(node_type), table["node"].combine_chunks()))


def get_previous_clusters(snapshot: Snapshot, previous: Result | None, node_type: str) -> Array:
    """Return the cluster in `previous` of each node of `node_type`, or -1."""
    return as_numpy(get_previous_values(snapshot, previous, node_type, "cluster").cast(pa.int64()).fill_null(-1))


def find_linked_rows(degrees: Array, node_type: str, cluster_count: int) -> Array:
    """Return the indices of the non-zero `degrees`. Raises `HinstreamError` if there are fewer than `cluster_count`."""
    rows = np.flatnonzero(degrees)
    if len(rows) < cluster_count:
        raise HinstreamError(
            f"{cluster_count} clusters need as many nodes of type {node_type!r} with links; there are {len(rows)}"
        )
    return rows


def scatter_rows(values: Array, rows: Array, row_count: int, fill_value: int = 0) -> Array:
    """Return an array of `row_count` rows, with `values` at the indices `rows` and `fill_value` elsewhere."""
    result = np.full((row_count, *values.shape[1:]), fill_value, values.dtype)
    result[rows] = values
    return result


def create_partition_error(cluster_count: int, node_type: str) -> HinstreamError:
    """Return the error for a run in which every restart left one of `cluster_count` clusters empty."""
    return HinstreamError(f"no restart found {cluster_count} non-empty clusters of {node_type!r}; try fewer --clusters")
