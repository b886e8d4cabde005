"""Excel and OpenDocument workbooks as CSV, within limits that grow with the file's size."""

import csv
import io
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from ...state import HinstreamError
from ..mapping.table import format_cell

MAX_WORKBOOK_BYTES = 256 << 20
MAX_EXPANSION_RATIO = 200
"""The content and memory limits grow by this many bytes for each byte of the file."""
_BASE_CONTENT_BYTES, _BASE_MEMORY_BYTES = 32 << 20, 1 << 30
_BASE_CPU_SECONDS, _BYTES_PER_CPU_SECOND = 5, 50_000
_MAGIC_NUMBERS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DECODER_SCRIPT = Path(__file__).with_name("workbook_decoder.py")
_ADVICE = "delete any stray cells far from the table, or save the sheet as CSV"


def is_workbook(head: bytes) -> bool:
    """Return whether `head` starts a zip archive or an OLE2 file."""
    return head.startswith(_MAGIC_NUMBERS)


def iter_sheets(name: str, file: BinaryIO, preferred_sheets: Sequence[str] = ()) -> Iterator[tuple[str, bytes]]:
    """Yield the name and CSV text of each non-empty sheet of `file`, with `preferred_sheets` first.

    Raise `HinstreamError`, citing `name`, if the workbook is invalid or exceeds a limit.
    """
    content = file.read(MAX_WORKBOOK_BYTES + 1)
    if len(content) > MAX_WORKBOOK_BYTES:
        raise HinstreamError(
            f"{name} exceeds the limit of {MAX_WORKBOOK_BYTES >> 20} MiB for a workbook; save it as CSV"
        )
    allowance = MAX_EXPANSION_RATIO * len(content)
    max_bytes, max_memory_bytes = _BASE_CONTENT_BYTES + allowance, _BASE_MEMORY_BYTES + allowance
    max_cpu_seconds = _BASE_CPU_SECONDS + len(content) // _BYTES_PER_CPU_SECOND
    size_error = f"expands to more than the limit of {max_bytes >> 20} MiB for a workbook of its size; {_ADVICE}"
    if _get_uncompressed_size(content) > max_bytes:
        raise HinstreamError(f"{name} {size_error}")

    command, pipe = [sys.executable, "-P", _DECODER_SCRIPT], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as decoder:
        assert decoder.stdin is not None and decoder.stdout is not None
        try:
            with suppress(BrokenPipeError), decoder.stdin:
                pickle.dump((content, list(preferred_sheets), max_memory_bytes, max_cpu_seconds), decoder.stdin)
            sheet, text, empty_row = "", io.StringIO(), ""
            for kind, value in _iter_messages(decoder.stdout):
                match kind:
                    case "loading":
                        sheet, text = value, io.StringIO()
                    case "size":
                        row_count, column_count = value
                        if row_count * column_count > max_bytes:
                            extent = f"{row_count:,} rows by {column_count:,} columns"
                            raise HinstreamError(f"{name}: the sheet {sheet!r}, of {extent}, {size_error}")
                        empty_row = ("," * (column_count - 1) or '""') + "\n"
                    case "rows":
                        writer = csv.writer(text, lineterminator="\n")
                        for row in value:
                            max_bytes -= (
                                text.write(empty_row) if row is None else writer.writerow(map(format_cell, row))
                            )
                            if max_bytes < 0:
                                raise HinstreamError(f"{name}: the sheet {sheet!r} {size_error}")
                    case "end":
                        yield sheet, text.getvalue().encode()
                    case _ if "limit exceeded" in value:
                        raise HinstreamError(f"{name}: the sheet {sheet!r} {size_error}")
                    case _:
                        raise HinstreamError(f"cannot read {name} as a workbook: {value}")
            if decoder.wait():
                limits = f"{max_memory_bytes >> 20:,} MiB of memory and {max_cpu_seconds} s"
                location = f"the sheet {sheet!r} of {name}" if sheet else name
                raise HinstreamError(f"cannot read {location} within the limit of {limits}; {_ADVICE}")
        finally:
            decoder.kill()


def _get_uncompressed_size(content: bytes) -> int:
    """Return the size that a zip archive declares; 0 for anything else, which the decoder's own limits cover."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        return 0


def _iter_messages(pipe: IO[bytes]) -> Iterator[tuple[str, Any]]:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)
