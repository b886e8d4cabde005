"""`explain`, `suggest` and `evaluate`, from Python, over HTTP and on the command line."""

import csv
import math

import pytest

from hinstream.state import HinstreamError, NotFoundError, UsageError
from hinstream.stream.evaluation import cross_validate, evaluate
from hinstream.stream.explanations import explain_class, explain_peers, suggest
from support.cli import read_cli_rows, run_cli
from support.communities import create_classified_engine, generate_communities, get_predictions
from support.events import make_edge, make_label, make_node, write_events
from support.web import BIBLIOGRAPHY_EVENTS, serve_in_thread

APA = "author-paper-author"


def test_contributions_sum_to_score_and_match_published_confidence():
    events, _ = generate_communities(papers=90, classes=2, links=0.4, words=0.2)
    view = create_classified_engine(events).view
    for row in view.classes().to_pylist()[:30]:
        explanation = explain_class(view, row["node"], top=100)
        if row["given"]:
            assert (explanation.label, explanation.channels) == (row["label"], [])
            continue
        assert sum(channel.share for channel in explanation.channels) == pytest.approx(explanation.score)
        margin = sum(channel.share - channel.rival_share for channel in explanation.channels)
        assert 1 / (1 + math.exp(-margin)) == pytest.approx(row["confidence"], abs=1e-4)
        words = sum(channel.share for channel in explanation.channels if channel.name == "words")
        assert sum(word.share for word in explanation.words) == pytest.approx(words, abs=1e-5)


def test_contributions_sum_to_score_after_unpropagated_changes():
    engine = create_classified_engine(generate_communities(papers=1500)[0])
    engine.send([make_label("paper:new", "c0")])
    engine.flush()
    explanations = [explain_class(engine.view, key) for key in list(get_predictions(engine))[:20]]
    assert any(explanation.channels[-1].name == "changes not yet weighed" for explanation in explanations)
    for explanation in explanations:
        assert sum(channel.share for channel in explanation.channels) == pytest.approx(explanation.score)


def test_explanation_lists_contributing_words_attributes_and_labelled_nodes():
    events = [
        *BIBLIOGRAPHY_EVENTS,
        make_node("paper:2", attrs={"land": "NZ"}),
        make_node("paper:a/1", name="Joins", attrs={"land": "NZ"}),
    ]
    events += [
        make_edge("paper:far", "paper:via", "cites"),
        make_edge("paper:via", "paper:4", "cites"),
        make_node("paper:alone"),
    ]
    view = create_classified_engine(events).view
    explanation = explain_class(view, "paper:2")
    assert (explanation.label, explanation.rival) == ("db", "ml")
    assert {word.name for word in explanation.words} == {"join", "index"}
    assert [value.name for value in explanation.attributes] == ["land=NZ"]
    assert [(source.node, source.name) for source in explanation.labelled] == [("paper:a/1", "Joins")]
    assert {"cites>, 1 hop", "<writes, 2 hops"} <= {channel.name for channel in explanation.channels}
    assert [source.node for source in explain_class(view, "paper:far").labelled] == ["paper:3"]
    assert explain_class(view, "paper:alone").score is None
    with pytest.raises(NotFoundError, match="not being classified"):
        explain_class(view, "author:a1")
    with pytest.raises(UsageError, match="--method learned"):
        explain_class(create_classified_engine(events, method="sampled").view, "paper:2")


def test_single_class_is_explained_against_background():
    explanation = explain_class(create_classified_engine(BIBLIOGRAPHY_EVENTS[:-1]).view, "paper:2")
    assert (explanation.likeliest, explanation.rival, explanation.labelled[0].node) == ("db", None, "paper:a/1")
    assert sum(channel.share - channel.rival_share for channel in explanation.channels) > 0


@pytest.mark.parametrize(
    "path", [APA, "author-paper-word-paper-author", "author-paper-[cites]-paper-[cites]-paper-author"]
)
def test_middle_node_contributions_sum_to_pathsim_score(path):
    view = create_classified_engine(
        generate_communities(papers=60)[0] + [make_edge(f"author:{i}", "paper:0", weight=i + 1) for i in range(3)]
    ).view
    for peer in view.similar("author:1", path).to_pylist():
        explanation = explain_peers(view, "author:1", peer["node"], path, top=2)
        assert sum(middle.share for middle in explanation.middles) + explanation.others == pytest.approx(peer["score"])
        assert explanation.score == pytest.approx(peer["score"])


