"""Meta-path measures of selected pairs, computed from the two halves of each path."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...state.compute.arrays import Array
from ...state.containers.sparse_products import multiply_sparse
from ...state.snapshot import Matrix
from ..batch.model_serialization import stored_as
from ..linalg.matrices import scale_matrix
from ..linalg.sparse_products import (
    binarize_matrix,
    compute_pair_dots,
    compute_squared_norms,
    get_identity_matrix,
    to_compact_csr,
)

PathMeasure = Literal["count", "normalized", "walk", "symmetric-walk"]
MEASURES: tuple[PathMeasure, ...] = ("count", "normalized", "walk", "symmetric-walk")

# A half may have this many path instances, so that its size is linear in the link count.
_BASE_PATH_LIMIT, _PATHS_PER_LINK = 2_000_000, 12


@dataclass(frozen=True)
class FactoredPath:
    """One path: the indices of its two halves in `PathFeatures.halves`, and the sums and norms at each end."""

    left: int = stored_as("left")
    right: int = stored_as("right")
    skipped_hubs: int = stored_as("skipped_hubs")
    sums: list[Array] = stored_as("sums")
    norms: list[Array] = stored_as("norms")


@dataclass(frozen=True)
class PathFeatures:
    """Each path's count matrix, factored as `left @ right.T` with two of `halves`. Paths share equal halves.

    >>> from scipy.sparse import csr_array
    >>> papers = csr_array([[2.0, 1.0], [50.0, 20.0], [2.0, 0.0]])
    >>> features = PathFeatures.from_steps([[papers, papers.T.tocsr()]], round_trips=[True])
    >>> features.compute_values(np.array([0]), np.array([1]), ["count", "normalized"]).astype(float).round(4).tolist()
    [[120.0, 0.0826]]
    """

    halves: list[Matrix] = stored_as("halves")
    paths: list[FactoredPath] = stored_as("paths")

    @classmethod
    def from_steps(cls, paths: Sequence[Sequence[Matrix]], round_trips: Sequence[bool]) -> PathFeatures:
        """Factor each of `paths`, a list of step matrices. `round_trips` says which paths are symmetric.

        A path is split where its halves are smallest, so hubs lie at the split.
        """
        halves: list[Matrix] = []

        def intern_half(half: Matrix) -> int:
            for index, other in enumerate(halves):
                if half.shape == other.shape and half.nnz == other.nnz and not (half != other).nnz:
                    return index
            halves.append(half)
            return len(halves) - 1

        factored_paths = []
        for steps, is_round_trip in zip(paths, round_trips, strict=True):
            reverse_steps = [to_compact_csr(step.T) for step in reversed(steps)]
            split_indices = [len(steps) // 2] if is_round_trip else range(1, len(steps) + 1)
            split_index = min(
                split_indices,
                key=lambda position: (
                    _count_paths(steps[:position]) + _count_paths(reverse_steps[: len(steps) - position])
                ),
            )
            left, left_hub_count = _multiply_half(steps[:split_index])
            right, right_hub_count = (
                (left, 0)
                if is_round_trip
                else _multiply_half(reverse_steps[: len(steps) - split_index] or [get_identity_matrix(left.shape[1])])
            )
            sums = left @ right.sum(axis=0, dtype=np.float64), right @ left.sum(axis=0, dtype=np.float64)
            norms = (compute_squared_norms(left),) * 2 if is_round_trip else sums
            vectors = ([part.astype(np.float32) for part in parts] for parts in (sums, norms))
            factored_paths.append(
                FactoredPath(intern_half(left), intern_half(right), left_hub_count + right_hub_count, *vectors)
            )
        return cls(halves, factored_paths)

    def get_half_pairs(self) -> list[tuple[Matrix, Matrix]]:
        """Return the left and the right half of each path."""
        return [(self.halves[path.left], self.halves[path.right]) for path in self.paths]

    def compute_values(self, rows: Array, columns: Array, measures: Sequence[PathMeasure] = MEASURES) -> Array:
        """Return a row for each pair in `rows` and `columns`, with a column for each path and each of `measures`."""
        values = np.empty((len(self.paths), len(measures), len(rows)), np.float32)
        for path_values, path, (left, right) in zip(values, self.paths, self.get_half_pairs(), strict=True):
            count = compute_pair_dots(left, right, rows, columns)
            path_values[:] = 0
            nonzero = np.flatnonzero(count)
            count, sources, targets = count[nonzero], rows[nonzero], columns[nonzero]
            walk = count / path.sums[0][sources]
            values_by_measure = {
                "count": count,
                "normalized": 2 * count / (path.norms[0][sources] + path.norms[1][targets]),
                "walk": walk,
                "symmetric-walk": walk + count / path.sums[1][targets],
            }
            path_values[:, nonzero] = [values_by_measure[measure] for measure in measures]
        return values.reshape(len(self.paths) * len(measures), len(rows)).T


def _count_paths(steps: Sequence[Matrix]) -> float:
    if not steps:
        return 0
    counts = np.ones(steps[-1].shape[1])
    for step in reversed(steps):
        counts = binarize_matrix(step) @ counts
    return counts.sum()


def _multiply_half(steps: Sequence[Matrix]) -> tuple[Matrix, int]:
    """Return the product of `steps`, and the number of intermediate hubs that were skipped to bound its size."""
    half, skipped_count = to_compact_csr(steps[0]), 0
    limit = _BASE_PATH_LIMIT + _PATHS_PER_LINK * sum(step.nnz for step in steps)
    for step in steps[1:]:
        costs = np.bincount(half.indices, minlength=half.shape[1]) * np.diff(step.indptr)
        if costs.sum() > limit:
            sorted_costs = np.sort(costs)
            mask = costs < sorted_costs[np.searchsorted(np.cumsum(sorted_costs), limit, "right")]
            step, skipped_count = to_compact_csr(scale_matrix(step, mask).copy()), skipped_count + int((~mask).sum())
            step.eliminate_zeros()
        half = to_compact_csr(multiply_sparse(half, step, "the counts of a feature path"))
    return half.sorted_indices(), skipped_count
