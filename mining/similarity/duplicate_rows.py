"""Groups the identical rows of a half-path matrix. On paths through venues, most rows have many duplicates."""

from typing import NamedTuple

import numpy as np

from ...state import Network
from ...state.compute.arrays import Array, argsort_by_group, compute_row_indices, factorize_slots
from ...state.containers.sparse import CsrRows
from ...state.containers.strings import as_numpy, from_bytes, pc
from ...state.metapaths.commuting import CommutingCounts
from ._lists import HalfPathMatrix, SparseVectors


class DuplicateRows(NamedTuple):
    """Identical rows score 1 with each other and equally with all others, so only one list is computed per group."""

    duplicates: Array
    """All rows except each group's representative, which is its first by key."""
    representatives: Array
    """The representative of each of `duplicates`."""
    candidates: Array
    """The rows by ascending norm, except those that identical rows with smaller keys exclude from every list."""
    representative_ranks: Array
    """The index in `candidates` of each group's representative."""
    matrix: HalfPathMatrix
    """The rows of `candidates`, in that order."""


def find_duplicate_rows(network: Network, counts: CommutingCounts, rows: Array, list_length: int) -> DuplicateRows:
    """Group `rows`, which must be all non-empty rows of `counts`, for lists of `list_length` peers."""
    rows = rows[as_numpy(pc.sort_indices(network.nodes.get_keys(counts.dense_index.node_by_index.take(rows))))]
    groups = _group_identical_rows(counts.half_counts.by_row.get_rows(rows))

    group_offsets, members = argsort_by_group(groups, int(groups.max()) + 1)
    ranks_in_group = np.empty(len(rows), np.int64)
    ranks_in_group[members] = np.arange(len(rows)) - group_offsets[compute_row_indices(group_offsets)]
    representatives, is_duplicate = rows[members[group_offsets[:-1]]], ranks_in_group > 0
    # One extra for the row itself, and one that sets the bound on excluded scores.
    indices = np.flatnonzero(ranks_in_group < list_length + 2)
    indices = indices[np.argsort(counts.norms.take(rows[indices]), kind="stable")]
    candidates, representative_ranks = rows[indices], np.flatnonzero(~is_duplicate[indices])
    matrix = _build_matrix(counts.half_counts.by_row.get_rows(candidates), counts.norms.take(candidates))
    return DuplicateRows(
        rows[is_duplicate], representatives[groups[is_duplicate]], candidates, representative_ranks, matrix
    )


def _group_identical_rows(rows: CsrRows) -> Array:
    offsets, columns, values = rows
    order = np.argsort(compute_row_indices(offsets).astype(np.int64) << 32 | columns)
    entries = np.column_stack([columns[order].astype(np.float64), values[order]])
    row_bytes = from_bytes(offsets * entries.strides[0], entries.reshape(-1).view(np.uint8))
    return as_numpy(row_bytes.dictionary_encode().indices)


def _build_matrix(rows: CsrRows, squared_norms: Array) -> HalfPathMatrix:
    # Arithmetic on small integers is exact in float32, which is faster.
    is_exact = squared_norms.max() < 2**23 and (rows.values == np.rint(rows.values)).all()
    dtype = np.float32 if is_exact else np.float64
    values, (used_columns, columns) = rows.values.astype(dtype), factorize_slots(rows.columns)
    offsets, order = argsort_by_group(columns, len(used_columns))
    by_row = SparseVectors(rows.offsets, np.diff(rows.offsets), columns, values)
    by_column = SparseVectors(offsets, np.diff(offsets), compute_row_indices(rows.offsets)[order], values[order])
    return HalfPathMatrix(by_row, by_column, squared_norms.astype(dtype))
