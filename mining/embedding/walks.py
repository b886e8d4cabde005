"""Random walks that repeat a meta-path. A walk is a function of the seed and its index, so walks are never stored."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ...state.compute.arrays import Array, compute_offsets, concatenate_arrays
from ...state.compute.jit import kernel
from ...state.compute.rng import draw_random_bits, scale_to_range
from ...state.snapshot import Matrix
from ..linalg.matrices import normalize_rows


class WalkGraph(NamedTuple):
    """A CSR graph whose states are pairs of a node and a position in the path. A step is one draw, even at a hub."""

    offsets: Array
    targets: Array
    rows: Array
    """Each state's node, as its row among the nodes of all the path's types."""
    cumulative: Array
    """For each entry of `targets`, the running sum of the transition probabilities. Empty if all steps are uniform."""

    @classmethod
    def from_steps(cls, steps: Sequence[Matrix], first_rows: Sequence[int]) -> Self:
        """Build the graph from a cyclic path's `steps`. `first_rows` has each source type's row offset."""
        state_offsets = compute_offsets(np.array([step.shape[0] for step in steps]))
        is_weighted = any(step.nnz and np.ptp(step.data) > 0 for step in steps)
        probabilities = [normalize_rows(step.astype(np.float64)).data for step in steps] if is_weighted else [[]]
        return cls(
            compute_offsets(concatenate_arrays([np.diff(step.indptr) for step in steps])),
            concatenate_arrays(
                [step.indices + state_offsets[(position + 1) % len(steps)] for position, step in enumerate(steps)]
            ),
            concatenate_arrays([row + np.arange(step.shape[0]) for row, step in zip(first_rows, steps, strict=True)]),
            np.cumsum(np.concatenate(probabilities)),
        )

    def find_nonterminal_states(self) -> Array:
        """Return the states that have an outgoing transition."""
        return np.flatnonzero(np.diff(self.offsets)).astype(np.int32)


class WalkPlan(NamedTuple):
    """`walk_count` walks of at most `length` nodes, whose initial states cycle through `starts`."""

    graph: WalkGraph
    starts: Array
    walk_count: int
    length: int
    seed: int


class WalkBatch(NamedTuple):
    """Generated walks: a row of nodes for each, its length, which a dead end shortens, and its generator's state."""

    rows: Array
    lengths: Array
    rng_states: Array


@kernel
def generate_walks(plan: WalkPlan, start: int, stop: int) -> WalkBatch:
    """Generate the walks of `plan` from index `start` to `stop`.

    The walks advance in lockstep, so that their cache misses overlap. At a dead end a walk backtracks one step if that
    state has other transitions; otherwise a few papers without a venue would truncate nearly every walk.
    """
    offsets, targets, state_rows, cumulative = plan.graph
    walk_count = stop - start
    rows, lengths = np.empty((walk_count, plan.length), np.int32), np.zeros(walk_count, np.int64)
    rng_states, states = np.empty(walk_count, np.uint64), np.empty(walk_count, np.int64)
    backtrack_states, entries = np.full(walk_count, -1), np.empty(walk_count, np.int64)
    for i in range(walk_count):
        _, rng_states[i] = draw_random_bits(np.uint64(plan.seed) + np.uint64(start + i))
        states[i] = plan.starts[(start + i) % len(plan.starts)]
    for position in range(plan.length):
        for i in range(walk_count):
            state, entries[i] = states[i], -1
            if state >= 0:
                rows[i, position], lengths[i] = state_rows[state], position + 1
                degree = offsets[state + 1] - offsets[state]
                rng_states[i], bits = draw_random_bits(rng_states[i])
                if degree and len(cumulative):
                    entries[i] = _draw_weighted_entry(cumulative, offsets[state], offsets[state + 1], bits)
                elif degree:
                    entries[i] = offsets[state] + scale_to_range(bits, degree)
                states[i], backtrack_states[i] = backtrack_states[i], state if degree > 1 else -1
        for i in range(walk_count):
            if entries[i] >= 0:
                states[i] = targets[entries[i]]
    return WalkBatch(rows, lengths, rng_states)


@kernel
def _draw_weighted_entry(cumulative: Array, start: int, end: int, bits: int) -> int:
    """Invert the distribution of one state, whose entries run from `start` to `end`, by binary search."""
    threshold = cumulative[end - 1] - scale_to_range(bits, 1 << 30) / (1 << 30)
    low, high = np.int64(start), np.int64(end - 1)
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] < threshold:
            low = middle + 1
        else:
            high = middle
    return int(low)


@kernel
def count_visits(rows: Array, lengths: Array, visits: Array) -> None:
    """Add the occurrences of each row to `visits`, for the walks in `rows` with the given `lengths`."""
    for i in range(len(rows)):
        for position in range(lengths[i]):
            visits[rows[i, position]] += 1
