"""The `ranks` table and its charts, for rankings, clusterings and classifiers."""

from typing import Annotated

import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array
from ...state.compute.memory import require_memory
from ...state.containers.strings import STRING
from ...state.snapshot import Snapshot
from ..linalg.matrices import compute_reciprocals
from ..linalg.top_k import select_top_k
from .algorithm import setting
from .pictures import Bars, Chart, Group

TopSetting = Annotated[int, setting("Keep only this many ranks for each type and group. Default: all.", ge=1)] | None

_MAX_EXPANDED_GROUPS = 12
_ROW_BYTES = 100


def build_ranks_table(
    snapshot: Snapshot,
    node_type: str,
    scores: Array,
    top: int | None = None,
    node_indices: Array | None = None,
    **extra_columns: object,
) -> pa.Table:
    """Return `node`, `name`, `type`, `rank` and `score` of the `top` nodes with positive `scores`, highest first.

    `node_indices` maps a score's index to its node. Each of `extra_columns` is an array like `scores`, or a constant.
    """
    order = _select_top_positive(scores, top)
    extra_values = {
        name: value[order] if isinstance(value, np.ndarray) else pa.repeat(value, len(order))
        for name, value in extra_columns.items()
    }
    columns = {
        "type": build_type_column(node_type, len(order)),
        "rank": np.arange(1, len(order) + 1),
        "score": scores[order],
    }
    return snapshot.table(node_type, order if node_indices is None else node_indices[order], **columns, **extra_values)


def build_group_rank_tables(
    snapshot: Snapshot,
    ranks: dict[str, Array],
    groups: list[dict[str, object]],
    top: int | None,
    node_indices: dict[str, Array] | None = None,
) -> list[pa.Table]:
    """Return a `build_ranks_table` for each group and type. Raises `MemoryLimitError` if the tables do not fit.

    `ranks` has a column for each group, by type. `groups` has the constant columns that identify each group.
    """
    row_count = sum(
        np.minimum(np.count_nonzero(type_ranks, axis=0), top or len(type_ranks)).sum() for type_ranks in ranks.values()
    )
    require_memory(_ROW_BYTES * int(row_count), f"a table of {row_count:,} ranks, which --top shortens,")
    distinctiveness = {name: compute_distinctiveness(scores) for name, scores in ranks.items()}
    return [
        build_ranks_table(
            snapshot,
            name,
            scores[:, column],
            top,
            (node_indices or {}).get(name),
            distinctiveness=distinctiveness[name][:, column],
            **group,
        )
        for column, group in enumerate(groups)
        for name, scores in ranks.items()
    ]


def build_type_column(node_type: str, row_count: int) -> pa.Array:
    """Return a column that repeats `node_type` `row_count` times."""
    return pa.repeat(pa.scalar(node_type, STRING), row_count)


def compute_distinctiveness(ranks: Array) -> Array:
    """Return each node's term in the KL divergence of a group (a column of `ranks`) from the mean of all groups.

    Negative terms are 0. So a node that ranks high in every group, such as a stop word, scores 0.
    """
    if ranks.shape[1] == 1:
        return ranks
    return ranks * np.log(np.maximum(ranks * compute_reciprocals(ranks.mean(axis=1, keepdims=True)), 1))


def build_top_node_charts(
    snapshot: Snapshot, node_type: str, ranks: Array, node_indices: Array | None = None
) -> list[Bars]:
    """Return a chart for each group (a column of `ranks`) of its ten most distinctive nodes, ordered by rank.

    `node_indices` maps a row of `ranks` to its node.
    """
    charts = []
    for scores, distinctiveness in zip(ranks.T, compute_distinctiveness(ranks).T, strict=True):
        rows = _select_top_positive(distinctiveness, 10)
        rows = rows[select_top_k(scores[rows])]
        charts.append(
            Bars(
                node_type,
                snapshot.get_captions(node_type, rows if node_indices is None else node_indices[rows]),
                scores[rows],
            )
        )
    return charts


def arrange_sections(title: str, groups: list[Group]) -> list[Chart]:
    """Return `groups` as top-level sections if they are few, or else collapsed under `title`."""
    return [*groups] if len(groups) <= _MAX_EXPANDED_GROUPS else [Group(title, groups)]


def _select_top_positive(scores: Array, count: int | None) -> Array:
    positive = np.flatnonzero(scores > 0)
    return positive[select_top_k(scores[positive], count)]
