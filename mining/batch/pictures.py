"""Chart specifications for `Result.pictures`. They are plain data, which the HTML report renders."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...state.compute.arrays import Array
from ...state.snapshot import Snapshot
from ..linalg.top_k import select_top_k

Numbers = Sequence[float] | Array


@dataclass(frozen=True)
class Chart:
    """The base class of chart specifications. A subclass's name in lower case is its CSS class in the report."""

    title: str
    caption: str = field(default="", kw_only=True)


@dataclass(frozen=True)
class Bars(Chart):
    """A bar chart with one bar for each label, in the given order."""

    labels: Sequence[str]
    values: Numbers

    @classmethod
    def of_best(cls, title: str, snapshot: Snapshot, node_type: str, scores: Array, count: int = 10) -> Bars:
        """Return a chart of the `count` nodes with the highest positive `scores`, which has a value for each node."""
        top_indices = select_top_k(scores, count)
        top_indices = top_indices[scores[top_indices] > 0]
        return cls(title, snapshot.get_captions(node_type, top_indices), scores[top_indices])


@dataclass(frozen=True)
class Grid(Chart):
    """A small table."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Heatmap(Chart):
    """A matrix of `values` with labelled rows and columns."""

    rows: Sequence[str]
    columns: Sequence[str]
    values: Array


@dataclass(frozen=True)
class Lines(Chart):
    """A line chart. `curves` maps each curve's name to its x and y values."""

    curves: dict[str, tuple[Numbers, Numbers]]
    x_label: str = ""
    y_label: str = ""


@dataclass(frozen=True)
class Scatter(Chart):
    """A scatter plot, coloured by `groups`, with `labels` as tooltips.

    The report renders at most a few thousand points.
    """

    x: Numbers
    y: Numbers
    groups: Sequence[str | None] | None = None
    labels: Sequence[str] | None = None


@dataclass(frozen=True)
class Graph(Chart):
    """A small graph. Nodes are coloured by `labels`; `edges` and `highlighted` are indices into `labels`."""

    labels: Sequence[str]
    edges: Sequence[tuple[int, int]]
    highlighted: int | None = None


@dataclass(frozen=True)
class Group(Chart):
    """Charts in a row under one heading. Nested groups are collapsible, and so form a tree."""

    parts: Sequence[Chart]
