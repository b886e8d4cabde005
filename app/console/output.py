"""Results on standard output; messages and progress on standard error."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any

import msgspec
import pyarrow as pa

from ...consumers.tables import iter_rows, write_csv, write_jsonl
from .options import OutputFormat

Row = Mapping[str, Any]

# C0 and C1 controls other than tab and line feed, Unicode's line separators, and bidirectional overrides.
_CONTROL_CHARACTERS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_CONTROL = re.compile(f"[{_CONTROL_CHARACTERS}]")
_CONTROL_OR_NEWLINE = re.compile(rf"[{_CONTROL_CHARACTERS}\n]")
_WIDTH_SAMPLE_ROWS = 1000
_MAX_COLUMN_WIDTH = 60


def print_message(*lines: str) -> None:
    """Print each argument as exactly one line of standard error."""
    # Ctrl-C also ends a `| tee`, and the worker must still shut down cleanly.
    with suppress(BrokenPipeError):
        print("\n".join(map(escape_line, lines)), file=sys.stderr)


def print_table(table: pa.Table, output_format: OutputFormat | None) -> None:
    """Print the rows of `table` in `output_format`."""
    print_rows(iter_rows(table), table.column_names, output_format)


def print_object(result: Row, output_format: OutputFormat | None) -> None:
    """Print `result` in `output_format`: as one line of JSON, or else as one row for each nested key."""
    if resolve_format(output_format) == OutputFormat.jsonl:
        print_rows([result], list(result), output_format)
    else:
        print_rows(
            ({"name": name, "value": value} for name, value in _flatten_object(result)),
            ["name", "value"],
            output_format,
        )


def print_rows(rows: Iterable[Row], columns: list[str], output_format: OutputFormat | None) -> None:
    """Print `rows` in `output_format`. A table or CSV has the given `columns`."""
    print_row_groups([rows], columns, output_format)


def print_row_groups(groups: Iterable[Iterable[Row]], columns: list[str], output_format: OutputFormat | None) -> None:
    """Print one header of `columns`, then the `groups` of rows in `output_format`, flushing after each."""
    match resolve_format(output_format):
        case OutputFormat.jsonl:
            for rows in _flush_after_each(groups):
                if sys.stdout.isatty():
                    for row in rows:
                        print(escape_json(msgspec.json.encode(row).decode()))
                else:
                    write_jsonl(rows, sys.stdout.buffer)
        case OutputFormat.csv:
            write_csv(chain.from_iterable(_flush_after_each(groups)), columns, sys.stdout, escape_controls)
        case OutputFormat.table:
            widths = None
            for rows in _flush_after_each(groups):
                formatted_rows = ([_format_cell(row.get(column)) for column in columns] for row in rows)
                widths = _print_aligned(formatted_rows, columns, widths)


@contextmanager
def open_progress_bar(title: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    """Yield a function that takes the completed part of `total` and a message. Only a terminal shows the bar."""
    if not sys.stderr.isatty():
        yield lambda completed, message: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    message_column = TextColumn("{task.fields[message]}", markup=False)
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), message_column
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=total, message="")
        yield lambda completed, message: progress.update(task, completed=completed, message=escape_line(message))


def resolve_format(output_format: OutputFormat | None) -> OutputFormat:
    """Return `output_format`, or the default: a table on a terminal, and JSON Lines otherwise."""
    return output_format or (OutputFormat.table if sys.stdout.isatty() else OutputFormat.jsonl)


def _flush_after_each(groups: Iterable[Iterable[Row]]) -> Iterator[Iterable[Row]]:
    for rows in groups:
        yield rows
        sys.stdout.flush()


def _flatten_object(result: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in result.items():
        if isinstance(value, Mapping):
            yield from _flatten_object(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _print_aligned(rows: Iterator[list[str]], columns: list[str], widths: list[int] | None) -> list[int]:
    """Print `rows` and return the column widths. Without `widths`, measure the first rows and print the header."""
    from rich.cells import cell_len

    if widths is None:
        # Widths come from the first rows, so that long output starts immediately.
        head = [list(map(_format_cell, columns)), *islice(rows, _WIDTH_SAMPLE_ROWS)]
        widths = [min(max(map(cell_len, cells)), _MAX_COLUMN_WIDTH) for cells in zip(*head, strict=True)]
        rows = chain(head[:1], [["─" * width for width in widths]], head[1:], rows)
    for cells in rows:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        print("  ".join(padded).rstrip())
    return widths


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4f}" if 1e-3 <= abs(value) < 1e6 or not value else f"{value:.3g}"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, dict | list):
        value = msgspec.json.encode(value).decode()
    return "-" if value is None else escape_controls(" ".join(str(value).split()))


def escape_controls(text: str) -> str:
    """Escape the characters that control a terminal. Line feeds stay, so `text` must not be one line of a report."""
    return _CONTROL.sub(_escape_match, text)


def escape_line(text: str) -> str:
    """Escape control characters and line breaks in `text`, so that it cannot forge a line."""
    return _CONTROL_OR_NEWLINE.sub(_escape_match, text)


def escape_json(text: str) -> str:
    """Escape the control characters that JSON permits in strings, without changing the value."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _escape_match(match: re.Match[str]) -> str:
    return repr(match[0])[1:-1]
