"""Decoding and encoding of events as JSON Lines."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from ...state.common.unicode import strip_bom
from ...state.compute.arrays import Array
from ..events.lines import LineBlock
from ..events.parsed import ParsedBlock
from ..events.validation import FIELD_TYPES, MAX_EVENT_BYTES, EventFields
from .arrow_json import ArrowJsonDecoder
from .json_text import DECODE_ERRORS, describe_json_error, strip_leading_space
from .nesting import MAX_NESTING_DEPTH, find_lines_over_limits

_MIN_ARROW_LINE_COUNT = 256
_MAX_STRUCT_FIELDS = 64
_MAX_FIELD_NAME_LENGTH = 100
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
# The placeholder for a Python value that is circular, or too deep to encode.
_TOO_DEEP_LINE = b'{"too deep to encode":' + b"[" * MAX_NESTING_DEPTH + b"]" * MAX_NESTING_DEPTH + b"}"
_ABSENT = msgspec.Raw(b"")
_EXPECTED_TYPES = {
    "record": "text or a whole number",
    "label": "text or a number",
    "attrs": "a flat object of texts, numbers and booleans",
    "weight": "a number",
    "ts": "a date or a number",
    "since": "a date or a number",
}


class JsonLinesFormat:
    """The `TextFormat` for one JSON event per line.

    A block that `ArrowJsonDecoder` declines is decoded into structs with only the fields that this source has used, so
    absent fields cost nothing. A line with a new field or an error takes a slow path, which extends the struct or
    describes the error.
    """

    mapper = None

    def __init__(self) -> None:
        self._arrow_decoder = ArrowJsonDecoder()
        self._raw_names: tuple[str, ...] = ()
        """The struct's fields, as the source writes them."""
        self._decode_struct, self._empty_struct = _build_struct_decoder(self._raw_names)

    def serialize_format(self) -> dict[str, object]:
        return {"format": "jsonl"}

    def is_complete_line(self, line: bytes) -> bool:
        try:
            _decode_members(strip_bom(line))
        except DECODE_ERRORS:
            return False
        return True

    def parse_lines(self, lines: LineBlock, lines_before: int = 0, is_last: bool = True) -> ParsedBlock:
        # The fast path accepts no nested value, so it needs no depth check.
        can_use_arrow = len(lines) >= _MIN_ARROW_LINE_COUNT and lines.max_line_length <= MAX_EVENT_BYTES
        if can_use_arrow and (fields := self._arrow_decoder.decode_lines(lines)):
            return ParsedBlock(fields, np.arange(len(lines)), np.arange(len(lines)), len(lines))
        if reasons := find_lines_over_limits(lines):
            lines = LineBlock.from_lines(b"{}" if index in reasons else line for index, line in enumerate(lines))
        structs: list[Any] = []
        blank_lines: list[int] = []
        slow_events: dict[int, dict[str, Any]] = {}
        remaining, initial_field_count = iter(lines), len(self._raw_names)
        while len(structs) < len(lines):
            try:
                structs.extend(map(self._decode_struct, remaining))
            except DECODE_ERRORS:
                index = len(structs)
                structs.append(self._empty_struct)
                if not strip_leading_space(lines[index]):
                    blank_lines.append(index)
                elif isinstance(result := self._decode_by_field(lines[index]), str):
                    reasons[index] = result
                else:
                    slow_events[index] = result
        line_indices = np.delete(np.arange(len(lines)), blank_lines)
        if blank_lines:
            structs = [structs[index] for index in line_indices.tolist()]
        fields = self._build_columns(structs, initial_field_count, _index_by_row(slow_events, line_indices))
        fields.rejection_reasons = _index_by_row(reasons, line_indices)
        return ParsedBlock(fields, line_indices, line_indices, len(lines))

    def _decode_by_field(self, line: bytes) -> dict[str, Any] | str:
        """Return the fields of `line` by normalized name, or the reason for rejecting it."""
        try:
            members = _decode_members(strip_bom(line).decode())
        except UnicodeDecodeError as error:
            return f"byte {error.start + 1} of the line is not UTF-8"
        except msgspec.ValidationError:
            return "the line is not a JSON object; each line must contain one event in braces"
        except msgspec.DecodeError as error:
            return f"the line is not JSON: {describe_json_error(error)}"
        event = {}
        for raw_name, value in members.items():
            name = _normalize_field_name(raw_name)
            try:
                event[name] = msgspec.json.decode(value, type=FIELD_TYPES[name]) if name in FIELD_TYPES else True
            except DECODE_ERRORS:
                return f"`{name}` is {bytes(value).decode()[:80]}; it must be {_EXPECTED_TYPES.get(name, 'text')}"
        # A struct field cannot have a name that needs escaping.
        new_names = [
            name
            for name in members
            if name not in self._raw_names and json.dumps(name, ensure_ascii=False) == f'"{name}"'
        ]
        if new_names and len(self._raw_names) + len(new_names) <= _MAX_STRUCT_FIELDS:
            self._raw_names += tuple(new_names)
            self._decode_struct, self._empty_struct = _build_struct_decoder(self._raw_names)
        return event

    def _build_columns(
        self, structs: list[Any], initial_field_count: int, slow_events: dict[int, dict[str, Any]]
    ) -> EventFields:
        """Transpose `structs`, and `slow_events` by row. Every struct has the first `initial_field_count` fields."""
        columns: dict[str, list[Any]] = {}
        unknown_rows: dict[str, list[int]] = {}
        for index, raw_name in enumerate(self._raw_names):
            name, attribute = _normalize_field_name(raw_name), f"f{index}"
            if index < initial_field_count:
                values = list(map(attrgetter(attribute), structs))
            else:
                values = [getattr(struct, attribute, None) for struct in structs]
            if name not in FIELD_TYPES:
                unknown_rows.setdefault(name, []).extend(row for row, value in enumerate(values) if value)
            elif name in columns:
                columns[name] = [old if new is None else new for old, new in zip(columns[name], values, strict=True)]
            else:
                columns[name] = values
        for row, event in slow_events.items():
            for name, value in event.items():
                if name not in FIELD_TYPES:
                    unknown_rows.setdefault(name, []).append(row)
                    continue
                if name not in columns:
                    columns[name] = [None] * len(structs)
                columns[name][row] = value
        unknown_field_rows = {name: np.unique(rows) for name, rows in unknown_rows.items() if rows}
        return EventFields(len(structs), columns, unknown_field_rows=unknown_field_rows)


