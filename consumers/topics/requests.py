"""Dividing the records of one commit into produce requests and transactions that a slow broker accepts."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import msgspec
from aiokafka.partitioner import DefaultPartitioner

from ...stream import Window
from ...stream.kafka.admin import TopicMetadata
from ...stream.kafka.connection import REQUEST_TIMEOUT_SECONDS
from ...stream.model.results import Marker
from ..feeds.encoding import KEYED_FEEDS, RECORD_CHUNK_SIZE, encode_keyed_records
from .reader import PENDING_HEADER

_MARKER_KEY = b"window"
MAX_REQUEST_BYTES = 960 << 10
_MIN_REQUEST_BYTES = 8 << 10
_RECORD_OVERHEAD_BYTES = 12
# Kafka's default transaction.max.timeout.ms. Failover does not wait for it: a new writer aborts the transaction.
_TRANSACTION_TIMEOUT_SECONDS = 900.0

type Record = tuple[bytes | None, bytes | None]
type Request = list[tuple[str, list[Record]]]
"""Pairs of a feed and some of its records."""
type Batches = list[tuple[Any, Any]]
"""Pairs of a partition and one of aiokafka's record batches."""
type Headers = list[tuple[str, bytes]]


class RequestLimits:
    """Adapts the size of requests to the broker's speed."""

    def __init__(self) -> None:
        self.transaction_timeout_seconds = _TRANSACTION_TIMEOUT_SECONDS
        self.request_bytes = MAX_REQUEST_BYTES

    def record_response(self, elapsed_seconds: float) -> None:
        """Shrink or grow `request_bytes` after a response that took `elapsed_seconds`."""
        target_seconds = min(REQUEST_TIMEOUT_SECONDS, self.transaction_timeout_seconds) / 4
        if elapsed_seconds > target_seconds:
            self._scale_requests(1 / 2)
        elif elapsed_seconds < target_seconds / 4:
            self._scale_requests(5 / 4)

    def record_timeout(self) -> None:
        """Shrink `request_bytes` after a request that timed out."""
        self._scale_requests(1 / 8)

    def _scale_requests(self, factor: float) -> None:
        self.request_bytes = min(max(int(self.request_bytes * factor), _MIN_REQUEST_BYTES), MAX_REQUEST_BYTES)


class Publication:
    """The records of one commit, in a fixed order, and how many of them are committed.

    Rejected events come first, as recovery can recompute only the keyed records of an interrupted window.
    """

    def __init__(self, windows: list[Window], markers: list[Marker], rejected: list[bytes]) -> None:
        self.markers, self._rejected = markers, rejected
        self._tables = [(feed, window.number, getattr(window, feed)) for feed in KEYED_FEEDS for window in windows]
        self.record_count = len(rejected) + sum(len(table) for _, _, table in self._tables)
        self.committed_count = self.sent_count = self.timeout_count = 0
        self.is_complete = False

    def iter_requests(self, limits: RequestLimits) -> Iterator[Request]:
        """Yield the uncommitted records in at least one request within `limits`. `sent_count` includes the last one."""
        request: Request = []
        self.sent_count, free_bytes = self.committed_count, limits.request_bytes
        for feed, records in self._iter_chunks():
            sizes = (len(key or b"") + len(value or b"") + _RECORD_OVERHEAD_BYTES for key, value in records)
            offsets, start = list(accumulate(sizes, initial=0)), 0
            while start < len(records):
                end = bisect_right(offsets, offsets[start] + free_bytes) - 1
                if end <= start and request:
                    yield request
                    request, free_bytes = [], limits.request_bytes
                    continue
                end = max(end, start + 1)
                request.append((feed, records[start:end]))
                self.sent_count += end - start
                free_bytes, start = free_bytes - (offsets[end] - offsets[start]), end
        yield request

    def mark_committed(self) -> None:
        """Record that every request yielded so far is committed."""
        self.committed_count = self.sent_count
        self.is_complete = self.committed_count == self.record_count

    def _iter_chunks(self) -> Iterator[tuple[str, list[Record]]]:
        for start in range(self.committed_count, len(self._rejected), RECORD_CHUNK_SIZE):
            yield "rejected", [(None, record) for record in self._rejected[start : start + RECORD_CHUNK_SIZE]]
        skip_count = max(self.committed_count - len(self._rejected), 0)
        for feed, window_number, table in self._tables:
            if skip_count < len(table):
                for records in encode_keyed_records(feed, table.slice(skip_count)):
                    yield feed, list(records.to_key_value_pairs(window_number))
            skip_count = max(skip_count - len(table), 0)


def build_transaction(
    publication: Publication,
    limits: RequestLimits,
    topics: Mapping[str, TopicMetadata],
    producer: Any,
    marker_headers: Headers,
) -> Iterator[Batches]:
    """Yield the requests of the next transaction of `publication`, as batches of `producer` for `topics`.

    It ends with the markers, which carry `marker_headers`, or earlier if it takes too long for `limits`.
    """

    def build_batches(feed: str, records: list[Record], headers: Headers | None = None) -> Batches:
        partitions, batches = topics[feed].partitions, []
        for index, partition_records in _group_by_partition(records, len(partitions) if feed in KEYED_FEEDS else 1):
            batch = None
            for key, value in partition_records:
                while batch is None or batch.append(timestamp=None, key=key, value=value, headers=headers) is None:
                    batches.append((partitions[index], batch := producer.create_batch()))
        return batches

    # After repeated timeouts each request is committed, so that a retry never loses more than one.
    deadline = time.monotonic() + (0 if publication.timeout_count > 1 else limits.transaction_timeout_seconds / 4)
    for request in publication.iter_requests(limits):
        is_due, last_batches = time.monotonic() >= deadline, []
        if publication.sent_count == publication.record_count:
            markers: list[Record] = [(_MARKER_KEY, msgspec.json.encode(marker)) for marker in publication.markers]
            last_batches = build_batches("windows", markers, marker_headers)
        elif is_due and request[-1][0] in KEYED_FEEDS:
            feed, records = request[-1]
            headers = [(PENDING_HEADER, msgspec.json.encode(publication.markers))]
            last_batches = build_batches(feed, [records.pop()], headers)
        yield [batch for feed, records in request for batch in build_batches(feed, records)] + last_batches
        if is_due:
            return


def _group_by_partition(records: list[Record], partition_count: int) -> Iterable[tuple[int, list[Record]]]:
    if partition_count == 1:
        return [(0, records)]
    partitioner, indices = DefaultPartitioner(), list(range(partition_count))
    groups = defaultdict[int, list[Record]](list)
    for record in records:
        groups[partitioner(record[0], indices, indices)].append(record)
    return groups.items()
