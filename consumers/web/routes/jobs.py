"""The status and results of scheduled jobs."""

from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
from aiohttp import web
from msgspec import Struct

from ....state import NotFoundError
from ....state.common.errors import format_choices
from ...batch.runs import JobRun, find_latest_run
from ...queries.declaration import describe_field
from ...tables import read_rows
from ..context import ServerContext, route

JobName = Annotated[str, describe_field("A job's name.")]


class JobStatus(Struct):
    name: str
    algorithm: str
    every: str
    progress: Annotated[float | None, describe_field("From 0 to 1 while it runs.")]
    last: JobRun | None
    last_done: Annotated[JobRun | None, describe_field("The run whose tables and report are served.")]


@route("GET", "/jobs")
async def jobs(context: ServerContext) -> list[JobStatus]:
    """List the worker's jobs, each with its last run."""
    statuses = []
    for name, state in context.scheduler.states.items() if context.scheduler else ():
        windows = state.job.every_windows
        every = f"{windows:,} window{'s' * (windows > 1)}" if windows else state.job.raw_settings["every"]
        statuses.append(
            JobStatus(name, state.job.algorithm.name, every, state.progress, state.last_run, state.last_successful_run)
        )
    return statuses


@route("GET", "/jobs/{name}/report", responses={"200": {"description": "The report.", "content": {"text/html": {}}}})
async def job_report(context: ServerContext, name: JobName) -> web.Response:
    """Return the report of a job's latest result."""
    from ...reports.report import CONTENT_SECURITY_POLICY

    body = await context.fast_executor.run(_read_report, context.worker.directory, name)
    headers = {"Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'"}
    return web.Response(body=body, content_type="text/html", charset="utf-8", headers=headers)


@route("GET", "/jobs/{name}/tables/{table}")
async def job_table(
    context: ServerContext,
    name: JobName,
    table: Annotated[str, describe_field("Such as `clusters`, `classes`, `ranks` or `moves`.")],
    where: Annotated[list[str] | None, describe_field("Only rows with `COLUMN=VALUE`, such as `node=paper:9`.")] = None,
    offset: Annotated[int, describe_field("Rows to skip.", ge=0, lt=2**62)] = 0,
    limit: Annotated[int, describe_field("The maximum number of rows.", ge=1, le=100_000)] = 100,
) -> Annotated[pa.Table, dict[str, Any]]:
    """Return rows of a table of a job's latest result."""
    return await context.slow_executor.run(
        _read_table, context.worker.directory, name, table, where or [], offset, limit
    )


def _read_report(directory: Path, job: str) -> bytes:
    from ...batch.folder import REPORT_FILE
    from ...batch.manifest import check_result_file

    run_directory = find_latest_run(directory, job)
    check_result_file(run_directory, REPORT_FILE)
    return (run_directory / REPORT_FILE).read_bytes()


def _read_table(directory: Path, job: str, table: str, where: list[str], offset: int, limit: int) -> pa.Table:
    from ...batch.manifest import check_result_file, read_manifest

    run_directory = find_latest_run(directory, job)
    if table not in (tables := read_manifest(run_directory)["tables"]):
        raise NotFoundError(f"the job {job} has no table {table[:100]!r}; {format_choices(table, tables)}")
    check_result_file(run_directory, f"{table}.parquet")
    return read_rows(run_directory / f"{table}.parquet", where, offset, limit)
