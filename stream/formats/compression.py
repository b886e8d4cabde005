"""Opening byte streams, with transparent gzip decompression and limits on its expansion."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

STANDARD_INPUT = "-"
READ_ERRORS = OSError, EOFError, zlib.error
MAX_LINES_PER_BYTE, UNCHECKED_LINE_COUNT = 16, 1 << 19
MAX_EXPANSION_RATIO, UNCHECKED_BYTE_COUNT = 500, 1_500_000_000
_MAX_READ_BYTES = 1 << 14


@contextmanager
def open_stream(path: Path) -> Iterator[BufferedReader | gzip.GzipFile]:
    """Open the decompressed content of `path`, which may be `STANDARD_INPUT`. Failures raise one of `READ_ERRORS`."""
    # A separate reader, because Python aborts at exit if a thread is blocked in that of `sys.stdin`.
    source = sys.stdin.fileno() if str(path) == STANDARD_INPUT else path
    with open(source, "rb", closefd=source is path) as raw:
        yield open_decompressed(cast(BufferedReader, raw))


def open_decompressed(raw: BufferedReader) -> BufferedReader | gzip.GzipFile:
    """Return `raw`, or its decompressed content if it is gzip. Reading past an expansion limit raises `OSError`."""
    return _LimitedGzipFile(raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw


class _CountingReader:
    """Tracks the offset in a stream, which a pipe cannot report."""

    def __init__(self, raw: BufferedReader) -> None:
        self._raw, self.offset = raw, 0

    def read(self, size: int) -> bytes:
        # Reading far ahead would make the expansion seem smaller than it is.
        data = self._raw.read(min(size, _MAX_READ_BYTES))
        self.offset += len(data)
        return data

    def seek(self, offset: int) -> int:
        self.offset = self._raw.seek(offset)
        return self.offset


class _LimitedGzipFile(gzip.GzipFile):
    def __init__(self, raw: BufferedReader) -> None:
        self._compressed: Any = _CountingReader(raw)
        super().__init__(fileobj=self._compressed, mode="rb")
        self._byte_count = self._line_count = self._object_count = 0

    def read(self, size: int | None = -1) -> bytes:
        return self._check_expansion(super().read(-1 if size is None else size))

    def read1(self, size: int = -1) -> bytes:
        return self._check_expansion(super().read1(size))

    def _check_expansion(self, data: bytes) -> bytes:
        # Bytes that are read again after a seek are counted only once.
        if not data or (end := self.tell()) <= self._byte_count:
            return data
        new_data = data[max(len(data) - (end - self._byte_count), 0) :]
        self._byte_count = end
        # `BlockReader` skips a long run of empty lines at the cost of its bytes alone.
        if not (new_data.startswith(b"\n") and new_data.isspace()):
            self._line_count += new_data.rstrip(b"\n").count(b"\n")
            self._object_count += new_data.count(b"{")
        compressed_size = self._compressed.offset
        if max(self._line_count, self._object_count) > UNCHECKED_LINE_COUNT + MAX_LINES_PER_BYTE * compressed_size:
            limit = f"{MAX_LINES_PER_BYTE} lines or JSON objects per compressed byte"
        elif end > max(UNCHECKED_BYTE_COUNT, MAX_EXPANSION_RATIO * compressed_size):
            limit = f"{MAX_EXPANSION_RATIO} times its size"
        else:
            return data
        raise OSError(f"the gzip data expands to more than the limit of {limit}; if it is valid, decompress it first")
