"""The query that lists a type's meta-paths and estimates their costs."""

from typing import Annotated

import pyarrow as pa
from msgspec import Struct

from ...stream import View
from .declaration import describe_field, query


class PathEstimate(Struct):
    path: str
    nodes: Annotated[int, describe_field("The number of nodes with at least one path instance.")]
    cells: Annotated[int, describe_field("The number of non-zero path counts to store.")]
    memory_mb: float
    work: Annotated[int, describe_field("Multiplications to recompute one node's list.")]
    cost: Annotated[str, describe_field("`low`, `medium` or `high`, by `nodes` times `work`.")]
    live: bool


@query("/paths")
def paths(
    view: View,
    type: Annotated[str, describe_field("The node type at both ends of the paths.")],
    steps: Annotated[int, describe_field("The maximum number of steps to the middle.", ge=1, le=4)] = 2,
) -> Annotated[pa.Table, PathEstimate]:
    """List the round-trip meta-paths of a type, with the estimated cost of maintaining each as a live path."""
    from ...mining.similarity.costs import estimate_path_costs

    costs = estimate_path_costs(view.network, type, steps, view.settings.top_k)
    rows = [(*cost, cost.path in view.state.paths) for cost in costs]
    return pa.table({name: [row[index] for row in rows] for index, name in enumerate(PathEstimate.__struct_fields__)})
