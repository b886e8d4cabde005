"""DYCOS as published."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from hinstream.mining.classification.sampled import compute_walk_count
from hinstream.stream import Engine
from support import oracle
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


def create_sampled_engine(events, classify=("paper",), **settings):
    engine = Engine(method="sampled", classify=classify, sampled=settings, clock=ManualClock())
    engine.send(events)
    engine.flush()
    return engine


def get_labels(engine):
    return {row["node"]: row["label"] for row in engine.view.classes().to_pylist()}


def test_counts_of_three_and_one_give_gini_of_five_eighths():
    events = [
        make_text("paper:1", "join join join"),
        make_label("paper:1", "db"),
        make_text("paper:2", "join"),
        make_label("paper:2", "ml"),
    ]
    expected = {"type": "paper", "word": "join", "label": "db", "gini": 0.625, "count": 4}
    assert create_sampled_engine(events).view.keywords().to_pylist() == [expected]


def test_gini_values_lie_between_one_over_k_and_one():
    gini = (
        create_sampled_engine(generate_random_events(1, 900, size=40))
        .view.keywords(node_type="paper")["gini"]
        .to_numpy()
    )
    assert len(gini) > 3
    assert ((gini >= 1 / 3) & (gini <= 1)).all()


def test_walk_count_follows_accuracy_bound():
    assert compute_walk_count(5, accuracy=0.2, failure=0.05) == 220
    star = [
        event for n in range(5) for event in (make_edge("paper:x", f"paper:{n}"), make_label(f"paper:{n}", f"c{n}"))
    ]
    (confidence,) = (
        create_sampled_engine(star, hops=1, walks=3, accuracy=0.2).view.classes(["paper:x"])["confidence"].to_pylist()
    )
    assert 0.2 <= confidence < 0.3
    assert confidence * 220 == pytest.approx(round(confidence * 220), abs=1e-3)


def test_structural_hops_ignore_text_of_nodes_with_edges():
    events = [
        make_label("paper:db", "db"),
        make_label("paper:ml", "ml"),
        make_edge("paper:linked", "paper:db", "cites"),
    ]
    events += [make_text(f"paper:{name}", "neural neural neural") for name in ("ml", "linked", "lonely")] + [
        make_node("paper:bare")
    ]
    actual = get_labels(create_sampled_engine(events, structural=1, hops=1))
    assert (actual["paper:linked"], actual["paper:lonely"], actual["paper:bare"]) == ("db", "ml", None)
    assert create_sampled_engine(events, structural=1).view.classes(["paper:linked"])["confidence"].to_pylist() == [1]
    assert get_labels(create_sampled_engine(events, structural=0, hops=1))["paper:linked"] == "ml"


def test_new_node_with_only_text_is_classified_in_its_first_window():
    engine = create_sampled_engine([make_text("paper:1", "join join join"), make_label("paper:1", "db")])
    engine.send([make_text("paper:new", "A join")])
    (record,) = engine.flush()[0].classes.to_pylist()
    assert (record["node"], record["label"], record["given"]) == ("paper:new", "db", False)


def test_each_type_has_separate_classes_and_corrections_apply():
    events = [make_edge(f"author:{a}", f"paper:{p}") for a in "ab" for p in "12"]
    engine = create_sampled_engine(
        [*events, make_label("paper:1", "db"), make_label("author:a", "senior")], classify=["paper", "author"]
    )
    assert get_labels(engine) == {"paper:1": "db", "paper:2": "db", "author:a": "senior", "author:b": "senior"}
    engine.send([make_label("paper:1", "ml")])
    records = engine.flush()[0].classes.to_pylist()
    assert {(record["label"], record["previous"]) for record in records} == {("ml", "db")}
    engine.send([make_delete(make_label("paper:1", "ml")), make_delete(make_label("author:a", "senior"))])
    engine.flush()
    assert set(get_labels(engine).values()) == {None}


def get_lists_and_sample(engine):
    network, classifier = engine.view.network, engine.view.state.prediction_stores["paper"].classifier
    slots = np.arange(network.nodes.size)
    keys, (offsets, members) = network.nodes.get_keys(slots).to_pylist(), classifier.capped_lists.take(slots)
    lists = {
        keys[w]: {keys[m] for m in members[offsets[w] : offsets[w + 1]]} for w in slots if offsets[w] < offsets[w + 1]
    }
    return lists, {keys[slot] for slot in np.flatnonzero(classifier.keywords.counted_class.to_array() >= 0)}


@pytest.mark.parametrize("seed", range(4))
def test_capped_lists_and_reservoir_equal_single_window_result(seed):
    events, settings = generate_random_events(seed, 900, size=40), {"keywords": 3, "list_cap": 4, "sample": 12}
    engine, materialized = Engine(method="sampled", classify=["paper"], sampled=settings, clock=ManualClock()), {}
    for chunk in split_randomly(events, seed):
        for window in engine.send(chunk) + engine.flush():
            oracle.materialize_changelog(materialized, window.classes.to_pylist())
    lists, sample = get_lists_and_sample(engine)
    assert (lists, sample) == get_lists_and_sample(create_sampled_engine(events, **settings))
    assert (max(map(len, lists.values())), len(sample)) == (4, 12)
    assert len(lists) <= 3
    assert {key: record["label"] for (_, key), record in materialized.items()} == get_labels(engine)


def test_walk_votes_match_expected_distribution():
    events = generate_random_events(3, 250, size=14)
    engine = create_sampled_engine(events, walks=20_000, hops=3, structural=0.6, top_q=3, list_cap=4)
    active_events, (lists, _) = oracle.compute_active_events(events), get_lists_and_sample(engine)
    classifier, network = engine.view.state.prediction_stores["paper"].classifier, engine.view.network
    votes = {
        key[1]: e["label"]
        for key, e in active_events.items()
        if key[0] == "label" and key[1].split(":")[0] in classifier.label_source_types
    }
    adjacency = defaultdict(Counter)
    for _, _, src, dst, _ in (key for key in active_events if key[0] == "edge"):
        adjacency[src][dst] += 1
        adjacency[dst][src] += 1

    def iter_transitions(current):
        words = [word for key, word in oracle.count_words(active_events) if key == current]
        paths = Counter(other for word in words for other in lists.get(word, ()) if other != current)
        ranked = sorted(paths, key=lambda key: (-paths[key], classifier.node_hashes.take(network.nodes.find([key]))[0]))
        content = Counter({key: paths[key] for key in ranked[:3]})
        for probability, choices in (0.6, adjacency[current] or content), (0.4, content or adjacency[current]):
            yield from ((key, probability * count / choices.total()) for key, count in choices.items())

    rows = [row for row in engine.view.classes().to_pylist() if not row["given"]]
    assert len(rows) > 3
    for row in rows:
        distribution, expected = {row["node"]: 1}, Counter()
        for _ in range(3):
            distribution, previous = Counter(), distribution
            for current, probability in previous.items():
                for key, transition_probability in iter_transitions(current):
                    distribution[key] += probability * transition_probability
                    expected[votes.get(key)] += probability * transition_probability
        del expected[None]
        fractions = {name: count / expected.total() for name, count in expected.items()}
        assert {top["label"]: top["probability"] for top in row["top"]} == pytest.approx(fractions, abs=0.02)
