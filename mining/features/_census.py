"""Kernels that count the connected edge sets around a root, by characteristic string.

A subgraph's node is a block: one integer that packs its label code, then its neighbours' codes in descending order. A
string is the sorted blocks, padded with zeros, so strings are compared exactly and not by hash.

The depth-first search adds edges in a fixed order: by node in insertion order, then by neighbour. A branch never
returns to an earlier edge, so each edge set is visited once. The last edge is counted by label, not enumerated.
"""

from typing import Any, NamedTuple

import numpy as np

from ...state.compute.arrays import Array
from ...state.compute.jit import kernel

CODE_BITS = 9
CODE_MASK = (1 << CODE_BITS) - 1
MAX_EDGES = 6
"""The number of neighbour codes that fit in a block."""
BLOCK_COUNT = MAX_EDGES + 1
ROOT_CODE = CODE_MASK
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class LabelledAdjacency(NamedTuple):
    """A simple graph whose nodes are sorted by label, so that the neighbours with one label are contiguous (a run)."""

    offsets: Array
    targets: Array
    codes: Array
    """Each node's label code, from 1."""
    is_hub: Array
    run_offsets: Array
    run_ends: Array
    """The end offset in `targets` of each run."""


class CensusOptions(NamedTuple):
    """The settings of `Subgraphs` that the kernel uses."""

    e_max: int
    mask_root: bool
    work_limit: int


class CensusTable(NamedTuple):
    """An open-addressing hash table of the strings found so far, and the current root's count of each."""

    buckets: Array
    strings: Array
    counts: Array
    touched: Array
    sizes: Array
    """The number of strings, and the number of those in `touched`."""


@kernel
def count_roots(
    graph: LabelledAdjacency, roots: Array, options: CensusOptions, table: CensusTable, entries: Array, rows: Array
) -> int:
    """Count the subgraphs of each of `roots` in `graph`, and return how many roots fit in `table` and `entries`.

    It writes (string index, count) to `entries`, and for each root (end offset, largest edge count) to `rows`.
    """
    entry_count = 0
    for index in range(len(roots)):
        edge_count, subgraph_count = 0, 1
        root_code = ROOT_CODE if options.mask_root else graph.codes[roots[index]]
        # Counting one size visits the subgraphs of the previous size, so its cost is known in advance.
        while edge_count < options.e_max and subgraph_count <= options.work_limit:
            edge_count += 1
            subgraph_count = _count_subgraphs(graph, roots[index], edge_count, root_code, table)
        if table.sizes[0] == len(table.strings) or entry_count + table.sizes[1] > len(entries):
            return index
        for string in table.touched[: table.sizes[1]]:
            entries[entry_count, 0], entries[entry_count, 1] = string, table.counts[string]
            table.counts[string] = 0
            entry_count += 1
        table.sizes[1], rows[index, 0], rows[index, 1] = 0, entry_count, edge_count
    return len(roots)


