"""Queries of saved models from Python, the command line and a worker."""

import json

import pytest

from hinstream.consumers.batch.folder import mine
from hinstream.consumers.batch.recommender import Recommender
from hinstream.consumers.batch.runs import get_job_directory
from hinstream.mining.algorithms import ALGORITHMS
from hinstream.state import NotFoundError, UsageError
from support.cli import run_cli
from support.snapshots import get_bibliography_snapshot
from support.web import serve_in_thread

QUERY_NODES = {
    "pathpredict": "author:db3",
    "pathpredict-when": "author:db3",
    "heterec": "author:db3",
    "cluscite": "paper:ir9",
}


def write_job_result(directory, name, run=1, **settings):
    """Mine the algorithm `name` into the run directory of a job of that name. Return that and the result."""
    run_directory = get_job_directory(directory, name) / f"{run:09}"
    return run_directory, mine(
        ALGORITHMS[name](**ALGORITHMS[name].example | settings), get_bibliography_snapshot(), run_directory
    )[0]


@pytest.mark.parametrize("name", QUERY_NODES)
def test_saved_model_matches_its_suggestions_table(name, tmp_path):
    run_directory, result = write_job_result(tmp_path, name)
    expected = [row for row in result["suggestions"].to_pylist() if row["node"] == QUERY_NODES[name]][:3]
    recommend = Recommender.open(run_directory).recommend
    actual = recommend(QUERY_NODES[name], top_k=3)
    assert actual["node"].to_pylist() == [row["suggestion"] for row in expected] != []
    assert actual["score"].to_pylist() == pytest.approx([row["score"] for row in expected], rel=1e-4)
    if name != "cluscite":
        [pair] = recommend("Db Author 3", expected[1]["suggestion"]).to_pylist()
        assert pair["score"] == pytest.approx(expected[1]["score"], rel=1e-4)
    with pytest.raises(NotFoundError, match="knows no"):
        recommend("venue:db0")
    for invalid_arguments in (
        {},
        {"node": QUERY_NODES[name], "top_k": 0},
        {"node": QUERY_NODES[name], "text": "a"},
        {"quantiles": [1]},
    ):
        with pytest.raises(UsageError):
            recommend(**invalid_arguments)


def test_result_without_recommendation_model_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="rank has no recommendation model"):
        Recommender.open(write_job_result(tmp_path, "rank")[0])


def test_command_and_worker_query_the_newest_model_of_a_job(tmp_path):
    manuscript = {"text": "query index " * 2000, "links": ["author:db1", "author:new"]}
    expected = Recommender.open(write_job_result(tmp_path, "cluscite")[0]).recommend(**manuscript)["node"].to_pylist()
    flags = "--model", "cluscite", "--text", "-", "--link", "author:db1", "--link", "author:new", "--dir", tmp_path
    process = run_cli("recommend", *flags, stdin=manuscript["text"])
    assert [json.loads(line)["node"] for line in process.stdout.splitlines()] == expected
    assert "author:new" in process.stderr

    route = "/jobs/pathpredict-when/recommend"
    with serve_in_thread(tmp_path) as api:
        assert [row["node"] for row in api.request("/jobs/cluscite/recommend", json.dumps(manuscript)).json] == expected
        assert api.request(route, node="author:db3").status == 404
        for run, unit in enumerate(["1y", "1mo"], 2):
            write_job_result(tmp_path, "pathpredict-when", run, unit=unit)
            [row] = api.get(route, node="author:db3", top_k=1, within="2y", quantiles=[0.25, 0.75])
            assert row["unit"] == unit
            assert row["quantile_0.25"] < row["median"] < row["quantile_0.75"]
        assert api.request(route, node="author:db3", other="author:db3").status == 400
        assert api.request(route, json.dumps({"self": 1})).status == 400
