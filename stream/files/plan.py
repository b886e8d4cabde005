"""Plans which part of each file a run reads, and at which rank."""

import logging
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ...state import HinstreamError
from ...state.records.record_versions import FileRows
from ...state.time.duration import MIN_TIME
from ..mapping.selection import Mappings
from ..model.engine_state import EngineState
from ..model.file_catalog import Extent, FileEntry, RankSegment
from .content import hash_head
from .index import ContentIndex, decode_path, iter_readable, restore_mapper
from .reader import FileReader
from .recognition import MIN_EDIT_OVERLAP, FileMatch, FileRecognizer
from .samples import collect_segment_keys
from .source import FileSource

_CHANGED_MESSAGE = "%s has changed since it was last read, so it is read again from the start"

log = logging.getLogger(__name__)


class FilePlanner:
    """Plans one read of files at the time `now`. Without `state`, every file is new and no progress is stored."""

    def __init__(self, state: EngineState | None, mappings: Mappings, now: int) -> None:
        self._state, self._mappings, self._now = state, mappings, now
        self._entries: dict[int, FileEntry] = {}
        self._next_slot = self._next_arrival = 0
        self._newest_ts = MIN_TIME
        if state:
            clock, self._entries = state.event_clock, state.files.load_entries()
            self._next_slot, self._newest_ts = state.files.slot_count, clock.newest_ts
            # The network stores no arrivals while all are 0.
            self._next_arrival = clock.newest_arrival + bool(clock.newest_arrival or state.network.applied_count)
        self._read_number = max((entry.read_number for entry in self._entries.values()), default=0) + 1
        self._recognizer = FileRecognizer(self._entries, mappings, now)
        self.relocated: dict[int, FileEntry] = {}
        """The entries of known content at a new path. They are stored even if the file has no new events."""

    def plan_sources(self, readers: Sequence[FileReader], after_pipe: Sequence[FileReader] = ()) -> list[FileSource]:
        """Return the sources in the order of reading. They may include known files that are not in `readers`."""
        results = self._recognizer.recognize_files([*readers, *after_pipe])
        plans = [self._plan_file(result) for result in results]
        self._warn_of_backfill(results)
        self._repeat_migrated_files(plans)
        plans += self._repeat_earlier_files(plans)
        # A withdrawal must precede the files of lower rank, whose versions of the records then apply again.
        plans.sort(key=lambda plan: -1 - plan.entry.segments[0].arrival if plan.segment_keys else 0)
        if self._state:
            self._state.files.store_entries(self.relocated)
        later_readers = set(after_pipe)
        return [
            FileSource(
                plan.reader,
                plan.slot,
                replace(plan.entry, order=order, follows_pipe=plan.reader in later_readers),
                plan.stop,
                plan.segment_keys,
            )
            for order, plan in enumerate(plans)
        ]

    def _warn_of_backfill(self, results: Sequence[FileMatch]) -> None:
        first_new: dict[str, str] = {}
        for result in results:
            if (mapper := result.reader.mapper) is None or not result.reader.is_keyed:
                continue
            if result.slot is None:
                first_new.setdefault(mapper.name, result.reader.name)
            elif new_name := first_new.get(mapper.name):
                message = "%s is new, so its records replace those of %s, although it is given first; see docs/files.md"
                log.warning(message, new_name, result.reader.name)
                return

    def _plan_file(self, result: FileMatch) -> _ReadPlan:
        reader = result.reader
        if result.slot is None:
            slot = self._allocate_slot()
            return self._plan_pass(reader, slot, FileEntry(reader.path, lineage=slot))
        entry = result.older_copy or self._entries[result.slot]
        if result.prefix is None:
            log.warning(_CHANGED_MESSAGE, reader.name)
            plan = self._plan_pass(reader, self._allocate_slot(), _map_segments(entry, result))
            comparison = result.comparison
            if comparison and comparison.row_fraction >= MIN_EDIT_OVERLAP and not comparison.is_sliding_window:
                self._plan_withdrawal(plan)
                if not reader.is_keyed and comparison.key_fraction < 1:
                    log.warning("%s has lost lines; their events remain active until you send deletes", reader.name)
            return plan

        slot, extent = result.slot, replace(result.prefix, lines=entry.extent.lines)
        if result.older_copy:
            slot = self._allocate_slot()
            entry = replace(entry, path=reader.path, read_number=self._read_number)
            self.relocated[slot] = entry
        elif entry.path != reader.path or entry.head_hash is None:
            slot = slot if entry.path == reader.path or result.is_moved else self._allocate_slot()
            entry = self.relocated[slot] = replace(
                entry,
                path=reader.path,
                extent=extent,
                head_hash=hash_head(reader.head, extent.offset),
                read_number=self._read_number,
            )
        if entry.mapping_fingerprint == (reader.mapper and reader.mapper.fingerprint):
            return _ReadPlan(reader, slot, self._start_read(reader, entry, extent))
        log.warning(_CHANGED_MESSAGE, f"{reader.name} has a mapping that")
        plan = self._plan_pass(reader, slot, entry)
        if reader.mapper and reader.mapper.name == entry.mapping_name:
            self._plan_withdrawal(plan)
        return plan

    def _plan_pass(self, reader: FileReader, slot: int, entry: FileEntry) -> _ReadPlan:
        return _ReadPlan(reader, slot, self._restart(self._start_read(reader, entry, Extent())))

    def _start_read(self, reader: FileReader, entry: FileEntry, start: Extent) -> FileEntry:
        """Return `entry` with a new segment for the lines that have no rank yet."""
        segment = RankSegment(entry.ranked_lines, self._next_arrival, self._newest_ts)
        if start.offset and start.lines >= entry.ranked_lines - 1:
            segment = replace(segment, prefix=start, prefix_head_hash=entry.head_hash)
        # Events from other sources use the intermediate arrival number.
        self._next_arrival += 2
        return replace(
            entry,
            path=reader.path,
            mapping_name=reader.mapper and reader.mapper.name,
            mapping_fingerprint=reader.mapper and reader.mapper.fingerprint,
            segments=(*entry.segments, segment),
            read_number=self._read_number,
            now=self._now,
            start=start,
            reread_lines=entry.ranked_lines,
        )

    def _restart(self, entry: FileEntry) -> FileEntry:
        return replace(entry, start=Extent(), pass_number=self._read_number)

    def _allocate_slot(self) -> int:
        self._next_slot += 1
        return self._next_slot - 1

    def _plan_withdrawal(self, plan: _ReadPlan) -> None:
        if not (state := self._state) or not plan.reader.is_keyed:
            return
        segment_keys = collect_segment_keys(plan.reader, plan.entry)
        if count := sum(state.records.count_missing(state.network, rows) for rows in segment_keys):
            if unread_end := plan.reader.describe_unread_end():
                raise HinstreamError(
                    f"{unread_end}. The file was longer before, and reading it would withdraw {count:,} records; "
                    "wait until it is complete, or end that line"
                )
            log.warning("%s no longer has the rows of %d records, so they are withdrawn", plan.reader.name, count)
            arrival = plan.entry.segments[-2].arrival
            plan.entry = replace(plan.entry, withdrawal_number=self._read_number, withdrawal_arrival=arrival)
            plan.segment_keys = segment_keys

    def _repeat_migrated_files(self, plans: Sequence[_ReadPlan]) -> None:
        """Migrated files share one rank, so those that follow an edited one must be applied again after it."""
        is_after_edit = False
        for plan in plans:
            if plan.entry.segments[0].is_migrated:
                plan.entry = self._restart(plan.entry) if is_after_edit else plan.entry
                is_after_edit |= plan.entry.pass_number == self._read_number

    def _repeat_earlier_files(self, plans: Sequence[_ReadPlan]) -> list[_ReadPlan]:
        """Restart the files that may contain an earlier version of a withdrawn record. Return those not in `plans`."""
        entries = self._entries | {plan.slot: plan.entry for plan in plans}
        withdrawals = [entry for entry in entries.values() if entry.withdrawal_number]
        by_slot, added = {plan.slot: plan for plan in plans}, []
        for slot in _find_current_slots(entries) if withdrawals else ():
            entry = entries[slot]
            if not any(_may_precede(entry, withdrawal) for withdrawal in withdrawals):
                continue
            if slot in by_slot:
                by_slot[slot].entry = self._restart(entry)
                continue
            for reader in iter_readable([decode_path(entry.path)], self._mappings):
                if ContentIndex({slot: entry}).find_prefixes(reader) and restore_mapper(reader, entry, self._mappings):
                    added.append(plan := self._plan_pass(reader, slot, entry))
                    plan.stop = entry.extent
        return added


