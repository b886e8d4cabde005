"""Replays reads of files exactly, from the catalog entries that they produced."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..events.batch import EventBatch, Position
from ..log.input_log import LOG_KEY, InputLog
from ..mapping.selection import Mappings
from ..model.engine_state import EngineState
from ..model.file_catalog import FILES_KEY, Extent, FileEntry
from ..sources.base import IteratorSource, Positions, Source, SourceFactory
from ..sources.input_log import LogSourceFactory, get_log_position, is_log_position_before
from ..sources.merge import MergedSource, iter_batches
from .index import ContentIndex, decode_path, iter_readable, restore_mapper
from .merge import arrange_sources
from .migration import convert_file_positions
from .reader import FileReader
from .recognition import MIN_EDIT_OVERLAP
from .samples import collect_segment_keys, compare_with_samples
from .source import FileSource


class JournalStep(msgspec.Struct, frozen=True):
    """The catalog entries that one window changed, and the input log's position before and after it."""

    previous_sequence: int
    sequence: int
    log_start: Position
    log_end: Position
    entries: dict[int, FileEntry]


type StepLoader = Callable[[int, int], list[JournalStep]]
"""Returns the journal steps that lead from one sequence number to another."""


class FileSourceFactory(SourceFactory):
    """Repeats the reads of files that a journal records, with the logged input that preceded and accompanied each.

    Create it with `Engine.create_file_factory`. Its source calls `close_window` and updates the catalog of `state`
    between two reads, so it must not be merged with another source. New files are read through `FileInputs`.
    """

    # It matches both `FILES_KEY` and the `file:PATH` keys of format 1.
    key_prefix = "file"

    def __init__(
        self,
        state: EngineState,
        close_window: Callable[[], None],
        now: int,
        input_log: InputLog,
        load_steps: StepLoader,
        mappings: Mappings,
        search_paths: Sequence[Path],
    ) -> None:
        self._state, self._close_window, self._now = state, close_window, now
        self._log_factory, self._load_steps = LogSourceFactory(input_log), load_steps
        self._mappings, self._search_paths = mappings, search_paths
        self._unreadable_by_lineage: dict[int, FileEntry] = {}

    @property
    def unreadable_entries(self) -> list[FileEntry]:
        """The entries whose content was not found, and whose events were therefore not replayed."""
        return list(self._unreadable_by_lineage.values())

    def open_source(self, start: Positions, stop: Positions | None) -> Source:
        """Return the journalled events between the engine's positions `start` and `stop`; none if `stop` is `None`."""
        return IteratorSource(() if stop is None else self._iter_batches(start, stop))

    def _iter_batches(self, start: Positions, stop: Positions) -> Iterator[EventBatch]:
        state, catalog = self._state, self._state.files
        if migrated := convert_file_positions(state, stop, self._now):
            steps = [JournalStep(0, 0, get_log_position(start), get_log_position(stop), migrated)]
        else:
            steps = self._load_steps(get_sequence(start), get_sequence(stop))
        applied = catalog.load_entries()
        for _, read_steps in groupby(steps, key=_get_read_number):
            yield from self._repeat_read(list(read_steps), applied)
        catalog.pop_progress()
        if FILES_KEY in stop:
            catalog.sequence, state.positions[FILES_KEY] = get_sequence(stop), stop[FILES_KEY]
        elif steps:
            catalog.sequence = 0
            state.positions.pop(FILES_KEY, None)

    def _repeat_read(self, steps: list[JournalStep], applied: dict[int, FileEntry]) -> Iterator[EventBatch]:
        """Yield the events of the one read that `steps` cover, and then add its entries to `applied`."""
        entries = {slot: entry for step in steps for slot, entry in step.entries.items()}
        readers, sources = locate_files(entries, self._mappings, self._search_paths), []
        for slot, entry in sorted(entries.items(), key=lambda item: item[1].order):
            if slot not in readers:
                self._unreadable_by_lineage[entry.lineage] = entry
                # The entry of an earlier read still describes the network correctly.
                entries[slot] = applied[slot] if entry.start.offset and slot in applied else invalidate_checksums(entry)
                continue
            sources.append(make_replay_source(readers[slot], slot, entry, applied.get(slot)))
            if entry.pass_number == entry.read_number:
                self._unreadable_by_lineage.pop(entry.lineage, None)
        yield from iter_batches(MergedSource(self._open_log(steps[0].log_start)))
        self._close_window()
        yield from iter_batches(MergedSource(arrange_sources(sources, self._open_log(steps[-1].log_end))))
        self._close_window()
        self._state.files.store_entries(entries)
        applied |= entries
        # The ranks of unreadable files must not be reused.
        event_clock, arrivals = self._state.event_clock, (entry.segments[-1].arrival + 1 for entry in entries.values())
        event_clock.newest_arrival = max(event_clock.newest_arrival, *arrivals)

    def _open_log(self, stop: Position) -> list[Source]:
        start = self._state.positions
        has_events = is_log_position_before(get_log_position(start), stop)
        return [self._log_factory.open_source(start, {LOG_KEY: stop})] if has_events else []


