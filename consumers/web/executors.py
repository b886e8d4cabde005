"""Bounded thread pools for work that must block neither the pipeline nor the event loop."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from .responses import RETRY_AFTER_HEADER, HttpError


class BoundedExecutor:
    """A thread pool with at most `max_pending` tasks. Separate pools keep expensive tasks from delaying cheap ones."""

    def __init__(self, name: str, thread_count: int, max_pending: int) -> None:
        self.name, self.max_pending = name, max_pending
        self._executor = ThreadPoolExecutor(thread_count, thread_name_prefix=name)
        self._pending_count = 0

    async def run[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, computed on a pool thread. Raises `HttpError` 429 if the queue is full."""
        with self.reserve_capacity():
            return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)

    @contextmanager
    def reserve_capacity(self) -> Iterator[None]:
        """Count the block as one pending task. Raises `HttpError` 429 if the queue is full."""
        if self._pending_count >= self.max_pending:
            raise HttpError(
                429, f"the worker has {self._pending_count} {self.name} queued; retry shortly", RETRY_AFTER_HEADER
            )
        self._pending_count += 1
        try:
            yield
        finally:
            self._pending_count -= 1

    def close(self) -> None:
        """Cancel the queued tasks, without waiting for the running ones."""
        self._executor.shutdown(wait=False, cancel_futures=True)
