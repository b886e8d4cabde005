"""Verifies the files of a directory against their checksums. It is read-only, so a worker may be running."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...state import HinstreamError
from ...state.common.errors import DamagedFileError
from ...state.graph.snapshot_catalog import is_archive_intact
from ...state.storage.archive import load_archive
from ...state.storage.atomic_files import is_checked_json, read_checked_json
from ...stream.files.content import get_display_name
from ...stream.files.index import decode_path
from ...stream.files.replay import get_sequence, is_edited, locate_files
from ...stream.log.segments import EXTENT_FILE, list_segment_starts, read_log_extent, scan_log
from ...stream.model.checkpoints import CheckpointStore
from ...stream.model.engine_state import EngineState
from ...stream.sources.input_log import get_log_position
from ..batch.job_config import JOB_SETTINGS_FILE
from ..batch.manifest import find_result_damage
from ..batch.runs import PUBLISHED_RUN_FILE, RunLog, list_all_results
from ..feeds.checksums import CHECKSUM_FILE, read_feed_checksums
from ..feeds.encoding import FEEDS
from ..feeds.file_recovery import inspect_feed
from ..feeds.file_sink import FileSink
from ..pipeline.file_journal import JOURNAL_DIRECTORY, FileJournal

_ATTEMPTS, _RETRY_SECONDS = 3, 0.1


class Finding(NamedTuple):
    """A problem at `location`, which is a file, a result directory or a topic. `message` names it."""

    location: Path | str
    message: str


def confirm_findings(check: Callable[[], Iterator[Finding]]) -> list[Finding]:
    """Return the findings that `check` yields in each of several attempts. A running worker causes transient ones."""
    findings: list[Finding] | None = None
    attempt = 0
    while attempt < _ATTEMPTS and findings != []:
        time.sleep(_RETRY_SECONDS if attempt else 0)
        attempt += 1
        try:
            latest = list(check())
        except FileNotFoundError:
            # The worker deleted a file after it was listed.
            if attempt == _ATTEMPTS and findings is None:
                raise
            continue
        locations = {finding.location for finding in (latest if findings is None else findings)}
        findings = [finding for finding in latest if finding.location in locations]
    return findings or []


def find_damage(directory: Path, checked_json_names: list[str]) -> list[Finding]:
    """Return the findings for all files of `directory`. `checked_json_names` are the caller's own files in it."""
    checks = check_archives, check_log, check_file_journal, check_feed_files, check_jobs
    findings = [finding for check in checks for finding in confirm_findings(partial(check, directory))]
    return findings + confirm_findings(lambda: check_json_files(directory, checked_json_names))


def load_newest_intact(directory: Path) -> EngineState | None:
    """Return the newest intact checkpoint of `directory` without logging damage, or `None`."""
    for path in CheckpointStore(directory).list_paths():
        with suppress(DamagedFileError):
            return load_archive(path)
    return None


def check_archives(directory: Path) -> Iterator[Finding]:
    """Yield a finding for each damaged checkpoint or snapshot of `directory`, and if it has no checkpoint."""
    checkpoints, is_intact_by_inode = CheckpointStore(directory), dict[int, bool]()
    if not checkpoints.list_paths():
        yield Finding(checkpoints.checkpoint_directory, f"{checkpoints.checkpoint_directory} holds no checkpoint")
    for path in checkpoints.list_archives():
        if (inode := path.stat().st_ino) not in is_intact_by_inode:
            is_intact_by_inode[inode] = is_archive_intact(path)
        if not is_intact_by_inode[inode]:
            yield Finding(path, f"{path} is damaged: its checksum does not match")


def check_log(directory: Path) -> Iterator[Finding]:
    """Yield a finding for each damaged range of the input log of `directory`."""
    state, extent = load_newest_intact(directory), read_log_extent(directory)
    starts = [extent.start] if extent else list_segment_starts(directory)[:1]
    starts += [get_log_position(state.positions)["offset"]] if state else []
    for damage in scan_log(directory, min(starts, default=0), extent and extent.end).damage:
        yield Finding(damage.path, str(damage))


def check_file_journal(directory: Path) -> Iterator[Finding]:
    """Yield findings if the input files of `directory` cannot be replayed from its checkpoint to its last marker."""
    marker, state = FileSink(directory).read_last_marker(), load_newest_intact(directory)
    if state and marker and marker.network == state.id:
        journal = FileJournal(directory)
        try:
            steps = journal.load_steps(state.files.sequence, get_sequence(marker.positions))
        except HinstreamError as error:
            yield Finding(journal.directory, str(error))
            return
        entries = {slot: entry for step in steps for slot, entry in step.entries.items()}
        mappings = state.settings.mapping
        readers = locate_files(entries, mappings, ())
        for reader in readers.values():
            reader.close()
        for slot, entry in entries.items():
            if slot not in readers and not is_edited(entry, mappings):
                name = get_display_name(decode_path(entry.path))
                yield Finding(name, f"published events of {name} are in no intact checkpoint, and that file is gone")


def check_feed_files(directory: Path) -> Iterator[Finding]:
    """Yield a finding for each damaged or missing feed file of `directory`."""
    sink = FileSink(directory)
    try:
        stored = read_feed_checksums(sink.feed_directory)
    except DamagedFileError as error:
        yield Finding(sink.feed_directory / CHECKSUM_FILE, str(error))
        stored = None
    marker = sink.read_last_marker()
    for path in map(sink.get_path, FEEDS):
        if damage := inspect_feed(path, stored, marker.window if marker else 0).damage:
            yield Finding(path, damage)
        elif stored and not path.exists():
            yield Finding(path, f"{path} is missing")


def check_jobs(directory: Path) -> Iterator[Finding]:
    """Yield findings for the run log and the job results of `directory`."""
    if damage := RunLog(directory).find_damage():
        yield Finding(RunLog(directory).get_path(), damage)
    for result_directory in list_all_results(directory):
        yield from (Finding(result_directory, message) for message in find_result_damage(result_directory))


def check_json_files(directory: Path, names: list[str]) -> Iterator[Finding]:
    """Yield a finding for each damaged checksummed JSON file of `directory`, including those in `names`."""
    # Any other JSON file may be the user's, so it counts only if it has the form of a checked one.
    paths = {directory / name for name in [EXTENT_FILE, JOB_SETTINGS_FILE, PUBLISHED_RUN_FILE, *names]}
    paths |= set(directory.glob(f"{JOURNAL_DIRECTORY}/*.json"))
    for path in sorted(paths | set(filter(is_checked_json, directory.glob("*.json")))):
        try:
            read_checked_json(path)
        except DamagedFileError as error:
            yield Finding(path, str(error))
