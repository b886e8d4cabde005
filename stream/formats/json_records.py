"""JSON records that need a mapping, with or without the envelopes of Kafka Connect and Debezium."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ...state.common.unicode import strip_bom
from ...state.compute.arrays import Array
from ..events.lines import LineBlock
from ..events.parsed import ParsedBlock
from ..events.validation import EVENT_TOO_LONG_REASON, MAX_EVENT_BYTES
from ..mapping.config import normalize_column_name, to_tuple
from ..mapping.debezium import (
    Record,
    check_deleted_key,
    has_changed_key,
    may_contain_placeholder,
    normalize_placeholders,
)
from ..mapping.mapper import Mapper
from ..mapping.table import RecordTable
from .json_text import DECODE_ERRORS, describe_json_error, strip_leading_space
from .logical_types import Converter, build_converter
from .nesting import MAX_NESTING_DEPTH, TOO_DEEP_REASON, find_lines_over_limits, is_too_deep

_CONNECTORS_WITH_FULL_ROWS = "mysql", "mariadb", "sqlserver", "db2"
_decode_object = msgspec.json.Decoder(Record).decode


@dataclass
class JsonRecordsFormat:
    """The `TextFormat` for one JSON record per line, which `mapper` converts to events."""

    mapper: Mapper

    def serialize_format(self) -> dict[str, object]:
        return {"format": "records", "mapper": self.mapper.serialize_mapper()}

    def is_complete_line(self, line: bytes) -> bool:
        return isinstance(_decode_record(line), dict)

    def parse_lines(self, lines: LineBlock, lines_before: int = 0, is_last: bool = True) -> ParsedBlock:
        table, line_indices = read_json_table(lines, to_tuple(self.mapper.mapping.key))
        return ParsedBlock(self.mapper.wrap_table(table)[0], line_indices, line_indices, len(lines))

    def convert_kafka_record(self, key: bytes | None, value: bytes | None) -> bytes:
        """Return `value` as JSON Lines, joining a multi-line object. A tombstone gives a delete of `key`."""
        if value is None:
            return self._convert_tombstone(key or b"")
        if b"\n" in value and isinstance(_decode_record(value), dict):
            return value.replace(b"\n", b" ")
        return value or b"null"

    def _convert_tombstone(self, key: bytes) -> bytes:
        """Return a Debezium delete for `key`, which is an object with the key's fields, or else its single value."""
        fields = _decode_record(key)
        if isinstance(fields, str) or _has_schema_envelope(fields):
            value = fields["payload"] if isinstance(fields, dict) else _unquote_text(key.decode(errors="replace"))
            if isinstance(fields, dict) and (convert := build_converter(fields["schema"])):
                with suppress(ValueError):
                    value = convert(value)
            fields = value if isinstance(value, dict) else dict.fromkeys(to_tuple(self.mapper.mapping.key)[:1], value)
        return msgspec.json.encode({"op": "d", "before": _nest_dotted_names(fields)})


def read_json_table(lines: LineBlock, key_columns: tuple[str, ...] = ()) -> tuple[RecordTable, Array]:
    """Return the records of `lines`, and each row's line. Deletes are checked for a value in each of `key_columns`."""
    line_indices, reasons = np.arange(len(lines)), {}
    try:
        if find_lines_over_limits(lines):
            raise msgspec.DecodeError
        records = list(map(_decode_object, lines))
    except DECODE_ERRORS:
        line_indices = line_indices[[bool(strip_leading_space(line)) for line in lines]]
        results = [_decode_record(lines[index]) for index in line_indices.tolist()]
        reasons = {row: result for row, result in enumerate(results) if isinstance(result, str)}
        records = [{} if isinstance(result, str) else result for result in results]
    table = RecordTable(records, reasons, is_deleted=np.zeros(len(records), bool))
    changes = _ChangeDecoder(table, key_columns, may_contain_placeholder(lines.text))
    for row, record in enumerate(records):
        if "op" in record or "payload" in record or "__deleted" in record or changes.has_placeholders:
            records[row] = changes.extract_row(row, record)
    return _insert_deletes(table, line_indices, changes.rekeyed_rows) if changes.rekeyed_rows else (table, line_indices)


def _insert_deletes(
    table: RecordTable, line_indices: Array, rekeyed_rows: dict[int, Record]
) -> tuple[RecordTable, Array]:
    """Insert a delete of the old key before each of `rekeyed_rows`, as another row of the same line."""
    rows = np.array(list(rekeyed_rows))
    source_rows = np.insert(np.arange(len(table)), rows, rows)
    new_rows = (source_rows.searchsorted(np.arange(len(table)), "right") - 1).tolist()
    records = [table.records[row] for row in source_rows.tolist()]
    for row, before in rekeyed_rows.items():
        records[new_rows[row] - 1] = before
    reasons, conditional = (
        {new_rows[row]: reason for row, reason in by_row.items()}
        for by_row in (table.rejection_reasons, table.conditional_rejections)
    )
    assert table.is_deleted is not None
    is_deleted = np.insert(table.is_deleted, rows, True)
    table = RecordTable(records, reasons, is_deleted=is_deleted, conditional_rejections=conditional)
    return table, line_indices[source_rows]


