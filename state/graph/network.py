"""The current network, and the changes that each window makes to it."""

from dataclasses import dataclass

import numpy as np

from ..compute.arrays import NO_SLOTS, Array, union_slots
from ..containers.ragged_array import RaggedArray
from ..containers.sparse import EntryChanges
from ..containers.strings import Strings
from ..storage.serialization import Stored
from ..text.tokenizer import Tokenizer
from .edges import MAX_RELATIONS, EdgeChanges, EdgeTable
from .erasures import ErasedNodeSet
from .inverted_index import InvertedIndex
from .keywords import KeywordCounts
from .labels import MAX_CLASSES, LabelTable
from .lww_table import ACTIVE, UNUSED, NodeTombstones
from .nodes import MAX_TYPES, WORD, WORD_TYPE, NodeProperties, NodeTable
from .retention import Retention
from .texts import TextTable
from .updates import EventKind, Updates

COUNTERS = "expired", "superseded", "replaced", "erased"
"""Expired entries, events that lost a conflict, replaced keyed records, and events about an erased node."""

_TOO_MANY_TYPES = f"the network already has {MAX_TYPES} node types, which is the limit"
_TOO_MANY_RELATIONS = f"the network already has {MAX_RELATIONS:,} relations, which is the limit"
_TOO_MANY_CLASSES = f"this node's type already has {MAX_CLASSES:,} classes, which is the limit"


@dataclass(frozen=True)
class NetworkChanges:
    """The changes of a window, or of a part of one. The slots of removed nodes still have their keys and types."""

    before: Network
    """A view of the network before these changes."""
    added: Array
    removed: Array
    """The added and the removed nodes, including words."""
    edges: EdgeChanges
    words: EntryChanges
    """Counts by (node, word)."""
    relabelled: Array
    """The nodes whose observed label was added, removed or changed."""
    changed_properties: Array
    """The nodes whose name or attributes may have changed."""


class _PendingEvents:
    """The working state of one `Network.apply`. A step sets `kinds` to `REJECTED` to hide events from later steps."""

    def __init__(self, events: Updates, first_sequence_number: int) -> None:
        self.events, self.kinds = events, events.kind.copy()
        self.sequence_numbers = first_sequence_number + np.arange(len(events))
        self.node_slots, self.dst_slots, self.record_slots = np.zeros((3, len(events)), np.int32)
        self.rejections: list[tuple[int, str]] = []

    def find_rows(self, kind: EventKind) -> Array:
        return np.flatnonzero(self.kinds == kind)

    def take_events(self, rows: Array) -> Updates:
        return self.events if len(rows) == len(self.events) else self.events[rows]

    def take_strings(self, column: Strings, rows: Array) -> Strings:
        return column if len(rows) == len(self.events) else column.take(rows)

    def reject_rows(self, rows: Array, reason: str) -> None:
        self.rejections.extend((row, reason) for row in rows.tolist())
        self.kinds[rows] = EventKind.REJECTED


