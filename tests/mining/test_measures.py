"""`similar --measure`, and PathSim with pruning."""

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

from hinstream.mining.similarity import simrank
from hinstream.mining.similarity.pruned import PathSimBounds, PrunedPathSim, compute_co_clusters, compute_row_bound
from hinstream.mining.similarity.query import MEASURES
from hinstream.state import Snapshot, UsageError
from hinstream.stream import Engine
from support.events import generate_random_events, make_edge, make_node
from support.snapshots import TOY, generate_bibliography, make_toy_events

PEERS = ["A3", "A4", "A2", "A1"]


def build_view(events, **settings):
    engine = Engine(**settings)
    engine.send(events)
    engine.flush()
    return engine.view


def query_scores(view, start, path, measure):
    table = view.similar(start, path, 1000, measure=measure)
    return dict(zip(table["node"].to_pylist(), table["score"].to_pylist(), strict=True))


TOY_TABLE = {
    "pagerank": [0.3761, 0.0133, 0.0162, 0.0046],
    "simrank": [0.7156, 0.5724, 0.7125, 0.1844],
    "random-walk": [0.8983, 0.0238, 0.0390, 0],
    "pairwise-walk": [0.5714, 0.4444, 0.5556, 0],
    "pathsim": [0.0826, 0.8, 1, 0],
    "normalized-count": [0.0826, 0.8, 1, 0],
    "path-count": [120, 4, 5, 0],
    "count-ratio": [0.8955, 0.0299, 0.0373, 0],
    "symmetric-ratio": [0.9326, 0.0649, 0.0746, 0],
    "symmetric-walk": [0.9368, 0.0476, 0.0779, 0],
}


@pytest.mark.parametrize("measure", MEASURES)
def test_scores_equal_example_of_pathsim_paper(measure):
    actual = query_scores(build_view(make_toy_events()), "author:A5", "author-venue-author", measure)
    assert [actual.get(f"author:{name}", 0) for name in PEERS] == pytest.approx(TOY_TABLE[measure], abs=1e-4)
    assert "author:A5" not in actual


def normalize_rows(matrix):
    return matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)


def multiply_all(matrices):
    return np.linalg.multi_dot([np.eye(len(matrices[0])), *matrices])


@pytest.mark.parametrize("path", ["author-paper-[cites>]-paper-venue-paper", "author-paper-word-paper-author"])
def test_path_measures_equal_dense_definitions(path):
    view = build_view(generate_random_events(3, 200, weights=[1, 2, 0.3]))
    snapshot = Snapshot(view.network)
    steps = [step.toarray() for step in snapshot.steps(path)]
    forward, backward = [normalize_rows(step) for step in steps], [normalize_rows(step.T) for step in steps[::-1]]
    counts = multiply_all(steps)
    expected = {
        "path-count": counts,
        "random-walk": multiply_all(forward),
        "symmetric-walk": multiply_all(forward) + multiply_all(backward).T,
        "pairwise-walk": multiply_all(forward[:2]) @ multiply_all(backward[:2]).T,
        "count-ratio": normalize_rows(counts),
        "symmetric-ratio": normalize_rows(counts) + normalize_rows(counts.T).T,
    }
    if path.endswith("paper"):
        expected["normalized-count"] = 2 * counts / np.maximum(counts.sum(1)[:, None] + counts.sum(0), 1e-300)
    assert counts.any()
    ends = snapshot.keys(path.rpartition("-")[2]).to_pylist()
    for measure, matrix in expected.items():
        for start, row in zip(snapshot.keys("author").to_pylist(), matrix, strict=True):
            expected_scores = {end: score for end, score in zip(ends, row, strict=True) if score and end != start}
            assert query_scores(view, start, path, measure) == pytest.approx(expected_scores, rel=1e-5), measure


@pytest.mark.parametrize("shape", [(9, 30), (30, 9), (70, 80)])
def test_simrank_equals_iteration_on_full_graph(shape):
    biadjacency = random_array(shape, density=1.5 / min(shape), rng=1, format="csr")
    dense = biadjacency.toarray()
    step = normalize_rows(np.block([[np.zeros((shape[0],) * 2), dense], [dense.T, np.zeros((shape[1],) * 2)]]))
    scores = np.eye(sum(shape))
    for _ in range(80):
        scores = 0.8 * step @ scores @ step.T
        np.fill_diagonal(scores, 1)
    for row in range(9):
        assert simrank.compute_simrank_row(biadjacency, row) == pytest.approx(scores[row, : shape[0]], abs=1e-5)