class _ChangeDecoder:
    """Extracts rows from Kafka Connect's and Debezium's envelopes, and records deletes and rejections in `table`."""

    def __init__(self, table: RecordTable, key_columns: tuple[str, ...], has_placeholders: bool) -> None:
        self._table, self._key_columns, self.has_placeholders = table, key_columns, has_placeholders
        self.rekeyed_rows: dict[int, Record] = {}
        """By row, the old values of an update that changes the key."""
        self._schema: Any = None
        self._convert: Converter | None = None

    def extract_row(self, row: int, record: Record) -> Record:
        schema, payload = (record["schema"], record["payload"]) if _has_schema_envelope(record) else (None, record)
        if not isinstance(payload, dict):
            return {}
        is_change = "op" in payload and ("before" in payload or "after" in payload)
        is_delete = is_change and payload["op"] == "d"
        values = payload.get("before" if is_delete else "after") if is_change else payload
        if not isinstance(values, dict):
            operation = str(payload["op"])[:20]
            reason = f"the change has the `op` {operation!r} and no row; only c, r, u and d are applied"
            self._table.rejection_reasons[row] = reason
            return {}
        before = payload.get("before") if is_change else None
        if self.has_placeholders:
            normalize_placeholders(values, before)
        if schema != self._schema:
            self._schema, self._convert = schema, build_converter(schema)
        if self._convert:
            try:
                self._convert(payload)
            except ValueError as error:
                self._table.rejection_reasons[row] = str(error)
                return {}
        if is_delete or payload.get("__deleted") in (True, "true"):
            assert self._table.is_deleted is not None
            self._table.is_deleted[row] = is_delete
            self._check_delete(row, values, payload)
        elif isinstance(before, dict) and has_changed_key(before, values, self._key_columns):
            self.rekeyed_rows[row] = before
        return values

    def _check_delete(self, row: int, values: Record, payload: Record) -> None:
        source = payload.get("source")
        is_tombstone = payload.keys() == {"op", "before"}
        if is_tombstone or (isinstance(source, dict) and source.get("connector") in _CONNECTORS_WITH_FULL_ROWS):
            return
        if rejection := check_deleted_key(values, self._key_columns, _find_optional_columns(self._schema)):
            reason, is_conditional = rejection
            reasons = self._table.conditional_rejections if is_conditional else self._table.rejection_reasons
            reasons.setdefault(row, reason)


def _find_optional_columns(schema: Any) -> set[str]:
    """Return the normalized names of the nullable columns, which cannot be part of a primary key."""
    fields = schema.get("fields") if isinstance(schema, dict) else None
    if not isinstance(fields, list):
        return set()
    members = {str(field.get("field")): field for field in fields if isinstance(field, dict)}
    if "before" in members:
        return _find_optional_columns(members["before"])
    return {normalize_column_name(name) for name, field in members.items() if field.get("optional")}


def _decode_record(line: bytes) -> Record | str:
    """Return the record in `line`, or the reason for rejecting it."""
    if len(line) > MAX_EVENT_BYTES:
        return EVENT_TOO_LONG_REASON
    if is_too_deep(line):
        return TOO_DEEP_REASON
    if line[:1] == b"\0":
        return "the record is binary, perhaps Avro or Protobuf; only JSON is read"
    try:
        return _decode_object(strip_bom(line))
    except UnicodeDecodeError:
        return "the record is not UTF-8"
    except msgspec.MsgspecError as error:
        return f"the record is not a JSON object: {describe_json_error(error)}"


def _has_schema_envelope(record: Record) -> bool:
    """Kafka Connect's JSON converter includes the schema in each record."""
    return record.keys() == {"schema", "payload"}


def _unquote_text(text: str) -> str:
    try:
        return msgspec.json.decode(text, type=str)
    except DECODE_ERRORS:
        return text


def _nest_dotted_names(fields: Record) -> Record:
    """Convert a name such as `order.id` to nested objects, since it would shadow the nested field of other records."""
    nested: Record = {}
    for path, value in fields.items():
        first_name, *inner_names = path.split(".", MAX_NESTING_DEPTH)
        for name in reversed(inner_names):
            value = {name: value}
        nested[first_name] = value
    return nested
