import json

import pytest
from typer.testing import CliRunner

from hinstream.app.cli import app
from hinstream.consumers import Pipeline
from hinstream.consumers.batch.embeddings import find_similar_by_vector, open_vector_search
from hinstream.consumers.batch.folder import mine
from hinstream.consumers.batch.runs import get_job_directory
from hinstream.mining.embedding import search
from hinstream.mining.embedding.metapath2vec import Metapath2Vec
from hinstream.mining.embedding.quality import normalize_vectors
from hinstream.mining.embedding.vectors import get_vector_matrix
from hinstream.mining.ranking.rank import Rank
from hinstream.state import NotFoundError, UsageError
from hinstream.stream import Engine
from support.events import make_delete, make_node
from support.snapshots import generate_bibliography, get_bibliography_snapshot
from support.web import serve_in_thread


def mine_embedding(output_directory, seed=0):
    """Write a result to `output_directory`, and return all peers of author:db1 by brute force."""
    algorithm = Metapath2Vec(path="author-paper-author", walks=5, dimensions=16, seed=seed)
    table = mine(algorithm, get_bibliography_snapshot(), output_directory)[0]["vectors"]
    vectors = dict(zip(table["node"].to_pylist(), normalize_vectors(get_vector_matrix(table)), strict=True))
    query_vector = vectors.pop("author:db1")
    cosines = {key: vector @ query_vector for key, vector in vectors.items() if key.startswith("author:")}
    return {key: cosines[key] for key in sorted(cosines, key=cosines.get, reverse=True) if cosines[key] > 0}


def get_node_keys(rows):
    return [row["node"] for row in rows]


def build_view(events):
    engine = Engine()
    engine.send(events)
    engine.flush()
    return engine.view


def test_search_is_exact_skips_deleted_nodes_and_filters_before_top_k(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_CHUNK_SIZE", 2)
    expected = mine_embedding(tmp_path)
    del expected[deleted_node := next(iter(expected))]
    view, vectors = (
        build_view([*generate_bibliography(), make_delete(make_node(deleted_node), ts="2020-01-01")]),
        open_vector_search(tmp_path),
    )
    rows = find_similar_by_vector(view, vectors, "Db Author 1", 5).to_pylist()
    assert get_node_keys(rows) == [*expected][:5]
    assert [row["score"] for row in rows] == pytest.approx([*expected.values()][:5], abs=1e-5)
    filtered = find_similar_by_vector(view, vectors, "author:db1", 4, where=["country=elsewhere"]).to_pylist()
    assert get_node_keys(filtered) == [key for key in expected if int(key[9:]) % 4 == 0][:4]


def test_unsupported_searches_are_reported(tmp_path):
    mine_embedding(tmp_path)
    view, vectors = build_view([*generate_bibliography(), make_node("author:new")]), open_vector_search(tmp_path)
    with pytest.raises(NotFoundError, match="author:new has no vector"):
        find_similar_by_vector(view, vectors, "author:new")
    with pytest.raises(NotFoundError, match=r"no vectors for 'venue'.*author, paper"):
        find_similar_by_vector(view, vectors, "venue:db0")
    with pytest.raises(UsageError, match="path cannot be used with it"):
        find_similar_by_vector(view, vectors, "author:db1", path="APA")
    mine(Rank(path="venue-paper"), get_bibliography_snapshot(), tmp_path)
    with pytest.raises(UsageError, match="rank has no vectors"):
        open_vector_search(tmp_path)


def test_command_accepts_a_job_or_a_directory(tmp_path):
    with Pipeline(tmp_path / "data") as pipeline:
        pipeline.send(generate_bibliography())
    expected = mine_embedding(run_directory := get_job_directory(pipeline.directory, "people") / "000000001")
    for job_or_path in ("people", str(run_directory)):
        arguments = ["similar", "author:db1", "--embedding", job_or_path, "--dir", str(pipeline.directory)]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert get_node_keys(map(json.loads, result.stdout.splitlines())) == [*expected][:10]


def test_api_uses_the_newest_run_and_opens_no_other_directory(tmp_path):
    with serve_in_thread(tmp_path) as api:
        api.send(generate_bibliography())
        for run in (1, 2):
            expected = mine_embedding(run_directory := get_job_directory(tmp_path, "people") / f"{run:09}", seed=run)
            assert (
                get_node_keys(api.get("/similar", node="author:db1", embedding="people", top_k=20)) == [*expected][:20]
            )
        assert api.request("/similar", node="author:db1", embedding=str(run_directory)).status == 404
        assert api.request("/similar", node="author:db1").status == 400
