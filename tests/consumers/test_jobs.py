"""`[[jobs]]`, on a real worker and in real processes."""

import json
import threading

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hinstream.consumers import Pipeline
from hinstream.consumers.batch.job_config import read_jobs, save_jobs
from hinstream.consumers.batch.runs import (
    JobRun,
    RunLog,
    find_latest_run,
    list_run_directories,
    resolve_result_directory,
)
from hinstream.consumers.feeds.reader import read_feed
from hinstream.consumers.jobs.runner import run_in_subprocess
from hinstream.consumers.jobs.scheduler import JobState
from hinstream.consumers.topics.job_runs import publish_job_runs
from hinstream.consumers.web.jobs import attach_jobs
from hinstream.consumers.web.server import attach_web_server
from hinstream.state import NotFoundError, UsageError
from support.broker import wait_until
from support.events import make_edge
from support.snapshots import generate_bibliography
from support.web import serve_in_thread

RANK_JOB = {"algorithm": "rank", "path": "venue-paper-author", "every": 1}
LONG_RUNNING_JOB = {
    "algorithm": "rankclus",
    "path": "paper-word",
    "clusters": 20,
    "start": "random",
    "restarts": 1000,
    "every": 1,
}


def make_run(number, job="rank", window=5, started="1970-01-01T00:16:40Z"):
    return JobRun(job, number, "rank", "done", window, started, 1.0, 0)


def test_worker_reruns_jobs_and_isolates_a_failing_one(tmp_path):
    areas = {"name": "areas", "algorithm": "netclus", "center": "paper", "clusters": 3, "every": "1 window", "keep": 1}
    jobs = read_jobs(tmp_path, [areas, RANK_JOB | {"path": "venue-shop", "every": "1h"}])
    with serve_in_thread(tmp_path, prepare=lambda context: attach_jobs(context, jobs)) as api:
        assert [job["last"] for job in api.get("/jobs")] == [None, None]
        assert api.request("/jobs/areas/report").status == 404
        api.send(generate_bibliography())
        wait_until(lambda: all(job["last"] for job in api.get("/jobs")))
        first = api.get("/jobs/areas/tables/clusters", where="type=venue")
        assert len({row["cluster"] for row in first}) == 3

        # Enough new papers that one author belongs to another area, and that this area is now the largest.
        api.send(
            [make_edge(src, f"paper:new{n}") for n in range(40) for src in ("author:db1", "author:ml1", "author:ml2")]
            + [make_edge(f"paper:new{n}", f"paper:ml{n + k}", "cites") for n in range(40) for k in range(6)]
        )
        wait_until(lambda: api.get("/jobs")[0]["last"]["window"] == api.get("/stats")["windows"])
        succeeded, failed = api.get("/jobs")
        second = api.get("/jobs/areas/tables/clusters", where="type=venue")
        assert [row["cluster"] for row in second] == [row["cluster"] for row in first]
        [moved] = api.get("/jobs/areas/tables/moves", where="node=author:db1")
        assert (moved["previous"], moved["cluster"]) == (first[0]["cluster"], first[-1]["cluster"])
        assert (succeeded["last"]["outcome"], failed["last"]["outcome"], failed["last_done"]) == (
            "done",
            "failed",
            None,
        )
        assert "no type 'shop'" in failed["last"]["error"]

        page = api.get("/jobs/areas/tables/ranks", where=["type=venue", "cluster=1"], offset=1, limit=2)
        assert [(row["rank"], row["cluster"]) for row in page] == [(2, 1), (3, 1)]
        for route, where, status in [
            ("areas/tables/rank", (), 404),
            ("areas/tables/ranks", "cluster=x", 400),
            ("areas/tables/ranks", "no=1", 400),
            ("%2E%2E/report", (), 404),
        ]:
            assert api.request(f"/jobs/{route}", where=where).status == status
        report = api.request("/jobs/areas/report")
        assert b"Since the run before" in report.body
        assert "default-src 'none'" in report.headers["Content-Security-Policy"]
        samples = {
            (sample.name, *sorted(sample.labels.values())): sample.value
            for family in text_string_to_metric_families(api.request("/metrics").body.decode())
            for sample in family.samples
        }
        assert samples["hinstream_job_runs_total", "areas", "done"] == 2
        assert samples["hinstream_job_runs_total", "failed", "rank"] == 1
        assert (samples["hinstream_job_failing", "areas"], samples["hinstream_job_failing", "rank"]) == (0, 1)
        assert samples["hinstream_job_result", "areas", "moved"] == succeeded["last"]["metrics"]["moved"] > 0

    runs = list(read_feed("jobs", directory=tmp_path, follow=False))
    assert [(run.run, run.job) for run in runs] == [(1, "areas"), (2, "rank"), (3, "areas")]
    assert (
        list_run_directories(tmp_path, "areas")
        == [tmp_path / runs[-1].folder]
        == [resolve_result_directory(tmp_path, "areas")]
    )
    with pytest.raises(NotFoundError, match="did you mean 'areas'"):
        find_latest_run(tmp_path, "area")

    # The jobs are saved in the directory. A new worker retries only the failed one.
    with serve_in_thread(tmp_path, prepare=lambda context: attach_jobs(context, read_jobs(tmp_path))) as api:
        wait_until(lambda: (api.get("/jobs")[1]["last"] or {}).get("run") == 4)
        assert api.get("/jobs")[0] == succeeded


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    with Pipeline(tmp_path_factory.mktemp("network")) as pipeline:
        pipeline.send(generate_bibliography())
    return pipeline.directory


def list_job_processes():
    return [child for child in psutil.Process().children() if "hinstream.consumers.jobs.runner" in child.cmdline()]


