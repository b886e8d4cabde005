"""Incrementally maintained path counts for the commuting matrix of one round-trip meta-path."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..common.query_limits import charge_work, get_remaining_work, require_work
from ..compute.arrays import NO_SLOTS, Array, compute_offsets, union_slots
from ..compute.memory import has_memory, require_memory
from ..containers.column import Column
from ..containers.slots import DenseIndex
from ..containers.sparse import CHUNK_ENTRY_COUNT, CsrRows, TwoWayMatrix, split_by_cost
from ..graph.network import Network, NetworkChanges
from ..graph.nodes import WORD
from ..storage.serialization import Stored
from .metapath import MetaPath, Step
from .traversal import get_directed_relation_mask, get_step_neighbours, iter_path_counts

_MAX_CHUNK_ROWS = 4096
# The peak memory and the work per entry of H, from storing it by row and by column to grouping its identical rows.
_NEW_ENTRY_BYTES, _ENTRY_WORK = 110, 250
_DESCRIPTION = "the path counts"


class RowChanges(NamedTuple):
    """The rows of H that changed: their indices, their old squared norms, and the negative deltas of their entries."""

    row_indices: Array
    old_norms: Array
    differences: CsrRows


class CommutingCounts(Stored):
    """The half-path counts H and each row's squared norm. The commuting matrix H H' is never materialized.

    Rows are numbered by `dense_index`, and columns by the middle node's slot. A row that a window's changes affect
    is recomputed from its edges, so rounding errors do not accumulate.
    """

    STORED_NAME = "commuting_counts"
    STORED_FIELDS = (
        ("written", "expression"),
        "weighted",
        "max_degree",
        ("places", "dense_index"),
        "half_counts",
        "norms",
    )

    def __init__(self, path: MetaPath) -> None:
        path.get_half()
        self.expression, self.weighted, self.max_degree = str(path), path.weighted, path.max_degree
        self.dense_index = DenseIndex()
        self.half_counts = TwoWayMatrix()
        self.norms = Column(np.float64)

    @property
    def path(self) -> MetaPath:
        return self._path

    @cached_property
    def _path(self) -> MetaPath:
        return MetaPath.parse(self.expression)._replace(weighted=self.weighted, max_degree=self.max_degree)

    def update(self, network: Network, changes: NetworkChanges | None) -> RowChanges:
        """Recompute the rows that `changes` affects, or all rows if it is `None`. Call `release_empty` afterwards.

        After a `ResourceLimitError` the counts are incomplete, and must be discarded.
        """
        half = self.path.get_half()
        if changes is None:
            affected = network.nodes.find_by_type(half.types[0])
        else:
            affected = _find_affected_nodes(network, changes, half)
        decreases, changed_rows, old_norms = [], [NO_SLOTS], [np.empty(0)]
        for nodes, rows in self._iter_rows_within_limits(network, half, affected):
            lengths = np.diff(rows.offsets)
            mask = (lengths > 0) | (self.dense_index.index_by_node.take(nodes) >= 0)
            rows, indices = rows._replace(offsets=compute_offsets(lengths[mask])), self.dense_index.assign(nodes[mask])
            entries = self.half_counts.replace(indices, rows)
            row_starts = np.flatnonzero(np.diff(entries.rows, prepend=-1))
            deltas = CsrRows(np.append(row_starts, len(entries.rows)), entries.columns, entries.new - entries.old)
            decreases.append(deltas.select_entries(deltas.values < 0))
            changed_rows.append(entries.rows[row_starts])
            old_norms.append(self.norms.take(changed_rows[-1]))
            self.norms.put(indices, rows.compute_squared_norms())
        return RowChanges(np.concatenate(changed_rows), np.concatenate(old_norms), CsrRows.concatenate(decreases))

    def release_empty(self, row_indices: Array) -> None:
        """Free those `row_indices` whose rows have no entries."""
        self.dense_index.release(row_indices[self.norms.take(row_indices) == 0])

    def _iter_rows_within_limits(
        self, network: Network, half: MetaPath, nodes: Array
    ) -> Iterator[tuple[Array, CsrRows]]:
        """Yield chunks of `nodes` with their rows. If a chunk's density predicts an overrun, first count the rest."""
        indices = self.dense_index.index_by_node.take(nodes)
        old_lengths = np.where(indices >= 0, self.half_counts.by_row.length.take(np.maximum(indices, 0)), 0)
        start, is_counted = 0, False
        for rows in _iter_rows(network, half, nodes, old_lengths):
            end = start + rows.row_count
            expected = len(rows.columns) * (len(nodes) - start) // rows.row_count
            if not is_counted and (
                expected * _ENTRY_WORK > get_remaining_work() or not has_memory(expected * _NEW_ENTRY_BYTES)
            ):
                _require_capacity(network, half, nodes[start:], old_lengths[start:])
                is_counted = True
            require_memory((len(rows.columns) + int(old_lengths[start:end].sum())) * _NEW_ENTRY_BYTES, _DESCRIPTION)
            charge_work(len(rows.columns) * _ENTRY_WORK)
            yield nodes[start:end], rows
            start = end


