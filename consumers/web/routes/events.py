"""`POST /events`."""

import time
from typing import Annotated

from aiohttp import web
from msgspec import Struct

from ....state import HinstreamError
from ....state.time.duration import SECOND
from ....stream.events.batch import EventBatch
from ....stream.events.lines import LineBlock
from ....stream.formats.jsonl import JsonLinesFormat
from ....stream.formats.readers import detect_body_format
from ....stream.log.input_log import InputLog, LogEntry
from ...queries.declaration import describe_field
from ..context import ServerContext, route
from ..responses import RETRY_AFTER_HEADER, HttpError, encode_result, make_response, read_body

MAX_BODY_BYTES = 16 << 20
MAX_BODY_LINES = 100_000
MAX_BACKLOG_EVENTS = 250_000


class BadLine(Struct):
    line: Annotated[int, describe_field("Counted from 1.")]
    reason: str


class Receipt(Struct, omit_defaults=True):
    accepted: int
    rejected: list[BadLine]
    unknown_fields: Annotated[list[str], describe_field("Fields that were ignored.")]
    error: Annotated[str | None, describe_field("Present, with status 400, if every line was rejected.")] = None


@route(
    "POST",
    "/events",
    writes=True,
    requestBody={"required": True, "content": {"application/x-ndjson": {"schema": {"type": "string"}}}},
)
async def events(
    context: ServerContext,
    request: web.Request,
    /,
    mapping: Annotated[
        str | None, describe_field("Read the body with this mapping. Default: the one that matches.")
    ] = None,
) -> Annotated[web.Response, Receipt]:
    """Send events, one JSON object per line; or records that a mapping describes, as JSON or CSV.

    The response is sent once they are durable, and lists each rejected line. Its status is 400 if all were rejected,
    413 if the body is too large, and 429 if the backlog is too long.
    """
    received_at = time.time()
    if context.worker.has_failed:
        raise HttpError(503, f"no event was accepted: {context.worker.not_ready_reason}", RETRY_AFTER_HEADER)
    if context.worker.pause_reason:
        raise HttpError(503, f"ingestion is {context.worker.pause_reason}", RETRY_AFTER_HEADER)
    # With Kafka, the broker stores the backlog.
    if context.forwarder is None and (lag := context.worker.lag) > MAX_BACKLOG_EVENTS:
        raise HttpError(429, f"the worker is {lag:,} events behind; retry shortly", RETRY_AFTER_HEADER)
    with context.input_executor.reserve_capacity():
        body = await read_body(request, MAX_BODY_BYTES)
    receipt = await context.input_executor.run(ingest_body, context, body, "http", received_at, mapping)
    if receipt.rejected and not receipt.accepted:
        receipt.error = f"every line was rejected; line {receipt.rejected[0].line}: {receipt.rejected[0].reason}"
    response = make_response(*encode_result(receipt))
    response.set_status(400 if receipt.error else 200)
    return response


def ingest_body(
    context: ServerContext, body: bytes, source: str, received_at: float, mapping: str | None = None
) -> Receipt:
    """Parse `body`, with `mapping` if given, submit its events as `source`, and return a receipt once they are durable.

    `received_at` is in epoch seconds. Raises `HttpError` if the body as a whole is rejected.
    """
    body, body_format = detect_body_format(body, context.view.settings.mapping, mapping)
    if context.forwarder and not isinstance(body_format, JsonLinesFormat):
        raise HttpError(
            400, "this worker reads Kafka, so it forwards only JSON events; send records to their own topic"
        )
    if body.count(b"\n", 0, len(body) - 1) >= MAX_BODY_LINES:
        raise HttpError(413, f"the body has more than {MAX_BODY_LINES:,} lines, the limit; send it in parts")
    lines, entry = (
        LineBlock(body),
        LogEntry(source, int(received_at * SECOND), body_format.serialize_format(), stamped=True),
    )
    parsed = body_format.parse_lines(lines, 0, True)
    if not parsed.fields.row_count:
        return Receipt(0, [], [])

    def append_to_log(log: InputLog) -> EventBatch:
        return entry.build_batch(lines, parsed, log.append(entry, body))

    try:
        batch = (
            context.forwarder.forward_batch(entry.build_batch(lines, parsed))
            if context.forwarder
            else context.worker.submit(append_to_log)
        )
    except OSError as error:
        raise HttpError(507, f"cannot write to the input log, so no event was accepted: {error}") from None
    except HinstreamError as error:
        raise HttpError(503, str(error), RETRY_AFTER_HEADER) from None
    if context.forwarder:
        # These never reach the topics, so no window will count them.
        context.metrics.events.labels("unknown", "rejected").inc(len(batch.rejected_indices))
    rejections = map(batch.make_rejection, batch.rejected_indices)
    bad_lines = [BadLine(rejection.position, rejection.reason) for rejection in rejections]
    return Receipt(parsed.fields.row_count - len(bad_lines), bad_lines, sorted(parsed.fields.unknown_field_rows)[:100])
