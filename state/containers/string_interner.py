"""Reference-counted interning of strings as slots."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..compute.arrays import NO_SLOTS, Array, union_slots
from ..compute.hashing import (
    HashIndex,
    encode_bucket,
    find_candidate_bucket,
    get_home_bucket,
    get_next_bucket,
    hash_blocks,
)
from ..compute.jit import PREFETCH_DISTANCE, non_allocating_kernel, prefetch
from ..storage.serialization import Stored
from .column import Column
from .slots import SlotAllocator
from .strings import StringColumn, Strings, as_numpy, pc, to_bytes


class _FreedSlots:
    """A node in the linked list of freed slots. A view references the node that was last when it was frozen."""

    def __init__(self, slots: Array) -> None:
        self.slots = slots
        self.next: _FreedSlots | None = None

    def iter_later(self) -> Iterator[Array]:
        node = self
        while node := node.next:
            yield node.slots


class _StringTable(NamedTuple):
    """The hash index and the interned strings, as a kernel reads them."""

    buckets: Array
    mask: int
    starts: Array
    lengths: Array
    pool: Array
    slot_count: int


class _HashedStrings(NamedTuple):
    hashes: Array
    offsets: Array
    data: Array


class StringInterner(Stored):
    """Maps non-empty strings to slots. A string keeps its slot while its reference count is positive."""

    STORED_NAME = "string_interner"
    STORED_FIELDS = ("slots", "text", ("holds", "reference_counts"))

    _writer: StringInterner | None = None
    _index: HashIndex | None = None
    _has_scanned = False

    def __init__(self) -> None:
        self.slots = SlotAllocator()
        self.text = StringColumn()
        self.reference_counts = Column(np.int32)

    def intern(self, strings: Strings) -> tuple[Array, Array]:
        """Return the slot of each of `strings`, and the rows at which new strings first occur."""
        old_size = self.slots.size
        with self._index_lock:
            index = self._ensure_index(len(strings))
            slots, new_buckets = self._probe_index(*to_bytes(strings), insert=True)
            if not len(new_buckets):
                return slots, NO_SLOTS
            new_rows = (index.buckets[new_buckets] & index.mask) - 1 - old_size
            provisional, new_slots = np.flatnonzero(slots >= old_size), self.slots.allocate(len(new_buckets))
            first_rows = slots[provisional] - old_size
            slots[new_rows] = new_slots
            slots[provisional] = slots[first_rows]
            self.text.set(new_slots, strings.take(new_rows))
            index.set_slots(new_buckets, new_slots)
            index.free_count -= len(new_slots)
        self._recycle_candidates.append(new_slots)
        return slots, new_rows

    def find(self, strings: Strings) -> Array:
        """Return the slot of each of `strings`, or -1."""
        writer = self._writer or self
        with writer._index_lock:
            slots = writer._look_up_bytes(*to_bytes(strings))
        # The index is the writer's, which may since have added strings, freed some, and reused their slots.
        if self._last_freed.next is None:
            slots[self.text.length.take(slots) == 0] = -1
        else:
            candidates = union_slots(slots[slots >= 0], *self._last_freed.iter_later())
            indices = as_numpy(pc.index_in(strings, self.text.get(candidates)).fill_null(-1))
            slots = np.append(candidates, np.int32(-1))[indices]
        return slots

    def add_references(self, slots: Array, amounts: Array) -> None:
        """Add `amounts`, which may be negative, to the reference counts of `slots`."""
        self.reference_counts.add(slots, amounts)
        self._recycle_candidates.append(slots[amounts < 0])

    def recycle_slots(self) -> None:
        """Free the slots whose reference count is zero."""
        slots = union_slots(*self._recycle_candidates)
        self._recycle_candidates.clear()
        slots = slots[self.reference_counts.take(slots) == 0]
        if len(slots):
            with self._index_lock:
                self._ensure_index().remove(hash_blocks(*self.text.take(slots)), slots)
                self._last_freed.next = freed = _FreedSlots(slots)
                self._last_freed = freed
            self.text.clear(slots)
            self.slots.free(slots)

    def freeze(self) -> Self:
        view = super().freeze()
        view._writer, view._last_freed = self._writer or self, self._last_freed
        return view

    @cached_property
    def _index_lock(self) -> threading.Lock:
        return threading.Lock()

    @cached_property
    def _recycle_candidates(self) -> list[Array]:
        # A checkpoint may contain strings that were not yet recycled.
        slots = np.flatnonzero(self.text.length.to_array()).astype(np.int32)
        return [slots[self.reference_counts.take(slots) == 0]]

    @cached_property
    def _last_freed(self) -> _FreedSlots:
        return _FreedSlots(NO_SLOTS)

    def _ensure_index(self, extra_key_count: int = 0) -> HashIndex:
        if self._index is None or self._index.free_count < extra_key_count:
            slots = np.flatnonzero(self.text.length.to_array()).astype(np.int32)
            self._index = HashIndex(hash_blocks(*self.text.take(slots)), slots, self.slots.size, extra_key_count)
        return self._index

    def _look_up_bytes(self, offsets: Array, data: Array) -> Array:
        if len(offsets) == 2 and len(data) and not self._has_scanned and self._index is None:
            # A command looks up one string in a checkpoint, and building the index would cost far more than a scan.
            self._has_scanned, slots = True, np.flatnonzero(self.text.length.to_array() == len(data))
            for position in reversed(range(len(data))):
                slots = slots[self.text.pools[0].data[self.text.start.data[slots] + position] == data[position]]
            return np.append(slots, -1)[:1].astype(np.int32)
        return self._probe_index(offsets, data, insert=False)[0]

    def _probe_index(self, offsets: Array, data: Array, insert: bool) -> tuple[Array, Array]:
        index, text, count = self._ensure_index(), self.text, len(offsets) - 1
        table = _StringTable(
            index.buckets, index.mask, text.start.data, text.length.data, text.pools[0].data, self.slots.size
        )
        slots, new_buckets = np.empty(count, np.int32), np.empty(count if insert else 0, np.int64)
        new_count = _probe_strings(table, _HashedStrings(hash_blocks(offsets, data), offsets, data), slots, new_buckets)
        return slots, new_buckets[:new_count]


@non_allocating_kernel
def _are_bytes_equal(left: Array, left_start: int, right: Array, right_start: int, length: int) -> bool:
    difference = 0
    for i in range(length):
        difference |= left[np.uint64(left_start + i)] ^ right[np.uint64(right_start + i)]
    return difference == 0


@non_allocating_kernel
def _probe_strings(table: _StringTable, strings: _HashedStrings, slots: Array, new_buckets: Array) -> int:
    """Write each string's slot, or -1, to `slots`. Return the number of `new_buckets` that were filled.

    Unless `new_buckets` is empty, a new string is inserted, with the provisional slot `slot_count` + its first row.
    """
    buckets, mask, starts, lengths, pool, slot_count = table
    hashes, offsets, data = strings
    new_count, last = 0, len(hashes) - 1

    def is_match(slot: Any, start: int, length: int) -> bool:
        if slot < slot_count:
            return lengths[slot] == length and _are_bytes_equal(pool, starts[slot], data, start, length)
        first = offsets[slot - slot_count]
        return offsets[slot - slot_count + 1] - first == length and _are_bytes_equal(data, first, data, start, length)

    # A look-up is three dependent loads, each a likely cache miss, so each is prefetched some rows in advance.
    for row in range(len(hashes)):
        prefetch(buckets, get_home_bucket(buckets, hashes[min(row + 2 * PREFETCH_DISTANCE, last)]))
        bucket = find_candidate_bucket(buckets, mask, hashes[row], get_home_bucket(buckets, hashes[row]))
        slots[row] = (buckets[bucket] & mask) - 1
    for row in range(len(hashes)):
        prefetch(starts, slots[min(row + 2 * PREFETCH_DISTANCE, last)])
        prefetch(lengths, slots[min(row + 2 * PREFETCH_DISTANCE, last)])
        if row + PREFETCH_DISTANCE <= last and slots[row + PREFETCH_DISTANCE] >= 0:
            prefetch(pool, starts[slots[row + PREFETCH_DISTANCE]])
        slot, start, length = np.int64(slots[row]), offsets[row], offsets[row + 1] - offsets[row]
        bucket = get_home_bucket(buckets, hashes[row]) - 1
        while slot < 0 or not is_match(slot, start, length):
            bucket = find_candidate_bucket(buckets, mask, hashes[row], get_next_bucket(buckets, bucket))
            slot = (buckets[bucket] & mask) - 1
            if slot < 0:
                if len(new_buckets):
                    slot = slot_count + row
                    buckets[bucket], new_buckets[new_count] = encode_bucket(mask, hashes[row], slot), bucket
                    new_count += 1
                break
        slots[row] = slot
    return new_count
