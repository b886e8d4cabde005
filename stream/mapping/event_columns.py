"""Tables whose header names the fields of events, which need no mapping."""

import logging
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array
from ...state.containers.strings import Strings, as_numpy, as_strings, pc
from ..events.validation import FIELD_TYPES, EventFields
from .config import normalize_column_name
from .mapper import Mapper
from .table import RecordTable, to_text_array
from .value_parsing import (
    convert_years_to_dates,
    disambiguate_seconds,
    matches_all_cells,
    parse_distinct_cells,
    parse_weight_column,
)

EVENT_HEADERS = "node,label[,ts] or node,text or src,dst,rel[,weight,ts]"
_FIELDS_BY_KIND = {
    "edge": {"src", "dst", "rel"},
    "label": {"node", "label"},
    "text": {"node", "text"},
    "node": {"node", "name"},
}
_ESCAPED_FORMULA_PATTERN = "(^|[;\t\r\n])'(['\" \xa0\u3000]*[-=+@＝＋－＠])"
_SERIAL_DATE_PATTERN = r"[2-5][0-9]{4}(\.[0-9]+)?"

log = logging.getLogger(__name__)


def detect_event_kinds(header: list[str]) -> list[str]:
    """Return the kinds of event whose fields are all in `header`; at most one if it has a `kind` column."""
    names = set(map(normalize_column_name, header))
    kinds = [kind for kind, required in _FIELDS_BY_KIND.items() if required <= names]
    return kinds[:1] if "kind" in names else kinds


def extract_fields(table: RecordTable, mapper: Mapper | None) -> tuple[EventFields, Array]:
    """Return the fields of `table`, through `mapper` or else by its header, and the table's row for each row."""
    return mapper.wrap_table(table) if mapper else _extract_event_fields(table)


def _extract_event_fields(table: RecordTable) -> tuple[EventFields, Array]:
    """Return the events of `table`, whose header names their fields, and the table's row for each event."""
    header = table.records.type.names
    names = [name.strip().lower() for name in header]
    if duplicates := sorted(name for name in FIELD_TYPES if names.count(name) > 1):
        table.reject_rows(np.arange(len(table)), f"the header has the column `{duplicates[0]}` more than once")
    texts = {
        name.strip().lower(): to_text_array(column)
        for name, column in zip(header, table.records.flatten(), strict=True)
        if name.strip()
    }
    columns: dict[str, Any] = {name: _unescape_formulas(text) for name, text in texts.items() if name in FIELD_TYPES}
    for name in {"ts", "since"} & columns.keys():
        columns[name] = times = disambiguate_seconds(convert_years_to_dates(columns[name]))
        if times.null_count < len(times) and matches_all_cells(times, _SERIAL_DATE_PATTERN):
            log.warning("`%s` is read as seconds from 1970; if it has a spreadsheet's day numbers, save dates", name)
    errors, attrs = {}, None
    if "weight" in columns:
        weights, errors["weight"] = parse_weight_column(columns["weight"], table.separator)
        columns["weight"] = pa.array(weights)
    if "attrs" in columns:
        attrs, errors["attrs"] = parse_distinct_cells(columns["attrs"], _parse_attrs, None)
    reasons = {row: f"`{name}`: {error}" for name, by_row in errors.items() for row, error in by_row.items()}
    reasons |= table.rejection_reasons

    rows, kinds = _enumerate_events(detect_event_kinds(header), columns, len(table), list(reasons))
    if len(rows) != len(table):
        columns = {name: values.take(rows) for name, values in columns.items()}
    if attrs is not None:
        columns["attrs"] = attrs[rows].tolist()
    columns.setdefault("kind", kinds)
    first_events = np.searchsorted(rows, np.arange(len(table)))
    reasons = {int(first_events[row]): reason for row, reason in reasons.items()}
    unknown = {name: first_events[as_numpy(text.is_valid())] for name, text in texts.items() if name not in FIELD_TYPES}
    return EventFields(len(rows), columns, reasons, unknown), rows


def _enumerate_events(
    kinds: list[str], columns: dict[str, Any], row_count: int, rejected_rows: list[int]
) -> tuple[Array, Strings]:
    """Return the row and the kind of each event. Of several `kinds`, a row gives those with non-empty cells."""
    has_event = np.zeros((row_count, len(kinds)), bool)
    for index, kind in enumerate(kinds):
        for name in _FIELDS_BY_KIND[kind] - {"node"}:
            has_event[:, index] |= as_numpy(columns[name].is_valid())
    has_event[rejected_rows] = False
    has_event[~has_event.any(axis=1), -1] = True
    rows, kind_indices = np.nonzero(has_event)
    return rows, as_strings(kinds).take(kind_indices)


def _unescape_formulas(text: Strings) -> Strings:
    """Remove the apostrophes that hinstream's CSV output inserts to prevent formula injection."""
    if not pc.any(pc.match_substring(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, _ESCAPED_FORMULA_PATTERN, r"\1\2")


def _parse_attrs(cell: str) -> Any:
    try:
        return msgspec.json.decode(cell, type=FIELD_TYPES["attrs"])
    except msgspec.MsgspecError, RecursionError:
        raise ValueError(f"{cell[:80]!r} must be a flat JSON object") from None
