"""Decoding of Kafka records into event batches.

A position is the `offset` of a record, the count of its `lines` that were read, and the id of its `topic`. Optional:

- `last`: the offset and checksum of the last record that was read, which detects a truncated log;
- `synced`: a wall time in seconds at which the partition had no committed record after the position;
- `clocks`: see `clocks.py`.
"""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from kafka.structs import TopicPartition

from ...state.compute.arrays import Array, compute_offsets
from ..events.batch import EventBatch, EventOrigin, Position
from ..events.lines import LineBlock
from ..events.parsed import ParsedBlock
from ..events.validation import EventFields
from ..formats.json_records import JsonRecordsFormat
from .clocks import ClockRanges, compute_reference_times
from .record_batches import REJECTION_HEADER

KAFKA_KEY_PREFIX = "kafka:"
TIMES_HEADER = "hinstream-times"
"""The send time of each line of a record, as little-endian 64-bit microseconds. A record's timestamp is too
coarse to order a delete in one partition between two events in others."""

# An event's `arrival` has the send time in 52 bits, which last until 2112, and the partition's rank in the other 11.
_RANK_BITS, _RANKS_PER_TOPIC = 11, 512
_MAX_SEND_TIME = 2**52 - 1
_ARRAY_BYTES_PER_LINE = 40
# Control characters other than JSON's whitespace, and bytes that are not UTF-8.
_BINARY_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\udc80-\udcff]")
_BINARY_KEY_REASON = (
    "the tombstone's key is binary (such as a Long, an Integer or Avro), so it deletes nothing;"
    " serialize keys as strings or JSON"
)


class InputPartition(NamedTuple):
    """A partition that the worker reads. `topic_index` numbers the input topics in the order of their names."""

    partition: TopicPartition
    topic_id: str | None
    topic_index: int

    @property
    def name(self) -> str:
        """`TOPIC:PARTITION`, as messages and rejections show it."""
        return f"{self.partition.topic}:{self.partition.partition}"

    @property
    def key(self) -> str:
        """The key of this partition in a marker's positions."""
        return KAFKA_KEY_PREFIX + self.name

    @property
    def rank(self) -> int:
        """Breaks ties between events of different partitions that have the same send time."""
        return (self.topic_index * _RANKS_PER_TOPIC + self.partition.partition) % (1 << _RANK_BITS)

    def make_position(self, offset: int) -> Position:
        """Return the position before the record at `offset`."""
        return {"offset": offset, "lines": 0, "topic": self.topic_id}


class FetchedLines(NamedTuple):
    """Consecutive records of one partition, split into lines. Each array has one element for each line."""

    lines: LineBlock
    offsets: Array
    line_indices: Array
    """The line's index in its record."""
    send_times: Array
    checksums: Array
    is_keyed: Array
    """The line is a mapped record with a key. Its versions share a partition, so their offsets order them."""
    rejection_reasons: dict[int, str]
    """By offset, why a record is rejected without being parsed. Its one line describes it."""
    start: Position
    next_offset: int
    """The offset after these records and any control records that follow."""
    received_at: float

    @classmethod
    def from_records(
        cls, records: Sequence[Any], start: Position, next_offset: int, record_format: JsonRecordsFormat | None
    ) -> FetchedLines:
        """Split `records`, which lie from `start` to `next_offset`. `record_format` is set for a mapped topic."""
        # Without a mapping, a tombstone is not an event, and is rejected like any other `null`.
        values = [b"null" if record.value is None else record.value for record in records]
        headers = {index: dict(pairs) for index, pairs in enumerate(map(attrgetter("headers"), records)) if pairs}
        reasons, has_key = {}, np.zeros(len(records), bool)
        if record_format is not None:
            has_key[:] = [record.key is not None for record in records]
            for index, record in enumerate(records):
                if record.value is None and _is_binary(record.key or b""):
                    values[index] = f"(tombstone with key 0x{record.key[:64].hex()})".encode()
                    reasons[record.offset] = _BINARY_KEY_REASON
                else:
                    values[index] = record_format.convert_kafka_record(record.key, record.value)
        lines, line_counts = LineBlock.from_lines(values), np.ones(len(records), np.int64)
        if len(lines) > len(values):
            line_counts += [value.count(b"\n") for value in values]
        offsets, timestamps_ms = (
            np.repeat(np.fromiter(map(attrgetter(name), records), np.int64), line_counts)
            for name in ("offset", "timestamp")
        )
        send_times, line_starts = np.clip(timestamps_ms, 0, _MAX_SEND_TIME // 1000) * 1000, compute_offsets(line_counts)
        for index, record_headers in headers.items():
            if len(encoded_times := record_headers.get(TIMES_HEADER) or b"") == 8 * line_counts[index]:
                send_times[line_starts[index] : line_starts[index + 1]] = np.frombuffer(encoded_times, "<i8")
            if reason := record_headers.get(REJECTION_HEADER):
                reasons[records[index].offset] = reason[:200].decode(errors="replace")
        return cls(
            lines=lines,
            offsets=offsets,
            line_indices=np.arange(len(lines)) - np.repeat(line_starts[:-1], line_counts),
            send_times=np.clip(send_times, 1, _MAX_SEND_TIME),
            checksums=np.repeat(compute_checksums(records), line_counts),
            is_keyed=np.repeat(has_key, line_counts),
            rejection_reasons=reasons,
            start=start,
            next_offset=next_offset,
            received_at=time.time(),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[FetchedLines]) -> FetchedLines:
        """Return the consecutive `parts` as one."""
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("offsets", "line_indices", "send_times", "checksums", "is_keyed")
        }
        return parts[0]._replace(
            lines=LineBlock.concatenate([part.lines for part in parts]),
            rejection_reasons={offset: reason for part in parts for offset, reason in part.rejection_reasons.items()},
            next_offset=parts[-1].next_offset,
            **arrays,
        )

    @property
    def memory_bytes(self) -> int:
        """The size of the text or, where lines are very short, of the arrays."""
        return max(len(self.lines.text), _ARRAY_BYTES_PER_LINE * len(self.lines))

    def get_position(self, line: int) -> Position:
        """Return the position before `line`, which may be the count of lines."""
        if line == len(self.offsets):
            offset, line_count = self.next_offset, 0
        else:
            offset, line_count = int(self.offsets[line]), int(self.line_indices[line])
        last = {"last": [int(self.offsets[line - 1]), int(self.checksums[line - 1])]} if line else {}
        return self.start | {"offset": offset, "lines": line_count} | last


