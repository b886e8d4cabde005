"""Keyed records of a table or a topic. Each version replaces all events of the previous version."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..compute.arrays import NO_SLOTS, Array, compute_row_indices, union_slots
from ..containers.column import Column
from ..containers.ragged_array import RaggedArray
from ..containers.string_interner import StringInterner
from ..containers.strings import STRING, Strings, as_numpy, as_strings, concatenate_strings, pc
from ..containers.tuple_interner import TupleInterner
from ..graph.lww_table import ACTIVE, TOMBSTONE, UNUSED, LwwTable
from ..graph.network import Network
from ..graph.nodes import PerNodeTable
from ..graph.retention import Retention
from ..graph.texts import TextTable
from ..graph.updates import EventKind, Updates
from ..time.duration import MAX_TIME, MIN_TIME
from .partial_versions import find_partial_events, find_unmatched_deletes, resolve_partial_versions
from .tombstones import RecordTombstones

# Below the rank of any event, so that the new version wins even if its timestamp is earlier.
_REPLACED_TS = MIN_TIME - 1


class FileRows(NamedTuple):
    """The record keys in the segment of a file whose events have the rank `arrival`."""

    mapping_name: str
    arrival: int
    keys: Strings


class RecordVersions(LwwTable):
    """Applies batches in which an `EventKind.REPLACE` header precedes the events of one version of a record.

    An edge's identity includes its record. A name, a text or a label may come from several records, so this table
    stores an *assertion* for each: the record, the subject (field and node) and the value. Assertions compete in the
    network as ordinary events. When the current one is withdrawn, the highest-ranked of the others replaces it.
    """

    STORED_NAME = "record_versions"
    STORED_FIELDS = (
        ("claims", "assertions"),
        ("turn", "sequence_number"),
        "subjects",
        "values",
        ("of_record", "slots_by_record"),
        ("of_subject", "slots_by_subject"),
        "version_arrival",
        "tombstones",
    )

    def __init__(self, retention: Retention) -> None:
        super().__init__(retention)
        self.assertions = TupleInterner()
        self.sequence_number = Column(np.int64)
        self.subjects, self.values = StringInterner(), StringInterner()
        self.slots_by_record, self.slots_by_subject = RaggedArray(np.int32), RaggedArray(np.int32)
        self.version_arrival = Column(np.int64)
        self.tombstones: RecordTombstones | None = None
        """Created for the first keyed file, because only a file is read again at an earlier rank."""

    def apply(self, network: Network, events: Updates) -> list[tuple[int, str]]:
        """Like `network.apply`, for `events` that may include complete or partial versions of records."""
        if not (events.kind == EventKind.REPLACE).any():
            return network.apply(events)
        rejections, is_partial = find_unmatched_deletes(network, events), find_partial_events(events)
        if not is_partial.any():
            return sorted(rejections + self._apply_complete_versions(network, events))
        resolved = resolve_partial_versions(network, events, is_partial, self.version_arrival, self.get_assertions)
        applied_rejections = self._apply_complete_versions(network, resolved.events)
        reason_by_row = {int(resolved.source_rows[row]): reason for row, reason in applied_rejections}
        return sorted([*rejections, *resolved.rejections, *reason_by_row.items()])

    def close_window(self, network: Network, event_time: int) -> None:
        """Drop the assertions that have expired at `event_time`, and free unreferenced strings."""
        if len(expired := self.pop_expired(event_time)):
            # Labels do not expire, so the assertion of a current label stays for its record to withdraw.
            current_labels, _ = self._find_current(network, expired)[EventKind.LABEL]
            self.drop_assertions(network, np.setdiff1d(expired, current_labels))
        self.subjects.recycle_slots()
        self.values.recycle_slots()

    def get_assertions(self, records: Array) -> tuple[Array, Updates]:
        """Return the assertions of the record slots `records` in CSR layout: the offsets, and the events."""
        offsets, slots = self.slots_by_record.take(records)
        return offsets, self._decode_assertions(slots)

    def get_asserted_nodes(self, slots: Array) -> Strings:
        """Return the key of the node that each assertion in `slots` is about."""
        return self._get_subject_nodes(self.assertions.take(slots)[1])

    def find_assertions(self, node_keys: Strings, field_names: Strings | None = None) -> Array:
        """Return the slots of the assertions about `node_keys`. Without `field_names`, or with many, a full scan."""
        if field_names is not None and len(field_names) * len(node_keys) < self.subjects.slots.size:
            candidates = [concatenate_strings(f"{name}\n", node_keys) for name in field_names.to_pylist()]
            subjects = self.subjects.find(pa.concat_arrays(candidates))
        else:
            subjects = np.flatnonzero(self.subjects.text.length.to_array())
            subjects = subjects[as_numpy(pc.is_in(self._get_subject_nodes(subjects), node_keys))]
        return union_slots(self.slots_by_subject.take(subjects[subjects >= 0])[1])

    def drop_assertions(self, network: Network, slots: Array) -> None:
        """Remove the assertions in `slots` from this table. The entries of `network` are unchanged."""
        if len(slots):
            self._set_assertion_status(network, slots, UNUSED)
            self.assertions.remove(slots)

    def withdraw_records(self, network: Network, keys: Strings, arrival: int) -> None:
        """Replace each of the records `keys` with an empty version of the rank `arrival`."""
        count, nulls = len(keys), pa.nulls(len(keys), STRING)
        headers = Updates(
            kind=np.full(count, EventKind.REPLACE, np.int8),
            delete=np.zeros(count, bool),
            record=keys,
            **dict.fromkeys(("node", "dst", "tag", "body", "attrs"), nulls),
            weight=np.ones(count),
            ts=np.full(count, MIN_TIME),
            since=np.full(count, MAX_TIME),
            arrival=np.full(count, arrival),
            is_undated=np.ones(count, bool),
        )
        self._apply_complete_versions(network, headers)

    def count_missing(self, network: Network, rows: FileRows) -> int:
        """Count the records and deletes that came from the segment of `rows` and are absent from `rows.keys`."""
        tombstone_count = self.tombstones.count_missing(rows.arrival, rows.keys) if self.tombstones else 0
        return len(self._find_missing(network, rows)) + tombstone_count

    def withdraw_missing(self, network: Network, rows: FileRows) -> None:
        """Undo what `count_missing` counts for `rows`, so that a version of lower rank applies again."""
        if len(records := self._find_missing(network, rows)):
            self.withdraw_records(network, network.edges.records.text.get(records), rows.arrival)
            self.version_arrival.put(records, -1)
        if self.tombstones:
            self.tombstones.remove(rows.arrival)

    def _find_missing(self, network: Network, rows: FileRows) -> Array:
        records = np.flatnonzero(self.version_arrival.to_array() == rows.arrival).astype(np.int32)
        keys = network.edges.records.text.get(records)
        return records[as_numpy(pc.starts_with(keys, f"{rows.mapping_name}:")) & ~as_numpy(pc.is_in(keys, rows.keys))]

    def _apply_complete_versions(self, network: Network, events: Updates) -> list[tuple[int, str]]:
        network.open_window()
        records, event_records, kinds = self._select_newest_versions(network, events)
        rows = np.flatnonzero((event_records >= 0) & (kinds != EventKind.EDGE) & (kinds != EventKind.REJECTED))
        is_unchanged = self._replace_assertions(network, records, event_records[rows], events[rows])
        if is_unchanged.any():
            is_unchanged &= ~_is_node_deleted(network, events, events.node.take(rows))
        kinds[rows[is_unchanged]] = EventKind.REJECTED

        # Old edges are dropped only afterwards, so that an edge in both versions is not reported as a change.
        edges, (_, old) = network.edges, network.edges.slots_by_record.take(records)
        edges.ts.put(old, _REPLACED_TS)
        rejections = network.apply(replace(events, kind=kinds))
        edges.drop(network.nodes, old[(edges.ts.take(old) == _REPLACED_TS) & (edges.status.take(old) == ACTIVE)])
        return rejections

    def _select_newest_versions(self, network: Network, events: Updates) -> tuple[Array, Array, Array]:
        """Return the changed records, each event's record (or -1), and the kinds without headers and older versions."""
        is_header = events.kind == EventKind.REPLACE
        headers, version = np.flatnonzero(is_header), np.cumsum(is_header) - 1
        keys, arrival = events.record.take(headers), events.arrival[headers]
        records, new_rows = network.edges.records.intern(keys)
        network.counters["replaced"] += len(headers) - len(new_rows)
        self.version_arrival.put(records[new_rows], 0)
        newest = _argmax_by_group(records, arrival)
        newest = newest[arrival[newest] >= self.version_arrival.take(records[newest])]
        has_same_key = as_numpy(pc.equal(events.record, keys.take(np.maximum(version, 0))).fill_null(False))
        is_member = has_same_key & (version >= 0)
        if self.tombstones is None and events.is_from_file[headers].any():
            self.tombstones = RecordTombstones()
        if self.tombstones:
            reread = newest[events.is_reread[headers[newest]]]
            if len(reread):
                newest = np.setdiff1d(newest, reread[self.tombstones.is_outranked(keys.take(reread), arrival[reread])])
            deletes = np.flatnonzero(np.bincount(version[is_member & ~is_header], minlength=len(headers)) == 0)
            self.tombstones.add(keys.take(deletes), arrival[deletes])
        self.version_arrival.put(records[newest], arrival[newest])
        is_newest = np.zeros(len(headers), bool)
        is_newest[newest] = True
        kinds = np.where(is_header | (is_member & ~is_newest[version]), np.int8(EventKind.REJECTED), events.kind)
        return records[newest], np.where(is_member, records[version], -1), kinds

    def _replace_assertions(self, network: Network, records: Array, event_records: Array, events: Updates) -> Array:
        """Replace the assertions of `records` with `events`. Return a mask of the events that were already stored."""
        subjects, values = _encode_assertions(events)
        slots = self.assertions.intern(
            event_records, self.subjects.intern(subjects)[0], self.values.intern(values)[0], events.kind
        )
        is_stored, old_ts = self.status.take(slots) == ACTIVE, self.ts.take(slots)
        is_unchanged = is_stored & (events.is_undated == self.is_undated.take(slots))
        # A row of a file always takes its own rank, so that the result does not depend on how files are batched.
        is_unchanged &= (events.is_undated | (old_ts == events.ts)) & ~events.is_from_file
        withdrawn = np.setdiff1d(self.slots_by_record.take(records)[1], slots)
        cleared_subjects = self._retract_current(
            network, union_slots(withdrawn, slots[is_stored & (events.ts < old_ts)])
        )
        self.drop_assertions(network, withdrawn)

        changed = np.flatnonzero(~is_unchanged)
        self.ts.put(slots[changed], _REPLACED_TS)
        won_slots, winners = self.resolve_conflicts(slots[changed], events[changed])
        self.sequence_number.put(won_slots, network.applied_count + changed[winners])
        self._set_assertion_status(network, won_slots[self.status.take(won_slots) == UNUSED], ACTIVE)
        if len(candidates := self.slots_by_subject.take(cleared_subjects)[1]):
            _, subjects, _, kinds = self.assertions.take(candidates)
            identities = subjects.astype(np.int64) * len(EventKind) + kinds
            rank = (column.take(candidates) for column in (self.ts, self.arrival, self.sequence_number))
            network.apply(self._decode_assertions(candidates[_argmax_by_group(identities, *rank)]))
        return is_unchanged

    def _retract_current(self, network: Network, slots: Array) -> Array:
        """Remove from `network` the assertions in `slots` that are current there. Return their subjects."""
        if not len(slots):
            return NO_SLOTS
        current = self._find_current(network, slots)
        for kind, table in _get_asserted_tables(network).items():
            table.drop(network.nodes, union_slots(current[kind][1]))
        return union_slots(*(self.assertions.take(current_slots)[1] for current_slots, _ in current.values()))

    def _find_current(self, network: Network, slots: Array) -> dict[EventKind, tuple[Array, Array]]:
        """Return, by kind, those `slots` whose assertion is current in `network`, and the slots of their entries."""
        events, current = self._decode_assertions(slots), {}
        nodes = network.nodes.ids.find(events.node)
        for kind, table in _get_asserted_tables(network).items():
            rows = np.flatnonzero((events.kind == kind) & (nodes >= 0))
            rows, entries = _match_stored_values(network, kind, events, rows, nodes[rows])
            is_current = (table.status.take(entries) == ACTIVE) & (table.ts.take(entries) == events.ts[rows])
            current[kind] = slots[rows[is_current]], entries[is_current]
        return current

    def _set_assertion_status(self, network: Network, slots: Array, status: int) -> None:
        records, subjects, values, _ = self.assertions.take(slots)
        used_delta, _ = self.set_status(slots, np.full(len(slots), status))
        for interner, strings in (network.edges.records, records), (self.subjects, subjects), (self.values, values):
            interner.add_references(strings, used_delta)
        for lists, rows in (self.slots_by_record, records), (self.slots_by_subject, subjects):
            (lists.append if status == ACTIVE else lists.remove)(rows, slots)

    def _get_subject_nodes(self, subjects: Array) -> Strings:
        return _split_pairs(self.subjects.text.get(subjects))[1]

    def _decode_assertions(self, slots: Array) -> Updates:
        """Invert `_encode_assertions` for the assertions in `slots`."""
        _, subjects, values, kinds = self.assertions.take(slots)
        field, node = _split_pairs(self.subjects.text.get(subjects))
        attrs, body = _split_pairs(self.values.text.get(values))
        count, nulls = len(slots), pa.nulls(len(slots), STRING)
        strings = node, nulls, pc.if_else(kinds == EventKind.LABEL, body, field), nulls, body, attrs
        times = self.ts.take(slots), np.full(count, MAX_TIME), self.arrival.take(slots), self.is_undated.take(slots)
        return Updates(kinds.astype(np.int8), np.zeros(count, bool), *strings, np.ones(count), *times)


