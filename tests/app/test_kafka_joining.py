"""Workers that start with an empty directory, or with other settings, when a service's feeds already exist."""

import shutil

import pytest

from hinstream.app.worker import standby_checks
from hinstream.app.worker.election import LeaderElection
from hinstream.consumers import Pipeline
from hinstream.consumers.pipeline.maintenance import create_backup
from hinstream.stream import Producer, View
from hinstream.stream.kafka.config import LATEST
from support.crashes import (
    PATH,
    WORKER_FLAGS,
    check_feeds,
    get_peer_lists,
    read_published_peer_lists,
    serialize_network,
)
from support.events import generate_random_events, make_edge, make_node, make_text, write_events
from support.kafka import wait_for_output
from support.web import WAIT_TIMEOUT_SECONDS, wait_until

SETTINGS = {"similar": [PATH], "classify": ["paper"]}
COAUTHORS = [make_edge("author:1", "paper:1"), make_edge("author:2", "paper:1")]


@pytest.fixture
def elections(service, monkeypatch):
    """The `Election` of each worker that is ready, whose result the test sets."""
    joined = []
    monkeypatch.setattr(LeaderElection, "join", lambda self: joined.append(self))
    return joined


def read_feeds(service):
    return [service.read_feed(name) for name in ("windows", "similar", "classes")]


@pytest.mark.parametrize("first_event_count", [0, 150], ids=["before the first window", "later"])
def test_empty_directory_joins_and_takes_over(service, elections, tmp_path, first_event_count):
    events = generate_random_events(4)
    service.create_inputs(2)
    with service.run_worker(tmp_path / "first", **SETTINGS) as first:
        service.send(events[:first_event_count])
        first.wait_for_events(first_event_count)
        with service.run_worker(tmp_path / "second", **SETTINGS) as second:
            service.send(events[first_event_count:200])
            second.wait_for_events(200)
            first.wait_for_events(200)
            assert (first.is_publishing, second.is_publishing) == (True, False)
            assert second.view.network_id == first.view.network_id
            assert get_peer_lists(second.view) == get_peer_lists(first.view) != {}
            wait_until(lambda: second.lag == 0)
            elections[-1].is_leader = True
            wait_until(lambda: second.is_publishing and not first.is_publishing)
            service.send(events[200:])
            first.wait_for_events(300)
    check_feeds(service, tmp_path / "second", events)


def test_two_empty_directories_that_start_together_become_one_network(service, tmp_path):
    events = generate_random_events(4)
    service.send(events[:200])
    processes = {tmp_path / name: service.start_process(tmp_path / name, *WORKER_FLAGS) for name in ("one", "two")}
    for process in processes.values():
        wait_for_output(process, "Joined the election")
    service.send(events[200:])
    wait_until(lambda: service.count_published_events() == 300 or any(process.poll() for process in processes.values()))
    for process in processes.values():
        process.terminate()
        assert process.wait(WAIT_TIMEOUT_SECONDS) == 0, process.read_output()
    assert len({View.open(directory).network_id for directory in processes}) == 1
    assert service.count_published_events() == 300


def test_deleted_directory_is_rebuilt_without_changing_the_feeds(service, elections, tmp_path):
    events = [make_edge(f"author:{n % 70}", f"paper:{n // 3}", ts=86_400 * n) for n in range(1500)]
    settings = {"similar": [PATH], "retain": "1000d"}
    with service.run_worker(tmp_path / "dir", **settings) as first:
        for end in 500, 1000, 1500:
            service.send(events[end - 500 : end])
            first.wait_for_events(end)
    records = service.read_feed("similar")
    shutil.rmtree(tmp_path / "dir")
    with service.run_worker(tmp_path / "dir", **settings) as second:
        elections[-1].is_leader = True
        wait_until(lambda: len(elections) == 3)
    assert serialize_network(second.view) == serialize_network(first.view)
    assert first.view.stats()["edges"]["writes"] < 1500
    assert service.read_feed("similar") == records


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("settings", "it has other settings (classify, similar)"),
        ("log", "some of its events came from files or HTTP"),
        ("deleted", "the broker has deleted offsets 0 to 0"),
        ("latest", "4 nodes for 3, 2 edges for 2"),
    ],
)
def test_empty_directory_that_cannot_join_changes_no_feed(service, tmp_path, cause, expected):
    service.create_inputs(1)
    if cause == "log":
        with Pipeline(tmp_path / "first") as pipeline:
            pipeline.send([make_node("venue:1")])
    if cause == "latest":
        service.send([make_node("venue:1")])
    with service.run_worker(tmp_path / "first", kafka={"start_from": LATEST}, **SETTINGS) as first:
        service.produce("edges", COAUTHORS)
        first.wait_for_events(2 + (cause == "log"))
        wait_until(lambda: first.view.state.is_converged)
    if cause == "deleted":
        service.delete_records("edges", 1)
    feeds, settings = read_feeds(service), {} if cause == "settings" else SETTINGS
    for _ in range(2):
        message = service.get_start_error(tmp_path / "typo", kafka={"accept_gap": True}, **settings)
        assert expected in message
        assert "Check --dir and --name" in message
    assert read_feeds(service) == feeds


