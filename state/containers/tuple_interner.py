"""Interning of integer tuples as slots, for the identities of edges, texts and assertions."""

from typing import NamedTuple

import numpy as np

from ..compute.arrays import Array
from ..compute.hashing import (
    HashIndex,
    encode_bucket,
    find_candidate_bucket,
    get_home_bucket,
    get_next_bucket,
    hash_tagged_pairs,
)
from ..compute.jit import PREFETCH_DISTANCE, non_allocating_kernel, prefetch
from ..storage.serialization import Stored
from .column import Column
from .slots import SlotAllocator


class _TupleTable(NamedTuple):
    """The hash index and the interned tuples, as a kernel reads and writes them."""

    buckets: Array
    mask: int
    pairs: Array
    tags: Array


class _HashedTuples(NamedTuple):
    hashes: Array
    pairs: Array
    tags: Array


class TupleInterner(Stored):
    """Maps tuples of four non-negative integers to slots.

    The last two are packed into a tag, which takes one byte while the third is small and the fourth is zero.
    """

    STORED_NAME = "tuple_interner"
    STORED_FIELDS = ("slots", "pairs", "tags")

    _index: HashIndex | None = None

    def __init__(self) -> None:
        self.slots = SlotAllocator()
        self.pairs = Column(np.int32, 2, fill=-1)
        self.tags = Column(np.uint8)

    def take(self, slots: Array) -> tuple[Array, Array, Array, Array]:
        """Return the tuples in `slots`, as one array per component."""
        pairs, tags = self.pairs.take(slots), self.tags.take(slots)
        fourth = (tags >> 32).astype(np.int32) if tags.itemsize > 1 else np.zeros(len(slots), np.int32)
        return pairs[:, 0].copy(), pairs[:, 1].copy(), tags.astype(np.int32), fourth

    def intern(self, first: Array, second: Array, third: Array | int = 0, fourth: Array | int = 0) -> Array:
        """Return the slot of each tuple (`first`, `second`, `third`, `fourth`), allocating slots for new ones."""
        pairs = np.column_stack([first, second]).astype(np.int32, copy=False)
        tags = np.zeros(len(pairs), np.int64) | fourth
        tags = tags << 32 | third
        if tags.max(initial=0) > np.iinfo(self.tags.data.dtype).max:
            self.tags.widen(np.int64)
        tags = tags.astype(self.tags.data.dtype, copy=False)
        index, free_slots = self._ensure_index(len(tags)), self.slots.peek_next(len(tags))
        for column in self.pairs, self.tags:
            column.prepare_write(free_slots)
        table, slots = (
            _TupleTable(index.buckets, index.mask, self.pairs.data, self.tags.data),
            np.empty_like(free_slots),
        )
        new_count = _find_or_insert(
            table, _HashedTuples(hash_tagged_pairs(pairs, tags), pairs, tags), free_slots, slots
        )
        self.slots.allocate(new_count)
        index.free_count -= new_count
        return slots

    def find_rows(self, values: Array, column_count: int) -> Array:
        """Return the slots with one of `values` among their first `column_count` components (1 or 2). A full scan."""
        matches = np.isin(self.pairs.to_array()[:, :column_count], values)
        return np.flatnonzero(matches.any(axis=1)).astype(np.int32)

    def remove(self, slots: Array) -> None:
        """Remove the tuples in the distinct `slots`, and free those."""
        if len(slots):
            self._ensure_index().remove(hash_tagged_pairs(self.pairs.take(slots), self.tags.take(slots)), slots)
            self.pairs.put(slots, -1)
            self.slots.free(slots)

    def _ensure_index(self, extra_key_count: int = 0) -> HashIndex:
        if self._index is None or self._index.free_count < extra_key_count:
            pairs = self.pairs.to_array()
            is_used = pairs[:, 0] >= 0
            hashes, slots = hash_tagged_pairs(pairs, self.tags.to_array()), np.arange(len(pairs), dtype=np.int32)
            self._index = HashIndex(hashes[is_used], slots[is_used], self.slots.size, extra_key_count)
        return self._index


@non_allocating_kernel
def _find_or_insert(table: _TupleTable, keys: _HashedTuples, free_slots: Array, slots: Array) -> int:
    """Write each key's slot to `slots`, storing new keys in successive `free_slots`. Return the number of new keys."""
    buckets, mask, stored_pairs, stored_tags = table
    hashes, pairs, tags = keys
    new_count = 0
    for row in range(len(hashes)):
        prefetch(buckets, get_home_bucket(buckets, hashes[min(row + 2 * PREFETCH_DISTANCE, len(hashes) - 1)]))
        first, second, key_hash = pairs[row, 0], pairs[row, 1], hashes[row]
        bucket = get_home_bucket(buckets, key_hash)
        while True:
            bucket = find_candidate_bucket(buckets, mask, key_hash, bucket)
            slot = (buckets[bucket] & mask) - 1
            if slot < 0:
                slot = np.int64(free_slots[new_count])
                buckets[bucket] = encode_bucket(mask, key_hash, slot)
                stored_pairs[slot, 0], stored_pairs[slot, 1], stored_tags[slot] = first, second, tags[row]
                new_count += 1
                break
            if stored_pairs[slot, 0] == first and stored_pairs[slot, 1] == second and stored_tags[slot] == tags[row]:
                break
            bucket = get_next_bucket(buckets, bucket)
        slots[row] = slot
    return new_count
