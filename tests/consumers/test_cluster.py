"""Batch algorithms on a real Dask cluster of two worker processes."""

from functools import partial

import pytest

from hinstream.consumers import Pipeline
from hinstream.consumers.batch.dask_executor import open_executor
from hinstream.consumers.batch.folder import read_result
from hinstream.consumers.batch.job_config import read_jobs
from hinstream.consumers.batch.settings import configure_algorithm
from hinstream.consumers.jobs.runner import run_in_subprocess
from hinstream.mining.algorithms import ALGORITHMS
from hinstream.state import HinstreamError
from support.cli import run_cli
from support.dying import kill_process_once
from support.snapshots import generate_bibliography, get_bibliography_snapshot

distributed = pytest.importorskip("distributed", reason="the extra dask is not installed")


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as local_cluster:
        yield local_cluster


def configure_example(name):
    return configure_algorithm(ALGORITHMS[name], ALGORITHMS[name].example)


def count_finished_tasks(cluster):
    return sum(prefix.state_counts["memory"] for prefix in cluster.scheduler.task_prefixes.values())


@pytest.mark.parametrize(
    "name",
    ["rankclus", "netclus", "pathselclus", "subgraphs", "pathpredict", "pathpredict-when", "heterec", "cluscite"],
)
def test_cluster_results_equal_local_results(cluster, name):
    before = count_finished_tasks(cluster)
    with open_executor(cluster.scheduler_address) as executor:
        result = configure_example(name).fit(get_bibliography_snapshot(), executor=executor)
    assert count_finished_tasks(cluster) > before
    assert result.tables == configure_example(name).fit(get_bibliography_snapshot()).tables


def test_mine_and_jobs_accept_a_scheduler(cluster, tmp_path):
    with Pipeline(tmp_path) as pipeline:
        pipeline.send(generate_bibliography())
    settings, before = (
        {"center": "paper", "clusters": 3, "scheduler": cluster.scheduler_address},
        count_finished_tasks(cluster),
    )
    flags = [f"--{name}={value}" for name, value in settings.items()]
    run_cli("mine", "netclus", *flags, "--out", tmp_path / "mined", "--dir", tmp_path)
    assert before < (before := count_finished_tasks(cluster))
    (job,) = read_jobs(tmp_path, [{"algorithm": "netclus", "every": 1, **settings}])
    (tmp_path / "job").mkdir()
    assert (
        run_in_subprocess(job, tmp_path, tmp_path / "job", None, lambda: False, lambda fraction: None).outcome == "done"
    )
    assert before < count_finished_tasks(cluster)
    assert read_result(tmp_path / "job").tables == read_result(tmp_path / "mined").tables


def test_run_survives_the_loss_of_a_worker(cluster, tmp_path):
    with open_executor(cluster.scheduler_address) as executor:

        def map_and_kill_worker(function, items):
            return executor(partial(kill_process_once, tmp_path / "died", function), list(enumerate(items)))

        result = configure_example("rankclus").fit(get_bibliography_snapshot(), executor=map_and_kill_worker)
    assert (tmp_path / "died").exists()
    assert result.tables == configure_example("rankclus").fit(get_bibliography_snapshot()).tables


def test_invalid_scheduler_address_is_reported():
    with pytest.raises(HinstreamError, match="not a valid scheduler address"), open_executor("tcp://127.0.0.1:port"):
        pass