def test_unsupported_measure_error_names_its_cause(monkeypatch):
    view = build_view([*make_toy_events(), make_node("author:Alone")])
    assert [query_scores(view, "author:Alone", "AVA", measure) for measure in MEASURES] == [{}] * len(MEASURES)
    monkeypatch.setattr(simrank, "MAX_NODE_COUNT", 3)
    for path, measure, message in [
        ("AVA", "simrank", "at most 3 connected nodes.* 5 and 4"),
        ("author-venue", "pagerank", "pagerank needs a round-trip path"),
        ("author-venue", "pairwise-walk", "needs a middle type"),
        ("AVA", "page-rank", "did you mean 'pagerank'"),
    ]:
        with pytest.raises(UsageError, match=message):
            view.similar("author:A5", path, measure=measure)


def test_filters_apply_to_other_measures_and_other_end_types():
    view = build_view(
        [*make_toy_events(), make_edge("author:A4", "venue:KDD"), make_node("venue:KDD", attrs={"old": False})]
    )
    actual = view.similar(
        "author:A5", "AVAV", 1, measure="path-count", exclude_path=["author-venue"], where=["old=false"]
    )
    assert actual.to_pylist() == [{"node": "venue:KDD", "name": None, "score": 4}]


def test_bounds_equal_example_of_pathsim_paper():
    half = csr_array(np.array(list(TOY.values()), float))
    bounds = PathSimBounds(half, np.array([0, 0, 1, 1, 2]), np.array([0, 0, 1, 1]))
    row_bounds = [compute_row_bound(bounds.cluster_norms, bounds.squared_norms, 0, other) for other in range(1, 5)]
    assert row_bounds == pytest.approx([0.0829, 0.8944, 1, 0], abs=1e-4)
    assert bounds.compute_cluster_bounds(0)[1] == pytest.approx(2)
    bounds.min_squared_norms[:] = 1
    assert bounds.compute_cluster_bounds(0)[1] == pytest.approx(10 / 3)


@pytest.mark.parametrize("scale", [1, 0.01])
def test_pruning_equals_brute_force_for_any_clustering(scale):
    rng = np.random.default_rng(0)
    dense = scale * rng.integers(1, 4, (120, 12)) * (rng.random((120, 12)) < 0.2)
    half, squared_norms = csr_array(dense.astype(float)), (dense**2).sum(axis=1)
    exact = (2 * dense @ dense.T / np.maximum(squared_norms + squared_norms[:, None], 1e-300)).astype(np.float32)
    np.fill_diagonal(exact, 0)
    for clusters in compute_co_clusters(half, 30, 6, rng), (rng.integers(40, size=120), rng.integers(3, size=12)):
        bounds, scored_count = PathSimBounds(half, *clusters), 0
        for row, expected in enumerate(exact):
            peers, scores, count = bounds.find_top_rows(row, 5)
            order = np.argsort(-expected, kind="stable")[:5]
            assert peers.tolist() == order[expected[order] > 0].tolist()
            assert scores == pytest.approx(expected[peers])
            scored_count += count
        assert scored_count < np.count_nonzero(exact)


def test_pruning_index_has_one_cluster_by_default():
    bounds = PrunedPathSim(Snapshot(build_view(generate_bibliography()).network), "APVPA").bounds
    assert (len(bounds.compute_cluster_bounds(0)), bounds.cluster_norms.shape[1]) == (1, 1)


@pytest.mark.parametrize("clusters", [{}, {"target_clusters": 50, "feature_clusters": 20}])
def test_pruned_results_equal_live_lists(clusters):
    view = build_view(generate_bibliography(), similar=["APVPA"])
    snapshot = Snapshot(view.network)
    index = PrunedPathSim(snapshot, "APVPA", **clusters)
    for key in snapshot.keys("author").to_pylist():
        assert index.similar(key).to_pylist() == view.similar(key, "APVPA").to_pylist()