def compute_checksums(records: Sequence[Any]) -> Array:
    """Return 32 bits for each of `records`, from its timestamp and its value, or a tombstone's key."""
    contents = [record.value or record.key or b"" for record in records]
    timestamps = np.fromiter(map(attrgetter("timestamp"), records), np.int64)
    return np.fromiter(map(crc32c, contents), np.uint32) ^ timestamps.astype(np.uint32)


class PartitionLines(NamedTuple):
    """One partition's input to `decode_partitions`."""

    partition: InputPartition
    fetched: FetchedLines
    clocks: ClockRanges


class RecordsOrigin(EventOrigin):
    """One partition's rows of the parsed `fields`, from `first_row` on. `row_lines` has the line of each row."""

    def __init__(self, part: PartitionLines, fields: EventFields, first_row: int, row_lines: Array) -> None:
        super().__init__(part.partition.name, part.partition.key, fields)
        self.fetched, self._clocks, self._first_row, self._row_lines = part.fetched, part.clocks, first_row, row_lines
        self.received_at = part.fetched.received_at
        self._offsets, self._line_indices = part.fetched.offsets[row_lines], part.fetched.line_indices[row_lines]

    def get_position_after(self, row: int) -> Position:
        """Return the position to store once `row` is applied."""
        return self.get_position_before(row + 1) | ({"clocks": self._clocks} if self._clocks else {})

    def get_position_before(self, row: int) -> Position:
        """Return the position of `row`, which may be one past the last row."""
        index = row - self._first_row
        is_end = index == len(self._row_lines)
        return self.fetched.get_position(len(self.fetched.lines) if is_end else int(self._row_lines[index]))

    def locate_row(self, row: int) -> tuple[int, bytes]:
        """Return the offset and the text of `row`."""
        index = row - self._first_row
        return int(self._offsets[index]), self.fetched.lines[self._row_lines[index]].rstrip(b"\r")

    def find_row(self, position: Position) -> int:
        """Return the first row at or after `position`."""
        start, end = self._offsets.searchsorted([position["offset"], position["offset"] + 1])
        return self._first_row + int(start + self._line_indices[start:end].searchsorted(position["lines"]))


def decode_partitions(
    parts: Sequence[PartitionLines], parse_lines: Callable[[LineBlock], ParsedBlock]
) -> list[EventBatch]:
    """Return a batch for each of `parts`, from one call of `parse_lines`, whose overhead equals hundreds of events."""
    fetches = [part.fetched for part in parts]
    parsed = parse_lines(LineBlock.concatenate([fetched.lines for fetched in fetches]))
    line_counts = np.array([len(fetched.lines) for fetched in fetches])
    line_starts = compute_offsets(line_counts)
    row_starts = parsed.first_lines.searchsorted(line_starts).tolist()
    for fetched, first_line, end_row in zip(fetches, line_starts, row_starts[1:], strict=False):
        for offset, reason in fetched.rejection_reasons.items():
            row = int(parsed.first_lines.searchsorted(first_line + fetched.offsets.searchsorted(offset)))
            if row < end_row and row in parsed.fields.rejection_reasons:
                parsed.fields.rejection_reasons[row] = reason
    send_times, is_keyed, reference_times = (
        np.concatenate(columns)[parsed.first_lines]
        for columns in (
            [fetched.send_times for fetched in fetches],
            [fetched.is_keyed for fetched in fetches],
            [compute_reference_times(clocks, fetched.offsets, fetched.send_times) for _, fetched, clocks in parts],
        )
    )
    ranks = np.repeat([part.partition.rank for part in parts], line_counts)[parsed.first_lines]
    arrival = np.where(is_keyed, 0, send_times << _RANK_BITS | ranks)
    default_times, placeholder = np.minimum(send_times, reference_times), EventOrigin("", None, parsed.fields)
    combined = EventBatch.from_fields(parsed.fields, placeholder, reference_times, default_times, arrival)
    batches = []
    for index, part in enumerate(parts):
        first_row, end_row = row_starts[index : index + 2]
        row_lines = parsed.first_lines[first_row:end_row] - line_starts[index]
        start, end = combined.origin_rows.searchsorted([first_row, end_row]).tolist()
        batches.append(replace(combined[start:end], origins=[RecordsOrigin(part, parsed.fields, first_row, row_lines)]))
    return batches


def _is_binary(key: bytes) -> bool:
    return _BINARY_PATTERN.search(key.decode(errors="surrogateescape")) is not None
