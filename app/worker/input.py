"""The protocol of a worker's input, and the input of a worker without Kafka."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from ...consumers import Pipeline
from ...state import HinstreamError
from ...stream import Window
from ...stream.events.batch import EventBatch
from ...stream.log.input_log import InputLog
from ...stream.sources.base import Source

PIPELINE_FAILED = "the pipeline has failed, and the worker is exiting; its log gives the cause"
_MAX_EVENTS_PER_READ = 1 << 16

type OpenPipeline = Callable[..., AbstractContextManager[Pipeline]]


class RestartPipelineError(Exception):
    """Ends a session: the pipeline is closed without a checkpoint, as in a crash, and opened again."""


def process_source(pipeline: Pipeline, source: Source) -> float | None:
    """Poll `source` once through `pipeline`. Returns as `WorkerInput.process_input` does."""
    pipeline.publish(pipeline.engine.poll_source(source))
    return 0 if source.has_backlog else pipeline.engine.get_tick_timeout()


class WorkerInput(Protocol):
    """A worker's input. It sets the worker's wakeup event when events arrive."""

    is_publishing: bool

    @property
    def is_exhausted(self) -> bool:
        """Whether the current session has ended."""
        ...

    @property
    def lag(self) -> int:
        """The count of unread events, or of unpublished Kafka records."""
        ...

    @property
    def lag_seconds(self) -> float:
        """The age of the oldest input that `lag` counts, or 0."""
        ...

    @property
    def progress_count(self) -> int:
        """Increases whenever work that the pipeline thread may be waiting for advances."""
        ...

    @property
    def unavailable_reason(self) -> str | None:
        """Why no input can be processed, or `None`."""
        ...

    def open_session(self, open_pipeline: OpenPipeline) -> AbstractContextManager[Pipeline]:
        """Enter `open_pipeline(**options)`, and yield the pipeline. Sessions repeat until the worker stops."""
        ...

    def process_input(self, pipeline: Pipeline) -> float | None:
        """Pass the available input to `pipeline`. Return the seconds to sleep, or `None` for until a wakeup."""
        ...

    def on_window_committed(self, window: Window) -> None:
        """Called on the pipeline thread with each committed `window`."""
        ...

    def stop(self) -> None:
        """End the session soon. Thread-safe."""
        ...

    def close(self) -> None:
        """Release all resources, after the last session."""
        ...


class BatchQueue:
    """The `WorkerInput` and `Source` for batches that other threads append to the input log, in the log's order."""

    progress_count, is_publishing = 0, True

    def __init__(self, wakeup: threading.Event) -> None:
        self.unavailable_reason: str | None = None
        self._wakeup = wakeup
        self._lock = threading.Lock()
        self._batches = deque[tuple[float, EventBatch]]()
        """Each with its arrival time, by `time.monotonic`."""
        self._input_log: InputLog | None = None
        self._is_stopped = False
        self._enqueued_count = self._dequeued_count = 0

    @property
    def lag(self) -> int:
        return self._enqueued_count - self._dequeued_count

    @property
    def lag_seconds(self) -> float:
        try:
            return time.monotonic() - self._batches[0][0]
        except IndexError:
            return 0.0

    @property
    def has_backlog(self) -> bool:
        return bool(self._batches)

    @property
    def is_exhausted(self) -> bool:
        if not self._is_stopped:
            return False
        with self._lock:
            return not self._batches

    def enqueue_batch(self, append_to_log: Callable[[InputLog], EventBatch]) -> EventBatch:
        """Queue and return the batch of `append_to_log(input_log)`. Raises `HinstreamError` outside a session."""
        with self._lock:
            if self._input_log is None or self._is_stopped or self.unavailable_reason:
                reason = self.unavailable_reason or "the worker is starting or stopping"
                raise HinstreamError(f"no event was accepted: {reason}")
            if len(batch := append_to_log(self._input_log)):
                self._enqueued_count += len(batch)
                self._batches.append((time.monotonic(), batch))
        self._wakeup.set()
        return batch

    def read_batch(self) -> EventBatch | None:
        """Return the oldest queued batches as one, or `None` if the queue is empty."""
        batches, limit = [], self._dequeued_count + _MAX_EVENTS_PER_READ
        while self._batches and self._dequeued_count < limit:
            batches.append(self._batches.popleft()[1])
            self._dequeued_count += len(batches[-1])
        return EventBatch.concatenate(batches) if batches else None

    @contextmanager
    def open_session(self, open_pipeline: OpenPipeline) -> Iterator[Pipeline]:
        """Yield the pipeline of `open_pipeline()`, and accept batches while it is open."""
        with open_pipeline() as pipeline:
            self._input_log = pipeline.input_log
            try:
                yield pipeline
            except BaseException:
                self.unavailable_reason = PIPELINE_FAILED
                raise
            finally:
                # No append may be in progress, or follow, once the log closes and the directory is unlocked.
                with self._lock:
                    self._input_log = None

    def process_input(self, pipeline: Pipeline) -> float | None:
        return process_source(pipeline, self)

    def on_window_committed(self, window: Window) -> None:
        pass

    def stop(self) -> None:
        self._is_stopped = True

    def close(self) -> None:
        self.stop()
