"""Splitting lines of delimited text into rows of cells, one row at a time."""

import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..events.validation import EVENT_TOO_LONG_REASON, MAX_EVENT_BYTES

type CsvRow = tuple[int, int, list[str] | str]
"""The index of the first line, that of the line after the last, and the cells or the reason for rejecting the row."""

# After an invalid row, parsing restarts at its second line, which could take quadratic time.
_MAX_RESCANS_PER_LINE = 8
_NOT_UTF8_REASON = "the row is not UTF-8; save the file as CSV UTF-8"


def _load_csv_parser() -> Any:
    """Return a separate instance of the parser behind `csv`, whose field size limit no other code shares (PEP 489)."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_EVENT_BYTES)
    return parser


_csv_parser = _load_csv_parser()


def split_header(texts: Iterable[str], separator: str) -> tuple[list[str], int]:
    """Return the trimmed cells of the first row of the lines `texts`, or none if it is invalid, and its line count."""
    reader = _make_reader(texts, separator, strict=False)
    try:
        return [cell.strip() for cell in next(reader, [])], reader.line_num
    except _csv_parser.Error:
        return [], 0


def iter_rows(lines: Sequence[bytes], start: int, is_last: bool, separator: str, column_count: int) -> Iterator[CsvRow]:
    """Yield the rows of `lines` from the index `start`. Unless `is_last`, stop before a row that may be incomplete."""
    rescan_budget = _MAX_RESCANS_PER_LINE * len(lines)
    while start < len(lines):
        # Quoting is optional in TSV, so it is detected for each row.
        if separator == "\t" and (cells := _split_tsv_line(lines, start, is_last, column_count)) is not None:
            yield start, (start := start + 1), cells
            continue
        first, stop = start, len(lines) if rescan_budget > 0 else start + 1
        reader = _make_reader((lines[index].decode() + "\n" for index in range(first, stop)), separator)
        try:
            for cells in reader:
                end = first + reader.line_num
                size = len(lines[start]) if end == start + 1 else sum(map(len, lines[start:end]))
                yield start, (start := end), cells if size <= MAX_EVENT_BYTES else EVENT_TOO_LONG_REASON
                if separator == "\t":
                    break
        except UnicodeDecodeError:
            yield start, (start := first + reader.line_num + 1), _NOT_UTF8_REASON
        except _csv_parser.Error as error:
            rescan_budget -= first + reader.line_num - start - 1
            is_unclosed = "end of data" in str(error)
            may_continue = is_unclosed and not is_last and stop == len(lines)
            if may_continue and sum(map(len, lines[start:])) + len(lines) - start <= MAX_EVENT_BYTES:
                return
            if len(lines[start]) > MAX_EVENT_BYTES or (separator != "\t" and "field limit" in str(error)):
                cells = EVENT_TOO_LONG_REASON
            elif separator == "\t" and b"\r" not in lines[start].rstrip(b"\r"):
                cells = _split_at_tabs(lines[start].decode())
            else:
                cells = "a quotation mark is never closed" if is_unclosed else f"the row is not valid CSV: {error}"
            yield start, (start := start + 1), cells


def _split_tsv_line(lines: Sequence[bytes], index: int, is_last: bool, column_count: int) -> list[str] | str | None:
    """Return the cells of a line that is a complete row, with or without quoting; `None` if it may not be one."""
    line = lines[index]
    if len(line) > MAX_EVENT_BYTES or b"\r" in line.rstrip(b"\r"):
        return None
    try:
        text = line.decode()
    except UnicodeDecodeError:
        return _NOT_UTF8_REASON
    cells = _split_at_tabs(text)
    if '"' not in text:
        return cells
    try:
        unquoted = next(_make_reader([text + "\n"], "\t"))
        return unquoted if len(unquoted) >= column_count or len(cells) != column_count else cells
    except _csv_parser.Error as error:
        is_unclosed = "end of data" in str(error)
    if len(cells) < column_count:
        return None
    # A quoted last cell may continue on the next line, unless that is a complete row itself.
    if is_unclosed and cells[-1].lstrip().startswith('"'):
        next_is_row = lines[index + 1].count(b"\t") == line.count(b"\t") if index + 1 < len(lines) else is_last
        return cells if next_is_row else None
    return cells


def _split_at_tabs(text: str) -> list[str]:
    return text.rstrip("\r").split("\t")


def _make_reader(texts: Iterable[str], separator: str, strict: bool = True) -> Any:
    return _csv_parser.reader(texts, delimiter=separator, skipinitialspace=True, strict=strict)
