"""Backups, rebuilds and the circuit breaker."""

import os
import subprocess
from contextlib import closing

import pytest

from hinstream.app.worker import circuit_breaker
from hinstream.consumers import Pipeline
from hinstream.consumers.pipeline.maintenance import archive_network, create_backup
from hinstream.state import HinstreamError
from hinstream.stream import Engine, View
from hinstream.stream.formats.jsonl import encode_events
from hinstream.stream.kafka.admin import KafkaAdmin
from support.broker import wait_until
from support.cli import HINSTREAM, invoke_cli, materialize_feed_file, read_feed_file, run_cli
from support.crashes import PATH, get_peer_lists, read_published_peer_lists, serialize_network
from support.damage import read_tree
from support.events import ManualClock, make_edge, make_node
from support.web import BIBLIOGRAPHY_EVENTS, serve_in_thread

SETTINGS = {"similar": [PATH], "classify": ["paper"]}
NEW_EVENTS = [make_edge("author:x", "paper:x"), make_edge("author:y", "paper:x")]


def test_backup_of_running_worker_contains_latest_window_and_resumes(tmp_path):
    with serve_in_thread(tmp_path / "live", **SETTINGS) as api:
        api.send(BIBLIOGRAPHY_EVENTS)
        run_cli("backup", tmp_path / "copy", "--dir", tmp_path / "live")
        view = api.context.view
    assert serialize_network(View.open(tmp_path / "copy")) == serialize_network(view) != []
    with Pipeline(tmp_path / "copy") as pipeline:
        pipeline.send(NEW_EVENTS)
    assert len(materialize_feed_file(tmp_path / "copy", "similar")) == len(get_peer_lists(view)) + 2
    with pytest.raises(HinstreamError, match="is not empty"):
        create_backup(tmp_path / "live", view, tmp_path / "copy", [])


def test_backup_contains_logged_events_after_checkpoint(tmp_path):
    with Pipeline(tmp_path / "live") as pipeline:
        pipeline.send(NEW_EVENTS)
        create_backup(tmp_path / "live", View.open(tmp_path / "live"), tmp_path / "copy", [])
    with Pipeline(tmp_path / "copy") as copy:
        assert copy.view.stats()["events"] == 2


def test_rebuild_clears_feed_files_and_keeps_settings_and_old_network(tmp_path):
    with Pipeline(tmp_path, **SETTINGS) as old:
        old.send(BIBLIOGRAPHY_EVENTS)
        with pytest.raises(HinstreamError, match="another hinstream is writing"):
            Pipeline(tmp_path, reset=True)
    before = read_tree(tmp_path)
    stderr = run_cli("rebuild", "--dir", tmp_path, stdin="y\n", status=2).stderr
    assert f"replaces the network of {tmp_path} (nodes: " in stderr
    assert "give --yes" in stderr
    assert read_tree(tmp_path) == before
    run_cli("rebuild", "--yes", "--dir", tmp_path)
    assert materialize_feed_file(tmp_path, "classes") == materialize_feed_file(tmp_path, "similar") == {}
    with Pipeline(tmp_path) as new:
        new.send(NEW_EVENTS)
    assert {key for _, key in materialize_feed_file(tmp_path, "similar")} == {"author:x", "author:y"}
    markers = read_feed_file(tmp_path, "windows")
    assert [marker["window"] for marker in markers] == list(range(1, len(markers) + 1))
    assert markers[0]["network"] != markers[-1]["network"]
    assert serialize_network(View.open(next((tmp_path / "replaced").iterdir()))) == serialize_network(old.view)


def test_interrupted_rebuild_can_be_rerun(tmp_path):
    with Pipeline(tmp_path, **SETTINGS) as old:
        old.send(BIBLIOGRAPHY_EVENTS)
    archive_network(tmp_path)
    with Pipeline(tmp_path, reset=True) as new:
        assert new.view.settings == old.view.settings
    assert materialize_feed_file(tmp_path, "classes") == {}


def test_rebuild_clears_feed_topics_and_next_worker_rereads_input(service, tmp_path):
    with Pipeline(tmp_path, **SETTINGS) as history:
        history.send(BIBLIOGRAPHY_EVENTS)
    service.send(NEW_EVENTS)
    with service.run_worker(tmp_path) as worker:
        worker.wait_for_events(len(BIBLIOGRAPHY_EVENTS) + 2)
    assert "give --kafka" in run_cli("rebuild", "--dir", tmp_path, status=2).stderr
    run_cli("rebuild", "--yes", "--dir", tmp_path, "--kafka", service.address)
    assert service.materialize_feed("classes") == service.materialize_feed("similar") == {}
    with service.run_worker(tmp_path) as worker:
        worker.wait_for_events(2)
    assert set(read_published_peer_lists(service)) == {"author:x", "author:y"}


