"""Rejected events that were committed without their window's marker, and so must not be published again."""

import re
from collections import Counter

import msgspec

from ..feeds.encoding import get_record_body
from .reader import FeedTopicReader

_OFFSETS_HEADER = "hinstream-unmarked-rejections"
_WINDOW_FIELD = re.compile(rb',"window":(\d+)}$')


class UnmarkedRejections:
    """Until the input has produced them all again, markers carry their offsets, in case of another crash."""

    def __init__(self) -> None:
        self._counts, self._offsets = Counter[int](), (0, 0)

    def load_rejections(self, reader: FeedTopicReader, last_window: int) -> None:
        """Read from `reader` the rejections of windows after `last_window`, and those that the last marker names."""
        partition, offsets = reader.topics["rejected"].partitions[0], []
        for record in reader.read_backwards(partition):
            if not (match := _WINDOW_FIELD.search(record.value or b"")) or int(match[1]) <= last_window:
                break
            offsets = [record.offset, offsets[1] if offsets else record.offset + 1]
        marker_record = reader.read_last_record(reader.marker_partition)
        if header := marker_record and dict(marker_record.headers).get(_OFFSETS_HEADER):
            offsets += msgspec.json.decode(header, type=tuple[int, int])
        if offsets:
            earliest, end = reader.get_offset_range(partition)
            self._offsets = max(min(offsets), earliest), min(max(offsets), end)
            values = (record.value or b"" for record in reader.read_records(partition, *self._offsets))
            self._counts = Counter(hash(get_record_body(value)) for value in values if _WINDOW_FIELD.search(value))

    def remove_published(self, records: list[bytes]) -> list[bytes]:
        """Return the `records` that are new. Each unmarked rejection cancels one equal record."""
        return [record for record in records if not self._consume_match(record)] if self._counts else records

    def get_marker_headers(self) -> list[tuple[str, bytes]]:
        """Return the headers for the next marker."""
        return [(_OFFSETS_HEADER, msgspec.json.encode(self._offsets))] if self._counts else []

    def _consume_match(self, record: bytes) -> bool:
        if count := self._counts.pop(key := hash(get_record_body(record)), 0):
            self._counts.update({key: count - 1} if count > 1 else {})
        return count > 0
