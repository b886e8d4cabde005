"""Last-writer-wins (LWW) conflict resolution, which all kinds of event share."""

from typing import NamedTuple

import numpy as np

from ..compute.arrays import NO_SLOTS, Array, factorize_slots, union_slots
from ..compute.jit import kernel
from ..containers.column import Column, LazyColumn
from ..storage.serialization import Stored
from ..time.duration import MAX_TIME, MIN_TIME
from .retention import DeadlineQueue, Lifetime, Retention
from .updates import Updates

UNUSED, ACTIVE, TOMBSTONE = 0, 1, 2


class _Ranks(NamedTuple):
    ts: Array
    arrival: Array


class LwwTable(Stored):
    """A slot per identity, with the rank of its winning event. Subclasses store the events' values.

    The rank is (`ts`, `arrival`); of two events of equal rank, the one applied later wins. A delete remains as a
    `TOMBSTONE`, which outranks older events, until it is purged.
    """

    STORED_FIELDS = ("retention", "status", "ts", "arrival", ("timeless", "is_undated"), ("count", "active_count"))

    _superseded_count = 0
    _deadline_queue: DeadlineQueue | None = None

    def __init__(self, retention: Retention) -> None:
        self.retention = retention
        self.status = Column(np.int8)
        self.ts = Column(np.int64)
        self.arrival = LazyColumn(np.int64)
        self.is_undated = LazyColumn(np.bool_)
        self.active_count = 0

    def find_active_slots(self) -> Array:
        """Return the slots whose status is `ACTIVE`. A full scan."""
        return np.flatnonzero(self.status.to_array() == ACTIVE).astype(np.int32)

    def set_retention(self, retention: Retention) -> None:
        """Apply `retention` to existing and future entries."""
        self.retention, self._deadline_queue = retention, None

    def resolve_conflicts(self, slots: Array, events: Updates) -> tuple[Array, Array]:
        """Rank `events` against the entries in their `slots`. Return the slots that were won, and the winning rows."""
        return self.resolve_grouped_conflicts(*factorize_slots(slots), events)

    def resolve_grouped_conflicts(self, slots: Array, groups: Array, events: Updates) -> tuple[Array, Array]:
        """Like `resolve_conflicts`, given the distinct `slots` and, in `groups`, each event's index among them."""
        queue = self._get_deadline_queue()
        winners, superseded_count = self.find_winners(slots, groups, events)
        self._superseded_count += superseded_count
        slots, winners = slots[winners >= 0], winners[winners >= 0]
        self.ts.put(slots, events.ts[winners])
        self.arrival.put(slots, events.arrival[winners])
        is_undated = events.is_undated[winners]
        if self.is_undated.size:
            # The tombstone of an undated entry must last as long as that entry would have.
            is_undated |= events.delete[winners] & self.is_undated.take(slots) & (self.status.take(slots) != UNUSED)
        self.is_undated.put(slots, is_undated)
        queue.add(slots, self._compute_deadlines(slots, events.delete[winners]))
        return slots, winners

    def find_winners(self, slots: Array, groups: Array, events: Updates) -> tuple[Array, int]:
        """Return the row of `events` that wins each of the distinct `slots` (or -1), and how many lost on arrival."""
        ts = np.where(self.status.take(slots) == UNUSED, MIN_TIME - 1, self.ts.take(slots))
        winners, stored = np.full(len(slots), -1, np.int64), _Ranks(ts, self.arrival.take(slots))
        return winners, _choose_winners(groups, _Ranks(events.ts, events.arrival), stored, winners)

    def pop_superseded_count(self) -> int:
        """Return how many events have lost a conflict since the last call."""
        count, self._superseded_count = self._superseded_count, 0
        return count

    def count_due(self, event_time: int) -> int:
        """Return an upper bound on the number of entries that expire by `event_time`."""
        return sum(map(len, self._get_deadline_queue().peek_before(event_time)))

    def list_deadlines(self, event_time: int) -> Array:
        """Return the deadlines of the active entries that expire by `event_time`, and possibly some later ones."""
        slots = union_slots(*self._get_deadline_queue().peek_before(event_time))
        slots = slots[self.status.take(slots) == ACTIVE]
        return self._compute_deadlines(slots, np.zeros(len(slots), bool))

    def count_expired_under(self, retention: Retention, event_time: int) -> int:
        """Return how many active entries `retention` would expire at `event_time`."""
        view, slots = self.freeze(), self.find_active_slots()
        view.retention = retention
        return int(np.count_nonzero(view._compute_deadlines(slots, np.zeros(len(slots), bool)) < event_time))

    def is_outranked(self, slots: Array, ts: Array, arrival: Array) -> Array:
        """Return a mask of the `slots` that are active and would lose to a new event of rank (`ts`, `arrival`)."""
        stored_ts = self.ts.take(slots)
        is_lower = (stored_ts < ts) | ((stored_ts == ts) & (self.arrival.take(slots) <= arrival))
        return is_lower & (self.status.take(slots) == ACTIVE)

    def pop_expired(self, event_time: int) -> Array:
        """Dequeue and return the slots whose entry or tombstone has expired at `event_time`."""
        # Undated deletes are due even in a network without event time.
        time = max(event_time, MIN_TIME + 1)
        slots = self._get_deadline_queue().pop_before(time)
        if not len(slots):
            return NO_SLOTS
        status = self.status.take(slots)
        return slots[(status != UNUSED) & (self._compute_deadlines(slots, status == TOMBSTONE) < time)]

    def set_status(self, slots: Array, status: Array) -> tuple[Array, Array]:
        """Set the `status` of `slots`. Return each slot's change (-1, 0 or 1) in being used, and in being active."""
        old_status = self.status.take(slots)
        self.status.put(slots, status)
        active_delta = (status == ACTIVE).astype(np.int32) - (old_status == ACTIVE)
        self.active_count += int(active_delta.sum())
        return (status != UNUSED).astype(np.int32) - (old_status != UNUSED), active_delta

    def clear_status(self, slots: Array) -> tuple[Array, Array]:
        """Call `set_status` to mark `slots` as `UNUSED`."""
        return self.set_status(slots, np.full(len(slots), UNUSED))

    def get_lifetimes(self, slots: Array) -> list[tuple[Array | slice, Lifetime]]:
        """Return pairs of a selection from `slots` and its lifetime. A later pair overrides an earlier one."""
        return [(slice(None), self.retention.get_lifetime())]

    def _get_deadline_queue(self) -> DeadlineQueue:
        if self._deadline_queue is None:
            queue, status = DeadlineQueue(), self.status.to_array()
            has_limit = self.retention != Retention()
            slots = np.flatnonzero(status if has_limit else status == TOMBSTONE).astype(np.int32)
            queue.add(slots, self._compute_deadlines(slots, status[slots] == TOMBSTONE))
            self._deadline_queue = queue
        return self._deadline_queue

    def _compute_deadlines(self, slots: Array, is_deleted: Array) -> Array:
        ts, is_undated = self.ts.take(slots), self.is_undated.take(slots)
        deadlines = np.empty(len(slots), np.int64)
        for rows, lifetime in self.get_lifetimes(slots):
            deadlines[rows] = lifetime.compute_deadlines(ts[rows], is_deleted[rows], is_undated[rows])
        if self.retention.remember_deletes is None:
            # An earlier file may be read again, and its undated events never expire.
            deadlines[is_deleted & is_undated & (self.arrival.take(slots) > 0)] = MAX_TIME
        return deadlines


