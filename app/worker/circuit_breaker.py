"""Pauses a worker's input near its memory limit, and when most events are suddenly rejected."""

import gc
import time
from collections.abc import Callable

from ...state.compute.memory import (
    USABLE_FRACTION,
    format_size,
    get_total_memory_limit,
    measure_memory,
    release_unused_memory,
    set_memory_limit,
)
from ...stream import Window

_PAUSE_FRACTION = 0.9
_COLLECTION_INTERVAL_SECONDS = 10
_MIN_SAMPLE_SIZE = 1000
PAUSE_SECONDS = 60


class CircuitBreaker:
    """`memory_limit` becomes the limit of the whole process, so live paths and queries respect it too."""

    def __init__(self, memory_limit: int | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        set_memory_limit(memory_limit)
        self._clock, self._next_collection = clock, clock()
        self.is_memory_full = self._is_healthy = False
        self._accepted_count = self._rejected_count = 0
        self._rejection_reason: str | None = None
        self._paused_at = 0.0

    @property
    def memory_limit(self) -> int:
        """The process's memory limit in bytes."""
        return get_total_memory_limit()

    @memory_limit.setter
    def memory_limit(self, byte_count: int | None) -> None:
        set_memory_limit(byte_count)

    def record_window(self, window: Window) -> None:
        """Count the events of `window`. The breaker trips when a mostly rejected sample follows a healthy one."""
        self._accepted_count += window.marker.events
        self._rejected_count += window.marker.rejected
        if (total := self._accepted_count + self._rejected_count) >= _MIN_SAMPLE_SIZE:
            was_healthy, self._is_healthy = self._is_healthy, self._rejected_count <= self._accepted_count
            if was_healthy and not self._is_healthy:
                example = f", such as: {window.rejections[-1].reason}" if window.rejections else ""
                counts = f"{self._rejected_count:,} of the last {total:,} events were rejected"
                self._rejection_reason = f"paused for {PAUSE_SECONDS} s: {counts}{example}"
                self._paused_at = self._clock()
            self._accepted_count = self._rejected_count = 0

    def get_pause_reason(self) -> str | None:
        """Return why the input must pause, or `None`."""
        self.is_memory_full = self._is_above_threshold() and self._is_above_threshold_after_release()
        if self.is_memory_full:
            return (
                f"paused: memory is near the limit of {format_size(self.memory_limit)}; no accepted event is lost. "
                "Restart the worker with a higher --memory-limit (and container limit), fewer --classify types or a "
                "shorter --retain; or stop it, apply deletes with `hinstream run FILE`, and start it again"
            )
        return self._rejection_reason if self._clock() < self._paused_at + PAUSE_SECONDS else None

    def _is_above_threshold(self) -> bool:
        used, limit = measure_memory()
        return used >= limit * (USABLE_FRACTION if self.is_memory_full else _PAUSE_FRACTION)

    def _is_above_threshold_after_release(self) -> bool:
        """An idle process never triggers the garbage collector, nor returns freed pages to the system."""
        if self._clock() >= self._next_collection:
            self._next_collection = self._clock() + _COLLECTION_INTERVAL_SECONDS
            gc.collect()
        release_unused_memory()
        return self._is_above_threshold()
