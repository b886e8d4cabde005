"""How far a partition's published position is behind its high watermark."""

import threading
from collections import deque

# Offsets that appear within this long share an entry.
_RESOLUTION_SECONDS = 0.5


class PartitionLag:
    """The lag of a partition that is read from `start_offset`. Thread-safe."""

    def __init__(self, start_offset: int) -> None:
        self._lock = threading.Lock()
        self._high_watermark = self._fetched_offset = self._records_end = self._published_offset = start_offset
        self._observed, self._fetched = deque[tuple[int, float]](), deque[tuple[int, float]]()
        """(End offset, time): when offsets were first seen on the broker, and when fetched records were sent."""

    def record_high_watermark(self, high_watermark: int, now: float) -> None:
        """Record that the broker reported `high_watermark` at the time `now`."""
        with self._lock:
            if high_watermark > self._high_watermark:
                self._high_watermark = high_watermark
                if self._observed and now < self._observed[-1][1] + _RESOLUTION_SECONDS:
                    now = self._observed.pop()[1]
                self._observed.append((high_watermark, now))

    def record_fetch(self, records_end: int, sent_at: float) -> None:
        """Record a fetch that ends before the offset `records_end`, whose first record was sent at `sent_at`."""
        with self._lock:
            self._records_end = records_end
            self._fetched.append((records_end, sent_at))

    def record_fetched_offset(self, offset: int) -> None:
        """Record the consumer's position `offset`, which includes control records."""
        self._fetched_offset = offset

    def record_published_offset(self, offset: int) -> None:
        """Record that all events before `offset` are published."""
        with self._lock:
            self._published_offset = offset
            for entries in self._observed, self._fetched:
                while entries and entries[0][0] <= offset:
                    entries.popleft()

    def measure_lag(self, now: float) -> tuple[int, float]:
        """Return the count of unpublished offsets, except trailing control records, and the oldest's age at `now`."""
        with self._lock:
            if self._published_offset >= self._records_end and self._fetched_offset >= self._high_watermark:
                return 0, 0.0
            oldest = min((entries[0][1] for entries in (self._observed, self._fetched) if entries), default=now)
            return max(self._high_watermark - self._published_offset, 0), max(now - oldest, 0.0)