class Network(Stored):
    """Typed nodes, typed edges, texts and labels.

    The writer calls `apply` any number of times, then `close_window`, and `recycle_slots` once nothing needs the keys
    of removed nodes. Readers use a `freeze()` taken after that.
    """

    STORED_NAME = "network"
    STORED_FIELDS = (
        "nodes",
        ("descriptions", "properties"),
        "edges",
        "texts",
        "labels",
        ("deletions", "tombstones"),
        "words",
        "keywords",
        ("applied", "applied_count"),
        "counters",
        "erasures",
    )

    _before: Network | None = None

    def __init__(self, retention: Retention | None = None, tokenizer: Tokenizer | None = None) -> None:
        retention = retention or Retention()
        self.nodes = NodeTable()
        self.properties = NodeProperties(retention)
        self.edges = EdgeTable(retention)
        self.texts = TextTable(retention)
        self.labels = LabelTable(retention)
        self.tombstones = NodeTombstones(retention)
        self.words = InvertedIndex(tokenizer or Tokenizer())
        self.keywords: dict[str, KeywordCounts] = {}
        self.applied_count = 0
        self.counters = dict.fromkeys(COUNTERS, 0)
        self.erasures = ErasedNodeSet()

    def get_degrees(self, nodes: Array) -> Array:
        """Return the number of edges of each of `nodes`; for a word, the number of nodes that contain it."""
        is_word = self.nodes.type.take(nodes) == WORD_TYPE
        return np.where(is_word, self.words.by_word.length.take(nodes), self.edges.adjacency.length.take(nodes))

    def get_adjacency(self, node_type: str) -> RaggedArray:
        """Return the lists whose lengths are the degrees of the nodes of `node_type`."""
        return self.words.by_word if node_type == WORD else self.edges.adjacency

    def configure(self, retention: Retention, tokenizer: Tokenizer) -> None:
        """Set `retention` and `tokenizer`, which take effect when the window closes."""
        self.open_window()
        if retention != self.edges.retention:
            for table in *self._get_expirable_tables(), self.labels, self.tombstones:
                table.set_retention(retention)
        self.words.tokenizer = tokenizer

    def open_window(self) -> Network:
        """Return a view of the network before the uncollected changes, freezing it if there is none yet."""
        self._before = self._before or self.freeze()
        return self._before

    def apply(self, events: Updates) -> list[tuple[int, str]]:
        """Apply `events`. Return the row and the reason of each event that was rejected for exceeding a limit."""
        self.open_window()
        pending = _PendingEvents(events, self.applied_count)
        self.applied_count += len(events)
        rows = np.flatnonzero(pending.kinds < EventKind.RECORD)
        pending.node_slots[rows] = self.nodes.intern(pending.take_strings(events.node, rows))
        # Cascading deletes go first, so that the other events are checked against their tombstones.
        self._apply_cascading_deletes(pending)
        self._intern_edge_keys(pending)
        self._skip_covered_events(pending)
        self._admit_node_types(pending)
        for kind, table in (EventKind.NODE, self.properties), (EventKind.TEXT, self.texts):
            if len(rows := pending.find_rows(kind)):
                table.apply(self.nodes, pending.node_slots[rows], pending.take_events(rows))
        self._apply_labels(pending)
        self._apply_edges(pending)
        for table in *self._get_expirable_tables(), self.labels, self.tombstones, self.edges.record_tombstones:
            self.counters["superseded"] += table.pop_superseded_count()
        return sorted(pending.rejections)

    def erase_nodes(self, nodes: Array) -> None:
        """Drop every entry and tombstone that references `nodes`, so that `recycle_slots` frees their ids."""
        self.open_window()
        for table in self.properties, self.labels:
            table.drop(self.nodes, nodes[table.status.take(nodes) != UNUSED])
        self.edges.drop(self.nodes, self.edges.identities.find_rows(nodes, 2))
        self.texts.drop(self.nodes, self.texts.identities.find_rows(nodes, 1))
        self.nodes.add_references(nodes, *self.tombstones.clear_status(nodes))

    def drop_labels(self, nodes: Array) -> None:
        """Remove the labels of `nodes` without leaving tombstones."""
        self.open_window()
        self.labels.drop(self.nodes, nodes)

    def count_expirable(self) -> int:
        """Return the number of active node properties, edges and texts."""
        return sum(table.active_count for table in self._get_expirable_tables())

    def may_expire_half(self, event_time: int) -> bool:
        """Return whether over half of `count_expirable` may expire by `event_time`. False positives are possible."""
        return 2 * sum(table.count_due(event_time) for table in self._get_expirable_tables()) > self.count_expirable()

    def list_deadlines(self, event_time: int) -> Array:
        """Return deadlines of active entries, including all that expire by `event_time`."""
        return np.concatenate([table.list_deadlines(event_time) for table in self._get_expirable_tables()])

    def count_expired_under(self, retention: Retention, event_time: int) -> dict[str, tuple[int, int]]:
        """Return, by kind, how many entries `retention` would expire at `event_time`, and how many are active."""
        tables = zip(("node events", "edges", "texts"), self._get_expirable_tables(), strict=True)
        return {kind: (table.count_expired_under(retention, event_time), table.active_count) for kind, table in tables}

    def count_entries(self) -> dict[str, int]:
        """Return the numbers of `nodes`, `edges`, `texts` and `labels`."""
        tables = {"edges": self.edges, "texts": self.texts, "labels": self.labels}
        node_count = sum(self.nodes.get_type_counts().values())
        return {"nodes": node_count} | {name: table.active_count for name, table in tables.items()}

    def close_window(self, event_time: int) -> NetworkChanges:
        """Remove the entries that have expired at `event_time`, and return `collect_changes()`."""
        self.open_window()
        self._drop_expired(event_time)
        return self.collect_changes()

    def collect_changes(self) -> NetworkChanges:
        """Update the inverted index and the keywords. Return the changes since the last call."""
        before, self._before = self.open_window(), None
        text_nodes = self.texts.pop_dirty_nodes()
        if self.words.tokenizer != before.words.tokenizer:
            text_nodes = union_slots(text_nodes, np.flatnonzero(self.texts.slots_by_node.length.to_array()))
        words = self.words.update(self.nodes, self.texts, text_nodes)
        labelled = self.labels.pop_dirty_nodes()
        relabelled = labelled[self.labels.class_by_node.take(labelled) != before.labels.class_by_node.take(labelled)]
        self._update_keywords(before, union_slots(relabelled, words.rows))
        added, removed = self.nodes.close_window(before.nodes)
        edges, changed_properties = self.edges.pop_changes(), self.properties.pop_dirty_nodes()
        return NetworkChanges(before, added, removed, edges, words, relabelled, changed_properties)

    def recycle_slots(self) -> None:
        """Free the slots of unreferenced nodes, words, records and fields, and the names of unused classes."""
        for interner in self.nodes.ids, self.edges.records, self.texts.fields:
            interner.recycle_slots()
        self.labels.recycle_classes()

    def as_changes(self) -> NetworkChanges:
        """Return the entire network as changes to an empty one, to initialize a classifier or a live path."""
        slots = self.edges.find_active_slots()
        src, dst, relations, _ = self.edges.identities.take(slots)
        edges = EdgeChanges(src, dst, relations, np.zeros(len(slots)), self.edges.weight.take(slots))
        nodes = np.flatnonzero(self.nodes.active_references.to_array()).astype(np.int32)
        offsets, columns, counts = self.words.by_node.get_rows(nodes)
        words = EntryChanges(np.repeat(nodes, np.diff(offsets)), columns, np.zeros(len(counts)), counts)
        labelled, with_properties = self.labels.find_active_slots(), self.properties.find_active_slots()
        return NetworkChanges(Network().freeze(), nodes, NO_SLOTS, edges, words, labelled, with_properties)

    def _apply_cascading_deletes(self, pending: _PendingEvents) -> None:
        is_node_delete = (pending.kinds == EventKind.NODE) & pending.events.delete
        if len(rows := np.flatnonzero(is_node_delete)):
            self._delete_nodes(pending.node_slots[rows], pending.take_events(rows), pending.sequence_numbers[rows])
        if len(rows := pending.find_rows(EventKind.RECORD)):
            self.edges.delete_records(self.nodes, pending.take_events(rows), pending.sequence_numbers[rows])
        pending.kinds[is_node_delete | (pending.kinds >= EventKind.RECORD)] = EventKind.REJECTED

    def _delete_nodes(self, nodes: Array, events: Updates, sequence_numbers: Array) -> None:
        nodes, winners, used_delta = self.tombstones.add_deletes(nodes, events, sequence_numbers)
        self.nodes.ids.add_references(nodes, used_delta)
        rank = events.ts[winners], events.arrival[winners]
        for table in self.properties, self.labels:
            table.drop(self.nodes, nodes[table.is_outranked(nodes, *rank)])
        for table in self.edges, self.texts:
            table.drop_outranked(self.nodes, nodes, *rank)
        # A node that still exists has entries that outrank its delete.
        self.counters["superseded"] += int(np.count_nonzero(self.nodes.exists(nodes)))

    def _intern_edge_keys(self, pending: _PendingEvents) -> None:
        if len(rows := pending.find_rows(EventKind.EDGE)):
            pending.dst_slots[rows] = self.nodes.intern(pending.take_strings(pending.events.dst, rows))
            pending.record_slots[rows] = self.edges.intern_records(pending.take_strings(pending.events.record, rows))

    def _skip_covered_events(self, pending: _PendingEvents) -> None:
        is_edge = pending.kinds == EventKind.EDGE
        for tombstones, slots, has_slot in (
            (self.tombstones, pending.node_slots, True),
            (self.tombstones, pending.dst_slots, is_edge),
            (self.edges.record_tombstones, pending.record_slots, is_edge & (pending.record_slots >= 0)),
        ):
            if tombstones.status.size:
                rows = np.flatnonzero(has_slot & (pending.kinds != EventKind.REJECTED))
                covered_rows = tombstones.select_covered(rows, slots[rows], pending.events, pending.sequence_numbers)
                pending.kinds[covered_rows] = EventKind.REJECTED

    def _admit_node_types(self, pending: _PendingEvents) -> None:
        is_upsert = (pending.kinds != EventKind.REJECTED) & ~pending.events.delete
        rows, edge_rows = np.flatnonzero(is_upsert), np.flatnonzero(is_upsert & (pending.kinds == EventKind.EDGE))
        is_admitted = self.nodes.admit_types(np.concatenate([pending.node_slots[rows], pending.dst_slots[edge_rows]]))
        if not is_admitted.all():
            pending.reject_rows(np.unique(np.concatenate([rows, edge_rows])[~is_admitted]), _TOO_MANY_TYPES)

    def _apply_labels(self, pending: _PendingEvents) -> None:
        if not len(rows := pending.find_rows(EventKind.LABEL)):
            return
        events = pending.take_events(rows)
        if not (is_admitted := self.labels.admit_labels(self.nodes, pending.node_slots[rows], events)).all():
            pending.reject_rows(rows[~is_admitted], _TOO_MANY_CLASSES)
            events = pending.take_events(rows := rows[is_admitted])
        self.labels.apply(self.nodes, pending.node_slots[rows], events)

    def _apply_edges(self, pending: _PendingEvents) -> None:
        if not len(rows := pending.find_rows(EventKind.EDGE)):
            return
        events = pending.take_events(rows)
        relations = self.edges.admit_relations(self.nodes, events, self.open_window().edges.count_by_relation)
        if not (is_admitted := relations >= 0).all():
            pending.reject_rows(rows[~is_admitted], _TOO_MANY_RELATIONS)
            events, relations = pending.take_events(rows := rows[is_admitted]), relations[is_admitted]
        identity = pending.node_slots[rows], pending.dst_slots[rows], relations, pending.record_slots[rows]
        self.edges.apply(self.nodes, identity, events)

    def _get_expirable_tables(self) -> tuple[NodeProperties, EdgeTable, TextTable]:
        return self.properties, self.edges, self.texts

    def _drop_expired(self, event_time: int) -> None:
        for table in *self._get_expirable_tables(), self.labels:
            if len(slots := table.pop_expired(event_time)):
                self.counters["expired"] += int(np.count_nonzero(table.status.take(slots) == ACTIVE))
                table.drop(self.nodes, slots)
        if len(slots := self.tombstones.pop_expired(event_time)):
            self.nodes.add_references(slots, *self.tombstones.clear_status(slots))
        self.edges.purge_record_tombstones(event_time)

    def _update_keywords(self, before: Network, nodes: Array) -> None:
        nodes = nodes[(self.labels.class_by_node.take(nodes) >= 0) | (before.labels.class_by_node.take(nodes) >= 0)]
        types = self.nodes.type.take(nodes)
        for type_code in np.unique(types).tolist():
            changed = nodes[types == type_code]
            keywords = self.keywords.setdefault(self.nodes.types.names[type_code], KeywordCounts())
            keywords.update(self.nodes, before.words, self.words, changed, self.labels.class_by_node.take(changed))
