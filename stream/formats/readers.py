"""Detection of a text's format and mapping from its first bytes."""

from pathlib import PurePath

import pyarrow as pa

from ...state import HinstreamError, UsageError
from ..events.lines import LineBlock
from ..events.validation import MAX_EVENT_BYTES
from ..mapping.selection import Mappings, UnknownColumnsError, get_named_mapper, restrict_mappings, select_mapper
from ..mapping.table import RecordTable
from .base import TextFormat
from .csv_reader import CsvFormat
from .documents import convert_to_json_lines, is_json_document
from .json_records import JsonRecordsFormat, read_json_table
from .json_text import strip_leading_space
from .jsonl import JsonLinesFormat

HEAD_BYTES = 1 << 20
_SAMPLE_LINE_COUNT = 100


def check_text(name: str, head: bytes) -> None:
    """Raise `HinstreamError` if the source `name`, which starts with `head`, is binary or has CR line terminators."""
    if b"\0" in head[:64]:
        raise HinstreamError(f"{name} is not UTF-8 text, as it has a NUL byte; save it as UTF-8 JSON Lines or CSV")
    if b"\n" not in head and b"\r" in head.strip():
        raise HinstreamError(f"{name} ends its lines with carriage returns alone; save it with LF or CRLF line ends")


def is_json(head: bytes) -> bool:
    """Return whether `head` is blank or starts a JSON object."""
    return strip_leading_space(head)[:1] in b"{"


def detect_format(name: str, head: bytes, mappings: Mappings, is_table: bool = False) -> TextFormat:
    """Return the reader for the source `name`, which starts with `head`. `is_table` excludes JSON.

    Raise `UnknownColumnsError` if it matches neither events nor one of `mappings`, and `HinstreamError` if unreadable.
    """
    check_text(name, head)
    lines = LineBlock(head)[:_SAMPLE_LINE_COUNT]
    if is_table or not is_json(head):
        try:
            return _detect_csv_format(name, head, lines, mappings)
        except UnknownColumnsError:
            is_table = is_table or bool({".csv", ".tsv"} & set(PurePath(name.lower()).suffixes))
            if is_table or (mappings and not any(line.startswith(b"{") for line in lines)):
                if lines[:1].max_line_length > MAX_EVENT_BYTES:
                    limit = f"the limit of {MAX_EVENT_BYTES // 1024} KiB"
                    raise HinstreamError(f"{name} has a header line that is longer than {limit}") from None
                raise
    mapper = select_mapper(name, [read_json_table(lines)[0]], mappings)[1] if mappings else None
    return JsonRecordsFormat(mapper) if mapper else JsonLinesFormat()


def detect_body_format(body: bytes, mappings: Mappings, mapping_name: str | None) -> tuple[bytes, TextFormat]:
    """Return the request `body` as lines, and their reader. `mapping_name` selects one of `mappings`.

    Raise `NotFoundError` for an unknown `mapping_name`, and `UsageError` for a body that has no reader.
    """
    if mapping_name is not None:
        mappings = restrict_mappings(get_named_mapper(mapping_name, mappings))
    if not mappings:
        return body, JsonLinesFormat()
    try:
        if is_json_document(body):
            body = convert_to_json_lines("the body", body)
        return body, detect_format("the body", body[:HEAD_BYTES], mappings)
    except HinstreamError as error:
        raise UsageError(str(error)) from None


def _detect_csv_format(name: str, head: bytes, lines: LineBlock, mappings: Mappings) -> CsvFormat:
    candidates = list(CsvFormat.iter_header_candidates(lines))
    headers = (RecordTable.from_schema([(cell, pa.null()) for cell in reader.header]) for reader in candidates)
    index, mapper = select_mapper(name, headers, mappings)
    reader = candidates[index]
    reader.mapper = mapper
    reader.detect_integer_columns(LineBlock(head[: head.rfind(b"\n") + 1]))
    return reader