class _ReadPlan:
    def __init__(self, reader: FileReader, slot: int, entry: FileEntry) -> None:
        self.reader, self.slot, self.entry = reader, slot, entry
        self.stop: Extent | None = None
        self.segment_keys: Sequence[FileRows] = ()


def _find_current_slots(entries: dict[int, FileEntry]) -> Iterable[int]:
    """Return the newest version of each lineage; of equal copies, the one that was last read."""
    by_age = sorted(
        entries, key=lambda slot: (entries[slot].pass_number, entries[slot].ranked_lines, entries[slot].read_number)
    )
    return {entries[slot].lineage: slot for slot in by_age}.values()


def _may_precede(entry: FileEntry, withdrawal: FileEntry) -> bool:
    """Whether `entry` was last read before `withdrawal`, and has lines of the same mapping that rank below it."""
    return (
        entry.mapping_fingerprint == withdrawal.mapping_fingerprint
        and entry.pass_number < withdrawal.withdrawal_number
        and entry.segments[0].arrival < withdrawal.withdrawal_arrival
    )


def _map_segments(entry: FileEntry, result: FileMatch) -> FileEntry:
    """Return `entry` with its segments at the lines that they have after an edit."""
    if (comparison := result.comparison) is None:
        return entry
    ranked_lines = comparison.line_count if comparison.is_reordered else comparison.map_line(entry.ranked_lines)
    segments, first_line = [], 0
    for segment in entry.segments:
        first_line = min(max(first_line, comparison.map_line(segment.first_line)), ranked_lines)
        segments.append(replace(segment, first_line=first_line, prefix=None, prefix_head_hash=None))
    return replace(entry, segments=tuple(segments), ranked_lines=ranked_lines)
