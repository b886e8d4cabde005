"""The canonical form of events as types, from which their JSON Schema is generated.

The readers accept more, such as names in any letter case; `validation` is authoritative.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .validation import MAX_ID_BYTES, MAX_WEIGHT, MIN_WEIGHT

Key = Annotated[str, Meta(pattern=r"^(?!word:)[^:\sA-Z]+:[\s\S]", description="type:id, split at the first colon.")]
Name = Annotated[str, Meta(pattern=r"\S", max_length=MAX_ID_BYTES)]
Time = Annotated[str | float, Meta(description="RFC 3339, a date, or epoch seconds (milliseconds from 1e11).")]


class _Event(Struct, tag_field="kind", kw_only=True):
    op: Literal["upsert", "delete"] = "upsert"
    ts: Time | None = None


class NodeEvent(_Event, tag="node"):
    """A node's name and attributes. A delete also removes its edges, text and label."""

    node: Key
    name: str | None = None
    attrs: dict[str, str | float | bool | None] | None = None


class EdgeEvent(_Event, tag="edge"):
    """An edge. Edges that differ only in `record` are parallel."""

    rel: Name
    src: Key
    dst: Key
    weight: Annotated[float, Meta(ge=MIN_WEIGHT, le=MAX_WEIGHT)] = 1.0
    record: Name | int | None = None
    since: Time | None = None


class TextEvent(_Event, tag="text"):
    """One field of a node's text."""

    node: Key
    text: str
    field: Name = "text"


class LabelEvent(_Event, tag="label"):
    """A node's known class."""

    node: Key
    label: Name | float | bool


class RecordDelete(Struct):
    """Removes all edges of a record."""

    kind: Literal["edge"]
    op: Literal["delete"]
    record: Name | int
    ts: Time | None = None


class TextOrLabelDelete(Struct):
    """Removes one field of a node's text, or its label."""

    kind: Literal["text", "label"]
    op: Literal["delete"]
    node: Key
    field: Name = "text"
    ts: Time | None = None


class NodeErasure(Struct):
    """Removes a node and its content from all stored data, and drops every later event that names it."""

    kind: Literal["node"]
    op: Literal["erase"]
    node: Key


CompleteEvent = NodeEvent | EdgeEvent | TextEvent | LabelEvent
EVENT_TYPES = NodeEvent, EdgeEvent, TextEvent, LabelEvent, RecordDelete, TextOrLabelDelete, NodeErasure
