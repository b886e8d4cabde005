"""An open window is mined in early updates, and still publishes only its net changes."""

from collections import Counter
from itertools import count

import pytest

from hinstream.consumers.queries.statistics import class_sizes
from hinstream.stream import Engine
from hinstream.stream.model.engine_state import EngineState
from support import oracle
from support.events import (
    ManualClock,
    generate_random_events,
    make_batch,
    make_delete,
    make_edge,
    make_node,
    split_randomly,
)

PATH = "author-paper-venue-paper-author"


@pytest.fixture
def slow_mining(monkeypatch):
    """Return a clock by which mining new events takes 0.2 s, and the list of the times at which it started."""
    clock, start_times, applied_counts, update_miners = ManualClock(), [], {}, EngineState.update_miners

    def update_miners_slowly(state, results, is_closing):
        has_events = state.network.applied_count > applied_counts.get(state.id, -1)
        applied_counts[state.id] = state.network.applied_count
        update_miners(state, results, is_closing)
        if has_events:
            start_times.append(clock.now)
            clock.now += 0.2

    monkeypatch.setattr(EngineState, "update_miners", update_miners_slowly)
    return clock, start_times


def test_early_update_lets_window_close_at_max_wait(slow_mining):
    clock, start_times = slow_mining
    engine = Engine(similar=["author-paper-author"], clock=clock)
    for paper, seconds in ("paper:1", 1.2), ("paper:2", 1):
        opened_at, view, windows = clock.now, engine.view, []
        list(engine.process_batch(make_batch([make_edge("author:a", paper), make_edge(f"author:{paper}", paper)])))
        while not windows:
            assert engine.view is view
            assert paper not in {event["dst"] for event in view.export()}
            clock.now += engine.get_tick_timeout()
            windows = list(engine.tick())
        assert clock.now - opened_at == pytest.approx(seconds, abs=1e-3)
        assert f"author:{paper}" in windows[0].similar["node"].to_pylist()
    assert len(start_times) == 3


@pytest.mark.parametrize("method", ["learned", "sampled"])
@pytest.mark.parametrize("seed", range(4))
def test_feeds_equal_recomputation_without_duplicate_records(slow_mining, seed, method):
    clock, start_times = slow_mining
    settings = {"classify": ["paper"], "method": method, "retain": "60s", "remember_deletes": "forever"}
    engine = Engine(similar=[PATH], top_k=2, clock=clock, **settings)
    sent_events, lists, classes = [], {}, {}
    for chunk in split_randomly(generate_random_events(seed, 600, size=[4, 12][seed % 2]), seed, max_size=8):
        sent_events += chunk
        list(engine.process_batch(make_batch(chunk)))
        clock.now += engine.get_tick_timeout()
        for window in engine.tick():
            for record in window.classes.to_pylist():
                assert record["deleted"] or record["previous"] == classes.get((None, record["node"]), {}).get("label")
            oracle.materialize_changelog(classes, window.classes.to_pylist())
            oracle.materialize_changelog(lists, window.similar.to_pylist())
            actual_lists = {key: oracle.to_peer_pairs(record["similar"]) for (_, key), record in lists.items()}
            assert actual_lists == oracle.compute_pathsim_lists(
                oracle.compute_active_events(sent_events, {"default": 60}), PATH, 2
            )
            published_labels = {record["node"]: record["label"] for record in classes.values()}
            assert published_labels == {
                row["node"]: row["label"] for row in engine.view.materialize_classes().to_pylist()
            }
            assert class_sizes(engine.view) == {"paper": Counter(filter(None, published_labels.values()))}
    assert len(start_times) > 2 * engine.state.window


@pytest.mark.parametrize(
    ("settings", "early_events", "late_events"),
    [
        (
            {"remember_deletes": "5s"},
            [make_delete(make_edge("author:a", "paper:1"), ts=110)],
            [make_edge("author:a", "paper:1", ts=109)],
        ),
        ({"retain": "15s"}, [make_edge("author:a", "paper:1", ts=100)], [make_edge("author:a", "paper:1", ts=120)]),
        ({"similar": ["APA"]}, [make_edge("author:a", "paper:1", ts=100)], [make_node("album:1", ts=120)]),
    ],
)
def test_early_update_does_not_change_window_outcome(slow_mining, settings, early_events, late_events):
    (clock, start_times), outcomes = slow_mining, []
    for has_early_update in False, True:
        engine = Engine(clock=clock, **settings)
        engine.send([make_node("note:1", ts=99)])
        engine.flush()
        list(engine.process_batch(make_batch([*early_events, make_node("note:2", ts=120)])))
        start_times.clear()
        if has_early_update:
            clock.now += engine.get_tick_timeout()
            assert not list(engine.tick())
        list(engine.process_batch(make_batch(late_events)))
        engine.flush()
        assert len(start_times) == 1 + has_early_update
        outcomes.append((list(engine.view.export()), list(engine.state.paths)))
    assert outcomes[0] == outcomes[1]


def test_deadline_between_two_clock_readings_closes_window_once():
    readings = count()
    for max_wait_ms in range(1, 12):
        engine = Engine(clock=lambda: 1e9 + next(readings) / 1000, max_wait=f"{max_wait_ms}ms")
        list(engine.process_batch(make_batch([make_node("note:1")])))
        assert sum(window.marker.events for _ in range(20) for window in engine.tick()) == 1
