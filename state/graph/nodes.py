"""Node ids, types, names and attributes."""

from functools import cached_property

import numpy as np

from ..compute.arrays import Array, union_slots
from ..containers.column import Column
from ..containers.string_interner import StringInterner
from ..containers.strings import StringColumn, Strings, as_strings, encode_node_types
from ..containers.vocabulary import Vocabulary
from ..storage.serialization import Stored
from .lww_table import ACTIVE, LwwTable, get_new_status
from .retention import Retention
from .updates import Updates

MAX_TYPES = 256
WORD = "word"
WORD_TYPE = 0


class DirtyNodeTracker:
    """A mixin that collects the nodes that were modified in the open window."""

    def pop_dirty_nodes(self) -> Array:
        """Return the distinct nodes that were modified since the last call."""
        slots = union_slots(*self._dirty_nodes)
        self._dirty_nodes.clear()
        return slots

    @cached_property
    def _dirty_nodes(self) -> list[Array]:
        return []


class NodeTable(Stored, DirtyNodeTracker):
    """A slot for every referenced `type:id` key. Words are nodes too, of the built-in type `word`.

    A node exists while an active entry references it. It keeps its slot while any entry or tombstone does.
    """

    STORED_NAME = "nodes"
    STORED_FIELDS = ("ids", "types", "type", ("support", "active_references"), "count_by_type")

    def __init__(self) -> None:
        self.ids = StringInterner()
        self.types = Vocabulary(MAX_TYPES + 1, (WORD,))
        self.type = Column(np.int16)
        self.active_references = Column(np.int32)
        self.count_by_type = np.zeros(MAX_TYPES + 1, np.int64)

    @property
    def size(self) -> int:
        """The exclusive upper bound of all slots."""
        return self.ids.slots.size

    def get_keys(self, slots: Array) -> Strings:
        """Return the `type:id` key of each of `slots`."""
        return self.ids.text.get(slots)

    def exists(self, slots: Array) -> Array:
        """Return a mask of the `slots` whose node exists."""
        return self.active_references.take(slots) > 0

    def find(self, keys: list[str] | Strings) -> Array:
        """Return the slot of each of the `type:id` `keys`, or -1 if no such node exists."""
        slots = self.ids.find(as_strings(keys))
        return np.where(self.exists(np.maximum(slots, 0)), slots, np.int32(-1))

    def find_by_type(self, name: str) -> Array:
        """Return all nodes of the type `name`. A full scan, too slow to run in every window."""
        slots = np.flatnonzero(self.type.to_array() == self.types.find(name)).astype(np.int32)
        return slots[self.exists(slots)]

    def get_type_counts(self) -> dict[str, int]:
        """Return the number of nodes by type name, omitting words and empty types."""
        counts = zip(self.types.names, self.count_by_type.tolist(), strict=False)
        return {name: count for name, count in counts if count and name != WORD}

    def intern(self, keys: Strings) -> Array:
        """Return a slot for each of `keys`. A node of an unknown type has the type -1 until `admit_types`."""
        slots, new_rows = self.ids.intern(keys)
        if len(new_rows):
            names, codes = encode_node_types(keys.take(new_rows))
            self.type.put(slots[new_rows], np.array([self.types.find(name) for name in names])[codes])
            self.active_references.grow(self.size)
        return slots

    def admit_types(self, slots: Array) -> Array:
        """Register the types of `slots`, which are about to exist. Return a mask of those within `MAX_TYPES`."""
        untyped = slots[self.type.take(slots) < 0]
        if not len(untyped):
            return np.ones(len(slots), bool)
        names, codes = encode_node_types(self.get_keys(untyped))
        if not self.types.has_capacity(names):
            self._release_unused_types(slots)
        self.type.put(untyped, self.types.add_names(names)[codes])
        return self.type.take(slots) >= 0

    def add_references(self, slots: Array, used_delta: Array, active_delta: Array) -> None:
        """Update the reference counts of `slots` by the two deltas that `LwwTable.set_status` returns."""
        self.ids.add_references(slots, used_delta)
        self.active_references.add(slots, active_delta)
        self._dirty_nodes.append(union_slots(slots[active_delta != 0]))

    def close_window(self, before: NodeTable) -> tuple[Array, Array]:
        """Update `count_by_type`. Return the nodes that were added and those that were removed since `before`."""
        slots = self.pop_dirty_nodes()
        existed, exists = before.exists(slots), self.exists(slots)
        added, removed = slots[exists & ~existed], slots[existed & ~exists]
        np.add.at(self.count_by_type, self.type.take(added), 1)
        np.add.at(self.count_by_type, self.type.take(removed), -1)
        return added, removed

    def _release_unused_types(self, new_slots: Array) -> None:
        types, is_used = self.type.to_array(), np.append(self.count_by_type > 0, False)
        is_used[types[self.active_references.to_array() > 0]] = True
        is_used[types[new_slots]] = is_used[[WORD_TYPE, -1]] = True
        self.types.release(np.flatnonzero(~is_used[: len(self.types.names)]))
        self.type.put(np.flatnonzero(~is_used[types]), -1)


class PerNodeTable(LwwTable, DirtyNodeTracker):
    """A table with at most one entry per node, stored in the node's slot."""

    def apply(self, nodes: NodeTable, slots: Array, events: Updates) -> None:
        """Apply `events` to their `slots`, and update the reference counts in `nodes`."""
        slots, winners = self.resolve_conflicts(slots, events)
        status = get_new_status(events, winners)
        nodes.add_references(slots, *self.set_status(slots, status))
        self._clear_values(nodes, slots)
        self._write_values(nodes, slots[status == ACTIVE], events[winners[status == ACTIVE]])
        self._dirty_nodes.append(slots)

    def drop(self, nodes: NodeTable, slots: Array) -> None:
        """Remove the entries in `slots` without leaving tombstones."""
        nodes.add_references(slots, *self.clear_status(slots))
        self._clear_values(nodes, slots)
        self._dirty_nodes.append(slots)

    def _write_values(self, nodes: NodeTable, slots: Array, events: Updates) -> None:
        raise NotImplementedError

    def _clear_values(self, nodes: NodeTable, slots: Array) -> None:
        raise NotImplementedError


class NodeProperties(PerNodeTable):
    """The values of `node` events: a `name`, and `attrs` as a JSON object. A missing value is the empty string."""

    STORED_NAME = "node_properties"
    STORED_FIELDS = ("name", "attrs")

    def __init__(self, retention: Retention) -> None:
        super().__init__(retention)
        self.name = StringColumn()
        self.attrs = StringColumn()

    def _write_values(self, nodes: NodeTable, slots: Array, events: Updates) -> None:
        self.name.set(slots, events.body)
        self.attrs.set(slots, events.attrs)

    def _clear_values(self, nodes: NodeTable, slots: Array) -> None:
        self.name.clear(slots)
        self.attrs.clear(slots)
