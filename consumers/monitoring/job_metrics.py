"""The Prometheus metrics of scheduled jobs."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...state.time.duration import SECOND
from ...state.time.timestamps import parse_time
from ..batch.runs import JobOutcome
from ..jobs.scheduler import Scheduler
from ..pipeline.worker_api import WorkerApi
from .metrics import WorkerMetrics


def register_job_metrics(metrics: WorkerMetrics, scheduler: Scheduler, worker: WorkerApi) -> None:
    """Add the run counter and the gauges of the jobs that `scheduler` runs on `worker` to `metrics`."""
    runs = metrics.create_counter("job_runs", "Finished runs of jobs.", "name", "outcome")
    for name in scheduler.states:
        for outcome in get_args(JobOutcome):
            runs.labels(name, outcome)
    scheduler.listeners.append(lambda run: runs.labels(run.job, run.outcome).inc())
    metrics.registry.register(_JobCollector(scheduler, worker))


class _JobCollector(Collector):
    """A job's label is `name`, because Prometheus reserves `job`."""

    def __init__(self, scheduler: Scheduler, worker: WorkerApi) -> None:
        self._states, self._worker = scheduler.states, worker

    def collect(self) -> Iterator[Metric]:
        def create_family(name: str, description: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"hinstream_job_{name}", description, labels=["name", *labels])

        running = create_family("running", "1 while the job runs.")
        failing = create_family("failing", "1 if the job's last run failed.")
        seconds = create_family("duration_seconds", "Duration of the last run.")
        memory = create_family("peak_memory_bytes", "Peak memory of the last run.")
        succeeded = create_family("success_time_seconds", "End of the last successful run, since the epoch.")
        results = create_family("result", "The numbers in the last successful run's metrics.json.", "metric")
        for name, state in self._states.items():
            running.add_metric([name], state.progress is not None)
            # A standby runs no jobs, so it could never clear an old failure.
            has_failed = state.last_run is not None and state.last_run.outcome != "done"
            failing.add_metric([name], has_failed and self._worker.is_publishing)
            if last_run := state.last_run:
                seconds.add_metric([name], last_run.seconds)
                memory.add_metric([name], last_run.peak_bytes)
            if successful_run := state.last_successful_run:
                succeeded.add_metric([name], parse_time(successful_run.started) / SECOND + successful_run.seconds)
                for metric, value in successful_run.metrics.items():
                    results.add_metric([name, metric], value)
        yield from (running, failing, seconds, memory, succeeded, results)
