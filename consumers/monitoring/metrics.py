"""The worker's Prometheus metrics."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...state.time.duration import MIN_TIME, SECOND
from ...stream import Window
from ..pipeline.worker_api import WorkerApi
from ..queries.statistics import class_sizes
from .history import WindowSummary

OTHER_LABEL_VALUE = "(other)"
MAX_LABEL_VALUES = 50
_MAX_LABEL_LENGTH = 100
_BUCKETS = 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 1.25, 1.5, 2, 5, 10, 30, 60, 120, 300


class CardinalityLimiter:
    """Bounds the values of a label that come from events. The first `MAX_LABEL_VALUES` keep their own series."""

    def __init__(self) -> None:
        self._admitted_values: set[str] = set()

    def limit_counts(self, counts: Mapping[str, int]) -> dict[str, int]:
        """Return `counts` with a key for each admitted value, and the sum of the others under `OTHER_LABEL_VALUE`."""
        limited_counts = defaultdict(int, dict.fromkeys(self._admitted_values, 0))
        for name, count in sorted(counts.items(), key=lambda item: -item[1]):
            if len(self._admitted_values) < MAX_LABEL_VALUES and len(name) <= _MAX_LABEL_LENGTH:
                self._admitted_values.add(name)
            limited_counts[name if name in self._admitted_values else OTHER_LABEL_VALUE] += count
        return limited_counts


class WorkerMetrics(Collector):
    """Counters and histograms. Their label values come from the code or the settings, never from events."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.events = self.create_counter("events", "Events, by kind and outcome.", "kind", "outcome")
        self.late = self.create_counter("late_events", "Accepted events that are older than their window.")
        self.expired = self.create_counter("expired_entries", "Names, edges and texts that expired under `retain`.")
        self.superseded = self.create_counter("superseded_events", "Accepted events that lost a conflict.")
        self.replaced = self.create_counter("replaced_records", "Keyed records that replaced an earlier version.")
        self.erased = self.create_counter("erased_events", "Events that were dropped because they name an erased node.")
        self.windows = self.create_counter("windows", "Windows published.")
        self.records = self.create_counter("feed_records", "Records published.", "feed")
        self.label_changes = self.create_counter("label_changes", "Changes of a node's class.", "type")
        self.scored = self.create_counter("scored_labels", "Labels, by prior prediction.", "type", "result")
        self.dropped = self.create_counter("dropped_feed_readers", "Readers of the live feed dropped for being slow.")
        self.requests = self.create_counter("http_requests", "HTTP requests.", "route", "status")
        self.latency = self.create_histogram("event_to_feed", "From a window's first event's arrival to its commit.")
        self.stages = self.create_histogram("stage_duration", "Duration per window.", "stage", "target")
        self.request_time = self.create_histogram("http_request_duration", "Response time, except streams.", "route")
        self.events.labels("unknown", "rejected")

    def collect(self) -> Iterator[Metric]:
        """Yield every metric of `registry`, without the `_created` series that would double their number."""
        for family in self.registry.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family

    def create_counter(self, name: str, description: str, *labels: str) -> Counter:
        """Register and return the counter `hinstream_{name}_total`, with the label names `labels`."""
        return Counter(name, description, labels, namespace="hinstream", registry=self.registry)

    def create_histogram(self, name: str, description: str, *labels: str) -> Histogram:
        """Register and return the histogram `hinstream_{name}_seconds`, with the label names `labels`."""
        return Histogram(
            name, description, labels, "hinstream", unit="seconds", registry=self.registry, buckets=_BUCKETS
        )

    def record_window(self, window: Window, summary: WindowSummary) -> None:
        """Add the counts and durations of a committed `window` and its `summary`."""
        for kind, count in window.event_counts.items():
            self.events.labels(kind, "accepted").inc(count)
        self.events.labels("unknown", "rejected").inc(summary.rejected)
        self.late.inc(summary.late)
        self.expired.inc(summary.expired)
        self.superseded.inc(summary.superseded)
        self.replaced.inc(summary.replaced)
        self.erased.inc(summary.erased)
        self.windows.inc()
        self.records.labels("classes").inc(summary.classes)
        self.records.labels("similar").inc(summary.similar)
        for node_type, (scored, correct) in window.prediction_counts.items():
            self.scored.labels(node_type, "correct").inc(correct)
            self.scored.labels(node_type, "wrong").inc(scored - correct)
            self.label_changes.labels(node_type).inc(summary.label_changes.get(node_type, 0))
        for name, seconds in window.stage_seconds.items():
            stage, _, target = name.partition(" ")
            self.stages.labels(stage, target).observe(seconds)
        if summary.latency is not None:
            self.latency.observe(summary.latency)


