"""Replays a stream into a worker at a fixed rate, through the code of `POST /events`."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from ...consumers.web.context import ServerContext
from ...consumers.web.routes.events import MAX_BACKLOG_EVENTS, ingest_body
from ...state import HinstreamError
from ..console.output import print_message

# Enough for the first window to have classes.
_INITIAL_EVENT_COUNT = 4000
_BATCHES_PER_SECOND = 10
_LABEL_DELAY_SECONDS = 3


class DemoStream(NamedTuple):
    """The JSON `lines` of a demo, with the engine's `settings` and a `description` for the dashboard."""

    description: str
    settings: dict[str, Any]
    lines: Iterable[bytes]


class DemoReplay(threading.Thread):
    """A thread that sends `stream` at `rate` events per second, once the worker of `context` is ready."""

    def __init__(self, context: ServerContext, stream: DemoStream, rate: int) -> None:
        super().__init__(name="demo", daemon=True)
        self._server_context, self._stream, self._rate = context, stream, rate
        self._stopping, self._published = threading.Event(), threading.Event()
        context.notice = stream.description
        context.worker.listeners.append(lambda window: self._published.set())
        context.worker.on_ready.append(self.start)

    def stop(self) -> None:
        """Make the thread exit after its current batch."""
        self._stopping.set()
        self._published.set()

    def run(self) -> None:
        try:
            self._replay_stream()
        except HinstreamError as error:
            if self._server_context.worker.not_ready_reason is None:
                self._report_status(f"The replay failed: {error}.")

    def _replay_stream(self) -> None:
        lines = iter(self._stream.lines)
        self._send_lines(list(islice(lines, _INITIAL_EVENT_COUNT)))
        lines = _delay_labels(lines, _LABEL_DELAY_SECONDS * self._rate)
        # Events that accumulate while kernels compile would make the first minute look like a backlog.
        self._published.wait()
        if not self._stopping.is_set():
            print_message("The first results are ready. Stop with Ctrl-C.")
        due_time = time.monotonic()
        while not self._stopping.wait(max(due_time - time.monotonic(), 0)):
            batch = list(islice(lines, max(self._rate // _BATCHES_PER_SECOND, 1)))
            if not batch:
                return self._report_status("The stream has ended; the worker still serves queries.")
            while self._server_context.worker.lag > MAX_BACKLOG_EVENTS and not self._stopping.wait(0.1):
                due_time = time.monotonic()
            self._send_lines(batch)
            due_time += len(batch) / self._rate
        return None

    def _send_lines(self, lines: list[bytes]) -> None:
        ingest_body(self._server_context, b"".join(lines), "demo", time.time())

    def _report_status(self, message: str) -> None:
        self._server_context.notice = f"{self._stream.description} {message}"
        print_message(message)


def _delay_labels(lines: Iterable[bytes], delay: int) -> Iterator[bytes]:
    """Move each label `delay` lines later, so that there is a prediction for live accuracy to score."""
    delayed = deque[tuple[int, bytes]]()
    for index, line in enumerate(lines):
        if line.startswith(b'{"kind":"label"'):
            delayed.append((index + delay, line))
        else:
            yield line
        while delayed and delayed[0][0] <= index:
            yield delayed.popleft()[1]
    yield from (line for _, line in delayed)
