"""Records the position in each input file per window, for recovery. A marker has only a sequence number."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from ...state import HinstreamError
from ...state.storage.atomic_files import make_private_directory, read_checked_json, sync_directory, write_checked_json
from ...stream.events.batch import Position
from ...stream.files.replay import JournalStep, get_sequence
from ...stream.model.file_catalog import FileEntry
from ...stream.sources.input_log import get_log_position

JOURNAL_DIRECTORY = "file-journal"


class FileJournal:
    """The journal of `directory`: one checksummed file per commit, named by its first and last sequence number."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory / JOURNAL_DIRECTORY
        self._positions: Mapping[str, Position] = {}
        self._uncommitted: list[JournalStep] = []

    def resume_after(self, positions: Mapping[str, Position]) -> None:
        """Continue after `positions`, and delete the files of later windows, which were never published."""
        self._positions, sequence = dict(positions), get_sequence(positions)
        if unpublished := [path for first, _, path in self._list_files() if first > sequence]:
            for path in unpublished:
                path.unlink()
            sync_directory(self.directory)

    def add_window(self, positions: Mapping[str, Position], entries: dict[int, FileEntry]) -> None:
        """Buffer a step for a window that ends at `positions` and has changed the catalog `entries`."""
        if entries:
            sequences = get_sequence(self._positions), get_sequence(positions)
            log_positions = get_log_position(self._positions), get_log_position(positions)
            self._uncommitted.append(JournalStep(*sequences, *log_positions, entries))
        self._positions = positions

    def commit(self) -> None:
        """Make the added windows durable. Call it before their markers are committed."""
        if steps := self._uncommitted:
            if not self.directory.exists():
                make_private_directory(self.directory)
                sync_directory(self.directory.parent)
            write_checked_json(self.directory / f"{steps[0].sequence:012d}-{steps[-1].sequence:012d}.json", steps)
            self._uncommitted = []

    def load_steps(self, start: int, stop: int) -> list[JournalStep]:
        """Return the steps from the sequence number `start` to `stop`. Raises `HinstreamError` if one is lost."""
        steps_by_sequence: dict[int, JournalStep] = {}
        for first, last, path in self._list_files():
            if last > start and first <= stop:
                stored = msgspec.convert(read_checked_json(path), list[JournalStep], str_keys=True)
                steps_by_sequence |= {step.sequence: step for step in stored}
        steps = []
        while stop > start:
            if stop not in steps_by_sequence:
                raise HinstreamError(f"{self.directory} lacks step {stop}, which records what was read from files")
            steps.append(steps_by_sequence[stop])
            stop = steps[-1].previous_sequence
        return steps[::-1]

    def trim_steps(self, sequence: int) -> None:
        """Delete the files that end at or before `sequence`."""
        for _, last, path in self._list_files():
            if last <= sequence:
                path.unlink(missing_ok=True)

    def _list_files(self) -> list[tuple[int, int, Path]]:
        paths = sorted(self.directory.glob(f"{'[0-9]' * 12}-{'[0-9]' * 12}.json"))
        return [(int(path.name[:12]), int(path.name[13:25]), path) for path in paths]
