"""The state that the routes of one worker share, and the `@route` decorator."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Any

from aiohttp import web

from ...stream import View, Window
from ...stream.log.input_log import LOG_KEY, LOG_START
from ..monitoring.history import WorkerHistory
from ..monitoring.metrics import WorkerMetrics
from ..pipeline.pipeline import Pipeline
from ..pipeline.worker_api import WorkerApi
from ..queries import Route
from .auth import Authenticator
from .broadcaster import FeedBroadcaster
from .client import format_url
from .executors import BoundedExecutor
from .forwarder import KafkaForwarder
from .responses import RETRY_AFTER_HEADER, HttpError

if TYPE_CHECKING:
    from ..jobs.scheduler import Scheduler

_LOOPBACK_BY_WILDCARD = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}

log = logging.getLogger(__name__)


class ServerContext:
    """Authentication, history and metrics for `worker`. Only the event loop uses the broadcaster and executors."""

    def __init__(self, worker: WorkerApi, token: str | None, no_auth: bool) -> None:
        self.worker = worker
        self.auth = Authenticator(worker.host, worker.directory, token, no_auth)
        self.broadcaster, self.history, self.metrics = FeedBroadcaster(), WorkerHistory(), WorkerMetrics()
        self.fast_executor = BoundedExecutor("queries", thread_count=2, max_pending=1000)
        self.slow_executor = BoundedExecutor("expensive queries", thread_count=2, max_pending=16)
        self.input_executor = BoundedExecutor("event bodies", thread_count=2, max_pending=64)
        self.forwarder = KafkaForwarder(worker.cluster) if worker.cluster else None
        self.scheduler: Scheduler | None = None
        self.slow_path_warnings: dict[str, str] = {}
        """By live path, the warning that it cannot keep up."""
        self.notice: str | None = None
        """A message for the top of the dashboard."""

    @property
    def view(self) -> View:
        """The latest committed window; read it once per request. Raises `HttpError` 503 before recovery."""
        if (view := self.worker.view) is None:
            raise HttpError(503, f"the worker is not ready: {self.worker.not_ready_reason}", RETRY_AFTER_HEADER)
        return view

    @property
    def has_unpublished_events(self) -> bool:
        """Whether the input log has events that are in no committed window."""
        pipeline, view = self.worker.pipeline, self.worker.view
        return bool(
            pipeline and view and view.positions.get(LOG_KEY, LOG_START)["offset"] < pipeline.input_log.end_offset
        )

    @property
    def local_host(self) -> str:
        """The address at which this machine reaches the worker."""
        return _LOOPBACK_BY_WILDCARD.get(self.worker.host, self.worker.host)

    def create_sign_in_link(self) -> str:
        """Return a dashboard URL with a one-time code. It is in the fragment, which browsers send to no server."""
        url = format_url(self.local_host, self.worker.port)
        return f"{url}/#sign-in={self.auth.create_sign_in_code()}" if self.auth.token else url

    def create_startup_link(self) -> str:
        """Return the URL to print at start-up. With a configured token it has no code, as others may read the log."""
        return self.create_sign_in_link() if self.auth.token_path else format_url(self.local_host, self.worker.port)

    async def manage_lifetime(self, _: web.Application) -> AsyncIterator[None]:
        """An aiohttp cleanup context: subscribe to the worker and start sampling, then release threads at shutdown."""
        loop = asyncio.get_running_loop()

        def on_window(window: Window) -> None:
            loop.call_soon_threadsafe(self._record_window, window, time.time())

        def begin_recovery() -> None:
            loop.call_soon_threadsafe(self.broadcaster.begin_recovery, not self.worker.is_publishing)

        def end_recovery(pipeline: Pipeline) -> None:
            view = pipeline.view
            loop.call_soon_threadsafe(
                self.broadcaster.end_recovery, view.network_id, view.marker, pipeline.feed_marker_at_open
            )

        self.worker.listeners.append(on_window)
        self.worker.on_recovering.append(begin_recovery)
        self.worker.on_recovered.append(end_recovery)
        sampling_task = asyncio.create_task(self._sample_periodically())
        yield
        sampling_task.cancel()
        for executor in self.fast_executor, self.slow_executor, self.input_executor:
            executor.close()
        if self.forwarder:
            await asyncio.to_thread(self.forwarder.close)

    def _record_window(self, window: Window, commit_time: float) -> None:
        summary = self.history.record_window(window, commit_time)
        self.metrics.record_window(window, summary)
        self.broadcaster.publish_window(window)
        if view := self.worker.view:
            warnings = self.history.find_slow_paths(view.settings.get_max_wait_seconds())
            for path in warnings.keys() - self.slow_path_warnings.keys():
                log.warning("%s", warnings[path])
            self.slow_path_warnings = warnings

    async def _sample_periodically(self) -> None:
        while True:
            if view := self.worker.view:
                self.history.record_sample(view, self.worker.lag, time.time())
            await asyncio.sleep(1)


ROUTES: list[Route] = []
WRITE_PATHS: set[str] = set()


def route[F: Callable[..., Coroutine[Any, Any, Any]]](
    method: str, path: str, *, public: bool = False, writes: bool = False, **openapi: Any
) -> Callable[[F], F]:
    """Register an async function of the `ServerContext` for `method` and `path`, with extra `openapi` fields.

    It may return an aiohttp response, and a positional-only second parameter receives the request. A `public` route
    needs no token, and a route that `writes` rejects dashboard sessions.
    """

    def register_route(handler: F) -> F:
        ROUTES.append(Route(path, handler, method, public=public, openapi=openapi))
        if writes:
            WRITE_PATHS.add(path)
        return handler

    return register_route
