"""Typed edges, and the adjacency lists of both of their endpoints."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..compute.arrays import Array, compute_row_indices, concatenate_arrays, factorize_slots, union_slots
from ..compute.jit import kernel
from ..containers.column import LazyColumn
from ..containers.ragged_array import CompactRaggedArray, RaggedArray
from ..containers.string_interner import StringInterner
from ..containers.strings import Strings, as_numpy, encode_dictionary
from ..containers.tuple_interner import TupleInterner
from ..containers.vocabulary import Vocabulary
from ..time.duration import MAX_TIME, MIN_TIME
from .lww_table import ACTIVE, TOMBSTONE, UNUSED, LwwTable, Tombstones, get_new_status
from .nodes import NodeTable
from .retention import Lifetime, Retention
from .updates import Updates

MAX_RELATIONS = 1024
OUTGOING, INCOMING = 0, 1
NO_TYPE, SEVERAL_TYPES = -1, -2


class EdgeChanges(NamedTuple):
    """The `old` and `new` weights of changed edges. Zero means absent. An edge may occur several times."""

    src: Array
    dst: Array
    relation: Array
    old: Array
    new: Array


class _EdgeEventTimes(NamedTuple):
    ts: Array
    since: Array
    is_delete: Array


class EdgeTable(LwwTable):
    """Edges by their `identities`: source, destination, relation, and record slot + 1 (0 for none).

    `adjacency` has a row per node and an entry per endpoint of an active edge, in three pools: the half-edge
    (2 * edge slot + direction), the neighbour, and the directed relation (2 * relation + direction). The direction
    is `OUTGOING` at the source and `INCOMING` at the destination.
    """

    STORED_NAME = "edges"
    STORED_FIELDS = (
        "relations",
        "identities",
        "weight",
        "age",
        ("links", "adjacency"),
        "neighbour_type",
        "count_by_relation",
        "records",
        ("of_record", "slots_by_record"),
        ("record_deletions", "record_tombstones"),
    )

    def __init__(self, retention: Retention) -> None:
        super().__init__(retention)
        self.relations = Vocabulary(MAX_RELATIONS)
        self.identities = TupleInterner()
        self.weight = LazyColumn(np.float64, fill=1)
        self.age = LazyColumn(np.int64)
        """`ts` minus `since`, for an active edge."""
        self.adjacency = CompactRaggedArray(np.int32, np.int32, np.uint8)
        self.neighbour_type = np.full(2 * MAX_RELATIONS, NO_TYPE, np.int16)
        """By directed relation, the only type that it has led to, so that a traversal need not check each neighbour."""
        self.count_by_relation = np.zeros(MAX_RELATIONS, np.int64)
        self.records = StringInterner()
        self.slots_by_record = RaggedArray(np.int32)
        self.record_tombstones = Tombstones(retention)

    def get_since(self, slots: Array) -> Array:
        """Return the earliest time from which each edge in `slots` is known to have existed without interruption."""
        return self.ts.take(slots) - self.age.take(slots)

    def get_relation_counts(self) -> dict[str, int]:
        """Return the number of active edges by relation name, omitting empty relations."""
        counts = zip(self.relations.names, self.count_by_relation.tolist(), strict=False)
        return {name: count for name, count in counts if count}

    def set_retention(self, retention: Retention) -> None:
        super().set_retention(retention)
        self.record_tombstones.set_retention(retention)

    def get_lifetimes(self, slots: Array) -> list[tuple[Array | slice, Lifetime]]:
        lifetimes = super().get_lifetimes(slots)
        for name in self.retention.relations:
            mask = self.identities.take(slots)[2] == self.relations.find(name)
            lifetimes.append((mask, self.retention.get_lifetime(name)))
        return lifetimes

    def intern_records(self, records: Strings) -> Array:
        """Return a slot for each of the keys `records`, or -1 for a null."""
        slots = np.full(len(records), -1, np.int32)
        if records.null_count < len(records):
            slots[as_numpy(records.is_valid())] = self.records.intern(records.drop_null())[0]
        return slots

    def admit_relations(self, nodes: NodeTable, events: Updates, counts_before: Array) -> Array:
        """Return the relation code of each of `events`, or -1 past `MAX_RELATIONS`.

        At that limit, upserts reuse the codes of relations that have no edge, either currently or in `counts_before`.
        """
        names, codes = encode_dictionary(events.tag)
        if not self.relations.has_capacity(names):
            upserted, _ = encode_dictionary(events.tag.filter(~events.delete))
            if not self.relations.has_capacity(upserted):
                is_used = np.append(self.count_by_relation + counts_before > 0, True)
                is_used[[self.relations.find(name) for name in upserted]] = True
                self._release_relations(nodes, np.flatnonzero(~is_used[: len(self.relations.names)]))
            self.relations.add_names(upserted)
        return self.relations.add_names(names)[codes]

    def apply(self, nodes: NodeTable, identity: tuple[Array, ...], events: Updates) -> None:
        """Apply the edge `events`. `identity` has each one's source, destination, relation and record slot."""
        src, dst, relations, records = identity
        if 2 * len(self.relations.names) > 256:
            self.adjacency.pools[2].widen(np.int16)
        event_slots, groups = factorize_slots(self.identities.intern(src, dst, relations, records + 1))
        since = self._compute_new_since(event_slots, groups, events)
        slots, winners = self.resolve_grouped_conflicts(event_slots, groups, events)
        self.age.put(event_slots, np.where(since == MAX_TIME, 0, self.ts.take(event_slots) - since))
        weights = np.where(events.delete[winners], 0.0, events.weight[winners])
        self._write_edges(nodes, slots, get_new_status(events, winners), weights)

    def drop(self, nodes: NodeTable, slots: Array) -> None:
        """Remove the edges in `slots` without leaving tombstones."""
        self._write_edges(nodes, slots, np.full(len(slots), UNUSED), np.zeros(len(slots)))
        self.identities.remove(slots)

    def drop_outranked(self, nodes: NodeTable, deleted_nodes: Array, ts: Array, arrival: Array) -> None:
        """Drop the edges of `deleted_nodes` that rank below each node's delete, whose rank is (`ts`, `arrival`)."""
        offsets, half_edges, _, _ = self.adjacency.take(deleted_nodes)
        self._drop_outranked_slots(nodes, offsets, half_edges >> 1, ts, arrival)

    def delete_records(self, nodes: NodeTable, events: Updates, sequence_numbers: Array) -> None:
        """Apply the record deletes `events`: store their tombstones, and drop the edges that they outrank."""
        records = self.intern_records(events.record)
        records, winners, used_delta = self.record_tombstones.add_deletes(records, events, sequence_numbers)
        self.records.add_references(records, used_delta)
        offsets, slots = self.slots_by_record.take(records)
        self._drop_outranked_slots(nodes, offsets, slots, events.ts[winners], events.arrival[winners])

    def purge_record_tombstones(self, event_time: int) -> None:
        """Remove the tombstones of records that have expired at `event_time`."""
        if len(records := self.record_tombstones.pop_expired(event_time)):
            self.records.add_references(records, self.record_tombstones.clear_status(records)[0])

    def pop_changes(self) -> EdgeChanges:
        """Return the changes since the last call."""
        dtypes = np.int32, np.int32, np.int32, np.float64, np.float64
        fields = [concatenate_arrays([chunk[i] for chunk in self._changes], dtype) for i, dtype in enumerate(dtypes)]
        self._changes.clear()
        return EdgeChanges(*fields)

    @cached_property
    def _changes(self) -> list[EdgeChanges]:
        return []

    def _release_relations(self, nodes: NodeTable, relations: Array) -> None:
        if len(relations):
            tombstones = np.flatnonzero(self.status.to_array() == TOMBSTONE).astype(np.int32)
            self.drop(nodes, tombstones[np.isin(self.identities.take(tombstones)[2], relations)])
            self.neighbour_type[2 * relations] = self.neighbour_type[2 * relations + 1] = NO_TYPE
            self.relations.release(relations)

    def _update_neighbour_types(self, directed_relations: Array, types: Array) -> None:
        stored = self.neighbour_type
        if len(mismatches := np.flatnonzero(stored[directed_relations] != types)):
            directed_relations, types = directed_relations[mismatches], types[mismatches]
            stored[directed_relations] = np.where(stored[directed_relations] == NO_TYPE, types, SEVERAL_TYPES)
            stored[directed_relations[stored[directed_relations] != types]] = SEVERAL_TYPES

    def _drop_outranked_slots(self, nodes: NodeTable, offsets: Array, slots: Array, ts: Array, arrival: Array) -> None:
        rows = compute_row_indices(offsets)
        self.drop(nodes, union_slots(slots[self.is_outranked(slots, ts[rows], arrival[rows])]))

    def _compute_new_since(self, slots: Array, groups: Array, events: Updates) -> Array:
        status = self.status.take(slots)
        ts = np.where(status == UNUSED, MIN_TIME, self.ts.take(slots))
        # An edge of a record's replaced version ranks below all times, and has no history to keep.
        since = np.where((status == ACTIVE) & (ts >= MIN_TIME), ts - self.age.take(slots), MAX_TIME)
        _update_since(groups, _EdgeEventTimes(events.ts, np.minimum(events.ts, events.since), events.delete), ts, since)
        return since

    def _write_edges(self, nodes: NodeTable, slots: Array, status: Array, weights: Array) -> None:
        src, dst, relations, records = self.identities.take(slots)
        used_delta, active_delta = self.set_status(slots, status)
        nodes.add_references(np.concatenate([src, dst]), np.tile(used_delta, 2), np.tile(active_delta, 2))
        np.add.at(self.count_by_relation, relations, active_delta.astype(np.int64))

        def make_adjacency_entries(rows: Array) -> tuple[Array, ...]:
            half_edges, directed = 2 * slots[rows], 2 * relations[rows]
            pairs = (
                (src[rows], dst[rows]),
                (half_edges, half_edges + 1),
                (dst[rows], src[rows]),
                (directed, directed + 1),
            )
            return tuple(np.concatenate(pair) for pair in pairs)

        self.adjacency.remove(*make_adjacency_entries(np.flatnonzero(active_delta < 0))[:2])
        self.adjacency.append(*(entries := make_adjacency_entries(np.flatnonzero(active_delta > 0))))
        self._update_neighbour_types(entries[3], nodes.type.take(entries[2]))
        if (has_record := records > 0).any():
            self.records.add_references(records[has_record] - 1, used_delta[has_record])
            removed, added = has_record & (active_delta < 0), has_record & (active_delta > 0)
            self.slots_by_record.remove(records[removed] - 1, slots[removed])
            self.slots_by_record.append(records[added] - 1, slots[added])

        old_weights = self.weight.take(slots) * ((status == ACTIVE) - active_delta)
        self.weight.put(slots, np.where(status == ACTIVE, weights, 1))
        changed = np.flatnonzero(old_weights != weights)
        self._changes.append(EdgeChanges(*(array[changed] for array in (src, dst, relations, old_weights, weights))))


@kernel
def _update_since(groups: Array, events: _EdgeEventTimes, best_ts: Array, since: Array) -> None:
    """Update each edge's `since` for its `events` in order. It is `MAX_TIME` while the edge is inactive."""
    ts, event_since, is_delete = events
    for row in range(len(groups)):
        edge = groups[row]
        is_winner = ts[row] >= best_ts[edge]
        best_ts[edge] = max(best_ts[edge], ts[row])
        if not is_delete[row]:
            if is_winner or since[edge] != MAX_TIME:
                since[edge] = min(since[edge], event_since[row])
        elif is_winner:
            since[edge] = MAX_TIME
        elif since[edge] <= ts[row] and since[edge] != MAX_TIME:
            # A late delete shows that the edge did not exist throughout.
            since[edge] = best_ts[edge]
