"""The time to live (TTL) of entries and tombstones, and the queue of their deadlines."""

from itertools import count
from typing import NamedTuple

import numpy as np
from sortedcontainers import SortedDict

from ..compute.arrays import Array, union_slots
from ..storage.serialization import StoredValue
from ..time.duration import MAX_TIME, MIN_TIME, Duration


class Lifetime(NamedTuple):
    """The TTL of an entry and of its tombstone. `None` means unlimited."""

    ttl: Duration | None
    tombstone_ttl: Duration | None

    def compute_deadlines(self, ts: Array, is_deleted: Array, is_undated: Array) -> Array:
        """Return the event time at which each entry with the timestamp `ts` expires, or `MAX_TIME`."""
        deadlines = np.full(len(ts), MAX_TIME)
        for ttl, mask in (self.ttl, ~is_deleted & ~is_undated), (self.tombstone_ttl, is_deleted):
            if ttl is not None:
                deadlines[mask] = ttl.add_to(ts[mask])
        # An undated delete outranks nothing that can still arrive.
        deadlines[is_deleted & (ts == MIN_TIME)] = MIN_TIME
        return deadlines


class Retention(StoredValue, frozen=True):
    """The `retain` and `remember_deletes` settings, in event time."""

    STORED_NAME = "retention"

    default: Duration | None = None
    relations: dict[str, Duration | None] = {}  # noqa: RUF012
    remember_deletes: Duration | None = None
    """The TTL of tombstones. `None` means the TTL of the entries that a tombstone can cover."""

    def get_lifetime(self, relation: str | None = None) -> Lifetime:
        """Return the lifetime of the edges of `relation`, or the default lifetime."""
        ttl = self.default if relation is None else self.relations.get(relation, self.default)
        return Lifetime(ttl, self.remember_deletes or ttl)

    def get_longest_lifetime(self) -> Lifetime:
        """Return the longest lifetime of any entry other than a label."""
        lifetimes = [self.get_lifetime(relation) for relation in (None, *self.relations)]
        return max(lifetimes, key=lambda lifetime: lifetime.ttl.approximate_micros() if lifetime.ttl else MAX_TIME)

    def get_unlimited_lifetime(self) -> Lifetime:
        """Return the lifetime of labels. They never expire, so by default neither do the tombstones that cover them."""
        return Lifetime(None, self.remember_deletes)


class DeadlineQueue:
    """A priority queue of slots, stored as sorted runs. An entry may be stale, so the caller must verify it."""

    def __init__(self) -> None:
        self._runs = SortedDict()
        self._run_numbers = count()

    def add(self, slots: Array, deadlines: Array) -> None:
        """Enqueue those `slots` whose `deadlines` are below `MAX_TIME`."""
        finite = np.flatnonzero(deadlines < MAX_TIME)
        order = finite[np.argsort(deadlines[finite], kind="stable")]
        self._add_run(slots[order], deadlines[order])

    def pop_before(self, time: int) -> Array:
        """Dequeue and return the distinct slots whose deadline is before `time`."""
        due = []
        while self._runs and self._runs.peekitem(0)[0][0] < time:
            _, (slots, deadlines) = self._runs.popitem(0)
            due_count = np.searchsorted(deadlines, time)
            due.append(slots[:due_count])
            self._add_run(slots[due_count:], deadlines[due_count:])
        return union_slots(*due)

    def peek_before(self, time: int) -> list[Array]:
        """Return the runs of slots that `pop_before(time)` would merge."""
        runs = (self._runs[key] for key in self._runs.irange(maximum=(time, -1)))
        return [slots[: deadlines.searchsorted(time)] for slots, deadlines in runs]

    def _add_run(self, slots: Array, deadlines: Array) -> None:
        if len(slots):
            self._runs[int(deadlines[0]), next(self._run_numbers)] = slots, deadlines
