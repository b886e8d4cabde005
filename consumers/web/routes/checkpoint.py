"""`POST /checkpoint`."""

import asyncio
import time

from ....stream.log.input_log import LOG_KEY
from ...pipeline.worker_api import WorkerApi
from ..context import ServerContext, route
from ..responses import HttpError

CATCH_UP_TIMEOUT_SECONDS = 300
_POLL_SECONDS = 0.02
# Each early close costs a mining pass, so a backlog is not closed at every poll.
_CLOSE_INTERVAL_SECONDS = 0.5


@route("POST", "/checkpoint", writes=True)
async def checkpoint(context: ServerContext) -> dict[str, int]:
    """Respond once a checkpoint that contains every event acknowledged before this call is on disk.

    The open window is closed early if it has such events. Processing continues meanwhile.
    """
    window = await _wait_for_offsets(context, await _get_acknowledged_offsets(context))
    while True:
        if pipeline := context.worker.pipeline:
            request = asyncio.wrap_future(pipeline.checkpointer.request_checkpoint(window))
            while not (await asyncio.wait([request], timeout=_POLL_SECONDS))[0]:
                _check_ready(context.worker)
            # The result is `None` if a change of role has replaced the pipeline.
            if (saved_window := request.result()) is not None:
                return {"window": saved_window}
        _check_ready(context.worker)
        await asyncio.sleep(_POLL_SECONDS)


async def _get_acknowledged_offsets(context: ServerContext) -> dict[str, int]:
    """Return, by position key, an offset that is past every acknowledged event."""
    if context.forwarder:
        return await context.input_executor.run(context.forwarder.fetch_acknowledged_offsets)
    return {LOG_KEY: pipeline.input_log.end_offset} if (pipeline := context.worker.pipeline) else {}


async def _wait_for_offsets(context: ServerContext, offsets: dict[str, int]) -> int:
    """Return the number of a committed window that has reached `offsets`."""
    deadline, next_close_time = time.monotonic() + CATCH_UP_TIMEOUT_SECONDS, 0.0
    while True:
        view = context.view
        if all(view.positions.get(key, {}).get("offset", 0) >= offset for key, offset in offsets.items()):
            return view.window
        if (now := time.monotonic()) > deadline:
            raise HttpError(
                409, f"the worker has not published the acknowledged events within {CATCH_UP_TIMEOUT_SECONDS} s"
            )
        if now >= next_close_time:
            context.worker.request_window_close()
            next_close_time = now + _CLOSE_INTERVAL_SECONDS
        _check_ready(context.worker)
        await asyncio.sleep(_POLL_SECONDS)


def _check_ready(worker: WorkerApi) -> None:
    if reason := worker.not_ready_reason:
        raise HttpError(409, f"the worker cannot take a checkpoint now: {reason}")
