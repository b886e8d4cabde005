"""The worker's health, status, recent history and metrics."""

from itertools import islice
from typing import Annotated, Any

from aiohttp import web
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from ....state.common.unicode import replace_surrogates
from ....state.time.timestamps import format_time
from ...monitoring.history import HISTORY_LENGTH, Rejected, Sample, WindowSummary
from ...queries.declaration import describe_field
from ...queries.statistics import Stats
from ..context import ServerContext, route
from ..responses import RETRY_AFTER_HEADER, HttpError

Limit = Annotated[int, describe_field("The maximum number of entries.", ge=1, le=HISTORY_LENGTH)]


class Health(Struct):
    status: str


class Status(Struct):
    not_ready: Annotated[str | None, describe_field("Why `/readyz` fails, if it does.")]
    notice: str | None
    working: Annotated[bool, describe_field("Whether some accepted events are not yet published.")]
    warnings: Annotated[list[str], describe_field("Slow or suspended live paths, and an unconfirmed time jump.")]
    token_file: Annotated[str | None, describe_field("The path of the token, if the worker created it.")] = None
    event_time: str | None = None
    classify: tuple[str, ...] = ()
    stats: Annotated[Any, Stats] = None


@route("GET", "/healthz", public=True)
async def healthz(context: ServerContext) -> Health:
    """Check liveness: whether the process responds."""
    return Health("ok")


@route("GET", "/readyz", public=True)
async def readyz(context: ServerContext, request: web.Request, /) -> Health:
    """Check readiness: whether the worker has recovered and reads its input. Otherwise 503, with the reason."""
    if reason := context.worker.not_ready_reason:
        # The example of a rejection quotes an event, and this route is public.
        message = reason if context.auth.can_read(request) else reason.partition(", such as: ")[0]
        raise HttpError(503, message, RETRY_AFTER_HEADER)
    return Health("ready")


@route("GET", "/status")
async def status(context: ServerContext) -> Status:
    """Return the worker's status. It is available during recovery too."""
    worker = context.worker
    result = Status(
        worker.not_ready_reason,
        context.notice,
        bool(worker.lag or context.has_unpublished_events),
        [*context.slow_path_warnings.values()],
    )
    if token_path := context.auth.token_path:
        result.token_file = replace_surrogates(str(token_path))
    if view := worker.view:
        result.event_time = format_time(view.state.event_clock.time)
        result.classify, result.stats = view.settings.classify, view.stats()
        for path, reason in view.state.suspended_paths.items():
            result.warnings.append(f"The live path {path} is suspended: {reason.rstrip('.')}.")
        if held_time_jump := result.stats["held_time_jump"]:
            result.warnings.append(f"Expiry is paused: {held_time_jump}.")
    return result


@route("GET", "/windows")
async def windows(context: ServerContext, limit: Limit = 20) -> list[WindowSummary]:
    """List the windows since this worker started, newest first."""
    return list(islice(reversed(context.history.windows), limit))


@route("GET", "/rejected")
async def rejected(context: ServerContext, limit: Limit = 20) -> list[Rejected]:
    """List the events that were rejected since this worker started, newest first."""
    return list(islice(reversed(context.history.rejected), limit))


@route("GET", "/timeline")
async def timeline(
    context: ServerContext, after: Annotated[float, describe_field("Only samples after this `time`.")] = 0
) -> list[Sample]:
    """List samples of throughput, lag, latency, live accuracy and class sizes: the last 1,000, one per second."""
    return [sample for sample in context.history.samples if sample.time > after]


@route(
    "GET",
    "/metrics",
    responses={"200": {"description": "Metrics.", "content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def metrics(context: ServerContext) -> web.Response:
    """Return the metrics in the Prometheus text format."""
    return web.Response(body=generate_latest(context.metrics), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
