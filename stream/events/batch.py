"""Batches of validated events, in which each event keeps its position in its source."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...state.compute.arrays import Array
from ...state.graph.updates import EventKind, Updates
from .parsed import ParsedBlock
from .validation import EventFields

MAX_RAW_BYTES = 4096

type Position = dict[str, Any]
"""How far a source has been read, as JSON."""


class Rejection(NamedTuple):
    """A rejected event: its source's name, its line number or offset there, the reason, and its truncated text."""

    source: str
    position: int
    reason: str
    raw: str


class EventOrigin:
    """One chunk of one source, such as a block of a file or a fetch from a partition."""

    received_at: float | None = None
    """The time in seconds at which the worker received the chunk, if it may have been queued since."""

    def __init__(self, name: str, position_key: str | None, fields: EventFields) -> None:
        self.name = name
        self.position_key = position_key
        """The key under which checkpoints store the source's position; `None` if it has no position."""
        self.rejection_reasons, self.unknown_field_rows = fields.rejection_reasons, fields.unknown_field_rows

    def get_position_after(self, row: int) -> Position:
        """Return the position from which reading resumes after `row`."""
        raise NotImplementedError

    def locate_row(self, row: int) -> tuple[int, bytes]:
        """Return the line number or offset of `row`, and its text."""
        raise NotImplementedError

    def make_rejection(self, row: int, reason: str | None = None) -> Rejection:
        """Return the rejection of `row`. `reason` defaults to the one from validation."""
        position, raw = self.locate_row(row)
        text = raw[:MAX_RAW_BYTES].decode(errors="replace")
        return Rejection(self.name, position, reason or self.rejection_reasons[row], text)


class LinesOrigin(EventOrigin):
    """A block of lines. `position_after_line` maps the index of the last line read to a position."""

    def __init__(
        self,
        name: str,
        position_key: str | None,
        lines: Sequence[bytes],
        lines_before: int,
        parsed: ParsedBlock,
        position_after_line: Callable[[int], Position],
    ) -> None:
        super().__init__(name, position_key, parsed.fields)
        self._lines, self._lines_before = lines, lines_before
        self._first_lines, self._last_lines = parsed.first_lines, parsed.last_lines
        self._position_after_line = position_after_line

    def get_position_after(self, row: int) -> Position:
        # A line with several rows counts as read only after its last row.
        has_more_rows = row + 1 < len(self._first_lines) and self._first_lines[row + 1] == self._first_lines[row]
        return self._position_after_line(int(self._first_lines[row] - 1 if has_more_rows else self._last_lines[row]))

    def locate_row(self, row: int) -> tuple[int, bytes]:
        first, last = int(self._first_lines[row]), int(self._last_lines[row])
        text = b"\n".join(self._lines[index] for index in range(first, last + 1))
        return self._lines_before + first + 1, text.rstrip(b"\r")


@dataclass(frozen=True)
class EventBatch:
    """Events in order of arrival. The events of one origin are a contiguous range of its rows, in order."""

    events: Updates
    has_timestamp: Array
    """By event, whether it has an explicit `ts`."""
    origins: Sequence[EventOrigin]
    origin_indices: Array
    origin_rows: Array
    """By event: the index in `origins`, and the row in that origin."""

    @classmethod
    def from_fields(
        cls,
        fields: EventFields,
        origin: EventOrigin,
        now: Array | int,
        default_times: Array | int | None = None,
        arrival: Array | int = 0,
    ) -> EventBatch:
        """Validate `fields`, and return their events as a batch from `origin`.

        `now` is the time of receipt, or one for each row; a replay must pass the same. A later `ts` is clamped to it.
        Events without `ts` take `default_times`, if the source has such times. `arrival` is for sources whose replays
        may interleave differently: of two events with equal `ts`, the higher `arrival` wins.
        """
        events, rows = fields.build_updates(now)
        has_timestamp = ~events.is_undated
        if default_times is not None:
            needs_time = events.is_undated & (events.kind != EventKind.REJECTED)
            times = np.where(needs_time, _take_rows(default_times, rows), events.ts)
            events = replace(events, ts=times, is_undated=events.is_undated & ~needs_time)
        events.arrival[:] = _take_rows(arrival, rows)
        clock_skew = np.where(has_timestamp, events.ts - _take_rows(now, rows), 0)
        if (is_future := clock_skew > 0).any():
            # Among events with one time of receipt, the later `ts` still wins.
            arrivals = np.where(is_future & (events.arrival == 0), clock_skew, events.arrival)
            events = replace(events, ts=events.ts - clock_skew * is_future, arrival=arrivals)
        return cls(events, has_timestamp, [origin], np.zeros(len(rows), np.int32), rows)

    @classmethod
    def concatenate(cls, parts: Sequence[EventBatch]) -> EventBatch:
        """Return a batch of the events of all `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        indices: dict[EventOrigin, int] = {}
        origin_indices = [
            np.array([indices.setdefault(origin, len(indices)) for origin in part.origins])[part.origin_indices]
            for part in parts
        ]
        return cls(
            Updates.concatenate([part.events for part in parts]),
            np.concatenate([part.has_timestamp for part in parts]),
            list(indices),
            np.concatenate(origin_indices),
            np.concatenate([part.origin_rows for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.origin_rows)

    def __getitem__(self, rows: slice | Array) -> EventBatch:
        return EventBatch(
            self.events[rows], self.has_timestamp[rows], self.origins, self.origin_indices[rows], self.origin_rows[rows]
        )

    def iter_origin_ranges(self) -> Iterator[tuple[EventOrigin, int, int]]:
        """Yield each origin with its first and last row in this batch, in the order of their last events."""
        first_rows, last_events = np.full(len(self.origins), -1), np.full(len(self.origins), -1)
        first_rows[self.origin_indices[::-1]] = self.origin_rows[::-1]
        last_events[self.origin_indices] = np.arange(len(self))
        for index in np.argsort(last_events)[np.count_nonzero(last_events < 0) :].tolist():
            yield self.origins[index], int(first_rows[index]), int(self.origin_rows[last_events[index]])

    def make_rejection(self, index: int, reason: str | None = None) -> Rejection:
        """Return the rejection of the event at `index`. `reason` defaults to the one from validation."""
        return self.origins[self.origin_indices[index]].make_rejection(int(self.origin_rows[index]), reason)

    @cached_property
    def rejected_indices(self) -> list[int]:
        """The indices of the events that failed validation."""
        return np.flatnonzero(self.events.kind == EventKind.REJECTED).tolist()


def _take_rows(values: Array | int, rows: Array) -> Array | int:
    return values[rows] if isinstance(values, np.ndarray) else values
