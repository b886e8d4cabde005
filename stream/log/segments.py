"""The input log's files: their layout, and the detection of damage. Nothing here writes.

A segment is named by its offset in the log. An entry is a header (format version, body length, CRC-32C) and a body.
The checksum also covers the version, the length and the entry's offset. `DIR/log-extent.json` stores the offsets that
the log must cover, which distinguishes lost entries from trimmed ones and from an append that a crash interrupted.
"""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from crc32c import crc32c

from ...state.common.errors import DamagedFileError
from ...state.storage.atomic_files import FORMAT_VERSION, check_format_version, read_checked_json
from .migration import is_valid_format_1_entry

LOG_DIRECTORY, EXTENT_FILE = "log", "log-extent.json"
SEGMENT_PATTERN = "[0-9]" * 20 + ".log"
ENTRY_HEADER = struct.Struct("<III")
_CHECKED_FIELDS = struct.Struct("<QII")
# A body starts with a JSON object, and a version is below 256.
_ENTRY_CANDIDATE = re.compile(rb'(?=[^\0]\0\0\0.{8}\{")', re.DOTALL)


class LogDamage(NamedTuple):
    """The log offsets `start` to `end` are unreadable. `path` is their segment, which may be missing."""

    path: Path
    start: int
    end: int

    def __str__(self) -> str:
        if not self.path.exists():
            return f"{self.path} is missing, with {self.end - self.start:,} bytes of acknowledged input"
        file_offset = self.start - int(self.path.stem)
        if self.path.stat().st_size > file_offset:
            return f"{self.path} is damaged at byte {file_offset}: an entry is truncated or does not match its checksum"
        # At an entry boundary, the files do not show which of the two happened.
        alternative = f", or {self.path.with_stem(f'{self.start:020d}')} is missing" if file_offset else ""
        return f"{self.path} is damaged at byte {file_offset}: it is truncated{alternative}"


class LogExtent(NamedTuple):
    """The log was trimmed up to `start`, and its entries were acknowledged up to `end`."""

    start: int
    end: int


class LogScan(NamedTuple):
    """The result of `scan_log`."""

    end: int
    """The offset after the last entry that was, or may have been, acknowledged."""
    damage: list[LogDamage]


def read_log_extent(directory: Path) -> LogExtent | None:
    """Return the extent of the log in `directory`, or `None` if `EXTENT_FILE` is missing or damaged."""
    try:
        return read_checked_json(directory / EXTENT_FILE, LogExtent)
    except DamagedFileError:
        return None


def get_segment_path(directory: Path, start: int) -> Path:
    """Return the path of the segment in `directory` that begins at the log offset `start`."""
    return directory / LOG_DIRECTORY / f"{start:020d}.log"


def list_segment_starts(directory: Path) -> list[int]:
    """Return the first log offset of each segment in `directory`, in ascending order."""
    return sorted(int(path.stem) for path in (directory / LOG_DIRECTORY).glob(SEGMENT_PATTERN))


def encode_entry(offset: int, body: bytes) -> bytes:
    """Return `body` with the header that makes it a valid entry at the log offset `offset`."""
    return ENTRY_HEADER.pack(FORMAT_VERSION, len(body), _compute_entry_checksum(offset, FORMAT_VERSION, body)) + body


class LogSegment:
    """The contents of one segment file. All offsets are offsets in the log."""

    def __init__(self, directory: Path, start: int) -> None:
        self.path = get_segment_path(directory, start)
        self.data = memoryview(self.path.read_bytes())
        self.start, self.end = start, start + len(self.data)

    def read_body(self, offset: int, length: int | None = None) -> memoryview | None:
        """Return the body of the entry at `offset`, or `None` if it is invalid. `length` overrides the header's."""
        if offset + ENTRY_HEADER.size > self.end:
            return None
        version, stored_length, checksum = ENTRY_HEADER.unpack_from(self.data, offset - self.start)
        body_length: int = stored_length if length is None else length
        body = self.data[offset - self.start + ENTRY_HEADER.size :][:body_length]
        if len(body) < body_length:
            return None
        if version > 1 and _compute_entry_checksum(offset, version, body) == checksum:
            check_format_version(self.path, version)
            return body
        return body if is_valid_format_1_entry(version, body, checksum) else None

    def iter_entries(self, offset: int, end: int) -> Iterator[tuple[int, memoryview]]:
        """Yield the offset and body of each entry from `offset`, until `end` or the first invalid entry."""
        while offset < end and (body := self.read_body(offset)) is not None:
            yield offset, body
            offset += ENTRY_HEADER.size + len(body)

    def find_next_entry(self, offset: int) -> int | None:
        """Return the offset of the first valid entry after `offset`."""
        candidates = (self.start + match.start() for match in _ENTRY_CANDIDATE.finditer(self.data, offset - self.start))
        return next((candidate for candidate in candidates if self.read_body(candidate) is not None), None)

    def is_torn_tail(self, offset: int, is_end_known: bool) -> bool:
        """Return whether the invalid bytes from `offset` to the segment's end can be an interrupted append.

        Unless `is_end_known` (to be at or before `offset`), an entry of full length counts as acknowledged.
        """
        remaining_bytes = self.end - offset - ENTRY_HEADER.size
        if remaining_bytes <= 0:
            return True
        if self.read_body(offset, remaining_bytes) is not None:
            return False
        length = ENTRY_HEADER.unpack_from(self.data, offset - self.start)[1]
        return is_end_known or length == 0 or length > remaining_bytes


def scan_log(directory: Path, start: int, acknowledged_end: int | None) -> LogScan:
    """Verify the log in `directory` from the offset `start`. `acknowledged_end` is the extent's end, if known."""
    starts, offset, damage = list_segment_starts(directory), start, list[LogDamage]()
    for index, segment_start in enumerate(starts):
        next_start = starts[index + 1] if index + 1 < len(starts) else None
        # Segments overlap after a crash in `InputLog.discard_before`. The later one takes precedence.
        if next_start is not None and next_start <= offset:
            continue
        if segment_start > offset:
            damage.append(_describe_gap(directory, starts[:index], offset, segment_start))
            offset = segment_start
        segment = LogSegment(directory, segment_start)
        end = min(segment.end, next_start or segment.end)
        while offset < end:
            if (body := segment.read_body(offset)) is not None:
                offset += ENTRY_HEADER.size + len(body)
                continue
            resume_offset = segment.find_next_entry(offset)
            if resume_offset is None and next_start is None:
                if offset < (acknowledged_end or 0):
                    resume_offset = acknowledged_end
                elif segment.is_torn_tail(offset, acknowledged_end is not None):
                    break
            resume_offset = min(filter(None, [resume_offset, next_start]), default=end)
            damage.append(LogDamage(segment.path, offset, resume_offset))
            offset = damage[-1].end
    if acknowledged_end is not None and offset < acknowledged_end:
        damage.append(_describe_gap(directory, starts, offset, acknowledged_end))
        offset = acknowledged_end
    return LogScan(offset, damage)


def _describe_gap(directory: Path, earlier_starts: list[int], start: int, end: int) -> LogDamage:
    return LogDamage(get_segment_path(directory, earlier_starts[-1] if earlier_starts else start), start, end)


def _compute_entry_checksum(offset: int, version: int, body: bytes | memoryview) -> int:
    return crc32c(body, crc32c(_CHECKED_FIELDS.pack(offset, version, len(body))))
