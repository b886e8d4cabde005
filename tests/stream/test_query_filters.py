"""Filtered peers, nodes that are not stored, and the cost of paths."""

import pytest

from hinstream.mining.similarity.costs import estimate_path_costs
from hinstream.state import NotFoundError, UsageError
from hinstream.state.snapshot import Snapshot
from hinstream.stream import Engine
from support import oracle
from support.events import generate_random_events, make_edge, make_label, make_node, make_text
from support.web import BIBLIOGRAPHY_EVENTS, serve_in_thread

APA, APWPA = "author-paper-author", "author-paper-word-paper-author"
EVENTS = [
    *generate_random_events(3, count=600, size=20, weights=[1, 2]),
    *(make_node(f"author:{n}", attrs={"Country": "NZ" if n % 8 else "DE", "n": n}, ts=5000) for n in range(0, 20, 4)),
]


def build_view(events, **settings):
    engine = Engine(**settings)
    engine.send(events)
    engine.flush()
    return engine.view


@pytest.fixture(scope="module")
def view():
    return build_view(EVENTS, similar=[APWPA], top_k=2)


@pytest.mark.parametrize(
    ("where", "numbers"),
    [(["country=de"], {0, 8, 16}), (["n=4", "n=8.0"], {4, 8}), (["n>=4", "n<16", "country != DE"], {4, 12})],
)
def test_conditions_apply_before_top_k(view, where, numbers):
    for start, peers in oracle.compute_pathsim_lists(oracle.compute_active_events(EVENTS), APWPA, 99).items():
        expected = [pair for pair in peers if pair[0] in {f"author:{n}" for n in numbers}][:2]
        assert oracle.to_peer_pairs(view.similar(start, APWPA, where=where).to_pylist()) == expected


def test_excluded_path_applies_before_top_k(view):
    active_events = oracle.compute_active_events(EVENTS)
    coauthors, remaining_count = oracle.compute_pathsim_lists(active_events, APA, 99), 0
    for start, peers in oracle.compute_pathsim_lists(active_events, APWPA, 99).items():
        expected = [pair for pair in peers if pair[0] not in dict(coauthors.get(start, []))][:2]
        assert oracle.to_peer_pairs(view.similar(start, APWPA, exclude_path=APA).to_pylist()) == expected
        remaining_count += len(expected)
    assert remaining_count


@pytest.mark.parametrize("path", [APWPA, "author-paper-venue-paper-author", "paper-[cites>]-paper-[<cites]-paper"])
def test_query_node_has_same_peers_as_stored_node(view, path):
    cited = next(event["dst"] for event in view.export() if event.get("rel") == "cites")
    edges = [
        make_edge("paper:new", "venue:0", "in"),
        make_edge("paper:new", cited, "cites"),
        make_edge("author:new", "paper:new"),
    ]
    stored = [event | {"ts": 6000} for event in (make_text("paper:new", "graph graph join"), *edges)]
    expected = oracle.compute_pathsim_lists(oracle.compute_active_events(EVENTS + stored), path, 5)[
        f"{path.split('-')[0]}:new"
    ]
    peers = view.similar(None, path, 5, text="Graph graph join", link=["venue:0", f"cites={cited}"], node_type="paper")
    assert oracle.to_peer_pairs(peers.to_pylist()) == expected


def test_query_node_gets_peers_and_class_over_http(tmp_path):
    with serve_in_thread(tmp_path, classify=["paper"]) as api:
        api.send([*BIBLIOGRAPHY_EVENTS, make_edge("author:a4", "paper:5"), make_text("paper:5", "join order")])
        query = {"path": APWPA, "text": "join index", "link": "author:a1"}
        assert {peer["node"] for peer in api.get("/similar", **query)} == {"author:a1", "author:a2", "author:a4"}
        reviewers = api.get("/similar", **query, exclude_path="author-paper-author-paper-author", top_k=1)
        assert [peer["node"] for peer in reviewers] == ["author:a4"]
        queries = [{"text": "neural"}, {"link": "author:a1"}, {"link": "cites=paper:3"}, {"text": "unheard"}]
        assert [api.get("/classes", **parameters)[0]["label"] for parameters in queries] == ["ml", "db", "ml", None]


@pytest.mark.parametrize(
    ("query", "error", "cause"),
    [
        ({"node": "author:0", "where": "contry=DE"}, NotFoundError, "did you mean 'country'"),
        ({"node": "author:0", "where": "DE"}, UsageError, "ATTR=VALUE"),
        ({"node": "author:0", "exclude_path": "author-paper"}, UsageError, "must end at"),
        ({"node": "author:0", "exclude_path": "author-papr-author"}, NotFoundError, "did you mean 'paper'"),
        ({"node": "author:same-prefx-1"}, NotFoundError, "did you mean 'author:same-prefix-1'"),
        ({"node": "author:0", "text": "graph"}, UsageError, "either"),
        ({"node": None}, UsageError, "name a node"),
        ({"node": None, "link": "cite=paper:4"}, NotFoundError, "did you mean 'cites'"),
        ({"node": None, "link": "venue:0"}, UsageError, "needs a link to a paper or a text"),
    ],
)
def test_invalid_query_error_names_cause(view, query, error, cause):
    with pytest.raises(error, match=cause):
        view.similar(path=APWPA, **query)


def test_sampled_method_rejects_query_node():
    view = build_view([make_text("paper:1", "join"), make_label("paper:1", "db")], classify=["paper"], method="sampled")
    with pytest.raises(UsageError, match="--method learned"):
        view.classes(text="join")


@pytest.mark.parametrize("sample_size", [2048, 12])
def test_path_cost_estimate_matches_matrices(view, monkeypatch, sample_size):
    monkeypatch.setattr("hinstream.mining.similarity.costs._MAX_SAMPLE_NODE_COUNT", sample_size)
    costs, snapshot = estimate_path_costs(view.network, "author", 2, 10), Snapshot(view.network)
    assert "author-[writes>]-paper-venue-paper-[<writes]-author" in [cost.path for cost in costs]
    for cost in costs:
        half = (snapshot.matrix(snapshot.path(cost.path).get_half()) > 0).astype(float)
        tolerance = 0.06 if sample_size > 100 else 0.6
        assert (cost.cells, cost.work) == pytest.approx((half.nnz, (half @ half.T).sum() / cost.nodes), tolerance, 0.5)
