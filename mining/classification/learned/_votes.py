"""Kernels on short rows of (class, vote amount)."""

from typing import NamedTuple

import numpy as np

from ....state.compute.arrays import Array
from ....state.compute.jit import PREFETCH_DISTANCE, non_allocating_kernel, prefetch
from ....state.containers.sparse import CsrRows


class VoteRows(NamedTuple):
    """Rows of (class, vote amount) in CSR form."""

    offsets: Array
    classes: Array
    amounts: Array


@non_allocating_kernel
def sort_top_classes(classes: Array, count: int, values: Array, limit: int) -> int:
    """Partially sort `classes[:count]` by descending `values`, then by number. Returns `min(count, limit)` sorted."""
    for i in range(1, count):
        candidate, j = classes[i], min(i, limit)
        value = values[np.uint32(candidate)]
        if i >= limit and value < values[np.uint32(classes[np.uint64(limit - 1)])]:
            continue
        classes[i] = classes[j]
        while j and (
            value > values[classes[j - 1]] or (value == values[classes[j - 1]] and candidate < classes[j - 1])
        ):
            classes[j] = classes[j - 1]
            j -= 1
        classes[j] = candidate
    return min(count, limit)


@non_allocating_kernel
def prefetch_votes(votes: VoteRows, rows: Array, index: int) -> None:
    """Prefetch the `votes` that a loop over `rows` will read a few iterations after `index`."""
    prefetch(votes.offsets, rows[min(index + 2 * PREFETCH_DISTANCE, len(rows) - 1)])
    start = votes.offsets[rows[min(index + PREFETCH_DISTANCE, len(rows) - 1)]]
    prefetch(votes.classes, start)
    prefetch(votes.amounts, start)


@non_allocating_kernel
def aggregate_rows(
    factors: CsrRows, votes: VoteRows, limit: int, sums: Array, visited: Array, output: VoteRows
) -> None:
    """Write the `limit` largest entries of each row of `factors @ votes` to `output`.

    `sums`, which must be zero, and `visited` are scratch buffers with an element for each class.
    """
    offsets, sources, values = factors
    entry_count = 0
    for row in range(len(offsets) - 1):
        visited_count = 0
        for i in range(offsets[row], offsets[row + 1]):
            prefetch_votes(votes, sources, i)
            for j in range(np.uint64(votes.offsets[sources[i]]), np.uint64(votes.offsets[sources[i] + 1])):
                label = np.uint32(votes.classes[j])
                if sums[label] == 0:
                    visited[visited_count] = label
                    visited_count += 1
                sums[label] += max(values[i] * votes.amounts[j], 1e-30)
        for i in range(sort_top_classes(visited, visited_count, sums, limit)):
            output.classes[entry_count], output.amounts[entry_count] = visited[i], sums[visited[i]]
            entry_count += 1
        for i in range(visited_count):
            sums[visited[i]] = 0
        output.offsets[row + 1] = entry_count


@non_allocating_kernel
def compute_distances(
    old: VoteRows, old_scales: Array, new: VoteRows, new_scales: Array, sums: Array, output: Array
) -> None:
    """Add the L1 distance between each scaled row of `old` and of `new` to `output`. `sums` must be zero."""
    for row in range(len(output)):
        for i in range(old.offsets[row], old.offsets[row + 1]):
            sums[old.classes[i]] = old.amounts[i] * old_scales[row]
        for i in range(new.offsets[row], new.offsets[row + 1]):
            output[row] += abs(new.amounts[i] * new_scales[row] - sums[new.classes[i]])
            sums[new.classes[i]] = 0
        for i in range(old.offsets[row], old.offsets[row + 1]):
            output[row] += sums[old.classes[i]]
            sums[old.classes[i]] = 0
