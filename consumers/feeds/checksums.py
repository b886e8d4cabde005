"""The checksums of the feed files, which are kept in `DIR/feed/.checksums.json` so that the feeds stay JSON Lines."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from ...state.storage.atomic_files import compute_checksum, read_checked_json

CHECKSUM_FILE = ".checksums.json"
_MAX_BOUNDARIES = 32


class Boundary(NamedTuple):
    """An offset between two lines, and the CRC-32C of all bytes before it."""

    offset: int = 0
    checksum: int = 0


class FileChecksums(msgspec.Struct):
    """The checksums of one file. Each range between `boundaries` is checked separately, which localizes damage."""

    boundaries: list[Boundary] = []
    generation: int = 0
    """The number of times that the file was replaced."""
    compacted_size: int = 0
    predecessors: list[tuple[int, Boundary, int]] = []
    """The generation, end and last window of the last few replaced files, which a follower may still have open."""
    replacement: FileChecksums | None = None
    """The checksums of a file that is about to be renamed over this one, or just was."""

    @property
    def end(self) -> Boundary:
        """The boundary after the last committed line."""
        return self.boundaries[-1] if self.boundaries else Boundary()

    def add_boundary(self, boundary: Boundary) -> None:
        """Append `boundary` if it is past `end`, and keep the number of boundaries bounded."""
        if boundary.offset > self.end.offset:
            self.boundaries.append(boundary)
        if len(self.boundaries) > _MAX_BOUNDARIES:
            # Merge the two adjacent ranges that are smallest together.
            offsets = [0, *(offset for offset, _ in self.boundaries)]
            del self.boundaries[min(range(_MAX_BOUNDARIES), key=lambda index: offsets[index + 2] - offsets[index])]

    def check_ranges(self, file: BinaryIO | None, start: Boundary | None = None) -> Iterator[tuple[int, int, bool]]:
        """Yield the start and end of each range after `start`, and whether it is intact in `file`."""
        start = start or Boundary()
        for first, last in pairwise([start, *(item for item in self.boundaries if item.offset > start.offset)]):
            actual = file and compute_checksum(file, first.offset, last.offset, first.checksum)
            yield first.offset, last.offset, actual == last.checksum

    def find_damage(self, file: BinaryIO | None, start: Boundary | None = None) -> tuple[int, int] | None:
        """Return the first damaged range after `start`. A `file` of `None` is missing."""
        return next(((first, last) for first, last, is_intact in self.check_ranges(file, start) if not is_intact), None)

    def resolve_replacement(self, file: BinaryIO | None) -> FileChecksums:
        """Return the checksums that describe `file` while, or after a crash during, its replacement."""
        new = self.replacement
        if new and file and os.fstat(file.fileno()).st_size == new.end.offset and not new.find_damage(file):
            return new
        return msgspec.structs.replace(self, replacement=None)


class FeedChecksums(msgspec.Struct):
    """The state of the feed files when `window` was committed."""

    files: dict[str, FileChecksums]
    window: int = 0
    marker: str = ""
    """The last line of `windows.jsonl`, which recovery needs even if that file is lost."""
    needs_reconciliation: bool = False
    """The keyed feeds may differ from the network until the next commit."""
    repaired_windows: dict[str, int] = {}
    """By feed: the last window before its latest repair, which may have dropped records up to that window."""


def read_feed_checksums(feed_directory: Path) -> FeedChecksums | None:
    """Return the checksums in `feed_directory`, or `None`. Raises `DamagedFileError` if their file is damaged."""
    return read_checked_json(feed_directory / CHECKSUM_FILE, FeedChecksums)


def describe_damage(path: Path, damaged_range: tuple[int, int]) -> str:
    """Return the error message for `damaged_range` of the file `path`."""
    start, end = damaged_range
    if not path.exists():
        return f"{path} is missing"
    if (size := path.stat().st_size) < end:
        return f"{path} is damaged: it is truncated at byte {size}"
    return f"{path} is damaged: bytes {start} to {end} do not match their checksum"
