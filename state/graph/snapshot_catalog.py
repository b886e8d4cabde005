"""Listing, selection and pruning of the snapshots in a data directory.

A snapshot is a checkpoint file. A hard link under `snapshots/` retains it after the checkpoint is deleted.
"""

import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..common.errors import DamagedFileError, HinstreamError, NotFoundError
from ..storage.archive import Archive
from ..storage.atomic_files import compute_checksum, make_private_directory, quarantine_file, replace_atomically
from ..time.timestamps import parse_time, parse_time_setting
from .network import Network

ARCHIVE_GLOB = "[0-9]" * 12 + ".hin"
_CHECKSUM_BYTES = 4

log = logging.getLogger(__name__)


class SnapshotFile(NamedTuple):
    """A snapshot on disk, with metadata from the marker of its last window."""

    path: Path
    network: str
    window: int
    time: str | None
    """The end of the window, in event time."""
    taken: str | None
    """The wall-clock time at which the window closed."""
    nodes: int
    edges: int
    bytes: int

    def load(self) -> Network:
        """Memory-map the file and return its network. Raises `DamagedFileError` if its checksum does not match."""
        return _deserialize_network(Archive(self.path))


def list_snapshots(directory: Path) -> list[SnapshotFile]:
    """Return the snapshots in `directory`, oldest first and one per window. A writer may be running."""
    paths = {path.name: path for name in ("checkpoints", "snapshots") for path in (directory / name).glob(ARCHIVE_GLOB)}
    by_window = {}
    for _, path in sorted(paths.items()):
        try:
            file = _read_metadata(path)
        except FileNotFoundError:
            continue
        except DamagedFileError as error:
            log.warning("%s", error)
            continue
        if file is not None:
            by_window[file.network, file.window] = file
    return list(by_window.values())


def choose_snapshot(directory: Path, at: int | str | None = None) -> SnapshotFile:
    """Return the newest snapshot in `directory`, that of window `at`, or the newest that ends by the event time `at`.

    Raises `HinstreamError` if there is no snapshot, and `NotFoundError` if none matches `at`.
    """
    files = list_snapshots(directory)
    if not files:
        raise HinstreamError(
            f"{directory} contains no snapshot; create one with `hinstream run FILE`, or select a directory with --dir"
        )
    if at is None or at == "latest":
        return files[-1]
    if str(at).isdecimal():
        criterion, matches = f"of window {at}", [file for file in files if str(file.window) == str(at)]
    else:
        time, criterion = parse_time_setting(at, "snapshot"), f"as early as {at}"
        matches = [file for file in files if file.time and parse_time(file.time) <= time]
    if not matches:
        listed = ", ".join(f"{file.window} ({file.time or 'undated'})" for file in files)
        raise NotFoundError(
            f"there is no snapshot {criterion}; the available ones are of windows {listed}. See also --until"
        )
    return matches[-1]


def retain_snapshot(directory: Path, checkpoint: Path, newest_count: int, day_count: int) -> None:
    """Retain `checkpoint`, then prune to the `newest_count` snapshots and the last of `day_count` earlier days each."""
    snapshot_directory = directory / "snapshots"
    make_private_directory(snapshot_directory)
    try:
        os.link(checkpoint, snapshot_directory / checkpoint.name)
    except OSError:
        # Some file systems have no hard links.
        with checkpoint.open("rb") as source, replace_atomically(snapshot_directory / checkpoint.name) as copy:
            shutil.copyfileobj(source, copy)
    files = list_snapshots(directory)
    last_of_day = list({(file.taken or "")[:10]: file for file in files}.values())
    retained = {file.path for file in files[::-1][:newest_count] + last_of_day[::-1][1 : day_count + 1]}
    for path in set(snapshot_directory.glob(ARCHIVE_GLOB)) - retained:
        delete_archive(directory, path)


def delete_archive(directory: Path, path: Path) -> None:
    """Delete the archive `path` of `directory`, or quarantine it if it is the last hard link to damaged data."""
    if path.stat().st_nlink == 1 and not is_archive_intact(path):
        log.warning("%s is damaged; moved it to %s.", path, quarantine_file(directory, path))
    else:
        path.unlink()


def is_archive_intact(path: Path) -> bool:
    """Verify the checksum of `path`. Unlike `Archive`, this does not map the file, which would count as used memory."""
    with path.open("rb") as file:
        end = file.seek(max(os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES, 0))
        return end > 0 and compute_checksum(file, 0, end) == int.from_bytes(file.read(), "little")


def _deserialize_network(archive: Archive) -> Network:
    return archive.deserialize(archive.description["fields"]["network"])


def _read_metadata(path: Path) -> SnapshotFile | None:
    archive = Archive(path, verify=False)
    # The description was not verified, so it may contain anything.
    with suppress(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, SyntaxError):
        if (marker := archive.description["fields"]["marker"]) is None:
            return None
        network, fields = _deserialize_network(archive), marker["fields"]
        sizes = sum(network.nodes.get_type_counts().values()), network.edges.active_count, archive.size
        return SnapshotFile(path, fields["network"], fields["window"], fields["end"], fields["closed"], *sizes)
    raise DamagedFileError(f"{path} is damaged: it does not describe a network")
