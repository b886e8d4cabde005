"""The live feed: a buffer of recent windows, which each reader consumes at its own rate as server-sent events."""

import asyncio
import hashlib
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field

import msgspec

from ...stream import View, Window
from ...stream.model.results import Marker
from ..feeds.encoding import KEYED_FEEDS
from .executors import BoundedExecutor
from .feed_filter import FeedFilter

MAX_READERS = 1000
_MAX_BUFFERED_WINDOWS = 1000
_MAX_BUFFERED_BYTES = 64 << 20
# A window of at most this many records is encoded once for all readers with the same filter.
_MAX_SHARED_RECORDS = 1 << 16
_SHARED_WINDOW_COUNT = 2
_KEEPALIVE_SECONDS = 15
# A window with an erasure names the erased node, so it is buffered only long enough for connected readers.
_ERASURE_WINDOW_SECONDS = 10
_RETRY_FIELD = b"retry: 1000\n"
_TAG_BYTES = 8


@dataclass
class _BufferedWindow:
    window: Window
    event_id: str
    byte_count: int
    encoded: dict[FeedFilter, asyncio.Future[bytes]] = field(default_factory=dict)


class SlowReaderError(Exception):
    """The window that a reader needs next has been evicted."""


class FeedBroadcaster:
    """Runs on the event loop. Readers have no queues: each is an index into one buffer of recent windows.

    An event id is `WINDOW@NETWORK.TAG`. A restored backup repeats window numbers, so the tag distinguishes histories.
    It is a hash of the marker, which has the closing time. A standby's records differ from those published under
    the same markers, so its tag is random.
    """

    def __init__(self) -> None:
        self.reader_count = 0
        self._buffer = deque[_BufferedWindow]()
        self._buffered_bytes = 0
        self._base_ids: dict[int, str] = {}
        """By window number, ids of windows that are not buffered, but may directly precede those that are."""
        self._first_resumable_window = 0
        self._recovery_count, self._is_recovering = 0, True
        self._standby_tag: str | None = None
        self._changed = asyncio.Event()
        self._write_lock = asyncio.Lock()
        self._is_closed = False
        self._shared_executor = BoundedExecutor("windows to encode", 1, 2 * MAX_READERS)
        self._bulk_executor = BoundedExecutor("large windows to encode", 1, 2 * MAX_READERS)

    def begin_recovery(self, is_standby: bool) -> None:
        """Discard the buffer and reset the readers, as the history may diverge. `is_standby` selects a random tag."""
        self._discard_windows(first_resumable_window=0)
        self._recovery_count, self._is_recovering = self._recovery_count + 1, True
        self._standby_tag = secrets.token_hex(_TAG_BYTES) if is_standby else None
        self._notify_readers()

    def end_recovery(self, network_id: str, marker: Marker | None, feed_marker_at_open: Marker | None) -> None:
        """Resume the feed of `network_id` at `marker`. Windows published by recovery follow `feed_marker_at_open`."""
        if feed_marker_at_open and feed_marker_at_open.network == network_id:
            self._base_ids[feed_marker_at_open.window] = self._format_event_id(network_id, feed_marker_at_open)
        self._base_ids[marker.window if marker else 0] = self._format_event_id(network_id, marker)
        self._is_recovering = False
        self._notify_readers()

    def publish_window(self, window: Window) -> None:
        """Append a committed `window`, evict windows beyond the buffer's limits, and notify the readers."""
        if window.event_counts.get("erase"):
            self._discard_windows(first_resumable_window=window.number)
            asyncio.get_running_loop().call_later(_ERASURE_WINDOW_SECONDS, self._evict_through, window.number)
        elif self._buffer and self._buffer[-1].window.number != window.number - 1:
            # The worker caught up without publishing, so its readers need `reset`.
            self._discard_windows(first_resumable_window=window.number)
        byte_count = window.classes.nbytes + window.similar.nbytes + sum(len(item.raw) for item in window.rejections)
        self._buffer.append(
            _BufferedWindow(window, self._format_event_id(window.marker.network, window.marker), byte_count)
        )
        self._buffered_bytes += byte_count
        while len(self._buffer) > _MAX_BUFFERED_WINDOWS or (
            self._buffered_bytes > _MAX_BUFFERED_BYTES and len(self._buffer) > _SHARED_WINDOW_COUNT
        ):
            self._evict_through(self._buffer[0].window.number)
        if len(self._buffer) > _SHARED_WINDOW_COUNT:
            self._buffer[-_SHARED_WINDOW_COUNT - 1].encoded.clear()
        self._notify_readers()

    def close(self) -> None:
        """End each reader's stream after the last window."""
        self._is_closed = True
        self._notify_readers()

    async def yield_to_event_loop(self) -> None:
        """Admit one writer per iteration of the event loop, so that many readers do not starve queries."""
        async with self._write_lock:
            await asyncio.sleep(0)

    async def iter_events(
        self, feed_filter: FeedFilter, last_id: str | None, get_view: Callable[[], View]
    ) -> AsyncIterator[bytes]:
        """Yield one reader's events that pass `feed_filter`, after `last_id` or from the state of `get_view()`.

        Outside recovery, the start is fixed before the first chunk. Raises `SlowReaderError` if the reader lags.
        """
        while True:
            while self._is_recovering:
                if self._is_closed:
                    yield _RETRY_FIELD + b"\n"
                    return
                yield _RETRY_FIELD + b": recovering\n\n"
                while self._is_recovering and not self._is_closed and await self._wait_for_change():
                    pass
            view, recovery_count = get_view(), self._recovery_count
            after, view_id = view.window, self._format_event_id(view.network_id, view.marker)
            resumable_ids = self._get_resumable_ids() | {after: view_id}
            resumed_window = after if last_id is None else _find_window(last_id.strip(), resumable_ids)
            state = feed_filter.encode_state(view, view_id) if resumed_window is None else None
            # A referenced view retains the undo logs of all later windows.
            del view
            # The id lets a reader resume even if it disconnects before its first window.
            yield _RETRY_FIELD + (
                b"\n" if resumed_window is None else b"id: %b\n\n" % resumable_ids[resumed_window].encode()
            )
            if state is not None:
                async for chunk in self._iter_on_executor(state):
                    yield chunk
            async for chunk in self._iter_window_events(
                feed_filter, after if resumed_window is None else resumed_window, recovery_count
            ):
                yield chunk
            if self._is_closed:
                return
            last_id = "reset"

    async def _iter_window_events(
        self, feed_filter: FeedFilter, after: int, recovery_count: int
    ) -> AsyncIterator[bytes]:
        """Yield the events of each window after `after`, until the broadcaster closes or the reader needs `reset`."""
        while recovery_count == self._recovery_count:
            newest = self._buffer[-1].window.number if self._buffer else max(self._base_ids, default=after)
            if (lag := newest - after) > len(self._buffer):
                if after < self._first_resumable_window:
                    return
                raise SlowReaderError
            if lag > 0:
                buffered, after = self._buffer[-lag], after + 1
                record_count = sum(
                    len(getattr(buffered.window, feed)) for feed in KEYED_FEEDS if feed in feed_filter.feeds
                )
                if lag <= _SHARED_WINDOW_COUNT and record_count <= _MAX_SHARED_RECORDS:
                    yield await asyncio.shield(self._encode_shared(buffered, feed_filter))
                else:
                    async for chunk in self._iter_on_executor(
                        feed_filter.encode_window(buffered.window, buffered.event_id)
                    ):
                        yield chunk
                del buffered
            elif self._is_closed:
                return
            elif not await self._wait_for_change():
                # Proxies close an idle connection.
                yield b": idle\n\n"

    def _format_event_id(self, network_id: str, marker: Marker | None) -> str:
        digest = hashlib.blake2b(msgspec.json.encode(marker, order="sorted"), digest_size=_TAG_BYTES).hexdigest()
        return f"{marker.window if marker else 0}@{network_id}.{self._standby_tag or digest}"

    def _get_resumable_ids(self) -> dict[int, str]:
        ids = self._base_ids | {buffered.window.number: buffered.event_id for buffered in self._buffer}
        oldest = self._buffer[0].window.number - 1 if self._buffer else max(ids, default=0)
        return {number: ids[number] for number in ids if number >= max(oldest, self._first_resumable_window)}

    def _discard_windows(self, first_resumable_window: int) -> None:
        self._buffer.clear()
        self._buffered_bytes, self._base_ids, self._first_resumable_window = 0, {}, first_resumable_window

    def _evict_through(self, number: int) -> None:
        while self._buffer and self._buffer[0].window.number <= number:
            evicted = self._buffer.popleft()
            self._buffered_bytes -= evicted.byte_count
            self._base_ids = {evicted.window.number: evicted.event_id}

    def _encode_shared(self, buffered: _BufferedWindow, feed_filter: FeedFilter) -> asyncio.Future[bytes]:
        if feed_filter not in buffered.encoded:
            events = feed_filter.encode_window(buffered.window, buffered.event_id)
            buffered.encoded[feed_filter] = asyncio.ensure_future(self._shared_executor.run(b"".join, events))
        return buffered.encoded[feed_filter]

    async def _iter_on_executor(self, chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
        while (chunk := await self._bulk_executor.run(lambda: next(chunks, None))) is not None:
            if chunk:
                yield chunk

    async def _wait_for_change(self) -> bool:
        """Return `True` at the next state change, or `False` after `_KEEPALIVE_SECONDS`."""
        try:
            async with asyncio.timeout(_KEEPALIVE_SECONDS):
                return await self._changed.wait()
        except TimeoutError:
            return False

    def _notify_readers(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


def _find_window(last_id: str, resumable_ids: dict[int, str]) -> int | None:
    """Return the window that `last_id`, an event id or a plain window number, names among `resumable_ids`."""
    return next((number for number, event_id in resumable_ids.items() if last_id in (event_id, str(number))), None)
