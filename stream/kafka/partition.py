"""The read state of one input partition."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any, cast

from aiokafka import TopicPartition

from ...state.time.duration import SECOND
from ..events.batch import EventBatch, Position
from ..formats.json_records import JsonRecordsFormat
from .clocks import ClockRanges, extend_clock_ranges
from .lag import PartitionLag
from .records import FetchedLines, InputPartition, PartitionLines, RecordsOrigin


class EmptyRanges:
    """The ranges of a partition that were read and had no event: aborted records, control records and blank lines.

    A stored position advances with events. It may also cross these ranges, so that their deletion is not a gap.
    """

    def __init__(self, start: Position) -> None:
        self._events_end = _get_sort_key(start)
        self._ends_by_start: dict[tuple[int, int], Position] = {}

    def extend_range(self, end: Position) -> None:
        """Record that no event lies between the last recorded event and `end`."""
        if _get_sort_key(end) > self._events_end:
            self._ends_by_start[self._events_end] = end

    def record_events(self, start: Position, end: Position) -> None:
        """Record that the next events lie between `start` and `end`."""
        self.extend_range(start)
        self._events_end = _get_sort_key(end)

    def find_range_end(self, position: Position) -> Position | None:
        """Return the end of the range that contains `position`, if any, and discard the earlier ranges."""
        key = _get_sort_key(position)
        self._ends_by_start = {start: end for start, end in self._ends_by_start.items() if _get_sort_key(end) > key}
        return next((end for start, end in self._ends_by_start.items() if start <= key), None)


class PartitionReader:
    """A `Source` for `partition` from the position `start`. `record_format` is set for a mapped topic.

    The event loop calls the `record_` methods, and the pipeline thread calls the others.
    """

    def __init__(
        self, partition: InputPartition, start: Position, end_offset: int, record_format: JsonRecordsFormat | None
    ) -> None:
        self.partition, self.start, self.end_offset, self.record_format = partition, start, end_offset, record_format
        self.address = TopicPartition(*partition.partition)
        self.fetch_queue = deque[FetchedLines]()
        self.fetch_position = {name: value for name, value in start.items() if name != "clocks"}
        """Replaced on each change, because two threads read it."""
        if _get_sort_key(start) == (0, 0):
            self.record_synced_time(time.time())
        self._decoded_position = self.fetch_position
        self.batch: EventBatch | None = None
        """Events that are decoded but not yet read."""
        self.empty_ranges = EmptyRanges(start)
        self.lag = PartitionLag(start["offset"])
        self._has_more_records = True
        """Whether the last `pop_fetched_lines` found more records, in `fetch_queue` or on the broker."""
        self._stop: Position | None = None
        self._clocks: ClockRanges = start.get("clocks", [])
        self._sync_target: tuple[int, float] | None = None
        """An end offset that the broker reported, and the time of that report."""

    @property
    def next_offset(self) -> int:
        """The first offset that is not yet fetched."""
        return self.fetch_position["offset"]

    @property
    def decoded_offset(self) -> int:
        """The first offset that is not yet decoded."""
        return self._decoded_position["offset"]

    @property
    def has_backlog(self) -> bool:
        """Whether unread records exist, locally or on the broker."""
        return (self._has_more_records or self.batch is not None) and not self.is_exhausted

    @property
    def is_exhausted(self) -> bool:
        """Whether every event before the position of `set_stop` has been read."""
        if self._stop is None:
            return False
        if self.batch is not None:
            return not _count_rows_before(self.batch, self._stop)
        return _get_sort_key(self._stop) <= max((self.decoded_offset, 0), _get_sort_key(self.start))

    def record_fetch(self, records: Sequence[Any], next_offset: int) -> None:
        """Queue the fetched `records`, after which the consumer is at `next_offset`."""
        position = self.fetch_position | {"offset": next_offset, "lines": 0}
        if records:
            fetched = FetchedLines.from_records(records, self.fetch_position, next_offset, self.record_format)
            position = fetched.get_position(len(fetched.lines))
            # A record was not appended before `synced`, regardless of its timestamp.
            sent_at = max(fetched.send_times[0] / SECOND, position.get("synced", 0) + 1)
            self.lag.record_fetch(records[-1].offset + 1, float(sent_at))
            self.fetch_queue.append(fetched)
        # Assigned after the append, or the pipeline thread could treat the records as decoded before it has them.
        self.fetch_position = position
        self.lag.record_fetched_offset(next_offset)

    def record_end_offset(self, end_offset: int, observed_at: float) -> None:
        """Record the last stable offset `end_offset`, which the broker reported at the time `observed_at`."""
        self.end_offset = max(self.end_offset, end_offset)
        if self._sync_target is None or end_offset <= self.next_offset:
            self._sync_target = end_offset, observed_at
        if self._sync_target[0] <= self.next_offset:
            self.record_synced_time(self._sync_target[1])
            self._sync_target = None

    def record_synced_time(self, seconds: float) -> None:
        """Record that the partition had no unfetched committed record at the wall time `seconds`."""
        if self.fetch_position.get("synced") != int(seconds):
            self.fetch_position = self.fetch_position | {"synced": int(seconds)}

    def set_stop(self, stop: Position) -> None:
        """Read no further than `stop`, and check event times with its clocks, as the worker that published it did."""
        self._stop, clocks = stop, stop.get("clocks", [])
        if clocks != self._clocks and self.batch is not None:
            origin = _get_origin(self.batch)
            self.start = self._decoded_position = origin.get_position_before(int(self.batch.origin_rows[0]))
            self.fetch_queue.appendleft(origin.fetched)
            self.batch = None
        self._clocks = clocks

    def pop_fetched_lines(self) -> PartitionLines | None:
        """Return the lines to decode next, or `None` if there are none or `batch` is still unread."""
        fetch_position, fetches = self.fetch_position, []
        while self.batch is None and self.fetch_queue:
            fetches.append(self.fetch_queue.popleft())
        has_unfetched_records = fetch_position["offset"] < self.end_offset
        self._has_more_records = self._stop is not None or has_unfetched_records or bool(self.fetch_queue)
        if self.batch is None and fetch_position["offset"] > self.decoded_offset:
            self._decoded_position = fetch_position
        if not fetches:
            return None
        fetched = FetchedLines.concatenate(fetches)
        if fetched.next_offset > self.decoded_offset:
            self._decoded_position = fetched.get_position(len(fetched.lines))
        if self._stop is None or "synced" not in self._stop:
            # No stored clocks apply, except to a record that is partly published.
            is_new = fetched.offsets >= self.start["offset"] + bool(self.start["lines"])
            self._clocks = extend_clock_ranges(
                self._clocks, fetched.offsets[is_new], fetched.send_times[is_new], int(time.time())
            )
        return PartitionLines(self.partition, fetched, self._clocks)

    def set_batch(self, batch: EventBatch) -> None:
        """Store the decoded `batch` for `read_batch`, without its events before `start`."""
        self.batch = batch[_count_rows_before(batch, self.start) :] or None if len(batch) else None
        if self.batch is not None:
            origin, rows = _get_origin(batch), self.batch.origin_rows
            start, end = (origin.get_position_before(int(row)) for row in (rows[0], rows[-1] + 1))
            self.empty_ranges.record_events(start, end)

    def extend_empty_range(self) -> None:
        """Record that no event follows those already read, up to the decoded position."""
        if self.batch is None:
            self.empty_ranges.extend_range(self._decoded_position)

    def read_batch(self) -> EventBatch | None:
        """Remove and return the decoded events before the stop position, or `None` if nothing is decoded."""
        batch, self.batch = self.batch, None
        if batch is not None and self._stop is not None:
            row_count = _count_rows_before(batch, self._stop)
            batch, self.batch = batch[:row_count], batch[row_count:] or None
        return batch


def _get_sort_key(position: Position) -> tuple[int, int]:
    return position["offset"], position["lines"]


def _get_origin(batch: EventBatch) -> RecordsOrigin:
    return cast(RecordsOrigin, batch.origins[0])


def _count_rows_before(batch: EventBatch, position: Position) -> int:
    return int(batch.origin_rows.searchsorted(_get_origin(batch).find_row(position)))
