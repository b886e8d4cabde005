"""Sources that combine other sources: by event time, or in sequence."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...state.compute.arrays import Array
from ...state.time.duration import MAX_TIME, MIN_TIME
from ..events.batch import EventBatch
from .base import Source


def compute_sort_keys(batch: EventBatch, previous_key: int) -> Array:
    """Return the running maximum of `previous_key` and the timestamps, which preserves the order within a source."""
    times = np.where(batch.has_timestamp, batch.events.ts, MIN_TIME)
    return np.maximum.accumulate(np.maximum(times, previous_key))


def iter_batches(source: Source) -> Iterator[EventBatch]:
    """Yield the non-empty batches of `source` until it is exhausted."""
    while not source.is_exhausted:
        if batch := source.read_batch():
            yield batch


class SourceBuffer:
    """The events that were read from one source and are not yet merged."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.batch: EventBatch | None = None
        self.times: Array = np.empty(0, np.int64)
        self._last_time = MIN_TIME

    def fill_buffer(self) -> bool:
        """Read a batch if the buffer is empty, and return whether it contains events."""
        if self.batch is None and not self.source.is_exhausted and (batch := self.source.read_batch()):
            self.times = compute_sort_keys(batch, self._last_time)
            self.batch, self._last_time = batch, self.times[-1]
        return self.batch is not None

    def get_sort_keys(self, is_first: bool) -> Array:
        """Return `times`. Unless `is_first`, leading undated events take the first dated one's key, or sort last."""
        undated_count = int(np.searchsorted(self.times, MIN_TIME, side="right"))
        if is_first or not undated_count:
            return self.times
        return np.maximum(self.times, self.times[undated_count] if undated_count < len(self.times) else MAX_TIME)

    def pop_events(self, count: int) -> EventBatch:
        """Remove and return the first `count` events."""
        assert self.batch is not None
        popped, self.times = self.batch[:count], self.times[count:]
        self.batch = self.batch[count:] if len(self.times) else None
        return popped


class MergedSource:
    """Merges by event time; equal or missing times keep the order of `sources`. An idle source blocks no other."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._buffers = [SourceBuffer(source) for source in sources]

    def add_source(self, source: Source) -> None:
        """Merge `source` too, after the others."""
        self._buffers.append(SourceBuffer(source))

    @property
    def is_exhausted(self) -> bool:
        return all(buffer.source.is_exhausted and buffer.batch is None for buffer in self._buffers)

    @property
    def has_backlog(self) -> bool:
        return any(
            buffer.batch is not None or (buffer.source.has_backlog and not buffer.source.is_exhausted)
            for buffer in self._buffers
        )

    def read_batch(self) -> EventBatch | None:
        buffers = [buffer for buffer in self._buffers if buffer.fill_buffer()]
        if len(buffers) <= 1:
            return buffers[0].pop_events(len(buffers[0].times)) if buffers else None
        keys = self._get_sort_keys(buffers)
        # The buffer with the lowest last key bounds the merge, because the next events of its source are unknown.
        last_keys = [(int(times[-1]), index) for index, times in enumerate(keys) if self._is_limiting(buffers[index])]
        limit, limiting_index = min(last_keys, default=(MAX_TIME, len(buffers)))
        counts = [
            np.searchsorted(times, limit, "right" if index <= limiting_index else "left")
            for index, times in enumerate(keys)
        ]
        parts = [buffer.pop_events(int(count)) for buffer, count in zip(buffers, counts, strict=True) if count]
        if len(parts) == 1:
            return parts[0]
        times = np.concatenate([times[:count] for times, count in zip(keys, counts, strict=True)])
        return EventBatch.concatenate(parts)[np.argsort(times, kind="stable")]

    def _get_sort_keys(self, buffers: list[SourceBuffer], /) -> list[Array]:
        return [buffer.get_sort_keys(is_first=index == 0) for index, buffer in enumerate(buffers)]

    def _is_limiting(self, buffer: SourceBuffer, /) -> bool:
        return True


class ChainedSource:
    """Reads each of `sources` to its end before the next."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._sources = deque(sources)

    @property
    def is_exhausted(self) -> bool:
        while self._sources and self._sources[0].is_exhausted:
            self._sources.popleft()
        return not self._sources

    @property
    def has_backlog(self) -> bool:
        return not self.is_exhausted and self._sources[0].has_backlog

    def read_batch(self) -> EventBatch | None:
        while not self.is_exhausted:
            source = self._sources[0]
            if (batch := source.read_batch()) or not source.is_exhausted:
                return batch
        return None
