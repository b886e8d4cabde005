"""The open window: its bounds, its buffered events and its counts."""

from dataclasses import dataclass, field

import numpy as np

from ...state.compute.arrays import Array
from ...state.graph.updates import EventKind
from ...state.time.duration import MIN_TIME, Duration
from ..events.batch import EventBatch, Rejection
from .event_clock import mask_time_advancing


@dataclass
class OpenWindow:
    """The window that receives new events. Its bounds are `MIN_TIME` until there is an event time."""

    opened_at: float
    received_at: float
    """When its first event reached the worker, which may have been busy with the previous window."""
    start: int = MIN_TIME
    end: int = MIN_TIME
    pending_batches: list[EventBatch] = field(default_factory=list)
    """The events that are not yet applied to the network."""
    pending_count: int = 0
    early_update_count: int = 0
    mining_seconds: float = 0
    count_by_kind: Array = field(default_factory=lambda: np.zeros(len(EventKind), np.int64))
    late_count: int = 0
    rejections: list[Rejection] = field(default_factory=list)
    erased_nodes: list[str] = field(default_factory=list)

    @property
    def applied_count(self) -> int:
        """The number of events that have left `pending_batches`."""
        return int(self.count_by_kind.sum())

    def contains_time(self, event_time: int, duration: Duration | None) -> bool:
        """Return whether `event_time` is within the bounds. Without a fixed `duration`, every time is."""
        return duration is None or self.end == MIN_TIME or self.start <= event_time < self.end

    def add_chunk(self, chunk: EventBatch, time_before: int, time_after: int, duration: Duration | None) -> None:
        """Buffer `chunk`, which moves event time from `time_before` to `time_after`, and update the bounds."""
        if time_after != MIN_TIME:
            if duration is not None:
                self.start, self.end = duration.get_window_bounds(time_after)
            else:
                if self.start == MIN_TIME or time_after < self.start:
                    min_time = chunk.events.ts[mask_time_advancing(chunk)].min(initial=time_after)
                    self.start = time_before if MIN_TIME < time_before <= time_after else int(min_time)
                self.end = time_after
        self.late_count += int((chunk.has_timestamp & (chunk.events.ts < self.start)).sum())
        self.pending_batches.append(chunk)
        self.pending_count += len(chunk)

    def pop_pending(self) -> EventBatch:
        """Remove the buffered events, and return them as one batch."""
        batch = EventBatch.concatenate(self.pending_batches)
        self.pending_batches, self.pending_count = [], 0
        return batch

    def get_event_counts(self) -> dict[str, int]:
        """Return the numbers of accepted events by the name of their kind; `record` and `erase` only if not zero."""
        counts = self.count_by_kind.tolist()
        counts[EventKind.EDGE] += counts[EventKind.RECORD]
        optional = {"record": counts[EventKind.REPLACE], "erase": counts[EventKind.ERASE]}
        basic = {kind.name.lower(): counts[kind] for kind in EventKind if kind < EventKind.RECORD}
        return basic | {name: count for name, count in optional.items() if count}
