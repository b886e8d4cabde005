"""Tracks the stale rows of one step of the cascade."""

import numpy as np

from ....state.compute.arrays import NO_SLOTS, Array, factorize_slots
from ....state.containers.column import Column
from ....state.storage.serialization import Stored

_MAX_PEEK_COUNT = 1 << 15


class RefreshBacklog(Stored):
    """Each row has an error tolerance, which changes to its inputs consume. A row is stale once that is negative.

    Small changes thus cost nothing until they accumulate, and a hub is recomputed only after many.
    """

    STORED_NAME = "backlog"
    STORED_FIELDS = (("slack", "tolerance"), ("queued", "is_queued"), "stack", "count")

    def __init__(self) -> None:
        self.tolerance = Column(np.float32)
        self.is_queued = Column(np.bool_)
        self.stack = Column(np.int32)
        self.count = 0

    def consume_tolerance(self, rows: Array, amounts: Array) -> Array:
        """Subtract `amounts` from the tolerance of `rows`, which may repeat. Returns the distinct stale ones."""
        if not len(rows):
            return NO_SLOTS
        rows, codes = factorize_slots(rows)
        tolerance = self.tolerance.take(rows) - np.bincount(codes, amounts)
        self.tolerance.put(rows, tolerance)
        return rows[tolerance < 0]

    def push_rows(self, rows: Array) -> None:
        """Push those of the distinct `rows` that are not on the stack."""
        if len(rows := rows[~self.is_queued.take(rows)]):
            self.is_queued.put(rows, True)
            self.stack.put(np.arange(self.count, self.count + len(rows)), rows)
            self.count += len(rows)

    def peek_rows(self, count: int) -> Array:
        """Return up to `count` rows from the top of the stack. Some may have been refreshed since their push."""
        return self.stack.data[max(self.count - min(count, _MAX_PEEK_COUNT), 0) : self.count][::-1].copy()

    def pop_rows(self, rows: Array) -> Array:
        """Pop `rows`, a prefix of the result of `peek_rows`. Returns those that are still stale."""
        self.count -= len(rows)
        self.is_queued.put(rows, False)
        return rows[self.tolerance.take(rows) < 0]
