"""The summary that `hinstream run` prints."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ...consumers.feeds.file_sink import FileSink
from ...mining.classification.label_sources import find_label_source_types
from ...state.common.errors import format_choices
from ...stream import View, Window
from ...stream.events.batch import Rejection

_MAX_LISTED_REJECTIONS = 5
_COUNTER_MESSAGES = {
    "expired": "Entries expired under `retain`: {:,}.",
    "superseded": "Events that lost a conflict to a later `ts`: {:,}.",
    "replaced": "Keyed records that replaced an earlier version: {:,}.",
    "erased": "Events dropped because they name an erased node: {:,}.",
}


class RunSummary:
    """Totals of the windows that one run publishes in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._sink = FileSink(directory)
        self._start_time = time.monotonic()
        self.on_change: Callable[[], None] = lambda: None
        self.event_counts = Counter[str]()
        self.window_count = self.late_count = self.rejected_count = self.class_record_count = self.peer_list_count = 0
        self.counters = Counter[str]()
        self._rejections: list[Rejection] = []

    @property
    def event_count(self) -> int:
        return self.event_counts.total()

    def record_window(self, window: Window) -> None:
        """Add the counts of `window`, and call `on_change`."""
        self.event_counts.update(window.event_counts)
        self.window_count += 1
        self.late_count += window.marker.late
        self.rejected_count += window.marker.rejected
        self.counters.update({name: getattr(window.marker, name) for name in _COUNTER_MESSAGES})
        self.class_record_count += len(window.classes)
        self.peer_list_count += len(window.similar)
        self._rejections += window.rejections[: _MAX_LISTED_REJECTIONS - len(self._rejections)]
        self.on_change()

    def format_progress(self) -> str:
        """Return the event and window counts, for a progress bar."""
        return f"{_format_count(self.event_count, 'event')}, {_format_count(self.window_count, 'window')}"

    def format_lines(self, view: View, initial_unknown_fields: dict[str, int]) -> Iterator[str]:
        """Yield the summary for the final `view`. Unknown fields are counted beyond `initial_unknown_fields`."""
        stats = view.stats()
        if self.event_count or self.rejected_count:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.event_counts.items() if count)
            prefix = f"Read {_format_count(self.event_count, 'event')}{f' ({kinds})' if kinds else ''}"
            seconds = time.monotonic() - self._start_time
            yield f"{prefix} in {seconds:.1f} s; {self.late_count:,} late, {self.rejected_count:,} rejected."
        else:
            yield "Read no new events."
        yield from (f"  {source}, line {line}: {reason}" for source, line, reason, _ in self._rejections)
        if self.rejected_count:
            yield f"  Rejected events are listed in {self._sink.get_path('rejected')}."
        yield from (_COUNTER_MESSAGES[name].format(count) for name, count in self.counters.items() if count)
        unknown = Counter(stats["unknown_fields"]) - Counter(initial_unknown_fields)
        if unknown:
            listed = ", ".join(f"{name} ({count:,})" for name, count in unknown.most_common(10))
            yield f"Ignored unknown fields: {listed}."
        if self.window_count:
            windows = _format_count(self.window_count, "window")
            records = _format_count(self.class_record_count, "class record")
            peer_lists = _format_count(self.peer_list_count, "peer list")
            yield f"Published {windows} with {records} and {peer_lists} to {self._sink.feed_directory}."
        sizes = sum(stats["nodes"].values()), sum(stats["edges"].values()), stats["texts"], stats["labels"]
        yield "The network has {}, {}, {} and {}.".format(
            *map(_format_count, sizes, ("node", "edge", "text", "label"), strict=True)
        )
        yield from (f"The path {path} is waiting: {cause}." for path, cause in stats["waiting"].items())
        suspended = view.state.suspended_paths
        yield from (f"The path {path} is suspended: {cause}." for path, cause in suspended.items())
        if jump := view.state.event_clock.unconfirmed_jump:
            yield f"Expiry is paused: {jump}."
        yield from describe_idle_settings(view)


def describe_idle_settings(view: View) -> Iterator[str]:
    """Yield a message for each `classify` or `retain` setting that has no effect on the network of `view` yet."""
    network, settings = view.network, view.settings
    types, relations = network.nodes.get_type_counts(), network.edges.relations.names
    for name in settings.classify:
        if name not in types:
            yield f"Classifying {name!r} is waiting: the network has no such type; {format_choices(name, types)}."
        elif not any(
            network.labels.get_class_sizes(source_type).any() for source_type in find_label_source_types(network, name)
        ):
            yield f"Classifying {name!r} is waiting for labels."
    for name in settings.build_retention().relations:
        if name not in relations:
            yield f"`retain` names the relation {name!r}, which the network lacks; {format_choices(name, relations)}."


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
