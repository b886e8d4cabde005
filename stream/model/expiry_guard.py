"""Guards against a single step that would expire more than half of a network without confirmation."""

from typing import NamedTuple

import numpy as np

from ...state import Network, UsageError
from ...state.compute.arrays import Array
from ...state.graph.retention import Retention
from ...state.time.timestamps import format_time

MIN_GUARDED_ENTRIES = 1000
CONFIRMING_EVENTS = 100


class MassExpiry(NamedTuple):
    """The step to `times[index]` would expire `expiring_count` of the remaining `entry_count` entries."""

    index: int  # pyright: ignore[reportIncompatibleMethodOverride]
    expiring_count: int
    entry_count: int


def find_mass_expiry(network: Network, times: Array) -> MassExpiry | None:
    """Find the first of the sorted `times` whose step would expire most of what the steps before it leave.

    `times[0]` is confirmed. Several small steps that together expire half of `network` count as well.
    """
    entry_count = network.count_expirable()
    if entry_count + network.labels.active_count < MIN_GUARDED_ENTRIES:
        return None
    expired = np.sort(network.list_deadlines(int(times[-1]))).searchsorted(times)
    steps, remaining = np.diff(expired), entry_count - expired[:-1]
    # In a steady stream under a short `retain`, one event may expire the last few entries.
    is_large = (2 * steps > remaining) & (steps > CONFIRMING_EVENTS)
    is_large |= 2 * (expired[1:] - expired[0]) > max(entry_count, MIN_GUARDED_ENTRIES)
    if not is_large.any():
        return None
    step = int(is_large.argmax())
    return MassExpiry(step + 1, int(expired[-1] - expired[step]), int(remaining[step]))


def check_retention_change(network: Network, retention: Retention, event_time: int) -> None:
    """Raise `UsageError` if `retention` would expire more than half of `network` at `event_time`."""
    entry_count = network.count_expirable()
    if retention == network.edges.retention or entry_count + network.labels.active_count < MIN_GUARDED_ENTRIES:
        return
    counts = network.count_expired_under(retention, event_time)
    if 2 * sum(expired for expired, _ in counts.values()) > entry_count:
        summary = ", ".join(f"{expired:,} of {total:,} {kind}" for kind, (expired, total) in counts.items() if total)
        raise UsageError(
            f"retain: at the event time {format_time(event_time)}, the new value would permanently expire {summary}. "
            "Nothing was changed. Note that `m` is minutes and `mo` is months; "
            "to expire them, add --yes (in Python, yes=True)"
        )
