"""The contract that every `Sink` must satisfy."""

import json
from contextlib import closing

import pytest

from hinstream.consumers import Pipeline
from hinstream.consumers.feeds.sink import SinkState
from hinstream.state import HinstreamError
from support import oracle
from support.events import generate_random_events

CRASH_POINTS = "before_commit", "after_commit"
_SETTINGS = {"similar": ["author-paper-author"], "classify": ["paper"], "top_k": 3, "max_wait": "1d"}
_BATCH_SIZE = 40


class SimulatedCrashError(Exception):
    pass


class _CrashingSink:
    """Delegates to `sink`, and raises at `crash_point` once that is set."""

    def __init__(self, sink):
        self._sink, self.crash_point = sink, None

    def __getattr__(self, name):
        return getattr(self._sink, name)

    def commit(self):
        if self.crash_point == "before_commit":
            raise SimulatedCrashError
        self._sink.commit()
        if self.crash_point == "after_commit":
            raise SimulatedCrashError


def assert_exactly_once(directory, create_sink, read_markers, crash_point):
    """Crash a pipeline in `directory` at `crash_point`, restart it, and check that the sink has each window once.

    `create_sink()` returns a new, unopened sink on the same storage, which is empty at first. `read_markers()`
    returns its committed markers, oldest first.
    """
    events = generate_random_events(11, 3 * _BATCH_SIZE)
    first, second, third = (events[start : start + _BATCH_SIZE] for start in range(0, len(events), _BATCH_SIZE))
    sink = _CrashingSink(create_sink())
    with pytest.raises(SimulatedCrashError), Pipeline(directory, sinks=[sink], **_SETTINGS) as pipeline:
        pipeline.send(first)
        pipeline.flush()
        sink.crash_point = crash_point
        pipeline.send(second)
    markers_at_crash = list(read_markers())
    committed_counts = [2 * _BATCH_SIZE] if crash_point == "after_commit" else [_BATCH_SIZE, 2 * _BATCH_SIZE]
    assert sum(marker.events for marker in markers_at_crash) in committed_counts

    with Pipeline(directory, sinks=[create_sink()]) as pipeline:
        pipeline.send(third)
    markers, stats = list(read_markers()), pipeline.view.stats()
    assert markers[: len(markers_at_crash)] == markers_at_crash
    assert [marker.window for marker in markers] == list(range(1, stats["windows"] + 1))
    assert sum(marker.events for marker in markers) == stats["events"] == len(events)

    with closing(create_sink()) as sink:
        assert sink.open(markers[-1].network) == SinkState(markers[-1], needs_reconciliation=False)
        classes, peer_lists = _materialize_feed(sink, "classes"), _materialize_feed(sink, "similar")
    assert _index_classes(classes) == _index_classes(pipeline.view.materialize_classes().to_pylist()) != {}
    assert _index_peers(peer_lists) == _index_peers(pipeline.view.materialize_similar().to_pylist()) != {}

    with closing(create_sink()) as sink, pytest.raises(HinstreamError):
        sink.open("another-network")
    assert list(read_markers()) == markers


def _materialize_feed(sink, feed):
    """Return each key's last record, and check that the windows of a key's records increase."""
    records, last_windows = {}, {}
    for key, value in sink.read_records(feed):
        records[key] = record = value and json.loads(value)
        if record:
            assert record["window"] > last_windows.get(key, 0), f"{feed} repeats window {record['window']} of {key}"
            last_windows[key] = record["window"]
    return [record for record in records.values() if record]


def _index_classes(rows):
    return {row["node"]: (row["label"], row["given"]) for row in rows}


def _index_peers(rows):
    return {(row["path"], row["node"]): oracle.to_peer_pairs(row["similar"]) for row in rows}
