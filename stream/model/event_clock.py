"""The event-time watermark, and the splitting of batches at window boundaries."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...state import Network
from ...state.compute.arrays import Array
from ...state.graph.updates import EventKind
from ...state.storage.serialization import Stored
from ...state.time.duration import MIN_TIME, SECOND, Duration
from ...state.time.timestamps import format_time
from ..events.batch import EventBatch
from .expiry_guard import CONFIRMING_EVENTS, find_mass_expiry

# An outlier is detected from the last `_SAMPLE_SIZE` of the `CONFIRMING_EVENTS` that follow it.
_SAMPLE_SIZE = 16
_MIN_OUTLIER_DISTANCE_IN_IQRS = 4

log = logging.getLogger(__name__)


class EventClock(Stored):
    """The watermark follows dated events other than labels, ignores outliers, and never exceeds the wall clock."""

    STORED_NAME = "event_clock"
    STORED_FIELDS = (
        "time",
        ("has_dated", "has_timestamps"),
        "newest_ts",
        "newest_arrival",
        "window_time",
        ("settled_time", "confirmed_time"),
        "recent_times",
        "newest_times",
        ("held_jump", "unconfirmed_jump"),
    )

    def __init__(self) -> None:
        self.window_time = MIN_TIME
        """The event time that determines window boundaries."""
        self.time = MIN_TIME
        """The event time that determines expiry: `window_time` at the last window, unless a jump is unconfirmed."""
        self.unconfirmed_jump: str | None = None
        """A description of the jump of event time that awaits confirmation."""
        self.has_timestamps = False
        """Until a dated event arrives, times of receipt advance event time instead."""
        self.newest_ts = MIN_TIME
        self.newest_arrival = 0
        self._reset_history()

    def split_batch(self, batch: EventBatch, now: int, duration: Duration | None) -> Iterator[tuple[EventBatch, int]]:
        """Yield chunks of `batch` that each lie within one window of `duration`, with the event time after each.

        `now` is the wall clock. Call `advance_time` with each chunk before requesting the next.
        """
        batch = self._assign_ranks(batch)
        if not self.has_timestamps and len(
            dated_rows := np.flatnonzero(mask_time_advancing(batch) & batch.has_timestamp)
        ):
            yield from self._split_run(batch[: dated_rows[0]], now, duration)
            # The first dated event may lower event time, so that an earlier time of receipt expires no history.
            self.has_timestamps, batch = True, batch[dated_rows[0] :]
            self._reset_history()
        yield from self._split_run(batch, now, duration)

    def advance_time(self, chunk: EventBatch, time: int, now: int, duration: Duration | None) -> None:
        """Advance to the event `time` that `split_batch` yielded with `chunk`."""
        self.window_time = time
        self.newest_ts = max(self.newest_ts, int(chunk.events.ts.max()))
        self.newest_arrival = max(self.newest_arrival, int((chunk.events.arrival + chunk.events.is_from_file).max()))
        _, times = self._select_times(chunk, now)
        self.recent_times = times[-CONFIRMING_EVENTS:].copy()
        if len(times) > CONFIRMING_EVENTS:
            confirmed_times = _mask_outliers(times, self.confirmed_time, duration)[:-CONFIRMING_EVENTS]
            self.confirmed_time = max(self.confirmed_time, int(confirmed_times.max()))
            self.newest_times = _select_newest(self.newest_times, confirmed_times)

    def advance_expiry(self, network: Network) -> None:
        """Move `time` up to `window_time`, but not across an unconfirmed jump that would expire most of `network`."""
        was_unconfirmed = self.unconfirmed_jump
        previous, self.time, self.unconfirmed_jump = self.time, self.window_time, None
        if previous >= self.time or not network.may_expire_half(self.time):
            return
        times = _select_newest(self.newest_times, self.recent_times[self.recent_times <= self.time])
        padding = np.full(CONFIRMING_EVENTS + 1 - len(times), previous)
        times = np.maximum(np.concatenate([padding, np.sort(times)]), previous)
        if jump := find_mass_expiry(network, times):
            self.time = int(times[jump.index - 1])
            self.unconfirmed_jump = (
                f"event time jumped from {format_time(self.time)} to {format_time(int(times[jump.index]))}, which "
                f"would expire {jump.expiring_count:,} of {jump.entry_count:,} entries; nothing expires for it until "
                f"{CONFIRMING_EVENTS} further events confirm it"
            )
            if not was_unconfirmed:
                log.warning("The %s.", self.unconfirmed_jump)

    def _reset_history(self) -> None:
        self.recent_times: Array = np.empty(0, np.int64)
        """The times of the last events, any of which may still prove to be an outlier."""
        self.confirmed_time = MIN_TIME
        self.newest_times: Array = np.empty(0, np.int64)
        """The newest time, and the newest `CONFIRMING_EVENTS` + 1 times, of the events before those."""

    def _split_run(self, batch: EventBatch, now: int, duration: Duration | None) -> Iterator[tuple[EventBatch, int]]:
        rows, times = self._select_times(batch, now)
        times, recent_count = _mask_outliers(times, self.confirmed_time, duration), len(self.recent_times)
        start_time = int(times[:recent_count].max(initial=self.confirmed_time))
        if recent_count:
            # These events may show that an earlier one was an outlier, which must expire nothing further.
            self.window_time = min(self.window_time, start_time)
        event_times = np.full(len(batch), start_time)
        event_times[rows] = np.maximum(times[recent_count:], start_time)
        event_times, start_row = np.maximum.accumulate(event_times), 0
        while start_row < len(batch):
            end_row, time = len(batch), int(event_times[start_row])
            if duration is not None:
                end_row = int(
                    event_times.searchsorted(MIN_TIME + 1 if time == MIN_TIME else duration.get_window_bounds(time)[1])
                )
            yield batch[start_row:end_row], int(event_times[end_row - 1])
            start_row = end_row

    def _select_times(self, batch: EventBatch, now: int) -> tuple[Array, Array]:
        """Return the rows that move event time, and `recent_times` followed by their times."""
        rows = np.flatnonzero(mask_time_advancing(batch) & (batch.has_timestamp == self.has_timestamps))
        return rows, np.concatenate([self.recent_times, np.minimum(batch.events.ts[rows], now)])

    def _assign_ranks(self, batch: EventBatch) -> EventBatch:
        """Give events without a timestamp or an arrival number the newest one so far."""
        events = batch.events
        newest_ts = np.maximum.accumulate(np.maximum(events.ts, self.newest_ts))
        # Later input ranks above a file, so that a second reading of the file cannot revert it.
        newest_arrivals = np.maximum.accumulate(np.maximum(events.arrival + events.is_from_file, self.newest_arrival))
        # A time of receipt is the newest already, unless the wall clock was set back.
        ts = np.where(
            (events.is_undated | (~batch.has_timestamp & (events.arrival == 0))) & ~events.is_reread,
            newest_ts,
            events.ts,
        )
        arrival = np.where(events.arrival | events.is_from_file, events.arrival, newest_arrivals)
        return replace(batch, events=replace(events, ts=ts, arrival=arrival))


def mask_time_advancing(batch: EventBatch) -> Array:
    """Return a mask of the events whose time may move event time."""
    return ~batch.events.is_undated & (batch.events.kind != EventKind.LABEL) & (batch.events.kind < EventKind.ERASE)


def _select_newest(*parts: Array) -> Array:
    times, count = np.concatenate(parts), CONFIRMING_EVENTS + 1
    return np.partition(times, -count)[-count:].copy() if len(times) > count else times


def _mask_outliers(times: Array, start_time: int, duration: Duration | None) -> Array:
    """Replace by `MIN_TIME` each time that lies far ahead of both the times before it and those after it."""
    min_jump, rows = duration.approximate_micros() if duration else SECOND, np.arange(len(times) - _SAMPLE_SIZE)
    last_rows = np.minimum(rows + CONFIRMING_EVENTS, len(times) - 1)
    rows = rows[times[rows] > np.minimum(times[last_rows], times[last_rows - _SAMPLE_SIZE + 1]) + min_jump]
    if not len(rows):
        return times
    other_times = np.maximum(times, start_time)
    other_times[rows] = start_time
    max_before = np.maximum.accumulate(other_times)
    rows = rows[times[rows] > max_before[rows] + min_jump]
    sample = np.sort(times[last_rows[rows, None] - np.arange(_SAMPLE_SIZE)], axis=1)
    lower_quartile, upper_quartile = sample[:, _SAMPLE_SIZE // 4], sample[:, -_SAMPLE_SIZE // 4 - 1]
    distance = times[rows] - np.maximum(max_before[rows], upper_quartile)
    # Following events that are late by more than that distance are a backfill, not evidence of an outlier.
    threshold = np.maximum(
        _MIN_OUTLIER_DISTANCE_IN_IQRS * (upper_quartile - lower_quartile), max_before[rows] - upper_quartile
    )
    masked = times.copy()
    masked[rows[distance > np.maximum(threshold, min_jump)]] = MIN_TIME
    return masked
