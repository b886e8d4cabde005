"""Kernels that maintain every row's exact list of top peers.

A list has a row's top peers in rank order. Every excluded row ranks after its last entry, and scores at most the
list's bound. A bound of zero means that no row with a positive score is excluded.

Kernels return their work in units of one multiplication. A `visited_count` of -1 selects the dense mode, in which all
rows are scanned instead of being listed in `visited`.
"""

from typing import NamedTuple

import numpy as np

from ...state.compute.arrays import Array
from ...state.compute.jit import non_allocating_kernel
from ...state.containers.sparse import CsrRows

REBUILT = 1

# Filters allow for the rounding of a score to float32.
_ROUNDING_MARGIN = 1 - 1e-6
# Represents a dot product that has become zero, since zero itself means that a row was not visited.
_ZERO_SENTINEL = 1e-240
_BLOCK_SIZE = 64
# With more products per row than this, scanning all rows is cheaper than listing the visited ones.
_DENSE_THRESHOLD = 1 / 8
# A row's first range of candidates yields about this many products per entry, which amortizes the binary searches.
_INITIAL_PRODUCTS_PER_ENTRY = 128
_RADIUS_GROWTH = 8
_COMPARISON_WORK, _TIE_WORK, _VISITED_ROW_WORK = 25, 3, 2


class ListArrays(NamedTuple):
    """The lists, indexed by row."""

    peers: Array
    scores: Array
    lengths: Array
    bounds: Array


class KeyArrays(NamedTuple):
    """The node keys, which break ties. `prefixes` and `nodes` are indexed by row, `starts` and `lengths` by node."""

    prefixes: Array
    nodes: Array
    starts: Array
    lengths: Array
    data: Array


class SparseVectors(NamedTuple):
    """The rows or the columns of a sparse matrix, as `RaggedArray.get_arrays` returns them."""

    starts: Array
    lengths: Array
    indices: Array
    values: Array


class HalfPathMatrix(NamedTuple):
    by_row: SparseVectors
    by_column: SparseVectors
    squared_norms: Array


class ChangedRows(NamedTuple):
    rows: Array
    old_squared_norms: Array
    differences: CsrRows


class Accumulators(NamedTuple):
    """One thread's scratch buffers, indexed by row. The first two are zero between calls."""

    dots: Array
    decreases: Array
    """An upper bound on the decrease of each dot product."""
    visited: Array


class ListUpdates(NamedTuple):
    """Pending updates: in the list of `rows[i]`, the score of `peers[i]` becomes `scores[i]`."""

    rows: Array
    peers: Array
    scores: Array


class _PeerCandidates(NamedTuple):
    dots: Array
    squared_norms: Array
    rows: Array
    """Empty if each candidate's index is its row."""


@non_allocating_kernel
def _is_key_less(keys: KeyArrays, left: int, right: int) -> bool:
    prefixes, nodes, starts, lengths, data = keys
    if prefixes[left] != prefixes[right]:
        return prefixes[left] < prefixes[right]
    a, b = nodes[left], nodes[right]
    for i in range(min(lengths[a], lengths[b])):
        if data[starts[a] + i] != data[starts[b] + i]:
            return bool(data[starts[a] + i] < data[starts[b] + i])
    return bool(lengths[a] < lengths[b])


@non_allocating_kernel
def _insert_peer(lists: ListArrays, keys: KeyArrays, row: int, peer: int, score: np.float32) -> int:
    """Insert `peer`, which is not in the list of `row`, or else raise the list's bound to `score`."""
    peers, scores, lengths, bounds = lists
    rank = lengths[row]
    while rank > 0 and (
        score > scores[row, rank - 1]
        or (score == scores[row, rank - 1] and _is_key_less(keys, peer, peers[row, rank - 1]))
    ):
        rank -= 1
    work = _COMPARISON_WORK + 2 * int(lengths[row] - rank)
    if rank == lengths[row] and (score <= bounds[row] or rank == peers.shape[1]):
        bounds[row] = max(bounds[row], score)
        return work
    if lengths[row] == peers.shape[1]:
        bounds[row] = scores[row, -1]
    else:
        lengths[row] += 1
    for i in range(lengths[row] - 1, rank, -1):
        peers[row, i], scores[row, i] = peers[row, i - 1], scores[row, i - 1]
    peers[row, rank], scores[row, rank] = peer, score
    return work


