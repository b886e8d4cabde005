"""Allocation of slots: dense, reusable integer ids."""

import numpy as np

from ..compute.arrays import Array
from ..storage.serialization import Stored
from .column import Column


class SlotAllocator(Stored):
    """Allocates slots, taking them from the free list first. Every allocated slot is below `size`."""

    STORED_NAME = "slot_allocator"
    STORED_FIELDS = ("size", ("spare", "free_slots"), ("spare_count", "free_count"))

    def __init__(self) -> None:
        self.size = 0
        self.free_slots = Column(np.int32)
        self.free_count = 0

    def peek_next(self, count: int) -> Array:
        """Return the slots that `allocate(count)` would return, without allocating them."""
        reused = self.free_slots.data[max(self.free_count - count, 0) : self.free_count][::-1]
        return np.concatenate([reused, np.arange(self.size, self.size + count - len(reused), dtype=np.int32)])

    def allocate(self, count: int) -> Array:
        """Allocate and return `count` slots."""
        slots, reused_count = self.peek_next(count), min(count, self.free_count)
        self.free_count -= reused_count
        self.size += count - reused_count
        return slots

    def free(self, slots: Array) -> None:
        """Add `slots` to the free list."""
        self.free_slots.put(np.arange(self.free_count, self.free_count + len(slots)), slots)
        self.free_count += len(slots)


class DenseIndex(Stored):
    """Dense indices for a subset of the nodes, so that arrays about them have no gaps. -1 means unmapped."""

    STORED_NAME = "dense_index"
    STORED_FIELDS = ("slots", ("of_node", "index_by_node"), ("node", "node_by_index"))

    def __init__(self) -> None:
        self.slots = SlotAllocator()
        self.index_by_node = Column(np.int32, fill=-1)
        self.node_by_index = Column(np.int32, fill=-1)

    def assign(self, nodes: Array) -> Array:
        """Return the indices of the distinct `nodes`, allocating those that are missing."""
        indices = self.index_by_node.take(nodes)
        new = np.flatnonzero(indices < 0)
        indices[new] = self.slots.allocate(len(new))
        self.index_by_node.put(nodes[new], indices[new])
        self.node_by_index.put(indices[new], nodes[new])
        return indices

    def release(self, indices: Array) -> None:
        """Unmap `indices` and free them for reuse."""
        self.index_by_node.put(self.node_by_index.take(indices), -1)
        self.node_by_index.put(indices, -1)
        self.slots.free(indices)