def test_backup_stands_by_only_if_it_has_the_publishers_files_and_start_offsets(service, tmp_path):
    for name, events in ("before run", COAUTHORS), ("before serve", [make_node("venue:1")]):
        with Pipeline(tmp_path / "first") as pipeline:
            pipeline.read(write_events(tmp_path / f"{name}.jsonl", events))
        create_backup(tmp_path / "first", pipeline.view, tmp_path / name, [])
    service.send([make_node("venue:skipped")])
    with service.run_worker(tmp_path / "first", kafka={"start_from": LATEST}) as first:
        create_backup(tmp_path / "first", first.view, tmp_path / "current", [])
        service.send([make_node("venue:2")])
        first.wait_for_events(4)
        assert "has read files that this one has not" in service.get_start_error(tmp_path / "before run")
        assert "6 nodes for 5" in service.get_start_error(tmp_path / "before serve")
        with service.run_worker(tmp_path / "current") as standby:
            standby.wait_for_events(4)


def test_erase_reaches_standbys_and_later_joiners(service, tmp_path):
    secrets = [make_edge("author:jdoe77", "paper:1"), make_text("author:jdoe77", "confidentialword")]
    service.send(COAUTHORS + secrets)
    with service.run_worker(tmp_path / "first", similar=[PATH]) as first:
        first.wait_for_events(4)
        with service.run_worker(tmp_path / "standby", similar=[PATH]) as standby:
            assert "author:jdoe77" in get_peer_lists(standby.view)
            with Producer(service.cluster) as producer:
                producer.erase_node("author:jdoe77")
                producer.flush()
                producer.send([*secrets, make_edge("author:3", "paper:1")])
            wait_until(lambda: "author:3" in get_peer_lists(standby.view) and standby.lag == first.lag == 0)
        with service.run_worker(tmp_path / "joiner", similar=[PATH]) as joiner:
            pass
    assert get_peer_lists(joiner.view) == get_peer_lists(standby.view) == read_published_peer_lists(service)
    assert get_peer_lists(standby.view).keys() == {"author:1", "author:2", "author:3"}
    contents = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert [path for path, data in contents.items() if b"jdoe77" in data or b"confidentialword" in data] == []


def test_standby_stops_when_the_publisher_changes_its_settings(service, tmp_path):
    service.send(COAUTHORS)
    with service.run_worker(tmp_path / "first") as first:
        first.wait_for_events(2)
    with service.run_worker(tmp_path / "second") as second, service.run_worker(tmp_path / "first", top_k=3) as first:
        assert "other settings than this standby (top_k)" in str(second.future.exception(WAIT_TIMEOUT_SECONDS))
    assert "other settings than this standby (top_k)" in service.get_start_error(tmp_path / "second")
    with service.run_worker(tmp_path / "second", top_k=3) as second:
        assert second.view.window == first.view.window


def test_backup_changes_the_settings_only_if_no_worker_runs(service, election, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "hinstream")
    monkeypatch.setattr(standby_checks, "SESSION_TIMEOUT_SECONDS", 0)
    service.send(COAUTHORS)
    with service.run_worker(tmp_path / "first", similar=[PATH]) as first:
        first.wait_for_events(2)
        wait_until(lambda: "Joined the election" in caplog.text)
        create_backup(tmp_path / "first", first.view, tmp_path / "second", [])
        assert "other settings than this standby (similar)" in service.get_start_error(tmp_path / "second", similar=[])
    assert read_published_peer_lists(service) != {}
    monkeypatch.setattr(standby_checks, "SESSION_TIMEOUT_SECONDS", WAIT_TIMEOUT_SECONDS)
    with service.run_worker(tmp_path / "second", similar=[]):
        wait_until(lambda: read_published_peer_lists(service) == {})
