"""The conversion of a network to a simple labelled graph, and the matrix of subgraph counts around its roots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...state.compute.arrays import Array, compute_offsets, compute_row_indices, concatenate_arrays
from ...state.compute.memory import require_memory
from ...state.graph.nodes import WORD
from ...state.metapaths.metapath import Step
from ...state.snapshot import Matrix, Snapshot
from ._census import BLOCK_COUNT, CensusOptions, CensusTable, LabelledAdjacency, count_roots

_INITIAL_CAPACITY = 1 << 14
_ENTRIES_PER_STRING = 8


class Census(NamedTuple):
    """The subgraph counts of a list of roots."""

    counts: Matrix
    """A row for each root, and a column for each of `strings`."""
    strings: Array
    edges: Array
    """For each root, the edge count up to which its subgraphs were counted."""


def build_simple_graph(snapshot: Snapshot, types: Sequence[str]) -> tuple[Matrix, Array]:
    """Return the undirected, unweighted, loop-free adjacency matrix of `types`, and the offset of each type's nodes."""
    type_offsets = compute_offsets(np.array([snapshot.count_nodes(name) for name in types]))
    offset_by_type = dict(zip(types, type_offsets, strict=False))
    steps = [
        edge_type
        for edge_type in snapshot.schema
        if edge_type.source in offset_by_type and edge_type.target in offset_by_type
    ]
    steps += [Step(name, WORD) for name in types if WORD in offset_by_type and name != WORD]
    matrices = [(snapshot.matrix(step).tocoo(), step) for step in steps]
    src = concatenate_arrays([matrix.row + offset_by_type[step.source] for matrix, step in matrices])
    dst = concatenate_arrays([matrix.col + offset_by_type[step.target] for matrix, step in matrices])
    src, dst = src[src != dst], dst[src != dst]
    adjacency = csr_array((np.ones(len(src), bool), (src, dst)), (type_offsets[-1], type_offsets[-1]))
    return (adjacency + adjacency.T).tocsr().sorted_indices(), type_offsets


def build_adjacency(adjacency: Matrix, type_offsets: Array, d_max: int) -> LabelledAdjacency:
    """Return the kernel's form of the result of `build_simple_graph`. Nodes of degree above `d_max` are hubs."""
    offsets = adjacency.indptr.astype(np.int64)
    targets = adjacency.indices.astype(np.int32)
    codes = compute_row_indices(type_offsets) + 1
    row_indices = compute_row_indices(offsets)
    last_in_run = np.flatnonzero((np.diff(row_indices, append=-1) != 0) | (np.diff(codes[targets], append=-1) != 0))
    run_offsets = compute_offsets(np.bincount(row_indices[last_in_run], minlength=len(codes)))
    return LabelledAdjacency(offsets, targets, codes, np.diff(offsets) > d_max, run_offsets, last_in_run + 1)


def compute_census(graph: LabelledAdjacency, roots: Array, options: CensusOptions) -> Census:
    """Count the subgraphs around `roots` in `graph` under `options`. Raises `MemoryLimitError` if they do not fit."""
    parts, capacity = [], _INITIAL_CAPACITY
    while len(roots):
        require_memory(
            8 * capacity * (BLOCK_COUNT + 3 + 2 * _ENTRIES_PER_STRING), f"a census of {capacity:,} distinct subgraphs"
        )
        strings, (counts, touched) = np.empty((capacity, BLOCK_COUNT), np.int64), np.zeros((2, capacity), np.int64)
        table = CensusTable(np.full(2 * capacity, -1, np.int32), strings, counts, touched, np.zeros(2, np.int64))
        entries, rows = np.empty((_ENTRIES_PER_STRING * capacity, 2), np.int64), np.empty((len(roots), 2), np.int64)
        root_count = count_roots(graph, roots, options, table, entries, rows)
        if root_count:
            offsets = np.append(0, rows[:root_count, 0])
            string_indices, columns = np.unique(entries[: offsets[-1], 0], return_inverse=True)
            count_matrix = csr_array(
                (entries[: offsets[-1], 1].copy(), columns, offsets), (root_count, len(string_indices))
            )
            parts.append(Census(count_matrix, strings[string_indices], rows[:root_count, 1]))
        roots, capacity = roots[root_count:], capacity * (4 if root_count < 8 else 1)
    return concatenate_censuses(parts)


def concatenate_censuses(parts: Sequence[Census]) -> Census:
    """Stack the rows of `parts`, with one column for each distinct string."""
    # Deduplication sorts copies of the strings, and the result copies the entries twice.
    byte_count = sum(3 * part.strings.nbytes + 32 * part.counts.nnz for part in parts)
    require_memory(byte_count, "the matrix of subgraph counts")
    all_strings = np.concatenate([part.strings for part in parts])
    _, first_indices, column_indices = np.unique(
        all_strings.view(f"V{8 * BLOCK_COUNT}").ravel(), return_index=True, return_inverse=True
    )
    starts = compute_offsets(np.array([len(part.strings) for part in parts]))
    edges = concatenate_arrays([census.edges for census in parts])
    columns = concatenate_arrays(
        [column_indices[start + part.counts.indices] for start, part in zip(starts, parts, strict=False)]
    )
    offsets = compute_offsets(concatenate_arrays([np.diff(part.counts.indptr) for part in parts]))
    counts = concatenate_arrays([part.counts.data for part in parts], np.int64)
    return Census(
        csr_array((counts, columns, offsets), (len(edges), len(first_indices))), all_strings[first_indices], edges
    )
