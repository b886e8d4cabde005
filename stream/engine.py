"""The synchronous engine behind files, HTTP, Kafka and Python: it consumes batches and yields closed windows."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..state.compute.memory import release_unused_memory
from ..state.graph.erasures import ErasedNodeSet
from ..state.time.duration import SECOND
from .events.batch import EventBatch
from .files.migration import migrate_file_positions
from .files.replay import FileSourceFactory, StepLoader
from .inputs.dataframes import MappingChoice
from .inputs.file_inputs import FileInputs
from .inputs.python_input import PythonInput
from .log.input_log import InputLog
from .mapping.selection import Mappings
from .model.engine_state import EngineState, MiningResults
from .model.erasure import redact_rejections
from .model.expiry_guard import check_retention_change
from .model.file_catalog import FileEntry
from .model.results import CLASSES_SCHEMA, SIMILAR_SCHEMA, Marker, Window, concatenate_tables
from .model.settings import Settings
from .model.windows import OpenWindow
from .queries.view import View
from .sources.base import Positions, Source, SourceFactory
from .sources.merge import MergedSource
from .window_trigger import TriggerAction, WindowTrigger

# A large window is applied in chunks of about this many events, which bounds the memory for buffered events.
_APPLY_CHUNK_SIZE = 1 << 17
# A window also closes at this many rejections, because each occupies up to 4 KiB until it is published.
_MAX_REJECTIONS = 1 << 16


class Engine:
    """Maintains a network, its predicted classes and its PathSim peers incrementally, in memory.

    Keyword arguments are the settings of `docs/settings.md`; an invalid one raises `UsageError`. `clock` returns
    seconds since 1970. `restored` is a checkpoint's state, and `yes` confirms a `retain` that expires most of it.
    One thread drives the engine, and any thread may read `view`. `Pipeline` adds feeds, checkpoints and recovery.

    >>> engine = Engine(similar=["author-paper-author"])
    >>> writes = [("a", 1), ("b", 1), ("b", 2)]
    >>> engine.send({"kind": "edge", "rel": "writes", "src": f"author:{a}", "dst": f"paper:{p}"} for a, p in writes)
    []
    >>> engine.flush()
    [<Window 1: 3 events, 0 classes, 2 lists, 0 rejected>]
    >>> engine.view.similar("author:a", "author-paper-author").to_pylist()
    [{'node': 'author:b', 'name': None, 'score': 0.6666666865348816}]
    """

    def __init__(
        self,
        *,
        clock: Callable[[], float] = time.time,
        restored: EngineState | None = None,
        yes: bool = False,
        defer_retention: bool = False,
        **settings: Any,
    ) -> None:
        self.clock = clock
        self.state = state = restored or EngineState(Settings().replace_values(**settings))
        """The mutable state. Only this package modifies it."""
        requested = state.settings.replace_values(**settings)
        self.is_migrated = migrate_file_positions(state)
        """`restored` had the file positions of format 1, so it should be checkpointed again."""
        self.is_reconfigured = (
            requested != state.settings or requested.build_tokenizer() != state.network.words.tokenizer
        )
        """`restored` had other settings, so its results may have changed without any window publishing that."""
        self.erased_nodes: list[str] = []
        """The keys of the nodes erased since `clear_erased_nodes`, which the caller must remove from its files."""
        self._window_duration, self._trigger = requested.parse_window_duration(), WindowTrigger(requested, clock)
        self._setting_checksums = requested.compute_checksums()
        self._open_window: OpenWindow | None = None
        self._results = MiningResults(clock)
        self._python_input = PythonInput()
        self._is_expiry_confirmed, self._deferred_settings = yes, None
        if self.is_reconfigured:
            self._check_retention(requested)
            if defer_retention and requested.build_retention() != (stored := state.settings).build_retention():
                self._deferred_settings = requested
                requested = replace(requested, retain=stored.retain, remember_deletes=stored.remember_deletes)
            state.apply_settings(requested)
        if self.is_reconfigured or restored is None:
            self._mine_without_publishing()
        self.view = View(state.freeze())
        """An immutable view of the last closed window."""

    @property
    def positions(self) -> Positions:
        """The position of each input after the events applied so far, which may be ahead of `view.positions`."""
        return dict(self.state.positions)

    @property
    def is_converged(self) -> bool:
        """Whether a window without events would change no result."""
        return self.state.is_converged

    def send(self, data: Any, mapping: MappingChoice = None) -> list[Window]:
        """Process `data`: events (dicts or JSON lines), a pandas, Polars or Arrow table, or a NetworkX graph.

        `mapping` is a mapping or its name; with it, dicts are records. Returns the windows that closed. An invalid
        event raises nothing, and is listed in its window's `rejections`.
        """
        return list(self.process_data(data, mapping))

    def read(self, *files: str | PathLike[str]) -> Iterator[Window]:
        """Read `files` from this engine's position in each to the end, flush, and yield each window that closes.

        Nothing is read until the result is iterated. Raises `HinstreamError` for a file that cannot be read.
        """
        with closing(self.open_files(files)) as inputs:
            yield from self.consume_source(inputs)
        yield from self.finish_input()
        release_unused_memory()

    def flush(self) -> list[Window]:
        """Close the open window, update the classifiers until they converge, and return the resulting windows."""
        return list(self.finish_input())

    def tick(self, has_backlog: bool = False) -> Iterator[Window]:
        """Yield the open window if `max_wait` has passed, or mine its events early if it soon will have.

        With no open window, run one update towards convergence. `has_backlog` states that more input is ready.
        """
        if (window := self._open_window) is None:
            if not has_backlog and not self.is_converged:
                yield from self._emit_window(None)
        elif (action := self._trigger.select_action(window, has_backlog)) is TriggerAction.CLOSE:
            yield from self.close_window()
        elif action is TriggerAction.UPDATE_EARLY:
            self._update_early(window)

    # Input. Each generator must be iterated to its end.

    def process_data(
        self, data: Any, mapping: MappingChoice = None, input_log: InputLog | None = None
    ) -> Iterator[Window]:
        """Like `send`, but yield the windows, and append each batch to `input_log` before processing it."""
        mappings = self.state.settings.mapping
        for batch in self._python_input.iter_batches(data, mapping, mappings, self.read_clock(), input_log):
            yield from self.process_batch(batch)
            # The caller has no timer, so an overdue window must close here.
            if self._open_window is not None:
                yield from self.tick()

    def process_batch(self, batch: EventBatch) -> Iterator[Window]:
        """Add `batch` to the open window, and yield each window that its event times close."""
        event_clock, now, duration = self.state.event_clock, self.read_clock(), self._window_duration
        for chunk, event_time in event_clock.split_batch(batch, now, duration):
            if self._open_window and not self._open_window.contains_time(event_time, duration):
                yield from self.close_window()
            window = self._open_window = self._open_window or self._create_window(chunk)
            window.add_chunk(chunk, event_clock.window_time, event_time, duration)
            event_clock.advance_time(chunk, event_time, now, duration)
            if window.pending_count >= _APPLY_CHUNK_SIZE:
                self._apply_pending(window)
            if len(window.rejections) >= _MAX_REJECTIONS:
                yield from self.close_window()

    def poll_source(self, source: Source) -> Iterator[Window]:
        """Process at most one batch of `source`, then `tick`."""
        if batch := source.read_batch():
            yield from self.process_batch(batch)
        if not source.is_exhausted:
            yield from self.tick(has_backlog=batch is not None and source.has_backlog)

    def consume_source(self, source: Source) -> Iterator[Window]:
        """Poll `source` until it is exhausted."""
        while not source.is_exhausted:
            yield from self.poll_source(source)

    def close_window(self) -> Iterator[Window]:
        """Close and yield the open window, if there is one."""
        if window := self._open_window:
            self._open_window = None
            yield from self._emit_window(window)

    def finish_input(self) -> Iterator[Window]:
        """Like `flush`, but yield the windows."""
        yield from self.close_window()
        while not self.is_converged:
            yield from self._emit_window(None)

    def open_files(self, files: Iterable[str | PathLike[str]], input_log: InputLog | None = None) -> FileInputs:
        """Return a source for the unread parts of `files`. Pipes among them are appended to `input_log`."""
        if self._open_window:
            self._apply_pending(self._open_window)
        inputs = FileInputs(files, self.state, self.read_clock, input_log, self.state.settings.mapping)
        if inputs.has_relocated_files and self._open_window is None:
            self.refresh_view()
        return inputs

    def get_tick_timeout(self) -> float | None:
        """Return the seconds until `tick` has work, or `None` if it has none until the next event."""
        if self._open_window is None:
            return None if self.is_converged else 0.0
        return self._trigger.get_timeout(self._open_window)

    def read_clock(self) -> int:
        """Return the time of `clock` in microseconds, the unit of event time."""
        return int(self.clock() * SECOND)

    # Recovery and replication. All but `advance_positions` and `pop_file_progress` require that no window is open.

    def replay_input(self, factories: Iterable[SourceFactory], stop: Positions) -> None:
        """Process the events of `factories` up to `stop`, merged by event time, and discard the windows."""
        start, sources = self.positions, []
        changed_keys = [key for key, position in stop.items() if position != start.get(key)]
        for factory in factories:
            if any(key.startswith(factory.key_prefix) for key in changed_keys):
                factory.apply_settings(self.state.settings)
                sources.append(factory.open_source(start, stop))
        deque(self.consume_source(MergedSource(sources)), maxlen=0)
        self._close_without_publishing()

    def create_file_factory(
        self, input_log: InputLog, load_steps: StepLoader, mappings: Mappings, search_paths: Sequence[Path] = ()
    ) -> FileSourceFactory:
        """Return the factory that replays the file reads of `load_steps` into this engine."""
        return FileSourceFactory(
            self.state, self._close_without_publishing, self.read_clock(), input_log, load_steps, mappings, search_paths
        )

    def apply_deferred_retention(self) -> None:
        """Apply the `retain` that `defer_retention` postponed so that a replay expires the same entries as before."""
        if settings := self._deferred_settings:
            self._check_retention(settings)
            self.state.apply_settings(settings)
            self._deferred_settings = None
            self._mine_without_publishing()

    def advance_positions(self, positions: Positions) -> None:
        """Move inputs to `positions` without processing an event. The next view and marker contain them."""
        self.state.positions.update(positions)

    def reset_positions(self, positions: Positions) -> None:
        """Replace all positions by `positions`."""
        self.state.positions = dict(positions)

    def adopt_marker(self, marker: Marker | None, network_id: str | None = None) -> None:
        """Continue the window numbers from `marker`, take `network_id` if one is given, and refresh the view."""
        self.state.marker, self.state.id = marker, network_id or self.state.id
        self.refresh_view()

    def create_marker(self) -> Marker:
        """Return the marker of a new window without events, which becomes the last window."""
        return self.state.create_marker(None, self.read_clock(), self._setting_checksums)

    def record_published_confidence(self, confidence_by_node: Mapping[str, float]) -> None:
        """Measure later changes of confidence from `confidence_by_node`, or for other nodes from the current value."""
        self.state.record_published_confidence(confidence_by_node)

    def inherit_erasures(self, erasures: ErasedNodeSet) -> None:
        """Block the nodes in the `erasures` of an earlier network. Call it before the first event."""
        self.state.network.erasures = erasures
        self.refresh_view()

    def clear_erased_nodes(self) -> None:
        """Empty `erased_nodes`, after the caller has removed them from its files."""
        self.erased_nodes.clear()

    def pop_file_progress(self) -> dict[int, FileEntry]:
        """Return, by slot, the file catalog entries that have advanced since the last call."""
        return self.state.files.pop_progress()

    def has_unreported_counts(self) -> bool:
        """Return whether a counter has changed since the last marker, as `expired` does when `retain` is lowered."""
        return any(self.state.totals[name] != total for name, total in self.state.network.counters.items())

    def count_entries(self) -> dict[str, int]:
        """Return the network's numbers of `nodes`, `edges`, `texts` and `labels`."""
        return self.state.network.count_entries()

    def refresh_view(self) -> None:
        """Replace `view` by a view of the current state."""
        self.view = View(self.state.freeze())

    def _check_retention(self, settings: Settings) -> None:
        if not self._is_expiry_confirmed:
            check_retention_change(self.state.network, settings.build_retention(), self.state.event_clock.time)

    def _mine_without_publishing(self) -> None:
        self.state.update_miners(results := MiningResults(self.clock), is_closing=True)
        self.state.close_window(results)

    def _close_without_publishing(self) -> None:
        deque(self.close_window(), maxlen=0)

    def _create_window(self, first_chunk: EventBatch) -> OpenWindow:
        now, origin = self.clock(), first_chunk.origins[first_chunk.origin_indices[0]]
        return OpenWindow(now, min(origin.received_at or now, now))

    def _apply_pending(self, window: OpenWindow) -> None:
        if window.pending_batches:
            self.state.apply_pending(window, self._results)

    def _update_early(self, window: OpenWindow) -> None:
        window.early_update_count += 1
        self._apply_pending(window)
        self._update_miners(window, is_closing=False)

    def _update_miners(self, window: OpenWindow | None, is_closing: bool) -> None:
        start_time = self.clock()
        self.state.update_miners(self._results, is_closing)
        if window:
            window.mining_seconds += self.clock() - start_time

    def _emit_window(self, window: OpenWindow | None) -> Iterator[Window]:
        """Compute and yield the changes of `window`. `None` is a window without events, which is skipped if empty."""
        if window:
            self._apply_pending(window)
        state, start_time = self.state, self.clock()
        state.event_clock.advance_expiry(state.network)
        self._update_miners(window, is_closing=True)
        results, self._results = self._results, MiningResults(self.clock)
        state.close_window(results)
        marker = None
        if window:
            window.rejections = redact_rejections(state.network, window.rejections)
            self.erased_nodes += window.erased_nodes
        if window or results.classes or results.similar:
            marker = state.create_marker(window, self.read_clock(), self._setting_checksums)
        self.refresh_view()
        if window and window.applied_count >= _APPLY_CHUNK_SIZE:
            release_unused_memory()
        if marker is not None:
            yield Window(
                marker,
                concatenate_tables(CLASSES_SCHEMA, results.classes),
                concatenate_tables(SIMILAR_SCHEMA, results.similar),
                window.rejections if window else (),
                (window or OpenWindow(0, 0)).get_event_counts(),
                results.prediction_counts,
                results.stage_seconds,
                window.received_at if window else None,
            )
        # Measured after the yield, so that it includes the caller's publishing.
        self._trigger.record_close(window, self.clock() - start_time)
