"""Detects a stalled worker, and bounds the time from a stop signal to the end of the process."""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

STALL_SECONDS = 30.0
"""A stage stalls after this long without a heartbeat, Kafka progress or computation."""
BUSY_STALL_SECONDS = 600.0
"""Computation alone counts as progress for this long, so that an endless loop is detected too."""
STOP_STALL_SECONDS = 20.0
STOP_SECONDS = 120.0
_POLL_SECONDS = 0.25
# A suspended process has not stalled, so one poll adds at most this much.
_MAX_POLL_SECONDS = 5.0
# Polling and retrying use less of one core than this.
_MIN_CPU_FRACTION = 0.05
# The thread pools whose results the pipeline thread waits for.
_HELPER_THREAD_PREFIXES = "kernel", "checkpoint"
_REPORTED_CALL_COUNT = 3

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Activity:
    """What one thread is doing. That thread calls `record_heartbeat`; the watchdog's thread updates the timers."""

    stage: str
    thread: threading.Thread
    is_pipeline: bool
    has_busy_limit: bool = True
    has_heartbeat: bool = False
    seconds_since_heartbeat: float = 0.0
    seconds_since_progress: float = 0.0
    cpu_seconds_at_progress: float | None = None

    def record_heartbeat(self) -> None:
        """Reset the timers at the next poll."""
        self.has_heartbeat = True

    def begin_stage(self, stage: str, has_busy_limit: bool = True) -> None:
        """Enter `stage`. Without `has_busy_limit`, computation counts as progress indefinitely."""
        self.stage, self.has_busy_limit, self.has_heartbeat = stage, has_busy_limit, True

    def advance_timers(self, elapsed_seconds: float) -> None:
        """Add `elapsed_seconds` to the timers, unless a heartbeat or CPU usage resets them."""
        if self.has_heartbeat:
            self.has_heartbeat, self.cpu_seconds_at_progress = False, None
            self.seconds_since_heartbeat = self.seconds_since_progress = 0.0
            return
        self.seconds_since_heartbeat += elapsed_seconds
        self.seconds_since_progress += elapsed_seconds
        if self.is_pipeline:
            cpu_seconds = _measure_cpu_seconds(self.thread)
            if self.cpu_seconds_at_progress is None:
                self.cpu_seconds_at_progress = cpu_seconds
            elif cpu_seconds - self.cpu_seconds_at_progress >= _MIN_CPU_FRACTION * STALL_SECONDS:
                self.cpu_seconds_at_progress, self.seconds_since_progress = cpu_seconds, 0.0

    def is_stalled(self, timeout_seconds: float) -> bool:
        """Return whether there was no progress for `timeout_seconds`, or the busy limit is exceeded."""
        is_looping = self.has_busy_limit and self.seconds_since_heartbeat >= BUSY_STALL_SECONDS
        return is_looping or self.seconds_since_progress >= timeout_seconds

    def describe_stall(self) -> str:
        """Return the duration, the stage and the innermost calls."""
        is_blocked = self.seconds_since_progress >= min(STALL_SECONDS, STOP_STALL_SECONDS)
        seconds = self.seconds_since_progress if is_blocked else self.seconds_since_heartbeat
        return f"stalled for {seconds:.0f} s while {self.stage}, in {_describe_calls(self.thread)}"


class Watchdog:
    """Polls on its own thread, so it does not depend on the pipeline thread or the event loop."""

    def __init__(self, get_progress_count: Callable[[], int]) -> None:
        """A change of `get_progress_count()` is a heartbeat of the pipeline, which may be waiting for that work."""
        self.stall: str | None = None
        """The stalled stage and its duration, if there is one."""
        self.stop_signal_time: float | None = None
        """When a stop signal arrived, by `time.monotonic`. Setting it permits the watchdog to end the process."""
        self._get_progress_count = get_progress_count
        self._activities: set[Activity] = set()
        self._closed = threading.Event()

    def start(self) -> None:
        """Start the polling thread."""
        threading.Thread(target=self._poll_activities, name="watchdog", daemon=True).start()

    def close(self) -> None:
        """Stop the polling thread."""
        self._closed.set()

    @contextmanager
    def watch_thread(self, stage: str, is_pipeline: bool = False) -> Iterator[Activity]:
        """Monitor the calling thread, which begins in `stage`, during the block. `is_pipeline` counts CPU usage."""
        self._activities.add(activity := Activity(stage, threading.current_thread(), is_pipeline))
        try:
            yield activity
        finally:
            self._activities.remove(activity)

    def _poll_activities(self) -> None:
        last_time, last_count = time.monotonic(), self._get_progress_count()
        while not self._closed.wait(_POLL_SECONDS):
            now, count, activities = time.monotonic(), self._get_progress_count(), self._activities.copy()
            for activity in activities:
                if activity.is_pipeline and count != last_count:
                    activity.record_heartbeat()
                activity.advance_timers(min(now - last_time, _MAX_POLL_SECONDS))
            last_time, last_count = now, count
            self._set_stall(_find_stall(activities, STALL_SECONDS))
            if self.stop_signal_time is not None:
                _enforce_stop_timeout(activities, now - self.stop_signal_time)

    def _set_stall(self, stall: str | None) -> None:
        previous, self.stall = self.stall, stall
        if stall and not previous:
            log.warning("The worker has %s.", stall)
        elif previous and not stall:
            log.info("The worker is no longer stalled.")


def _find_stall(activities: set[Activity], timeout_seconds: float) -> str | None:
    stalled = [activity for activity in activities if activity.is_stalled(timeout_seconds)]
    return max(stalled, key=lambda activity: activity.seconds_since_heartbeat).describe_stall() if stalled else None


def _enforce_stop_timeout(activities: set[Activity], seconds_since_signal: float) -> None:
    stall = _find_stall(activities, STOP_STALL_SECONDS) if seconds_since_signal >= STOP_STALL_SECONDS else None
    if stall or seconds_since_signal >= STOP_SECONDS:
        log.error(
            "error: the worker has %s. It exits now; the next start recovers every acknowledged event.",
            stall or f"not stopped within {STOP_SECONDS:.0f} s",
        )
        # A normal exit would join the blocked thread.
        os._exit(1)


def _measure_cpu_seconds(pipeline_thread: threading.Thread) -> float:
    process = psutil.Process()
    if sys.platform != "linux":
        # Elsewhere, psutil's thread ids are not the native ones.
        return sum(process.cpu_times()[:2])
    helpers = [thread for thread in threading.enumerate() if thread.name.startswith(_HELPER_THREAD_PREFIXES)]
    thread_ids = {thread.native_id for thread in (pipeline_thread, *helpers)}
    return sum(times.user_time + times.system_time for times in process.threads() if times.id in thread_ids)


def _describe_calls(thread: threading.Thread) -> str:
    """Name the innermost functions of this package on the stack of `thread`, outermost first."""
    innermost = sys._current_frames().get(thread.ident or 0)
    frames = [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
    package_frames = [frame for frame in frames if frame.f_globals.get("__name__", "").startswith("hinstream.")]
    return " > ".join(frame.f_code.co_qualname for frame in reversed(package_frames[:_REPORTED_CALL_COUNT]))
