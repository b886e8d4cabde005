"""Array primitives for slots and for data in compressed sparse row (CSR) layout."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .jit import PREFETCH_DISTANCE, kernel, prefetch

Array = NDArray[Any]
NO_SLOTS: Array = np.empty(0, np.int32)

_POPCOUNT = np.array([byte.bit_count() for byte in range(256)], np.int8)


class _ScratchStorage(threading.local):
    buffer = NO_SLOTS


_scratch = _ScratchStorage()


def get_scratch_buffer(size: int) -> Array:
    """Return this thread's buffer of at least `size` int32 zeros. The caller must reset what it writes to zero."""
    if len(_scratch.buffer) < size:
        _scratch.buffer = np.zeros(2 * size, np.int32)
    return _scratch.buffer


def concatenate_arrays(arrays: Sequence[Array], dtype: DTypeLike = np.int32) -> Array:
    """Concatenate `arrays` as `dtype`. Unlike `np.concatenate`, this accepts an empty sequence."""
    return np.concatenate(arrays, dtype=dtype) if arrays else np.empty(0, dtype)


def compute_offsets(lengths: Array) -> Array:
    """Return the CSR offsets of rows with these `lengths`: their prefix sums, starting with zero."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def compute_row_indices(offsets: Array) -> Array:
    """Return the row index of each entry, given the CSR `offsets`."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), offsets[1:] - offsets[:-1])


def expand_ranges(starts: Array, offsets: Array) -> Array:
    """Return the concatenated ranges that begin at `starts` and have the row lengths of `offsets`."""
    return np.repeat(starts - offsets[:-1], offsets[1:] - offsets[:-1]) + np.arange(offsets[-1])


def iter_chunks(items: Array, chunk_size: int) -> Iterator[Array]:
    """Yield consecutive slices of `items` with at most `chunk_size` elements."""
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))


def factorize_slots(slots: Array) -> tuple[Array, Array]:
    """Return `np.unique(slots, return_inverse=True)`, sorting only the distinct values.

    Rows are read about three times as fast in ascending order, which outweighs the cost of that sort.
    """
    if not len(slots):
        return NO_SLOTS, NO_SLOTS
    slots, inverse = np.ascontiguousarray(slots, np.int32), np.empty(len(slots), np.int32)
    values = union_slots(slots)
    _compute_inverse(slots, values, get_scratch_buffer(int(values[-1]) // 8 + 2), inverse)
    return values, inverse


def union_slots(*arrays: Array) -> Array:
    """Return the distinct slots of all `arrays`, in ascending order."""
    slots = np.ascontiguousarray(arrays[0], np.int32) if len(arrays) == 1 else concatenate_arrays(arrays)
    if not len(slots):
        return NO_SLOTS
    values = np.empty(len(slots) + 1, np.int32)
    values = values[: _collect_distinct(slots, get_scratch_buffer(int(slots.max()) // 32 + 1).view(np.uint8), values)]
    values.sort()
    return values


def argsort_by_group(groups: Array, group_count: int) -> tuple[Array, Array]:
    """Return the offsets of `group_count` groups and the indices that sort `groups`, by stable counting sort."""
    offsets = compute_offsets(np.bincount(groups, minlength=group_count))
    order = np.empty(len(groups), np.int64)
    order[advance_cursors(groups, offsets[:-1].copy())] = np.arange(len(groups))
    return offsets, order


def advance_cursors(groups: Array, cursors: Array) -> Array:
    """Return `cursors[group]` for each of `groups`, incrementing that cursor in place after each use."""
    positions = np.empty(len(groups), np.int64)
    _advance_cursors(np.ascontiguousarray(groups, np.int32), cursors, positions)
    return positions


def copy_blocks(source: Array, starts: Array, lengths: Array, target: Array, target_starts: Array) -> None:
    """Copy `lengths[i]` items from `source[starts[i]:]` to `target[target_starts[i]:]`."""
    starts, lengths = starts.astype(np.int64, copy=False), lengths.astype(np.int64, copy=False)
    _copy_blocks(source, starts, lengths, target, target_starts)


@kernel
def _collect_distinct(slots: Array, bitmap: Array, values: Array) -> int:
    """Write the distinct `slots` to `values` and return their count. One bit per slot keeps `bitmap` in the cache."""
    count = 0
    for slot in slots:
        byte, bit = np.uint32(slot >> 3), slot & 7
        values[count] = slot
        count += 1 - (bitmap[byte] >> bit & 1)
        bitmap[byte] |= 1 << bit
    for i in range(count):
        bitmap[values[i] >> 3] = 0
    return count


@kernel
def _compute_inverse(slots: Array, values: Array, rank_table: Array, inverse: Array) -> None:
    """For each 16 slots, `rank_table` has a bitmap of those in the sorted `values`, then the index of the first."""
    for i in range(len(values) - 1, -1, -1):
        block = np.uint32(values[i] >> 4 << 1)
        rank_table[block] |= 1 << (values[i] & 15)
        rank_table[block + 1] = i
    for i in range(len(slots)):
        block = np.uint32(slots[i] >> 4 << 1)
        lower_bits = rank_table[block] & ((1 << (slots[i] & 15)) - 1)
        inverse[i] = rank_table[block + 1] + _POPCOUNT[lower_bits & 255] + _POPCOUNT[lower_bits >> 8 & 255]
    for value in values:
        block = np.uint32(value >> 4 << 1)
        rank_table[block] = rank_table[block + 1] = 0


@kernel
def _advance_cursors(groups: Array, cursors: Array, positions: Array) -> None:
    for i in range(len(groups)):
        positions[i] = cursors[groups[i]]
        cursors[groups[i]] += 1


@kernel
def _copy_blocks(source: Array, starts: Array, lengths: Array, target: Array, target_starts: Array) -> None:
    for i in range(len(lengths)):
        prefetch(source, starts[min(i + PREFETCH_DISTANCE, len(lengths) - 1)])
        start, target_start = np.uint64(starts[i]), np.uint64(target_starts[i])
        for j in range(np.uint64(lengths[i])):
            target[target_start + j] = source[start + j]
