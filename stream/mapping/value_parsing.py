"""Parsing of numbers and times in the notations that tables use."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array
from ...state.containers.strings import Strings, as_numpy, as_strings, concatenate_strings, encode_dictionary, pc
from ...state.time.duration import MAX_TIME, MIN_TIME
from ...state.time.timestamps import parse_compact_date, parse_time, parse_times
from .config import MICROSECONDS_BY_UNIT

YEAR_PATTERN = r"[12][0-9]{3}([.,]0+)?"
_JSON_NUMBER_PATTERN = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?"
_GROUP_SEPARATOR = re.compile(r"(?<=[0-9])[ \u00a0\u202f'’](?=[0-9]{3})")
_GROUPED_NUMBER_PATTERN = r"-?(0|[1-9][0-9]*)([., \x{a0}\x{202f}'’][0-9]{3})*([.,][0-9]+)?"
# Smaller numbers would be times before March 1973, and are far more often something else.
_MIN_EPOCH_SECONDS = 1e8
_MIN_EPOCH_MICROSECONDS, _MIN_EPOCH_NANOSECONDS = 1e14, 1e17
# Epoch seconds or milliseconds, except for 12 and 14 digits, which may be a compact date.
_EPOCH_PATTERN = "[1-9]([0-9]{8,10}|[0-9]{12})|[3-9][0-9]{11}"
_MIN_CALENDAR_TIME = parse_time("0001-01-01")

type ErrorsByRow = dict[int, str]


def match_pattern(text: Strings, pattern: str) -> Array:
    """Return a mask of the cells of `text` that match the regular expression `pattern` in full."""
    return as_numpy(pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False))


def matches_all_cells(text: Strings, pattern: str) -> bool:
    """Return whether every non-null cell of `text` matches `pattern` in full."""
    return match_pattern(text, pattern).sum() == len(text) - text.null_count


def parse_distinct_cells(text: Strings, parse_cell: Callable[[str], Any], default: Any) -> tuple[Array, ErrorsByRow]:
    """Call `parse_cell` once for each distinct cell of `text`. Return the values and the `ValueError` messages.

    A null or invalid cell gets `default`.
    """
    cells, codes = encode_dictionary(text)
    values, errors = [], {}
    for code, cell in enumerate(cells):
        try:
            values.append(parse_cell(cell))
        except ValueError as error:
            values.append(default)
            errors[code] = str(error)
    invalid_rows = np.flatnonzero(np.isin(codes, list(errors))).tolist()
    return np.array([*values, default])[codes], {row: errors[codes[row]] for row in invalid_rows}


def parse_weight_column(text: Strings, separator: str | None) -> tuple[Array, ErrorsByRow]:
    """Return the numbers in `text`, with 1 for an empty cell, and the errors. `separator` is the CSV file's."""
    with suppress(pa.ArrowInvalid):
        if separator != ";":
            return as_numpy(text.cast(pa.float64()).fill_null(1)), {}
    return parse_distinct_cells(text, lambda cell: _parse_number(cell, separator), 1.0)


def _parse_number(cell: str, separator: str | None) -> float:
    """The `separator` `;` implies a locale with a decimal comma.

    >>> [_parse_number(*case) for case in [("1,5", ","), ("1.234,5", ";"), ("1,234.5", ","), ("1 234", ";")]]
    [1.5, 1234.5, 1234.5, 1234.0]
    """
    digits, ambiguous_mark = _GROUP_SEPARATOR.sub("", cell), "." if separator == ";" else ","
    if re.fullmatch(rf"[1-9][0-9]{{0,2}}[{ambiguous_mark}][0-9]{{3}}", digits):
        raise ValueError(f"{cell!r} has a mark that could separate decimals or thousands; write it without")
    marks = re.findall("[.,]", digits)
    if len(marks) > 1:
        if not re.fullmatch(r"-?[0-9]{1,3}([.,])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?", digits):
            raise ValueError(f"{cell[:80]!r} is not a number")
        digits = digits.replace(marks[0], "")
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        raise ValueError(f"{cell[:80]!r} is not a number") from None