def test_rebuild_rejects_wrong_directory_or_name_and_running_worker(service, election, tmp_path):
    def invoke_rebuild(directory, *flags, **expected):
        return invoke_cli(
            "rebuild", "--yes", "--dir", tmp_path / directory, "--kafka", service.address, *flags, **expected
        )

    with Pipeline(tmp_path / "other") as other:
        other.send(NEW_EVENTS)
    service.send(NEW_EVENTS)
    with service.run_worker(tmp_path / "live", similar=[PATH]) as worker, closing(KafkaAdmin(service.cluster)) as admin:
        worker.wait_for_events(2)
        invoke_cli("backup", tmp_path / "copy", "--dir", tmp_path / "live")
        wait_until(lambda: admin.count_group_members(service.cluster.qualify_name("workers")))
        for directory, name, message in [
            ("typo", service.name, "holds no network"),
            ("other", service.name, "which is not the one in"),
            ("other", f"{service.name}-typo", "has no topic"),
            ("copy", f"{service.name}-typo", "publishes to the topics of"),
            ("copy", service.name, "stop them first"),
        ]:
            assert message in str(invoke_rebuild(directory, "--name", name, error=HinstreamError).exception)
        assert not (tmp_path / "typo").exists()
        assert not list(tmp_path.glob("*/replaced"))
        assert set(read_published_peer_lists(service)) == {"author:x", "author:y"}
    invoke_rebuild("new", "--name", service.name, "--replace-network", worker.view.network_id)
    assert read_published_peer_lists(service) == {}


@pytest.mark.parametrize("command", ["rebuild --yes", "repair --yes", "verify", "backup {}", "stats", "tail windows"])
def test_command_leaves_a_wrong_directory_unchanged(tmp_path, command):
    for name in "log/syslog", "snapshots/photo.png", "checkpoints/model.pt", "feed/news.jsonl":
        (path := tmp_path / "foreign" / name).parent.mkdir(parents=True)
        path.write_text("a user's\n")
    before = sorted(tmp_path.rglob("*")), read_tree(tmp_path)
    for name in "foreign", "typo":
        invoke_cli(*command.format(tmp_path / "copy").split(), "--dir", tmp_path / name, error=HinstreamError)
    assert (sorted(tmp_path.rglob("*")), read_tree(tmp_path)) == before


@pytest.mark.parametrize("name", ["lock", "feed/classes.jsonl"])
def test_writer_rejects_directory_in_which_it_would_overwrite_a_file(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("a user's\n")
    with pytest.raises(HinstreamError, match=str(path)):
        Pipeline(tmp_path)
    assert path.read_text() == "a user's\n"


@pytest.mark.parametrize(("user_input", "status"), [("n", 1), ("", 1), ("y", 0)])
def test_rebuild_prompts_on_terminal(tmp_path, user_input, status):
    with Pipeline(tmp_path) as old:
        old.send(NEW_EVENTS)
    controller, terminal = os.openpty()
    with os.fdopen(controller, "wb", buffering=0) as keyboard, os.fdopen(terminal) as stdin:
        keyboard.write(f"{user_input}\n".encode())
        result = subprocess.run(
            [HINSTREAM, "rebuild", "--dir", tmp_path], stdin=stdin, capture_output=True, timeout=600
        )
    assert (result.returncode, (tmp_path / "replaced").exists()) == (status, status == 0), result.stderr


def test_worker_pauses_near_memory_limit_and_reports_reason(tmp_path):
    with serve_in_thread(tmp_path, max_wait="1h") as api:
        worker = api.context.worker
        api.request("/events", encode_events(NEW_EVENTS))
        wait_until(lambda: worker.lag == 0)
        limit, worker.circuit_breaker.memory_limit = worker.circuit_breaker.memory_limit, 1 << 20
        wait_until(lambda: api.request("/readyz").status == 503)
        assert "memory is near the limit" in api.request("/readyz").json["error"]
        assert api.request("/events", encode_events(BIBLIOGRAPHY_EVENTS)).status == 503
        assert View.open(tmp_path).stats()["events"] == api.get("/stats")["events"] == 2
        worker.circuit_breaker.memory_limit = limit
        wait_until(lambda: api.request("/readyz").status == 200)
        assert api.request("/events", encode_events(BIBLIOGRAPHY_EVENTS)).status == 200
    assert View.open(tmp_path).stats()["events"] == 2 + len(BIBLIOGRAPHY_EVENTS)


def test_rejection_spike_pauses_input_once_and_temporarily():
    engine, clock = Engine(), ManualClock()
    breaker = circuit_breaker.CircuitBreaker(clock=clock)

    def get_reason_after(valid_count, invalid_count):
        for window in (
            engine.send([make_node("paper:1")] * valid_count + [make_node("paper")] * invalid_count) + engine.flush()
        ):
            breaker.record_window(window)
        return breaker.get_pause_reason()

    assert get_reason_after(0, 1000) is None
    assert get_reason_after(900, 100) is None
    assert get_reason_after(0, 500) is None
    assert "900 of the last 1,000 events were rejected, such as: `node` is 'paper'" in get_reason_after(100, 400)
    clock.now += circuit_breaker.PAUSE_SECONDS
    assert get_reason_after(0, 1000) is None
