import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
from openapi_schema_validator import OAS31Validator
from openapi_spec_validator import validate

from hinstream.consumers.queries import QUERIES, Route
from hinstream.consumers.queries.nodes import node as query_node
from hinstream.consumers.web import server
from hinstream.consumers.web.client import ARROW
from hinstream.stream import Engine
from support.broker import wait_until
from support.events import make_edge, make_node
from support.web import BIBLIOGRAPHY_EVENTS, WAIT_TIMEOUT_SECONDS, serve_in_thread

APA = "author-paper-author"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serve_in_thread(tmp_path_factory.mktemp("library"), classify=["paper"], similar=[APA]) as api:
        api.send([*BIBLIOGRAPHY_EVENTS, "{"])
        wait_until(lambda: api.context.view.state.is_converged)
        yield api


def test_node_has_class_words_and_neighbours(api):
    paper = api.get("/node", node="paper:a/1")
    assert (paper["name"], paper["label"], paper["given"], paper["confidence"]) == ("Fast joins", "db", True, 1)
    assert paper["texts"] == {"title": "join join join index"}
    assert list(paper["words"].items()) == [("join", 3), ("index", 1)]
    assert {tuple(neighbour.values()) for neighbour in paper["neighbours"]} == {
        ("author:a1", "Author 1", None, "writes", "in", 1),
        ("author:a2", "Äuthor 2", None, "writes", "in", 1),
        ("paper:2", None, "db", "cites", "in", 2),
    }
    predicted, [class_row] = api.get("/node", node="paper:4"), api.get("/classes", node="paper:4")
    assert (class_row["label"], class_row["given"]) == ("ml", False)
    assert {name: predicted[name] for name in class_row} == class_row
    author = api.get("/node", node="Author 1")
    assert (author["attrs"], author["label"], author["confidence"]) == ({"country": "NZ"}, None, None)


def test_high_degree_node_lists_each_relation():
    engine = Engine()
    engine.send(
        [make_edge("shop:1", "city:1", "in"), *(make_edge(f"user:{n}", "shop:1", "likes") for n in range(6000))]
    )
    engine.flush()
    hub = query_node(engine.view, "shop:1", neighbours=4)
    assert hub.degree == 6001
    assert sorted(neighbour.rel for neighbour in hub.neighbours) == ["in", "likes", "likes", "likes"]


def test_similar_on_live_and_ad_hoc_paths(api):
    expected = [{"node": "author:a2", "name": "Äuthor 2", "score": 0.6666667}]
    assert api.get("/similar", node="author:a1", path="APA") == expected
    assert api.get("/similar", node="author:a1", path="author-[writes>]-paper-[<writes]-author") == expected
    posted = api.request("/similar", json.dumps({"node": "author:a1", "path": APA}), {"Accept": ARROW})
    assert pa.ipc.open_stream(posted.body).read_all()["node"].to_pylist() == ["author:a2"]


def test_search_ranks_exact_then_prefix_then_degree(tmp_path):
    names = {"a:1": "Ölberg Road", "a:2": "The Ölberg", "a:3": "ölberg", "a:4": "Old Ölberg", "b:5": "Other .*"}
    with serve_in_thread(tmp_path) as api:
        api.send([*(make_node(key, name=name) for key, name in names.items()), make_edge("a:4", "b:5")])

        def search_nodes(q, **options):
            return [match["node"] for match in api.get("/search", q=q, **options)]

        assert search_nodes("ÖLBERG") == ["a:3", "a:1", "a:4", "a:2"]
        assert search_nodes("ölberg", limit=2) == ["a:3", "a:1"]
        assert search_nodes("road  öl") == ["a:1"]
        assert search_nodes(".*") == search_nodes("B:5") == search_nodes("", type="B") == ["b:5"]
        assert search_nodes("nothing") == []


def test_schema_class_sizes_keywords_and_windows(api):
    assert api.get("/schema") == {
        "types": [
            {"type": "paper", "count": 4, "labelled": 2, "classified": True},
            {"type": "author", "count": 3, "labelled": 0, "classified": False},
        ],
        "relations": [
            {"rel": "writes", "src": "author", "dst": "paper", "count": 5},
            {"rel": "cites", "src": "paper", "dst": "paper", "count": 2},
        ],
        "paths": [APA],
    }
    assert api.get("/classes/sizes") == {"paper": {"db": 2, "ml": 2}}
    assert [(row["word"], row["label"]) for row in api.get("/keywords")] == [("join", "db"), ("neural", "ml")]
    assert {row["label"]: row["words"] for row in api.get("/keywords/by-class")} == {"db": ["join"], "ml": ["neural"]}
    first = api.get("/windows", limit=1000)[-1]
    assert (first["window"], first["events"], first["rejected"]) == (1, len(BIBLIOGRAPHY_EVENTS), 1)


