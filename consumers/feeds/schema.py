"""The types of the feeds' records, and their JSON Schemas."""

from typing import Any

import msgspec
from msgspec import Struct

from ...stream.events.schema import EVENT_TYPES
from ...stream.model.results import Marker
from ..batch.runs import JobRun


class ClassChange(Struct, frozen=True):
    """A node's class. If `deleted`, this is a tombstone and only `node` is meaningful."""

    node: str
    label: str | None = None
    confidence: float = 0.0
    top: dict[str, float] = {}
    given: bool = False
    previous: str | None = None
    window: int | None = None
    deleted: bool = False


class SimilarNode(Struct, frozen=True):
    node: str
    score: float


class SimilarChange(Struct, frozen=True):
    """A node's most similar peers on one meta-path, best first. If `deleted`, this is a tombstone."""

    node: str
    path: str
    similar: list[SimilarNode] = []
    window: int | None = None
    deleted: bool = False


class RejectedEvent(Struct, frozen=True):
    """An event that was not applied: its file or `topic:partition`, its line or offset, and its first 4 KiB."""

    source: str
    position: int
    reason: str
    raw: str
    window: int


RECORD_TYPES = {
    "classes": ClassChange,
    "similar": SimilarChange,
    "windows": Marker,
    "rejected": RejectedEvent,
    "jobs": JobRun,
}


def build_json_schema(name: str) -> dict[str, Any]:
    """Return the JSON Schema of the feed `name`, or of the input if `name` is `events`."""
    options, definitions = msgspec.json.schema_components(EVENT_TYPES if name == "events" else [RECORD_TYPES[name]])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"hinstream {name}",
        "anyOf": list(options),
        "$defs": definitions,
    }
