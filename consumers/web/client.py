"""The commands' client for the worker that runs on a directory. It imports no engine, so it starts quickly."""

import logging
import os
import time
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import pyarrow as pa

if TYPE_CHECKING:
    from ...stream import View

ADDRESS_FILE = "worker.json"
KEY_HEADER = "Hinstream-Key"
ARROW = "application/vnd.apache.arrow.stream"
JSON = "application/json"
_CONNECT_TIMEOUT_SECONDS = 2
_RESPONSE_TIMEOUT_SECONDS = 600
_RETRY_INTERVAL_SECONDS = 1
# The worker rejected the query for its size or cost, but it can still run on the checkpoint.
_FALLBACK_STATUSES = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY, HTTPStatus.TOO_MANY_REQUESTS

log = logging.getLogger(__name__)


class WorkerAddress(msgspec.Struct):
    """The content of `ADDRESS_FILE`, which only the worker's user can read."""

    host: str
    port: int
    directory: bytes
    """The absolute path, which distinguishes a copy of the directory from the original."""
    key: str
    """Generated at each start. It substitutes for the token, and no other worker on that port knows it."""
    response_key: str
    """The worker's response to `key`. After a crash the file remains, and another program may bind the port."""


class _WorkerResponse(NamedTuple):
    status: int
    content_type: str
    body: bytes

    def decode_error(self) -> str:
        return msgspec.json.decode(self.body)["error"]


def format_url(host: str, port: int) -> str:
    """Return the HTTP URL for `host` and `port`, with brackets around an IPv6 address."""
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def run_query(directory: Path, path: str, /, **parameters: Any) -> Any:
    """Run the `@query` at `path` with `parameters` on the worker of `directory`, or else on its last checkpoint.

    Returns a table or built-in types. Raises `UsageError` or `NotFoundError` for invalid parameters.
    """
    parameters = {name: value for name, value in parameters.items() if value is not None}
    response = _post_query(directory, path, parameters)
    if response and response.status == HTTPStatus.OK:
        body = response.body
        return pa.ipc.open_stream(body).read_all() if response.content_type == ARROW else msgspec.json.decode(body)

    from ...state import HinstreamError, NotFoundError, UsageError
    from ..queries import QUERIES

    if response and response.status not in _FALLBACK_STATUSES:
        raise {400: UsageError, 404: NotFoundError}.get(response.status, HinstreamError)(response.decode_error())
    route = QUERIES[path]
    arguments = route.validate_arguments(parameters)
    view = open_latest_view(directory) if response else _open_last_checkpoint(directory)
    result = route.run_query(view, directory, arguments)
    return result if isinstance(result, pa.Table) else msgspec.to_builtins(result)


def open_latest_view(directory: Path) -> View:
    """Return a view of the latest window in `directory`, after requesting a checkpoint from a running worker."""
    from ...stream import View

    return View.open(directory) if try_checkpoint(directory) else _open_last_checkpoint(directory)


def _open_last_checkpoint(directory: Path) -> View:
    from ...stream import View
    from ..feeds.file_sink import count_unsaved_windows

    view = View.open(directory)
    if window_count := count_unsaved_windows(directory, view):
        message = "Reading the last checkpoint, %d windows behind the feeds: a run is in progress, or was killed."
        log.warning(message, window_count)
    return view


def try_checkpoint(directory: Path) -> bool:
    """Like `request_checkpoint`, but a failure is only logged. Returns whether a worker on `directory` responded."""
    response = _post_query(directory, "/checkpoint", {})
    if response and response.status != HTTPStatus.OK:
        log.warning("Reading the last checkpoint: %s.", response.decode_error())
    return response is not None


def request_checkpoint(directory: Path) -> int | None:
    """Have the worker on `directory` save all acknowledged events, and return the checkpoint's window.

    Returns `None` if no worker is running there, and raises `HinstreamError` if it takes no checkpoint.
    """
    result = _post_command(directory, "/checkpoint")
    return result and result["window"]


def post_events(directory: Path, text: bytes) -> dict[str, Any] | None:
    """Send JSON Lines to the worker on `directory`, and return the receipt of `POST /events` once they are durable.

    Returns `None` if no worker is running there, and raises `HinstreamError` if it rejects the body as a whole.
    """
    return _post_command(directory, "/events", text)


def request_sign_in_link(directory: Path) -> str | None:
    """Return a new link to the dashboard of the worker on `directory`, or `None` if none is running there."""
    result = _post_command(directory, "/sign-in-link")
    return result and result["url"]


def _post_command(directory: Path, path: str, body: bytes = b"") -> Any:
    from ...state import HinstreamError

    deadline = time.monotonic() + _RESPONSE_TIMEOUT_SECONDS
    try:
        response = _post(directory, path, body)
        while response and response.status == HTTPStatus.TOO_MANY_REQUESTS and time.monotonic() < deadline:
            time.sleep(_RETRY_INTERVAL_SECONDS)
            response = _post(directory, path, body)
    except (OSError, HTTPException) as error:
        raise HinstreamError(f"cannot reach the worker on {directory}: {error}") from None
    result = response and msgspec.json.decode(response.body)
    # A receipt in which every line was rejected has `error` too.
    if result and result.keys() == {"error"}:
        raise HinstreamError(f"the worker on {directory} rejected {path}: {result['error']}")
    return result


def _post_query(directory: Path, path: str, parameters: dict[str, Any]) -> _WorkerResponse | None:
    """Return `None` if no worker is available, so that the caller reads the checkpoint."""
    try:
        response = _post(directory, path, msgspec.json.encode(parameters))
    except UnicodeEncodeError:
        return None
    except PermissionError:
        log.warning("Reading the last checkpoint: the worker on %s belongs to another user.", directory)
        return None
    except (OSError, HTTPException) as error:
        log.warning("Reading the last checkpoint: the worker did not respond (%s).", error)
        return None
    return None if response and response.status == HTTPStatus.SERVICE_UNAVAILABLE else response


def _post(directory: Path, path: str, body: bytes) -> _WorkerResponse | None:
    """Return `None` if no worker is running on `directory`."""
    try:
        address = msgspec.json.decode((directory / ADDRESS_FILE).read_bytes(), type=WorkerAddress)
        if not directory.samefile(os.fsdecode(address.directory)):
            return None
    except FileNotFoundError, NotADirectoryError, msgspec.DecodeError:
        return None
    with closing(HTTPConnection(address.host, address.port, timeout=_CONNECT_TIMEOUT_SECONDS)) as connection:
        try:
            connection.connect()
        except ConnectionRefusedError:
            return None
        connection.sock.settimeout(_RESPONSE_TIMEOUT_SECONDS)
        # The body is sent only once the server on this connection has proved to be the worker.
        connection.request("HEAD", "/healthz", headers={KEY_HEADER: address.key})
        with connection.getresponse() as handshake:
            if handshake.getheader(KEY_HEADER) != address.response_key:
                return None
        connection.request("POST", path, body, {KEY_HEADER: address.key, "Accept": ARROW})
        with connection.getresponse() as response:
            return _WorkerResponse(response.status, response.headers.get_content_type(), response.read())
