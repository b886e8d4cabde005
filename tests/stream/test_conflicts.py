"""Ranks of future times, the lifetime of tombstones, and limits that count only what is in use."""

from itertools import permutations

import pytest

from hinstream.state.graph.edges import MAX_RELATIONS
from hinstream.state.graph.labels import MAX_CLASSES
from hinstream.state.graph.nodes import MAX_TYPES
from hinstream.state.time.timestamps import format_time
from hinstream.stream import Engine
from hinstream.stream.events.lines import LineBlock
from hinstream.stream.formats.jsonl import JsonLinesFormat, encode_events
from hinstream.stream.log.input_log import LogEntry

NOW = 1_700_000_000


def post_events(engine, events, received):
    """Ingest `events` as `POST /events` does."""
    lines = LineBlock(encode_events(events))
    batch = LogEntry("http", int(received * 1e6), stamped=True).build_batch(
        lines, JsonLinesFormat().parse_lines(lines, 0, True)
    )
    return [*engine.process_batch(batch), *engine.flush()]


def send_and_flush(engine, events):
    return engine.send(events) + engine.flush()


def make_text(text, **fields):
    return {"kind": "text", "node": "user:x", "text": text, **fields}


@pytest.mark.parametrize("delete_time", [{}, {"ts": NOW + 5}])
@pytest.mark.parametrize("lead_seconds", [30, 36_000])
def test_delete_outranks_earlier_event_with_future_timestamp(lead_seconds, delete_time):
    engine = Engine(clock=lambda: NOW + 10)
    post_events(engine, [make_text("secret", ts=NOW + lead_seconds)], NOW)
    post_events(engine, [{"kind": "node", "op": "delete", "node": "user:x", **delete_time}], NOW + 5)
    assert list(engine.view.export()) == []


def test_undated_events_do_not_rank_ahead_of_the_clock():
    now = [NOW]
    engine = Engine(clock=lambda: now[0])
    send_and_flush(engine, [{"kind": "node", "node": "user:y", "ts": NOW + 36_000}, make_text("old")])
    now[0] += 60
    send_and_flush(engine, [make_text("new", ts=NOW + 30)])
    assert [event["text"] for event in engine.view.export() if "text" in event] == ["new"]


def test_future_timestamps_keep_their_order_within_a_batch():
    engine = Engine(clock=lambda: NOW)
    send_and_flush(engine, [make_text("new", ts=NOW + 7200), make_text("old", ts=NOW + 3600)])
    assert list(engine.view.export()) == [make_text("new", field="text", ts=format_time(NOW * 10**6))]


def test_undated_delete_wins_after_wall_clock_moves_backwards():
    engine = Engine(clock=lambda: NOW)
    post_events(engine, [make_text("secret")], NOW)
    post_events(engine, [{"kind": "node", "op": "delete", "node": "user:x"}], NOW - 3600)
    assert list(engine.view.export()) == []


@pytest.mark.parametrize("batched", [False, True])
def test_events_that_lose_a_conflict_are_counted(batched):
    events = [
        make_text("new", ts=20),
        make_text("new", ts=20),
        make_text("old", ts=10),
        {"kind": "node", "op": "delete", "node": "user:y", "ts": 20},
        {"kind": "edge", "rel": "knows", "src": "user:y", "dst": "user:y", "ts": 10},
    ]
    engine = Engine()
    windows = (
        send_and_flush(engine, events)
        if batched
        else [window for event in events for window in send_and_flush(engine, [event])]
    )
    assert sum(window.marker.superseded for window in windows) == 2
    assert (
        send_and_flush(engine, [{"kind": "node", "op": "delete", "node": "user:x", "ts": 15}])[0].marker.superseded == 1
    )


@pytest.mark.parametrize("deleted_kind", ["label", "node"])
def test_tombstone_outlives_the_label_that_it_outranks(deleted_kind):
    events = [
        {"kind": "label", "node": "user:x", "label": "a", "ts": "2001-01-01"},
        {"kind": deleted_kind, "op": "delete", "node": "user:x", "ts": "2002-01-01"},
        {"kind": "node", "node": "user:y", "ts": "2010-01-01"},
    ]
    for order in permutations(events):
        engine = Engine(retain="1y")
        for event in order:
            send_and_flush(engine, [event])
        assert engine.view.stats()["labels"] == 0


def make_labels(**fields):
    return [{"kind": "label", "node": f"paper:{n}", "label": f"filler {n}", **fields} for n in range(MAX_CLASSES)]


def make_edges(**fields):
    return [{"kind": "edge", "rel": f"filler{n}", "src": "a:1", "dst": "a:2", **fields} for n in range(MAX_RELATIONS)]


def make_nodes(**fields):
    return [{"kind": "node", "node": f"filler{n}:1", **fields} for n in range(MAX_TYPES)]


NEW_LABEL = {"kind": "label", "node": "paper:new", "label": "databases"}
NEW_EDGE = {"kind": "edge", "rel": "writes", "src": "a:1", "dst": "a:3"}
NEW_NODE = {"kind": "node", "node": "author:1"}
CASES = [(make_labels, NEW_LABEL), (make_edges, NEW_EDGE), (make_nodes, NEW_NODE)]


def export_without_times(engine):
    return [
        {key: value for key, value in event.items() if key not in ("ts", "weight")} for event in engine.view.export()
    ]


@pytest.mark.parametrize(("make_filler", "event"), CASES)
def test_limit_counts_only_names_in_use(make_filler, event):
    engine = Engine()
    send_and_flush(engine, make_filler(ts=1))
    assert "which is the limit" in send_and_flush(engine, [event])[0].rejections[0].reason
    send_and_flush(engine, make_filler(op="delete", ts=2))
    assert not send_and_flush(engine, [event])[0].rejections
    assert export_without_times(engine) == [event]
    send_and_flush(engine, make_filler(ts=3)[:5])
    assert sorted(export_without_times(engine), key=str) == sorted([event, *make_filler()[:5]], key=str)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("make_filler", "event"), CASES)
def test_deletes_of_absent_entries_do_not_count_towards_limit(make_filler, event, batched):
    engine, deletes = Engine(), make_filler(op="delete", ts=1)
    for events in [[*deletes, event]] if batched else [deletes, [event]]:
        send_and_flush(engine, events)
    assert export_without_times(engine) == [event]


def test_mistaken_classes_can_be_corrected_at_the_limit():
    engine = Engine()
    send_and_flush(engine, make_labels())
    assert not send_and_flush(engine, [event | {"label": "right"} for event in make_labels()])[0].rejections
    assert {event["label"] for event in engine.view.export()} == {"right"}


@pytest.mark.parametrize("method", ["learned", "sampled"])
def test_class_without_labels_is_not_predicted(method):
    engine = Engine(classify=["paper"], method=method)
    edges = [{"kind": "edge", "rel": "in", "src": f"paper:{n}", "dst": f"venue:{n % 3}"} for n in range(300)]
    send_and_flush(engine, edges + [{"kind": "label", "node": f"paper:{n}", "label": "abc"[n % 3]} for n in range(9)])
    engine.send([{"kind": "label", "op": "delete", "node": f"paper:{n}"} for n in (2, 5, 8)])
    (window,) = engine.close_window()
    assert "c" in window.classes["previous"].to_pylist()
    assert {entry["label"] for top in engine.view.classes()["top"].to_pylist() for entry in top} == {"a", "b"}
