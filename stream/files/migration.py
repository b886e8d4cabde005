"""Converts the `file:PATH` positions of format 1 to catalog entries."""

import os
from collections.abc import Mapping

from ..events.batch import Position
from ..log.input_log import LOG_KEY
from ..model.engine_state import EngineState
from ..model.file_catalog import WHOLE_FILE, Extent, FileEntry, RankSegment

_KEY_PREFIX = "file:"


def migrate_file_positions(state: EngineState) -> bool:
    """Move the format 1 positions of `state` into its catalog. Return whether there were any."""
    if not (keys := [key for key in state.positions if key.startswith(_KEY_PREFIX)]):
        return False
    state.files.store_entries(convert_file_positions(state, {key: state.positions.pop(key) for key in keys}))
    state.event_clock.newest_arrival += 1
    return True


def convert_file_positions(state: EngineState, positions: Mapping[str, Position], now: int = 0) -> dict[int, FileEntry]:
    """Return an entry for each format 1 position that is ahead of the catalog, as the result of one read."""
    if not any(key.startswith(_KEY_PREFIX) for key in positions):
        return {}
    event_clock, stored_entries = state.event_clock, state.files.load_entries()
    slots = {entry.path: slot for slot, entry in stored_entries.items()}
    read_number = max((entry.read_number for entry in stored_entries.values()), default=0) + 1
    entries, follows_log = {}, False
    for key, position in positions.items():
        follows_log |= key == LOG_KEY
        if not key.startswith(_KEY_PREFIX):
            continue
        path = os.fsencode(key.removeprefix(_KEY_PREFIX))
        slot = slots.get(path, state.files.slot_count + len(entries))
        extent = Extent(position.get("offset", WHOLE_FILE), position["lines"], position["hash"], None)
        previous, fingerprint = stored_entries.get(slot), position.get("mapping")
        if previous and (previous.extent, previous.mapping_fingerprint) == (extent, fingerprint):
            continue
        entries[slot] = FileEntry(
            path,
            extent,
            mapping_fingerprint=fingerprint,
            segments=(RankSegment(0, event_clock.newest_arrival, event_clock.newest_ts, is_migrated=True),),
            ranked_lines=extent.lines,
            lineage=slot,
            read_number=read_number,
            order=position.get("turn", 0),
            follows_pipe=follows_log,
            now=now,
            start=previous.extent if previous and previous.mapping_fingerprint == fingerprint else Extent(),
        )
    return entries
