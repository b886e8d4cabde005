"""Compares published feeds with a checkpoint, while a worker may be publishing later windows."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import takewhile
from typing import TYPE_CHECKING

import msgspec

from ...stream import View
from ...stream.model.results import Marker
from ..feeds.encoding import KEYED_FEEDS, get_record_body, iter_similar_digests
from ..feeds.file_recovery import decode_window
from ..feeds.file_sink import FileSink, split_keyed_record
from ..feeds.schema import ClassChange
from .verification import Finding

if TYPE_CHECKING:
    from ..topics.reader import FeedTopicReader

_decode_class = msgspec.json.Decoder(ClassChange).decode


def compare_feed_files(sink: FileSink, view: View) -> Iterator[Finding]:
    """Yield a finding for each feed of `sink` that differs from `view`. The files must match their checksums."""
    marker = sink.read_last_marker()
    if mismatch := _compare_markers(str(sink.get_path("windows")), marker, view):
        yield mismatch
        return
    last_window = marker.window if marker else 0
    for feed in KEYED_FEEDS:
        with sink.get_path(feed).open("rb") as file:
            lines = takewhile(lambda line: line.endswith(b"\n") and decode_window(line) <= last_window, file)
            actual = _materialize_digests(feed, map(split_keyed_record, lines), view)
        # Compaction may have dropped the tombstones of later windows.
        is_ahead = (newest := sink.read_last_marker()) is not None and newest.window > view.window
        yield from _compare_records(str(sink.get_path(feed)), feed, actual, view, is_ahead, allow_missing=is_ahead)


def compare_feed_topics(reader: FeedTopicReader, view: View) -> Iterator[Finding]:
    """Yield a finding for each feed topic of `reader` that differs from `view`."""
    window = view.window
    if mismatch := _compare_markers(reader.marker_partition.topic, reader.read_last_marker(), view):
        yield mismatch
        return
    markers = (reader.decode_marker(record, None) for record in reader.read_backwards(reader.marker_partition))
    # A standby's classes may differ from those of the worker that published the window.
    is_publisher = next((marker for marker in markers if marker.window <= window), None) == view.marker
    for feed in KEYED_FEEDS if is_publisher else ["similar"]:
        actual = _materialize_digests(feed, reader.read_keyed_records(feed), view)
        # The order matters, as a pending window may be published between the two reads.
        is_ahead = bool(reader.read_pending_markers(window))
        is_ahead |= (newest := reader.read_last_marker()) is not None and newest.window > window
        yield from _compare_records(reader.topics[feed].name, feed, actual, view, is_ahead, allow_missing=False)


class _NewerRecord:
    """The digest of any record of a window after the checkpoint's."""


def _compare_markers(location: str, marker: Marker | None, view: View) -> Finding | None:
    if marker and marker.network != view.network_id:
        return Finding(location, f"{location} belongs to the network {marker.network}, not {view.network_id}")
    if (last_window := marker.window if marker else 0) < view.window:
        message = f"{location} ends at window {last_window}, before the checkpoint's window {view.window}"
        return Finding(location, message)
    return None


def _materialize_digests(feed: str, records: Iterable[tuple[str, bytes | None]], view: View) -> dict[str, Hashable]:
    """Return a digest of each key's last record, or `None` for a tombstone."""

    def compute_digest(record: bytes) -> Hashable:
        try:
            if decode_window(record) > view.window:
                return _NewerRecord
            if feed == "similar":
                return hash(get_record_body(record))
            # Confidence is not compared, as small changes of it are not published.
            change = _decode_class(record)
            return change.label, change.given
        except ValueError:
            return record

    return {key: record and compute_digest(record) for key, record in records}


def _iter_expected_digests(feed: str, view: View) -> Iterator[tuple[str, Hashable]]:
    if feed == "classes":
        table = view.materialize_classes()
        values = zip(table["label"].to_pylist(), table["given"].to_pylist(), strict=True)
        yield from zip(table["node"].to_pylist(), values, strict=True)
        return
    for chunk in view.iter_similar():
        yield from iter_similar_digests(chunk)


def _compare_records(
    location: str, feed: str, actual: dict[str, Hashable], view: View, is_ahead: bool, allow_missing: bool
) -> Iterator[Finding]:
    """Compare `actual` with `view`. If `is_ahead`, any tombstone may be a later window's, as it has no number."""
    differing_keys = []
    for key, expected in _iter_expected_digests(feed, view):
        is_tolerated = (is_ahead and actual[key] is None) if key in actual else allow_missing
        if actual.pop(key, None) not in (expected, _NewerRecord) and not is_tolerated:
            differing_keys.append(key)
    differing_keys += [key for key, digest in actual.items() if digest not in (None, _NewerRecord)]
    if differing_keys:
        counts = f"{len(differing_keys):,} of its keys, such as {differing_keys[0][:200]!r}"
        yield Finding(location, f"{location} differs from window {view.window} of the network in {counts}")
