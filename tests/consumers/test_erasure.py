"""Deleted content is in no new file, and an erased node is in no file at all."""

import json
import shutil

import numpy as np
import pytest

from hinstream.consumers import Pipeline
from hinstream.consumers.batch.job_config import read_jobs
from hinstream.consumers.batch.runs import list_run_directories
from hinstream.consumers.pipeline.erasure import ErasureScrubber, make_erase_events
from hinstream.consumers.web.jobs import attach_jobs
from hinstream.state.graph.erasures import siphash
from hinstream.stream import Engine, View
from hinstream.stream.model.checkpoints import CheckpointStore
from support import oracle
from support.cli import assert_feeds_match_view, read_feed_file, run_cli
from support.erasure import CONTENT, INVALID_EVENT, NODE, NODE_EVENTS, NODE_ID, SETTINGS, UNRELATED_EVENTS, find_leaks
from support.events import generate_random_events, make_edge
from support.web import serve_in_thread, wait_until

USERS = {
    "users": {
        "key": "id",
        "nodes": {"author": {"id": "id", "name": "name", "text": ["bio"]}, "team": {"id": "team", "name": "team"}},
        "edges": [{"src": "author", "rel": "in", "dst": "team"}],
    }
}
USER = {"id": NODE_ID, "name": CONTENT[0], "bio": CONTENT[2], "team": "red"}


def fill_directory(directory, **settings):
    with Pipeline(directory, **SETTINGS, **settings) as pipeline:
        for events in UNRELATED_EVENTS, NODE_EVENTS, [INVALID_EVENT]:
            pipeline.send(events)
            pipeline.flush()
            pipeline.checkpoint(wait=True)
    assert {secret for _, secret in find_leaks(directory)} == {NODE_ID, *CONTENT}


def test_siphash_matches_the_published_vectors():
    """From the appendix of the SipHash paper, and the first vector of its reference implementation."""
    key = np.arange(16, dtype=np.uint8).view("<u8")
    hashes = siphash(key, np.array([0, 0, 15]), np.arange(15, dtype=np.uint8))
    assert hashes.tolist() == [0x726FDB47DD0E0E31, 0xA129CA6149BE45E5]


@pytest.mark.parametrize("method", ["learned", "sampled"])
@pytest.mark.parametrize("removal", ["delete", "replace", "expire"])
def test_removed_content_is_in_no_later_checkpoint(tmp_path, removal, method):
    dated = [event | {"ts": 10} for event in NODE_EVENTS]
    later = {
        "delete": [{"kind": "node", "op": "delete", "node": NODE}],
        "replace": [
            NODE_EVENTS[0] | {"name": "N", "attrs": {}},
            NODE_EVENTS[1] | {"text": "t"},
            NODE_EVENTS[2] | {"label": "a"},
        ],
        "expire": [make_edge("author:a0", "paper:p9") | {"ts": 10**6}, NODE_EVENTS[2] | {"op": "delete"}],
    }[removal]
    with Pipeline(tmp_path, retain="1h", method=method, **SETTINGS) as pipeline:
        for events in UNRELATED_EVENTS + dated, later:
            pipeline.send(events)
            pipeline.flush()
    assert find_leaks(CheckpointStore(tmp_path).list_paths()[0], CONTENT) == []


@pytest.mark.parametrize("same_window", [False, True])
def test_deleting_a_node_purges_the_assertions_of_its_record(tmp_path, same_window):
    with Pipeline(tmp_path, mapping=USERS) as pipeline:
        pipeline.send([USER], "users")
        if not same_window:
            pipeline.flush()
        pipeline.send([{"kind": "node", "op": "delete", "node": NODE}])
    assert find_leaks(CheckpointStore(tmp_path).list_paths()[0], CONTENT) == []


@pytest.mark.parametrize("seed", range(6))
def test_erasure_equals_a_stream_that_never_named_the_node(seed):
    events, rng = generate_random_events(seed), np.random.default_rng(seed)
    node = rng.choice(sorted(oracle.collect_nodes(oracle.compute_active_events(events)))).item()
    position = int(rng.integers(len(events)))
    engine, stream = Engine(similar=["author-paper-author"], top_k=3), events.copy()
    stream.insert(position, *make_erase_events([node]))
    for start in range(0, len(stream), 40):
        engine.send(stream[start : start + 40])
        engine.flush()
    remaining = [event for event in events if node not in (event.get(end) for end in ("node", "src", "dst"))]
    active_events = oracle.compute_active_events(remaining)
    assert oracle.normalize_events(engine.view.export()) == oracle.normalize_events(active_events.values())
    lists = {row["node"]: oracle.to_peer_pairs(row["similar"]) for row in engine.view.materialize_similar().to_pylist()}
    assert lists == oracle.compute_pathsim_lists(active_events, "author-paper-author", 3)