def encode_json_values(text: Strings, separator: str | None) -> Strings:
    """Return each cell of `text` as JSON. `separator` is the CSV file's.

    An unambiguous number or boolean gets that type; `007` and `1e5` remain strings.
    """
    is_literal = match_pattern(text, f"{_JSON_NUMBER_PATTERN}|true|false")
    if is_literal.sum() == len(text) - text.null_count:
        return text
    escaped = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"')
    values = pc.if_else(is_literal, text, concatenate_strings('"', escaped, '"'))
    slow_pattern = rf"(?s:.*[\x00-\x1f].*)|TRUE|True|FALSE|False{'|' + _GROUPED_NUMBER_PATTERN if separator else ''}"
    if (mask := match_pattern(text, slow_pattern) & ~is_literal).any():
        cells, codes = encode_dictionary(text.filter(mask))
        encoded = as_strings([msgspec.json.encode(_parse_scalar(cell, separator)).decode() for cell in cells])
        values = pc.replace_with_mask(values, mask, encoded.take(codes))
    return values


def _parse_scalar(cell: str, separator: str | None) -> Any:
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    with suppress(ValueError):
        if abs(value := _parse_number(cell, separator)) < 1e15:
            return int(value) if value.is_integer() else value
    return cell


def convert_temporal_column(values: Any) -> Array | None:
    """Return epoch microseconds if `values` is an Arrow array of dates or timestamps; otherwise `None`."""
    if isinstance(values, list) or not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        return None
    micros = values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False).cast(pa.int64())
    return as_numpy(micros.fill_null(MIN_TIME))


def parse_time_column(text: Strings, time_format: str | None) -> tuple[Array, ErrorsByRow]:
    """Return `text` as epoch microseconds, with `MIN_TIME` for an empty cell, and the errors.

    `time_format` is a `strptime` pattern, a key of `MICROSECONDS_BY_UNIT`, or `None` to detect the notation.
    """
    if time_format is None and matches_all_cells(text, _EPOCH_PATTERN):
        return parse_times(text.cast(pa.int64()))
    for zone in () if time_format else ("UTC", None):
        with suppress(pa.ArrowInvalid):
            times = convert_temporal_column(text.cast(pa.timestamp("us", zone)))
            if times is not None and not ((times < _MIN_CALENDAR_TIME) & (times != MIN_TIME)).any():
                return times, {}
    return parse_distinct_cells(text, lambda cell: _parse_time_cell(cell, time_format), MIN_TIME)


def _parse_time_cell(cell: str, time_format: str | None) -> int:
    is_number = re.fullmatch(r"-?[0-9]{1,20}(\.[0-9]*)?", cell)
    if time_format in MICROSECONDS_BY_UNIT and is_number:
        time = round((float(cell) if "." in cell else int(cell)) * MICROSECONDS_BY_UNIT[time_format])
        if not _MIN_CALENDAR_TIME <= time < MAX_TIME:
            raise ValueError(f"{cell} {time_format} from 1970 is outside the calendar")
        return time
    if time_format and time_format not in MICROSECONDS_BY_UNIT:
        try:
            return parse_time(datetime.strptime(cell, time_format).isoformat())
        except ValueError:
            if not re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", cell):
                raise ValueError(f"{cell[:80]!r} does not fit the time_format {time_format!r}") from None
    if re.fullmatch(YEAR_PATTERN, cell):
        return parse_time(f"{cell[:4]}-01-01")
    if (compact_date := parse_compact_date(cell)) is not None:
        return compact_date
    if is_number and abs(float(cell)) < _MIN_EPOCH_SECONDS:
        raise ValueError(f"{cell} is no year or date; if it counts days or seconds from 1970, set time_format to that")
    if is_number and float(cell) >= _MIN_EPOCH_MICROSECONDS:
        return _parse_time_cell(cell, "nanoseconds" if float(cell) >= _MIN_EPOCH_NANOSECONDS else "microseconds")
    try:
        return parse_time(cell)
    except ValueError as error:
        hint = ', or set time_format = "%d/%m/%Y" or the like' if "year first" in str(error) else ""
        raise ValueError(f"{error}{hint}") from None


def disambiguate_seconds(text: Strings) -> Strings:
    """Mark 8-digit cells of `text` as epoch seconds if its other cells include small numbers that cannot be dates."""
    is_date = match_pattern(text, r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])(\.0*)?")
    if not is_date.any() or not (match_pattern(text, r"[0-9]{5,8}(\.[0-9]*)?") & ~is_date).any():
        return text
    return pc.if_else(is_date, concatenate_strings("+", text), text)


def convert_years_to_dates(text: Strings) -> Strings:
    """Return `text` as dates if it contains only years; otherwise unchanged."""
    if not matches_all_cells(text, r"(1[5-9]|20)[0-9]{2}([.,]0+)?"):
        return text
    return concatenate_strings(pc.utf8_slice_codeunits(text, 0, 4), "-01-01T00:00:00Z")
