"""Recent history for the dashboard: window summaries, rejected events and one sample per second."""

from collections import deque
from itertools import islice, takewhile
from typing import Annotated

from msgspec import Struct

from ...state.containers.strings import encode_node_types, pc
from ...stream import View, Window
from ..queries.declaration import describe_field
from ..queries.statistics import class_sizes

HISTORY_LENGTH = 1000
_RATE_INTERVAL_SECONDS = 5
_ACCURACY_LABEL_COUNT = 500
_MAX_SAMPLED_CLASSES = 12
_SLOW_WINDOW_COUNT = 3
_MIN_SLOW_SECONDS = 1.0
_MARKER_FIELDS = "window", "start", "end", "events", "late", "rejected", "expired", "superseded", "replaced", "erased"


class WindowSummary(Struct):
    window: int
    start: str | None
    end: str | None
    committed: Annotated[float, describe_field("The commit time, in epoch seconds.")]
    latency: Annotated[float | None, describe_field("Seconds from its first event's arrival to its commit.")]
    events: int
    late: int
    rejected: int
    expired: Annotated[int, describe_field("Names, edges and texts that expired under `retain`.")]
    superseded: Annotated[int, describe_field("Events that lost a conflict.")]
    replaced: Annotated[int, describe_field("Keyed records that replaced an earlier version.")]
    erased: Annotated[int, describe_field("Events that were dropped because they name an erased node.")]
    classes: Annotated[int, describe_field("Class records.")]
    similar: Annotated[int, describe_field("Peer lists.")]
    label_changes: Annotated[dict[str, int], describe_field("By type, the number of nodes whose class changed.")]
    scored: Annotated[int, describe_field("Labels that arrived for a node with a prediction.")]
    correct: int
    seconds: Annotated[dict[str, float], describe_field("By stage.")]


class Rejected(Struct):
    window: int
    source: str
    position: int
    reason: str
    raw: str


class Sample(Struct):
    time: float
    rate: Annotated[float, describe_field("Events per second.")]
    lag: Annotated[int, describe_field("Events or Kafka records that are not yet read.")]
    latency: Annotated[float | None, describe_field("Of the latest window with events, if it is recent.")]
    accuracy: Annotated[
        float | None, describe_field(f"Over about the last {_ACCURACY_LABEL_COUNT} labels that were scored.")
    ]
    scored: int
    classes: Annotated[
        dict[str, dict[str, int]], describe_field(f"The sizes of each type's {_MAX_SAMPLED_CLASSES} largest classes.")
    ]


class WorkerHistory:
    """Ring buffers of `HISTORY_LENGTH` entries each. Only the event loop uses them."""

    def __init__(self) -> None:
        self.windows = deque[WindowSummary](maxlen=HISTORY_LENGTH)
        self.rejected = deque[Rejected](maxlen=HISTORY_LENGTH)
        self.samples = deque[Sample](maxlen=HISTORY_LENGTH)
        self._scores = deque[tuple[int, int]](maxlen=_ACCURACY_LABEL_COUNT)

    def record_window(self, window: Window, commit_time: float) -> WindowSummary:
        """Record `window`, committed at `commit_time` in epoch seconds, and return its summary."""
        marker = window.marker
        scored, correct = (sum(pair[i] for pair in window.prediction_counts.values()) for i in (0, 1))
        has_changed = pc.not_equal(window.classes["label"], window.classes["previous"])
        types, codes = encode_node_types(window.classes["node"].filter(has_changed).combine_chunks())
        summary = WindowSummary(
            **{name: getattr(marker, name) for name in _MARKER_FIELDS},
            committed=commit_time,
            latency=window.received_at and commit_time - window.received_at,
            classes=len(window.classes),
            similar=len(window.similar),
            label_changes={name: int((codes == code).sum()) for code, name in enumerate(types)},
            scored=scored,
            correct=correct,
            seconds=window.stage_seconds,
        )
        if window.event_counts.get("erase"):
            # Any rejected event so far, this window's too, may quote an erased node, and a sample may name its class.
            for entries in self.windows, self.rejected, self.samples:
                entries.clear()
        else:
            self.rejected.extend(
                Rejected(marker.window, *rejection) for rejection in window.rejections[-HISTORY_LENGTH:]
            )
        self.windows.append(summary)
        if scored:
            self._scores.append((scored, correct))
        return summary

    def find_slow_paths(self, max_wait_seconds: float) -> dict[str, str]:
        """Return, by live path, a warning for each that took over `max_wait_seconds` in several consecutive windows."""
        recent = list(islice((window for window in reversed(self.windows) if window.events), _SLOW_WINDOW_COUNT))
        warnings = {}
        for stage in recent[0].seconds if len(recent) == _SLOW_WINDOW_COUNT else ():
            kind, _, path = stage.partition(" ")
            min_seconds = min(window.seconds.get(stage, 0) for window in recent)
            if kind == "similar" and min_seconds > max(max_wait_seconds, _MIN_SLOW_SECONDS):
                warnings[path] = (
                    f"The live path {path} is too dense to keep up: it takes {min_seconds:.1f} s or more per window. "
                    "Give it a max_degree, raise max_wait, or remove it from --similar and query it."
                )
        return warnings

    def record_sample(self, view: View, lag: int, now: float) -> None:
        """Append a sample for the time `now`, with the input `lag` and the class sizes of `view`."""
        since = now - max(_RATE_INTERVAL_SECONDS, 2 * view.settings.get_max_wait_seconds())
        recent = takewhile(lambda window: window.committed >= since, reversed(self.windows))
        timed = [(window.committed, window.latency, window.events) for window in recent if window.latency]
        rate, latency = 0.0, None
        if timed:
            (newest, latency, _), (oldest, oldest_latency, _) = timed[0], timed[-1]
            previous_commit_time = next(
                (window.committed for window in reversed(self.windows) if window.latency and window.committed < oldest),
                0,
            )
            rate = sum(events for *_, events in timed) / (newest - max(oldest - oldest_latency, previous_commit_time))
        scored = correct = 0
        for label_count, correct_count in reversed(self._scores):
            if scored < _ACCURACY_LABEL_COUNT:
                scored, correct = scored + label_count, correct + correct_count
        largest = {name: dict(islice(sizes.items(), _MAX_SAMPLED_CLASSES)) for name, sizes in class_sizes(view).items()}
        self.samples.append(Sample(now, rate, lag, latency, correct / scored if scored else None, scored, largest))
