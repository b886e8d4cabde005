"""Installs the routes, the dashboard and the authentication middleware on a worker's web application."""

import hashlib
import mimetypes
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from ...state import HinstreamError, UsageError
from ...state.common.errors import format_choices
from ...state.common.query_limits import limit_query
from ...state.common.unicode import replace_surrogates
from ...stream import View
from ..monitoring.metrics import WorkerCollector
from ..pipeline.worker_api import WorkerApi
from ..queries import QUERIES, Route
from . import routes as routes
from .client import ADDRESS_FILE, KEY_HEADER, WorkerAddress
from .context import ROUTES, WRITE_PATHS, ServerContext, route
from .openapi import build_openapi_document
from .responses import WINDOW_HEADER, HttpError, encode_result, make_error_response, make_response, read_parameters

QUERY_TIMEOUT_SECONDS = 30.0
QUERY_MAX_ELEMENTS = 50_000_000
_DASHBOARD_DIRECTORY = Path(__file__).with_name("dashboard")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
# A report's styles are inline.
_VIEWER_POLICY = f"{_HEADERS['Content-Security-Policy']}; style-src 'unsafe-inline'"

type Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def attach_web_server(worker: WorkerApi, token: str | None = None, no_auth: bool = False) -> ServerContext:
    """Install the HTTP API on `worker` before it runs, and return the routes' context.

    Without `token` or `no_auth`, the directory's token file is used. Raises `UsageError` for an unsafe combination.
    """
    context, app = ServerContext(worker, token, no_auth), worker.web
    context.metrics.registry.register(WorkerCollector(worker, lambda: context.broadcaster.reader_count))
    for declaration in QUERIES.values():
        for method in "GET", "HEAD", "POST":
            app.router.add_route(method, declaration.path, _wrap_handler(partial(_handle_query, context, declaration)))
    for declaration in ROUTES:
        for method in ("GET", "HEAD") if declaration.method == "GET" else (declaration.method,):
            app.router.add_route(method, declaration.path, _wrap_handler(partial(_handle_route, context, declaration)))
    files = _load_dashboard_files()
    for path, body in files.items():
        app.router.add_get(path, _wrap_handler(partial(_send_file, body, hashlib.sha256(body).hexdigest()[:16])))
    app.middlewares.append(
        _create_middleware(context, {*files, *(declaration.path for declaration in ROUTES if declaration.public)})
    )
    address_file = worker.directory / ADDRESS_FILE

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        key_headers = {KEY_HEADER: context.auth.response_key} if context.auth.has_key(request) else {}
        for name, value in (_HEADERS | key_headers).items():
            response.headers.setdefault(name, value)

    def write_address_file() -> None:
        address_file.unlink(missing_ok=True)
        address_file.touch(0o600)
        directory, auth = os.fsencode(worker.directory.resolve()), context.auth
        address = WorkerAddress(context.local_host, worker.port, directory, auth.key, auth.response_key)
        address_file.write_bytes(msgspec.json.encode(address))

    async def shut_down(_: web.Application) -> None:
        context.broadcaster.close()
        # A worker that failed to lock the directory must not delete the lock owner's address.
        if address_file.exists() and context.auth.key.encode() in address_file.read_bytes():
            address_file.unlink()

    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(shut_down)
    app.cleanup_ctx.append(context.manage_lifetime)
    worker.on_ready.append(write_address_file)
    return context


@route("GET", "/openapi.json", public=True)
async def openapi(context: ServerContext) -> dict[str, Any]:
    """Return this document."""
    return build_openapi_document([*QUERIES.values(), *ROUTES], context.auth.token is not None)


def _wrap_handler(handler: Handler) -> Handler:
    # aiohttp requires a plain coroutine function.
    async def handle(request: web.Request) -> web.StreamResponse:
        return await handler(request)

    return handle


def _create_middleware(context: ServerContext, public_paths: set[str]) -> Any:
    @web.middleware
    async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        start_time, resource = time.perf_counter(), request.match_info.route.resource
        path = resource.canonical if resource else "(unknown)"
        try:
            context.auth.authorize_request(request, path in public_paths, path in WRITE_PATHS)
            response = await handler(request)
        except HinstreamError as error:
            response = make_error_response(error)
        except web.HTTPNotFound:
            hint = format_choices(request.path, {*QUERIES, *(declaration.path for declaration in ROUTES)})
            response = make_error_response(HttpError(404, f"there is no route {request.path[:100]!r}; {hint}"))
        except web.HTTPMethodNotAllowed as error:
            allowed = ", ".join(sorted(error.allowed_methods))
            response = make_error_response(HttpError(405, f"{request.path[:100]} takes {allowed}", {"Allow": allowed}))
        context.metrics.requests.labels(path, response.status).inc()
        if not response.prepared:
            context.metrics.request_time.labels(path).observe(time.perf_counter() - start_time)
        return response

    return handle_request


async def _handle_query(context: ServerContext, declaration: Route, request: web.Request) -> web.Response:
    values = _parse_url_parameters(declaration, request)
    if request.method == "POST":
        values |= await read_parameters(request)
    arguments, accept = declaration.validate_arguments(values), request.headers.get("Accept", "")

    def run_query() -> tuple[View, tuple[bytes, str]]:
        view = context.view
        with limit_query(QUERY_TIMEOUT_SECONDS, QUERY_MAX_ELEMENTS):
            return view, encode_result(declaration.run_query(view, context.worker.directory, arguments), accept)

    executor = context.fast_executor if declaration.is_inexpensive(context.view, arguments) else context.slow_executor
    view, content = await executor.run(run_query)
    response = make_response(*content)
    response.headers[WINDOW_HEADER] = str(view.window)
    return response


async def _handle_route(context: ServerContext, declaration: Route, request: web.Request) -> web.StreamResponse:
    injected = (context, request)[: declaration.injected_count]
    result = await declaration.function(
        *injected, **declaration.validate_arguments(_parse_url_parameters(declaration, request))
    )
    if isinstance(result, web.StreamResponse):
        return result
    return make_response(*encode_result(result, request.headers.get("Accept", "")))


def _parse_url_parameters(declaration: Route, request: web.Request) -> dict[str, Any]:
    values: dict[str, Any] = dict(request.match_info)
    for name in request.query:
        items = [replace_surrogates(value) for value in request.query.getall(name)]
        if len(items) > 1 and name not in declaration.list_parameters:
            raise UsageError(f"the parameter {name[:60]!r} is given {len(items)} times")
        values[name] = items if name in declaration.list_parameters else items[0]
    return values


def _load_dashboard_files() -> dict[str, bytes]:
    """Return the files by URL path. `/static/panels.js` imports every panel, so a new one needs only its file."""
    paths = sorted(path for path in _DASHBOARD_DIRECTORY.rglob("*") if path.is_file())
    files = {f"/static/{path.relative_to(_DASHBOARD_DIRECTORY).as_posix()}": path.read_bytes() for path in paths}
    imports = "".join(
        f'import ".{name.removeprefix("/static")}";\n' for name in files if name.startswith("/static/panels/")
    )
    page = files.pop("/static/index.html")
    return files | {"/": page, "/static/panels.js": imports.encode()}


async def _send_file(body: bytes, etag: str, request: web.Request) -> web.Response:
    headers = {"ETag": f'"{etag}"'}
    if request.path == "/static/viewer.html":
        headers["Content-Security-Policy"] = _VIEWER_POLICY
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    content_type = "text/html" if request.path == "/" else mimetypes.guess_type(request.path)[0] or "text/plain"
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=headers)
