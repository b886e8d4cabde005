"""Repairs a damaged directory. Damaged files are quarantined, never deleted."""

import logging
from contextlib import closing
from pathlib import Path

from ...state.storage.atomic_files import quarantine_file
from ...stream.log.input_log import InputLog, replace_damaged_entries
from ...stream.log.segments import LogDamage, read_log_extent, scan_log
from ...stream.model.engine_state import EngineState
from ...stream.sources.input_log import get_log_position
from ..batch.manifest import quarantine_if_damaged
from ..batch.runs import RunLog, list_all_results
from ..feeds.file_sink import FileSink
from .verification import check_archives, check_feed_files, check_json_files

# The length to assume for an entry of which only the start is known.
_MIN_ENTRY_BYTES = 256

log = logging.getLogger(__name__)


def find_lost_input(directory: Path, state: EngineState) -> list[LogDamage]:
    """Return the damaged ranges of the input log of `directory` that follow the checkpoint `state`."""
    start, extent = get_log_position(state.positions)["offset"], read_log_extent(directory)
    scan = scan_log(directory, start, extent and extent.end)
    # If the log is lost together with its extent, the feed still shows where it ended.
    marker = FileSink(directory).read_last_marker()
    position = get_log_position(marker.positions if marker and marker.network == state.id else {})
    if (position["offset"], position["lines"]) > (scan.end, 0):
        scan = scan_log(directory, start, position["offset"] + (_MIN_ENTRY_BYTES if position["lines"] else 0))
    return scan.damage


def repair_directory(directory: Path, state: EngineState, checked_json_names: list[str]) -> None:
    """Repair the locked `directory`, whose newest intact checkpoint is `state`. The next start reconciles the feeds.

    `checked_json_names` are the caller's own checksummed files in `directory`.
    """
    replace_damaged_entries(directory, find_lost_input(directory, state))
    InputLog(directory, get_log_position(state.positions)).close()
    for location, message in [*check_archives(directory), *check_json_files(directory, checked_json_names)]:
        log.warning("%s; moved it to %s.", message, quarantine_file(directory, Path(location)))
    for result_directory in list_all_results(directory):
        quarantine_if_damaged(directory, result_directory)
    if RunLog(directory).find_damage():
        RunLog(directory).open()
    if any(check_feed_files(directory)):
        with closing(FileSink(directory)) as sink:
            sink.open(state.id)
