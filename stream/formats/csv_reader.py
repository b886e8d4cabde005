"""CSV, TSV and other delimited text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...state.common.unicode import strip_bom
from ...state.compute.arrays import Array
from ...state.containers.strings import STRING, as_numpy, as_strings, pc
from ..events.lines import LineBlock
from ..events.parsed import ParsedBlock
from ..events.validation import FIELD_TYPES, MAX_EVENT_BYTES
from ..mapping.config import normalize_column_name, to_tuple
from ..mapping.event_columns import detect_event_kinds, extract_fields
from ..mapping.mapper import Mapper
from ..mapping.table import RecordTable, to_text_array
from ..mapping.value_parsing import match_pattern
from .csv_rows import iter_rows, split_header

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50
# A spreadsheet's wrapped heading is a quoted cell with line breaks.
_MAX_HEADER_LINES = 10
# Of a wider table only the columns in use are built, since short rows are padded to the header's width.
_MAX_UNUSED_COLUMNS = 256
_SAMPLE_LINE_COUNT = 10_000
_INTEGER_PATTERN, _ZERO_FRACTION_PATTERN = "(0|-?[1-9][0-9]*)", "(?:[.,]0)"
_TOTAL_PATTERN = r"(?i)\s*(grand |sub)?(totals?|sum|summe|gesamt):?\s*"
_AMOUNT_PATTERN = r"[^\pL]*"


class _CsvColumns(NamedTuple):
    columns: list[pa.Array]
    rejection_reasons: dict[int, str]
    line_ranges: Array
    """By row, the indices of its first and last line."""
    consumed_line_count: int


@dataclass
class CsvFormat:
    """The `TextFormat` for the rows under a header. Without a `mapper`, the header names the fields of events."""

    separator: str
    header: list[str]
    header_line: int
    """The number of the header's last line, counted from 1; 0 if the text has only rows."""
    mapper: Mapper | None = None
    integer_columns: tuple[str, ...] = ()
    """Columns of ids or labels in which `12.0` means `12`, as pandas writes integers beside an empty cell."""

    @classmethod
    def iter_header_candidates(cls, lines: Sequence[bytes]) -> Iterator[CsvFormat]:
        """Yield a reader for each separator and each of the first `lines` as the header, which may follow a title."""
        texts = [
            strip_bom(line).decode(errors="replace").replace("\r", "") + "\n" if len(line) <= MAX_EVENT_BYTES else "\n"
            for line in lines[:_MAX_TITLE_LINES]
        ]
        for start in range(len(texts)):
            for separator in _SEPARATORS:
                header, line_count = split_header(texts[start : start + _MAX_HEADER_LINES], separator)
                if header:
                    yield cls(separator, header, start + line_count)

    def serialize_format(self) -> dict[str, object]:
        return {
            "format": "csv",
            "separator": self.separator,
            "header": self.header,
            "header_line": self.header_line,
            "mapper": self.mapper and self.mapper.serialize_mapper(),
            **({"integer_columns": self.integer_columns} if self.integer_columns else {}),
        }

    def detect_integer_columns(self, head: LineBlock) -> None:
        """Set `integer_columns` from `head`, the start of the file, so that all its blocks read an id identically."""
        if self.mapper is None:
            return
        mapping, table = self.mapper.mapping, self.read_table(head[:_SAMPLE_LINE_COUNT])[0]
        id_columns = [column for node in mapping.nodes.values() for column in to_tuple(node.id) + to_tuple(node.label)]
        candidates = set(map(normalize_column_name, [*to_tuple(mapping.key), *id_columns]))
        candidates -= set(map(normalize_column_name, mapping.split))
        missing_values = as_strings(["nan", *(text.strip().lower() for text in to_tuple(mapping.missing))])
        for name, column in zip(table.records.type.names, table.records.flatten(), strict=True):
            if normalize_column_name(name) in candidates:
                values = to_text_array(column).drop_null()
                is_missing = as_numpy(pc.is_in(pc.utf8_lower(values), missing_values))
                if (is_missing | match_pattern(values, f"{_INTEGER_PATTERN}{_ZERO_FRACTION_PATTERN}?")).all():
                    self.integer_columns += (name,)

    def is_complete_line(self, line: bytes) -> bool:
        # Editors often omit the last terminator, so only a visibly truncated row counts as incomplete.
        _, _, cells = next(iter_rows([line], 0, True, self.separator, len(self.header)))
        return not isinstance(cells, str) and len(cells) >= len(self.header) - self.header.count("")

    def parse_lines(self, lines: LineBlock, lines_before: int, is_last: bool) -> ParsedBlock:
        table, line_ranges, consumed_line_count = self.read_table(lines, lines_before, is_last)
        fields, rows = extract_fields(table, self.mapper)
        return ParsedBlock(fields, line_ranges[rows, 0], line_ranges[rows, 1], consumed_line_count)

    def read_table(
        self, lines: LineBlock, lines_before: int = 0, is_last: bool = True
    ) -> tuple[RecordTable, Array, int]:
        """Return the rows of `lines`, the first and last line of each, and the count of consumed lines.

        The parameters are those of `parse_lines`.
        """
        start = min(max(self.header_line - lines_before, 0), len(lines))
        result = self._read_with_arrow(lines, start) or self._read_by_row(list(lines), start, is_last)
        columns, reasons, line_ranges, consumed_line_count = result
        names = [self.header[index] for index in self._column_indices]
        for index, name in enumerate(names):
            if name in self.integer_columns and pc.any(pc.match_substring_regex(columns[index], "[.,]")).as_py():
                pattern = rf"^\s*{_INTEGER_PATTERN}{_ZERO_FRACTION_PATTERN}\s*$"
                columns[index] = pc.replace_substring_regex(columns[index], pattern, r"\1")
        records = pa.StructArray.from_arrays(columns, names)
        skipped_rows = np.setdiff1d(_find_non_data_rows(names, columns), list(reasons))
        if len(skipped_rows):
            rows = np.delete(np.arange(len(records)), skipped_rows)
            reasons = dict(zip(np.searchsorted(rows, list(reasons)).tolist(), reasons.values(), strict=True))
            records, line_ranges = records.take(rows), line_ranges[rows]
        table = RecordTable(records, reasons, self.separator)
        if self.mapper:
            reason = "the row looks like the table's total, and not like a record"
            table.reject_rows(_find_total_rows(records.flatten()), reason)
        return table, line_ranges, consumed_line_count

    @cached_property
    def _column_indices(self) -> list[int]:
        if len(self.header) <= _MAX_UNUSED_COLUMNS or not (self.mapper or detect_event_kinds(self.header)):
            return list(range(len(self.header)))
        mapped_columns = set(self.mapper.select_columns(self.header)) if self.mapper else set()
        return [
            index
            for index, name in enumerate(self.header)
            if index < _MAX_UNUSED_COLUMNS or name in mapped_columns or name.lower() in FIELD_TYPES
        ]

    def _read_with_arrow(self, block: LineBlock, start: int) -> _CsvColumns | None:
        """The fast path. Arrow reports no line numbers, so return `None` unless each line is one valid row."""
        import pyarrow.csv

        lines = block[start:]
        data = lines.terminated_text
        has_bare_return = b"\r" in data and data.count(b"\r") != data.count(b"\r\n")
        if not lines or lines.max_line_length > MAX_EVENT_BYTES or has_bare_return:
            return None
        if b'"' in data and (f'{self.separator} "'.encode() in data or not self.is_complete_line(lines[-1:][0])):
            return None
        if self.separator == "\t" and (b'\t"' in data or b'\n"' in data or data.startswith(b'"')):
            return None
        names = [str(index) for index in range(len(self.header))]
        included = [names[index] for index in self._column_indices]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(included, STRING), include_columns=included),
            )
        except pa.ArrowException:
            return None
        if len(table) != len(lines):
            return None
        line_ranges = np.repeat(np.arange(start, len(block)), 2).reshape(-1, 2)
        return _CsvColumns([column.combine_chunks() for column in table.columns], {}, line_ranges, len(block))

    def _read_by_row(self, lines: Sequence[bytes], start: int, is_last: bool) -> _CsvColumns:
        rows: list[list[str]] = []
        line_ranges, reasons, width, indices = [], {}, len(self.header), self._column_indices
        blank_row, end = [""] * len(indices), start
        for first, end, cells in iter_rows(lines, start, is_last, self.separator, width):
            if not cells or cells == [""]:
                continue
            if not isinstance(cells, str) and len(cells) > width and "".join(cells[width:]).strip():
                advice = f"quote text that contains {self.separator!r}"
                cells = f"the row has {len(cells)} cells and the header {width}; {advice}"
            elif self.mapper and len(cells) == 1 < width and cells[0].strip():
                cells = f"the row has one cell and the header {width}"
            if isinstance(cells, str):
                reasons[len(rows)], cells = cells, []
            if len(cells) != len(indices) or width != len(indices):
                cells = [cells[index] if index < len(cells) else "" for index in indices] if cells else blank_row
            rows.append(cells)
            line_ranges.append((first, end - 1))
        columns = [as_strings(cells) for cells in (zip(*rows, strict=True) if rows else [()] * len(indices))]
        return _CsvColumns(columns, reasons, np.array(line_ranges, np.int64).reshape(-1, 2), end)


def _find_non_data_rows(names: list[str], columns: list[pa.Array]) -> Array:
    """Return the empty rows, and those that repeat the header, as in files that were concatenated."""
    empty = repeated = np.arange(len(columns[0]))
    for name, column in zip(names, columns, strict=True):
        empty, repeated = (
            rows[as_numpy(pc.equal(pc.utf8_trim(column.take(rows), " \t\ufeff\xa0"), expected))] if len(rows) else rows
            for rows, expected in ((empty, ""), (repeated, name))
        )
    return np.append(empty, repeated)


def _find_total_rows(columns: list[pa.Array]) -> Array:
    """Return the rows that start with `Total`, have an empty cell, and otherwise contain only amounts."""
    rows = np.flatnonzero(match_pattern(columns[0], _TOTAL_PATTERN))
    if not len(rows):
        return rows
    has_empty_cell, has_only_amounts = np.zeros(len(rows), bool), np.ones(len(rows), bool)
    for column in columns[1:]:
        has_empty_cell |= match_pattern(column.take(rows), r"\s*")
        has_only_amounts &= match_pattern(column.take(rows), _AMOUNT_PATTERN)
    return rows[has_empty_cell & has_only_amounts]
