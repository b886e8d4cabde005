"""A worker on a thread or in a process, and an HTTP client for it."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlencode

from hinstream.app.worker.worker import Worker
from hinstream.consumers.web.client import ADDRESS_FILE
from hinstream.consumers.web.server import attach_web_server
from hinstream.consumers.web.token_file import TOKEN_FILE
from hinstream.stream.formats.jsonl import encode_events
from support.broker import wait_until
from support.cli import HINSTREAM
from support.events import make_edge, make_label, make_node, make_text

WAIT_TIMEOUT_SECONDS = 240

BIBLIOGRAPHY_EVENTS = [
    make_node("author:a1", name="Author 1", attrs={"country": "NZ"}),
    make_node("author:a2", name="Äuthor 2"),
    make_node("paper:a/1", name="Fast joins"),
    *(
        make_edge(f"author:{a}", f"paper:{p}")
        for a, p in [("a1", "a/1"), ("a2", "a/1"), ("a2", 2), ("a3", 3), ("a3", 4)]
    ),
    make_edge("paper:2", "paper:a/1", "cites", weight=2),
    make_edge("paper:4", "paper:3", "cites"),
    make_text("paper:a/1", "join join join index", field="title"),
    make_text("paper:2", "join index"),
    make_text("paper:3", "neural neural neural kernel"),
    make_text("paper:4", "neural kernel"),
    make_label("paper:a/1", "db"),
    make_label("paper:3", "ml"),
]


class ApiResponse(NamedTuple):
    status: int
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class ApiClient:
    def __init__(self, port, token=None):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    @classmethod
    def connect(cls, directory):
        """Wait for a worker with default access on `directory`, and return a client that has its token."""
        path = directory / ADDRESS_FILE
        address = json.loads(wait_until(lambda: path.exists() and path.read_bytes()))
        return cls(address["port"], (directory / TOKEN_FILE).read_text().strip())

    @contextmanager
    def open(self, route, /, body=None, headers=(), method=None, **parameters):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=WAIT_TIMEOUT_SECONDS)
        try:
            target = f"{route}?{urlencode(parameters, doseq=True)}"
            method = method or ("GET" if body is None else "POST")
            connection.request(method, target, body, self.headers | dict(headers))
            with connection.getresponse() as response:
                yield response
        finally:
            connection.close()

    def request(self, route, /, body=None, headers=(), **parameters):
        """Send a GET to `route`, or a POST if there is a `body`, and return the `ApiResponse`."""
        with self.open(route, body, headers, **parameters) as response:
            return ApiResponse(response.status, response.headers, response.read())

    def get(self, route, /, **parameters):
        response = self.request(route, **parameters)
        assert response.status == 200, response.body
        return response.json

    def send(self, events):
        """Post events, and wait until a window has published them."""
        receipt = self.request("/events", encode_events(events)).json
        wait_until(lambda: not self.get("/status")["working"])
        return receipt


@contextmanager
def serve_in_thread(directory, token=None, prepare=lambda context: None, no_auth=False, port=0, wait=True, **settings):
    """Run a worker on a thread, and yield an `ApiClient` whose `context` is the worker's `ServerContext`.

    `prepare` receives that context first. Without `wait`, yield once the worker listens, before it has recovered.
    """
    worker = Worker(directory, {"max_wait": "20ms"} | settings, port=port)
    context = attach_web_server(worker, token, no_auth)
    client = ApiClient(worker.port, context.auth.token)
    client.context = context
    prepare(client.context)
    listening, thread = threading.Event(), threading.Thread(target=worker.run)
    worker.on_listening.append(listening.set)
    thread.start()
    try:
        wait_until(lambda: (worker.started if wait else listening).is_set() or not thread.is_alive())
        yield client
    finally:
        worker.stop()
        thread.join(WAIT_TIMEOUT_SECONDS)
        assert not thread.is_alive()


@contextmanager
def start_serve_process(directory, *flags, command=(HINSTREAM,)):
    """Run `hinstream serve` on `directory` with `flags`. Yields the process and the path of its output."""
    log_path = directory.with_suffix(".log")
    arguments = [*command, "serve", "--dir", directory, "--port", "0", *flags]
    with log_path.open("wb") as log_file, subprocess.Popen(arguments, stdout=log_file, stderr=log_file) as process:
        try:
            yield process, log_path
        finally:
            process.kill()
