"""The sink that writes the feeds as JSON Lines files under `DIR/feed/`."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from crc32c import crc32c

from ...state import HinstreamError
from ...state.common.errors import DamagedFileError
from ...state.storage.atomic_files import (
    encode_checked_json,
    get_permissions,
    make_private_directory,
    open_private_file,
    overwrite_checked_json,
    quarantine_file,
    read_or_quarantine,
    replace_atomically,
    sync_file,
)
from ...stream import View, Window
from ...stream.model.results import Marker
from .checksums import CHECKSUM_FILE, Boundary, FeedChecksums, FileChecksums, describe_damage, read_feed_checksums
from .compaction import iter_last_records
from .encoding import FEEDS, KEYED_FEEDS, encode_keyed_records, encode_rejected_records
from .file_migration import delete_format_1_files
from .file_recovery import FeedInspection, find_last_marker, inspect_feed, iter_salvaged_bytes
from .sink import SinkState

# A keyed file is compacted when it exceeds this size, and has grown by this factor since the last compaction.
MIN_COMPACTION_BYTES = 64 << 20
_COMPACTION_GROWTH_FACTOR = 4
_MAX_PREDECESSORS = 8
# A replacement file has this name while its checksums are saved.
_STAGED_FILE = ".replacement"

log = logging.getLogger(__name__)


class _RecordKey(msgspec.Struct, gc=False):
    node: str
    path: str | None = None
    deleted: bool = False


_decode_key = msgspec.json.Decoder(_RecordKey).decode


def split_keyed_record(line: bytes) -> tuple[str, bytes | None]:
    """Return the key of the keyed record `line`, and `line` itself or `None` for a tombstone."""
    record = _decode_key(line)
    key = record.node if record.path is None else msgspec.json.encode([record.path, record.node]).decode()
    return key, None if record.deleted else line


class FileSink:
    """The `Sink` on the files of `directory`. A file is compacted once it exceeds `min_compaction_bytes`.

    A window is committed by its marker, which is written after its records are on disk. The checksums follow the
    marker without an fsync. If a crash loses them, `open` parses the lines that they do not cover.
    """

    def __init__(self, directory: Path, min_compaction_bytes: int = MIN_COMPACTION_BYTES) -> None:
        self._directory, self.feed_directory = directory, directory / "feed"
        self._min_compaction_bytes = min_compaction_bytes
        self._files: dict[str, BinaryIO] = {}
        self._checksums = FeedChecksums({feed: FileChecksums() for feed in FEEDS})
        self._uncommitted_ends: dict[str, Boundary] = {}
        self._markers: list[Marker] = []

    def get_path(self, feed: str) -> Path:
        """Return the path of the file of `feed`."""
        return self.feed_directory / f"{feed}.jsonl"

    def read_last_marker(self) -> Marker | None:
        """Return the newest committed marker, or `None`. It changes no file, and tolerates damage."""
        checksums = None
        with suppress(DamagedFileError):
            checksums = read_feed_checksums(self.feed_directory)
        line = find_last_marker(self.get_path("windows"), checksums)
        return msgspec.json.decode(line, type=Marker) if line else None

    def open(self, network: str | None) -> SinkState:
        """Truncate uncommitted records and repair damage. Raises `HinstreamError` if `network` is not the feeds'."""
        marker = self.read_last_marker()
        if marker and network not in (None, marker.network):
            raise HinstreamError(
                f"{self.feed_directory} contains the feeds of another network; move it away, or use another --dir"
            )
        make_private_directory(self.feed_directory)
        stored = read_or_quarantine(self._directory, self.feed_directory / CHECKSUM_FILE, FeedChecksums)
        inspections = {
            feed: inspect_feed(self.get_path(feed), stored, marker.window if marker else 0) for feed in FEEDS
        }
        self._checksums = checksums = FeedChecksums(
            {feed: inspection.checksums for feed, inspection in inspections.items()},
            marker.window if marker else 0,
            find_last_marker(self.get_path("windows"), stored).decode(),
            repaired_windows=stored.repaired_windows if stored else {},
        )
        damaged = {feed: inspection for feed, inspection in inspections.items() if inspection.damage}
        checksums.repaired_windows |= dict.fromkeys(damaged, checksums.window)
        checksums.needs_reconciliation = marker is not None and (
            stored is None
            or stored.needs_reconciliation
            # Checksums that lag follow a crash, after which recovery compares the feeds anyway.
            or stored.window > marker.window
            or any(feed in damaged for feed in KEYED_FEEDS)
        )
        for feed, inspection in damaged.items():
            self._repair_feed(feed, inspection)
        for feed in FEEDS:
            self._reopen_file(feed)
        self._save_checksums()
        (self.feed_directory / _STAGED_FILE).unlink(missing_ok=True)
        delete_format_1_files(self.feed_directory)
        return SinkState(marker, checksums.needs_reconciliation)

    def read_records(self, feed: str) -> Iterator[tuple[str, bytes | None]]:
        """Yield the key and the record, or `None` for a tombstone, of each line of the keyed `feed`."""
        with self.get_path(feed).open("rb") as file:
            yield from map(split_keyed_record, file)

    def write_window(self, window: Window) -> None:
        """Append the records of `window`, and buffer its marker until `commit`."""
        for feed in KEYED_FEEDS:
            self._append_chunks(
                feed, (chunk.to_lines(window.number) for chunk in encode_keyed_records(feed, getattr(window, feed)))
            )
        self._append_chunks("rejected", (record + b"\n" for record in encode_rejected_records(window)))
        self._markers.append(window.marker)

    def commit(self) -> None:
        """Sync the records, append and sync their markers, and compact the files that have grown too large."""
        if not self._markers:
            return
        checksums, lines = self._checksums, [msgspec.json.encode(marker) + b"\n" for marker in self._markers]
        for feed in self._uncommitted_ends:
            sync_file(self._files[feed])
        self._append_chunks("windows", lines)
        sync_file(self._files["windows"])
        checksums.window, checksums.marker = self._markers[-1].window, lines[-1].decode()
        checksums.needs_reconciliation = False
        ends, self._uncommitted_ends, self._markers = self._uncommitted_ends, {}, []
        for feed, end in ends.items():
            checksums.files[feed].add_boundary(end)
        overwrite_checked_json(self.feed_directory / CHECKSUM_FILE, checksums)
        for feed, end in ends.items():
            min_size = _COMPACTION_GROWTH_FACTOR * checksums.files[feed].compacted_size if feed in KEYED_FEEDS else 0
            if end.offset > max(self._min_compaction_bytes, min_size):
                self.compact_feed(feed)

    def rewrite_records(self, transform: Callable[[str, bytes], bytes]) -> int:
        """Replace each record by `transform(feed, line)`, and return the number of changed lines.

        Each file is replaced atomically, and markers are unchanged. Call it only when every window is committed.
        """
        assert self._files and not self._markers
        changed_count = 0
        for feed in (*KEYED_FEEDS, "rejected"):
            self._check_intact(feed)
            with self.get_path(feed).open("rb") as file:
                changes = {index: new for index, line in enumerate(file) if (new := transform(feed, line)) != line}
                if changes:
                    file.seek(0)
                    self._replace_file(feed, (changes.get(index, line) for index, line in enumerate(file)))
            changed_count += len(changes)
        return changed_count

    def close(self) -> None:
        """Close the files without committing."""
        while self._files:
            self._files.popitem()[1].close()

    def _append_chunks(self, feed: str, chunks: Iterable[bytes | memoryview]) -> None:
        for chunk in chunks:
            offset, checksum = self._uncommitted_ends.get(feed) or self._checksums.files[feed].end
            self._uncommitted_ends[feed] = Boundary(offset + self._files[feed].write(chunk), crc32c(chunk, checksum))

    def _repair_feed(self, feed: str, inspection: FeedInspection) -> None:
        path = self.get_path(feed)
        copy = path.exists() and quarantine_file(self._directory, path, copy=True)
        log.warning("%s. Repairing the feed%s.", inspection.damage, f"; the damaged file is {copy}" if copy else "")
        self._replace_file(feed, iter_salvaged_bytes(path, inspection, self._checksums.marker.encode()), is_repair=True)

    def _check_intact(self, feed: str) -> None:
        """Raise `DamagedFileError` for damage, to which a rewrite would give a valid checksum."""
        with self.get_path(feed).open("rb") as file:
            if damaged_range := self._checksums.files[feed].find_damage(file):
                raise DamagedFileError(
                    f"{describe_damage(self.get_path(feed), damaged_range)}. The next start repairs it"
                )

    def compact_feed(self, feed: str) -> None:
        """Keep each key's last record of `feed`, or the newer half of a feed without keys."""
        self._check_intact(feed)
        path, compacted_size = self.get_path(feed), self._checksums.files[feed].compacted_size
        if not path.stat().st_size:
            return
        chunks = iter_last_records(path, compacted_size) if feed in KEYED_FEEDS else [_read_newer_half(path)]
        self._replace_file(feed, map(memoryview, chunks), is_compaction=True)

    def _replace_file(
        self, feed: str, chunks: Iterable[bytes | memoryview], is_compaction: bool = False, is_repair: bool = False
    ) -> None:
        """Replace the file of `feed` by `chunks`. At every step the stored checksums describe the current file."""
        old = self._checksums.files[feed]
        predecessors = [] if is_repair else [*old.predecessors, (old.generation, old.end, self._checksums.window)]
        new = FileChecksums(generation=old.generation + 1, predecessors=predecessors[-_MAX_PREDECESSORS:])
        staged_path = self.feed_directory / _STAGED_FILE
        with replace_atomically(staged_path, get_permissions(self.get_path(feed))) as file:
            offset = checksum = 0
            for chunk in chunks:
                offset, checksum = offset + file.write(chunk), crc32c(chunk, checksum)
        new.add_boundary(Boundary(offset, checksum))
        new.compacted_size = offset if is_compaction else min(old.compacted_size, offset)
        old.replacement = new
        self._save_checksums()
        staged_path.replace(self.get_path(feed))
        self._checksums.files[feed] = new
        self._save_checksums()
        self._reopen_file(feed)

    def _reopen_file(self, feed: str) -> None:
        if feed in self._files:
            self._files[feed].close()
        file = self._files[feed] = open_private_file(self.get_path(feed), "ab")
        if file.tell() > (size := self._checksums.files[feed].end.offset):
            file.truncate(size)

    def _save_checksums(self) -> None:
        with replace_atomically(self.feed_directory / CHECKSUM_FILE, get_permissions(self.get_path("windows"))) as file:
            file.write(encode_checked_json(self._checksums))


def _read_newer_half(path: Path) -> bytes:
    text = path.read_bytes()
    return text[text.rfind(b"\n", 0, len(text) // 2) + 1 :]


def count_unsaved_windows(directory: Path, view: View) -> int:
    """Return the number of windows in the feed files of `directory` after `view`, one of its checkpoints."""
    marker = FileSink(directory).read_last_marker()
    return max(marker.window - view.window, 0) if marker and marker.network == view.network_id else 0
