"""The write-ahead log of input that cannot be read twice: standard input, HTTP bodies and Python calls.

An entry's body is a `LogEntry` as a line of JSON, followed by the text. `segments` describes the files.
"""

import logging
import threading
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from ...state.common.errors import DamagedFileError
from ...state.storage.atomic_files import (
    DAMAGED_DIRECTORY,
    make_private_directory,
    open_private_file,
    overwrite_checked_json,
    quarantine_file,
    read_or_quarantine,
    replace_atomically,
    sync_directory,
    sync_file,
    write_checked_json,
)
from ...state.time.duration import SECOND
from ..events.batch import EventBatch, LinesOrigin, Position
from ..events.lines import LineBlock
from ..events.parsed import ParsedBlock
from ..formats.base import TextFormat
from .segments import (
    ENTRY_HEADER,
    EXTENT_FILE,
    LOG_DIRECTORY,
    LogDamage,
    LogExtent,
    LogSegment,
    encode_entry,
    get_segment_path,
    list_segment_starts,
    read_log_extent,
    scan_log,
)
from .stored_formats import deserialize_format

LOG_KEY = "log"
LOG_START: Position = {"offset": 0, "lines": 0}
_SEGMENT_BYTES = 16 << 20

log = logging.getLogger(__name__)


class LogEntry(msgspec.Struct, frozen=True):
    """The metadata of a logged text. Its field names are part of the file format."""

    source: str
    received: int
    """The time of receipt, in epoch microseconds."""
    format: dict[str, Any] = msgspec.field(default_factory=lambda: {"format": "jsonl"})
    lines_before: int = 0
    stamped: bool = False
    """Events without `ts` take the time of receipt, as over HTTP. Otherwise they rank as in a file."""

    def build_batch(
        self, lines: Sequence[bytes], parsed: ParsedBlock, offset_range: tuple[int, int] | None = None
    ) -> EventBatch:
        """Return the events of `lines`, parsed as `parsed`. `offset_range` is the result of `append`, if logged."""

        def get_position_after_line(line: int) -> Position:
            assert offset_range is not None
            start, end = offset_range
            return (
                {"offset": end, "lines": 0} if line >= parsed.last_lines[-1] else {"offset": start, "lines": line + 1}
            )

        origin = LinesOrigin(
            self.source, offset_range and LOG_KEY, lines, self.lines_before, parsed, get_position_after_line
        )
        origin.received_at = self.received / SECOND if self.stamped else None
        return EventBatch.from_fields(parsed.fields, origin, self.received, self.received if self.stamped else None)


