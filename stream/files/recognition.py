"""Classifies each file of a run, by its content, as new, known, a copy or an edit."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ..mapping.selection import Mappings, UnknownColumnsError, get_named_mapper, restrict_mappings
from ..model.file_catalog import WHOLE_FILE, Extent, FileEntry
from .index import ContentIndex, decode_path, iter_readable
from .reader import FileReader
from .samples import SampleComparison, compare_with_samples

MIN_EDIT_OVERLAP = 0.5
_BACKUP_SUFFIXES = b".bak", b".orig", b"~"
_DIGITS = re.compile(rb"[0-9]+")
_ROTATION_SUFFIX = re.compile(r"[._-][0-9][0-9T_.-]*(\.gz)?|\.gz")

log = logging.getLogger(__name__)


@dataclass
class FileMatch:
    """The catalog entry that matches one file. `slot` is `None` for a new file."""

    reader: FileReader
    slot: int | None = None
    prefix: Extent | None = None
    """The checksums of the part that was read, if the file still starts with it. Otherwise it was edited."""
    is_moved: bool = False
    """The content is no longer at the entry's path."""
    comparison: SampleComparison | None = None
    older_copy: FileEntry | None = None
    """The entry as it was before its file grew, if only that much is a prefix of this file."""


class FileRecognizer:
    """Matches files with the catalog's `entries`. `now` is the time of receipt with which they are parsed."""

    def __init__(self, entries: Mapping[int, FileEntry], mappings: Mappings, now: int) -> None:
        self._entries, self._mappings, self._now = entries, mappings, now
        self._index = ContentIndex(entries)
        by_age = sorted(entries, key=lambda slot: (entries[slot].read_number, slot))
        self._slot_by_path = {entries[slot].path: slot for slot in by_age}
        self._list_directory = cache(_group_rotated_files)
        self._is_at_own_path = cache(self._has_content_at_own_path)

    def recognize_files(self, readers: Sequence[FileReader]) -> list[FileMatch]:
        """Choose each reader's mapper, and return a result for each that does not duplicate another."""
        results = [self._match_prefix(reader) for reader in readers]
        slots_by_path = {result.reader.path: result.slot for result in results}
        relocated: set[int] = set()
        old_directories: dict[bytes, bytes] = {}
        for result in results:
            path = result.reader.path
            if result.slot is None or (old_path := self._entries[result.slot].path) == path:
                continue
            is_vacated = slots_by_path.get(old_path, result.slot) != result.slot or not decode_path(old_path).exists()
            result.is_moved = is_vacated and result.slot not in relocated
            if not path.endswith(_BACKUP_SUFFIXES):
                relocated.add(result.slot)
                old_directories[os.path.dirname(path)] = os.path.dirname(old_path)  # noqa: PTH120

        max_later_arrival = -1
        for result in reversed(results):
            if result.slot is not None:
                max_later_arrival = max(max_later_arrival, self._entries[result.slot].segments[0].arrival)
                continue
            directory, name = os.path.split(result.reader.path)
            old_path = old_directories.get(directory, directory) + b"/" + name
            slot = self._slot_by_path.get(result.reader.path, self._slot_by_path.get(old_path))
            if slot is not None and slot not in relocated and not self._is_rotated(slot):
                self._match_edit(result, slot, max_later_arrival)
        self._match_older_copies([result for result in results if result.slot is None])
        results = self._drop_duplicates(results)
        if copies := [r for r in results if r.prefix and not r.is_moved and self._is_at_other_path(r)]:
            message = "%s starts with content that was read from another path; that is skipped (such files: %d)"
            log.warning(message, copies[0].reader.name, len(copies))
        return self._order_rotated_files(results)

    def _order_rotated_files(self, results: list[FileMatch]) -> list[FileMatch]:
        """Put the files that were rotated away from a path, oldest first, before the new file at that path."""
        moved = {self._entries[r.slot].path: r for r in results if r.is_moved and r.slot is not None}
        index_by_path = {result.reader.path: index for index, result in enumerate(results)}
        keys = {path: (index, math.inf) for path, index in index_by_path.items()}
        for old_path, rotated in moved.items():
            if (index := index_by_path.get(old_path)) is None or results[index].slot is not None:
                continue
            path = decode_path(old_path)
            for sibling in self._list_directory(path.parent).get(path.name, ()):
                if (position := index_by_path.get(os.fsencode(sibling), -1)) > index:
                    keys[results[position].reader.path] = index, sibling.stat().st_mtime
            keys[rotated.reader.path] = min(keys[rotated.reader.path], (index, -math.inf))
        return sorted(results, key=lambda result: keys[result.reader.path])

    def _match_prefix(self, reader: FileReader) -> FileMatch:
        """Find the longest entry that the file starts with, and choose the reader's mapper."""
        current = self._slot_by_path.get(reader.path)
        prefixes = {
            slot: prefix
            for slot, prefix in self._index.find_prefixes(reader).items()
            if not self._is_earlier_version(slot, current)
        }
        if current not in prefixes:
            prefixes = {slot: prefix for slot, prefix in prefixes.items() if not self._is_series_member(slot, reader)}
        slots = sorted(
            prefixes, key=lambda slot: (prefixes[slot].offset, self._entries[slot].extent.lines, slot == current)
        )
        self._choose_mapper(reader, self._entries[slots[-1]] if slots else None)
        for slot in reversed(slots):
            # Two mappings may each be given their own copy of one table.
            if slot == current or _has_same_mapping(self._entries[slot], reader):
                return FileMatch(reader, slot, prefixes[slot])
        return FileMatch(reader)

    def _is_series_member(self, slot: int, reader: FileReader) -> bool:
        """Whether `slot` is another file of the reader's series, as `day1.csv` is for `day3.csv`, and exists."""
        return _are_in_series(self._entries[slot].path, reader.path) and self._is_at_own_path(slot)

    def _has_content_at_own_path(self, slot: int) -> bool:
        index = ContentIndex({slot: (entry := self._entries[slot])})
        return any(map(index.find_prefixes, iter_readable([decode_path(entry.path)], self._mappings)))

    def _is_earlier_version(self, slot: int, current: int | None) -> bool:
        """Whether `slot` is an earlier content of the path of `current`. Reverting to it is a change of that file."""
        if current is None or slot == current:
            return False
        entry, current_entry = self._entries[slot], self._entries[current]
        is_edited_since = entry.lineage == current_entry.lineage and entry.pass_number < current_entry.pass_number
        return entry.path == current_entry.path or is_edited_since

    def _choose_mapper(self, reader: FileReader, entry: FileEntry | None) -> None:
        """A renamed file keeps its mapping, although its name may no longer match the mapping's `files`."""
        name = entry.mapping_name if entry and entry.mapping_name in self._mappings else None
        try:
            reader.choose_mapper(self._mappings)
        except UnknownColumnsError:
            if name is None:
                raise
        if name is not None and reader.mapper is None:
            reader.choose_mapper(restrict_mappings(get_named_mapper(name, self._mappings)))

    def _is_rotated(self, slot: int) -> bool:
        """Whether the content of `slot` is in the same directory under a log rotation name."""
        path = decode_path(self._entries[slot].path)
        siblings = iter_readable(self._list_directory(path.parent).get(path.name, ()), self._mappings)
        index = ContentIndex({slot: self._entries[slot]})
        return any(index.find_prefixes(reader) for reader in siblings)

    def _match_edit(self, result: FileMatch, slot: int, max_later_arrival: int) -> None:
        entry, reader = self._entries[slot], result.reader
        precedes_known_file = max_later_arrival >= entry.segments[0].arrival
        if not entry.samples:
            is_edit = precedes_known_file and entry.segments[0].is_migrated
        else:
            comparison = result.comparison = compare_with_samples(reader, entry, self._now)
            is_edit = (
                comparison.row_fraction >= MIN_EDIT_OVERLAP
                or (precedes_known_file and comparison.key_fraction >= MIN_EDIT_OVERLAP)
                or (reader.is_keyed and comparison.key_fraction == 1 and comparison.is_same_length)
            )
        if is_edit:
            result.slot = slot
        elif reader.head:
            log.warning("%s has different content than before, so it is read as a new file", reader.name)

    def _match_older_copies(self, results: Sequence[FileMatch]) -> None:
        """Recognise the copies that were made of a file before it grew."""
        ends = [
            (slot, count, FileEntry(entry.path, segment.prefix, segment.prefix_head_hash))
            for slot, entry in (self._entries.items() if results else ())
            for count, segment in enumerate(entry.segments)
            if segment.prefix
        ]
        index = ContentIndex(dict(enumerate(end for _, _, end in ends)))
        for result in results:
            # The prefixes come in ascending order, so the longest one is assigned last.
            for number, prefix in index.find_prefixes(result.reader).items():
                slot, count, end = ends[number]
                entry = self._entries[slot]
                if entry.path != result.reader.path and _has_same_mapping(entry, result.reader):
                    ranked_lines = entry.segments[count].first_line
                    result.slot, result.prefix = slot, prefix
                    result.older_copy = replace(
                        entry,
                        extent=end.extent,
                        head_hash=end.head_hash,
                        segments=entry.segments[:count],
                        ranked_lines=ranked_lines,
                        samples=tuple(sample for sample in entry.samples if sample.line < ranked_lines),
                    )

    def _drop_duplicates(self, results: list[FileMatch]) -> list[FileMatch]:
        """Of files with equal content and mapping, keep the one at its known path, or else the first."""
        groups: dict[tuple[bytes, str | None], list[FileMatch]] = defaultdict(list)
        for result in results:
            groups[result.reader.head, result.reader.mapper and result.reader.mapper.name].append(result)
        duplicates: dict[bytes, tuple[str, str]] = {}
        for (head, _), group in groups.items():
            originals: dict[Extent, FileReader] = {}
            for result in sorted(group, key=self._is_at_other_path) if head and len(group) > 1 else ():
                reader = result.reader
                original = originals.setdefault(next(reader.iter_prefixes([WHOLE_FILE])), reader)
                is_copy = original is not reader and not _are_in_series(original.path, reader.path)
                if is_copy and self._is_at_other_path(result):
                    duplicates[reader.path] = reader.name, original.name
                    reader.close()
        if duplicates:
            example = next(iter(duplicates.values()))
            log.warning("%s has the same content as %s, so it is skipped (copies: %d)", *example, len(duplicates))
        return [result for result in results if result.reader.path not in duplicates]

    def _is_at_other_path(self, result: FileMatch) -> bool:
        return result.slot is None or self._entries[result.slot].path != result.reader.path


def _are_in_series(path: bytes, other_path: bytes) -> bool:
    """Whether two paths differ only in the digits of their names. Equal content is then a repetition, not a copy."""
    (directory, name), (other_directory, other_name) = os.path.split(path), os.path.split(other_path)
    is_alike = _DIGITS.sub(b"0", name) == _DIGITS.sub(b"0", other_name)
    return directory == other_directory and name != other_name and is_alike


def _has_same_mapping(entry: FileEntry, reader: FileReader) -> bool:
    if reader.mapper is None:
        return entry.mapping_fingerprint is None
    return entry.mapping_name == reader.mapper.name or entry.mapping_fingerprint == reader.mapper.fingerprint


def _group_rotated_files(directory: Path) -> dict[str, list[Path]]:
    """Return the files such as `a.jsonl.1` and `a.jsonl-20240101.gz` in `directory`, by the name before rotation."""
    groups = defaultdict(list)
    for path in sorted(directory.glob("*")):
        for separator in re.finditer(r"[._-]", path.name):
            if _ROTATION_SUFFIX.fullmatch(path.name, separator.start()):
                groups[path.name[: separator.start()]].append(path)
    return groups
