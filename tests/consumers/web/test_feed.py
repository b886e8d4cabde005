import json
import socket

import pytest

from hinstream.consumers.web import broadcaster
from hinstream.consumers.web.routes import feed as feed_route
from support import oracle
from support.broker import wait_until
from support.cli import materialize_feed_file, read_feed_file
from support.events import make_delete, make_edge, make_label, make_node
from support.sse import read_events, select_records
from support.web import BIBLIOGRAPHY_EVENTS, serve_in_thread

SETTINGS = {"classify": ["paper"], "similar": ["author-paper-author"]}


def wait_for_convergence(api):
    wait_until(lambda: api.context.view.state.is_converged)
    return api.get("/stats")["windows"]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serve_in_thread(tmp_path_factory.mktemp("feed"), **SETTINGS) as api:
        api.send([*BIBLIOGRAPHY_EVENTS, "{"])
        wait_for_convergence(api)
        api.send([make_label("paper:4", "ir"), make_edge("author:a3", "paper:2"), make_node("paper:line\nbreak")])
        api.send([make_delete(make_node("paper:line\nbreak"))])
        api.last_window = wait_for_convergence(api)
        yield api


def test_live_feed_equals_feed_files(tmp_path):
    names = ["classes", "similar", "rejected", "windows"]
    with serve_in_thread(tmp_path, **SETTINGS) as api, api.open("/feed", feed=names) as response:
        assert response.headers["Content-Type"] == "text/event-stream"
        api.send([*BIBLIOGRAPHY_EVENTS, "{"])
        api.send([make_delete(make_node("author:a1"))])
        events = read_events(response, wait_for_convergence(api))
    for name in names:
        assert select_records(events, name) == read_feed_file(tmp_path, name) != []


@pytest.mark.parametrize(
    ("filters", "is_expected"),
    [
        ({"type": "Author"}, lambda record: record["node"].startswith("author:")),
        ({"node": ["Paper:4", "author:a3"]}, lambda record: record["node"] in ("paper:4", "author:a3")),
        (
            {"label": "ml", "feed": "classes"},
            lambda record: "ml" in (record.get("label"), record.get("previous")) or "deleted" in record,
        ),
    ],
)
def test_filters_select_matching_records(api, filters, is_expected):
    with api.open("/feed", after=0, **filters) as response:
        events = read_events(response, api.last_window)
    actual = select_records(events, "classes") + select_records(events, "similar")
    all_records = read_feed_file(api.context.worker.directory, "classes") + read_feed_file(
        api.context.worker.directory, "similar"
    )
    assert actual == list(filter(is_expected, all_records))
    assert 0 < len(actual) < len(all_records)


def test_sample_is_subset_of_window(api):
    with api.open("/feed", after=0, sample=2) as response:
        sample = select_records(read_events(response, 1), "classes")
    assert len(sample) == 2
    assert all(record in read_feed_file(api.context.worker.directory, "classes") for record in sample)


def test_resume_sends_only_missed_windows(api):
    with api.open("/feed", after=0) as response:
        first, rest = read_events(response, 1), read_events(response, api.last_window)
    with api.open("/feed", headers={"Last-Event-ID": first[-1][1]}, after=0) as response:
        assert read_events(response, api.last_window) == rest


@pytest.mark.parametrize("last_id", ["1", "2@another-network", "99999", "²", "reset"])
def test_unresumable_id_receives_state_then_changes(tmp_path, monkeypatch, last_id):
    monkeypatch.setattr(broadcaster, "_MAX_BUFFERED_WINDOWS", 1)
    with serve_in_thread(tmp_path, similar=SETTINGS["similar"]) as api:
        for events in BIBLIOGRAPHY_EVENTS, [make_edge("author:a3", "paper:2")], [make_delete(make_node("author:a1"))]:
            api.send(events)
        with api.open("/feed", after=last_id) as response:
            events = read_events(response, 3)
            assert events[0] == ("reset", "reset", {"window": 3})
            api.send([make_edge("author:a4", "paper:3")])
            events += read_events(response, 4)
    assert oracle.materialize_changelog({}, select_records(events, "similar")) == materialize_feed_file(
        tmp_path, "similar"
    )


def test_reset_sends_every_class(api):
    with api.open("/feed", after="reset") as response:
        labels = {
            record["node"]: record["label"]
            for record in select_records(read_events(response, api.last_window), "classes")
        }
    assert labels == {row["node"]: row["label"] for row in api.get("/classes")}


def test_stalled_reader_is_dropped_without_affecting_others(tmp_path, monkeypatch):
    with serve_in_thread(tmp_path, no_auth=True) as api, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", api.port))
        stalled.sendall(b"GET /feed?feed=rejected HTTP/1.1\r\nHost: localhost\r\n\r\n")
        monkeypatch.setattr(feed_route, "WRITE_TIMEOUT_SECONDS", 0.2)
        with api.open("/feed") as other:
            wait_until(lambda: api.context.broadcaster.reader_count == 2)
            for _ in range(2):
                api.send(["x" * 4000] * 3000)
            wait_until(lambda: b"hinstream_dropped_feed_readers_total 1.0" in api.request("/metrics").body)
            assert [marker["rejected"] for marker in select_records(read_events(other, 2), "windows")] == [3000, 3000]
            assert api.context.broadcaster.reader_count == 1


def test_shutdown_ends_feed_after_last_window(tmp_path):
    with serve_in_thread(tmp_path, max_wait="1h") as api, api.open("/feed") as response:
        api.request("/events", json.dumps(make_node("paper:1")))
        api.context.worker.stop()
        assert select_records(read_events(response, 1), "windows")[0]["events"] == 1
        assert response.read() == b""
