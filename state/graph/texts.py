"""The text of each node's fields."""

import numpy as np

from ..compute.arrays import Array, compute_row_indices
from ..containers.ragged_array import RaggedArray
from ..containers.string_interner import StringInterner
from ..containers.strings import StringColumn, Strings
from ..containers.tuple_interner import TupleInterner
from .lww_table import ACTIVE, UNUSED, LwwTable, get_new_status
from .nodes import DirtyNodeTracker, NodeTable
from .retention import Retention
from .updates import Updates


class TextTable(LwwTable, DirtyNodeTracker):
    """Texts by their `identities`: the slots of the node and of the field name."""

    STORED_NAME = "texts"
    STORED_FIELDS = ("fields", "identities", "content", ("of_node", "slots_by_node"))

    def __init__(self, retention: Retention) -> None:
        super().__init__(retention)
        self.fields = StringInterner()
        self.identities = TupleInterner()
        self.content = StringColumn()
        self.slots_by_node = RaggedArray(np.int32)

    def get_texts(self, nodes: Array) -> tuple[Array, Strings, Strings]:
        """Return the texts of `nodes` in CSR layout: the offsets, the field names and the contents."""
        offsets, slots = self.slots_by_node.take(nodes)
        return offsets, self.fields.text.get(self.identities.take(slots)[1]), self.content.get(slots)

    def apply(self, nodes: NodeTable, node_slots: Array, events: Updates) -> None:
        """Apply the text `events` to their `node_slots`, and update the reference counts in `nodes`."""
        slots = self.identities.intern(node_slots, self.fields.intern(events.tag)[0])
        slots, winners = self.resolve_conflicts(slots, events)
        status = get_new_status(events, winners)
        self._reset_entries(nodes, slots, status)
        self.content.set(slots[status == ACTIVE], events.body.take(winners[status == ACTIVE]))

    def drop(self, nodes: NodeTable, slots: Array) -> None:
        """Remove the texts in `slots` without leaving tombstones."""
        self._reset_entries(nodes, slots, np.full(len(slots), UNUSED))
        self.identities.remove(slots)

    def drop_outranked(self, nodes: NodeTable, deleted_nodes: Array, ts: Array, arrival: Array) -> None:
        """Drop the texts of `deleted_nodes` that rank below each node's delete, whose rank is (`ts`, `arrival`)."""
        offsets, slots = self.slots_by_node.take(deleted_nodes)
        rows = compute_row_indices(offsets)
        self.drop(nodes, slots[self.is_outranked(slots, ts[rows], arrival[rows])])

    def _reset_entries(self, nodes: NodeTable, slots: Array, status: Array) -> None:
        node_slots, fields, _, _ = self.identities.take(slots)
        used_delta, active_delta = self.set_status(slots, status)
        nodes.add_references(node_slots, used_delta, active_delta)
        self.fields.add_references(fields, used_delta)
        self.slots_by_node.remove(node_slots[active_delta < 0], slots[active_delta < 0])
        self.slots_by_node.append(node_slots[active_delta > 0], slots[active_delta > 0])
        self.content.clear(slots)
        self._dirty_nodes.append(node_slots)
