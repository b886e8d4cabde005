"""One reader's filters on the live feed, and the encoding of windows as server-sent events."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from ...state.containers.strings import as_numpy, as_strings, pc
from ...stream import View, Window
from ...stream.model.results import Marker
from ..feeds.encoding import KEYED_FEEDS, encode_keyed_records, encode_rejected_records


class FeedFilter(NamedTuple):
    """One reader's filters. An empty set matches every record, and `sample` limits the records per feed and window."""

    feeds: frozenset[str]
    types: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()
    sample: int | None = None

    def filter_rows(self, feed: str, table: pa.Table) -> pa.Table:
        """Return the rows of `table`, records of `feed`, that pass the filters."""
        if self.types and len(table):
            table = table.filter(reduce(pc.or_, (pc.starts_with(table["node"], f"{name}:") for name in self.types)))
        if self.nodes:
            table = table.filter(pc.is_in(table["node"], as_strings(self.nodes)))
        if self.labels and feed == "classes":
            # A reader of one class must also receive the nodes that leave it.
            has_label = (pc.is_in(table[column], as_strings(self.labels)) for column in ("label", "previous"))
            table = table.filter(reduce(pc.or_, has_label, table["deleted"]))
        if self.sample is not None and len(table) > self.sample:
            table = table.take(_sample_rows(feed, table, self.sample))
        return table

    def encode_window(self, window: Window, event_id: str) -> Iterator[bytes]:
        """Yield the events of `window`. Only its marker has `event_id`, so an interrupted window is sent again."""
        for feed in KEYED_FEEDS:
            if feed in self.feeds:
                yield from _encode_records(feed, self.filter_rows(feed, getattr(window, feed)), window.number)
        if "rejected" in self.feeds:
            yield b"".join(
                b"event: rejected\ndata: %b\n\n" % record for record in encode_rejected_records(window)[: self.sample]
            )
        yield _encode_marker(window.marker, event_id)

    def encode_state(self, view: View, event_id: str) -> Iterator[bytes]:
        """Yield `reset`, then all results of `view` as one window whose marker has `event_id`."""
        # This id makes a reader that disconnects within the state receive it again.
        yield b'event: reset\nid: reset\ndata: {"window":%d}\n\n' % view.window
        if (marker := view.marker) is None:
            yield b"id: %b\n\n" % event_id.encode()
            return
        if "classes" in self.feeds:
            yield from _encode_records(
                "classes", self.filter_rows("classes", view.materialize_classes()), marker.window
            )
        remaining = self
        for chunk in view.iter_similar() if "similar" in self.feeds else ():
            rows = remaining.filter_rows("similar", chunk)
            yield from _encode_records("similar", rows, marker.window)
            if remaining.sample is not None:
                remaining = remaining._replace(sample=remaining.sample - len(rows))
                if not remaining.sample:
                    break
        yield _encode_marker(marker, event_id)


def _encode_records(feed: str, table: pa.Table, window_number: int) -> Iterator[bytes]:
    for records in encode_keyed_records(feed, table):
        yield bytes(records.to_lines(window_number, f"event: {feed}\ndata: ", "\n\n"))


def _encode_marker(marker: Marker, event_id: str) -> bytes:
    return b"event: windows\nid: %b\ndata: %b\n\n" % (event_id.encode(), msgspec.json.encode(marker))


def _sample_rows(feed: str, table: pa.Table, count: int) -> Any:
    """Return up to `count` evenly spaced row indices of `table`. Up to a third are nodes whose class changed."""

    def take_strided(rows: Any, max_count: int) -> Any:
        return rows[:: math.ceil(len(rows) / max_count)] if max_count and len(rows) else rows[:0]

    if feed != "classes":
        return take_strided(np.arange(len(table)), count)
    has_changed = as_numpy(pc.not_equal(table["label"], table["previous"]).fill_null(False))
    is_new = as_numpy(pc.and_(table["label"].is_valid(), table["previous"].is_null()))
    rows = take_strided(np.flatnonzero(has_changed), count // 3)
    rows = np.append(rows, take_strided(np.flatnonzero(is_new), count - len(rows)))
    return np.sort(np.append(rows, take_strided(np.setdiff1d(np.arange(len(table)), rows), count - len(rows))))