class InputLog:
    """The thread-safe log in `directory`. A position is the `offset` of an entry and the count of its `lines` read.

    Damage after `checkpoint_position` raises `DamagedFileError` and changes no file.
    """

    def __init__(self, directory: Path, checkpoint_position: Position = LOG_START) -> None:
        self._directory, self._extent_path = directory, directory / EXTENT_FILE
        self._lock = threading.Lock()
        self._file: BinaryIO | None = None
        extent, starts = read_log_extent(directory), list_segment_starts(directory)
        self.end_offset, damage = scan_log(directory, checkpoint_position["offset"], extent and extent.end)
        if damage:
            raise _make_error(directory, damage[0])
        read_or_quarantine(directory, self._extent_path)
        self._start_offset = extent.start if extent else min([*starts, self.end_offset])
        if extent or starts:
            self._discard_checkpointed_damage(checkpoint_position)
            self._truncate_torn_tail()
            if extent != (self._start_offset, self.end_offset):
                self._save_extent()

    def append(self, entry: LogEntry, text: bytes) -> tuple[int, int]:
        """Append `entry` and `text` durably. Return their start and end offset, or raise `OSError`."""
        body = msgspec.json.encode(entry) + b"\n" + text
        with self._lock:
            record = encode_entry(self.end_offset, body)
            if self._file is None or self._file.tell() >= _SEGMENT_BYTES:
                self._start_segment()
            assert self._file is not None
            size = self._file.tell()
            try:
                unwritten = memoryview(record)
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
                sync_file(self._file)
                overwrite_checked_json(self._extent_path, (self._start_offset, self.end_offset + len(record)))
            except OSError:
                self._file.seek(self._file.truncate(size))
                raise
            self.end_offset += len(record)
            return self.end_offset - len(record), self.end_offset

    def iter_batches(self, start: Position, stop: Position | None = None) -> Iterator[EventBatch]:
        """Yield the events from `start` to `stop`, or to the end. Raise `DamagedFileError` at an invalid entry."""
        stop, formats = stop or {"offset": self.end_offset, "lines": 0}, dict[bytes, TextFormat]()
        # The entry at `stop` is needed only if some of its lines are.
        for offset, body in iter_log_entries(self._directory, start["offset"], stop["offset"] + bool(stop["lines"])):
            metadata, _, text = bytes(body).partition(b"\n")
            entry, lines = msgspec.json.decode(metadata, type=LogEntry), LineBlock(text)
            if (reader := formats.get(key := msgspec.json.encode(entry.format))) is None:
                reader = formats[key] = deserialize_format(entry.format)
            parsed = reader.parse_lines(lines, entry.lines_before, True)
            first_line = start["lines"] if offset == start["offset"] else 0
            end_line = stop["lines"] if offset == stop["offset"] else len(lines)
            rows = parsed.first_lines.searchsorted([first_line, end_line])
            if rows[1] > rows[0]:
                batch = entry.build_batch(lines, parsed, (offset, offset + ENTRY_HEADER.size + len(body)))
                yield batch[slice(*batch.origin_rows.searchsorted(rows).tolist())]

    def trim_entries(self, position: Position) -> None:
        """Delete all entries before the one at `position`."""
        self.discard_before({"offset": position["offset"], "lines": 0})

    def discard_before(self, position: Position) -> None:
        """Remove all input before `position`, including the first `lines` of its entry. Offsets stay valid."""
        offset = position["offset"]
        with self._lock:
            starts = list_segment_starts(self._directory)
            obsolete = [start for start in starts if start < offset]
            if offset > self._start_offset:
                self._start_offset = offset
                self._save_extent()
            if not obsolete and not (position["lines"] and offset in starts):
                return
            if starts[-1] <= offset:
                self.close()
            if offset < self.end_offset and (offset not in starts or position["lines"]):
                self._split_segment(starts[bisect_right(starts, offset) - 1], position)
            for start in obsolete:
                get_segment_path(self._directory, start).unlink()
            sync_directory(self._directory / LOG_DIRECTORY)

    def create_extent(self) -> None:
        """Write the extent even of an empty log. If all checkpoints are lost, it proves that one existed."""
        with self._lock:
            if not self._extent_path.exists():
                self._save_extent()

    def close(self) -> None:
        """Close the current segment. A later `append` starts a new one."""
        if self._file is not None:
            self._file.close()
            self._file = None

    def _save_extent(self) -> None:
        write_checked_json(self._extent_path, LogExtent(self._start_offset, self.end_offset))

    def _start_segment(self) -> None:
        self.close()
        make_private_directory(self._directory / LOG_DIRECTORY)
        self._save_extent()
        self._file = open_private_file(get_segment_path(self._directory, self.end_offset), "ab", buffering=0)
        sync_directory(self._directory / LOG_DIRECTORY)

    def _split_segment(self, segment_start: int, position: Position) -> None:
        """Copy what follows `position` in a segment to a new segment."""
        segment, offset = LogSegment(self._directory, segment_start), position["offset"]
        first_entry = b""
        if position["lines"] and (body := segment.read_body(offset)) is not None:
            metadata, _, text = bytes(body).partition(b"\n")
            lines = LineBlock(text)
            # Empty lines preserve the line numbers, and padding preserves the entry's length.
            text = b"\n" * (1 + position["lines"]) + lines[position["lines"] :].text
            first_entry = encode_entry(offset, metadata.ljust(len(body) - len(text)) + text)
        with replace_atomically(get_segment_path(self._directory, offset)) as file:
            file.writelines([first_entry, segment.data[offset + len(first_entry) - segment_start :]])

    def _discard_checkpointed_damage(self, position: Position) -> None:
        """Damage before `position` loses nothing, because the restored checkpoint contains those events."""
        if self._start_offset >= position["offset"]:
            return
        if damage := scan_log(self._directory, self._start_offset, self.end_offset).damage:
            for path in {item.path for item in damage if item.path.exists()}:
                quarantine_file(self._directory, path, copy=True)
            log.warning(
                "%s. The checkpoint contains those events; see %s.", damage[0], self._directory / DAMAGED_DIRECTORY
            )
            self.trim_entries(position)

    def _truncate_torn_tail(self) -> None:
        for start in list_segment_starts(self._directory)[-1:]:
            path = get_segment_path(self._directory, start)
            if path.stat().st_size > self.end_offset - start >= 0:
                copy = quarantine_file(self._directory, path, copy=True)
                log.warning("%s ends in an entry that was never acknowledged; a copy is in %s.", path, copy)
                with path.open("r+b") as file:
                    file.truncate(self.end_offset - start)
                    sync_file(file)


