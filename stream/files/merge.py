"""Merges files by event time, at a cost that is linear in their number."""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...state.compute.arrays import Array
from ...state.time.duration import MAX_TIME, MIN_TIME
from ..events.batch import EventBatch
from ..sources.base import IteratorSource, Source
from ..sources.merge import ChainedSource, MergedSource, compute_sort_keys
from .source import BlockSize, FileSource

_BUFFER_BYTES, _MIN_BLOCK_BYTES = 64 << 20, 4096
# The engine's work per window grows with a batch's origins, so a batch of many is split.
_MAX_ORIGINS, _CHUNK_EVENTS = 64, 4096


class _MergeBuffer:
    """The events of one source that were read and not yet merged, with their sort keys."""

    def __init__(self, source: Source) -> None:
        self.source, self.last_key = source, MIN_TIME
        self.parts: deque[tuple[EventBatch, Array]] = deque()

    def load_batch(self) -> None:
        while not self.source.is_exhausted:
            if batch := self.source.read_batch():
                keys = compute_sort_keys(batch, self.last_key)
                self.parts.append((batch, keys))
                self.last_key = int(keys[-1])
                return

    def raise_keys(self, min_key: int) -> None:
        for _, keys in self.parts:
            np.maximum(keys, min_key, out=keys)
        self.last_key = max(self.last_key, min_key)

    def pop_until(self, limit: int, inclusive: bool) -> Iterator[tuple[EventBatch, Array]]:
        while self.parts and (count := int(self.parts[0][1].searchsorted(limit, "right" if inclusive else "left"))):
            batch, keys = self.parts.popleft()
            if count < len(keys):
                self.parts.appendleft((batch[count:], keys[count:]))
                batch, keys = batch[:count], keys[:count]
            yield batch, keys


class MergedFileSource(IteratorSource):
    """Merges by time; equal times keep the order of the files.

    Undated events at the start of a file sort with its first dated one, or else follow all earlier files. A record's
    later version may have an earlier date, so the files of one keyed mapping are read one after another.
    """

    def __init__(self, files: Sequence[FileSource]) -> None:
        self._block_size = BlockSize()
        chains: dict[str | int, list[FileSource]] = {}
        for index, file in enumerate(files):
            file.block_size, mapper = self._block_size, file.reader.mapper
            chains.setdefault(mapper.name if mapper and file.reader.is_keyed else index, []).append(file)
        self._buffers = [_MergeBuffer(ChainedSource(chain)) for chain in chains.values()]
        # Heaps of (key, index): the first buffered key of each source, and the last key of each unfinished one.
        self._buffered: list[tuple[int, int]] = []
        self._unfinished: list[tuple[int, int]] = []
        self._undated: set[int] = set()
        self._finished_count, self._finished_key = 0, MIN_TIME
        super().__init__(self._iter_batches())

    def _iter_batches(self) -> Iterator[EventBatch]:
        self._divide_buffer(len(self._buffers))
        for index, buffer in enumerate(self._buffers):
            buffer.load_batch()
            if buffer.parts and buffer.last_key == MIN_TIME:
                self._undated.add(index)
                continue
            if buffer.parts and index:
                keys = buffer.parts[0][1]
                buffer.raise_keys(int(keys[keys.searchsorted(MIN_TIME, "right")]))
            self._enqueue_source(index)
        self._release_undated()
        while self._buffered or self._unfinished:
            parts, source_count = self._pop_mergeable()
            yield from _merge_parts(parts)
            # Loading in proportion to the sources that a round slices keeps the slicing linear.
            self._divide_buffer(source_count)
            for _ in range(max(source_count // 2, 1)):
                if self._unfinished:
                    buffer = self._buffers[index := heapq.heappop(self._unfinished)[1]]
                    was_empty = not buffer.parts
                    buffer.load_batch()
                    self._enqueue_source(index, was_empty)
                    self._release_undated()

    def _divide_buffer(self, source_count: int) -> None:
        byte_count = _BUFFER_BYTES // max(source_count, 1)
        self._block_size.byte_count = min(max(byte_count, _MIN_BLOCK_BYTES), BlockSize.byte_count)

    def _enqueue_source(self, index: int, was_empty: bool = True) -> None:
        buffer = self._buffers[index]
        if buffer.parts and was_empty:
            heapq.heappush(self._buffered, (int(buffer.parts[0][1][0]), index))
        if not buffer.source.is_exhausted:
            heapq.heappush(self._unfinished, (buffer.last_key, index))

    def _release_undated(self) -> None:
        """Give an undated source its key once the last key of every earlier source is known."""
        while (index := self._finished_count) < len(self._buffers):
            buffer = self._buffers[index]
            if index in self._undated:
                self._undated.remove(index)
                buffer.raise_keys(self._finished_key)
                self._enqueue_source(index)
            if not buffer.source.is_exhausted:
                return
            self._finished_count, self._finished_key = index + 1, max(self._finished_key, buffer.last_key)

    def _pop_mergeable(self) -> tuple[list[tuple[EventBatch, Array]], int]:
        """Remove the events that no unread one can precede. Return them by source, and the number of sources."""
        limit = self._unfinished[0] if self._unfinished else (MAX_TIME, len(self._buffers))
        indices = []
        while self._buffered and self._buffered[0] <= limit:
            indices.append(heapq.heappop(self._buffered)[1])
        parts = []
        for index in sorted(indices):
            buffer = self._buffers[index]
            parts += buffer.pop_until(limit[0], inclusive=index <= limit[1])
            if buffer.parts:
                heapq.heappush(self._buffered, (int(buffer.parts[0][1][0]), index))
        return parts, len(indices)


def arrange_sources(files: Sequence[FileSource], pipes: Sequence[Source]) -> list[Source]:
    """Return the sources to merge by time. `pipes` follow mapped `files`, as they may have later record versions."""
    if not pipes:
        return [MergedFileSource(files)]
    if any(file.reader.mapper for file in files):
        return [ChainedSource([MergedFileSource(files), MergedSource(pipes)])]
    before, after = ([file for file in files if file.entry.follows_pipe == is_after] for is_after in (False, True))
    return [MergedFileSource(before), *pipes, MergedFileSource(after)]


def _merge_parts(parts: list[tuple[EventBatch, Array]]) -> Iterator[EventBatch]:
    if len(parts) <= 1:
        yield from (batch for batch, _ in parts)
        return
    batch = EventBatch.concatenate([batch for batch, _ in parts])
    order = np.argsort(np.concatenate([keys for _, keys in parts]), kind="stable")
    if len(batch.origins) <= _MAX_ORIGINS:
        yield batch[order]
        return
    for start in range(0, len(order), _CHUNK_EVENTS):
        chunk = batch[order[start : start + _CHUNK_EVENTS]]
        numbers, origin = np.unique(chunk.origin_indices, return_inverse=True)
        yield replace(chunk, origins=[batch.origins[number] for number in numbers.tolist()], origin_indices=origin)
