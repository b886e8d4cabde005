"""Parsing and formatting of timestamps."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from dateutil import parser

from ..common.errors import UsageError
from ..compute.arrays import Array
from ..containers.strings import as_numpy
from .duration import MAX_TIME, MIN_TIME, SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_YEAR_ONE = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_MIN_EPOCH_MILLISECONDS = 1e11
_MAX_TEXT_LENGTH = 100
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
_COMPACT_DATE = re.compile(r"((?:19|20)[0-9]{6}(?:[0-9]{4}|[0-9]{6})?)(?:\.0*)?")
_COMPACT_DIGIT_COUNTS = 8, 12, 14
# dateutil gives `GMT+0200` the opposite sign, as POSIX does, and ignores the offset in `UTC +02:00`.
_UTC_BEFORE_OFFSET = re.compile(r"(?<![A-Z])(?:GMT|UTC?|Z)\s*(?=[-+][0-9])", re.IGNORECASE)
_COMMENT_AFTER_OFFSET = re.compile(r"(:[0-9]{2}[^()]*[-+][0-9:]+)\s*(?:\([^()]*\)|[A-Z]{3,5})$")
_UTC_NAMES = None, "UTC", "GMT", "Z", "z"
_FORMAT_HINT = "write it as 2024-02-01, 2024-02-01T10:00:00Z or epoch seconds"


def parse_time(value: str | float) -> int:
    """Return `value` in microseconds since the epoch. Raises `ValueError` if it is invalid or ambiguous.

    >>> parse_time("1970-01-02") == parse_time("2 Jan 1970") == parse_time(86_400) == 86_400_000_000
    True
    """
    value = value.strip() if isinstance(value, str) else value
    if (compact := parse_compact_date(str(value))) is not None:
        # With 14 digits, epoch milliseconds would lie centuries ahead.
        if not isinstance(value, str) and value < 1e13:
            as_date, as_epoch = format_time(compact), format_time(int(_from_epoch_numbers(np.array([value], float))[0]))
            raise ValueError(f"{value:.0f} could be {as_date} or {as_epoch}; write one of those")
        return compact
    if isinstance(value, str) and not _NUMBER.fullmatch(value):
        try:
            parsed = datetime.fromisoformat(value.upper())
        except ValueError:
            parsed = _parse_free_form(value)
        time = (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // _MICROSECOND
    else:
        time = int(_from_epoch_numbers(np.array([float(str(value))]))[0])
    if time < _YEAR_ONE:
        raise ValueError(f"{value!r} is before the year 1")
    return time


def parse_time_setting(value: str | float, setting: str) -> int:
    """Return the `value` of `setting` in microseconds. Four digits are the start of that year. Raises `UsageError`."""
    text = str(value).strip()
    try:
        return parse_time(f"{text}-01-01" if len(text) == 4 and text.isdecimal() else text)
    except ValueError as error:
        raise UsageError(f"{setting}: {error}") from None


def parse_compact_date(text: str) -> int | None:
    """Return the time of `text` if it is a valid `YYYYMMDD[hhmm[ss]]` from 1900 to 2099, and otherwise `None`."""
    if not (match := _COMPACT_DATE.fullmatch(text)):
        return None
    digits = match[1].ljust(14, "0")
    try:
        return (datetime.fromisoformat(f"{digits[:8]}T{digits[8:]}Z") - _EPOCH) // _MICROSECOND
    except ValueError:
        return None


def parse_times(values: Any) -> tuple[Array, dict[int, str]]:
    """Parse the list or Arrow array `values`. Return the times, `MIN_TIME` for none, and the errors by row."""
    if (times := _parse_uniform(values)) is not None and not (times[times != MIN_TIME] < _YEAR_ONE).any():
        return times, {}
    values = values.to_pylist() if isinstance(values, pa.Array) else values
    time_by_value: dict[Any, int] = {None: MIN_TIME, "": MIN_TIME}
    causes: dict[Any, str] = {}
    for value in set(values) - set(time_by_value):
        try:
            time_by_value[value] = parse_time(value)
        except ValueError as error:
            time_by_value[value], causes[value] = MIN_TIME, str(error)
    cause_by_row = {row: causes[value] for row, value in enumerate(values) if value in causes} if causes else {}
    return np.fromiter(map(time_by_value.__getitem__, values), np.int64, len(values)), cause_by_row


def format_time(time: int) -> str | None:
    """Format `time` as RFC 3339, or return `None` for `MIN_TIME` and `MAX_TIME`."""
    return format_times(np.array([time]))[0]


def format_times(times: Array) -> list[str | None]:
    """Return `format_time` of each of `times`."""
    texts = np.datetime_as_string(times.astype("datetime64[us]")).tolist()
    has_time = ((times > MIN_TIME) & (times < MAX_TIME)).tolist()
    return [
        f"{text.removesuffix('.000000')}Z" if is_valid else None for text, is_valid in zip(texts, has_time, strict=True)
    ]


def _from_epoch_numbers(numbers: Array) -> Array:
    scale = np.where(np.abs(numbers) >= _MIN_EPOCH_MILLISECONDS, 1000, SECOND)
    return np.clip(np.rint(numbers * scale), MIN_TIME / 2, MAX_TIME / 2).astype(np.int64)


def _parse_uniform(values: Sequence[Any]) -> Array | None:
    """The vectorized path, for `values` that are all numbers or all RFC 3339. Return `None` for any others."""
    try:
        column = pa.array(values)
        if column.type in (pa.string(), pa.large_string()):
            return as_numpy(column.cast(pa.timestamp("us", "UTC")).cast(pa.int64()).fill_null(MIN_TIME))
        numbers = as_numpy(column.cast(pa.float64(), safe=False).fill_null(0))
    except pa.ArrowException, OverflowError:
        return None
    for digit_count in _COMPACT_DIGIT_COUNTS:
        century = 10.0 ** (digit_count - 2)
        if ((numbers >= 19 * century) & (numbers < 21 * century)).any():
            return None
    return np.where(as_numpy(column.is_valid()), _from_epoch_numbers(numbers), MIN_TIME)


def _parse_free_form(text: str) -> datetime:
    """Parse `text` in any other format, provided that all interpretations give the same time."""
    invalid_error = ValueError(f"{text[:_MAX_TEXT_LENGTH]!r} is not a time; {_FORMAT_HINT}")
    # dateutil would read a month above 12 after the year as a day.
    if len(text) > _MAX_TEXT_LENGTH or re.match(r"[0-9]{4}[-/.](1[3-9]|[2-9][0-9])", text):
        raise invalid_error
    year_first = bool(re.match(r"[0-9]{4}", text))
    normalized = _UTC_BEFORE_OFFSET.sub(" ", text.replace("\N{MINUS SIGN}", "-"))
    normalized = _COMMENT_AFTER_OFFSET.sub(r"\1", normalized)
    try:
        # Two default years show whether the text has a year; a missing month or day is the first.
        month_first = parser.parse(normalized, default=datetime(2000, 1, 1), dayfirst=False, tzinfos=_resolve_zone)
        day_first = parser.parse(
            normalized, default=datetime(2004, 1, 1), dayfirst=not year_first, tzinfos=_resolve_zone
        )
        month_first.utcoffset()
    except ValueError, ArithmeticError:
        raise invalid_error from None
    if month_first.year != day_first.year:
        raise invalid_error
    if month_first != day_first:
        raise ValueError(f"{text!r} could be {month_first:%Y-%m-%d} or {day_first:%Y-%m-%d}; write the year first")
    return month_first


def _resolve_zone(name: str | None, offset_seconds: int | None) -> int:
    """Reject zone abbreviations, which are ambiguous and which dateutil would look up in the local time zone."""
    if name not in _UTC_NAMES:
        raise ValueError(name)
    return offset_seconds or 0