@non_allocating_kernel
def _find_peer(peers: Array, length: int, row: int, peer: int) -> int:
    for i in range(length):
        if peers[row, i] == peer:
            return i
    return -1


@non_allocating_kernel
def apply_list_updates(lists: ListArrays, keys: KeyArrays, updates: ListUpdates) -> None:
    """Apply `updates` to `lists`. A score of zero removes the peer."""
    peers, scores, lengths, _ = lists
    for i in range(len(updates.rows)):
        row = updates.rows[i]
        rank = _find_peer(peers, lengths[row], row, updates.peers[i])
        if rank >= 0:
            lengths[row] -= 1
            for j in range(rank, lengths[row]):
                peers[row, j], scores[row, j] = peers[row, j + 1], scores[row, j + 1]
        if updates.scores[i] > 0:
            _insert_peer(lists, keys, row, updates.peers[i], updates.scores[i])


@non_allocating_kernel
def _add_scaled(rows: Array, values: Array, factor: float, sums: Array, visited: Array, visited_count: int) -> int:
    """Add `factor * values` to `sums[rows]`. Returns the new `visited_count`."""
    if visited_count < 0:
        for j in range(np.uint64(len(rows))):
            sums[np.uint32(rows[j])] += factor * values[j]
        return visited_count
    for j in range(np.uint64(len(rows))):
        row = np.uint32(rows[j])
        visited[np.uint64(visited_count)] = row
        visited_count += sums[row] == 0
        sums[row] += factor * values[j]
    return visited_count


@non_allocating_kernel
def _get_vector(vectors: SparseVectors, index: int) -> tuple[Array, Array]:
    start, end = vectors.starts[index], vectors.starts[index] + vectors.lengths[index]
    return vectors.indices[start:end], vectors.values[start:end]


@non_allocating_kernel
def _insert_candidates(
    lists: ListArrays,
    keys: KeyArrays,
    row: int,
    norm: float,
    candidates: _PeerCandidates,
    visited: Array,
    visited_count: int,
) -> int:
    """Insert the visited `candidates` into the list of `row`, whose squared norm is `norm`."""
    dots, norms, rows = candidates
    (peers, _, lengths, bounds), prefixes, is_dense = lists, keys.prefixes, visited_count < 0
    work = len(norms) // 2 if is_dense else _VISITED_ROW_WORK * visited_count
    threshold, count = dots.dtype.type(bounds[row] * _ROUNDING_MARGIN / 2), len(norms) if is_dense else visited_count
    for start in range(0, count, _BLOCK_SIZE):
        if is_dense and start + _BLOCK_SIZE <= count:
            # Most blocks have no candidate above the threshold, which this loop checks with SIMD instructions.
            hit_count, base = np.int32(0), np.uint64(start)
            for i in range(np.uint64(_BLOCK_SIZE)):
                hit_count = np.int32(hit_count + np.int32(dots[base + i] > threshold * (norm + norms[base + i])))
            if hit_count == 0:
                continue
        for i in range(np.uint64(start), np.uint64(min(start + _BLOCK_SIZE, count))):
            index = i if is_dense else np.uint64(visited[i])
            if (
                dots[index] > threshold * (norm + norms[index])
                and (other := np.int64(rows[index]) if len(rows) else np.int64(index)) != row
            ):
                score = np.float32(2 * dots[index] / (norm + norms[index]))
                # A hub makes most rows tie with the bound, and the key prefix suffices to exclude them.
                if score == bounds[row] > 0 and prefixes[other] > prefixes[peers[row, lengths[row] - 1]]:
                    work += _TIE_WORK
                    continue
                work += _insert_peer(lists, keys, row, other, score)
                threshold = dots.dtype.type(bounds[row] * _ROUNDING_MARGIN / 2)
    return work


