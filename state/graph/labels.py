"""Observed labels, from `label` events. Predictions are stored elsewhere."""

import numpy as np

from ..compute.arrays import Array, factorize_slots
from ..containers.column import Column
from ..containers.strings import encode_dictionary
from ..containers.vocabulary import Vocabulary
from .nodes import NodeTable, PerNodeTable
from .retention import Lifetime, Retention
from .updates import Updates

MAX_CLASSES = 10_000


class LabelTable(PerNodeTable):
    """`class_by_node` has each node's class code, or -1. All node types share the vocabulary `classes`."""

    STORED_NAME = "labels"
    STORED_FIELDS = ("classes", ("of_node", "class_by_node"), "sizes")

    # A checkpoint in format 1 contains unused classes.
    _may_have_unused_classes = True

    def __init__(self, retention: Retention) -> None:
        super().__init__(retention)
        self.classes = Vocabulary()
        self.class_by_node = Column(np.int32, fill=-1)
        self.sizes: dict[str, Column] = {}

    @property
    def may_have_unused_classes(self) -> bool:
        """Whether a class may have lost its last label since `recycle_classes`."""
        return self._may_have_unused_classes

    def get_class_sizes(self, type_name: str) -> Array:
        """Return the number of labelled nodes of the type `type_name`, by class code."""
        sizes = self.sizes.get(type_name) or Column(np.int32)
        return sizes.take(np.arange(len(self.classes.names)))

    def find_unused_classes(self) -> Array:
        """Return the codes of the classes that no node is labelled with, including released ones."""
        is_used = np.zeros(len(self.classes.names), bool)
        for sizes in self.sizes.values():
            is_used[: sizes.size] |= sizes.to_array() > 0
        return np.flatnonzero(~is_used)

    def recycle_classes(self) -> None:
        """Release the names of unused classes, so that no later file contains them."""
        if self._may_have_unused_classes:
            self.classes.release(self.find_unused_classes())
            self._may_have_unused_classes = False

    def admit_labels(self, nodes: NodeTable, slots: Array, events: Updates) -> Array:
        """Return a mask of the label `events` for `slots` that keep their node type within `MAX_CLASSES` classes."""
        is_admitted = np.ones(len(slots), bool)
        if len(self.classes.names) + len(encode_dictionary(events.tag)[0]) <= MAX_CLASSES:
            return is_admitted
        winners, _ = self.find_winners(*factorize_slots(slots), events)
        winners, types = np.sort(winners[winners >= 0]), nodes.type.take(slots)
        for type_code in np.unique(types[~events.delete]).tolist():
            rows, sizes = winners[types[winners] == type_code], self.get_class_sizes(nodes.types.names[type_code])
            replaced = self.class_by_node.take(slots[rows])
            np.subtract.at(sizes, replaced[replaced >= 0], 1)
            used = Vocabulary(MAX_CLASSES, tuple(self.classes.names[code] for code in np.flatnonzero(sizes).tolist()))
            rows = rows[~events.delete[rows]]
            names, codes = encode_dictionary(events.tag.take(rows))
            # All of a node's labels are rejected with its newest; otherwise an older one would win instead.
            is_admitted &= events.delete | ~np.isin(slots, slots[rows[used.add_names(names)[codes] < 0]])
        return is_admitted

    def get_lifetimes(self, slots: Array) -> list[tuple[Array | slice, Lifetime]]:
        return [(slice(None), self.retention.get_unlimited_lifetime())]

    def _write_values(self, nodes: NodeTable, slots: Array, events: Updates) -> None:
        names, codes = encode_dictionary(events.tag)
        self.class_by_node.put(slots, self.classes.add_names(names)[codes])
        self._update_sizes(nodes, slots, 1)

    def _clear_values(self, nodes: NodeTable, slots: Array) -> None:
        slots = slots[self.class_by_node.take(slots) >= 0]
        self._update_sizes(nodes, slots, -1)
        self.class_by_node.put(slots, -1)

    def _update_sizes(self, nodes: NodeTable, slots: Array, amount: int) -> None:
        types = nodes.type.take(slots)
        for type_code in np.unique(types).tolist():
            sizes = self.sizes.setdefault(nodes.types.names[type_code], Column(np.int32))
            sizes.add(classes := self.class_by_node.take(slots[types == type_code]), amount)
            self._may_have_unused_classes |= amount < 0 and not sizes.take(classes).all()
