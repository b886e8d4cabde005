"""Restores an engine from its checkpoint, replays it up to the last marker, and reconciles the sinks with it."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ...state import HinstreamError
from ...state.time.timestamps import format_time
from ...stream import Engine, Window
from ...stream.files.content import get_display_name
from ...stream.files.index import decode_path
from ...stream.files.replay import JournalStep, is_edited
from ...stream.log.input_log import InputLog
from ...stream.mapping.selection import Mappings
from ...stream.model.checkpoints import CheckpointStore
from ...stream.model.file_catalog import FileEntry
from ...stream.sources.base import Positions, SourceFactory
from ...stream.sources.input_log import LogSourceFactory
from ..feeds.reconciliation import compute_class_differences, compute_similar_differences
from ..feeds.sink import Sink, SinkState
from .file_journal import FileJournal
from .maintenance import archive_network

_MAX_NAMES_SHOWN = 5

log = logging.getLogger(__name__)


def restore_engine(
    store: CheckpointStore, clock: Callable[[], float], reset: bool, settings: dict[str, Any]
) -> tuple[Engine, Mappings]:
    """Return an engine with `settings` on the newest checkpoint of `store`, and the mappings of that checkpoint.

    With `reset`, archive that network, and return an empty engine that inherits its settings and erasures.
    """
    archived = archive_network(store.directory) if reset else None
    settings = msgspec.to_builtins(archived.settings) | settings if archived else settings
    restored = store.load_for_writing(reset)
    mappings = restored.settings.mapping if restored else {}
    engine = Engine(clock=clock, restored=restored, defer_retention=True, **settings)
    if archived:
        engine.inherit_erasures(archived.network.erasures)
    return engine, mappings


def open_sink(sink: Sink, network_id: str | None) -> SinkState:
    """Open `sink` for the network `network_id`, or with `None` for a new network that takes over its feeds."""
    state = sink.open(network_id)
    if network_id is None and state.marker:
        # Only the window numbers continue from the previous network.
        return state._replace(marker=replace(state.marker, start=None, end=None, positions={}))
    return state


@dataclass
class Recovery:
    """The recovery of `engine` at one start. `mappings` are the checkpoint's, with which the files were read."""

    engine: Engine
    input_log: InputLog
    journal: FileJournal
    source_factories: Sequence[SourceFactory]
    mappings: Mappings
    search_paths: Sequence[Path]
    accept_loss: bool
    edited_paths: list[Path] = field(default_factory=list)
    """Files that were edited since they were read. The caller must read them before it takes a checkpoint."""

    def reconcile_sinks(self, sinks: Sequence[Sink], sink_states: Sequence[SinkState]) -> list[Window]:
        """Replay up to the newest marker of `sink_states`. Return a correcting window for each of `sinks`, or none.

        Raises `HinstreamError` if published input cannot be read again, unless `accept_loss` is set.
        """
        engine, restored_marker, network_id = self.engine, self.engine.view.marker, self.engine.view.network_id
        if not engine.is_reconfigured and all(state == SinkState(restored_marker) for state in sink_states):
            return []
        markers = filter(None, [restored_marker, *(state.marker for state in sink_states)])
        newest = max(markers, key=lambda marker: marker.window, default=None)
        if newest is not None and newest is not restored_marker and newest.network == network_id:
            log.info("catching up from window %d to window %d", engine.view.window, newest.window)
            self._replay_input(newest.positions)
        engine.apply_deferred_retention()
        deque(engine.finish_input(), maxlen=0)
        # If no sink receives these changes, the marker must differ from every sink's, so that a later start reconciles.
        engine.adopt_marker(newest if sinks else newest and replace(newest, closed=format_time(engine.read_clock())))
        differences = []
        for sink in sinks:
            classes, published_confidence = compute_class_differences(sink, engine.view)
            differences.append((classes, compute_similar_differences(sink, engine.view)))
            engine.record_published_confidence(published_confidence)
        needs_window = (
            any(len(table) for tables in differences for table in tables)
            or any(state != SinkState(newest) for state in sink_states)
            or (newest is not None and newest.network != network_id)
            or engine.has_unreported_counts()
        )
        marker = engine.create_marker() if needs_window else None
        engine.refresh_view()
        return [Window(marker, *tables) for tables in differences] if marker else []

    def _replay_input(self, stop: Positions) -> None:
        files = self.engine.create_file_factory(self.input_log, self._load_steps, self.mappings, self.search_paths)
        self.engine.replay_input([files], stop)
        self._report_unreadable(files.unreadable_entries)
        self.engine.replay_input([LogSourceFactory(self.input_log), *self.source_factories], stop)

    def _load_steps(self, start: int, stop: int) -> list[JournalStep]:
        try:
            return self.journal.load_steps(start, stop)
        except HinstreamError as error:
            self._report_loss(str(error), "Accept the loss and read the same files again")
            return []

    def _report_unreadable(self, entries: list[FileEntry]) -> None:
        names = []
        for entry in entries:
            if is_edited(entry, self.mappings):
                self.edited_paths.append(decode_path(entry.path))
            else:
                names.append(get_display_name(decode_path(entry.path)))
        if names:
            suffix = f" and {len(names) - _MAX_NAMES_SHOWN:,} more" if len(names) > _MAX_NAMES_SHOWN else ""
            cause = f"the content that was read from {', '.join(names[:_MAX_NAMES_SHOWN])}{suffix} is missing"
            self._report_loss(cause, "Restore it, or pass its new path to `hinstream run`")

    def _report_loss(self, cause: str, remedy: str) -> None:
        problem = f"published events that are in no checkpoint cannot be read again: {cause}"
        if not self.accept_loss:
            raise HinstreamError(f"{problem}. {remedy}; `hinstream run --accept-loss` continues without those events")
        log.warning("%s. Continuing without those events", problem)
