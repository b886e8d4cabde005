"""The contract of every registered classifier feature, and the registration of a new one."""

import random
from itertools import pairwise

import numpy as np
import pytest

from hinstream.mining.classification.learned.features import TokenFeature, TokenLists
from hinstream.mining.classification.learned.registry import FEATURE_CLASSES
from hinstream.state.storage.serialization import STORED_CLASSES, deserialize_tree, serialize_tree
from hinstream.stream import Engine
from hinstream.stream.explanations import explain_class
from support.communities import compute_accuracy, create_classified_engine, generate_communities, get_predictions
from support.events import ManualClock, generate_random_events, make_edge, make_node, split_randomly


class DegreeTokens(TokenFeature):
    """Depends on edges, unlike the built-in features."""

    name = "degree"

    def find_affected_nodes(self, network, changes):
        return np.concatenate([changes.added, changes.edges.src, changes.edges.dst])

    def extract_tokens(self, network, nodes):
        return TokenLists.from_lists([f"degree={degree}"] for degree in network.get_degrees(nodes))


every_feature = pytest.mark.parametrize("feature_class", [*FEATURE_CLASSES, DegreeTokens], ids=lambda cls: cls.name)


@pytest.fixture
def register_feature(monkeypatch):
    """Return a function that registers a feature class, if necessary, until the end of the test."""
    original = FEATURE_CLASSES.copy()

    def register(feature_class):
        if feature_class not in FEATURE_CLASSES:
            FEATURE_CLASSES.append(feature_class)
            monkeypatch.setattr(feature_class, "STORED_NAME", feature_class.name, raising=False)
            monkeypatch.setitem(STORED_CLASSES, feature_class.name, feature_class)

    yield register
    FEATURE_CLASSES[:] = original


def generate_events(seed):
    """Events of every kind, including deletes, over 100 days. Papers get attributes of every JSON type."""
    rng, events = random.Random(seed), []
    for event in generate_random_events(seed, 400, weights=[1, 2, 0.3]):
        events.append(event)
        if (key := event.get("node", "")).startswith("paper:") and rng.random() < 0.4:
            attrs = {"amount": rng.uniform(-500, 500), "country": rng.choice("ABC"), "seen": True, "note": None}
            events.append(make_node(key, attrs=dict(rng.sample(sorted(attrs.items()), rng.randrange(5)))))
    return [event | {"ts": index * 100 * 86_400 // len(events)} for index, event in enumerate(events)]


def get_feature(engine_state, feature_class):
    return engine_state.prediction_stores["paper"].classifier.features[FEATURE_CLASSES.index(feature_class)]


def read_values(feature, network):
    """Return the values by (node key, column name). Free slots are read too, as they must have none."""
    slots = np.arange(network.nodes.size, dtype=np.int32)
    offsets, names, values = feature.get_values(slots)
    keys, names = network.nodes.get_keys(slots).to_pylist(), names.to_pylist()
    rows = zip(keys, pairwise(offsets), strict=True)
    by_key = {(key, names[index]): values[index] for key, bounds in rows for index in range(*bounds)}
    assert len(by_key) == len(values)
    return by_key


def recompute_values(feature_class, network):
    feature = feature_class("paper")
    feature.update(network, network.as_changes())
    return read_values(feature, network)


def restore_engine(engine):
    state = deserialize_tree(serialize_tree(engine.view.state, np.array), lambda array: array)
    return Engine(restored=state, clock=ManualClock())


def test_feature_names_are_unique():
    names = ["prior", "words", *(feature_class.name for feature_class in FEATURE_CLASSES)]
    assert len(set(names)) == len(names)


@every_feature
@pytest.mark.parametrize("settings", [{}, {"retain": "20d"}], ids=["unlimited", "retention"])
def test_incremental_values_equal_recomputed_values(feature_class, settings, register_feature):
    """Checked after every window, across a restart, and on the previous window's view."""
    register_feature(feature_class)
    engine, history = Engine(classify="paper", clock=ManualClock(), **settings), []
    for index, events in enumerate(split_randomly(generate_events(len(settings)), 0, 25)):
        engine = restore_engine(engine) if index == 10 else engine
        engine.send(events)
        list(engine.close_window())
        history.append((engine.view, recompute_values(feature_class, engine.view.network)))
        for view, expected in history[-2:]:
            assert read_values(get_feature(view.state, feature_class), view.network) == pytest.approx(expected)
    assert len({frozenset(values.items()) for _, values in history}) > 5, "`generate_events` does not cover the feature"


@pytest.mark.parametrize("feature_class", [cls for cls in FEATURE_CLASSES if issubclass(cls, TokenFeature)])
def test_tokens_do_not_depend_on_label_values(feature_class):
    events = generate_events(0)
    relabelled = [event | {"label": "other"} if "label" in event else event for event in events]
    engines = [Engine(), Engine()]
    for engine, stream in zip(engines, (events, relabelled), strict=True):
        engine.send(stream)
        engine.flush()
    expected, actual = (recompute_values(feature_class, engine.view.network) for engine in engines)
    assert actual == expected != {}


def generate_degree_classes():
    """Only a paper's degree predicts its class."""
    events, truth = generate_communities(papers=300)
    edges = [make_edge(f"author:{key}-{n}", key) for key, name in truth.items() for n in range(1 + int(name[1]))]
    return edges + [event for event in events if event["kind"] == "label"], truth


def test_registered_feature_is_fitted_and_explained(register_feature):
    events, truth = generate_degree_classes()
    assert set(get_predictions(create_classified_engine(events)).values()) == {None}
    register_feature(DegreeTokens)
    engine = create_classified_engine(events)
    assert compute_accuracy(engine, truth) == 1
    explanation = explain_class(engine.view, "paper:4")
    assert (explanation.channels[0].name, explanation.attributes[0].name) == ("degree", "degree=2")
    assert sum(channel.share for channel in explanation.channels) == pytest.approx(explanation.score)


def test_checkpoint_with_other_features_is_queryable_and_then_rebuilt(register_feature):
    events, _ = generate_degree_classes()
    events += [make_edge("paper:4", "paper:1", "cites")]
    engine = restore_engine(create_classified_engine(events))
    explanation = explain_class(engine.view, "paper:4")
    register_feature(DegreeTokens)
    assert explain_class(engine.view, "paper:4") == explanation
    engine.send([make_node("paper:new")])
    engine.flush()
    expected = get_predictions(create_classified_engine([*events, make_node("paper:new")]), "confidence")
    assert get_predictions(engine, "confidence") == pytest.approx(expected, abs=1e-4)
    assert explain_class(engine.view, "paper:4") != explanation
