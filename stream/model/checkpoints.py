"""Saving, loading and deleting the checkpoints of a data directory."""

import logging
import shutil
from pathlib import Path
from typing import Any

from ...state import HinstreamError
from ...state.common.errors import DamagedFileError
from ...state.graph.snapshot_catalog import ARCHIVE_GLOB, delete_archive, is_archive_intact
from ...state.storage.archive import Archive, load_archive, save_archive
from ...state.storage.atomic_files import make_private_directory, quarantine_file, replace_atomically, sync_directory
from ..log.segments import EXTENT_FILE, LOG_DIRECTORY, SEGMENT_PATTERN
from .engine_state import EngineState

_CHECKPOINT_COUNT = 2
# Files that are written only after a first checkpoint.
_DEPENDENT_FILES = f"{LOG_DIRECTORY}/{SEGMENT_PATTERN}", EXTENT_FILE, "feed/*.jsonl", f"snapshots/{ARCHIVE_GLOB}"

log = logging.getLogger(__name__)


class CheckpointStore:
    """The two newest checkpoints in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.checkpoint_directory = directory, directory / "checkpoints"
        self._damaged: set[Path] = set()

    def list_paths(self) -> list[Path]:
        """Return the checkpoint files, newest first."""
        return sorted(self.checkpoint_directory.glob(ARCHIVE_GLOB), reverse=True)

    def list_archives(self) -> list[Path]:
        """Return all checkpoints and snapshots."""
        return [*self.list_paths(), *self.directory.glob(f"snapshots/{ARCHIVE_GLOB}")]

    def load_newest(self) -> EngineState | None:
        """Return the newest intact checkpoint, `None` without any. Raises `DamagedFileError` if none is intact."""
        paths = self.list_paths()
        for path in paths:
            try:
                return load_archive(path)
            except FileNotFoundError:
                # A writer has replaced both since they were listed.
                return self.load_newest()
            except DamagedFileError as error:
                if path == paths[-1]:
                    raise DamagedFileError(
                        f"{error}, and there is no older checkpoint. {self._recovery_hint}"
                    ) from None
                log.warning("%s; falling back to the previous checkpoint", error)
                self._damaged.add(path)
        return None

    def load_for_writing(self, allow_empty: bool = False) -> EngineState | None:
        """Like `load_newest`, but quarantine the damaged checkpoints. The caller must own the directory's lock.

        Unless `allow_empty`, raises `HinstreamError` for a directory that has lost all its checkpoints.
        """
        restored = self.load_newest()
        if restored is None and not allow_empty:
            self.check_not_missing()
        self._quarantine_damaged()
        return restored

    def check_not_missing(self) -> None:
        """Raise `HinstreamError` if the directory has a log, feed or snapshot but no checkpoint."""
        paths = (path for pattern in _DEPENDENT_FILES for path in self.directory.glob(pattern))
        if not self.list_paths() and (dependent := next((path for path in paths if path.stat().st_size), None)):
            raise HinstreamError(
                f"{self.checkpoint_directory} holds no checkpoint, although {dependent} exists. {self._recovery_hint}"
            )

    def save_checkpoint(self, state: EngineState) -> Path:
        """Write `state` as the newest checkpoint, delete the obsolete ones, and return its path."""
        make_private_directory(self.checkpoint_directory)
        save_archive(state, path := self._get_next_path())
        self._quarantine_damaged()
        self._delete_obsolete()
        return path

    def propagate_settings(self) -> None:
        """Replace an older checkpoint that has other settings by a copy of the newest.

        Input can be read again after a fallback to the older one, but a change of settings cannot.
        """
        paths = self.list_paths()[:_CHECKPOINT_COUNT]
        if len(paths) > 1 and _read_settings(paths[0]) != _read_settings(paths[1]):
            self._copy_checkpoint(paths[0])
            self._delete_obsolete()

    def delete_older_than(self, checkpoint: Path) -> None:
        """Delete all checkpoints and snapshots before `checkpoint`. If it is the newest, copy it so that two remain."""
        if not is_archive_intact(checkpoint):
            raise DamagedFileError(f"{checkpoint} is damaged: its checksum does not match")
        if checkpoint == self.list_paths()[0]:
            self._copy_checkpoint(checkpoint)
        obsolete = [path for path in self.list_archives() if path.name < checkpoint.name]
        for path in obsolete:
            path.unlink()
        for parent in {path.parent for path in obsolete}:
            sync_directory(parent)

    @property
    def _recovery_hint(self) -> str:
        return (
            f"Check --dir; restore a backup; copy the newest intact file of {self.directory / 'snapshots'} to "
            f"{self.checkpoint_directory}; or start an empty network with `hinstream rebuild`"
        )

    def _copy_checkpoint(self, checkpoint: Path) -> None:
        # A hard link would share any damage.
        with checkpoint.open("rb") as source, replace_atomically(self._get_next_path()) as copy:
            shutil.copyfileobj(source, copy)

    def _delete_obsolete(self) -> None:
        for obsolete in self.list_paths()[_CHECKPOINT_COUNT:]:
            delete_archive(self.directory, obsolete)

    def _get_next_path(self) -> Path:
        # A snapshot can outlive its checkpoint, and its name must not be reused.
        last_number = max((int(path.stem) for path in self.list_archives()), default=0)
        return self.checkpoint_directory / f"{last_number + 1:012d}.hin"

    def _quarantine_damaged(self) -> None:
        while self._damaged:
            path = self._damaged.pop()
            snapshot = self.directory / "snapshots" / path.name
            if snapshot.exists() and snapshot.samefile(path):
                snapshot.unlink()
            log.warning("Moved the damaged %s to %s.", path, quarantine_file(self.directory, path))


def _read_settings(path: Path) -> Any | None:
    """Return the stored form of a checkpoint's settings without reading its arrays, or `None` if it is damaged."""
    try:
        return Archive(path, verify=False).description["fields"]["settings"]
    except DamagedFileError, LookupError, TypeError:
        return None
