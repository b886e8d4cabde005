"""The interface of a running worker, for the HTTP API, the metrics and the job scheduler."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ...stream import View, Window
from ...stream.events.batch import EventBatch
from ...stream.log.input_log import InputLog
from .pipeline import Pipeline

if TYPE_CHECKING:
    from aiohttp.web import Application

    from ...stream.kafka import KafkaCluster


class WorkerApi(Protocol):
    """Runs a `Pipeline` on its own thread. Any thread may use these members; callbacks run on the pipeline's."""

    directory: Path
    host: str
    port: int
    web: Application
    cluster: KafkaCluster | None
    pause_reason: str | None
    """Why the circuit breaker has paused the input, or `None`."""
    has_failed: bool
    view: View | None
    """The newest committed window, or `None` before the first recovery."""
    pipeline: Pipeline | None
    """A Kafka worker replaces it when it changes between publisher and standby."""
    listeners: list[Callable[[Window], None]]
    """Called with each committed window."""
    on_recovering: list[Callable[[], None]]
    on_recovered: list[Callable[[Pipeline], None]]
    on_ready: list[Callable[[], None]]

    @property
    def lag(self) -> int:
        """The number of unprocessed events or Kafka records."""
        ...

    @property
    def lag_seconds(self) -> float:
        """The age of the oldest input that `lag` counts."""
        ...

    @property
    def is_stalled(self) -> bool:
        """Whether the watchdog has detected a lack of progress."""
        ...

    @property
    def not_ready_reason(self) -> str | None:
        """Why the worker is not processing events, or `None` if it is."""
        ...

    @property
    def is_publishing(self) -> bool:
        """Whether the worker writes the feeds, unlike a standby."""
        ...

    def submit(self, append_to_log: Callable[[InputLog], EventBatch], /) -> EventBatch:
        """Call `append_to_log` under the input log's lock, then enqueue and return its batch."""
        ...

    def request_window_close(self) -> None:
        """Make the pipeline's thread close the open window after its next batch."""
        ...
