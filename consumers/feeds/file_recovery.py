"""Determines, without writing, which parts of a feed file are intact."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
from crc32c import crc32c

from .checksums import Boundary, FeedChecksums, FileChecksums, describe_damage
from .encoding import KEYED_FEEDS
from .schema import RECORD_TYPES

_CHUNK_BYTES = 1 << 22
_DECODERS = {feed: msgspec.json.Decoder(record_type) for feed, record_type in RECORD_TYPES.items()}


class FeedInspection(NamedTuple):
    """The intact byte ranges of a feed file, and a message about its first damage."""

    checksums: FileChecksums
    """Unless there is `damage`, they cover all committed records."""
    intact_ranges: list[tuple[int, int]]
    damage: str | None


class _WindowField(msgspec.Struct, gc=False):
    window: int


_WINDOW_DECODER = msgspec.json.Decoder(_WindowField)


def decode_window(line: bytes) -> int:
    """Return the window number of the record on `line`. Raises `ValueError` if it has none."""
    return _WINDOW_DECODER.decode(line).window


def decode_record(feed: str, line: bytes) -> Any | None:
    """Return the record on `line`, or `None` if it is not a valid record of `feed`."""
    try:
        record = _DECODERS[feed].decode(line)
    except msgspec.MsgspecError, UnicodeDecodeError, RecursionError:
        return None
    return None if record.window is None else record


def find_last_marker(path: Path, stored: FeedChecksums | None) -> bytes:
    """Return the line of the newest marker, from the checksums or from the part of `path` that they do not cover."""
    last_line, last_window = (stored.marker.encode(), stored.window) if stored else (b"", 0)
    if not path.exists():
        return last_line
    with path.open("rb") as file:
        file.seek(stored.files["windows"].resolve_replacement(file).end.offset if stored else 0)
        for line in file:
            marker = decode_record("windows", line) if line.endswith(b"\n") else None
            if marker and marker.window > last_window:
                last_line, last_window = line, marker.window
    return last_line


def inspect_feed(path: Path, stored: FeedChecksums | None, last_window: int) -> FeedInspection:
    """Check `path` against `stored`, and parse the records up to `last_window` that have no checksum."""
    with path.open("rb") if path.exists() else nullcontext() as file:
        checksums = stored.files[path.stem].resolve_replacement(file) if stored else FileChecksums()
        checksums = msgspec.structs.replace(checksums, boundaries=list(checksums.boundaries))
        ranges = list(checksums.check_ranges(file))
        intact_ranges = [(start, end) for start, end, is_intact in ranges if is_intact]
        damage = next((describe_damage(path, (start, end)) for start, end, is_intact in ranges if not is_intact), None)
        if file is None:
            return FeedInspection(
                checksums, [], damage or (f"{path} is missing" if last_window and not stored else None)
            )
        start = checksums.end.offset
        first_window = stored.window + 1 if stored else 0
        for end, is_intact in _parse_unchecked_lines(path.stem, file, checksums.end, first_window, last_window):
            if is_intact:
                intact_ranges.append((start, end.offset))
            else:
                damage = damage or f"{path} is damaged at byte {start}: the line is not a valid record"
            start = end.offset
            if not damage:
                checksums.add_boundary(end)
    return FeedInspection(checksums, intact_ranges, damage)


def iter_salvaged_bytes(path: Path, inspection: FeedInspection, last_marker: bytes) -> Iterator[bytes]:
    """Yield the contents of the file that replaces the damaged `path`."""
    if path.stem in KEYED_FEEDS:
        # Only a prefix of a changelog is a changelog.
        prefix_end = 0
        for start, end in inspection.intact_ranges:
            prefix_end = end if start == prefix_end else prefix_end
        yield from _read_ranges(path, [(0, prefix_end)] if prefix_end else [])
    elif path.stem == "windows":
        yield from _select_consecutive_markers(b"".join(_read_ranges(path, inspection.intact_ranges)), last_marker)
    else:
        yield from _read_ranges(path, inspection.intact_ranges)


def _parse_unchecked_lines(
    feed: str, file: BinaryIO, start: Boundary, first_window: int, last_window: int
) -> Iterator[tuple[Boundary, bool]]:
    """Yield the end of each run of valid lines and of each invalid line. Stop at the first uncommitted record."""
    offset, checksum = start
    run_start = file.seek(offset)
    for line in file:
        record = decode_record(feed, line)
        if not line.endswith(b"\n"):
            # An interrupted write is a prefix of a line, and so never a record with a byte after it.
            if decode_record(feed, line[:-1]) is None:
                break
        elif record and record.window > last_window:
            break
        is_valid = line.endswith(b"\n") and record is not None and record.window >= first_window
        if not is_valid and offset > run_start:
            yield Boundary(offset, checksum), True
        offset, checksum = offset + len(line), crc32c(line, checksum)
        if not is_valid:
            run_start = offset
            yield Boundary(offset, checksum), False
    if offset > run_start:
        yield Boundary(offset, checksum), True


def _select_consecutive_markers(text: bytes, last_marker: bytes) -> list[bytes]:
    """Return the markers of `text` that lead up to `last_marker` without a gap, and that one."""
    if not last_marker:
        return []
    by_window = {decode_window(line): line + b"\n" for line in text.split(b"\n")[:-1]}
    window, lines = decode_window(last_marker), [last_marker]
    while (window := window - 1) in by_window:
        lines.append(by_window[window])
    return lines[::-1]


def _read_ranges(path: Path, ranges: list[tuple[int, int]]) -> Iterator[bytes]:
    for start, end in ranges:
        with path.open("rb") as file:
            file.seek(start)
            for offset in range(start, end, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, end - offset))
