"""Which event ids a reader of `/feed` can resume from."""

import shutil

import pytest

from hinstream.consumers import Pipeline
from hinstream.consumers.web import broadcaster
from hinstream.consumers.web.routes import feed as feed_route
from hinstream.consumers.web.server import attach_web_server
from support import oracle
from support.broker import wait_until
from support.cli import materialize_feed_file
from support.events import make_edge
from support.sse import read_events, select_records
from support.web import ApiClient, serve_in_thread

SETTINGS = {"similar": ["author-paper-author"]}


def make_coauthors(*names):
    return [make_edge(f"author:{name}", f"paper:{names[0]}") for name in names]


def read_events_after(api, last_id):
    with api.open("/feed", headers={"Last-Event-ID": last_id}) as response:
        return read_events(response, api.get("/stats")["windows"])


def fetch_last_id(api):
    return read_events_after(api, "reset")[-1][1]


def get_event_names(events):
    return [name for name, _, _ in events]


def test_id_newer_than_restored_backup_receives_reset(tmp_path):
    directory, backup = tmp_path / "network", tmp_path / "backup"
    with serve_in_thread(directory, **SETTINGS) as api:
        api.send(make_coauthors("a", "b"))
        shared_id = fetch_last_id(api)
    shutil.copytree(directory, backup)
    with serve_in_thread(directory) as api:
        api.send(make_coauthors("c", "d"))
        diverged_id = fetch_last_id(api)
    with serve_in_thread(backup) as api:
        # The second window has the same counts and positions in both histories.
        api.send(make_coauthors("e", "f"))
        assert fetch_last_id(api).partition(".")[0] == diverged_id.partition(".")[0]
        api.send(make_coauthors("g", "h"))
        events = read_events_after(api, diverged_id)
        assert events[0][0] == "reset"
        assert oracle.materialize_changelog({}, select_records(events, "similar")) == materialize_feed_file(
            backup, "similar"
        )
        assert get_event_names(read_events_after(api, shared_id)) == ["similar", "similar", "windows"] * 2
        assert read_events_after(api, shared_id.partition(".")[0])[0][0] == "reset"


def test_id_from_before_rebuild_receives_reset(tmp_path):
    with serve_in_thread(tmp_path, **SETTINGS) as api:
        api.send(make_coauthors("a", "b"))
        last_id = fetch_last_id(api)
    Pipeline(tmp_path, reset=True).close()
    with serve_in_thread(tmp_path) as api:
        api.send(make_coauthors("c", "d"))
        events = read_events_after(api, last_id)
    assert events[0][0] == "reset"
    assert [record["node"] for record in select_records(events, "similar")] == ["author:c", "author:d"]


def test_reader_resumes_across_crash_without_reset(tmp_path):
    with serve_in_thread(tmp_path / "network", **SETTINGS) as api:
        api.send(make_coauthors("a", "b"))
        last_id = fetch_last_id(api)
    crashed = Pipeline(tmp_path / "network", max_wait="1h")
    crashed.send(make_coauthors("c", "d"))
    crashed.close(finish=False)
    with serve_in_thread(tmp_path / "network") as api:
        events = read_events_after(api, last_id)
    assert get_event_names(events) == ["similar", "similar", "windows"]


def test_standby_and_publisher_ids_are_not_interchangeable(service, tmp_path):
    with service.run_worker(tmp_path / "publisher", prepare=attach_web_server, **SETTINGS) as publisher:
        publisher_api = ApiClient.connect(tmp_path / "publisher")
        service.send(make_coauthors("a", "b"))
        publisher.wait_for_events(2)
        publisher_api.request("/checkpoint", b"")
        shutil.copytree(tmp_path / "publisher" / "checkpoints", tmp_path / "standby" / "checkpoints")
        with service.run_worker(tmp_path / "standby", prepare=attach_web_server) as standby:
            standby_api = ApiClient.connect(tmp_path / "standby")
            assert not standby.is_publishing
            service.send(make_coauthors("c", "d"))
            standby.wait_for_events(4)
            publisher_id, standby_id = fetch_last_id(publisher_api), fetch_last_id(standby_api)
            service.send(make_coauthors("e", "f"))
            standby.wait_for_events(6)
            assert read_events_after(standby_api, publisher_id)[0][0] == "reset"
            assert read_events_after(publisher_api, standby_id)[0][0] == "reset"
            assert len(select_records(read_events_after(standby_api, standby_id), "similar")) == 2


def test_connected_reader_receives_reset_on_second_recovery(tmp_path):
    with serve_in_thread(tmp_path, **SETTINGS) as api, api.open("/feed") as response:
        api.send(make_coauthors("a", "b"))
        assert get_event_names(read_events(response, 1)) == ["similar", "similar", "windows"]
        worker = api.context.worker
        # The callbacks of a Kafka worker that changes role.
        worker.on_recovering[0]()
        worker.on_recovered[0](worker.pipeline)
        assert get_event_names(read_events(response, 1)) == ["reset", "similar", "similar", "windows"]


@pytest.mark.parametrize(("accept", "expected_status"), [("text/event-stream", 200), ("*/*", 429)])
def test_reader_limit_makes_event_source_retry(tmp_path, monkeypatch, accept, expected_status):
    monkeypatch.setattr(feed_route, "MAX_READERS", 0)
    with serve_in_thread(tmp_path) as api:
        response = api.request("/feed", headers={"Accept": accept})
    assert (response.status, b"the limit" in response.body) == (expected_status, True)
    assert response.body.startswith(b"retry: ") == (expected_status == 200)


def test_erasure_discards_earlier_windows_and_rejections(tmp_path, monkeypatch):
    with serve_in_thread(tmp_path, **SETTINGS) as api, api.open("/feed") as connected:
        api.send([*make_coauthors("secret", "b"), '{"kind":"edge","src":"author:secret"}'])
        last_id = read_events(connected, 1)[-1][1]
        assert len(api.get("/rejected")) == 1
        monkeypatch.setattr(broadcaster, "_ERASURE_WINDOW_SECONDS", 2)
        api.send([{"kind": "node", "op": "erase", "node": "author:secret"}])
        erasure_id = read_events(connected, 2)[-1][1]
        api.send(make_coauthors("c", "d"))
        assert (api.get("/rejected"), [window["window"] for window in api.get("/windows")]) == ([], [3, 2])
        for old_id in last_id, "1", "0":
            events = read_events_after(api, old_id)
            assert (events[0][0], "author:secret" in repr(events)) == ("reset", False)
        wait_until(lambda: [buffered.window.number for buffered in api.context.broadcaster._buffer] == [3])
        assert get_event_names(read_events_after(api, erasure_id)) == ["similar", "similar", "windows"]
