"""Distributes rows to threads, and stops them once the work limit is expected to be exceeded."""

import threading
from collections import deque
from collections.abc import Iterator

import numpy as np

from ...state.common.query_limits import charge_work, get_remaining_work, require_work

# Rows differ widely in cost, and cores in speed, so each thread takes a few at a time.
_RANGE_SIZE = 128
# An extrapolation counts once its sample has this much work and this many rows, and only if it is far over the limit.
_MIN_SAMPLE_WORK, _MIN_SAMPLE_ROW_COUNT, _EXTRAPOLATION_MARGIN = 10**9, 4 * _RANGE_SIZE, 2
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class RowRangeQueue:
    """Ranges of `row_count` rows, in a low-discrepancy order so that every prefix is a representative sample."""

    def __init__(self, row_count: int) -> None:
        starts = np.arange(0, row_count, _RANGE_SIZE)
        starts = starts[np.argsort(np.arange(len(starts)) * _GOLDEN_RATIO % 1)]
        self._ranges = deque((start, min(start + _RANGE_SIZE, row_count)) for start in starts.tolist())
        self._row_count, self._work_limit = row_count, get_remaining_work()
        self._done_count = self._work = self._max_range_work = self._excess_work = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return 0 if self._excess_work else len(self._ranges)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Yield (start, end). Each thread needs its own iterator, and gets different ranges."""
        while True:
            with self._lock:
                if not len(self):
                    return
                row_range = self._ranges.popleft()
            yield row_range

    def requeue_range(self, start: int, end: int) -> None:
        """Return the unprocessed rows from `start` to `end` to the queue."""
        self._ranges.append((start, end))

    def record_work(self, row_count: int, work: int) -> None:
        """Record that `row_count` rows took `work`. The queue appears empty once the limit is exceeded or will be."""
        with self._lock:
            self._done_count += row_count
            self._work += work
            self._max_range_work = max(self._max_range_work, work)
            if self._work > self._work_limit:
                self._excess_work = max(self._excess_work, self._work)
            elif self._work >= _MIN_SAMPLE_WORK and self._done_count >= _MIN_SAMPLE_ROW_COUNT:
                # The costliest range is omitted, so that one outlier cannot stop the work.
                expected = (self._work - self._max_range_work) * self._row_count // self._done_count
                if expected > _EXTRAPOLATION_MARGIN * self._work_limit:
                    self._excess_work = expected

    def charge_work(self) -> None:
        """Call once all threads have stopped. Raises `WorkLimitError`, and charges nothing, if they stopped early."""
        require_work(self._excess_work)
        charge_work(self._work)
