"""Follows a feed file as it grows and is replaced, and verifies records before returning them."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...state import HinstreamError
from ...state.common.errors import DamagedFileError
from .checksums import Boundary, FeedChecksums, FileChecksums, describe_damage, read_feed_checksums
from .file_migration import compute_format_1_checksums
from .file_recovery import decode_window

_CHUNK_BYTES = 1 << 20
_REPAIR_HINT = "The next `hinstream run` or `serve` on the directory repairs the feed"


class FeedFollower:
    """Reads the committed lines of the feed file `path`. With `new`, it skips the existing ones."""

    def __init__(self, path: Path, new: bool) -> None:
        self._path, self._feed = path, path.stem
        stored = self._read_checksums()
        self._last_window = stored.window if new else 0
        self._repaired_window = stored.repaired_windows.get(self._feed, 0)
        self._open_file(stored)

    def read_new_lines(self) -> Iterator[list[bytes]]:
        """Yield the lines of the windows committed since the last call. Raises `DamagedFileError` for damage."""
        while True:
            # The order matters: a replacement is recorded in the checksums before the rename.
            is_replaced = self._path.exists() and not os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
            stored = self._read_checksums()
            current = stored.files[self._feed]
            if current.generation != self._generation or (is_replaced and not current.replacement):
                yield from self._finish_replaced_file(current)
                self._file.close()
                self._open_file(stored)
            self._check_nothing_missed(stored.repaired_windows.get(self._feed, 0))
            checksums = current.resolve_replacement(self._file)
            if stored.window <= self._last_window:
                self._position = checksums.end
                return
            if (damaged_range := checksums.find_damage(self._file, self._position)) is None:
                yield from self._read_lines_until(checksums.end, stored.window)
                return
            # The file may have been replaced between reading the checksums and opening it.
            latest = self._read_checksums().files[self._feed]
            if (latest.generation, latest.replacement) == (current.generation, current.replacement):
                raise DamagedFileError(f"{describe_damage(self._path, damaged_range)}. {_REPAIR_HINT}")

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _open_file(self, stored: FeedChecksums) -> None:
        """Open the file after reading `stored`, so that it contains all windows that `stored` covers."""
        self._file, self._position = self._path.open("rb", buffering=0), Boundary()
        self._generation = stored.files[self._feed].generation

    def _finish_replaced_file(self, current: FileChecksums) -> Iterator[list[bytes]]:
        """Read the rest of the replaced file, as its successor may lack records such as an erased node's tombstone."""
        for generation, end, window in current.predecessors:
            is_unread = generation == self._generation and window > self._last_window
            if is_unread and not FileChecksums([end]).find_damage(self._file, self._position):
                yield from self._read_lines_until(end, window)

    def _read_lines_until(self, end: Boundary, window: int) -> Iterator[list[bytes]]:
        start, partial_line = self._position.offset, b""
        for offset in range(start, end.offset, _CHUNK_BYTES):
            chunk = os.pread(self._file.fileno(), min(_CHUNK_BYTES, end.offset - offset), offset)
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            if self._last_window and not start:
                # A compacted file starts with records that were read from its predecessor.
                lines = [line for line in lines if decode_window(line) > self._last_window]
            if lines:
                yield lines
        self._position, self._last_window = end, window

    def _check_nothing_missed(self, repaired_window: int) -> None:
        if repaired_window != self._repaired_window and 0 < self._last_window < repaired_window:
            raise DamagedFileError(
                f"{self._path} was damaged and repaired before windows {self._last_window + 1} to {repaired_window} "
                "were read; read the feed again from its start"
            )
        self._repaired_window = repaired_window

    def _read_checksums(self) -> FeedChecksums:
        try:
            stored = read_feed_checksums(self._path.parent)
            if self._path.exists():
                return stored or compute_format_1_checksums(self._path)
            if stored:
                raise DamagedFileError(f"{self._path} is missing")
        except DamagedFileError as error:
            raise DamagedFileError(f"{error}. {_REPAIR_HINT}") from None
        raise make_missing_feed_error(self._path)


def make_missing_feed_error(path: Path) -> HinstreamError:
    """Return the error for a directory that lacks the feed file `path`."""
    return HinstreamError(f"{path} does not exist; name the network's --dir, or --kafka if it publishes there")
