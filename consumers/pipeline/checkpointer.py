"""Schedules a pipeline's checkpoints, and writes them on a background thread."""

import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from ...state.compute.memory import release_unused_memory
from ...state.graph.snapshot_catalog import retain_snapshot
from ...state.storage.atomic_files import translate_write_errors
from ...stream import Engine
from ...stream.files.replay import get_sequence
from ...stream.log.input_log import InputLog
from ...stream.model.checkpoints import CheckpointStore
from ...stream.model.engine_state import EngineState
from ...stream.sources.input_log import get_log_position
from .erasure import ErasureScrubber, is_scrub_pending
from .file_journal import FileJournal


class Checkpointer:
    """Saves the view of `engine` to `store` every `interval_seconds` and on request.

    Any thread may call `request_checkpoint` and read `saved_window` and `saved_at`. Call the other methods on the
    engine's thread, when every closed window is committed.
    """

    def __init__(
        self,
        engine: Engine,
        store: CheckpointStore,
        input_log: InputLog,
        journal: FileJournal,
        scrubber: ErasureScrubber,
        interval_seconds: float,
    ) -> None:
        self._engine, self._store, self._input_log = engine, store, input_log
        self._journal, self._scrubber = journal, scrubber
        self._interval_seconds, self._due_at = interval_seconds, math.inf
        paths, view = store.list_paths(), engine.view
        self.saved_window = view.window
        """The window number of the newest checkpoint."""
        self.saved_at = paths[0].stat().st_mtime if paths else engine.clock()
        is_outdated = engine.is_reconfigured or engine.is_migrated or is_scrub_pending(store.directory)
        self._submitted_view = view if paths and not is_outdated else None
        self._saved_positions = view.positions
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._pending_save: Future[None] | None = None
        self._requests: list[tuple[int, Future[int | None]]] = []
        self._requests_lock, self._is_closed = threading.Lock(), False

    def start(self) -> None:
        """Save the recovered state and enable periodic checkpoints, which would capture an incomplete recovery."""
        self._due_at = self._engine.clock() + self._interval_seconds
        self.save_view(wait=True)
        self._store.propagate_settings()

    def request_checkpoint(self, window: int) -> Future[int | None]:
        """Request a checkpoint of `window` or a later window. The next commit starts it, unless one exists.

        The future cannot be cancelled. Its result is that checkpoint's window, or `None` if the pipeline closes first.
        """
        future = Future[int | None]()
        future.set_running_or_notify_cancel()
        with self._requests_lock:
            self._requests.append((window, future))
        self._resolve_requests()
        return future

    def save_if_due(self) -> None:
        """Start a checkpoint if one is requested, or if the interval has elapsed."""
        if self._requests or self._engine.clock() >= self._due_at:
            self.save_view()

    def save_view(self, wait: bool = False) -> None:
        """Save the engine's view if it has changed. Without `wait`, do nothing while another save is running.

        The error of a failed background save is raised by the next call.
        """
        with translate_write_errors(self._store.directory):
            if self._pending_save is not None and (wait or self._pending_save.done()):
                self._join_pending_save()
            if self._pending_save is None and self._submitted_view is not (view := self._engine.view):
                self._scrubber.prepare_checkpoint()
                self._submitted_view, self._due_at = view, self._engine.clock() + self._interval_seconds
                self._pending_save = self._executor.submit(self._write_checkpoint, view.state)
                if wait:
                    self._join_pending_save()

    def close(self) -> None:
        """Wait for a running save, and resolve all remaining requests."""
        self._executor.shutdown()
        self._is_closed = True
        self._resolve_requests()

    def _join_pending_save(self) -> None:
        pending_save, self._pending_save = self._pending_save, None
        assert pending_save is not None
        pending_save.result()

    def _write_checkpoint(self, state: EngineState) -> None:
        path, settings = self._store.save_checkpoint(state), state.settings
        self._scrubber.finish_checkpoint(self._store, path, state, self._input_log)
        retain_snapshot(self._store.directory, path, settings.keep_snapshots, settings.keep_snapshot_days)
        self.saved_window, self.saved_at = state.window, self._engine.clock()
        self._resolve_requests()
        # Trim only up to the previous checkpoint, to which recovery falls back if this one is damaged.
        self._input_log.trim_entries(get_log_position(self._saved_positions))
        self._journal.trim_steps(get_sequence(self._saved_positions))
        self._saved_positions = state.positions
        release_unused_memory()

    def _resolve_requests(self) -> None:
        with self._requests_lock:
            saved_window, requests = self.saved_window, self._requests
            self._requests = [] if self._is_closed else [request for request in requests if request[0] > saved_window]
            resolved = [request for request in requests if request not in self._requests]
        for window, future in resolved:
            future.set_result(saved_window if window <= saved_window else None)