def _get_asserted_tables(network: Network) -> dict[EventKind, PerNodeTable | TextTable]:
    return {EventKind.NODE: network.properties, EventKind.TEXT: network.texts, EventKind.LABEL: network.labels}


def _is_node_deleted(network: Network, events: Updates, keys: Strings) -> Array:
    """Return a mask of the node `keys` that were deleted before or among `events`. A record may restore those."""
    is_deleted = as_numpy(pc.is_in(keys, events.node.filter((events.kind == EventKind.NODE) & events.delete)))
    if network.tombstones.status.size:
        is_deleted |= network.tombstones.status.take(np.maximum(network.nodes.ids.find(keys), 0)) == TOMBSTONE
    return is_deleted


def _encode_assertions(events: Updates) -> tuple[Strings, Strings]:
    """Return each event's subject and value. Each is a pair joined by a newline, which fields and attributes lack."""
    is_label = events.kind == EventKind.LABEL
    field = pc.if_else(is_label, pa.scalar("", STRING), events.tag.fill_null(""))
    body = pc.if_else(is_label, events.tag, events.body.fill_null(""))
    return concatenate_strings(field, "\n", events.node), concatenate_strings(events.attrs.fill_null(""), "\n", body)


def _split_pairs(strings: Strings) -> tuple[Strings, Strings]:
    pairs = pc.split_pattern(strings, "\n", max_splits=1)
    return pc.list_element(pairs, 0), pc.list_element(pairs, 1)