def iter_log_entries(directory: Path, offset: int, end: int) -> Iterator[tuple[int, memoryview]]:
    """Yield the offset and body of each entry in `directory` that starts from `offset` and before `end`.

    Raise `DamagedFileError` at an invalid entry.
    """
    while offset < end:
        starts, first_offset = list_segment_starts(directory), offset
        path = get_segment_path(directory, offset)
        if index := bisect_right(starts, offset):
            segment = LogSegment(directory, starts[index - 1])
            path = segment.path
            for entry_offset, body in segment.iter_entries(offset, min([end, *starts[index:]])):
                yield entry_offset, body
                offset = entry_offset + ENTRY_HEADER.size + len(body)
        if offset == first_offset:
            raise _make_error(directory, LogDamage(path, offset, end))


def copy_log(directory: Path, position: Position, target: Path) -> None:
    """Copy the log of `directory` from `position` to `target`, while a writer may be running.

    Raise `DamagedFileError` if an entry is invalid.
    """
    extent = read_log_extent(directory)
    end, damage = scan_log(directory, position["offset"], extent and extent.end)
    if damage:
        raise _make_error(directory, damage[0])
    _write_segments(target, iter_log_entries(directory, position["offset"], end))
    copy = InputLog(target, position)
    copy.discard_before(position)
    copy.create_extent()


def replace_damaged_entries(directory: Path, damage: Sequence[LogDamage]) -> None:
    """Replace each range of `damage` in `directory` by an entry that replays as one rejected line about the loss."""
    for path in {item.path for item in damage if item.path.exists()}:
        quarantine_file(directory, path, copy=True)
    # In reverse order, so that each range's successor is still in the original segment.
    for path, start, end in reversed(damage):
        if path.exists() and end not in list_segment_starts(directory):
            segment = LogSegment(directory, int(path.stem))
            if remainder := segment.data[end - segment.start :]:
                with replace_atomically(get_segment_path(directory, end)) as file:
                    file.write(remainder)
        metadata = msgspec.json.encode({"source": LOG_KEY, "received": time.time_ns() // 1000})
        text = b"\nlost %d bytes at offset %d\n" % (end - start, start)
        body = metadata.ljust(end - start - ENTRY_HEADER.size - len(text)) + text
        _write_segments(directory, iter([(start, memoryview(body))]))


def _write_segments(directory: Path, entries: Iterator[tuple[int, memoryview]]) -> None:
    for offset, body in entries:
        make_private_directory(directory / LOG_DIRECTORY)
        with replace_atomically(get_segment_path(directory, offset)) as file:
            file.write(encode_entry(offset, bytes(body)))
            while file.tell() < _SEGMENT_BYTES and (next_entry := next(entries, None)):
                file.write(encode_entry(next_entry[0], bytes(next_entry[1])))


def _make_error(directory: Path, damage: LogDamage) -> DamagedFileError:
    return DamagedFileError(
        f"{damage}. Restore the directory from a backup, or run "
        f"`hinstream repair --dir {directory}` to continue without the unreadable events"
    )
