"""Serialization of event batches into Kafka records, with many events in each."""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from crc32c import crc32c

from ...state.compute.arrays import Array, compute_offsets
from ...state.containers.strings import pc
from ...state.graph.updates import EventKind
from ...state.time.duration import MIN_TIME
from ...state.time.timestamps import format_times
from ..events.batch import EventBatch

_MAX_RECORD_BYTES = 128 << 10
_TOPIC_INDEX_BY_KIND = np.zeros(len(EventKind), np.int64)
_TOPIC_INDEX_BY_KIND[[EventKind.EDGE, EventKind.RECORD, EventKind.TEXT]] = 1, 1, 2
# By event kind: each JSON field, and the batch column with its values.
_COLUMNS_BY_KIND = {
    EventKind.NODE: {"node": "node", "name": "body", "attrs": "attrs"},
    EventKind.EDGE: {
        "rel": "tag",
        "src": "node",
        "dst": "dst",
        "record": "record",
        "weight": "weight",
        "since": "since",
    },
    EventKind.TEXT: {"node": "node", "field": "tag", "text": "body"},
    EventKind.LABEL: {"node": "node", "label": "tag"},
    EventKind.RECORD: {"record": "record"},
    EventKind.ERASE: {"node": "node"},
}
_STRUCTS_BY_KIND = {
    kind: msgspec.defstruct(
        "Event",
        [(name, Any, None) for name in ("op", *fields, "ts")],
        tag_field="kind",
        tag={EventKind.RECORD: "edge", EventKind.ERASE: "node"}.get(kind, kind.name.lower()),
        omit_defaults=True,
        gc=False,
    )
    for kind, fields in _COLUMNS_BY_KIND.items()
}
_encode_json = msgspec.json.Encoder().encode


class SendClock:
    """Assigns each event a distinct microsecond, so that the send order is preserved across partitions."""

    def __init__(self) -> None:
        self._lock, self._next_time = threading.Lock(), 0

    def allocate_times(self, event_count: int) -> Array:
        """Return `event_count` consecutive times in microseconds, later than all earlier ones."""
        with self._lock:
            first_time = max(self._next_time, time.time_ns() // 1000)
            self._next_time = first_time + event_count
        return first_time + np.arange(event_count, dtype="<i8")

    def wait_until_elapsed(self) -> None:
        """Sleep until any record that a client on this machine sends is later than all allocated times."""
        time.sleep(min(max(self._next_time / 1e6 + 0.001 - time.time(), 0), 1))


class PackedRecord(NamedTuple):
    """JSON lines for one partition. `topic_index` is an index into `INPUT_TOPIC_SUFFIXES`."""

    topic_index: int
    partition: int
    value: bytes
    send_times: Array


def pack_records(batch: EventBatch, send_times: Array, partition_counts: Sequence[int]) -> Iterator[PackedRecord]:
    """Yield the records for the valid events of `batch`, given their `send_times` and each topic's partition count.

    The partition is a hash of the node, or of an edge's source, so the events of one entity stay in order.
    """
    events, all_lines, topic_count = batch.events, _serialize_events(batch), len(partition_counts)
    topic_indices = _TOPIC_INDEX_BY_KIND[events.kind]
    keys = pc.coalesce(events.node, events.record).cast(pa.large_binary()).to_pylist()
    partitions = np.fromiter(map(crc32c, keys), np.int64) % np.array(partition_counts)[topic_indices]
    groups = partitions * topic_count + topic_indices
    for group in np.unique(groups).tolist():
        rows = np.flatnonzero(groups == group)
        lines, (partition, topic_index) = all_lines[rows].tolist(), divmod(group, topic_count)
        offsets, start = compute_offsets(np.fromiter(map(len, lines), np.int64)), 0
        while start < len(lines):
            end = max(int(offsets.searchsorted(offsets[start] + _MAX_RECORD_BYTES, "right")) - 1, start + 1)
            yield PackedRecord(topic_index, partition, b"\n".join(lines[start:end]), send_times[rows[start:end]])
            start = end


def _serialize_events(batch: EventBatch) -> Array:
    """Return each event of `batch` as a JSON line, whatever format it was read from."""
    lines = np.empty(len(batch), object)
    for kind in np.unique(batch.events.kind).tolist():
        rows = np.flatnonzero(batch.events.kind == kind)
        events = batch.events[rows]
        columns = [_convert_column(name, getattr(events, name)) for name in _COLUMNS_BY_KIND[kind].values()]
        operations = np.where(events.delete, "delete", np.array("erase" if kind == EventKind.ERASE else None)).tolist()
        timestamps = _convert_column("ts", np.where(batch.has_timestamp[rows], events.ts, MIN_TIME))
        structs = map(_STRUCTS_BY_KIND[kind], operations, *columns, timestamps, strict=True)
        lines[rows] = np.fromiter(map(_encode_json, structs), object)
    # Unknown fields are forwarded, because the worker counts them by name to reveal typos.
    for origin_index, origin in enumerate(batch.origins):
        for name, origin_rows in origin.unknown_field_rows.items():
            has_field = (batch.origin_indices == origin_index) & np.isin(batch.origin_rows, origin_rows)
            for row in np.flatnonzero(has_field).tolist():
                lines[row] = b"%b,%b:true}" % (lines[row][:-1], _encode_json(name))
    return lines


def _convert_column(name: str, column: Any) -> list[Any]:
    """Return the JSON values of `column`. `None` omits the field."""
    if name == "weight":
        return np.where(column == 1, np.array(None), column).tolist()
    if name in ("ts", "since"):
        distinct_times, indices = np.unique(column, return_inverse=True)
        return np.array(format_times(distinct_times), object)[indices].tolist()
    texts = column.to_pylist()
    return [text and msgspec.Raw(text) for text in texts] if name == "attrs" else texts
