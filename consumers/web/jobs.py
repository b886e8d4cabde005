"""Ties the job scheduler to the lifetime and the metrics of the HTTP server."""

import asyncio
from functools import partial

from aiohttp import web

from ..batch.job_config import Job
from ..jobs.scheduler import Scheduler
from ..monitoring.job_metrics import register_job_metrics
from .context import ServerContext


def attach_jobs(context: ServerContext, jobs: list[Job]) -> Scheduler:
    """Return a scheduler that runs `jobs` while the worker of `context` runs. Call it before `Worker.run`."""
    worker = context.worker
    if worker.cluster:
        from ..topics.job_runs import publish_job_runs

        scheduler = Scheduler(worker, jobs, partial(publish_job_runs, worker.cluster, worker.directory))
    else:
        scheduler = Scheduler(worker, jobs)
    register_job_metrics(context.metrics, scheduler, worker)

    async def stop_scheduler(_: web.Application) -> None:
        await asyncio.to_thread(scheduler.stop)

    worker.on_ready.append(scheduler.start)
    worker.web.on_shutdown.append(stop_scheduler)
    context.scheduler = scheduler
    return scheduler
