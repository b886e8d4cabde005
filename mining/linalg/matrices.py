"""Normalizations and small products of dense and CSR matrices. Throughout, 0/0 is 0."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...state.compute.arrays import Array
from ...state.compute.jit import kernel
from ...state.compute.memory import require_memory
from ...state.snapshot import Matrix


class CsrArrays(NamedTuple):
    """The arrays of a compressed sparse matrix, as an argument of a kernel."""

    offsets: Array
    indices: Array
    values: Array

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> CsrArrays:
        """Return the arrays of `matrix`, without copying them."""
        return cls(matrix.indptr, matrix.indices, matrix.data)


def require_score_memory(node_count: int, group_count: int, copy_count: int) -> None:
    """Raise `MemoryLimitError` unless `copy_count` float64 scores fit for each node and group."""
    require_memory(8 * copy_count * node_count * group_count, f"scoring {node_count:,} nodes in {group_count:,} groups")


def compute_reciprocals(values: Array) -> Array:
    """Return `1 / values` as float64, with 0 where a value is not positive."""
    return np.divide(1.0, values, out=np.zeros(np.shape(values)), where=values > 0)


def normalize_l1(values: Array, axis: int = 0) -> Array:
    """Return `values` scaled to sum to 1 along `axis`.

    >>> normalize_l1(np.array([[1, 0], [3, 0]])).tolist()
    [[0.25, 0.0], [0.75, 0.0]]
    """
    return values * compute_reciprocals(values.sum(axis=axis, keepdims=True))


def scale_matrix(matrix: Matrix, rows: Array | None = None, columns: Array | None = None) -> Matrix:
    """Return `matrix` with each row multiplied by its factor in `rows`, and each column by its factor in `columns`."""
    data = matrix.data if rows is None else matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    return replace_values(matrix, data if columns is None else data * columns[matrix.indices])


def normalize_rows(matrix: Matrix) -> Matrix:
    """Return `matrix` with rows that sum to 1: the transition matrix of a random walk."""
    return scale_matrix(matrix, compute_reciprocals(matrix.sum(axis=1)))


def normalize_symmetric(matrix: Matrix) -> Matrix:
    """Return `matrix` with each entry divided by the square roots of its row sum and its column sum."""
    return scale_matrix(
        matrix, np.sqrt(compute_reciprocals(matrix.sum(axis=1))), np.sqrt(compute_reciprocals(matrix.sum(axis=0)))
    )


def normalize_l2(values: Array) -> Array:
    """Return the rows of `values` scaled to unit Euclidean norm, as float64."""
    return values * compute_reciprocals(np.linalg.norm(values, axis=1, keepdims=True))


def normalize_sparse_l2(matrix: Matrix) -> Matrix:
    """Return the rows of the sparse `matrix` scaled to unit Euclidean norm."""
    return scale_matrix(matrix, np.sqrt(compute_reciprocals(matrix.power(2).sum(axis=1))))


def sum_by_group(groups: Array, group_count: int, rows: Array | Matrix) -> Array:
    """Return the dense sum of `rows` for each of `group_count` groups. Rows with -1 in `groups` are skipped."""
    included = np.flatnonzero(groups >= 0)
    sums: Matrix = csr_array((np.ones(len(included)), (groups[included], included)), (group_count, len(groups))) @ rows
    return sums if isinstance(sums, np.ndarray) else sums.toarray()


def compute_masked_product(matrix: Matrix, left: Array, right: Array) -> Array:
    """Return `left @ right.T` at the stored entries of `matrix` only, in the order of `matrix.data`."""
    values = np.empty(matrix.nnz)
    _fill_masked_product(CsrArrays.from_matrix(matrix), np.ascontiguousarray(left), np.ascontiguousarray(right), values)
    return values


def replace_values(matrix: Matrix, values: Array) -> Matrix:
    """Return a matrix with the sparsity pattern of `matrix` and the data `values`."""
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


@kernel
def _fill_masked_product(mask: CsrArrays, left: Array, right: Array, values: Array) -> None:
    offsets, columns, _ = mask
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            total = 0.0
            for k in range(left.shape[1]):
                total += left[row, k] * right[columns[entry], k]
            values[entry] = total
