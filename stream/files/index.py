"""Opening files, and finding the catalog entries whose content is a prefix of a file."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ...state import HinstreamError
from ..mapping.selection import Mappings, get_named_mapper, restrict_mappings
from ..model.file_catalog import Extent, FileEntry
from .content import iter_head_hashes
from .parquet import ParquetReader, is_parquet
from .reader import FileReader
from .text_file import TextFileReader

MAX_OPEN_FILES = 32
"""A run of more files than this keeps no descriptor open between reads."""


def open_reader(path: Path, mappings: Mappings, keep_open: bool = True) -> FileReader:
    """Open `path` with the reader for its format. Raises `HinstreamError` if it cannot be read."""
    return (ParquetReader if is_parquet(path) else TextFileReader)(path, mappings, keep_open)


def iter_readable(paths: Iterable[Path], mappings: Mappings) -> Iterator[FileReader]:
    """Open each of `paths` that is a readable regular file. The readers keep no descriptor open."""
    for path in paths:
        reader = None
        with suppress(HinstreamError, OSError):
            reader = open_reader(path, mappings, keep_open=False) if path.is_file() else None
        if reader is not None:
            yield reader


def restore_mapper(reader: FileReader, entry: FileEntry, mappings: Mappings) -> bool:
    """Select the mapping that `entry` was read with, whatever the file's name. Return whether it is unchanged."""
    name = entry.mapping_name
    try:
        reader.choose_mapper(restrict_mappings(get_named_mapper(name, mappings)) if name else mappings)
    except HinstreamError:
        return False
    return entry.mapping_fingerprint == (reader.mapper and reader.mapper.fingerprint)


def decode_path(path: bytes) -> Path:
    """Convert the `path` of a catalog entry to a `Path`."""
    return Path(os.fsdecode(path))


class ContentIndex:
    """Entries by the hash of their first bytes, so that a lookup does not compare a file with every entry."""

    def __init__(self, entries: Mapping[int, FileEntry]) -> None:
        self._offsets: dict[int | None, set[int]] = defaultdict(set)
        self._slots: dict[tuple[int, int, int | None], list[int]] = defaultdict(list)
        for slot, entry in entries.items():
            self._offsets[entry.head_hash].add(entry.extent.offset)
            self._slots[entry.extent.offset, entry.extent.crc32c, entry.extent.crc32].append(slot)

    def find_prefixes(self, reader: FileReader) -> dict[int, Extent]:
        """Return the slots of the entries that are a prefix of the reader's content, with that prefix's checksums."""
        offsets = set().union(*(self._offsets.get(key, ()) for key in (None, *iter_head_hashes(reader.head))))
        return {
            slot: prefix
            for prefix in (reader.iter_prefixes(sorted(offsets)) if offsets else ())
            for crc32 in (prefix.crc32, None)
            for slot in self._slots.get((prefix.offset, prefix.crc32c, crc32), ())
        }