def test_isolated_node_has_no_middle_nodes():
    explanation = explain_peers(
        create_classified_engine([*BIBLIOGRAPHY_EVENTS, make_node("author:x")]).view, "author:x", "author:x", APA
    )
    assert (explanation.score, explanation.middles) == (0, [])


def test_suggestions_prefer_uncertain_high_degree_nodes_in_different_components():
    def make_clique(name, size):
        return [make_edge(f"paper:{name}{i}", f"paper:{name}{j}", "cites") for i in range(size) for j in range(i)]

    engine = create_classified_engine(
        [*BIBLIOGRAPHY_EVENTS, *make_clique("x", 7), *make_clique("y", 5), make_node("paper:alone")]
    )
    view = engine.view
    assert [key[6] for key in suggest(view, 2)["node"].to_pylist()] == ["x", "y"]
    assert sorted(suggest(view, 100)["node"].to_pylist()) == list(get_predictions(engine))
    with pytest.raises(NotFoundError, match="'author' is not being classified"):
        suggest(view, 2, "author")


def test_evaluation_reports_per_class_metrics_and_confusions():
    view = create_classified_engine([*BIBLIOGRAPHY_EVENTS, make_node("paper:alone")]).view
    scores = evaluate(view, {"paper:2": "db", "paper:4": "db", "paper:alone": "ir", "paper:3": "ml"})
    assert [tuple(row.values()) for row in scores["classes"]] == [
        ("db", 2, 1, 1, 0.5, pytest.approx(2 / 3)),
        ("ir", 1, 0, 0, 0, 0),
        ("ml", 0, 1, 0, 0, 0),
    ]
    assert [tuple(row.values()) for row in scores["confusions"]] == [("db", "ml", 1), ("ir", None, 1)]


@pytest.mark.parametrize("method", ["learned", "sampled"])
def test_cross_validation_estimates_accuracy_without_label_leakage(method):
    for signal in 0, 0.6:
        events, truth = generate_communities(papers=900, links=signal, words=signal / 2, labelled=0.34)
        engine = create_classified_engine(events, method=method)
        initial_predictions, scores = get_predictions(engine), cross_validate(engine.view)
        assert scores["nodes"] == engine.view.stats()["labels"] == 300
        assert scores["accuracy"] == pytest.approx(evaluate(engine.view, truth)["accuracy"], abs=0.1)
        assert get_predictions(engine) == initial_predictions


def test_cross_validation_requires_two_classes():
    with pytest.raises(HinstreamError, match="at least two classes"):
        cross_validate(create_classified_engine(BIBLIOGRAPHY_EVENTS[:-1]).view)


def test_http_routes_explain_suggest_and_evaluate(tmp_path):
    with serve_in_thread(tmp_path, classify=["paper"]) as api:
        api.send([*BIBLIOGRAPHY_EVENTS, make_label("paper:4", "ml")])
        assert api.get("/explain", node="paper:2")["labelled"][0]["name"] == "Fast joins"
        assert (
            api.get("/explain/similar", node="Author 1", other="author:a2", path=APA)["middles"][0]["node"]
            == "paper:a/1"
        )
        assert [row["node"] for row in api.get("/suggest")] == ["paper:2"]
        assert api.get("/evaluate")["classes"][0].items() >= {"label": "ml", "recall": 1}.items()
        assert api.request("/explain", node="paper:none").status == 404


def test_commands_explain_suggest_and_evaluate(tmp_path):
    run_cli("run", write_events(tmp_path / "a.jsonl", BIBLIOGRAPHY_EVENTS), "--classify", "paper", cwd=tmp_path)
    assert "Fast joins" in run_cli("explain", "paper:2", "--format", "table", cwd=tmp_path).stdout
    assert read_cli_rows("explain", "Author 1", "author:a2", "--path", APA, cwd=tmp_path)[0]["score"] == pytest.approx(
        2 / 3
    )
    assert "--path" in run_cli("explain", "Author 1", "author:a2", cwd=tmp_path, status=2).stderr
    assert len(read_cli_rows("suggest", "--top", 1, cwd=tmp_path)) == 1
    rows = dict(csv.reader(run_cli("evaluate", "--format", "csv", cwd=tmp_path).stdout.splitlines()))
    assert (rows["nodes"], rows["classes.1.label"]) == ("2", "db")
