"""The contents of a checkpoint: the network, the miners' state, and the input positions."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...mining.classification.learned import LearnedClassifier
from ...mining.classification.prediction_store import PredictionStore
from ...mining.classification.sampled import SampledClassifier
from ...mining.similarity import LivePathSim
from ...state import MetaPath, Network, NetworkChanges, UsageError
from ...state.compute.memory import release_unused_memory
from ...state.compute.thread_pool import run_in_parallel
from ...state.graph.updates import EventKind
from ...state.metapaths.metapath import is_initials
from ...state.records.erasure import drop_deleted_assertions
from ...state.records.record_versions import RecordVersions
from ...state.storage.serialization import Stored
from ...state.time.timestamps import format_time
from ..events.batch import EventOrigin, Position
from .erasure import apply_erasures
from .event_clock import EventClock
from .file_catalog import FILES_KEY, FileCatalog
from .live_paths import PathSupervisor
from .results import CLASSES_SCHEMA, Marker, build_classes_table, build_tombstones
from .settings import LivePath, Settings
from .windows import OpenWindow

# For these numbers of changes, paths and classifiers are updated on two threads. With fewer, the threads would only
# contend for the GIL; with more, their peak memory would add up.
_PARALLEL_CHANGE_COUNTS = range(200, 100_000)
_LONG_STAGE_SECONDS = 0.5
_MAX_UNKNOWN_FIELDS = 100


@dataclass
class MiningResults:
    """The changed classes and peer lists of one window, with its statistics."""

    clock: Callable[[], float]
    classes: list[pa.Table] = field(default_factory=list)
    similar: list[pa.Table] = field(default_factory=list)
    prediction_counts: dict[str, tuple[int, int]] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Add the duration of the block to `stage_seconds[name]`."""
        start_time = self.clock()
        yield
        self.stage_seconds[name] = self.stage_seconds.get(name, 0) + (elapsed_seconds := self.clock() - start_time)
        if elapsed_seconds > _LONG_STAGE_SECONDS:
            release_unused_memory()


