"""The learned classifier's predictions on networks whose expected classes are evident."""

import numpy as np
import pytest

from hinstream.stream.evaluation import evaluate
from support.communities import compute_accuracy, create_classified_engine, generate_communities, get_predictions
from support.events import make_edge, make_label, make_node, make_text


def make_citations(*pairs, **fields):
    return [make_edge(f"paper:{a}", f"paper:{b}", "cites", **fields) for a, b in pairs]


def make_labels(**classes):
    return [make_label(f"paper:{paper}", name) for paper, name in classes.items()]


def test_chain_splits_at_its_midpoint():
    engine = create_classified_engine(
        make_citations(*zip("abcdefg", "bcdefgh", strict=True)) + make_labels(a="x", h="y")
    )
    assert "".join(get_predictions(engine).values()) == "xxxyyy"


def test_text_alone_classifies_and_unlabelled_nodes_extend_vocabulary():
    texts = {"a": "join index", "b": "neural kernel", "c": "fast join", "d": "deep neural", "e": "deep", "f": "cheese"}
    engine = create_classified_engine(
        [make_text(f"paper:{key}", words) for key, words in texts.items()] + make_labels(a="db", b="ml")
    )
    assert list(get_predictions(engine).values()) == ["db", "ml", "ml", None]
    assert get_predictions(engine, "confidence")["paper:f"] == 0


@pytest.mark.parametrize("top", [0, 1, 7, 40, 1000])
@pytest.mark.parametrize("class_name", [None, "c1"])
def test_top_rows_of_class_equal_prefix_of_sorted_table(class_name, top):
    view = create_classified_engine(generate_communities(papers=150)[0]).view
    rows = [row for row in view.classes().to_pylist() if class_name in (None, row["label"])]
    rows.sort(key=lambda row: (-row["confidence"], row["node"]))
    assert view.classes(label=class_name, top=top).to_pylist() == rows[:top]


def test_attributes_alone_classify():
    attrs = {"a": {"year": 1991}, "b": {"land": "NZ"}, "c": {"year": 1993, "x": None}, "d": {"land": "NZ", "n": -1e300}}
    engine = create_classified_engine(
        [make_node(f"paper:{key}", attrs=values) for key, values in attrs.items()] + make_labels(a="old", b="far")
    )
    assert list(get_predictions(engine).values()) == ["old", "far"]


def test_time_improves_accuracy_under_drift_but_does_not_classify_alone():
    events, truth = generate_communities(papers=900, links=0.3, words=0.1)
    dates = [make_node(paper, ts=f"200{name[1]}-01-01") for paper, name in truth.items()]
    engine = create_classified_engine([*events, *dates, make_node("paper:bare", ts="2001-01-01")])
    predictions = get_predictions(engine)
    assert predictions.pop("paper:bare") is None
    assert (
        np.mean([truth[paper] == name for paper, name in predictions.items()])
        > 0.95
        > compute_accuracy(create_classified_engine(events), truth)
    )


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_heavier_edge_dominates_at_any_scale(scale):
    events = (
        make_citations("ca", "db", weight=3 * scale)
        + make_citations("cb", "da", weight=scale)
        + make_labels(a="x", b="y")
    )
    assert list(get_predictions(create_classified_engine(events)).values()) == ["x", "y"]


def test_neighbours_outweigh_the_prior():
    common = make_labels(**dict.fromkeys("abcdefg", "common"), h="rare")
    assert get_predictions(create_classified_engine(common + make_citations("xa", "bx", "xh", "yh"))) == {
        "paper:x": "common",
        "paper:y": "rare",
    }


def test_type_shares_labels_only_while_its_classes_are_a_subset():
    events = [make_edge(f"author:{i}", f"paper:{i}") for i in range(3)]
    events += [make_edge(f"paper:{i}", f"venue:{i % 2}", "in") for i in range(3)] + [
        make_label("venue:0", "db"),
        make_label("venue:1", "ml"),
    ]
    engine = create_classified_engine(events, "author")
    assert list(get_predictions(engine).values()) == ["db", "ml", "db"]
    engine.send([make_label("author:0", "db")])
    engine.flush()
    assert list(get_predictions(engine).values()) == ["ml", "db"]
    engine.send([make_label("author:0", "student"), make_label("author:1", "professor")])
    engine.flush()
    assert get_predictions(engine) == {"author:2": "student"}


def test_node_without_text_uses_words_of_neighbours():
    events = [make_edge(f"author:{i}", f"paper:{i}") for i in range(3)] + [
        make_label("author:0", "db"),
        make_label("author:1", "ml"),
    ]
    events += [
        make_text(f"paper:{i}", words) for i, words in enumerate(["join index", "neural nets", "neural kernels"])
    ]
    assert get_predictions(create_classified_engine(events, "author")) == {"author:2": "ml"}


@pytest.mark.parametrize(("links", "words"), [(0.9, 0), (0, 0.7)])
def test_uninformative_channel_does_not_lower_accuracy(links, words):
    events, truth = generate_communities(papers=900, links=links, words=words)
    informative_events = [event for event in events if event["kind"] != ("text" if links else "edge")]
    assert (
        compute_accuracy(create_classified_engine(events), truth)
        > compute_accuracy(create_classified_engine(informative_events), truth) - 0.02
        > 0.8
    )


def test_confidence_is_calibrated_and_threshold_abstains():
    events, truth = generate_communities(papers=3000, classes=6, links=0.5, words=0.3)
    scores = evaluate(create_classified_engine(events).view, truth)
    assert 0.4 < scores["accuracy"] < 0.9
    assert scores["calibration_error"] < 0.06
    thresholded = evaluate(create_classified_engine(events, min_confidence=0.8).view, truth)
    assert 0.05 < thresholded["coverage"] < 0.9
    assert thresholded["accuracy"] / thresholded["coverage"] > 0.8


@pytest.mark.parametrize("label_count", [3, 25])
def test_one_class_mode_ranks_positives_above_background(label_count):
    events, truth = generate_communities(papers=1000, classes=10, words=0.7)
    events = [event for event in events if event["kind"] != "label"]
    engine = create_classified_engine(events + [make_label(f"paper:{10 * i}", "c0") for i in range(label_count)])
    confidence = get_predictions(engine, "confidence")
    ranked = sorted(confidence, key=confidence.get, reverse=True)
    assert np.mean([truth[paper] == "c0" for paper in ranked[:30]]) > 0.8
    assert 0 < sum(name == "c0" for name in get_predictions(engine).values()) < 200


def test_one_class_mode_without_signal_does_not_flag_all_nodes():
    events, _ = generate_communities(papers=600, links=0, words=0)
    engine = create_classified_engine([event for event in events if event.get("label", "c0") == "c0"])
    assert sum(name == "c0" for name in get_predictions(engine).values()) < 200


def test_ten_thousand_classes():
    events = [
        event
        for i in range(10_000)
        for event in (make_label(f"paper:{i}", f"c{i}"), make_edge("author:all", f"paper:{i}"))
    ]
    events += [make_text(f"paper:{prefix}{i}", f"common w{i}") for i in range(10_000) for prefix in ("", "x")]
    assert compute_accuracy(create_classified_engine(events), {f"paper:x{i}": f"c{i}" for i in range(10_000)}) == 1
