"""The worker: Faust runs the web server and the services, and one thread runs the pipeline."""

import asyncio
import logging
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from aiohttp import web
from faust.web.base import BlueprintManager

from ...consumers import Pipeline
from ...consumers.web.client import format_url
from ...consumers.web.runner import JsonErrorRunner
from ...state import HinstreamError, UsageError
from ...stream import View, Window
from ...stream.events.batch import EventBatch
from ...stream.log.input_log import InputLog
from .circuit_breaker import CircuitBreaker
from .faust_app import WebApp
from .input import PIPELINE_FAILED, BatchQueue, RestartPipelineError, WorkerInput
from .kafka_options import KafkaOptions
from .process import freeze_heap
from .warm_up import load_kernels
from .watchdog import STOP_SECONDS, Activity, Watchdog

# An idle worker still wakes this often, to take a checkpoint that is due.
_MAX_SLEEP_SECONDS = 1.0
_ALARM_MARGIN_SECONDS = 3

log = logging.getLogger(__name__)


class Worker:
    """Serves `directory` with `settings` on `host` and `port`, reading Kafka if `kafka` is given.

    It implements `WorkerApi`. Set up `web` and the callbacks, then call `run`; the other members are thread-safe.
    """

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, Any],
        *,
        host: str = "127.0.0.1",
        port: int = 6066,
        kafka: KafkaOptions | None = None,
        memory_limit: int | None = None,
    ) -> None:
        if not 0 <= port < 2**16:
            raise UsageError(f"--port is {port}; it must be from 0 to 65535")
        self.directory, self.host = directory, host
        self.app = WebApp("hinstream", web_bind=host, web_host=host, web_port=port or _find_free_port(host))
        self.app.finalize()
        self.port = self.app.conf.web_port
        self.app.web.blueprints = BlueprintManager()
        self.web: web.Application = cast(Any, self.app.web).web_app
        cast(Any, self.app.web)._runner = JsonErrorRunner(self.web)
        self.listeners: list[Callable[[Window], None]] = []
        """Called with every committed window, on the pipeline thread, so they must be fast."""
        self.on_listening: list[Callable[[], None]] = []
        """Called once the web server is up, before recovery."""
        self.on_recovering: list[Callable[[], None]] = []
        """Called on the pipeline thread before each recovery: at the start, and when a Kafka worker changes role."""
        self.on_recovered: list[Callable[[Pipeline], None]] = []
        """Called on the pipeline thread after each recovery."""
        self.on_ready: list[Callable[[], None]] = []
        """Called on the pipeline thread once it has recovered, before it reads new events."""
        self.view: View | None = None
        """The newest committed window; `None` until the worker has recovered."""
        self.pipeline: Pipeline | None = None
        self.started = threading.Event()
        """Set once there is a view, and the kernels are loaded."""
        self.cluster = kafka.cluster if kafka else None
        self.circuit_breaker = CircuitBreaker(memory_limit)
        self.pause_reason: str | None = None
        """Why the input is paused, or `None`."""
        self.has_failed = False
        self._settings, self._kafka, self._is_recovering = settings, kafka, True
        self._owns_process = False
        self._wakeup, self._stopping = threading.Event(), threading.Event()
        self._input: WorkerInput = BatchQueue(self._wakeup)
        self._window_close_requested = threading.Event()
        self._watchdog = Watchdog(lambda: self._input.progress_count)

    @property
    def url(self) -> str:
        """The web server's base URL."""
        return format_url(self.host, self.port)

    @property
    def lag(self) -> int:
        """The count of submitted but unread events, or of unpublished Kafka records."""
        return self._input.lag

    @property
    def lag_seconds(self) -> float:
        """The age of the oldest input that `lag` counts, or 0."""
        return self._input.lag_seconds

    @property
    def is_publishing(self) -> bool:
        """Whether the worker writes the feeds, as opposed to being a standby."""
        return self._input.is_publishing

    @property
    def not_ready_reason(self) -> str | None:
        """Why the worker is not processing its input, or `None` if it is."""
        if self.has_failed:
            return PIPELINE_FAILED
        reason = "stopping" if self._stopping.is_set() else self._input.unavailable_reason or self.pause_reason
        reason = "; ".join(filter(None, (self._watchdog.stall, reason)))
        return reason or ("recovering" if self._is_recovering or not self.started.is_set() else None)

    @property
    def is_stalled(self) -> bool:
        """Whether the watchdog reports a stage without progress."""
        return self._watchdog.stall is not None

    def submit(self, append_to_log: Callable[[InputLog], EventBatch]) -> EventBatch:
        """Queue and return the batch of `append_to_log(input_log)`, whose calls are serialized.

        Raises `HinstreamError` if the worker reads Kafka or is not accepting events.
        """
        if self._kafka or not isinstance(self._input, BatchQueue):
            raise HinstreamError("this worker reads Kafka; send events to its topics")
        with self._watchdog.watch_thread("appending to the input log"):
            return self._input.enqueue_batch(append_to_log)

    def request_window_close(self) -> None:
        """Make the pipeline thread read its next batch and close the open window. A standby closes none."""
        self._window_close_requested.set()
        self._wakeup.set()

    def run(self) -> None:
        """Serve until `stop`, SIGTERM or SIGINT, then take a checkpoint. Raises the pipeline's exception."""
        self._watchdog.start()
        try:
            asyncio.run(self._serve())
        finally:
            self._watchdog.close()
            if self._watchdog.stop_signal_time is not None:
                signal.alarm(0)

    def stop(self) -> None:
        """Make `run` return soon, after a checkpoint."""
        self._stopping.set()
        self._input.stop()
        self._wakeup.set()

    async def _serve(self) -> None:
        self._owns_process = threading.current_thread() is threading.main_thread()
        if self._owns_process:
            for signal_number in signal.SIGTERM, signal.SIGINT:
                asyncio.get_running_loop().add_signal_handler(signal_number, self._on_signal)
                # The loop's handler still runs, by its wakeup descriptor. This one runs in a blocked loop too.
                signal.signal(signal_number, self._start_stop_timeout)
        try:
            await self._start_app()
            for callback in self.on_listening:
                callback()
            if self._kafka:
                from .kafka_input import KafkaInput

                self._input = KafkaInput(self._kafka, self.directory, self._wakeup)
            await asyncio.to_thread(self._run_pipeline)
        finally:
            self.stop()
            await self.app.stop()

    async def _start_app(self) -> None:
        try:
            await self.app.start()
        except OSError as error:
            raise HinstreamError(f"cannot listen on {self.url}: {error.strerror}; choose another --port") from None

    def _start_stop_timeout(self, signal_number: int, _: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)
        if self._watchdog.stop_signal_time is None:
            self._watchdog.stop_signal_time = time.monotonic()
            # SIGALRM ends the process even if the watchdog is blocked, for instance on a full standard error.
            signal.alarm(int(STOP_SECONDS) + _ALARM_MARGIN_SECONDS)

    def _on_signal(self) -> None:
        self.stop()
        log.info("Stopping; a second signal ends the worker without a checkpoint.")

    def _run_pipeline(self) -> None:
        with (
            self._watchdog.watch_thread("starting", is_pipeline=True) as activity,
            closing(self._input) as worker_input,
        ):
            try:
                while not self._stopping.is_set():
                    with suppress(RestartPipelineError):
                        self._run_session(worker_input, activity)
            except BaseException:
                self.has_failed = True
                raise

    def _run_session(self, worker_input: WorkerInput, activity: Activity) -> None:
        # A recovery has no heartbeats, and takes as long as the input since the last checkpoint needs.
        activity.begin_stage("recovering", has_busy_limit=False)
        with worker_input.open_session(partial(self._open_pipeline, activity)) as pipeline:
            self.pipeline, self.view, self._is_recovering = pipeline, pipeline.view, False
            for callback in self.on_recovered:
                callback(pipeline)
            if not self.started.is_set():
                activity.begin_stage("loading kernels", has_busy_limit=False)
                self._prepare_serving(pipeline)
            activity.begin_stage("processing events")
            self._process_input(pipeline, worker_input, activity)
            activity.begin_stage("saving the last window")

    def _prepare_serving(self, pipeline: Pipeline) -> None:
        load_kernels(pipeline.view.settings)
        if self._owns_process:
            freeze_heap()
        for callback in self.on_ready:
            callback()
        self.started.set()

    @contextmanager
    def _open_pipeline(self, activity: Activity, **options: Any) -> Iterator[Pipeline]:
        self._is_recovering = True
        for callback in self.on_recovering:
            callback()
        pipeline = Pipeline(
            self.directory, on_window=partial(self._on_window_committed, activity), **options, **self._settings
        )
        try:
            yield pipeline
        except BaseException:
            pipeline.close(finish=False)
            raise
        # Unlike the end of a `with` block, this does not wait for the classifier to converge.
        pipeline.close()
        self.view = pipeline.view

    def _process_input(self, pipeline: Pipeline, worker_input: WorkerInput, activity: Activity) -> None:
        while not worker_input.is_exhausted:
            activity.record_heartbeat()
            self._wakeup.clear()
            if self._update_pause_state(pipeline):
                if isinstance(worker_input, BatchQueue) and worker_input.has_backlog:
                    # Accepted batches occupy memory until they are applied, so the pause would never end.
                    worker_input.process_input(pipeline)
                    pipeline.publish(pipeline.engine.close_window())
                    if not worker_input.has_backlog:
                        pipeline.checkpoint(wait=True)
                elif self._stopping.wait(_MAX_SLEEP_SECONDS):
                    return
                continue
            sleep_seconds = worker_input.process_input(pipeline)
            if self._window_close_requested.is_set() and worker_input.is_publishing:
                self._window_close_requested.clear()
                pipeline.publish(pipeline.engine.close_window())
            self.view = pipeline.view
            if not worker_input.is_exhausted:
                self._wakeup.wait(
                    _MAX_SLEEP_SECONDS if sleep_seconds is None else min(sleep_seconds, _MAX_SLEEP_SECONDS)
                )

    def _update_pause_state(self, pipeline: Pipeline) -> bool:
        """Return whether the input is paused. A pause begins with a checkpoint."""
        reason = self.circuit_breaker.get_pause_reason()
        if reason and not self.pause_reason:
            log.warning("Input is %s", reason)
            pipeline.publish(pipeline.engine.close_window())
            pipeline.checkpoint(wait=True)
        elif self.pause_reason and not reason:
            log.info("Input has resumed.")
        self.pause_reason = reason
        return reason is not None

    def _on_window_committed(self, activity: Activity, window: Window) -> None:
        activity.record_heartbeat()
        if self.pipeline is not None and not self._is_recovering:
            self.view = self.pipeline.view
        self._input.on_window_committed(window)
        self.circuit_breaker.record_window(window)
        for listener in self.listeners:
            listener(window)


def _find_free_port(host: str) -> int:
    """Faust does not accept port 0."""
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        return probe.getsockname()[1]
