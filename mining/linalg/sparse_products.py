"""Selected entries of sparse products, and the largest entries of each row. The full product is never stored."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...state.compute.arrays import Array, compute_offsets, compute_row_indices
from ...state.compute.jit import kernel
from ...state.compute.memory import require_memory
from ...state.snapshot import Matrix
from .matrices import CsrArrays, compute_reciprocals, scale_matrix


class _RowAccumulator(NamedTuple):
    """Scratch buffers for one row of a product: a sum for each column, and the columns whose sum is not zero."""

    totals: Array
    touched: Array


class _TopEntries(NamedTuple):
    """The output of `_fill_top_products`: each row's entry count, and the entries of all rows."""

    lengths: Array
    indices: Array
    values: Array


def to_compact_csr(matrix: Matrix) -> Matrix:
    """Return `matrix` as CSR with 32-bit values and indices: half the memory, and one signature for each kernel."""
    matrix = matrix.tocsr()
    return csr_array(_get_csr_arrays(matrix)[::-1], matrix.shape)


def build_indicator_matrix(rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    """Return a matrix of `shape` with 1 at each coordinate in `rows` and `columns`. Duplicates count once."""
    return binarize_matrix(csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape))


def binarize_matrix(matrix: Matrix) -> Matrix:
    """Return `matrix` with every stored entry set to 1."""
    return to_compact_csr(csr_array((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), matrix.shape))


@lru_cache(8)
def get_identity_matrix(size: int) -> Matrix:
    """Return the identity matrix of `size` rows. It is cached, since one query uses it many times; do not modify it."""
    indices = np.arange(size + 1, dtype=np.int32)
    return csr_array((np.ones(size, np.float32), indices[:-1], indices), (size, size))


def normalize_compact_l2(matrix: Matrix) -> Matrix:
    """Return the rows of `matrix` scaled to unit norm, as a compact CSR matrix. Norms are summed in float64."""
    return to_compact_csr(scale_matrix(matrix, np.sqrt(compute_reciprocals(compute_squared_norms(matrix)))))


def compute_squared_norms(matrix: Matrix) -> Array:
    """Return the squared Euclidean norm of each row of `matrix`, as float64."""
    return np.bincount(compute_row_indices(matrix.indptr), np.square(matrix.data, dtype=np.float64), matrix.shape[0])


def get_coordinates(matrix: Matrix) -> tuple[Array, Array]:
    """Return the row index and the column index of each stored entry of `matrix`."""
    return compute_row_indices(matrix.indptr), matrix.indices


def compute_pair_dots(left: Matrix, right: Matrix, rows: Array, columns: Array) -> Array:
    """Return the entries `(rows[i], columns[i])` of `left @ right.T`. It is fastest when equal rows are adjacent.

    >>> papers = csr_array([[1.0, 2.0], [0.0, 3.0]])
    >>> compute_pair_dots(papers, papers, np.array([0, 0]), np.array([0, 1])).tolist()
    [5.0, 6.0]
    """
    dots = np.empty(len(rows), np.float32)
    pairs = np.ascontiguousarray(rows, np.int32), np.ascontiguousarray(columns, np.int32)
    _fill_pair_dots(_get_csr_arrays(left), _get_csr_arrays(right), *pairs, np.zeros(left.shape[1], np.float32), dots)
    return dots


def gather_entries(matrix: Matrix, rows: Array, columns: Array) -> Array:
    """Return `matrix[rows, columns]`, without sorting the indices of `matrix`."""
    return compute_pair_dots(matrix, get_identity_matrix(matrix.shape[1]), rows, columns)


def multiply_top_k(left: Matrix, right: Matrix, top_k: int, excluded: Matrix | None = None) -> Matrix:
    """Return the `top_k` largest entries of each row of `left @ right`, except at the stored entries of `excluded`.

    Values must be non-negative. Raises `MemoryLimitError` if the result does not fit.
    """
    shape = left.shape[0], right.shape[1]
    lengths = np.zeros(shape[0], np.int32)
    capacity = int(np.minimum(binarize_matrix(left) @ np.diff(right.indptr).astype(float), min(top_k, shape[1])).sum())
    require_memory(16 * capacity, f"the top {top_k:,} entries of each of {shape[0]:,} rows")
    output = _TopEntries(lengths, np.empty(capacity, np.int32), np.empty(capacity, np.float32))
    accumulator = _RowAccumulator(np.zeros(shape[1]), np.empty(shape[1], np.int32))
    excluded_arrays = _get_csr_arrays(csr_array(shape) if excluded is None else excluded)
    _fill_top_products(_get_csr_arrays(left), _get_csr_arrays(right), excluded_arrays, top_k, accumulator, output)
    offsets = compute_offsets(lengths)
    return to_compact_csr(csr_array((output.values[: offsets[-1]], output.indices[: offsets[-1]], offsets), shape))


