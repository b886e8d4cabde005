"""Skip-gram with negative sampling.

All nodes of a window predict its centre against the same negatives (Ji, Satish, Li and Dubey, 2016), which turns
the update into three small matrix products. Vectors are flat, in rows of `width`, a multiple of `LANE_COUNT`.
"""

from typing import NamedTuple

import numpy as np

from ...state.compute.arrays import Array
from ...state.compute.jit import kernel, prefetch
from ...state.compute.rng import draw_random_bits, scale_to_range
from ...state.compute.simd import LANE_COUNT, load_vector, multiply_add, splat, store_vector, sum_lanes
from .noise import NoiseTable, draw_negative
from .walks import WalkBatch

GROUP_SIZE = 6
"""The number of targets in one update. With their gradients they fill the 16 vector registers of AVX2."""
MAX_STEP_SIZE = 8.0
"""A bound on an update's summed errors times the centre's squared norms, which approximates the change in scores.
Without it, the vector of a hub that fills a wide window diverges."""
SQUARED_NORM_OFFSET = 4.0
"""Added to the centre's squared norms, since its neighbours' norms may be larger."""
_CACHE_LINE = 16


class FlatWeights(NamedTuple):
    """The input and context vectors, in rows of `width`."""

    vectors: Array
    contexts: Array
    width: int


class UpdateOptions(NamedTuple):
    """The context size on each side, the number of negative samples, and the current learning rate."""

    window: int
    negatives: int
    rate: float


class _WindowBuffers(NamedTuple):
    """The weights, and scratch buffers for one window's update."""

    vectors: Array
    contexts: Array
    width: int
    sources: Array
    errors: Array
    """`LANE_COUNT` for each source: first its scores, then their errors."""
    source_copies: Array
    """The sources' vectors as `_compute_scores` read them, in the order in which `_apply_gradients` reads them."""


@kernel
def train_on_walks(
    walks: WalkBatch, keep_probabilities: Array, noise: NoiseTable, weights: FlatWeights, options: UpdateOptions
) -> None:
    """Update `weights` from `walks`, with negatives from `noise`. Visits are subsampled by `keep_probabilities`."""
    walk_rows, lengths, rng_states = walks
    vectors, contexts, width = weights
    window, negatives, rate = options
    group_count = negatives // GROUP_SIZE + 1
    rows, sources = np.empty(walk_rows.shape[1], np.int32), np.empty(2 * window, np.int64)
    targets = np.empty((walk_rows.shape[1], group_count * GROUP_SIZE), np.int64)
    errors = np.zeros(2 * window * LANE_COUNT, np.float32)
    rates, source_copies = np.zeros(LANE_COUNT, np.float32), np.empty(2 * window * width, np.float32)
    buffers = _WindowBuffers(vectors, contexts, width, sources, errors, source_copies)
    for walk_index in range(len(walk_rows)):
        rng_state, length = rng_states[walk_index], 0
        for index in range(lengths[walk_index]):
            row = walk_rows[walk_index, index]
            rng_state, bits = draw_random_bits(rng_state)
            if scale_to_range(bits, 1 << 24) < keep_probabilities[row] * (1 << 24):
                rows[length] = row
                for k in range(group_count * GROUP_SIZE):
                    rng_state, bits = draw_random_bits(rng_state)
                    targets[length, k] = width * np.int64(
                        draw_negative(noise, row, bits) if 0 < k <= negatives else row
                    )
                length += 1
        for centre in range(length):
            source_count = 0
            for index in range(max(centre - window, 0), min(centre + window + 1, length)):
                if index != centre:
                    sources[source_count] = width * np.int64(rows[index])
                    source_count += 1
            for line_offset in range(0, width, _CACHE_LINE):
                prefetch(vectors, width * np.int64(rows[min(centre + window + 1, length - 1)]) + line_offset)
                for k in range(group_count * GROUP_SIZE):
                    prefetch(contexts, targets[min(centre + 1, length - 1), k] + line_offset)
            squared_norms = splat(SQUARED_NORM_OFFSET / LANE_COUNT)
            for d in range(targets[centre, 0], targets[centre, 0] + width, LANE_COUNT):
                vector, context = load_vector(vectors, d), load_vector(contexts, d)
                squared_norms = multiply_add(vector, vector, multiply_add(context, context, squared_norms))
            for group in range(group_count):
                offsets, k = targets[centre], group * GROUP_SIZE
                group_targets = (
                    offsets[k],
                    offsets[k + 1],
                    offsets[k + 2],
                    offsets[k + 3],
                    offsets[k + 4],
                    offsets[k + 5],
                )
                for lane in range(GROUP_SIZE):
                    # A negative that equals the centre is ignored. The centre also pads the last group.
                    rates[lane] = rate if k + lane == 0 or group_targets[lane] != offsets[0] else 0
                _compute_scores(buffers, source_count, group_targets)
                _compute_errors(errors, source_count, rates, group == 0, sum_lanes(squared_norms))
                _apply_gradients(buffers, source_count, group_targets)


