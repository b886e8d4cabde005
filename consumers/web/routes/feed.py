"""The live feed as server-sent events."""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

from aiohttp import web

from ...queries.declaration import describe_field
from ..broadcaster import MAX_READERS, SlowReaderError
from ..context import ServerContext, route
from ..feed_filter import FeedFilter
from ..responses import RETRY_AFTER_HEADER, HttpError

WRITE_TIMEOUT_SECONDS = 10.0
_WRITE_CHUNK_BYTES = 1 << 17
_HEADERS = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}


@route(
    "GET",
    "/feed",
    responses={"200": {"description": "Events.", "content": {"text/event-stream": {"schema": {"type": "string"}}}}},
)
async def feed(
    context: ServerContext,
    request: web.Request,
    /,
    feed: Annotated[
        list[Literal["classes", "similar", "rejected", "windows"]] | None,
        describe_field("May be repeated. Default: `classes` and `similar`. Window markers are always sent."),
    ] = None,
    type: Annotated[list[str], describe_field("Only nodes of these types.", max_length=256)] | None = None,
    label: Annotated[
        list[str] | None, describe_field("Only class records that enter, leave or are in these classes.")
    ] = None,
    node: Annotated[list[str] | None, describe_field("Only these nodes, as `type:id`.")] = None,
    after: Annotated[
        str | None,
        describe_field("As the header `Last-Event-ID`, which overrides it. Also a window number, or `reset`."),
    ] = None,
    sample: Annotated[int, describe_field("Maximum records per feed and window.", ge=1)] | None = None,
) -> web.StreamResponse:
    """Follow the feeds as server-sent events.

    Each window's records are sent as events named after their feed, and then its marker, which has an id. A reader that
    sends an id as `Last-Event-ID` resumes after that window. If the id is too old or from another history, the reader
    gets `reset` and the current state. During recovery the stream opens, and its events follow afterwards.
    """
    if request.method == "HEAD":
        return web.Response(headers=_HEADERS)
    broadcaster = context.broadcaster
    if broadcaster.reader_count >= MAX_READERS:
        message = f"the feed has {MAX_READERS:,} readers, the limit"
        if request.headers.get("Accept") == _HEADERS["Content-Type"]:
            # EventSource reconnects after a stream ends, but never after a status other than 200.
            return web.Response(body=f"retry: 5000\n: {message}\n\n".encode(), headers=_HEADERS)
        raise HttpError(429, message, RETRY_AFTER_HEADER)
    keys = (key.partition(":") for key in node or ())
    feed_filter = FeedFilter(
        frozenset(feed or ("classes", "similar")),
        frozenset(name.strip().lower() for name in type or ()),
        frozenset(label or ()),
        frozenset(f"{node_type.strip().lower()}:{node_id}" for node_type, _, node_id in keys),
        sample,
    )
    last_id = request.headers.get("Last-Event-ID") or after
    response = web.StreamResponse(headers=_HEADERS)
    broadcaster.reader_count += 1
    try:
        with suppress(ConnectionError):
            async for chunk in broadcaster.iter_events(feed_filter, last_id, lambda: context.view):
                await response.prepare(request)
                await _write_chunk(context, response, chunk)
    except SlowReaderError, TimeoutError:
        context.metrics.dropped.inc()
        if request.transport is not None:
            request.transport.abort()
    finally:
        broadcaster.reader_count -= 1
    return response


async def _write_chunk(context: ServerContext, response: web.StreamResponse, chunk: bytes) -> None:
    for start in range(0, len(chunk), _WRITE_CHUNK_BYTES):
        await context.broadcaster.yield_to_event_loop()
        async with asyncio.timeout(WRITE_TIMEOUT_SECONDS):
            await response.write(memoryview(chunk)[start : start + _WRITE_CHUNK_BYTES])
