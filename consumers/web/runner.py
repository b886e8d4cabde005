"""An aiohttp runner whose own errors, which bypass middleware, also have the API's JSON body."""

import asyncio
from typing import override

from aiohttp import web
from aiohttp.http import HttpProcessingError

from .client import JSON
from .responses import HttpError, make_error_response


class _RequestHandler(web.RequestHandler):
    __slots__ = ()

    @override
    def log_exception(self, *arguments: object, **options: object) -> None:
        # A malformed request is reported to its sender. Its bytes may contain a token, so they are not logged.
        if not isinstance(options.get("exc_info"), HttpProcessingError | web.RequestPayloadError):
            super().log_exception(*arguments, **options)

    @override
    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        if isinstance(resp, web.Response) and resp.status >= 400 and resp.content_type != JSON:
            detail = resp.text if resp.status < 500 and resp.text else "see the worker's log"
            resp = make_error_response(HttpError(resp.status, f"{resp.reason}: {' '.join(detail.split())[:200]}"))
            resp.force_close()
        return await super().finish_response(request, resp, start_time)


class _Server(web.Server):
    @override
    def __call__(self) -> web.RequestHandler:
        return _RequestHandler(self, loop=asyncio.get_running_loop(), access_log=None)  # pyright: ignore[reportArgumentType]


class JsonErrorRunner(web.AppRunner):
    """An `AppRunner` that reports protocol errors as JSON, and logs no request bytes."""

    __slots__ = ()

    @override
    async def _make_server(self) -> web.Server:
        server = await super()._make_server()
        return _Server(server.request_handler, request_factory=server.request_factory)
