"""Bottom-k samples: the items of lowest hash. They support deletes and do not depend on the order of arrival."""

from functools import cached_property

import numpy as np
from sortedcontainers import SortedList

from ....state.compute.arrays import Array, compute_offsets, compute_row_indices, union_slots
from ....state.containers.column import Column
from ....state.containers.ragged_array import RaggedArray
from ....state.containers.sparse import EntryChanges, SparseRows
from ....state.storage.serialization import Stored


class NodeReservoir(Stored):
    """A uniform sample of at most `capacity` nodes from a changing population."""

    STORED_NAME = "reservoir"
    STORED_FIELDS = ("capacity", ("lot", "node_hashes"))

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.node_hashes = Column(np.int32, fill=-1)

    def update(self, nodes: Array, hashes: Array) -> tuple[Array, Array]:
        """Set the `hashes` of `nodes`; -1 removes a node. Returns the affected nodes and a mask of the sampled ones."""
        population, affected = self._population, nodes.tolist()
        for node, old, new in zip(nodes.tolist(), self.node_hashes.take(nodes).tolist(), hashes.tolist(), strict=True):
            if old >= 0:
                population.remove((old, node))
            if new >= 0:
                population.add((new, node))
            # One change moves at most one other node across the boundary.
            affected += [node for _, node in population.islice(self.capacity - 1, self.capacity + 1)]
        self.node_hashes.put(nodes, hashes)
        nodes = union_slots(np.array(affected, np.int32))
        entries = zip(self.node_hashes.take(nodes).tolist(), nodes.tolist(), strict=True)
        is_sampled = [entry[0] >= 0 and population.bisect_left(entry) < self.capacity for entry in entries]
        return nodes, np.array(is_sampled, bool)

    @cached_property
    def _population(self) -> SortedList:
        nodes = np.flatnonzero(self.node_hashes.to_array() >= 0)
        return SortedList(zip(self.node_hashes.take(nodes).tolist(), nodes.tolist(), strict=True))


class CappedLists(RaggedArray):
    """For each keyword, a sample of at most `cap` nodes that contain it. Other words have an empty row."""

    STORED_NAME = "capped_lists"
    STORED_FIELDS = ("cap", "keywords")

    def __init__(self, cap: int) -> None:
        super().__init__(np.int32)
        self.cap = cap
        self.keywords = np.empty(0, np.int32)

    def update(self, keywords: Array, inverted_index: SparseRows, changes: EntryChanges, node_hashes: Column) -> None:
        """Switch to `keywords` and apply the (node, word) `changes`, which `inverted_index` already includes."""
        self.clear(np.setdiff1d(self.keywords, keywords))
        nodes, words = changes.rows, changes.columns
        is_listed = np.isin(words, self.keywords) & np.isin(words, keywords)
        is_removed, is_added = is_listed & (changes.new == 0), is_listed & (changes.old == 0)
        # A list is rebuilt from the inverted index only if it is new or loses a member.
        shrunk = words[is_removed][self.locate_entries(words[is_removed], nodes[is_removed]) >= 0]
        rebuilt = union_slots(np.setdiff1d(keywords, self.keywords), shrunk)
        self.keywords = keywords
        self._store_samples(rebuilt, inverted_index, node_hashes)
        is_added &= ~np.isin(words, rebuilt)
        self.append(words[is_added], nodes[is_added])
        self._store_samples(union_slots(words[is_added]), self, node_hashes)

    def _store_samples(self, words: Array, source: RaggedArray, node_hashes: Column) -> None:
        offsets, nodes = source.take(words)[:2]
        rows = compute_row_indices(offsets)
        mask = np.arange(len(nodes)) - offsets[rows] < self.cap
        sorted_nodes = nodes[np.lexsort((nodes, node_hashes.take(nodes), rows))]
        self.replace(words, compute_offsets(np.minimum(np.diff(offsets), self.cap)), sorted_nodes[mask])
