"""Several workers of one name on a real broker."""

from contextlib import ExitStack

from hinstream.app.worker.election import LeaderElection
from hinstream.consumers.pipeline.maintenance import create_backup
from support import oracle
from support.crashes import PATH, check_feeds, get_peer_lists, run_failover_rounds
from support.events import generate_random_events
from support.web import wait_until


def test_three_workers_fail_over_after_suspension_and_kill(service, election, tmp_path):
    events, windows, _, downtimes = run_failover_rounds(service, tmp_path, ["pause", "kill"], rate=40)
    assert events > windows > len(downtimes) == 1


def test_standby_matches_publisher_and_fences_it_when_elected(service, tmp_path, monkeypatch, caplog):
    elections = []
    monkeypatch.setattr(LeaderElection, "join", lambda self: elections.append(self))
    events, windows = generate_random_events(4), []
    with ExitStack() as workers:
        first = workers.enter_context(service.run_worker(tmp_path / "first", similar=[PATH], classify=["paper"]))
        create_backup(tmp_path / "first", first.view, tmp_path / "second", [])
        second = service.run_worker(tmp_path / "second", prepare=lambda worker: worker.listeners.append(windows.append))
        second = workers.enter_context(second)
        service.add_partitions(2)
        for end in 100, 200:
            service.send(events[end - 100 : end])
            second.wait_for_events(end)
        assert (first.is_publishing, second.is_publishing, second.not_ready_reason) == (True, False, None)
        first.wait_for_events(200)
        assert get_peer_lists(second.view) == get_peer_lists(first.view) != {}
        wait_until(lambda: sum(window.marker.events for window in windows) == 200)
        materialized = oracle.materialize_changelog(
            {}, [row for window in list(windows) for row in window.similar.to_pylist()]
        )
        assert {
            node: oracle.to_peer_pairs(row["similar"]) for (_, node), row in materialized.items()
        } == get_peer_lists(first.view)

        elections[1].is_leader = True
        wait_until(lambda: "Another worker has taken over" in caplog.text)
        service.send(events[200:])
        first.wait_for_events(300)
        assert (first.is_publishing, second.is_publishing) == (False, True)
    check_feeds(service, tmp_path / "second", events)