@non_allocating_kernel
def _clear_sums(sums: Array, visited: Array, visited_count: int) -> None:
    if visited_count < 0:
        for i in range(np.uint64(len(sums))):
            sums[i] = 0.0
    for i in range(visited_count):
        sums[visited[i]] = 0.0


@non_allocating_kernel
def _count_products(by_column: SparseVectors, columns: Array) -> int:
    """Return the number of multiplications in the dot products of a row that has `columns` with all rows."""
    count = 0
    for column in columns:
        count += by_column.lengths[column]
    return int(count)


@non_allocating_kernel
def _count_below(sorted_values: Array, value: float) -> int:
    """A branchless binary search."""
    low, remaining = 0, len(sorted_values)
    while remaining:
        half = (remaining + 1) >> 1
        low += half * (sorted_values[np.uint64(low + half - 1)] < value)
        remaining -= half
    return low


@non_allocating_kernel
def build_lists_by_norm(
    ranks: Array,
    rows: Array,
    matrix: HalfPathMatrix,
    lists: ListArrays,
    keys: KeyArrays,
    dots: Array,
    visited: Array,
) -> int:
    """Compute the lists of `rows[ranks]`. Row `i` of `matrix` is `rows[i]`, and its norms are ascending.

    A score is at most 2|x||y| / (|x|² + |y|²). So the search starts at rows of similar norm, and widens while more
    distant ones could enter the list. `dots`, which must be zero, and `visited` are scratch buffers.
    """
    by_row, by_column, norms = matrix
    row_count, work = len(rows), 0
    for rank in ranks:
        row, norm = np.int64(rows[rank]), norms[rank]
        lists.lengths[row], lists.bounds[row] = 0, 0.0
        columns, values = _get_vector(by_row, rank)
        density = _count_products(by_column, columns) / row_count
        radius = int(_INITIAL_PRODUCTS_PER_ENTRY * len(columns) / density) + _BLOCK_SIZE
        searched_start = searched_end = np.int64(rank)
        feasible_start, feasible_end = 0, row_count
        while feasible_start < searched_start or searched_end < feasible_end:
            low = min(max(feasible_start, rank - radius), searched_start)
            high = max(min(feasible_end, rank + radius), searched_end)
            for start, end in (searched_end, high), (low, searched_start):
                if start < end:
                    count = -1 if density > _DENSE_THRESHOLD else 0
                    for i in range(len(columns)):
                        others, entries = _get_vector(by_column, columns[i])
                        first = _count_below(others, start) if start else 0
                        last = _count_below(others, end) if end < row_count else len(others)
                        count = _add_scaled(others[first:last], entries[first:last], values[i], dots, visited, count)
                        work += last - first
                    span = slice(start, end) if count < 0 else slice(0, row_count)
                    candidates = _PeerCandidates(dots[span], norms[span], rows[span])
                    work += _insert_candidates(lists, keys, row, norm, candidates, visited, count)
                    _clear_sums(dots[span], visited, count)
            searched_start, searched_end = low, high
            radius *= _RADIUS_GROWTH
            bound = lists.bounds[row] * _ROUNDING_MARGIN
            if bound > 0:
                ratio = ((1 + np.sqrt(1 - bound**2)) / bound) ** 2
                feasible_start, feasible_end = _count_below(norms, norm / ratio), _count_below(norms, norm * ratio)
    return work


@non_allocating_kernel
def _needs_update(lists: ListArrays, keys: KeyArrays, row: int, peer: int, score: np.float32) -> bool:
    """Return whether `peer` is in the list of `row`, or enters it with its new `score`."""
    peers, scores, lengths, bounds = lists
    last = lengths[row] - 1
    if score > bounds[row] or (last >= 0 and score == scores[row, last] and _is_key_less(keys, peer, peers[row, last])):
        return True
    return _find_peer(peers, lengths[row], row, peer) >= 0


