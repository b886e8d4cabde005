"""The files and pipes of one run, as one source."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path

from ..files.index import MAX_OPEN_FILES, open_reader
from ..files.merge import arrange_sources
from ..files.plan import FilePlanner
from ..files.reader import FileReader
from ..log.input_log import InputLog
from ..mapping.selection import Mappings
from ..model.engine_state import EngineState
from ..sources.merge import MergedSource
from ..sources.prefetch import PrefetchingSource
from .pipes import PipeSource, is_pipe


class FileInputs(MergedSource):
    """Reads `files` from their positions in `state`, or without it from their start. Pipes go to `input_log`.

    The constructor opens every file, so that a wrong name or header raises `HinstreamError` before any change.
    """

    def __init__(
        self,
        files: Iterable[str | PathLike[str]],
        state: EngineState | None,
        read_clock: Callable[[], int],
        input_log: InputLog | None = None,
        mappings: Mappings | None = None,
    ) -> None:
        paths, mappings = {Path(file).resolve(): Path(file) for file in files}.values(), mappings or {}
        self.files: dict[Path, FileReader] = {}
        self._prefetcher: PrefetchingSource | None = None
        self._pipes: list[PipeSource] = []
        pipe_paths, before_pipe, after_pipe = [], [], []
        try:
            for path in paths:
                if is_pipe(path):
                    pipe_paths.append(path)
                else:
                    self.files[path] = open_reader(path, mappings, keep_open=len(paths) <= MAX_OPEN_FILES)
                    (after_pipe if pipe_paths else before_pipe).append(self.files[path])
            # The clock is read after the files' sizes, so no event that is read was written later.
            planner = FilePlanner(state, mappings, read_clock())
            sources = planner.plan_sources(before_pipe, after_pipe)
        except BaseException:
            self.close()
            raise
        self.has_relocated_files = bool(planner.relocated)
        self.size = None if pipe_paths else sum(file.size for file in self.files.values())
        """The files' bytes on disk; `None` with a pipe among them."""
        self._unfinished, self._finished_bytes = list(reversed(self.files.values())), 0
        self._pipes = [PipeSource(path, read_clock, input_log, mappings) for path in pipe_paths]
        merged = arrange_sources(sources, self._pipes)
        if not pipe_paths and not any(file.mapper for file in self.files.values()):
            self._prefetcher = PrefetchingSource(merged[0])
        super().__init__([self._prefetcher] if self._prefetcher else merged)

    @property
    def bytes_read(self) -> int:
        """The progress towards `size`. It visits a bounded number of files, so it may lag in a run of many."""
        while self._unfinished and self._unfinished[-1].is_exhausted:
            self._finished_bytes += self._unfinished.pop().size
        return self._finished_bytes + sum(file.bytes_read for file in self._unfinished[-MAX_OPEN_FILES:])

    def close(self) -> None:
        """Stop prefetching, and close all files and pipes."""
        if self._prefetcher is not None:
            self._prefetcher.close()
        for source in *self.files.values(), *self._pipes:
            source.close()
