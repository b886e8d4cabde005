"""Runs an engine durably on a directory, and commits its windows to the sinks."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ...state.storage.atomic_files import translate_write_errors
from ...stream import View, Window
from ...stream.inputs.dataframes import MappingChoice
from ...stream.inputs.file_inputs import FileInputs
from ...stream.log.input_log import InputLog
from ...stream.model.checkpoints import CheckpointStore
from ...stream.sources.base import Source, SourceFactory
from ...stream.sources.input_log import LogSourceFactory, get_log_position
from ..feeds.file_sink import FileSink
from ..feeds.sink import Sink, SinkState
from .checkpointer import Checkpointer
from .erasure import ErasureScrubber, make_erase_events
from .file_journal import FileJournal
from .maintenance import lock_directory
from .recovery import Recovery, open_sink, restore_engine

CHECKPOINT_SECONDS = 60.0
# During a backlog, the windows that close within this time share one commit.
_COMMIT_SECONDS = 0.1


class Pipeline:
    """Runs an `Engine` on `directory` with exactly-once processing. Use it in a `with` block, from one thread.

    Creating it locks the directory and recovers from any crash; it raises `HinstreamError` if either fails. Other
    keyword arguments are settings, and default to those saved in the directory. `sinks` replace the feed files,
    `on_window` is called with each committed window, and `checkpoint_seconds` is the checkpoint interval. `reset`
    archives the directory's network, and starts an empty one that inherits its settings and its feeds.

    Recovery replays input through `source_factories`, and looks in `search_paths` for input files that have moved.
    A missing file is an error, unless `accept_loss` is set.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        *,
        sinks: Sequence[Sink] | None = None,
        source_factories: Sequence[SourceFactory] = (),
        on_window: Callable[[Window], None] = lambda window: None,
        clock: Callable[[], float] = time.time,
        checkpoint_seconds: float = CHECKPOINT_SECONDS,
        reset: bool = False,
        search_paths: Sequence[str | PathLike[str]] = (),
        accept_loss: bool = False,
        **settings: Any,
    ) -> None:
        self.directory = Path(directory)
        self.sinks = [FileSink(self.directory)] if sinks is None else list(sinks)
        self.checkpoints = CheckpointStore(self.directory)
        self._journal = FileJournal(self.directory)
        self._on_window, self._committed_at = on_window, clock()
        self._uncommitted: list[Window] = []
        with translate_write_errors(self.directory), ExitStack() as resources:
            resources.callback(lock_directory(self.directory).release)
            self.engine, mappings = restore_engine(self.checkpoints, clock, reset, settings)
            self.input_log = InputLog(self.directory, get_log_position(self.view.positions))
            resources.callback(self.input_log.close)
            scrubber = ErasureScrubber(self.directory, self.engine, self.sinks, _erase_in_directory)
            self.checkpointer = Checkpointer(
                self.engine, self.checkpoints, self.input_log, self._journal, scrubber, checkpoint_seconds
            )
            resources.callback(self.checkpointer.close)
            network_id = None if reset else self.view.network_id
            sink_states = [open_sink(resources.enter_context(closing(sink)), network_id) for sink in self.sinks]
            marker, needs_reconciliation = sink_states[0] if sink_states else SinkState()
            self.feed_marker_at_open = None if needs_reconciliation else marker
            """The first sink's last marker before recovery, if its feeds were intact."""
            paths = [Path(path) for path in search_paths]
            self._recover(
                Recovery(self.engine, self.input_log, self._journal, source_factories, mappings, paths, accept_loss),
                sink_states,
            )
            self._resources = resources.pop_all()

    @property
    def view(self) -> View:
        """The immutable view of the last closed window."""
        return self.engine.view

    def send(self, data: Any, mapping: MappingChoice = None) -> list[Window]:
        """Process `data` and `mapping` as `Engine.send` does, and return the windows that this has committed.

        The events are in the input log on disk when it returns.
        """
        return self._publish_and_collect(self.engine.process_data(data, mapping, self.input_log))

    def read(self, *files: str | PathLike[str]) -> None:
        """Read `files` (`-` is standard input) from their saved positions to their end, and then `flush`.

        Raises `HinstreamError` if a file cannot be read.
        """
        with closing(self.open_inputs(files)) as inputs:
            self.drain(inputs)

    def read_source(self, factory: SourceFactory) -> None:
        """Read the input of `factory` from its saved positions to its end, and then `flush`.

        Pass `factory` in `source_factories` too, so that recovery can replay that input.
        """
        self.publish(self.engine.close_window())
        factory.apply_settings(self.view.settings)
        self.drain(factory.open_source(dict(self.view.positions), None))

    def flush(self) -> list[Window]:
        """Close the open window, run the classifier until it converges, and return the committed windows."""
        return self._publish_and_collect(self.engine.finish_input())

    def open_inputs(self, files: Iterable[str | PathLike[str]]) -> FileInputs:
        """Close the open window, and return a source for the unread parts of `files`. The caller must close it."""
        self.publish(self.engine.close_window())
        return self.engine.open_files(files, self.input_log)

    def drain(self, source: Source, on_progress: Callable[[], None] = lambda: None) -> None:
        """Process `source` until it is exhausted, calling `on_progress` after each batch, and then `flush`."""
        while not source.is_exhausted:
            self.publish(self.engine.poll_source(source))
            on_progress()
        self.publish(self.engine.finish_input())

    def publish(self, windows: Iterable[Window]) -> None:
        """Commit `windows`, the lazy result of an engine method, to the sinks. This is the only commit sequence.

        Records precede their marker, and a marker precedes any checkpoint that contains its window. Raises
        `HinstreamError` if a write fails.
        """
        clock = self.engine.clock
        with translate_write_errors(self.directory):
            for window in windows:
                self._journal.add_window(window.marker.positions, self.engine.pop_file_progress())
                for sink in self.sinks:
                    sink.write_window(window)
                self._uncommitted.append(window)
                if clock() >= self._committed_at + _COMMIT_SECONDS:
                    self._commit()
            self._commit()

    def checkpoint(self, wait: bool = False) -> None:
        """Save the last closed window on a background thread. Without `wait`, do nothing while a save is running."""
        self.checkpointer.save_view(wait)

    def close(self, finish: bool = True) -> None:
        """Close the open window, take a checkpoint and unlock the directory.

        Without `finish` it only unlocks, and the next start recovers as from a crash.
        """
        with translate_write_errors(self.directory), self._resources:
            if finish:
                self.publish(self.engine.close_window())
                self.checkpoint(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        # After an error the engine may have applied a part of a window, which must not be saved.
        try:
            if error is None:
                self.flush()
        except BaseException:
            self.close(finish=False)
            raise
        self.close(finish=error is None)

    def _publish_and_collect(self, windows: Iterable[Window]) -> list[Window]:
        published: list[Window] = []
        self.publish(published.append(window) or window for window in windows)
        return published

    def _recover(self, recovery: Recovery, sink_states: list[SinkState]) -> None:
        """Publish the corrections of `recovery`, take a checkpoint, and process the rest of the input log."""
        windows = recovery.reconcile_sinks(self.sinks, sink_states)
        self._journal.resume_after(self.view.positions)
        for sink, window in zip(self.sinks, windows, strict=False):
            sink.write_window(window)
        self._uncommitted += windows[:1]
        if recovery.edited_paths:
            # Before any checkpoint, which would hide from the next start that these files must be read.
            self.read(*recovery.edited_paths)
        self._commit()
        self.checkpointer.start()
        self.input_log.create_extent()
        unpublished_input = LogSourceFactory(self.input_log).open_source(self.view.positions, None)
        self.publish(self.engine.consume_source(unpublished_input))
        self.publish(self.engine.close_window())

    def _commit(self) -> None:
        self._journal.commit()
        for sink in self.sinks if self._uncommitted else ():
            sink.commit()
        windows, self._uncommitted, self._committed_at = self._uncommitted, [], self.engine.clock()
        for window in windows:
            self._on_window(window)
        self.checkpointer.save_if_due()


def _erase_in_directory(directory: Path, node_keys: list[str]) -> None:
    with Pipeline(directory, sinks=[]) as pipeline:
        pipeline.send(make_erase_events(node_keys))