@kernel
def _compute_scores(buffers: _WindowBuffers, source_count: int, group_targets: tuple[int, ...]) -> None:
    vectors, contexts, width, sources, scores, source_copies = buffers
    for i in range(source_count):
        source = sources[i]
        s0 = s1 = s2 = s3 = s4 = s5 = splat(0)
        for d in range(0, width, LANE_COUNT):
            x = load_vector(vectors, source + d)
            store_vector(source_copies, d * source_count + i * LANE_COUNT, x)
            s0 = multiply_add(x, load_vector(contexts, group_targets[0] + d), s0)
            s1 = multiply_add(x, load_vector(contexts, group_targets[1] + d), s1)
            s2 = multiply_add(x, load_vector(contexts, group_targets[2] + d), s2)
            s3 = multiply_add(x, load_vector(contexts, group_targets[3] + d), s3)
            s4 = multiply_add(x, load_vector(contexts, group_targets[4] + d), s4)
            s5 = multiply_add(x, load_vector(contexts, group_targets[5] + d), s5)
        for lane, lanes in enumerate((s0, s1, s2, s3, s4, s5)):
            scores[np.uint64(i * LANE_COUNT + lane)] = sum_lanes(lanes)


@kernel
def _compute_errors(scores: Array, source_count: int, rates: Array, has_centre: bool, squared_norms: float) -> None:
    """Replace each of `scores` by `rate * (label - sigmoid(score))`, scaled to `MAX_STEP_SIZE`. Overwrites `rates`."""
    one = np.float32(1)
    for index in range(np.uint64(source_count * LANE_COUNT)):
        # exp(-score) as the 16th power of a series, since a call to exp would not be vectorized.
        t = min(max(scores[index], np.float32(-20)), np.float32(20)) * np.float32(-1 / 16)
        power = one + t * (one + t * (np.float32(1 / 2) + t * np.float32(1 / 6)))
        for _ in range(4):
            power *= power
        scores[index] = abs(np.float32(has_centre & (index % np.uint64(LANE_COUNT) == 0)) - one / (one + power))
    step_size = splat(0)
    for i in range(source_count):
        step_size = multiply_add(load_vector(scores, i * LANE_COUNT), load_vector(rates, 0), step_size)
    step_scale = MAX_STEP_SIZE / max(sum_lanes(step_size) * squared_norms, MAX_STEP_SIZE)
    for lane in range(GROUP_SIZE):
        rates[lane] *= step_scale if has_centre and lane == 0 else -step_scale
    for i in range(source_count):
        store_vector(
            scores, i * LANE_COUNT, multiply_add(load_vector(scores, i * LANE_COUNT), load_vector(rates, 0), splat(0))
        )


@kernel
def _apply_gradients(buffers: _WindowBuffers, source_count: int, group_targets: tuple[int, ...]) -> None:
    vectors, contexts, width, sources, errors, source_copies = buffers
    for d in range(0, width, LANE_COUNT):
        o0 = load_vector(contexts, group_targets[0] + d)
        o1 = load_vector(contexts, group_targets[1] + d)
        o2 = load_vector(contexts, group_targets[2] + d)
        o3 = load_vector(contexts, group_targets[3] + d)
        o4 = load_vector(contexts, group_targets[4] + d)
        o5 = load_vector(contexts, group_targets[5] + d)
        g0 = g1 = g2 = g3 = g4 = g5 = splat(0)
        for i in range(source_count):
            index = np.uint64(i * LANE_COUNT)
            # A node can occur twice in a window. Gradients from its partly updated vector would diverge.
            x = load_vector(source_copies, d * source_count + i * LANE_COUNT)
            updated = load_vector(vectors, sources[np.uint64(i)] + d)
            error = splat(errors[index])
            updated, g0 = multiply_add(error, o0, updated), multiply_add(error, x, g0)
            error = splat(errors[index + np.uint64(1)])
            updated, g1 = multiply_add(error, o1, updated), multiply_add(error, x, g1)
            error = splat(errors[index + np.uint64(2)])
            updated, g2 = multiply_add(error, o2, updated), multiply_add(error, x, g2)
            error = splat(errors[index + np.uint64(3)])
            updated, g3 = multiply_add(error, o3, updated), multiply_add(error, x, g3)
            error = splat(errors[index + np.uint64(4)])
            updated, g4 = multiply_add(error, o4, updated), multiply_add(error, x, g4)
            error = splat(errors[index + np.uint64(5)])
            updated, g5 = multiply_add(error, o5, updated), multiply_add(error, x, g5)
            store_vector(vectors, sources[np.uint64(i)] + d, updated)
        for lane, gradient in enumerate((g0, g1, g2, g3, g4, g5)):
            # Reload the context, because the same negative may occur twice in the group.
            store_vector(
                contexts,
                group_targets[lane] + d,
                multiply_add(gradient, splat(1), load_vector(contexts, group_targets[lane] + d)),
            )
