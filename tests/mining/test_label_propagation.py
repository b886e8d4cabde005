"""GNetMine and RankClass."""

import numpy as np
import pytest

from hinstream.mining.batch import Run
from hinstream.mining.batch.labels import encode_one_hot
from hinstream.mining.classification.batch.gnetmine import GNetMine
from hinstream.mining.classification.batch.problem import PropagationProblem, RelationMatrix
from hinstream.mining.classification.batch.rankclass import RankClass
from hinstream.state import HinstreamError
from support.events import make_edge, make_label, make_node, make_text
from support.snapshots import (
    AREAS,
    build_snapshot,
    generate_bibliography,
    get_area,
    get_bibliography_snapshot,
    load_fourarea,
    select_rows_of_type,
)

SILENT_RUN = Run(np.random.default_rng(0), lambda fraction, message: None, None, map)
VENUES = {"venue:db0": "db", "venue:ir0": "ir", "venue:ml0": "ml"}


def normalize_symmetric(matrix):
    rows, columns = (np.sqrt(np.maximum(matrix.sum(axis=axis, keepdims=True), 1e-300)) for axis in (1, 0))
    return matrix / rows / columns


def build_author_paper_problem():
    snapshot = get_bibliography_snapshot()
    writes, cites = snapshot.matrix("author-paper"), snapshot.matrix("paper-paper")
    labels = {name: encode_one_hot(snapshot.labels(name), 3) for name in ("author", "paper")}
    problem = PropagationProblem(
        [RelationMatrix("author", "paper", writes), RelationMatrix("paper", "paper", cites)], labels
    )
    return problem, writes.toarray(), cites.toarray()


def test_gnetmine_on_single_edge_converges_to_closed_form():
    writes = build_snapshot([make_edge("author:a", "paper:p")]).matrix("author-paper")
    problem = PropagationProblem(
        [RelationMatrix("author", "paper", writes)], {"author": np.ones((1, 1)), "paper": np.zeros((1, 1))}
    )
    scores = GNetMine()._propagate(problem, SILENT_RUN, "")[0]
    assert [scores["author"].item(), scores["paper"].item()] == pytest.approx([0.6, 0.4], abs=1e-3)


def test_gnetmine_solves_its_linear_system():
    problem, writes, cites = build_author_paper_problem()
    transition = normalize_symmetric(writes)
    system = np.block(
        [
            [0.3 * np.eye(45), -0.2 * transition],
            [-0.2 * transition.T, 0.7 * np.eye(240) - 0.4 * normalize_symmetric(cites)],
        ]
    )
    expected = np.linalg.solve(system, 0.1 * np.vstack(list(problem.labels.values())))
    assert np.vstack(list(GNetMine()._propagate(problem, SILENT_RUN, "")[0].values())) == pytest.approx(
        expected, abs=1e-3
    )


def test_rankclass_equals_reference_with_one_network_per_class():
    problem, writes, cites = build_author_paper_problem()
    actual = RankClass(rounds=4)._propagate(problem, SILENT_RUN, "")
    for k in range(3):
        initial = authors, papers = [labels[:, k] / labels[:, k].sum() for labels in problem.labels.values()]
        class_writes, class_cites = writes, cites
        for t in range(1, 5):
            transition = normalize_symmetric(class_writes)
            authors, papers = (
                0.2 * transition @ papers + 0.1 * initial[0],
                0.2 * transition.T @ authors + 0.2 * normalize_symmetric(class_cites) @ papers + 0.1 * initial[1],
            )
            authors, papers = authors / authors.sum(), papers / papers.sum()
            class_writes = writes * (2.0**-t + np.sqrt(np.outer(authors / authors.max(), papers / papers.max())))
            class_cites = cites * (2.0**-t + np.sqrt(np.outer(papers, papers)) / papers.max())
        assert actual["author"][:, k] == pytest.approx(authors)
        assert actual["paper"][:, k] == pytest.approx(papers)


@pytest.mark.parametrize(
    "algorithm", [GNetMine(), GNetMine(labels=VENUES), RankClass(), RankClass(labels=VENUES), RankClass(sizes="em")]
)
def test_labels_propagate_to_every_type_regardless_of_weight_scale(algorithm):
    result = algorithm.fit(build_snapshot([*generate_bibliography(), make_node("paper:alone")]))
    rows = {row["node"]: row for row in result["classes"].to_pylist()}
    assert (rows.pop("paper:alone")["label"], result.metrics["unreached"]) == (None, 1)
    assert np.mean([row["label"] == get_area(key) for key, row in rows.items()]) > 0.9
    assert sum(row["given"] for row in rows.values()) == (len(algorithm.labels) or 96)
    sums = result["ranks"].group_by(["type", "label"]).aggregate([("score", "sum")])["score_sum"]
    assert sums.to_pylist() == pytest.approx([1] * 12)
    heavy = [event | {"weight": 1000} if event.get("rel") == "writes" else event for event in generate_bibliography()]
    scaled = algorithm.fit(build_snapshot(heavy))["classes"]
    assert scaled["confidence"].to_pylist() == pytest.approx([row["confidence"] for row in rows.values()], rel=1e-5)


