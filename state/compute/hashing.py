"""Hash functions, and an open-addressing index from keys to slots. The caller stores and compares the keys."""

import numpy as np

from .arrays import Array
from .jit import PREFETCH_DISTANCE, kernel, non_allocating_kernel, prefetch
from .memory import allocate_zeros

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_INITIAL_LOAD_FACTOR, _MAX_LOAD_FACTOR = 0.55, 0.8
_MAX_BUCKET_VALUE = 2**31 - 1
_DELETED_BUCKET = -1


class HashIndex:
    """Four-byte `buckets` with linear probing. Zero is an empty bucket.

    The bits of `mask` store slot + 1. The other bits store part of the hash, which avoids most key comparisons.
    An index neither grows nor reuses buckets: the caller builds a new one when `free_count` is too low.
    """

    def __init__(self, hashes: Array, slots: Array, slot_count: int, extra_key_count: int) -> None:
        # A rebuild scans all `slot_count` slots, so even an index of few keys gets the capacity to amortize that.
        size = int(max(len(slots) + extra_key_count, slot_count // 4) / _INITIAL_LOAD_FACTOR) + 16
        self.buckets = allocate_zeros((size,), np.int32)
        self.free_count = int(_MAX_LOAD_FACTOR * len(self.buckets)) - len(slots)
        self.mask = min((1 << (slot_count + self.free_count).bit_length()) - 1, _MAX_BUCKET_VALUE)
        _insert_keys(self.buckets, self.mask, hashes, slots)

    def set_slots(self, bucket_indices: Array, slots: Array) -> None:
        """Make the occupied buckets at `bucket_indices` refer to `slots`."""
        self.buckets[bucket_indices] = self.buckets[bucket_indices] & ~self.mask | slots + 1

    def remove(self, hashes: Array, slots: Array) -> None:
        """Remove the keys with these `hashes` and `slots`, which must be present."""
        _remove_keys(self.buckets, self.mask, hashes, slots)


@kernel
def hash_blocks(offsets: Array, data: Array) -> Array:
    """Return a non-negative 31-bit hash of each block `data[offsets[i] : offsets[i + 1]]` of integers."""
    hashes = np.empty(len(offsets) - 1, np.int32)
    for i in range(len(hashes)):
        state = _MULTIPLIER
        for j in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            state = _mix_value(state, data[j])
        hashes[i] = (state * _MULTIPLIER) >> np.uint64(33)
    return hashes


@kernel
def hash_tagged_pairs(pairs: Array, tags: Array) -> Array:
    """Return a non-negative 31-bit hash of each row of `pairs` together with its item of `tags`."""
    hashes = np.empty(len(tags), np.int32)
    for i in range(len(hashes)):
        state = _mix_value(_mix_value(_mix_value(_MULTIPLIER, pairs[i, 0]), pairs[i, 1]), tags[i])
        hashes[i] = (state * _MULTIPLIER) >> np.uint64(33)
    return hashes


@non_allocating_kernel
def _mix_value(state: np.uint64, value: int) -> np.uint64:
    state = (state ^ np.uint64(value)) * _MULTIPLIER
    return state ^ (state >> np.uint64(29))


@non_allocating_kernel
def hash_integer(value: int, bit_count: int) -> int:
    """Return a Fibonacci hash of `value` with `bit_count` bits, for a kernel's temporary table."""
    return np.int64((np.uint64(value) * _MULTIPLIER) >> np.uint64(64 - bit_count))  # pyright: ignore[reportReturnType]


@non_allocating_kernel
def get_home_bucket(buckets: Array, key_hash: int) -> int:
    """Return the index of the first of `buckets` to probe for `key_hash`."""
    return int(np.int64(key_hash) * len(buckets)) >> 31


@non_allocating_kernel
def get_next_bucket(buckets: Array, index: int) -> int:
    """Return the index after `index`, wrapping around at the end of `buckets`."""
    return index + 1 if index + 1 < len(buckets) else 0


@non_allocating_kernel
def encode_bucket(mask: int, key_hash: int, slot: int) -> int:
    """Return the bucket value for `key_hash` and `slot`."""
    return (key_hash * (mask + 1) & _MAX_BUCKET_VALUE) | (slot + 1)


@non_allocating_kernel
def find_candidate_bucket(buckets: Array, mask: int, key_hash: int, index: int) -> int:
    """Return the first bucket from `index` on that is empty or whose hash bits match `key_hash`."""
    expected = encode_bucket(mask, key_hash, -1)
    while buckets[np.uint64(index)] and buckets[np.uint64(index)] & ~mask != expected:
        index = get_next_bucket(buckets, index)
    return index


@non_allocating_kernel
def _insert_keys(buckets: Array, mask: int, hashes: Array, slots: Array) -> None:
    for i in range(len(hashes)):
        prefetch(buckets, get_home_bucket(buckets, hashes[min(i + 2 * PREFETCH_DISTANCE, len(hashes) - 1)]))
        index = get_home_bucket(buckets, hashes[i])
        while buckets[index]:
            index = get_next_bucket(buckets, index)
        buckets[index] = encode_bucket(mask, hashes[i], slots[i])


@non_allocating_kernel
def _remove_keys(buckets: Array, mask: int, hashes: Array, slots: Array) -> None:
    for i in range(len(slots)):
        index, expected = get_home_bucket(buckets, hashes[i]), encode_bucket(mask, hashes[i], slots[i])
        while buckets[index] != expected:
            index = get_next_bucket(buckets, index)
        buckets[index] = _DELETED_BUCKET