@kernel
def _count_subgraphs(graph: LabelledAdjacency, root: int, edge_count: int, root_code: int, table: CensusTable) -> int:
    """Add the subgraphs of `root` with exactly `edge_count` edges to `table`, and return their number."""
    offsets, targets, codes, is_hub, run_offsets, run_ends = graph
    buckets, strings, counts, touched, sizes = table
    nodes, is_expanded = np.full(BLOCK_COUNT, root, np.int64), np.ones(BLOCK_COUNT, np.bool_)
    # For each depth: the blocks, and a cursor of (node count, node being expanded, offset of its next neighbour).
    blocks, cursors = np.zeros((BLOCK_COUNT, BLOCK_COUNT), np.int64), np.zeros((BLOCK_COUNT, 3), np.int64)
    member_counts, string = np.zeros(CODE_MASK + 1, np.int64), np.zeros(BLOCK_COUNT, np.int64)
    blocks[0, 0], cursors[0, 0], cursors[0, 2] = root_code, 1, offsets[root]
    depth = subgraph_count = 0

    def record_subgraph(depth: int, a: int, b: int, code: Any, count: int) -> None:
        """Count the current subgraph plus an edge from node `a` to node `b`, whose label is `code`, `count` times."""
        for i in range(BLOCK_COUNT):
            block = blocks[depth, i]
            if i == a:
                block = _add_neighbour(block, code)
            elif i == b:
                block = _add_neighbour(block | code, blocks[depth, a] & CODE_MASK)
            while i and string[i - 1] < block:
                string[i] = string[i - 1]
                i -= 1
            string[i] = block
        hash_value = np.uint64(0)
        for i in range(BLOCK_COUNT):
            hash_value = (hash_value ^ np.uint64(string[i]) ^ (hash_value >> np.uint64(29))) * _MULTIPLIER
        bucket, string_index = np.int64(hash_value >> np.uint64(32)), -1
        while string_index < 0 and sizes[0] < len(strings):
            bucket = (bucket + 1) & (len(buckets) - 1)
            if buckets[bucket] < 0:
                buckets[bucket] = sizes[0]
                for i in range(BLOCK_COUNT):
                    strings[sizes[0], i] = string[i]
                sizes[0] += 1
            difference = 0
            for i in range(BLOCK_COUNT):
                difference |= strings[buckets[bucket], i] ^ string[i]
            string_index = -1 if difference else buckets[bucket]
        if string_index >= 0:
            if counts[string_index] == 0:
                touched[sizes[1]] = string_index
                sizes[1] += 1
            counts[string_index] += count

    while depth >= 0 and sizes[0] < len(strings):
        node_count, current, position = cursors[depth, 0], cursors[depth, 1], cursors[depth, 2]
        if depth == edge_count - 1:
            for a in range(current, node_count):
                if not is_expanded[a]:
                    continue
                start, end = position if a == current else offsets[nodes[a]], offsets[nodes[a] + 1]
                for b in range(node_count):
                    if b != a and _contains_node(targets, start, end, nodes[b]):
                        member_counts[codes[nodes[b]]] += 1
                        if b > a or not is_expanded[b]:
                            record_subgraph(depth, a, b, blocks[depth, b] & CODE_MASK, 1)
                            subgraph_count += 1
                for run in range(run_offsets[nodes[a]], run_offsets[nodes[a] + 1]):
                    if run_ends[run] > start:
                        code = codes[targets[start]]
                        count = run_ends[run] - start - member_counts[code]
                        start, member_counts[code] = run_ends[run], 0
                        if count:
                            record_subgraph(depth, a, node_count, code, count)
                            subgraph_count += count
            depth -= 1
        elif not is_expanded[current] or position == offsets[nodes[current] + 1]:
            if current + 1 == node_count:
                depth -= 1
            else:
                cursors[depth, 1], cursors[depth, 2] = current + 1, offsets[nodes[current + 1]]
        else:
            other, b = targets[position], 0
            cursors[depth, 2] += 1
            while b < node_count and nodes[b] != other:
                b += 1
            if b < current and is_expanded[b]:
                continue  # Node `b` was expanded earlier, and this edge was included or skipped then.
            depth += 1
            for i in range(BLOCK_COUNT):
                blocks[depth, i] = blocks[depth - 1, i]
            if b == node_count:
                nodes[b], is_expanded[b], blocks[depth, b] = other, not is_hub[other], codes[other]
            blocks[depth, b] = _add_neighbour(blocks[depth, b], blocks[depth, current] & CODE_MASK)
            blocks[depth, current] = _add_neighbour(blocks[depth, current], blocks[depth, b] & CODE_MASK)
            cursors[depth, 0], cursors[depth, 1], cursors[depth, 2] = max(node_count, b + 1), current, position + 1
    return subgraph_count


@kernel
def _add_neighbour(block: int, code: int) -> int:
    shift = CODE_BITS
    while (block >> shift) & CODE_MASK > code:
        shift += CODE_BITS
    return (block & ((1 << shift) - 1)) | ((block >> shift << CODE_BITS | code) << shift)


@kernel
def _contains_node(targets: Array, start: int, end: int, node: int) -> bool:
    low, high = start, end
    while low < high:
        middle = (low + high) >> 1
        if targets[middle] < node:
            low = middle + 1
        else:
            high = middle
    return low < end and targets[low] == node
