"""Durations. Timestamps are microseconds since the Unix epoch, in UTC."""

import re

import numpy as np

from ..common.errors import UsageError
from ..compute.arrays import Array
from ..storage.serialization import StoredValue

# Sentinels for "no time", to which any duration can be added without overflow.
MIN_TIME = -(2**62)
MAX_TIME = 2**62
SECOND = 1_000_000
DAY = 86_400 * SECOND

_WEEK = 7 * DAY
_FIRST_MONDAY = 4 * DAY
_MAX_DURATION = 10_000 * 366 * DAY
_UNITS = {
    name: unit
    for names, unit in {
        "ms millisecond milliseconds": (0, 1000),
        "s sec second seconds": (0, SECOND),
        "m min minute minutes": (0, 60 * SECOND),
        "h hr hour hours": (0, 3600 * SECOND),
        "d day days": (0, DAY),
        "w week weeks": (0, _WEEK),
        "mo month months": (1, 0),
        "y yr year years": (12, 0),
    }.items()
    for name in names.split()
}


class Duration(StoredValue, frozen=True):
    """Either a number of calendar months or a fixed number of microseconds.

    >>> Duration.parse("1y"), Duration.parse("1.5s")
    (Duration(months=12, micros=0), Duration(months=0, micros=1500000))
    """

    STORED_NAME = "duration"

    months: int = 0
    micros: int = 0

    @classmethod
    def parse(cls, text: str) -> Duration:
        """Parse `text`, a number and a unit. Raises `UsageError` if it is malformed, ambiguous or out of range."""
        match = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*([a-z]+)\s*", text.lower())
        if match is None or match[2] not in _UNITS:
            raise UsageError(f"{text[:60]!r} is no duration; write a number and one of ms, s, m, h, d, w, mo, y")
        if re.search(r"[0-9\s]M\s*$", text):
            raise UsageError(f"{text!r} could be minutes or months; write m or mo")
        months, micros = (float(match[1]) * unit for unit in _UNITS[match[2]])
        duration = cls(int(months), round(micros))
        if months != duration.months:
            raise UsageError(f"{text!r} is not a whole number of months")
        if not 0 < duration.approximate_micros() <= _MAX_DURATION:
            raise UsageError(f"the duration {text!r} must be above zero and at most 10,000 years")
        return duration

    def approximate_micros(self) -> int:
        """Return the length in microseconds, counting a month as 30.44 days."""
        return self.micros + self.months * 2_629_800 * SECOND

    def add_to(self, times: Array) -> Array:
        """Return `times` plus this duration. A day that the resulting month lacks is clamped to the month's end."""
        if not self.months:
            return times + self.micros
        months = _to_months(times)
        shifted = times - _from_months(months) + _from_months(months + self.months)
        return np.minimum(shifted, _from_months(months + self.months + 1))

    def get_window_bounds(self, time: int) -> tuple[int, int]:
        """Return the bounds of the tumbling window of this length that contains `time`. Weeks start on Monday."""
        if self.months:
            first = _to_months(np.array([time])) // self.months * self.months
            return int(_from_months(first)[0]), int(_from_months(first + self.months)[0])
        start = time - (time - (0 if self.micros % _WEEK else _FIRST_MONDAY)) % self.micros
        return start, start + self.micros


def _to_months(times: Array) -> Array:
    return times.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def _from_months(months: Array) -> Array:
    return months.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)