def test_types_restrict_propagation_and_missing_labels_raise_error():
    snapshot = build_snapshot(
        [make_edge("a:1", "b:1"), make_edge("b:1", "c:1"), make_label("a:1", "x"), make_label("c:1", "y")]
    )
    assert RankClass(types=("b", "c")).fit(snapshot)["classes"]["label"].to_pylist() == ["y", "y"]
    with pytest.raises(HinstreamError, match="no node of b has a label"):
        GNetMine(types=("b",)).fit(snapshot)


def test_one_labelled_venue_per_area_classifies_four_area_network():
    snapshot, areas = load_fourarea()
    labels = {venue: area for area, venue in {area: venue for venue, area in reversed(areas.items())}.items()}
    result = RankClass(labels=labels).fit(snapshot)
    assert sum(row["label"] == areas[row["node"]] for row in select_rows_of_type(result["classes"], "venue")) >= 18
    words = {group.title: group.parts[-1].labels for group in result.pictures[1:]}
    assert "database" in words["Database"]
    assert "retrieval" in words["Information Retrieval"]


def compute_accuracy(result, expected):
    actual = {row["node"]: row["label"] for row in result["classes"].to_pylist() if not row["given"]}
    return np.mean([actual[key] == name for key, name in expected.items() if key in actual])


def generate_communities(sizes, label_counts):
    """Each item has 6 of 40 tags. Three in four are among the 20 tags of its class."""
    rng, events, expected = np.random.default_rng(0), [], {}
    for index, (size, label_count) in enumerate(zip(sizes, label_counts, strict=True)):
        for number in range(size):
            expected[item := f"item:{index}-{number}"] = f"class{index}"
            tags = 20 * np.where(rng.random(6) < 0.75, index, 1 - index) + rng.integers(20, size=6)
            events += [make_edge(item, f"tag:{tag}", "has") for tag in tags]
            events += [make_label(item, expected[item])] * (number < label_count)
    return build_snapshot(events), expected


@pytest.mark.parametrize("algorithm", [GNetMine, RankClass])
def test_class_with_more_labels_is_not_favoured(algorithm):
    snapshot, expected = generate_communities(sizes=(400, 400), label_counts=(120, 15))
    assert compute_accuracy(algorithm().fit(snapshot), expected) > 0.78


@pytest.mark.parametrize("algorithm", [GNetMine, RankClass])
def test_larger_class_keeps_its_prior_when_labels_are_representative(algorithm):
    snapshot, expected = generate_communities(sizes=(900, 150), label_counts=(180, 30))
    assert compute_accuracy(algorithm().fit(snapshot), expected) > 0.88


@pytest.mark.parametrize("algorithm", [GNetMine(), RankClass(), RankClass(sizes="em")])
@pytest.mark.parametrize("genres", [("comedy",), ("comedy", "drama"), ("comedy", "drama", "db")])
def test_types_with_separate_class_sets_do_not_exchange_classes(algorithm, genres):
    events = generate_bibliography()
    for number in range(90):
        events += [
            make_text(f"movie:{number}", "method neural search"),
            make_edge(f"actor:{number % 9}", f"movie:{number}"),
        ]
        events += [make_label(f"movie:{number}", genres[number % len(genres)])] * (number < 80)
    result = algorithm.fit(build_snapshot(events))
    for table in result["classes"], result["ranks"]:
        for node_type, expected in {"paper": AREAS, "venue": AREAS, "movie": genres, "actor": genres}.items():
            assert set() < {row["label"] for row in select_rows_of_type(table, node_type)} <= set(expected), node_type


@pytest.mark.parametrize("algorithm", [GNetMine, RankClass])
def test_few_labels_on_linked_types_form_one_class_set(algorithm):
    result = algorithm(labels={"venue:db0": "db", "author:ir1": "ir", "paper:ml7": "ml"}).fit(
        get_bibliography_snapshot()
    )
    assert compute_accuracy(result, {key: get_area(key) for key in result["classes"]["node"].to_pylist()}) > 0.85
