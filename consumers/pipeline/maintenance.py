"""Locks a network's directory, backs it up, and archives its network."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from ...state import HinstreamError
from ...state.common.errors import DamagedFileError
from ...state.graph.snapshot_catalog import ARCHIVE_GLOB, is_archive_intact
from ...state.storage.atomic_files import (
    PRIVATE_FILE_MODE,
    make_private_directory,
    make_timestamped_directory,
    read_checked_json,
    replace_atomically,
    sync_directory,
)
from ...stream import View
from ...stream.log.input_log import copy_log
from ...stream.log.segments import EXTENT_FILE, LOG_DIRECTORY, SEGMENT_PATTERN
from ...stream.model.checkpoints import CheckpointStore
from ...stream.model.engine_state import EngineState
from ...stream.sources.input_log import get_log_position
from ..feeds.file_sink import FileSink

# Patterns rather than directory names: another program's `log/` is not part of a network.
_NETWORK_FILES = (
    f"checkpoints/{ARCHIVE_GLOB}",
    f"{LOG_DIRECTORY}/{SEGMENT_PATTERN}",
    EXTENT_FILE,
    f"snapshots/{ARCHIVE_GLOB}",
)


def lock_directory(directory: Path) -> FileLock:
    """Create `directory` if needed, and acquire its writer lock. Raises `HinstreamError` if either fails."""
    path = directory / "lock"
    try:
        # Locking empties the file.
        if path.is_file() and path.stat().st_size and not has_network_files(directory):
            raise HinstreamError(f"{path} is another program's file; use another --dir")
        make_private_directory(directory)
        lock = FileLock(path, mode=PRIVATE_FILE_MODE, thread_local=False)
        lock.acquire(blocking=False)
    except Timeout:
        raise HinstreamError(f"another hinstream is writing to {directory}; stop it, or use another --dir") from None
    except OSError as error:
        raise HinstreamError(f"cannot use {directory} as the directory: {error.strerror}") from None
    return lock


def has_network_files(directory: Path) -> bool:
    """Return whether `directory` contains any part of a network, even one archived by an interrupted rebuild."""
    is_stored = any(_list_network_parts(path) for path in [directory, *_list_archived_networks(directory)])
    return is_stored or (directory.is_dir() and FileSink(directory).read_last_marker() is not None)


def find_network(directory: Path) -> EngineState | None:
    """Return the newest readable checkpoint of `directory`, or after an interrupted rebuild the archived one."""
    for path in [directory, *_list_archived_networks(directory)]:
        with suppress(DamagedFileError):
            if state := CheckpointStore(path).load_newest():
                return state
    return None


def create_backup(directory: Path, view: View, target: Path, extra_paths: list[Path]) -> None:
    """Atomically create the directory `target`, which continues from `view`, one of the checkpoints of `directory`.

    It includes `extra_paths`. Raises `HinstreamError` if `target` is not empty, or if a checksum does not match.
    """
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise HinstreamError(f"{target} is not empty; name a new directory for the backup")
    make_private_directory(target.parent)
    with TemporaryDirectory(prefix=".backup-", dir=target.parent) as temporary_directory:
        make_private_directory(staging_directory := Path(temporary_directory, "copy"))
        # Copy the log before the slow write of the checkpoint, because a running worker trims it.
        position = get_log_position(view.positions)
        try:
            copy_log(directory, position, staging_directory)
        except FileNotFoundError:
            # The worker has split a segment since it was listed.
            copy_log(directory, position, staging_directory)
        for path in filter(Path.exists, extra_paths):
            if path.suffix == ".json":
                read_checked_json(path)
            make_private_directory((copy := staging_directory / path.relative_to(directory)).parent)
            with path.open("rb") as source, replace_atomically(copy) as file:
                shutil.copyfileobj(source, file)
        if not is_archive_intact(CheckpointStore(staging_directory).save_checkpoint(view.state)):
            raise DamagedFileError(f"the checkpoint that was written for {target} does not match its checksum")
        sync_directory(staging_directory)
        staging_directory.rename(target)
    sync_directory(target.parent)


def archive_network(directory: Path) -> EngineState | None:
    """Move the network of the locked `directory` under `replaced/`, and return its state if it is readable."""
    state = find_network(directory)
    if parts := _list_network_parts(directory):
        make_private_directory(directory / "replaced")
        archive = make_timestamped_directory(directory / "replaced")
        for part in parts:
            part.rename(archive / part.name)
        sync_directory(archive)
        sync_directory(directory)
    return state


def _list_network_parts(directory: Path) -> list[Path]:
    return [directory / Path(pattern).parts[0] for pattern in _NETWORK_FILES if any(directory.glob(pattern))]


def _list_archived_networks(directory: Path) -> list[Path]:
    """Return the directories under `replaced/`, newest first."""
    return sorted(directory.glob("replaced/*/"), reverse=True)
