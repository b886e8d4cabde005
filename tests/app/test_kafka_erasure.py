"""An erasure reaches every worker of a service."""

from hinstream.consumers.batch.job_config import read_jobs
from hinstream.consumers.batch.runs import list_run_directories
from hinstream.consumers.web.jobs import attach_jobs
from hinstream.consumers.web.server import attach_web_server
from support.cli import run_cli
from support.erasure import NODE, NODE_EVENTS, SETTINGS, UNRELATED_EVENTS, find_leaks
from support.web import wait_until


def test_erase_cleans_the_publisher_its_jobs_a_standby_and_a_new_backup(service, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    jobs = read_jobs(first, [{"algorithm": "rank", "path": "paper-author", "every": 1}])
    with service.run_worker(
        first, prepare=lambda worker: attach_jobs(attach_web_server(worker, None), jobs), **SETTINGS
    ) as publisher:
        run_cli("backup", second, "--dir", first)
        with service.run_worker(second, prepare=lambda worker: attach_web_server(worker, None)) as standby:
            service.send(UNRELATED_EVENTS + NODE_EVENTS)
            standby.wait_for_events(len(UNRELATED_EVENTS + NODE_EVENTS))
            wait_until(lambda: any(find_leaks(result) for result in list_run_directories(first, "rank")))
            run_cli("backup", tmp_path / "before", "--dir", second)
            assert find_leaks(second)

            run_cli("erase", NODE, "--dir", second, "--yes")
            assert find_leaks(second) == []
            service.send(NODE_EVENTS)
            wait_until(lambda: publisher.view.stats()["erased"] >= len(NODE_EVENTS))
            run_cli("backup", tmp_path / "after", "--dir", first)
            wait_until(lambda: list_run_directories(first, "rank"))
    assert find_leaks(first) == find_leaks(second) == find_leaks(tmp_path / "after") == []
