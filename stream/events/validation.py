"""Column-wise validation and normalization of the fields that a reader extracted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array
from ...state.containers.strings import (
    STRING,
    Strings,
    as_numpy,
    as_strings,
    encode_dictionary,
    encode_node_types,
    get_byte_lengths,
    pc,
)
from ...state.graph.nodes import WORD
from ...state.graph.updates import EventKind, Updates
from ...state.time.duration import DAY, MAX_TIME, MIN_TIME, SECOND
from ...state.time.timestamps import format_time, parse_times

MAX_EVENT_BYTES = 900 * 1024
MAX_ID_BYTES = 1024
MIN_WEIGHT, MAX_WEIGHT = 1e-9, 1e9
EVENT_TOO_LONG_REASON = f"the event is longer than the limit of {MAX_EVENT_BYTES // 1024} KiB"

FIELD_TYPES: dict[str, Any] = {
    **dict.fromkeys(("kind", "op", "node", "src", "dst", "rel", "name", "field", "text"), str | None),
    "record": str | int | None,
    "label": str | int | float | bool | None,
    "attrs": dict[str, str | int | float | bool | None] | None,
    "weight": float | None,
    **dict.fromkeys(("ts", "since"), str | int | float | None),
}

_KINDS = {"node": EventKind.NODE, "edge": EventKind.EDGE, "text": EventKind.TEXT, "label": EventKind.LABEL}
_OPERATIONS = {"upsert": 0, "": 0, "delete": 1, "erase": 2}


@dataclass
class EventFields:
    """Unvalidated events in columns: for each field that occurs, a value or `None` per row.

    A column is a list, or an Arrow array of large strings. For `weight` and times, the array may be numeric.
    """

    row_count: int
    columns: dict[str, Any] = field(default_factory=dict)
    rejection_reasons: dict[int, str] = field(default_factory=dict)
    """By row."""
    unknown_field_rows: dict[str, Array] = field(default_factory=dict)
    """By the name of a field that is not in `FIELD_TYPES`, the rows that have it."""

    def build_updates(self, now: Array | int) -> tuple[Updates, Array]:
        """Return the events, validated at the time of receipt `now`, and each one's row. A mapped row gives several."""
        return validate_events(self, now), np.arange(self.row_count)


def validate_events(fields: EventFields, now: Array | int) -> Updates:
    """Return the normalized events of `fields`, which were received at `now`.

    An invalid event gets `EventKind.REJECTED`, and its reason is added to `fields.rejection_reasons`.
    """
    return _EventValidator(fields).build_updates(now)


def describe_future_time(now: Array | int, row: int) -> str:
    """Return the cause for rejecting a time over a day after `now`, which is one time of receipt or one per `row`."""
    received = int(now[row]) if isinstance(now, np.ndarray) else now
    return f"more than a day ahead of the clock ({format_time(received - received % SECOND)})"


