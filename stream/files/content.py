"""Checksums of file content, and reading a file without keeping its descriptor open."""

import io
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crc32c import crc32c

from ..model.file_catalog import Extent

HEAD_HASH_BYTES = 4096


def get_display_name(path: Path) -> str:
    r"""Return `path` as valid Unicode.

    >>> print(get_display_name(Path(os.fsdecode(b"caf\xe9.csv"))))
    caf\xe9.csv
    """
    return os.fsencode(path).decode(errors="backslashreplace")


def extend_extent(extent: Extent, data: bytes, lines: int = 0) -> Extent:
    """Return `extent` followed by `data`, with the line count `lines`."""
    return Extent(extent.offset + len(data), lines, crc32c(data, extent.crc32c), zlib.crc32(data, extent.crc32 or 0))


def hash_head(head: bytes, offset: int) -> int:
    """Hash the longest power-of-two prefix of `head` that lies within `offset` bytes."""
    length = 1 << max(min(offset, HEAD_HASH_BYTES).bit_length() - 1, 0)
    return length << 32 | crc32c(head[:length])


def iter_head_hashes(head: bytes) -> Iterator[int]:
    """Yield every value that `hash_head` can have for a prefix of the content that starts with `head`."""
    return (hash_head(head, 1 << exponent) for exponent in range(HEAD_HASH_BYTES.bit_length()))


class FileSnapshot(io.RawIOBase):
    """The bytes that a file has when it is opened. Unless `keep_open`, each read opens the file again."""

    def __init__(self, path: Path, keep_open: bool) -> None:
        self._path, self._offset = path, 0
        self._file: io.FileIO | None = None
        self._file = io.FileIO(path)
        self._status = os.fstat(self._file.fileno())
        self.size = self._status.st_size
        if not keep_open:
            self._release_descriptor()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self.size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(self.size - self._offset, 0)]
        if not view:
            return 0
        file = self._file or io.FileIO(self._path)
        try:
            is_same_file = file is self._file or os.path.samestat(os.fstat(file.fileno()), self._status)
            file.seek(self._offset)
            count = file.readinto(view) if is_same_file else 0
        finally:
            if file is not self._file:
                file.close()
        if not count:
            raise OSError("it was replaced or truncated during this run; run again")
        self._offset += count
        return count

    def close(self) -> None:
        self._release_descriptor()
        super().close()

    def _release_descriptor(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