def prune_rows(matrix: Matrix, top_k: int, preference: Array | None = None) -> Matrix:
    """Return the `top_k` largest entries of each row of `matrix`.

    Ties go to the column with the higher `preference`, which can raise a value by up to 0.1%.
    """
    if not matrix.nnz or np.diff(matrix.indptr).max() <= top_k:
        return to_compact_csr(matrix)
    tie_breaker = get_identity_matrix(matrix.shape[1])
    if preference is not None:
        tie_breaker = scale_matrix(tie_breaker, 1 + 1e-3 * preference / max(preference.max(), 1))
    return multiply_top_k(matrix, tie_breaker, top_k)


def split_by_cost(costs: Array, limit: float) -> Iterator[slice]:
    """Return consecutive slices of `costs` that each sum to about `limit`."""
    ends = np.flatnonzero(np.diff(np.cumsum(costs) // limit)) + 1
    return map(slice, [0, *ends], [*ends, len(costs)], strict=True)


def load_product_kernels() -> None:
    """Load this module's kernels, so that the first query to a model has the same latency as the others."""
    identity = get_identity_matrix(1)
    gather_entries(multiply_top_k(identity, identity, 1), *get_coordinates(identity))


def _get_csr_arrays(matrix: Matrix) -> CsrArrays:
    return CsrArrays(
        np.ascontiguousarray(matrix.indptr, np.int32),
        np.ascontiguousarray(matrix.indices, np.int32),
        np.ascontiguousarray(matrix.data, np.float32),
    )


@kernel
def _fill_pair_dots(left: CsrArrays, right: CsrArrays, rows: Array, columns: Array, dense: Array, dots: Array) -> None:
    left_offsets, left_indices, left_values = left
    offsets, indices, values = right
    start = 0
    while start < len(rows):
        row = rows[start]
        for left_entry in range(left_offsets[row], left_offsets[row + 1]):
            dense[left_indices[left_entry]] = left_values[left_entry]
        while start < len(rows) and rows[start] == row:
            total = 0.0
            for entry in range(np.uint32(offsets[columns[start]]), np.uint32(offsets[columns[start] + 1])):
                total += dense[np.uint32(indices[entry])] * values[entry]
            dots[start] = total
            start += 1
        for left_entry in range(left_offsets[row], left_offsets[row + 1]):
            dense[left_indices[left_entry]] = 0


@kernel
def _fill_top_products(
    left: CsrArrays,
    right: CsrArrays,
    excluded: CsrArrays,
    top_k: int,
    accumulator: _RowAccumulator,
    output: _TopEntries,
) -> None:
    left_offsets, left_indices, left_values = left
    offsets, indices, values = right
    lengths, top_indices, top_values = output
    totals, touched = accumulator
    output_count = 0
    for row in range(len(lengths)):
        for index in range(excluded.offsets[row], excluded.offsets[row + 1]):
            totals[excluded.indices[index]] = -np.inf
        touched_count = 0
        for index in range(left_offsets[row], left_offsets[row + 1]):
            middle, weight = left_indices[index], np.float64(left_values[index])
            for entry in range(np.uint32(offsets[middle]), np.uint32(offsets[middle + 1])):
                column, value = np.uint32(indices[entry]), weight * values[entry]
                if totals[column] == 0 and value > 0:
                    touched[touched_count] = column
                    touched_count += 1
                totals[column] += value
        if touched_count > top_k:
            _partition_top_k(touched, touched_count, top_k, totals)
        lengths[row] = min(touched_count, top_k)
        for index in range(touched_count):
            if index < top_k:
                top_indices[output_count], top_values[output_count] = touched[index], totals[touched[index]]
                output_count += 1
            totals[touched[index]] = 0
        for index in range(excluded.offsets[row], excluded.offsets[row + 1]):
            totals[excluded.indices[index]] = 0


@kernel
def _partition_top_k(items: Array, item_count: int, top_k: int, values: Array) -> None:
    """Quickselect: move the `top_k` of the first `item_count` items with the highest `values` to the front."""
    low, high = 0, item_count - 1
    while low < high:
        pivot, i, j = values[items[(low + high) // 2]], low, high
        while i <= j:
            while values[items[i]] > pivot:
                i += 1
            while values[items[j]] < pivot:
                j -= 1
            if i <= j:
                items[i], items[j] = items[j], items[i]
                i, j = i + 1, j - 1
        if top_k <= j:
            high = j
        elif top_k >= i:
            low = i
        else:
            return