def get_sequence(positions: Mapping[str, Position]) -> int:
    """Return the file catalog's sequence number in `positions`, or 0 if no file was read."""
    return positions[FILES_KEY]["sequence"] if FILES_KEY in positions else 0


def locate_files(
    entries: Mapping[int, FileEntry], mappings: Mappings, search_paths: Sequence[Path]
) -> dict[int, FileReader]:
    """Open a file with the content of each entry: at its path, in `search_paths`, or elsewhere in its directory."""
    index, readers = ContentIndex(entries), dict[int, FileReader]()
    visited: set[Path] = set()

    def iter_candidates() -> Iterator[Path]:
        yield from (decode_path(entry.path) for entry in entries.values())
        yield from search_paths
        for directory in {decode_path(entry.path).parent for slot, entry in entries.items() if slot not in readers}:
            yield from sorted(directory.glob("*"))

    for path in iter_candidates():
        if len(readers) == len(entries):
            break
        if path in visited:
            continue
        visited.add(path)
        slots = [slot for probe in iter_readable([path], mappings) for slot in index.find_prefixes(probe)]
        for slot in slots:
            for reader in iter_readable([path], mappings) if slot not in readers else ():
                if restore_mapper(reader, entries[slot], mappings):
                    readers[slot] = reader
    return readers


def make_replay_source(reader: FileReader, slot: int, entry: FileEntry, applied: FileEntry | None) -> FileSource:
    """Return the source from the checkpoint's entry `applied` to `entry`, with that read's clock and ranks."""
    is_resumed = applied is not None and applied.read_number == entry.read_number
    start = applied.extent if applied and is_resumed else entry.start
    has_withdrawal = entry.withdrawal_number == entry.read_number and not is_resumed
    segment_keys = collect_segment_keys(reader, entry) if has_withdrawal else ()
    if start.crc32 is None and not ContentIndex({slot: FileEntry(entry.path, start)}).find_prefixes(reader):
        # A format 1 position does not record that the file was edited and read from its start.
        start = Extent()
    return FileSource(reader, slot, replace(entry, start=start), entry.extent, segment_keys)


def is_edited(entry: FileEntry, mappings: Mappings) -> bool:
    """Whether the file at the path of `entry` is an edit of its content, so that reading it replaces that."""
    return bool(entry.samples) and any(
        restore_mapper(reader, entry, mappings)
        and (comparison := compare_with_samples(reader, entry, entry.now)).row_fraction >= MIN_EDIT_OVERLAP
        and not comparison.is_sliding_window
        for reader in iter_readable([decode_path(entry.path)], mappings)
    )


def invalidate_checksums(entry: FileEntry) -> FileEntry:
    """Return `entry` such that no content matches it. It keeps its ranks for the next reading of its path."""
    return replace(entry, extent=replace(entry.extent, crc32c=-1))


def _get_read_number(step: JournalStep) -> int:
    return max(entry.read_number for entry in step.entries.values())
