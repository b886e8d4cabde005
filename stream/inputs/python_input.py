"""Converts the Python objects of `Engine.send` to batches."""

import csv
import io
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import pyarrow as pa

from ..events.batch import EventBatch
from ..events.lines import LineBlock
from ..files.parquet import parse_table
from ..formats.base import TextFormat
from ..formats.csv_reader import CsvFormat
from ..formats.json_records import JsonRecordsFormat
from ..formats.jsonl import JsonLinesFormat, encode_events
from ..log.input_log import InputLog, LogEntry
from ..mapping.mapper import Mapper
from ..mapping.selection import Mappings, restrict_mappings
from ..mapping.table import RecordTable, to_text_array
from .dataframes import MappingChoice, is_graph, is_table, iter_graph_events, resolve_mapper, split_table

_GRAPH_CHUNK_SIZE = 1 << 16


class PythonInput:
    """Numbers all input as the lines of one source named `python`."""

    def __init__(self) -> None:
        self._json_format = JsonLinesFormat()
        self._line_count = 0

    def iter_batches(
        self, data: Any, mapping: MappingChoice, mappings: Mappings, now: int, input_log: InputLog | None
    ) -> Iterator[EventBatch]:
        """Yield `data` as batches received at `now`, appending each to `input_log` if there is one.

        `mapping` is a mapping or the name of one of `mappings`. Raises `UsageError` if it is invalid or unknown.
        """
        explicit_mapper = None if mapping is None else resolve_mapper(mapping, mappings)
        if is_table(data):
            tables, mapper = split_table(data, restrict_mappings(explicit_mapper) if explicit_mapper else mappings)
            yield from (self._convert_table(table, mapper, now, input_log) for table in tables)
        elif is_graph(data):
            events = iter_graph_events(data)
            while block := list(islice(events, _GRAPH_CHUNK_SIZE)):
                yield self.convert_events(block, now, input_log)
        else:
            yield self.convert_events(data, now, input_log, explicit_mapper)

    def convert_events(
        self, events: Any, now: int, input_log: InputLog | None, mapper: Mapper | None = None
    ) -> EventBatch:
        """Return `events`, or records if there is a `mapper`, as one batch, and append them to `input_log`."""
        text = encode_events([events] if isinstance(events, Mapping | str | bytes) else events)
        return self._convert_text(text, JsonRecordsFormat(mapper) if mapper else self._json_format, now, input_log)

    def _convert_text(self, text: bytes, text_format: TextFormat, now: int, input_log: InputLog | None) -> EventBatch:
        lines, entry = LineBlock(text), LogEntry("python", now, text_format.serialize_format(), self._line_count)
        self._line_count += len(lines)
        parsed = text_format.parse_lines(lines, entry.lines_before, True)
        return entry.build_batch(
            lines, parsed, input_log.append(entry, text) if input_log and parsed.fields.row_count else None
        )

    def _convert_table(
        self, table: RecordTable, mapper: Mapper | None, now: int, input_log: InputLog | None
    ) -> EventBatch:
        records = table.records
        if mapper and input_log:
            columns = [part if pa.types.is_nested(part.type) else to_text_array(part) for part in records.flatten()]
            return self.convert_events(pa.table(columns, records.type.names).to_pylist(), now, input_log, mapper)
        if input_log:
            rows = io.StringIO()
            csv.writer(rows).writerows(
                zip(*(to_text_array(column).to_pylist() for column in records.flatten()), strict=True)
            )
            return self._convert_text(rows.getvalue().encode(), CsvFormat(",", records.type.names, 0), now, input_log)
        entry = LogEntry("python", now, lines_before=self._line_count)
        self._line_count += len(table)
        return entry.build_batch(*parse_table(table, mapper))
