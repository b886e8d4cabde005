"""The temporal split.

Features read the network only through a `TrainingGraph`, which prevents leakage from later edges.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...state import HinstreamError, UsageError
from ...state.compute.arrays import Array, compute_offsets, compute_row_indices, concatenate_arrays, expand_ranges
from ...state.compute.memory import require_memory
from ...state.graph.nodes import WORD
from ...state.metapaths.metapath import MetaPath, Step
from ...state.snapshot import Matrix, Snapshot
from ...state.time.duration import MAX_TIME, MIN_TIME
from ..linalg.matrices import scale_matrix
from ..linalg.sparse_products import binarize_matrix, build_indicator_matrix, prune_rows, split_by_cost, to_compact_csr

_WORDS_PER_TEXT = 16
# A pair and its timestamp, including the copies that sorting makes.
_PAIR_BYTES = 64
_PATH_CHUNK_SIZE = 2_000_000
_BASE_PATH_LIMIT, _PATHS_PER_LINK = 20_000_000, 20


class TrainingGraph:
    """The part of a snapshot that is earlier than `split_time`.

    Every link has the weight 1: a snapshot keeps only an edge's latest weight, which may be from after the split.
    """

    def __init__(self, snapshot: Snapshot, split_time: int = MAX_TIME) -> None:
        self.snapshot, self.split_time = snapshot.select_period(end=split_time), split_time
        self._steps: dict[Step, Matrix] = {}

    def get_step_matrix(self, step: Step) -> Matrix:
        """Return the cached binary adjacency matrix of `step`.

        A text links only to its words of highest TF-IDF, since frequent words connect almost all nodes.
        """
        if step not in self._steps:
            if step.source == WORD:
                self._steps[step] = to_compact_csr(self.get_step_matrix(step.reversed()).T)
            elif step.target == WORD:
                counts = self.snapshot.words(step.source)
                is_shared = np.bincount(counts.indices, minlength=counts.shape[1]) > 1
                weights = scale_matrix(counts.log1p(), columns=compute_idf(counts) * is_shared)
                weights.eliminate_zeros()
                self._steps[step] = binarize_matrix(prune_rows(weights, _WORDS_PER_TEXT))
            else:
                self._steps[step] = binarize_matrix(self.snapshot.matrix(step))
        return self._steps[step]

    def compute_activity(self, node_type: str) -> tuple[Array, Array]:
        """Return, for each node of `node_type`, whether it has an edge, and the `since` time of its newest edge."""
        node_count = self.snapshot.count_nodes(node_type)
        has_edge, last_times = np.zeros(node_count, bool), np.full(node_count, MIN_TIME)
        for neighbour_type in self.snapshot.get_neighbour_types(node_type):
            edges = self.snapshot.edges(Step(node_type, neighbour_type))
            has_edge[edges.src] = True
            np.maximum.at(last_times, edges.src, edges.since)
        return has_edge, last_times


class TimedLinks(NamedTuple):
    """The sorted pairs that a meta-path connects, and the time at which each was first connected."""

    source: Array
    target: Array
    time: Array
    shape: tuple[int, int]

    @classmethod
    def from_path(cls, snapshot: Snapshot, path: MetaPath) -> TimedLinks:
        """Return the pairs of distinct nodes that `path` connects. A path instance has the time of its newest edge.

        Raises `UsageError` for a path through words, and `HinstreamError` if it has too many instances.
        """
        if WORD in path.types:
            raise UsageError(f"{path}: links through words cannot be predicted; give a path of edges")
        steps = [cls._from_step(snapshot, step) for step in path.steps]
        limit = _BASE_PATH_LIMIT + _PATHS_PER_LINK * sum(len(step.time) for step in steps)
        links = steps[0]
        for step in steps[1:]:
            offsets = compute_offsets(np.bincount(step.source, minlength=step.shape[0]))
            if (path_count := np.diff(offsets)[links.target].sum()) > limit:
                raise HinstreamError(
                    f"{path} joins too many pairs to predict: it has {path_count:,} paths or more, and the limit is "
                    f"{limit:,}. Give a path that avoids hubs, or a shorter period with --since"
                )
            require_memory(_PAIR_BYTES * min(int(path_count), links.shape[0] * step.shape[1]), f"the pairs of {path}")
            links = links._join_step(step, offsets)
        return links.select_rows(links.source != links.target) if path.types[0] == path.types[-1] else links

    def select_rows(self, selection: Array) -> TimedLinks:
        """Return the pairs that `selection`, a mask or an index array, selects."""
        return TimedLinks(self.source[selection], self.target[selection], self.time[selection], self.shape)

    def to_matrix(self, values: Array | None = None) -> Matrix:
        """Return the pairs as a CSR matrix of `values`, or of ones."""
        if values is None:
            return build_indicator_matrix(self.source, self.target, self.shape)
        return csr_array((values, (self.source, self.target)), self.shape)

    @classmethod
    def _from_step(cls, snapshot: Snapshot, step: Step) -> TimedLinks:
        edges = snapshot.edges(step)
        return cls(
            edges.src, edges.dst, edges.since, (snapshot.count_nodes(step.source), snapshot.count_nodes(step.target))
        )._deduplicate_pairs()

    def _deduplicate_pairs(self) -> TimedLinks:
        """Return each distinct pair once, with its earliest time."""
        codes = self.source.astype(np.int64) * self.shape[1] + self.target
        order = np.argsort(codes, kind="stable")
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
        return self.select_rows(order[starts])._replace(time=np.minimum.reduceat(self.time[order], starts))

    def _join_step(self, step: TimedLinks, offsets: Array) -> TimedLinks:
        shape, lengths, parts = (self.shape[0], step.shape[1]), np.diff(offsets)[self.target], []
        for chunk in split_by_cost(lengths, _PATH_CHUNK_SIZE):
            chunk_offsets = compute_offsets(lengths[chunk])
            left_rows = compute_row_indices(chunk_offsets) + chunk.start
            right_rows = expand_ranges(offsets[self.target[chunk]], chunk_offsets)
            time = np.maximum(self.time[left_rows], step.time[right_rows])
            parts.append(TimedLinks(self.source[left_rows], step.target[right_rows], time, shape)._deduplicate_pairs())
        source, target, time = (concatenate_arrays([part[i] for part in parts], parts[0][i].dtype) for i in range(3))
        return TimedLinks(source, target, time, shape)._deduplicate_pairs()


def compute_idf(matrix: Matrix) -> Array:
    """Return the inverse document frequency of each column of `matrix` over its non-empty rows; 0 if it is empty."""
    counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    return np.log1p((np.count_nonzero(np.diff(matrix.indptr)) - counts + 0.5) / (counts + 0.5)) * (counts > 0)


def find_split_time(times: Array, fraction: float) -> int | None:
    """Return the value in `times` at or after which about `fraction` of the dated values lie.

    At least one value is earlier. Returns `None` if `times` has fewer than two distinct values.
    """
    values, counts = np.unique(times, return_counts=True)
    if len(values) < 2:
        return None
    later_fractions = np.cumsum(counts[::-1])[::-1][1:] / counts[values > MIN_TIME].sum()
    return int(values[1:][np.abs(later_fractions - fraction).argmin()])


def compute_ages(times: Array) -> Array:
    """Return the seconds from each of `times` to the latest. An undated value gets the age of the oldest."""
    dated = times[times > MIN_TIME]
    return (dated.max() - np.maximum(times, dated.min())) / 1e6 if len(dated) else np.zeros(len(times))
