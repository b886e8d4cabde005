"""Reading request bodies, and encoding results and errors as HTTP responses."""

import asyncio
from collections.abc import Mapping
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa
from aiohttp import web

from ...state import HinstreamError, NotFoundError, UsageError
from ...state.common.query_limits import ResourceLimitError
from ...state.common.unicode import replace_surrogates
from ..tables import iter_rows
from .client import ARROW, JSON

WINDOW_HEADER = "Hinstream-Window"
RETRY_AFTER_HEADER = {"Retry-After": "1"}
_ROW_CHUNK_SIZE = 1 << 10
_BODY_TIMEOUT_SECONDS = 60
_MAX_QUERY_BYTES = 1 << 20
_ERROR_STATUSES = (UsageError, 400), (NotFoundError, 404), (ResourceLimitError, 422), (HinstreamError, 409)


class HttpError(HinstreamError):
    """An error with an explicit HTTP `status` and response `headers`."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def make_error_response(error: HinstreamError) -> web.Response:
    """Return a JSON response for `error`, with the status that corresponds to its type."""
    if isinstance(error, HttpError):
        status, headers = error.status, error.headers
    else:
        status, headers = next(status for error_type, status in _ERROR_STATUSES if isinstance(error, error_type)), None
    message = replace_surrogates(str(error))
    return web.Response(body=encode_result({"error": message})[0], status=status, headers=headers, content_type=JSON)


def encode_result(result: Any, accept: str = "") -> tuple[bytes, str]:
    """Return the body and media type for `result`. A table is a JSON list of rows, or Arrow if `accept` lists it."""
    if not isinstance(result, pa.Table):
        return msgspec.json.encode(result) + b"\n", JSON
    if ARROW in accept:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, result.schema) as writer:
            writer.write_table(result)
        return sink.getvalue().to_pybytes(), ARROW
    rows, chunks = iter_rows(result), []
    while chunk := list(islice(rows, _ROW_CHUNK_SIZE)):
        chunks.append(msgspec.json.encode(chunk)[1:-1])
    return b"[%b]\n" % b",".join(chunks), JSON


async def read_body(request: web.Request, max_bytes: int) -> bytes:
    """Return the decompressed body of `request`. Raises `HttpError` past `max_bytes` or the timeout."""
    too_large = HttpError(413, f"the body is larger than {max_bytes >> 20} MiB, the limit; send it in parts")
    if (request.content_length or 0) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > max_bytes:
                    raise too_large
    except TimeoutError:
        raise HttpError(408, f"the body took more than {_BODY_TIMEOUT_SECONDS} s to arrive") from None
    except (web.RequestPayloadError, ConnectionError) as error:
        raise UsageError(f"cannot read the body: {' '.join(str(error).split())}") from None
    return bytes(body)


async def read_parameters(request: web.Request) -> dict[str, Any]:
    """Return the query parameters in the JSON body of `request`. Raises `UsageError` unless it is an object."""
    try:
        return msgspec.json.decode(await read_body(request, _MAX_QUERY_BYTES) or b"{}", type=dict[str, Any])
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"the body must be a JSON object of parameters: {error}") from None


def make_response(body: bytes, content_type: str) -> web.Response:
    """Return a response with status 200, `body` and `content_type`."""
    return web.Response(body=body, content_type=content_type)