def get_new_status(events: Updates, winners: Array) -> Array:
    """Return the status that each of the rows `winners` of `events` gives its slot."""
    return np.where(events.delete[winners], TOMBSTONE, ACTIVE)


class Tombstones(LwwTable):
    """Cascading deletes, of nodes or of records. A tombstone has the slot of its node or record."""

    STORED_NAME = "tombstones"
    STORED_FIELDS = (("turn", "sequence_number"),)

    def __init__(self, retention: Retention) -> None:
        super().__init__(retention)
        self.sequence_number = Column(np.int64)

    def get_lifetimes(self, slots: Array) -> list[tuple[Array | slice, Lifetime]]:
        return [(slice(None), self.retention.get_longest_lifetime())]

    def add_deletes(self, slots: Array, events: Updates, sequence_numbers: Array) -> tuple[Array, Array, Array]:
        """Store the deletes `events` of `slots`. Return the slots won, the winning rows, and 1 for each new slot."""
        slots, winners = self.resolve_conflicts(slots, events)
        self.sequence_number.put(slots, sequence_numbers[winners])
        return slots, winners, self.set_status(slots, np.full(len(slots), TOMBSTONE))[0]

    def select_covered(self, rows: Array, slots: Array, events: Updates, sequence_numbers: Array) -> Array:
        """Return those `rows` of `events` that rank below the tombstone in their item of `slots`.

        `sequence_numbers` gives the order in which `events` are applied.
        """
        is_deleted = self.status.take(slots) == TOMBSTONE
        rows, slots = rows[is_deleted], slots[is_deleted]
        ts, arrival = self.ts.take(slots), self.arrival.take(slots)
        applied_before = sequence_numbers[rows] < self.sequence_number.take(slots)
        arrived_before = (events.arrival[rows] < arrival) | ((events.arrival[rows] == arrival) & applied_before)
        is_covered = (events.ts[rows] < ts) | ((events.ts[rows] == ts) & arrived_before)
        self._superseded_count += int(np.count_nonzero(is_covered & ~applied_before & ~events.delete[rows]))
        return rows[is_covered]


class NodeTombstones(Tombstones):
    """The tombstones of nodes, which also cover their labels."""

    STORED_NAME = "node_tombstones"

    def get_lifetimes(self, slots: Array) -> list[tuple[Array | slice, Lifetime]]:
        return [(slice(None), self.retention.get_unlimited_lifetime())]


@kernel
def _choose_winners(groups: Array, events: _Ranks, best: _Ranks, winners: Array) -> int:
    """Update each group's `best` rank and its item of `winners`. Return how many events lost to an earlier one."""
    (ts, arrival), (best_ts, best_arrival), superseded_count = events, best, 0
    for row in range(len(groups)):
        group = groups[row]
        if ts[row] > best_ts[group] or (ts[row] == best_ts[group] and arrival[row] >= best_arrival[group]):
            best_ts[group], best_arrival[group], winners[group] = ts[row], arrival[row], row
        else:
            superseded_count += 1
    return superseded_count