@pytest.mark.parametrize(
    ("route", "parameters", "status", "message"),
    [
        ("/node", {}, 400, "needs the parameter `node`"),
        ("/node", {"node": "paper:99"}, 404, "no node"),
        ("/node", {"node": b"\xff"}, 404, "no node"),
        ("/node", {"node": ["paper:2", "paper:3"]}, 400, "given 2 times"),
        ("/node", {"node": "paper:2", "neighbors": 1}, 400, "did you mean 'neighbours'"),
        ("/node", {"node": "paper:2", "words": -1}, 400, "words: expected `int` >= 0"),
        ("/similar", {"node": "author:a1", "path": "author-paper"}, 400, "needs a round-trip path"),
        ("/similar", {"node": "author:a1", "path": "author-papr-author"}, 404, "did you mean 'paper'"),
        ("/similar", {"body": "[1"}, 400, "JSON object"),
        ("/classes", {"top": 10**30}, 400, "top"),
        ("/nodes", {}, 404, "did you mean '/node'"),
        ("/events", {}, 405, "takes POST"),
    ],
)
def test_invalid_query_returns_status_and_cause(api, route, parameters, status, message):
    response = api.request(route, **parameters)
    assert response.status == status
    assert message in response.json["error"]


def test_responses_match_openapi_document_and_manual_lists_every_route(api):
    document = api.get("/openapi.json")
    validate(document)
    manual = (Path(__file__).parents[3] / "docs" / "http.md").read_text(encoding="utf-8")
    assert [route for route in document["paths"] if f" {route}`" not in manual] == []
    queries = {
        **{route: {} for route in ("/classes", "/classes/sizes", "/keywords", "/keywords/by-class", "/search")},
        **{route: {} for route in ("/schema", "/stats", "/status", "/windows", "/rejected", "/timeline", "/readyz")},
        **{route: {"node": "paper:2"} for route in ("/node", "/names")},
        "/similar": {"node": "author:a1", "path": APA},
    }
    wait_until(lambda: api.get("/timeline"))
    for route, parameters in queries.items():
        operation, result = document["paths"][route]["get"], api.get(route, **parameters)
        assert result
        assert set(parameters) <= {parameter["name"] for parameter in operation["parameters"]}
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        OAS31Validator(schema | {"components": document["components"]}).validate(result)


def test_slow_queries_block_nothing_and_read_one_window(tmp_path, monkeypatch):
    started, release = threading.Semaphore(0), threading.Event()

    def run_slow_query(view) -> dict:
        started.release()
        release.wait(WAIT_TIMEOUT_SECONDS)
        return {"degree": query_node(view, "author:a1").degree}

    monkeypatch.setitem(QUERIES, "/slow", Route("/slow", run_slow_query))
    with serve_in_thread(tmp_path) as api, ThreadPoolExecutor(2) as executor:
        try:
            api.context.slow_executor.max_pending = 2
            api.send([make_edge("author:a1", "paper:1")])
            futures = [executor.submit(api.request, "/slow") for _ in range(2)]
            assert all(started.acquire(timeout=WAIT_TIMEOUT_SECONDS) for _ in futures)
            api.send([make_edge("author:a1", "paper:2")])
            assert api.get("/node", node="author:a1")["degree"] == 2
            assert api.request("/slow").status == 429
        finally:
            release.set()
        for future in futures:
            assert (future.result().json, future.result().headers["Hinstream-Window"]) == ({"degree": 1}, "1")


@pytest.mark.parametrize(
    ("limit", "message"), [("QUERY_MAX_ELEMENTS", "numbers at once"), ("QUERY_TIMEOUT_SECONDS", "takes more")]
)
def test_query_over_its_limit_is_aborted(api, monkeypatch, limit, message):
    monkeypatch.setattr(server, limit, 0)
    response = api.request("/similar", node="paper:2", path="paper-word-paper")
    assert response.status == 422
    assert message in response.json["error"]