def test_erase_command_scrubs_the_directory_a_backup_and_an_archived_network(tmp_path):
    directory = tmp_path / "d"
    fill_directory(directory)
    run_cli("rebuild", "--dir", directory, "--yes")
    fill_directory(directory)
    damaged = CheckpointStore(directory).list_paths()[0]
    damaged.write_bytes(damaged.read_bytes()[:-1])
    assert "--yes" in run_cli("erase", NODE, "--dir", directory, status=2, stdin="").stderr
    assert "no type 'autor'" in run_cli("erase", "autor:x", "--dir", directory, "--yes", status=1).stderr
    assert "Out of reach" in run_cli("erase", NODE, "--dir", directory, "--yes").stderr
    run_cli("backup", tmp_path / "backup", "--dir", directory)
    assert find_leaks(tmp_path) == []
    run_cli("verify", "--dir", directory)
    assert_feeds_match_view(directory, View.open(directory), compacted=True)
    (replaced,) = directory.glob("replaced/*")
    assert View.open(replaced).stats()["edges"] == View.open(directory).stats()["edges"] == {"writes": 20}


def test_later_events_are_dropped_and_counted_even_after_a_rebuild(tmp_path):
    with Pipeline(tmp_path, **SETTINGS) as pipeline:
        pipeline.send(make_erase_events([NODE]))
    for reset in False, True:
        with Pipeline(tmp_path, reset=reset) as pipeline:
            pipeline.send([*UNRELATED_EVENTS, *NODE_EVENTS, INVALID_EVENT])
            assert pipeline.flush()[0].marker.erased == len(NODE_EVENTS) + 1
        assert pipeline.view.stats()["edges"] == {"writes": 20}
        assert find_leaks(tmp_path) == []
    assert read_feed_file(tmp_path, "rejected")[-1]["raw"] == ""


def test_record_whose_key_is_the_erased_id_is_withdrawn(tmp_path):
    with Pipeline(tmp_path, mapping=USERS) as pipeline:
        pipeline.send([USER, {"id": "other", "name": "Other", "team": "blue"}], "users")
        pipeline.flush()
        pipeline.send(make_erase_events([NODE]))
        pipeline.flush()
        pipeline.send([USER, USER | {"id": NODE_ID, "name": ["not", {"a": "name"}], "team": "x" * 2000}], "users")
    assert pipeline.view.stats()["nodes"] == {"author": 1, "team": 1}
    assert find_leaks(tmp_path) == []


@pytest.mark.parametrize("erased_first", [False, True])
def test_record_whose_key_only_equals_the_erased_id_keeps_its_other_events(erased_first):
    nodes = {"order": {"id": "id", "name": "item"}, "user": {"id": "buyer", "name": "buyer"}, "shop": {"id": "shop"}}
    edges = [{"src": "user", "rel": "placed", "dst": "order"}, {"src": "order", "rel": "at", "dst": "shop"}]
    engine = Engine(mapping={"orders": {"key": "id", "nodes": nodes, "edges": edges}})
    steps = [([{"id": 1, "item": "tea", "buyer": 1, "shop": "s"}], "orders"), (make_erase_events(["user:1"]),)]
    for arguments in reversed(steps) if erased_first else steps:
        engine.send(*arguments)
        engine.flush()
    assert [event.get("name") or event["rel"] for event in engine.view.export()] == ["tea", "at"]


@pytest.mark.parametrize(
    ("patched_class", "method_name"),
    [(ErasureScrubber, "_scrub_feeds"), (CheckpointStore, "save_checkpoint"), (CheckpointStore, "delete_older_than")],
)
def test_erasure_is_completed_after_a_crash(tmp_path, monkeypatch, patched_class, method_name):
    fill_directory(tmp_path)
    pipeline = Pipeline(tmp_path)
    pipeline.send(make_erase_events([NODE]))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(patched_class, method_name, lambda *arguments: 1 / 0)
        pipeline.close()
    with Pipeline(tmp_path) as pipeline:
        assert find_leaks(tmp_path) == []
    assert_feeds_match_view(tmp_path, pipeline.view, compacted=True)


def test_erasure_scrubs_format_1_files(tmp_path, request):
    directory = shutil.copytree(request.config.rootpath / "tests/fixtures/format-1-records", tmp_path / "d")
    with Pipeline(directory) as pipeline:
        pipeline.send(make_erase_events(["film:1"]))
    assert find_leaks(directory, ["Harbour", "Boats"]) == []


def test_running_worker_erases_from_its_jobs_and_runs_them_again(tmp_path):
    directory, labels = tmp_path / "d", {NODE: "a", "author:a0": "a", "author:a1": "b"}
    fill_directory(directory)
    jobs = read_jobs(directory, [{"algorithm": "gnetmine", "labels": labels, "every": "1h"}])
    with serve_in_thread(directory, prepare=lambda context: attach_jobs(context, jobs)) as api:
        (first,) = wait_until(lambda: list_run_directories(directory, "gnetmine"))
        assert find_leaks(first)
        run_cli("erase", CONTENT[0], "--dir", directory, "--yes")
        assert not first.exists()
        wait_until(lambda: list_run_directories(directory, "gnetmine"))
        assert NODE_ID not in json.dumps([api.get("/rejected"), api.get("/jobs")])
        assert find_leaks(directory) == []
