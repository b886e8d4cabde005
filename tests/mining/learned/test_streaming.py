"""The learned classifier's incremental updates, against recomputation."""

import random

import numpy as np
import pytest

from hinstream.mining.classification.learned import classifier, rounds
from hinstream.state.storage.serialization import deserialize_tree, serialize_tree
from hinstream.stream import Engine
from support.communities import compute_accuracy, create_classified_engine, generate_communities, get_predictions
from support.events import (
    ManualClock,
    generate_random_events,
    make_delete,
    make_edge,
    make_label,
    make_node,
    make_text,
    split_randomly,
)


def process_window(engine, events):
    """Process `events` as one window, and return the published labels."""
    windows = [*engine.send(events), *engine.close_window()]
    return {row["node"]: row["label"] for closed in windows for row in closed.classes.to_pylist()}


def process_stream(events, seed, max_size, **settings):
    engine = Engine(classify="paper", clock=ManualClock(), **settings)
    for chunk in split_randomly(events, seed, max_size):
        process_window(engine, chunk)
    engine.flush()
    return engine


def compute_agreement(engine, other):
    actual, expected = get_predictions(engine), get_predictions(other)
    assert actual.keys() == expected.keys()
    return np.mean([actual[key] == expected[key] for key in actual])


@pytest.mark.parametrize("seed", range(6))
def test_random_stream_converges_to_single_window_result(seed):
    events = generate_random_events(seed, size=12, weights=[1, 2, 0.3])
    settings = {"retain": "200s"} if seed % 2 else {}
    actual = get_predictions(process_stream(events, seed, 12, **settings), "confidence")
    assert actual == pytest.approx(
        get_predictions(create_classified_engine(events, **settings), "confidence"), abs=0.02
    )


def test_many_windows_agree_with_single_window_then_publish_nothing():
    events, _ = generate_communities(papers=600)
    random.Random(0).shuffle(events)
    engine = process_stream(events, 0, 60)
    assert compute_agreement(engine, create_classified_engine(events)) >= 0.98
    assert engine.get_tick_timeout() is None
    assert process_window(engine, events[:50]) == {}


@pytest.mark.parametrize("seed", range(3))
def test_propagation_without_refit_approximates_full_refresh(seed, monkeypatch):
    events, _ = generate_communities(seed, papers=600, links=0.5, words=0.3)
    rng = random.Random(seed)
    rng.shuffle(events)
    engine = create_classified_engine(events[:1200])
    for name in "_BUSY_REFIT_THRESHOLD", "_IDLE_REFIT_THRESHOLD":
        monkeypatch.setattr(classifier, name, 1e3)
    later_events = events[1200:] + [make_delete(event) for event in rng.sample(events, 150)]
    later_events += [make_delete(make_node(f"{kind}:{i}")) for kind in ("paper", "author") for i in range(20)]
    later_events += [make_node(f"paper:{i}", attrs={"parity": i % 3 == 0}) for i in range(500, 650)]
    for chunk in split_randomly(later_events, seed, 80):
        process_window(engine, chunk)
    engine.flush()
    propagated, chunks = get_predictions(engine, "confidence"), []
    learned = engine.state.prediction_stores["paper"].classifier
    list(learned.cascade.iter_full_refresh(lambda: learned.build_graph(engine.state.network), chunks))
    ((nodes, _, recomputed),) = chunks
    keys = engine.state.network.nodes.get_keys(nodes).to_pylist()
    assert np.abs(np.array([propagated[key] for key in keys]) - recomputed[:, 0]).mean() < 0.015


@pytest.fixture
def engine():
    return create_classified_engine(generate_communities(papers=1500, labelled=0.25)[0])


def test_new_node_is_classified_in_its_first_window(engine):
    published = process_window(
        engine,
        [
            make_text("paper:words", "w1 w4 w7 w10"),
            make_edge("paper:link", "paper:2", "cites"),
            make_node("paper:bare"),
        ],
    )
    assert (published["paper:words"], published["paper:link"], published["paper:bare"]) == ("c1", "c2", None)


def test_new_class_correction_and_deletion_apply_in_same_window(engine):
    component = [
        make_edge("author:new", "paper:a"),
        make_edge("author:new", "paper:b"),
        make_text("paper:c", "qubit"),
        make_text("paper:a", "qubit"),
    ]
    process_window(engine, component)
    for event, name in (
        (make_label("paper:a", "new"), "new"),
        (make_label("paper:a", "c1"), "c1"),
        (make_delete(make_label("paper:a", "c1")), None),
    ):
        assert process_window(engine, [event]).items() >= {"paper:a": name, "paper:b": name, "paper:c": name}.items()


def test_deleting_all_labels_removes_all_predictions():
    events, _ = generate_communities()
    engine = create_classified_engine(events)
    process_window(engine, [make_delete(event) for event in events if event["kind"] == "label"])
    assert set(get_predictions(engine).values()) == {None}


def test_hub_is_not_recomputed_for_each_small_change(monkeypatch):
    events, _ = generate_communities()
    engine = create_classified_engine(events + [make_edge("author:hub", f"paper:{i}") for i in range(30_000)])
    edge_counts, get_adjacency = [], rounds.ClassifierGraph.get_adjacency
    monkeypatch.setattr(
        rounds.ClassifierGraph,
        "get_adjacency",
        lambda graph, nodes: (edge_counts.append(graph.get_degrees(nodes).sum()), get_adjacency(graph, nodes))[1],
    )
    for i in range(10):
        assert process_window(engine, [make_edge("author:hub", f"paper:new{i}")])[f"paper:new{i}"] is not None
    assert sum(edge_counts) < 1000


def test_refit_interrupted_by_restart_is_repeated(monkeypatch):
    events, truth = generate_communities(papers=900)
    monkeypatch.setattr(classifier, "_IDLE_REFIT_BUDGET", 5000)
    engine = create_classified_engine(events[:-300])
    process_window(engine, events[-300:])
    list(engine.tick())
    assert engine.state.prediction_stores["paper"].classifier.is_refitting
    restored = Engine(
        restored=deserialize_tree(serialize_tree(engine.view.state, np.array), lambda array: array), clock=ManualClock()
    )
    restored.flush()
    assert compute_agreement(restored, create_classified_engine(events)) == 1
    assert compute_accuracy(restored, truth) > 0.9
