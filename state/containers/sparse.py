"""Sparse matrices that are updated a few rows or entries at a time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..common.query_limits import charge_work, check_query_limits
from ..compute.arrays import (
    NO_SLOTS,
    Array,
    argsort_by_group,
    compute_offsets,
    compute_row_indices,
    concatenate_arrays,
    factorize_slots,
    get_scratch_buffer,
)
from ..compute.jit import PREFETCH_DISTANCE, kernel, prefetch
from ..storage.serialization import Stored
from .ragged_array import RaggedArray

CHUNK_ENTRY_COUNT = 1 << 20
# A chunk of a product also has at most this many terms per entry, so that a query's deadline is checked often.
_MAX_TERMS_PER_ENTRY = 64
_OPERATIONS_PER_TERM = 3


def split_by_cost(row_costs: Array) -> list[int]:
    """Return the boundaries of consecutive chunks whose `row_costs` sum to about `CHUNK_ENTRY_COUNT`, or of one row."""
    if row_costs.sum() <= CHUNK_ENTRY_COUNT:
        return [0, len(row_costs)]
    chunk_numbers = (np.cumsum(row_costs) - row_costs) // CHUNK_ENTRY_COUNT
    return [0, *(np.flatnonzero(np.diff(chunk_numbers)) + 1).tolist(), len(row_costs)]


class CsrRows(NamedTuple):
    """Rows of a sparse matrix in CSR layout, with unsorted columns."""

    offsets: Array
    columns: Array
    values: Array

    @classmethod
    def from_entries(cls, rows: Array, columns: Array, values: Array, row_count: int) -> CsrRows:
        """Build `row_count` rows from unsorted (`rows`, `columns`, `values`) entries. Duplicates are summed."""
        offsets, order = argsort_by_group(rows, row_count)
        distinct_columns, inverse = factorize_slots(columns[order])
        return cls(offsets, inverse, values[order].astype(np.float64)).multiply(cls.from_columns(distinct_columns))

    @classmethod
    def from_columns(cls, columns: Array) -> CsrRows:
        """Build one row for each of `columns`, with a 1 in that column."""
        return cls(np.arange(len(columns) + 1), columns.astype(np.int32, copy=False), np.ones(len(columns)))

    @classmethod
    def concatenate(cls, chunks: list[CsrRows]) -> CsrRows:
        """Stack the rows of `chunks`."""
        if len(chunks) == 1:
            return chunks[0]
        offsets = compute_offsets(concatenate_arrays([np.diff(chunk.offsets) for chunk in chunks], np.int64))
        columns, values = [chunk.columns for chunk in chunks], [chunk.values for chunk in chunks]
        return cls(offsets, concatenate_arrays(columns), concatenate_arrays(values, np.float64))

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    def multiply(self, right: CsrRows) -> CsrRows:
        """Return the matrix product with `right`. Raises `ResourceLimitError` past the query limits."""
        term_count, width = _measure_product(self.columns, right.offsets, right.columns)
        return self._compute_product(right, min(term_count, width * self.row_count), width)

    def iter_product(self, right: CsrRows) -> Iterator[CsrRows]:
        """Yield `multiply(right)` in consecutive chunks of rows, each of bounded size unless it is a single row."""
        term_count, width = _measure_product(self.columns, right.offsets, right.columns)
        charge_work(term_count * _OPERATIONS_PER_TERM)
        capacity = min(term_count, width * self.row_count)
        if max(capacity, term_count // _MAX_TERMS_PER_ENTRY) <= CHUNK_ENTRY_COUNT:
            yield self._compute_product(right, capacity, width)
            return
        row_terms = np.diff(compute_offsets(np.diff(right.offsets)[self.columns])[self.offsets])
        capacities = np.minimum(row_terms, width)
        for start, end in pairwise(split_by_cost(np.maximum(capacities, row_terms // _MAX_TERMS_PER_ENTRY))):
            chunk = self._replace(offsets=self.offsets[start : end + 1])
            yield chunk._compute_product(right, int(capacities[start:end].sum()), width)

    def select_entries(self, mask: Array) -> CsrRows:
        """Return the same rows with only the entries where `mask` is true."""
        return CsrRows(compute_offsets(mask)[self.offsets], self.columns[mask], self.values[mask])

    def compute_squared_norms(self) -> Array:
        """Return the sum of the squared values of each row."""
        return np.bincount(compute_row_indices(self.offsets), self.values**2, self.row_count).astype(np.float64)

    def _compute_product(self, right: CsrRows, capacity: int, width: int) -> CsrRows:
        check_query_limits(capacity)
        product = CsrRows(np.zeros(len(self.offsets), np.int64), np.empty(capacity, np.int32), np.empty(capacity))
        _multiply_rows(self, right, get_scratch_buffer(width), product)
        entry_count = product.offsets[-1]
        return CsrRows(product.offsets, product.columns[:entry_count], product.values[:entry_count])


class EntryChanges(NamedTuple):
    """The `old` and `new` values of changed matrix entries. Zero means absent."""

    rows: Array
    columns: Array
    old: Array
    new: Array

    @classmethod
    def concatenate(cls, chunks: list[EntryChanges]) -> EntryChanges:
        """Concatenate `chunks` field by field."""
        dtypes = np.int32, np.int32, np.float64, np.float64
        return cls(*(concatenate_arrays([chunk[i] for chunk in chunks], dtype) for i, dtype in enumerate(dtypes)))


class SparseRows(RaggedArray):
    """A mutable matrix whose rows store (column, value) entries, without explicit zeros."""

    STORED_NAME = "sparse_rows"

    def __init__(self, dtype: DTypeLike = np.float64) -> None:
        super().__init__(np.int32, dtype)

    def get_rows(self, rows: Array) -> CsrRows:
        """Return a copy of `rows`, with float64 values."""
        offsets, columns, values = self.take(rows)
        return CsrRows(offsets, columns, values.astype(np.float64, copy=False))

    def set_entries(self, rows: Array, columns: Array, values: Array, positions: Array) -> None:
        """Assign `values` to distinct (`rows`, `columns`), whose `positions` come from `locate_entries`."""
        is_stored, is_nonzero = positions >= 0, values != 0
        updated, removed, added = is_stored & is_nonzero, is_stored & ~is_nonzero, ~is_stored & is_nonzero
        self.pools[1].put(positions[updated], values[updated])
        self.remove_at(rows[removed], positions[removed])
        self.append(rows[added], columns[added], values[added])

    def add_rows(self, rows: Array, amounts: CsrRows) -> None:
        """Add `amounts` to the distinct `rows`. They must be integers, or rounding errors would accumulate."""
        entry_rows = rows[compute_row_indices(amounts.offsets)]
        positions = self.locate_entries(entry_rows, amounts.columns)
        values = amounts.values.copy()
        values[positions >= 0] += self.pools[1].data[positions[positions >= 0]]
        self.set_entries(entry_rows, amounts.columns, values, positions)


class TwoWayMatrix(Stored):
    """A sparse matrix that is stored both `by_row` and `by_column`."""

    STORED_NAME = "two_way_matrix"
    STORED_FIELDS = ("by_row", "by_column")

    def __init__(self, dtype: DTypeLike = np.float64) -> None:
        self.by_row = SparseRows(dtype)
        self.by_column = SparseRows(dtype)

    def replace(self, rows: Array, contents: CsrRows) -> EntryChanges:
        """Replace the distinct `rows` with `contents`. Return the changed entries, grouped by row."""
        old = self.by_row.get_rows(rows)
        size = len(old.columns) + len(contents.columns)
        if not size:
            return EntryChanges(NO_SLOTS, NO_SLOTS, np.empty(0), np.empty(0))
        buffers = EntryChanges(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size), np.empty(size))
        width = int(max(old.columns.max(initial=0), contents.columns.max(initial=0))) + 1
        count = _diff_rows(old, contents, get_scratch_buffer(width), buffers)
        changes = EntryChanges(rows[buffers.rows[:count]], *(array[:count].copy() for array in buffers[1:]))
        self.by_row.replace(rows, *contents)
        positions = np.full(count, -1, np.int64)
        is_stored = changes.old != 0
        positions[is_stored] = self.by_column.locate_entries(changes.columns[is_stored], changes.rows[is_stored])
        self.by_column.set_entries(changes.columns, changes.rows, changes.new, positions)
        return changes


@kernel
def _measure_product(left_columns: Array, right_offsets: Array, right_columns: Array) -> tuple[int, int]:
    """Return the number of terms and the number of columns of a product."""
    term_count = max_column = 0
    for middle in left_columns:
        term_count += right_offsets[middle + 1] - right_offsets[middle]
    for i in range(np.uint64(len(right_columns))):
        max_column = max(max_column, right_columns[i])
    return int(term_count), int(max_column) + 1


@kernel
def _multiply_rows(left: CsrRows, right: CsrRows, scratch: Array, product: CsrRows) -> None:
    """Gustavson's algorithm. `scratch` maps a column to its 1-based position in the current row of `product`."""
    left_offsets, left_columns, left_values = left
    right_offsets, right_columns, right_values = right
    offsets, columns, values = product
    count = 0
    for row in range(len(left_offsets) - 1):
        first = count
        for i in range(left_offsets[row], left_offsets[row + 1]):
            middle = left_columns[i]
            for j in range(right_offsets[middle], right_offsets[middle + 1]):
                prefetch(scratch, right_columns[min(j + 2 * PREFETCH_DISTANCE, len(right_columns) - 1)])
                column = np.uint32(right_columns[j])
                if scratch[column] == 0:
                    columns[count], values[count] = column, 0.0
                    count += 1
                    scratch[column] = count - first
                values[first + scratch[column] - 1] += left_values[i] * right_values[j]
        for i in range(first, count):
            scratch[columns[i]] = 0
        offsets[row + 1] = count


@kernel
def _diff_rows(old_rows: CsrRows, new_rows: CsrRows, scratch: Array, changes: EntryChanges) -> int:
    """Write the entries that differ to `changes`, and return their count."""
    old_offsets, old_columns, old_values = old_rows
    new_offsets, new_columns, new_values = new_rows
    rows, columns, old, new = changes
    count = 0
    for row in range(len(old_offsets) - 1):
        first = old_offsets[row]
        for i in range(first, old_offsets[row + 1]):
            scratch[old_columns[i]] = i - first + 1
        for i in range(new_offsets[row], new_offsets[row + 1]):
            column = new_columns[i]
            old_value = old_values[first + scratch[column] - 1] if scratch[column] else 0.0
            scratch[column] = 0
            if old_value != new_values[i]:
                rows[count], columns[count], old[count], new[count] = row, column, old_value, new_values[i]
                count += 1
        for i in range(first, old_offsets[row + 1]):
            column = old_columns[i]
            if scratch[column]:
                scratch[column] = 0
                rows[count], columns[count], old[count], new[count] = row, column, old_values[i], 0.0
                count += 1
    return count