def _require_capacity(network: Network, half: MetaPath, nodes: Array, old_lengths: Array) -> None:
    """Count the entries of the rows of `nodes` without storing them, and fail as soon as they exceed a limit."""
    entry_count, old_entry_count = 0, int(old_lengths.sum())
    for rows in _iter_rows(network, half, nodes, old_lengths):
        entry_count += len(rows.columns)
        require_memory((entry_count - old_entry_count) * _NEW_ENTRY_BYTES, _DESCRIPTION)
        require_work(entry_count * _ENTRY_WORK)


def _iter_rows(network: Network, half: MetaPath, nodes: Array, old_lengths: Array) -> Iterator[CsrRows]:
    """Yield the half-path counts of `nodes` in chunks, whose old and new entries are both bounded."""
    for start, end in pairwise(split_by_cost(np.maximum(old_lengths, CHUNK_ENTRY_COUNT // _MAX_CHUNK_ROWS))):
        if start < end:
            yield from iter_path_counts(network, half, nodes[start:end], ends_in_middle=True)


def _find_affected_nodes(network: Network, changes: NetworkChanges, half: MetaPath) -> Array:
    """Return the start nodes of the half paths that include a changed edge, by traversing backwards from each."""
    crossed = _find_degree_crossings(network, changes, half.max_degree)
    frontier = NO_SLOTS
    for index, step in reversed(list(enumerate(half.steps))):
        is_target = network.nodes.type.take(crossed) == network.nodes.types.find(step.target)
        # A hub's paths count neither before nor after the changes, unless it has just crossed the limit.
        limit = half.max_degree if index else None
        targets = union_slots(frontier, crossed[is_target])
        predecessors = get_step_neighbours(network, step.reversed(), targets, limit).columns
        sources = _find_changed_sources(network, changes, step)
        frontier = union_slots(
            predecessors, sources if limit is None else sources[network.get_degrees(sources) <= limit]
        )
    return frontier


def _find_changed_sources(network: Network, changes: NetworkChanges, step: Step) -> Array:
    if WORD in (step.source, step.target):
        nodes, words = changes.words.rows, changes.words.columns
        sources, targets = (words, nodes) if step.source == WORD else (nodes, words)
    else:
        src, dst, relations, _, _ = changes.edges
        mask = get_directed_relation_mask(network, step)[np.concatenate([2 * relations, 2 * relations + 1])]
        sources, targets = np.concatenate([src, dst])[mask], np.concatenate([dst, src])[mask]
    types, (source_type, target_type) = network.nodes.type, map(network.nodes.types.find, (step.source, step.target))
    return union_slots(sources[(types.take(sources) == source_type) & (types.take(targets) == target_type)])


def _find_degree_crossings(network: Network, changes: NetworkChanges, max_degree: int | None) -> Array:
    if max_degree is None:
        return NO_SLOTS
    nodes = union_slots(changes.edges.src, changes.edges.dst, changes.words.columns)
    return nodes[(network.get_degrees(nodes) > max_degree) != (changes.before.get_degrees(nodes) > max_degree)]