@pytest.mark.parametrize(
    ("limit", "outcome"), [({"time_limit": "200ms"}, "out of time"), ({"memory_limit": "10MB"}, "out of memory")]
)
def test_job_is_killed_at_its_limits(directory, tmp_path, limit, outcome):
    [job] = read_jobs(directory, [LONG_RUNNING_JOB | limit])
    status = run_in_subprocess(job, directory, tmp_path, None, lambda: False, lambda fraction: None)
    assert status.outcome == outcome
    assert next(iter(limit)) in status.error
    assert not list_job_processes()


def test_job_process_rejects_an_allocation_over_its_memory_limit(tmp_path):
    with Pipeline(tmp_path / "d") as pipeline:
        pipeline.send([make_edge(f"author:{index}", "paper:1") for index in range(14_000)])
    [job] = read_jobs(tmp_path, [RANK_JOB | {"path": "author-paper-author", "memory_limit": "1GB"}])
    status = run_in_subprocess(job, tmp_path / "d", tmp_path, None, lambda: False, lambda fraction: None)
    assert status.outcome == "out of memory"
    assert "under the memory limit of 1,024 MB" in status.error


def test_job_runs_at_lower_priority_and_fatal_signal_is_reported(directory, tmp_path):
    [job], priorities = read_jobs(directory, [LONG_RUNNING_JOB]), []

    def kill_jobs(fraction):
        for process in list_job_processes():
            priorities.append(process.nice())
            process.kill()

    status = run_in_subprocess(job, directory, tmp_path, None, lambda: False, kill_jobs)
    assert (priorities[0], status.outcome) == (min(psutil.Process().nice() + 10, 19), "failed")
    assert "signal 9" in status.error


def test_stopping_worker_aborts_its_job(directory, tmp_path):
    stop = threading.Event()
    stop.set()
    assert (
        run_in_subprocess(
            read_jobs(directory, [LONG_RUNNING_JOB])[0], directory, tmp_path, None, stop.is_set, lambda fraction: None
        )
        is None
    )
    assert not list_job_processes()


def test_job_is_due_by_window_count_or_elapsed_time(tmp_path):
    by_windows, by_time = (
        JobState(read_jobs(tmp_path, [RANK_JOB | {"every": every}])[0]) for every in ("3 windows", "1m")
    )
    assert [by_time.is_due(window, 0) for window in (0, 1)] == [False, True]
    by_windows.last_run = by_time.last_run = make_run(1)
    assert [by_windows.is_due(window, 1e9) for window in (5, 7, 8)] == [False, False, True]
    assert [by_time.is_due(*arguments) for arguments in [(6, 1059), (6, 1060), (5, 9999)]] == [False, True, False]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (RANK_JOB, r"\[\[jobs\]\] table"),
        ([RANK_JOB, RANK_JOB], "two jobs are named 'rank'"),
        ([RANK_JOB | {"algorithm": "rnak"}], "job 1: .*did you mean 'rank'"),
        ([RANK_JOB | {"name": "a", "round": 3}], "job a: .*did you mean 'rounds'"),
        ([RANK_JOB | {"rounds": 0}], "rounds: expected `int` >= 1"),
        ([{"algorithm": "rank", "path": "VPA"}], "every"),
        ([RANK_JOB | {"every": "often"}], "50 windows"),
        ([RANK_JOB | {"name": "../up"}], "a name has"),
        ([RANK_JOB | {"memory_limit": "lots"}], "not a valid size"),
    ],
)
def test_invalid_job_is_reported(tmp_path, section, message):
    with pytest.raises(UsageError, match=message):
        read_jobs(tmp_path, section)


def test_jobs_are_saved_with_their_seeds_until_cleared(tmp_path):
    (tmp_path / "seeds.csv").write_text("node,label\nvenue:a,x\nvenue:b,y\n")
    jobs = read_jobs(
        tmp_path, [{"algorithm": "pathselclus", "path": "VPV", "seeds": "seeds.csv", "every": 2}], tmp_path
    )
    save_jobs(tmp_path, jobs)
    (tmp_path / "seeds.csv").unlink()
    assert read_jobs(tmp_path)[0].algorithm == jobs[0].algorithm
    assert jobs[0].algorithm.seeds == {"venue:a": "x", "venue:b": "y"}
    save_jobs(tmp_path, read_jobs(tmp_path, []))
    assert read_jobs(tmp_path) == []


def test_jobs_feed_is_bounded_and_survives_a_torn_line(tmp_path):
    run_log = RunLog(tmp_path)
    run_log.get_path().parent.mkdir()
    runs = [make_run(1, "rare"), *map(make_run, range(2, 999))]
    run_log.get_path().write_text(
        "".join(json.dumps({name: getattr(run, name) for name in run.__struct_fields__}) + "\n" for run in runs)
        + '{"job'
    )
    run_log.open()
    run_log.append_run(make_run(999))
    assert [run.run for run in run_log.read_runs()] == [1, *range(499, 1000)]


def test_runs_are_published_to_kafka_once(service, tmp_path):
    jobs = read_jobs(tmp_path, [RANK_JOB | {"every": "1h"}])
    service.send([make_edge("author:a", "paper:p"), make_edge("paper:p", "venue:v", "in")])
    with service.run_worker(tmp_path, prepare=lambda worker: attach_jobs(attach_web_server(worker), jobs)):
        wait_until((tmp_path / "jobs" / ".announced.json").exists)
    run_log = RunLog(tmp_path)
    [run] = run_log.read_runs()
    run_log.append_run(make_run(2))
    publish_job_runs(service.cluster, tmp_path, run_log)
    assert list(read_feed("jobs", kafka=service.cluster, follow=False)) == [run, make_run(2)]