class _EventValidator:
    def __init__(self, fields: EventFields) -> None:
        self._fields = fields
        self._nulls = pa.nulls(fields.row_count, STRING)

    def build_updates(self, now: Array | int) -> Updates:
        kinds = self._parse_enum("kind", _KINDS, "node, edge, text or label", default=None).astype(np.int8)
        operations = self._parse_enum("op", _OPERATIONS, "upsert, delete or erase", default=0)
        is_delete, is_erase = operations == _OPERATIONS["delete"], operations == _OPERATIONS["erase"]
        self._reject_rows(is_erase & (kinds != EventKind.NODE), "`op` is erase, which needs the `kind` node")
        src, dst, rel, record = map(self._get_strings, ("src", "dst", "rel", "record"))
        is_edge, is_text, is_label = kinds == EventKind.EDGE, kinds == EventKind.TEXT, kinds == EventKind.LABEL
        record = self._select_rows(is_edge & (get_byte_lengths(record) > 0), record)
        if (is_edge & is_delete).any():
            has_no_edge_fields = get_byte_lengths(src) + get_byte_lengths(dst) + get_byte_lengths(rel) == 0
            kinds[is_edge & is_delete & (get_byte_lengths(record) > 0) & has_no_edge_fields] = EventKind.RECORD
            is_edge = kinds == EventKind.EDGE
        has_node, needs_label = (kinds == EventKind.NODE) | is_text | is_label, is_label & ~is_delete

        node = self._merge_columns(
            (is_edge, self._parse_keys("src", src, is_edge)), (has_node, self._parse_keys("node", None, has_node))
        )
        dst = self._select_rows(is_edge, self._parse_keys("dst", dst, is_edge))
        tag = self._merge_columns(
            (is_edge, self._require_values("rel", _normalize_names(rel), is_edge)),
            (is_text, self._get_strings("field").fill_null("text") if is_text.any() else self._nulls),
            (needs_label, self._require_values("label", self._get_strings("label"), needs_label)),
        )
        self._reject_rows(is_text & (get_byte_lengths(tag) == 0), "`field` is empty; leave it out or name it")
        for name, strings, mask in (
            ("rel", tag, is_edge),
            ("field", tag, is_text),
            ("label", tag, is_label),
            ("record", record, True),
        ):
            is_too_long = mask & (get_byte_lengths(strings) > MAX_ID_BYTES)
            self._reject_rows(is_too_long, f"`{name}` is longer than the limit of 1 KiB")
        text = self._get_strings("text")
        self._reject_rows(is_text & ~is_delete & as_numpy(text.is_null()), "`text` is missing")
        body = self._merge_columns((kinds == EventKind.NODE, self._get_strings("name")), (is_text, text))
        weight = self._parse_weights(is_edge & ~is_delete)
        ts, since = self._parse_times("ts", now), self._parse_times("since", now)

        kinds[is_erase] = EventKind.ERASE
        kinds[list(self._fields.rejection_reasons)] = EventKind.REJECTED
        ts[kinds == EventKind.REJECTED] = MIN_TIME
        since[since == MIN_TIME] = MAX_TIME
        attrs, arrival, is_undated = self._encode_attrs(), np.zeros(len(ts), np.int64), ts == MIN_TIME
        return Updates(kinds, is_delete, node, dst, tag, record, body, attrs, weight, ts, since, arrival, is_undated)

    def _reject_rows(self, mask: Array, reason: str | Callable[[int], str]) -> None:
        for row in np.flatnonzero(mask).tolist():
            if row not in self._fields.rejection_reasons:
                self._fields.rejection_reasons[row] = reason if isinstance(reason, str) else reason(row)

    def _describe_value(self, name: str, row: int) -> str:
        value = self._fields.columns[name][row]
        value = value.as_py() if isinstance(value, pa.Scalar) else value
        return f"`{name}` is {repr(value).removesuffix('.0')[:80]}"

    def _get_strings(self, name: str) -> Strings:
        values = self._fields.columns.get(name)
        if values is None:
            return self._nulls
        if isinstance(values, pa.Array):
            return values
        if FIELD_TYPES[name] != str | None:
            values = [v if v is None or isinstance(v, str) else msgspec.json.encode(v).decode() for v in values]
        return as_strings(values)

    def _select_rows(self, mask: Array, strings: Strings) -> Strings:
        """Return `strings` with null outside `mask`."""
        if mask.all() or strings is self._nulls:
            return strings
        return pc.if_else(mask, strings, self._nulls) if mask.any() else self._nulls

    def _merge_columns(self, *masked_columns: tuple[Array, Strings]) -> Strings:
        """Return each row's value from the column whose mask covers it."""
        parts = [self._select_rows(mask, strings) for mask, strings in masked_columns if mask.any()]
        return pc.coalesce(*parts) if len(parts) > 1 else parts[0] if parts else self._nulls

    def _require_values(self, name: str, strings: Strings, mask: Array) -> Strings:
        self._reject_rows(mask & (get_byte_lengths(strings) == 0), f"`{name}` is missing or empty")
        return strings

    def _parse_enum(self, name: str, options: dict[str, Any], expected: str, default: int | None) -> Array:
        texts, codes = encode_dictionary(self._get_strings(name))
        distinct_values = [options.get(text.strip().lower(), -1) for text in texts]
        values = np.array([*distinct_values, -1 if default is None else default])[codes]
        self._reject_rows((values < 0) & (codes < 0), f"`{name}` is missing; it must be {expected}")
        self._reject_rows(values < 0, lambda row: f"{self._describe_value(name, row)}; it must be {expected}")
        return values

    def _parse_keys(self, name: str, keys: Strings | None, mask: Array) -> Strings:
        """Validate the `type:id` keys in `mask`, and convert their types to lower case."""
        if not mask.any():
            return self._nulls
        keys = self._require_values(name, self._get_strings(name) if keys is None else keys, mask)
        raw_types, codes = encode_node_types(keys)
        types = [raw_type.strip().lower() for raw_type in raw_types]
        type_lengths = np.array([len(raw_type.encode()) for raw_type in raw_types])[codes]
        id_lengths = get_byte_lengths(keys) - type_lengths - 1
        is_malformed = np.array([not type_name for type_name in types])[codes] | (id_lengths < 1)
        self._reject_rows(mask & is_malformed, lambda row: f"{self._describe_value(name, row)}; it must be type:id")
        is_too_long = np.maximum(id_lengths, type_lengths) > MAX_ID_BYTES
        self._reject_rows(mask & is_too_long, f"`{name}` has an id or type longer than the limit of 1 KiB")
        is_reserved = np.array([type_name == WORD for type_name in types])[codes]
        self._reject_rows(mask & is_reserved, f"`{name}` has the type `word`, which is built in for the words of texts")
        if types == raw_types:
            return keys
        ids = pc.replace_substring_regex(keys, "^[^:]*:", "", max_replacements=1)
        return pc.binary_join_element_wise(as_strings(types).take(codes), ids, pa.scalar(":", STRING))

    def _parse_weights(self, mask: Array) -> Array:
        values = self._fields.columns.get("weight")
        if values is None:
            return np.ones(self._fields.row_count)
        weights = as_numpy(pa.array(values, pa.float64()).fill_null(1))
        self._reject_rows(
            mask & ~((weights >= MIN_WEIGHT) & (weights <= MAX_WEIGHT)),
            lambda row: f"{self._describe_value('weight', row)}; it must be from 1e-9 to 1e9",
        )
        return weights

    def _parse_times(self, name: str, now: Array | int) -> Array:
        values = self._fields.columns.get(name)
        if values is None:
            return np.full(self._fields.row_count, MIN_TIME)
        times, causes = parse_times(values)
        for row, cause in causes.items():
            self._fields.rejection_reasons.setdefault(row, f"`{name}`: {cause}")
        self._reject_rows(
            times > now + DAY, lambda row: f"{self._describe_value(name, row)}, {describe_future_time(now, row)}"
        )
        return times

    def _encode_attrs(self) -> Strings:
        values = self._fields.columns.get("attrs")
        if values is None:
            return self._nulls
        return as_strings([msgspec.json.encode(attrs).decode() if attrs else None for attrs in values])


def _normalize_names(strings: Strings) -> Strings:
    names, codes = encode_dictionary(strings)
    normalized = [name.strip().lower() for name in names]
    return strings if normalized == names else as_strings(normalized).take(pa.array(codes, mask=codes < 0))
