"""The reference time against which an event's `ts` is validated. It must be the same in every replay.

It is the record's timestamp, unless that was more than a day from the worker's clock when the record was first read
(no timestamp, or a backfill). For those offsets the position stores the clock, as `[first, last, seconds]` ranges.
"""

import numpy as np

from ...state.compute.arrays import Array
from ...state.time.duration import DAY, SECOND

ClockRanges = list[list[int]]
MAX_CLOCK_RANGES = 16
# A range's clock is ahead by up to this much, so that the range can be extended for that long.
_RANGE_SECONDS = 3600


def extend_clock_ranges(ranges: ClockRanges, offsets: Array, times: Array, now_seconds: int) -> ClockRanges:
    """Return `ranges`, extended over those `offsets` whose record `times` are too far from `now_seconds`."""
    first, last, clock = ranges[-1] if ranges else (0, -1, 0)
    is_current = now_seconds < clock <= now_seconds + _RANGE_SECONDS
    clock = clock if is_current else now_seconds + _RANGE_SECONDS
    if not len(added := offsets[(offsets > last) & _is_distant(times, clock)]):
        return ranges
    if is_current:
        return [*ranges[:-1], [first, int(added[-1]), clock]]
    if len(ranges) == MAX_CLOCK_RANGES:
        ranges = [[ranges[0][0], *ranges[1][1:]], *ranges[2:]]
    return [*ranges, [int(added[0]), int(added[-1]), clock]]


def compute_reference_times(ranges: ClockRanges, offsets: Array, times: Array) -> Array:
    """Return the reference time in microseconds of each line, given its `offsets`, record `times` and `ranges`."""
    reference_times = times.copy()
    for first, last, clock in ranges:
        lines = slice(*offsets.searchsorted([first, last + 1]))
        reference_times[lines] = np.where(_is_distant(times[lines], clock), clock * SECOND, times[lines])
    return reference_times


def _is_distant(times: Array, clock_seconds: int) -> Array:
    return np.abs(times - clock_seconds * SECOND) > DAY
