"""Variable-length rows in flat arrays, for adjacency lists, inverted lists and strings."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..compute.arrays import (
    NO_SLOTS,
    Array,
    advance_cursors,
    argsort_by_group,
    compute_offsets,
    copy_blocks,
    expand_ranges,
    factorize_slots,
)
from ..compute.hashing import hash_integer
from ..compute.jit import PREFETCH_DISTANCE, kernel, prefetch
from ..compute.memory import allocate_zeros
from ..storage.serialization import Stored
from .column import Column, LazyColumn

_MAX_INT32_CAPACITY = 2**31


class PooledRows(NamedTuple):
    """Rows as a kernel reads them: row `r` is `pool[starts[r] : starts[r] + lengths[r]]`."""

    starts: Array
    lengths: Array
    pool: Array


class RaggedArray(Stored):
    """Row `r` is `pool.data[start[r] : start[r] + length[r]]` in each of the parallel `pools`.

    `remove` does not preserve the order of entries. A row that exceeds its capacity moves to the end of the pools.
    Full pools are compacted into new arrays, which reclaims the gaps.
    """

    STORED_NAME = "ragged_array"
    STORED_FIELDS = ("start", "length", ("room", "capacity"), "pools")

    _ROW_HEADROOM = _POOL_HEADROOM = 0.5
    """The fractions by which a row is overallocated when it moves, and the pools when they are compacted."""

    def __init__(self, *dtypes: DTypeLike) -> None:
        self.start = Column(np.int32)
        self.length = Column(np.int32)
        self.capacity = LazyColumn(np.int32)
        """The length to which a row may grow in place, if that exceeds its current length."""
        self.pools = [Column(dtype) for dtype in dtypes]

    def get_arrays(self, row_count: int) -> tuple[Array, ...]:
        """Return the raw arrays of `start`, `length` and the pools, valid for `row_count` rows. For the writer only."""
        self.start.grow(row_count)
        self.length.grow(row_count)
        return self.start.data, self.length.data, *(pool.data for pool in self.pools)

    def take(self, rows: Array) -> tuple[Array, ...]:
        """Return `rows` in CSR layout: the offsets, then the concatenated entries from each pool."""
        if not len(rows) or not self.length.size:
            return np.zeros(len(rows) + 1, np.int64), *(np.empty(0, pool.data.dtype) for pool in self.pools)
        starts, lengths = self.start.take(rows), self.length.take(rows)
        offsets = compute_offsets(lengths := lengths.astype(np.int64))
        return offsets, *(pool.take_blocks(starts, lengths, offsets) for pool in self.pools)

    def replace(self, rows: Array, offsets: Array, *values: Array) -> None:
        """Replace the contents of the distinct `rows` with `offsets` and `values`, in the layout of `take`."""
        if not len(rows):
            return
        if not self._has_capacity(int(offsets[-1])):
            self.clear(rows)
        first = self._allocate_entries(int(offsets[-1]))
        for pool, entries in zip(self.pools, values, strict=True):
            pool.data[first : pool.size] = entries
        self.start.put(rows, first + offsets[:-1])
        self.length.put(rows, offsets[1:] - offsets[:-1])
        self.capacity.put(rows, 0)

    def clear(self, rows: Array) -> None:
        """Remove all entries of `rows`."""
        nonempty = rows[self.length.take(rows) > 0]
        self.length.put(nonempty, 0)
        self.capacity.put(nonempty, 0)

    def append(self, rows: Array, *values: Array) -> None:
        """Append one entry of `values` for each item of `rows`, which may repeat."""
        if not len(rows):
            return
        rows, groups = factorize_slots(rows)
        lengths = self.length.take(rows)
        new_lengths = lengths + np.bincount(groups)
        self._reserve_rows(rows, lengths, new_lengths)
        positions = advance_cursors(groups, self.start.take(rows) + lengths.astype(np.int64))
        for pool, entries in zip(self.pools, values, strict=True):
            pool.data[positions] = entries
        self.length.put(rows, new_lengths)

    def locate_entries(self, rows: Array, keys: Array) -> Array:
        """Return the position in the first pool of each of `keys` within its row, or -1. Pairs must be distinct."""
        positions = np.full(len(rows), -1, np.int64)
        if len(rows):
            rows, groups = factorize_slots(rows)
            stored = PooledRows(self.start.take(rows), self.length.take(rows), self.pools[0].data)
            offsets, order = argsort_by_group(groups, len(rows))
            _locate_entries(stored, offsets, order, np.ascontiguousarray(keys, np.int32), positions)
        return positions

    def remove(self, rows: Array, keys: Array) -> None:
        """Remove each of `keys` from its item of `rows`, which must contain it."""
        self.remove_at(rows, self.locate_entries(rows, keys))

    def remove_at(self, rows: Array, positions: Array) -> None:
        """Remove the entries of `rows` at these `positions` in the pools."""
        if not len(rows):
            return
        order = np.argsort(positions)
        rows, holes = rows[order], positions[order]
        offsets = np.flatnonzero(np.concatenate([[True], rows[1:] != rows[:-1], [True]]))
        rows = rows[offsets[:-1]]
        lengths = self.length.take(rows) - (offsets[1:] - offsets[:-1])
        tails, sources = expand_ranges(self.start.take(rows) + lengths, offsets), holes.copy()
        _choose_hole_sources(tails, offsets, holes, sources)
        for pool in self.pools:
            # Views still read the tails, which `append` overwrites without logging.
            pool.record_undo(tails)
            pool.put(holes, pool.data[sources])
        self.length.put(rows, lengths)

    def _reserve_rows(self, rows: Array, lengths: Array, new_lengths: Array) -> None:
        full = np.flatnonzero(new_lengths > self.capacity.take(rows))
        if not len(full):
            return
        moved_rows, capacities = rows[full], new_lengths[full] + (lengths[full] * self._ROW_HEADROOM).astype(np.int64)
        offsets = compute_offsets(capacities)
        if not self._has_capacity(int(offsets[-1])):
            self._compact_pools(0, rows, new_lengths + (lengths * self._ROW_HEADROOM).astype(np.int64))
            return
        starts, old_starts = self._allocate_entries(int(offsets[-1])) + offsets[:-1], self.start.take(moved_rows)
        for pool in self.pools:
            copy_blocks(pool.data, old_starts, lengths[full], pool.data, starts)
        self.start.put(moved_rows, starts)
        self.capacity.put(moved_rows, capacities)

    def _has_capacity(self, entry_count: int) -> bool:
        return self.pools[0].size + entry_count <= len(self.pools[0].data)

    def _allocate_entries(self, entry_count: int) -> int:
        if not self._has_capacity(entry_count):
            self._compact_pools(entry_count)
        first = self.pools[0].size
        for pool in self.pools:
            pool.grow(first + entry_count)
        return first

    def _compact_pools(self, extra_count: int, grown_rows: Array = NO_SLOTS, new_capacities: Array = NO_SLOTS) -> None:
        row_count = max(self.start.size, self.length.size, int(grown_rows.max(initial=-1)) + 1)
        for column in self.start, self.length:
            column.grow(row_count)
        starts, lengths = self.start.to_array(), self.length.to_array().astype(np.int64)
        capacities, end = lengths.copy(), self.capacity.size
        # A row that has shrunk releases capacity; otherwise every slot that was once a hub would keep its size.
        capacities[:end] = np.clip(self.capacity.to_array(), lengths[:end], lengths[:end] * (1 + self._ROW_HEADROOM))
        capacities[grown_rows] = new_capacities
        offsets = compute_offsets(capacities)
        used = int(offsets[-1])
        # The headroom amortizes the next compaction, whose cost also depends on the number of rows.
        pool_size = used + extra_count + int((used + extra_count + row_count / 2) * self._POOL_HEADROOM) + 64
        for pool in self.pools:
            compacted = allocate_zeros((pool_size,), pool.data.dtype)
            copy_blocks(pool.data, starts, lengths, compacted, offsets)
            pool.reset(compacted, used)
        if end or len(grown_rows):
            self.capacity.reset(capacities.astype(np.int32))
        self.start.reset(offsets[:-1].astype(np.int32 if pool_size < _MAX_INT32_CAPACITY else np.int64))


class CompactRaggedArray(RaggedArray):
    """A ragged array with less headroom, which trades more copying for less memory."""

    STORED_NAME = "compact_ragged_array"

    _ROW_HEADROOM, _POOL_HEADROOM = 0.25, 0.2


@kernel
def _locate_entries(stored: PooledRows, offsets: Array, order: Array, keys: Array, positions: Array) -> None:
    """Scan each row once for all of its keys, which are in a temporary hash table."""
    starts, lengths, pool = stored
    table = np.zeros(0, np.int64)
    for row in range(len(starts)):
        prefetch(pool, starts[min(row + PREFETCH_DISTANCE, len(starts) - 1)])
        missing_count, bit_count = offsets[row + 1] - offsets[row], 7
        while 1 << bit_count < 8 * missing_count:
            bit_count += 1
        if len(table) < 1 << bit_count:
            table = np.zeros(1 << bit_count, np.int64)
        mask = (1 << bit_count) - 1
        for i in range(offsets[row], offsets[row + 1]):
            bucket = hash_integer(keys[order[i]], bit_count)
            while table[bucket]:
                bucket = (bucket + 1) & mask
            table[bucket] = order[i] + 1
        for position in range(np.uint64(starts[row]), np.uint64(starts[row] + lengths[row])):
            bucket = hash_integer(pool[position], bit_count)
            while table[bucket] and keys[table[bucket] - 1] != pool[position]:
                bucket = (bucket + 1) & mask
            if table[bucket]:
                positions[table[bucket] - 1] = position
                missing_count -= 1
                if missing_count == 0:
                    break
        for i in range(offsets[row], offsets[row + 1]):
            bucket = hash_integer(keys[order[i]], bit_count)
            while table[bucket]:
                table[bucket], bucket = 0, (bucket + 1) & mask


@kernel
def _choose_hole_sources(tails: Array, offsets: Array, holes: Array, sources: Array) -> None:
    """Pair each row's sorted `holes` with the surviving entries of its truncated tail."""
    for row in range(len(offsets) - 1):
        low, high = offsets[row], offsets[row + 1] - 1
        last = tails[high]
        while low <= high:
            if holes[high] == last:
                high -= 1
            else:
                sources[low] = last
                low += 1
            last -= 1