def _match_stored_values(
    network: Network, kind: EventKind, events: Updates, rows: Array, nodes: Array
) -> tuple[Array, Array]:
    """Return those `rows` of `events` whose value equals that in `network`, and the slots of the entries there."""
    slots = nodes
    if kind == EventKind.TEXT:
        offsets, fields, contents = network.texts.get_texts(nodes)
        rows, slots = rows[compute_row_indices(offsets)], network.texts.slots_by_node.take(nodes)[1]
        pairs = [(events.tag, fields), (events.body, contents)]
    elif kind == EventKind.NODE:
        pairs = [(events.body, network.properties.name.get(nodes)), (events.attrs, network.properties.attrs.get(nodes))]
    else:
        class_names = as_strings(["", *network.labels.classes.names])
        pairs = [(events.tag, class_names.take(network.labels.class_by_node.take(nodes) + 1))]
    is_equal = np.all([as_numpy(pc.equal(asserted.take(rows), stored)) for asserted, stored in pairs], axis=0)
    return rows[is_equal], slots[is_equal]


def _argmax_by_group(groups: Array, *rank: Array) -> Array:
    """Return the row of the highest `rank` in each of `groups`. Of equal rows, the last wins."""
    order = np.lexsort((*rank[::-1], groups))
    return order[np.append(groups[order[1:]] != groups[order[:-1]], True)]
