"""The `format` field of a log entry. Its declared names are part of the file format."""

from typing import Annotated, Any, Literal

import msgspec

from ...state import HinstreamError
from ..formats.base import TextFormat
from ..formats.csv_reader import CsvFormat
from ..formats.json_records import JsonRecordsFormat
from ..formats.jsonl import JsonLinesFormat
from ..mapping.fingerprint import deserialize_mapping
from ..mapping.mapper import Mapper


class _StoredMapper(msgspec.Struct, forbid_unknown_fields=True):
    name: str = msgspec.field(name="name")
    mapping: dict[str, Any] = msgspec.field(name="mapping")

    def build_mapper(self) -> Mapper:
        return Mapper(self.name, deserialize_mapping(self.name, self.mapping))


class _StoredEvents(msgspec.Struct, tag_field="format", tag="jsonl", forbid_unknown_fields=True):
    pass


class _StoredRecords(msgspec.Struct, tag_field="format", tag="records", forbid_unknown_fields=True):
    mapper: _StoredMapper = msgspec.field(name="mapper")


class _StoredCsv(msgspec.Struct, tag_field="format", tag="csv", forbid_unknown_fields=True):
    separator: Literal[",", ";", "\t", "|"] = msgspec.field(name="separator")
    header: Annotated[list[str], msgspec.Meta(min_length=1)] = msgspec.field(name="header")
    header_line: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(name="header_line")
    mapper: _StoredMapper | None = msgspec.field(name="mapper")
    integer_columns: tuple[str, ...] = msgspec.field(name="integer_columns", default=())


def deserialize_format(stored: dict[str, Any]) -> TextFormat:
    """Return the reader whose `serialize_format` returned `stored`. Raise `HinstreamError` if it is not valid."""
    try:
        match msgspec.convert(stored, _StoredEvents | _StoredRecords | _StoredCsv):
            case _StoredCsv(separator, header, header_line, mapper, integer_columns):
                return CsvFormat(separator, header, header_line, mapper and mapper.build_mapper(), integer_columns)
            case _StoredRecords(mapper):
                return JsonRecordsFormat(mapper.build_mapper())
            case _:
                return JsonLinesFormat()
    except (msgspec.ValidationError, ValueError) as error:
        raise HinstreamError(f"an entry of the input log has an invalid `format`: {error}") from None
