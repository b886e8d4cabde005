"""Exact PathSim top-k lists for every node of one meta-path, maintained incrementally."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ...state import MetaPath, Network, NetworkChanges
from ...state.common.query_limits import WorkLimitError
from ...state.compute.arrays import NO_SLOTS, Array, compute_offsets, concatenate_arrays, iter_chunks, union_slots
from ...state.compute.memory import require_memory
from ...state.compute.thread_pool import THREAD_COUNT, run_in_parallel
from ...state.containers.column import Column
from ...state.containers.sparse import CHUNK_ENTRY_COUNT, CsrRows
from ...state.metapaths.commuting import CommutingCounts, RowChanges
from ...state.storage.serialization import Stored
from . import _lists
from ._lists import Accumulators, ChangedRows, HalfPathMatrix, KeyArrays, ListArrays, ListUpdates, SparseVectors
from .duplicate_rows import find_duplicate_rows
from .range_queue import RowRangeQueue

# Peers stored beyond the top k, so that a list can lose a few without being recomputed.
_EXTRA_PEER_COUNT = 6
_UPDATE_BUFFER_SIZE = 1 << 20
# When this fraction of the rows has changed, rebuilding all lists is cheaper than updating them.
_FULL_REBUILD_THRESHOLD = 0.25
_MIN_FULL_REBUILD_ROW_COUNT = 32
# The peak memory of `find_duplicate_rows`, per entry of the half-path matrix.
_DEDUPLICATION_ENTRY_BYTES = 70
_DESCRIPTION = "the peer lists"
_UPDATED = _lists.REBUILT + 1


class PeerLists(NamedTuple):
    """The top-k lists of `nodes` in CSR form."""

    nodes: Array
    offsets: Array
    peers: Array
    scores: Array


class LivePathSim(Stored):
    """PathSim (Sun, Han, Yan, Yu and Wu, VLDB 2011) on the round-trip `path`, with lists of `top_k` peers.

    A changed row's list is recomputed, and the same pass finds the other lists that it enters or leaves. Unchanged
    rows are not recomputed.
    """

    STORED_NAME = "live_pathsim"
    STORED_FIELDS = (
        "counts",
        "top_k",
        "peers",
        "scores",
        "lengths",
        ("floors", "excluded_score_bounds"),
        "key_prefixes",
    )

    _closed_state: LivePathSim | None = None

    def __init__(self, path: MetaPath, top_k: int) -> None:
        self.counts = CommutingCounts(path)
        self.top_k = top_k
        self.peers = Column(np.int32, top_k + _EXTRA_PEER_COUNT)
        self.scores = Column(np.float32, top_k + _EXTRA_PEER_COUNT)
        self.lengths = Column(np.int32)
        self.excluded_score_bounds = Column(np.float32)
        self.key_prefixes = Column(np.uint64)

    def get_lists(self, nodes: Array | None = None) -> PeerLists:
        """Return the lists of `nodes`; by default, of all nodes that have a path instance."""
        if nodes is None:
            nodes = self._node_by_row.take(self._find_assigned_rows())
        rows = self.counts.dense_index.index_by_node.take(nodes)
        peers, scores, mask = self._get_top_k(np.maximum(rows, 0))
        mask[rows < 0] = False
        return PeerLists(nodes, compute_offsets(mask.sum(axis=1)), self._node_by_row.take(peers[mask]), scores[mask])

    def iter_lists(self, nodes: Array) -> Iterator[PeerLists]:
        """Yield `get_lists(nodes)` in chunks of bounded size."""
        return map(self.get_lists, iter_chunks(nodes, self._chunk_row_count))

    def get_listed_nodes(self) -> Array:
        """Return the nodes that have at least one peer."""
        return self._node_by_row.take(np.flatnonzero(self.lengths.to_array()))

    def get_closed_state(self) -> LivePathSim:
        """Return an object whose lists are those of the last `close_window`, even after a failed `update`."""
        return self._closed_state or self

    def get_stored_attributes(self) -> dict[str, Any]:
        """Omit the key prefixes of released rows, as a deleted node's id must not remain in checkpoints."""
        key_prefixes, rows = Column(np.uint64), self._find_assigned_rows()
        key_prefixes.grow(self.key_prefixes.size)
        key_prefixes.put(rows, self.key_prefixes.take(rows))
        return super().get_stored_attributes() | {"key_prefixes": key_prefixes}

    def get_state_bytes(self) -> int:
        """Return the approximate size of the half-path matrix and the lists."""
        matrices = self.counts.half_counts.by_row, self.counts.half_counts.by_column
        pool_bytes = sum(pool.size * pool.data.itemsize for matrix in matrices for pool in matrix.pools)
        return pool_bytes + self.lengths.size * self._row_bytes

    def update(self, network: Network, changes: NetworkChanges | None) -> None:
        """Apply `changes`, which may be all of a window's or a part. `None` reads the whole `network`.

        After a `ResourceLimitError` or a `MemoryError`, only `get_closed_state` may be used.
        """
        self.refresh_lists(network, self.counts.update(network, changes))

    def refresh_lists(self, network: Network, changed: RowChanges) -> None:
        """Update the lists for the `changed` rows of `counts`."""
        rows, slots = changed.row_indices, self.counts.dense_index.slots
        if not len(rows):
            return
        self._closed_state = self._closed_state or self.freeze()
        self._require_row_memory(len(rows))
        self._store_key_prefixes(network, rows[changed.old_norms == 0])
        for column in self._columns:
            column.grow(slots.size)
        threshold = max(_FULL_REBUILD_THRESHOLD * (slots.size - slots.free_count), _MIN_FULL_REBUILD_ROW_COUNT)
        updated_rows = self._try_incremental_update(network, changed) if len(rows) < threshold else None
        if updated_rows is None:
            updated_rows = self._find_assigned_rows()
            self._rebuild_all(network, updated_rows)
        self._dirty_rows.extend([rows, updated_rows])

    def close_window(self) -> Array:
        """Return the nodes whose top k has changed since the last call."""
        before, self._closed_state = self._closed_state, None
        if before is None:
            return NO_SLOTS
        dirty_rows = union_slots(*self._dirty_rows)
        self._dirty_rows.clear()
        changed = [rows[self._has_changed(before, rows)] for rows in iter_chunks(dirty_rows, self._chunk_row_count)]
        nodes = self._node_by_row.take(concatenate_arrays(changed))
        self.counts.release_empty(dirty_rows)
        return nodes

    @cached_property
    def _dirty_rows(self) -> list[Array]:
        return []

    @cached_property
    def _thread_buffers(self) -> list[_ThreadBuffers]:
        return [_ThreadBuffers() for _ in range(THREAD_COUNT)]

    @cached_property
    def _row_statuses(self) -> Column:
        """Zero between rebuilds, each of which clears only the rows that it set."""
        return Column(np.int8)

    @property
    def _node_by_row(self) -> Column:
        return self.counts.dense_index.node_by_index

    @property
    def _columns(self) -> tuple[Column, ...]:
        return self.peers, self.scores, self.lengths, self.excluded_score_bounds

    @property
    def _row_bytes(self) -> int:
        return (self.top_k + _EXTRA_PEER_COUNT) * (self.peers.data.itemsize + self.scores.data.itemsize)

    @property
    def _chunk_row_count(self) -> int:
        return CHUNK_ENTRY_COUNT // (self.top_k + _EXTRA_PEER_COUNT)

    def _find_assigned_rows(self) -> Array:
        return np.flatnonzero(self._node_by_row.to_array() >= 0).astype(np.int32)

    def _require_row_memory(self, row_count: int) -> None:
        """A written row needs its own pages or an undo entry, and a temporary copy."""
        require_memory(2 * row_count * self._row_bytes, _DESCRIPTION)

    def _get_top_k(self, rows: Array) -> tuple[Array, Array, Array]:
        """Return the peers and scores of `rows`, and a mask of the valid entries."""
        mask = np.arange(self.top_k) < self.lengths.take(rows)[:, None]
        return self.peers.take(rows)[:, : self.top_k], self.scores.take(rows)[:, : self.top_k], mask

    def _has_changed(self, before: LivePathSim, rows: Array) -> Array:
        (old_peers, old_scores, old_mask), (peers, scores, mask) = before._get_top_k(rows), self._get_top_k(rows)
        return ((mask != old_mask) | (mask & ((peers != old_peers) | (scores != old_scores)))).any(axis=1)

    def _store_key_prefixes(self, network: Network, rows: Array) -> None:
        """Store the first 8 bytes of each id as an integer, which breaks most ties without reading the key."""
        offsets, data = network.nodes.ids.text.take(self._node_by_row.take(rows))
        indices = offsets[:-1, None] + len(self.counts.path.types[0].encode()) + 1 + np.arange(8)
        prefixes = np.where(indices < offsets[1:, None], data.take(indices, mode="clip"), 0) if len(rows) else indices
        self.key_prefixes.put(rows, prefixes.astype(np.uint8).view(">u8")[:, 0])

    def _get_kernel_arguments(self, network: Network) -> tuple[ListArrays, KeyArrays]:
        keys = KeyArrays(self.key_prefixes.data, self._node_by_row.data, *network.nodes.ids.text.get_arrays(0))
        return ListArrays(*(column.data for column in self._columns)), keys

    def _try_incremental_update(self, network: Network, changed: RowChanges) -> Array | None:
        """Return the other updated rows, or `None` past the work limit, which `_rebuild_all` may still meet."""
        try:
            rows = self._rebuild_rows(network, changed, update_others=True)
            is_incomplete = (self.lengths.take(rows) < self.top_k) & (self.excluded_score_bounds.take(rows) > 0)
            self._rebuild_rows(network, _make_empty_changes(rows[is_incomplete]))
        except WorkLimitError:
            return None
        return rows

    def _rebuild_all(self, network: Network, rows: Array) -> None:
        """Recompute the lists of `rows`, which are all rows, once for each group of identical ones."""
        is_empty = self.counts.norms.take(rows) == 0
        self._rebuild_rows(network, _make_empty_changes(rows[is_empty]))
        if is_empty.all():
            return
        entry_count = int(self.counts.half_counts.by_row.length.to_array().sum())
        require_memory(entry_count * _DEDUPLICATION_ENTRY_BYTES, _DESCRIPTION)
        duplicates, representatives, candidates, ranks, matrix = find_duplicate_rows(
            network, self.counts, rows[~is_empty], self.top_k + _EXTRA_PEER_COUNT
        )
        self._require_row_memory(len(rows))
        for column in self._columns:
            column.prepare_write(candidates[ranks])
        (lists, keys), ranges = self._get_kernel_arguments(network), RowRangeQueue(len(ranks))

        def process_ranges() -> None:
            buffers = np.zeros_like(matrix.squared_norms), np.empty(len(candidates) + 1, np.int32)
            for start, end in ranges:
                work = _lists.build_lists_by_norm(ranks[start:end], candidates, matrix, lists, keys, *buffers)
                ranges.record_work(end - start, work)

        run_in_parallel([process_ranges] * THREAD_COUNT)
        ranges.charge_work()
        for column in self._columns:
            column.put(duplicates, column.take(representatives))
        # In a duplicate's copy of the list, its representative replaces it.
        for peers, score in (duplicates, 0), (representatives, 1):
            updates = ListUpdates(duplicates, peers, np.full(len(peers), score, np.float32))
            _lists.apply_list_updates(*self._get_kernel_arguments(network), updates)

    def _rebuild_rows(self, network: Network, changed: RowChanges, update_others: bool = False) -> Array:
        """Recompute the lists of the `changed` rows. Returns the other rows whose lists were updated."""
        rows, row_count, half_counts = changed.row_indices, self.counts.dense_index.slots.size, self.counts.half_counts
        if not len(rows):
            return NO_SLOTS
        for column in self._columns:
            column.prepare_write(rows)
        lists, keys = self._get_kernel_arguments(network)
        self._row_statuses.grow(row_count)
        statuses = self._row_statuses.to_array()
        statuses[rows] = _lists.REBUILT
        matrix = HalfPathMatrix(
            SparseVectors(*half_counts.by_row.get_arrays(row_count)),
            SparseVectors(*half_counts.by_column.get_arrays(network.nodes.size)),
            self.counts.norms.to_array(),
        )
        ranges, shared = RowRangeQueue(len(rows)), (matrix, lists, keys, statuses if update_others else statuses[:0])

        def process_ranges(buffers: _ThreadBuffers) -> ListUpdates:
            """Stop when no range is left or the buffer is full. Updates are applied once all threads have stopped."""
            (sums, updates), update_count = buffers.reserve_rows(row_count), 0
            for start, end in ranges:
                differences = CsrRows(changed.differences.offsets[start:], *changed.differences[1:])
                chunk = ChangedRows(rows[start:end], changed.old_norms[start:end], differences)
                done_count, update_count, work = _lists.rebuild_lists(chunk, *shared, sums, updates, update_count)
                ranges.record_work(done_count, work)
                if start + done_count < end:
                    ranges.requeue_range(start + done_count, end)
                    break
            return ListUpdates(*(array[:update_count] for array in updates))

        updated_chunks = []
        while ranges:
            tasks = [partial(process_ranges, buffers) for buffers in self._thread_buffers[: len(ranges)]]
            for updates in run_in_parallel(tasks):
                updated_chunks.append(new_rows := union_slots(updates.rows[statuses[updates.rows] != _UPDATED]))
                statuses[new_rows] = _UPDATED
                self._require_row_memory(len(new_rows))
                for column in self._columns:
                    column.record_undo(new_rows)
                _lists.apply_list_updates(lists, keys, updates)
        updated_rows = concatenate_arrays(updated_chunks)
        statuses[updated_rows] = statuses[rows] = 0
        ranges.charge_work()
        return updated_rows


def _make_empty_changes(rows: Array) -> RowChanges:
    return RowChanges(rows, np.zeros(len(rows)), CsrRows(np.zeros(len(rows) + 1, np.int64), NO_SLOTS, np.empty(0)))


class _ThreadBuffers:
    """One thread's accumulators and its buffer of list updates, which are reused between calls."""

    _capacity = 0
    _buffers: tuple[Accumulators, ListUpdates]

    def reserve_rows(self, row_count: int) -> tuple[Accumulators, ListUpdates]:
        if row_count >= self._capacity:
            capacity = 2 * row_count + 1
            sums = (np.zeros(capacity, dtype) for dtype in (np.float64, np.float64, np.int32))
            updates = (np.empty(capacity + _UPDATE_BUFFER_SIZE, dtype) for dtype in (np.int32, np.int32, np.float32))
            self._buffers, self._capacity = (Accumulators(*sums), ListUpdates(*updates)), capacity
        return self._buffers
