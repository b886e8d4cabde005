"""Decodes the next batches on another thread while the engine applies the current one."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from ..events.batch import EventBatch
from .base import Source

# Enough to keep decoding while the engine rebuilds an index or compacts its adjacency lists.
_PREFETCH_BATCH_COUNT = 12


class PrefetchingSource:
    """Wraps a `source` that is never idle. An error is raised in order, after the batches that precede it."""

    has_backlog = True

    def __init__(self, source: Source) -> None:
        self._source = source
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="reader")
        self._futures: deque[Future[tuple[EventBatch | None, bool]]] = deque()
        self.is_exhausted = False

    def read_batch(self) -> EventBatch | None:
        while len(self._futures) <= _PREFETCH_BATCH_COUNT:
            self._futures.append(self._executor.submit(lambda: (self._source.read_batch(), self._source.is_exhausted)))
        batch, self.is_exhausted = self._futures.popleft().result()
        return batch

    def close(self) -> None:
        """Cancel the pending reads and stop the thread."""
        self._executor.shutdown(cancel_futures=True)
