"""Processing-time triggers: when the open window closes, and when it gets an early update."""

from collections.abc import Callable
from enum import Enum, auto

from .model.settings import Settings
from .model.windows import OpenWindow

# Closing costs more as the network grows, so in a backlog a window stays open this many times as long as the last
# close took.
_BACKLOG_FACTOR = 3
# An early update starts this many times its expected duration before the window's deadline.
_EARLY_UPDATE_MARGIN = 2
# A shorter update does not repay the extra pass.
_MIN_EARLY_UPDATE_SECONDS = 0.025
_MAX_EARLY_UPDATES = 3


class TriggerAction(Enum):
    WAIT = auto()
    UPDATE_EARLY = auto()
    """Mine the events received so far, so that little work remains when the window closes."""
    CLOSE = auto()


class WindowTrigger:
    """Applies `max_wait` by `clock`. Event-time boundaries are applied by `EventClock`."""

    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        self._clock, self._max_wait_seconds = clock, settings.get_max_wait_seconds()
        self._has_fixed_duration = settings.parse_window_duration() is not None
        self._close_seconds = self._mining_seconds_per_event = 0.0

    def select_action(self, window: OpenWindow, has_backlog: bool) -> TriggerAction:
        """Return what is due for `window`. With `has_backlog`, only event time closes a window of fixed duration."""
        if has_backlog:
            deadline = window.opened_at + max(self._max_wait_seconds, _BACKLOG_FACTOR * self._close_seconds)
            is_due = not self._has_fixed_duration and self._clock() >= deadline
            return TriggerAction.CLOSE if is_due else TriggerAction.WAIT
        if (now := self._clock()) >= window.received_at + self._max_wait_seconds:
            return TriggerAction.CLOSE
        return TriggerAction.UPDATE_EARLY if now >= self._get_next_action_time(window) else TriggerAction.WAIT

    def get_timeout(self, window: OpenWindow) -> float:
        """Return the seconds until the next action for `window` is due, assuming no backlog."""
        return max(self._get_next_action_time(window) - self._clock(), 0.0)

    def record_close(self, window: OpenWindow | None, close_seconds: float) -> None:
        """Update the cost estimates from a closed `window` that took `close_seconds` to compute and publish."""
        self._close_seconds = close_seconds
        if window:
            self._mining_seconds_per_event = window.mining_seconds / max(window.applied_count, 1)

    def _get_next_action_time(self, window: OpenWindow) -> float:
        expected_seconds = self._mining_seconds_per_event * window.pending_count
        is_early = expected_seconds >= _MIN_EARLY_UPDATE_SECONDS and window.early_update_count < _MAX_EARLY_UPDATES
        return window.received_at + self._max_wait_seconds - is_early * _EARLY_UPDATE_MARGIN * expected_seconds