@non_allocating_kernel
def _may_reach_bound(sums: Accumulators, norms: Array, bounds: Array, other: int, norm: float, old_norm: float) -> bool:
    """Return whether the new or the old score of a changed row with `other` may reach the bound of that row's list."""
    threshold, dot = bounds[other] * (_ROUNDING_MARGIN / 2), sums.dots[other]
    max_old_dot = dot + sums.decreases[other]
    return (dot > threshold * (norm + norms[other])) | (max_old_dot > threshold * (old_norm + norms[other]))


@non_allocating_kernel
def rebuild_lists(
    changed: ChangedRows,
    matrix: HalfPathMatrix,
    lists: ListArrays,
    keys: KeyArrays,
    statuses: Array,
    sums: Accumulators,
    updates: ListUpdates,
    update_count: int,
) -> tuple[int, int, int]:
    """Recompute the lists of the `changed` rows, and append their effects on other lists to `updates[:update_count]`.

    Rows whose status is `REBUILT` get no updates, and no row does if `statuses` is empty. It stops early if `updates`
    could overflow. Returns the number of rows done, the new `update_count` and the work.
    """
    (by_row, by_column, norms), (dots, decreases, visited) = matrix, sums
    difference_offsets, difference_columns, difference_values = changed.differences
    bounds, row_count, work = lists.bounds, len(norms), 0
    for index in range(len(changed.rows)):
        if update_count + row_count > len(updates.rows):
            return index, update_count, work
        row = np.int64(changed.rows[index])
        (columns, values), norm = _get_vector(by_row, row), norms[row]
        product_count = _count_products(by_column, columns)
        count = -1 if product_count > _DENSE_THRESHOLD * row_count else 0
        for i in range(len(columns)):
            count = _add_scaled(*_get_vector(by_column, columns[i]), values[i], dots, visited, count)
        lists.lengths[row], bounds[row] = 0, 0.0
        candidates = _PeerCandidates(dots, norms, visited[:0])
        work += product_count + _insert_candidates(lists, keys, row, norm, candidates, visited, count)

        if len(statuses):
            # An old dot product is at most the new one plus the effect of the row's decreased entries.
            has_decreased = False
            for i in range(difference_offsets[index], difference_offsets[index + 1]):
                if difference_values[i] < 0:
                    has_decreased = True
                    others, entries = _get_vector(by_column, difference_columns[i])
                    _add_scaled(others, entries, -difference_values[i], decreases, visited, -1)
                    count = _add_scaled(others, entries, _ZERO_SENTINEL, dots, visited, count)
                    work += 2 * len(others)
            old_norm = changed.old_squared_norms[index] if changed.old_squared_norms[index] > 0 else norm
            candidate_count = row_count if count < 0 else count
            for start in range(0, candidate_count, _BLOCK_SIZE):
                base = np.uint64(start)
                if count < 0 and start + _BLOCK_SIZE <= candidate_count:
                    hit_count = np.int32(0)
                    for i in range(np.uint64(_BLOCK_SIZE)):
                        is_hit = _may_reach_bound(sums, norms, bounds, base + i, norm, old_norm)
                        hit_count = np.int32(hit_count + np.int32(is_hit))
                    if hit_count == 0:
                        continue
                for i in range(base, np.uint64(min(start + _BLOCK_SIZE, candidate_count))):
                    other = i if count < 0 else np.uint64(visited[i])
                    if _may_reach_bound(sums, norms, bounds, other, norm, old_norm):
                        score = np.float32(2 * dots[other] / (norm + norms[other]))
                        work += _COMPARISON_WORK + (lists.lengths[other] >> 1)
                        if statuses[other] != REBUILT and _needs_update(lists, keys, np.int64(other), row, score):
                            updates.rows[update_count], updates.peers[update_count] = other, row
                            updates.scores[update_count] = score
                            update_count += 1
                            work += _COMPARISON_WORK + 2 * lists.lengths[other]
            if has_decreased:
                _clear_sums(decreases[:row_count], visited, count)
        _clear_sums(dots[:row_count], visited, count)
    return len(changed.rows), update_count, work
