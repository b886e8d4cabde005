"""Negative sampling for skip-gram in constant time, by the alias method."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...state.compute.arrays import Array
from ...state.compute.jit import kernel
from ...state.compute.rng import scale_to_range

NOISE_POWER = 0.75
_LOWER_HALF = np.uint64(0xFFFFFFFF)


class NoiseTable(NamedTuple):
    """Alias tables. The negatives of a row come from the `sizes[row]` buckets that begin at `starts[row]`."""

    starts: Array
    sizes: Array
    buckets: Array
    """For each bucket: a threshold out of 2³², the row that is drawn below it, and the alias row."""


def build_noise_table(visits: Array, offsets: Array) -> NoiseTable:
    """Return alias tables for `visits ** NOISE_POWER`, one for each range of rows between consecutive `offsets`."""
    starts, sizes = np.zeros((2, len(visits)), np.int32)
    buckets = np.zeros((len(visits), 3), np.uint32)
    for start, end in pairwise(offsets):
        rows = start + np.flatnonzero(visits[start:end])
        starts[start:end], sizes[start:end] = start, len(rows)
        if len(rows):
            fill_aliases(visits[rows] ** NOISE_POWER, rows, buckets[start:])
    return NoiseTable(starts, sizes, buckets)


@kernel
def fill_aliases(weights: Array, rows: Array, buckets: Array) -> None:
    """Fill `buckets` by Vose's method, so that each of `rows` is drawn in proportion to its value in `weights`."""
    scaled = weights * (len(weights) / weights.sum())
    # Underfull buckets are stacked from the left, and overfull buckets from the right.
    stack, small, large = np.empty(len(rows), np.int64), 0, len(rows)
    for index in range(len(rows)):
        buckets[index, 0], buckets[index, 1], buckets[index, 2] = 0, rows[index], rows[index]
        if scaled[index] < 1:
            stack[small] = index
            small += 1
        else:
            large -= 1
            stack[large] = index
    while small and large < len(rows):
        underfull, overfull = stack[small - 1], stack[large]
        buckets[underfull, 0], buckets[underfull, 2] = max(scaled[underfull], 0.0) * 2.0**32, rows[overfull]
        scaled[overfull] -= 1 - scaled[underfull]
        if scaled[overfull] < 1:
            stack[small - 1] = overfull
            large += 1
        else:
            small -= 1


@kernel
def draw_negative(noise: NoiseTable, row: int, bits: np.uint64) -> int:
    """Return a negative sample for `row` from `noise`, using 64 random `bits`."""
    bucket = noise.starts[row] + scale_to_range(bits, noise.sizes[row])
    return noise.buckets[bucket, 1 if (bits & _LOWER_HALF) < noise.buckets[bucket, 0] else 2]
