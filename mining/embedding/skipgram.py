"""Skip-gram training on walks, by threads that share the weights without locks (Hogwild)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...state.compute.arrays import Array
from ...state.compute.memory import require_memory
from ...state.compute.simd import LANE_COUNT
from ...state.compute.thread_pool import THREAD_COUNT, run_in_parallel
from ._skipgram import FlatWeights, UpdateOptions, train_on_walks
from .noise import build_noise_table
from .walks import WalkPlan, count_visits, generate_walks

_STEP_CHUNK_SIZE = 10_000
_CACHE_LINE_BYTES = 64
# Below this step count a second thread saves little time, and one thread is deterministic.
_MIN_PARALLEL_STEPS = 2_500_000


class SkipGramWeights:
    """Each node's input and context vector, as views of rows that are padded to a multiple of the SIMD width."""

    def __init__(self, node_count: int, dimensions: int, rng: np.random.Generator) -> None:
        width = -(-dimensions // LANE_COUNT) * LANE_COUNT
        # Two float32 matrices, and the result's copy of each.
        require_memory(16 * int(node_count) * width, f"{node_count:,} vectors of {dimensions} dimensions")
        arrays = [_allocate_aligned_zeros(node_count * width) for _ in range(2)]
        self.flat = FlatWeights(arrays[0], arrays[1], width)
        self.vectors, self.contexts = (flat.reshape(node_count, width)[:, :dimensions] for flat in arrays)
        self.vectors[:] = (rng.random((node_count, dimensions), np.float32) - 0.5) / dimensions


@dataclass(frozen=True)
class SkipGram:
    """The hyperparameters of skip-gram with negative sampling."""

    window: int = 7
    negatives: int = 5
    rate: float = 0.025
    subsample: float = 1e-3
    threads: int | None = None

    def train(
        self,
        plan: WalkPlan,
        weights: SkipGramWeights,
        noise_offsets: Array,
        progress: Callable[[float], None] = lambda fraction: None,
    ) -> tuple[Array, int]:
        """Train `weights` on the walks of `plan`. Return each row's visit count, and the number of truncated walks.

        `noise_offsets` divide the rows into ranges, and a node's negatives come from its own range.
        """
        thread_count = self.threads or (THREAD_COUNT if plan.walk_count * plan.length >= _MIN_PARALLEL_STEPS else 1)
        thread_count = min(thread_count, THREAD_COUNT)
        counts = np.zeros((thread_count, len(weights.vectors)), np.int64)

        def count_chunk(visits: Array, start: int, stop: int) -> int:
            rows, lengths, _ = generate_walks(plan, start, stop)
            count_visits(rows, lengths, visits)
            return int((lengths < plan.length).sum())

        dead_end_count = sum(
            _distribute_walks(
                plan, [partial(count_chunk, thread_counts) for thread_counts in counts], lambda fraction: None
            )
        )
        visits = counts.sum(axis=0)
        keep_probabilities, noise = self._compute_keep_probabilities(visits), build_noise_table(visits, noise_offsets)

        def train_chunk(start: int, stop: int) -> int:
            options = UpdateOptions(self.window, self.negatives, self.rate * (1 - start / plan.walk_count))
            train_on_walks(generate_walks(plan, start, stop), keep_probabilities, noise, weights.flat, options)
            return 0

        _distribute_walks(plan, [train_chunk] * thread_count, progress)
        return visits, dead_end_count

    def _compute_keep_probabilities(self, visits: Array) -> Array:
        """Return word2vec's probability of keeping a visit to each row, which subsamples hubs."""
        if not self.subsample:
            return np.ones(len(visits), np.float32)
        # In a small network every node exceeds `subsample`, so the threshold is at least the mean frequency.
        ratio = max(self.subsample, 1 / np.count_nonzero(visits)) * visits.sum() / np.maximum(visits, 1)
        return np.minimum(np.sqrt(ratio) + ratio, 1).astype(np.float32)


def _distribute_walks(
    plan: WalkPlan, workers: list[Callable[[int, int], int]], progress: Callable[[float], None]
) -> list[int]:
    """Run each of `workers` on a thread, on chunks of `plan` from a shared iterator.

    Return the sum of each one's results.
    """
    chunk_size = max(_STEP_CHUNK_SIZE // plan.length, 1)
    chunk_starts = iter(range(0, plan.walk_count, chunk_size))

    def run_worker(worker_index: int) -> int:
        result_sum = 0
        try:
            for start in chunk_starts:
                result_sum += workers[worker_index](start, min(start + chunk_size, plan.walk_count))
                if worker_index == 0:
                    progress(start / plan.walk_count)
        finally:
            # Exhaust the iterator, so that the other threads stop after an exception.
            for _ in chunk_starts:
                pass
        return result_sum

    return run_in_parallel([partial(run_worker, worker_index) for worker_index in range(len(workers))])


def _allocate_aligned_zeros(length: int) -> Array:
    """Return `length` float32 zeros that start on a cache line, which is faster to read and avoids false sharing."""
    buffer = np.zeros(length + _CACHE_LINE_BYTES, np.float32)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + length]