class WorkerCollector(Collector):
    """Gauges that are read from `worker` at each scrape. `get_reader_count` returns the live feed's reader count."""

    def __init__(self, worker: WorkerApi, get_reader_count: Callable[[], int]) -> None:
        self._worker, self._get_reader_count = worker, get_reader_count
        self._limiters = defaultdict[tuple[str, ...], CardinalityLimiter](CardinalityLimiter)

    def collect(self) -> Iterator[Metric]:
        worker = self._worker
        yield create_gauge("ready", "1 if /readyz passes.", worker.not_ready_reason is None)
        yield create_gauge("input_lag_records", "Posted events or Kafka records that are not yet read.", worker.lag)
        yield create_gauge("input_lag_seconds", "Age of the oldest unread input.", worker.lag_seconds)
        yield create_gauge("stalled", "1 while a stage makes no progress.", worker.is_stalled)
        yield create_gauge("feed_readers", "Connected readers of the live feed.", self._get_reader_count())
        view, pipeline = worker.view, worker.pipeline
        if view is None or pipeline is None:
            return
        checkpointer = pipeline.checkpointer
        yield create_gauge(
            "checkpoint_age_seconds", "Age of the newest checkpoint.", time.time() - checkpointer.saved_at
        )
        unsaved_count = max(view.window - checkpointer.saved_window, 0)
        yield create_gauge("unsaved_windows", "Windows since the newest checkpoint.", unsaved_count)
        if (event_time := view.state.event_clock.time) != MIN_TIME:
            yield create_gauge("event_time_seconds", "Event time, since the epoch.", event_time / SECOND)
        stats = view.stats()
        yield create_gauge("texts", "Texts in the network.", stats["texts"])
        yield create_gauge("labels", "Labelled nodes in the network.", stats["labels"])
        yield create_gauge("waiting_paths", "Live paths that lack a type or relation.", len(stats["waiting"]))
        yield create_gauge("held_time_jump", "1 during an unconfirmed time jump.", bool(stats["held_time_jump"]))
        family = GaugeMetricFamily("hinstream_path_suspended", "1 if the live path is suspended.", labels=["path"])
        for path in sorted({*view.state.paths, *view.state.suspended_paths}):
            family.add_metric([path], path in view.state.suspended_paths)
        yield family
        for name, label in ("nodes", "type"), ("edges", "relation"):
            family = GaugeMetricFamily(f"hinstream_{name}", f"The network's {name}.", labels=[label])
            for value, count in self._limiters[name,].limit_counts(stats[name]).items():
                family.add_metric([value], count)
            yield family
        family = GaugeMetricFamily("hinstream_class_nodes", "Nodes of each class.", labels=["type", "class"])
        for node_type, sizes in class_sizes(view).items():
            for value, count in self._limiters["classes", node_type].limit_counts(sizes).items():
                family.add_metric([node_type, value], count)
        yield family


def create_gauge(name: str, description: str, value: float) -> GaugeMetricFamily:
    """Return the unlabelled gauge `hinstream_{name}` with `value`."""
    return GaugeMetricFamily(f"hinstream_{name}", description, value)