def _index_by_row[Item](items_by_line: dict[int, Item], line_indices: Array) -> dict[int, Item]:
    return dict(zip(line_indices.searchsorted(list(items_by_line)).tolist(), items_by_line.values(), strict=True))


@lru_cache(maxsize=256)
def _build_struct_decoder(raw_names: tuple[str, ...]) -> tuple[Callable[[bytes], Any], Any]:
    """Return a decoder for `raw_names`, and an empty struct. It is cached, as each HTTP body has a new reader."""
    names = {f"f{index}": raw_name for index, raw_name in enumerate(raw_names)}
    fields = []
    for attribute, raw_name in names.items():
        field_type = FIELD_TYPES.get(_normalize_field_name(raw_name))
        fields.append((attribute, field_type or msgspec.Raw, None if field_type else _ABSENT))
    struct = msgspec.defstruct("Event", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(struct).decode, struct()


def _normalize_field_name(raw_name: str) -> str:
    return raw_name.strip().lower()[:_MAX_FIELD_NAME_LENGTH]


def encode_events(events: Iterable[Mapping[str, Any] | str | bytes]) -> bytes:
    """Return `events`, each a dict or a line of JSON, as JSON Lines. An invalid event gives a line that is rejected."""
    return b"".join([_encode_event(event).rstrip(b"\n") + b"\n" for event in events])


def _encode_event(event: Mapping[str, Any] | str | bytes) -> bytes:
    if isinstance(event, str | bytes):
        return event.encode(errors="surrogatepass") if isinstance(event, str) else event
    try:
        line = _encode_json(event)
        # msgspec encodes NaN as null, which would be read as an omitted weight.
        if b'"weight":null' not in line:
            return line
    except TypeError, ValueError, RecursionError:
        pass
    try:
        return json.dumps(event, default=repr, skipkeys=True).encode()
    except RecursionError, ValueError:
        return _TOO_DEEP_LINE


def _to_builtin(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return dict(value) if isinstance(value, Mapping) else str(value)


_encode_json = msgspec.json.Encoder(enc_hook=_to_builtin).encode