class EngineState(Stored):
    """The root of all state that views and checkpoints cover. Its miners are the classifiers and the live paths."""

    STORED_NAME = "engine_state"
    STORED_FIELDS = (
        "id",
        "settings",
        "network",
        "records",
        ("boards", "prediction_stores"),
        "paths",
        ("initials", "expanded_initials"),
        "event_clock",
        "positions",
        "files",
        "marker",
        "totals",
        "unknown_fields",
        "suspended_paths",
    )

    def __init__(self, settings: Settings) -> None:
        self.id = uuid.uuid4().hex
        self.settings = settings
        self.network = Network(settings.build_retention(), settings.build_tokenizer())
        self.records = RecordVersions(settings.build_retention())
        self.prediction_stores: dict[str, PredictionStore] = {}
        self.paths: dict[str, LivePathSim] = {}
        self.expanded_initials: dict[str, str] = {}
        """The full path of each live path that was configured as initials."""
        self.event_clock = EventClock()
        self.positions: dict[str, Position] = {}
        self.files = FileCatalog()
        self.marker: Marker | None = None
        """The marker of the last window."""
        self.totals = {"events": 0, "late": 0, "rejected": 0, **self.network.counters}
        self.unknown_fields: dict[str, int] = {}
        self.suspended_paths: dict[str, str] = {}
        """The reason for the suspension of each suspended live path."""

    @property
    def window(self) -> int:
        """The number of the last window, or 0."""
        return self.marker.window if self.marker else 0

    @property
    def is_converged(self) -> bool:
        """Whether a window without events would change nothing."""
        are_classifiers_converged = all(store.classifier.is_converged for store in self.prediction_stores.values())
        return are_classifiers_converged and not self._supervisor.has_pending_work(self)

    @cached_property
    def _supervisor(self) -> PathSupervisor:
        return PathSupervisor()

    def apply_settings(self, settings: Settings) -> None:
        """Drop the miners that `settings` do not configure. The next `update_miners` starts the new ones."""
        previous, self.settings = self.settings, settings
        self.network.configure(settings.build_retention(), settings.build_tokenizer())
        self.records.set_retention(settings.build_retention())
        is_same_method = all(
            getattr(previous, name) == getattr(settings, name) for name in ("method", "sampled", "seed")
        )
        self.prediction_stores = {
            name: store
            for name, store in self.prediction_stores.items()
            if is_same_method and name in settings.classify
        }
        for store in self.prediction_stores.values():
            store.min_confidence = settings.min_confidence
        requested = self._resolve_configured_paths()
        self.paths = {
            name: live_path
            for name, live_path in self.paths.items()
            if requested.get(name) == live_path.counts.path and live_path.top_k == settings.top_k
        }
        self.suspended_paths = {name: reason for name, reason in self.suspended_paths.items() if name in requested}
        self._supervisor = PathSupervisor()

    def apply_pending(self, window: OpenWindow, results: MiningResults) -> None:
        """Apply the buffered events of `window` to the network, count them in it, and advance `positions`."""
        batch, network, records = window.pop_pending(), self.network, self.records
        with results.time_stage("network"):
            if batch.events.is_from_file.any():
                self.positions[FILES_KEY] = self.files.record_progress(network, records, batch)
            events, erased_nodes = apply_erasures(network, records, self.settings.mapping, batch.events)
            reason_by_row = dict(records.apply(network, events))
            drop_deleted_assertions(network, records, events)
        window.erased_nodes += erased_nodes
        rejected_rows = sorted([*batch.rejected_indices, *reason_by_row])
        window.rejections += [batch.make_rejection(row, reason_by_row.get(row)) for row in rejected_rows]
        window.count_by_kind += np.bincount(np.delete(batch.events.kind, list(reason_by_row)), minlength=len(EventKind))
        for origin, first_row, last_row in batch.iter_origin_ranges():
            if origin.position_key is not None:
                self.positions[origin.position_key] = origin.get_position_after(last_row)
            self._count_unknown_fields(origin, first_row, last_row)

    def update_miners(self, results: MiningResults, is_closing: bool) -> None:
        """Update the classes and peer lists for the events applied so far, and record the durations in `results`.

        Entries expire and paths start only if `is_closing`, so that early updates do not change a window's outcome.
        """
        network = self.network
        with results.time_stage("network"):
            changes = network.close_window(self.event_clock.time) if is_closing else network.collect_changes()
            if is_closing:
                self.records.close_window(network, self.event_clock.time)
        paths = (
            self._resolve_configured_paths()
            if is_closing
            else {name: live_path.counts.path for name, live_path in self.paths.items()}
        )
        self._supervisor.observe_changes(network, changes)
        miners = [
            partial(self._update_paths, paths, changes, results),
            partial(self._update_classifiers, changes, results),
        ]
        if (
            self.paths
            and self.prediction_stores
            and len(changes.edges.src) + len(changes.words.rows) in _PARALLEL_CHANGE_COUNTS
        ):
            run_in_parallel(miners)
        else:
            for run_miner in miners:
                run_miner()

    def close_window(self, results: MiningResults) -> None:
        """Append to `results` the classes and peer lists that differ from those of the last window."""
        network = self.network
        self._supervisor.enforce_memory_limit(self, results.clock)
        for name in list(self.paths):
            with results.time_stage(f"similar {name}"):
                results.similar += self._supervisor.close_window(self, name, results.clock)
        results.similar += self._supervisor.pop_retractions()
        for name, store in self.prediction_stores.items():
            with results.time_stage(f"classify {name}"):
                changes = store.close_window(network)
                results.prediction_counts[name] = changes.scored_count, changes.correct_count
                if len(changes.assignments.nodes):
                    results.classes.append(build_classes_table(network, changes.assignments, changes.previous_labels))
                if len(changes.removed_nodes):
                    results.classes.append(
                        build_tombstones(CLASSES_SCHEMA, node=network.nodes.get_keys(changes.removed_nodes))
                    )
        network.recycle_slots()

    def create_marker(self, window: OpenWindow | None, now: int, setting_checksums: dict[str, int]) -> Marker:
        """Number `window`, which closed at `now`, and add its counts to `totals`. `None` repeats the last bounds."""
        bounds = (self.marker.start, self.marker.end) if self.marker else (None, None)
        counts = 0, 0, 0
        if window is not None:
            bounds = format_time(window.start), format_time(window.end)
            counts = int(window.count_by_kind[: EventKind.REJECTED].sum()), window.late_count, len(window.rejections)
        for name, count in zip(("events", "late", "rejected"), counts, strict=True):
            self.totals[name] += count
        fields: dict[str, Any] = {name: total - self.totals[name] for name, total in self.network.counters.items()}
        fields |= {"settings": setting_checksums, "size": self.network.count_entries()}
        self.totals |= self.network.counters
        positions = dict(self.positions)
        self.marker = Marker(self.window + 1, self.id, *bounds, *counts, positions, format_time(now), **fields)
        return self.marker

    def list_waiting_paths(self) -> dict[str, str]:
        """Return, for each live path that the network cannot evaluate yet, the reason."""
        waiting = {}
        for live_path in self.settings.list_live_paths():
            try:
                path = self.resolve_path(live_path)
            except UsageError as error:
                waiting[live_path.path] = str(error)
                continue
            if missing := path.list_missing(self.network):
                waiting[str(path)] = f"the network has {missing[0]}"
        return waiting

    def resolve_path(self, live_path: LivePath) -> MetaPath:
        """Parse `live_path`, or raise `UsageError`. Initials keep the meaning that they had when the path started."""
        expression = self.expanded_initials.get(live_path.path.strip().upper(), live_path.path)
        return LivePath(expression, live_path.weights, live_path.max_degree).parse_path(
            self.network.nodes.get_type_counts()
        )

    def find_live_path(self, name: str) -> LivePath | None:
        """Return the first entry of `settings.similar` whose full path is `name`."""
        for live_path in self.settings.list_live_paths():
            with suppress(UsageError):
                if str(self.resolve_path(live_path)) == name:
                    return live_path
        return None

    def create_prediction_store(self, node_type: str) -> PredictionStore:
        """Return an empty store for `node_type`, with the classifier that `settings.method` selects."""
        settings = self.settings
        if settings.method == "sampled":
            classifier = SampledClassifier(node_type, settings.sampled, settings.seed)
        else:
            classifier = LearnedClassifier(node_type)
        return PredictionStore(classifier, settings.min_confidence)

    def record_published_confidence(self, confidence_by_node: Mapping[str, float]) -> None:
        """Mark all classes as published, with `confidence_by_node` or else with their current confidence."""
        for store in self.prediction_stores.values():
            assignments = store.get_assignments(self.network, store.get_nodes())
            keys = self.network.nodes.get_keys(assignments.nodes).to_pylist()
            confidence = map(confidence_by_node.get, keys, assignments.confidence.tolist(), strict=True)
            store.record_published(assignments, np.array(list(confidence)))

    def _count_unknown_fields(self, origin: EventOrigin, first_row: int, last_row: int) -> None:
        for name, rows in origin.unknown_field_rows.items():
            if count := int(np.diff(rows.searchsorted([first_row, last_row + 1]))[0]):
                is_tracked = name in self.unknown_fields or len(self.unknown_fields) < _MAX_UNKNOWN_FIELDS
                key = name if is_tracked else "(others)"
                self.unknown_fields[key] = self.unknown_fields.get(key, 0) + count

    def _update_paths(self, paths: dict[str, MetaPath], changes: NetworkChanges, results: MiningResults) -> None:
        for name, path in paths.items():
            if name in self.paths or self._supervisor.may_start(name):
                with results.time_stage(f"similar {name}"):
                    self._supervisor.update_path(self, path, changes, results.clock)

    def _update_classifiers(self, changes: NetworkChanges, results: MiningResults) -> None:
        for name in self.settings.classify:
            with results.time_stage(f"classify {name}"):
                # A classifier that starts on a non-empty network receives all of it as changes.
                is_catching_up = name not in self.prediction_stores and changes.before.nodes.size
                if name not in self.prediction_stores:
                    self.prediction_stores[name] = self.create_prediction_store(name)
                store = self.prediction_stores[name]
                store.update(self.network, self.network.as_changes() if is_catching_up else changes)

    def _resolve_configured_paths(self) -> dict[str, MetaPath]:
        requested = {}
        for live_path in self.settings.list_live_paths():
            # Initials cannot be resolved until their node types exist.
            with suppress(UsageError):
                path = self.resolve_path(live_path)
                requested.setdefault(str(path), path)
                if is_initials(live_path.path.strip()):
                    self.expanded_initials[live_path.path.strip().upper()] = str(path)
        return requested
