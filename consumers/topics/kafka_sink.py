"""The sink that publishes the feeds to Kafka topics, exactly once."""

import asyncio
import hashlib
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaProducer, errors

from ...state import HinstreamError
from ...stream import Window
from ...stream.kafka.acls import MissingAclError
from ...stream.kafka.admin import KafkaAdmin
from ...stream.kafka.connection import REQUEST_TIMEOUT_SECONDS, KafkaConnection, await_response
from ...stream.model.results import Marker
from ..feeds.encoding import KEYED_FEEDS, encode_rejected_records
from ..feeds.sink import SinkState
from .reader import FeedTopicReader
from .requests import MAX_REQUEST_BYTES, Batches, Publication, RequestLimits, build_transaction
from .setup import MAX_RECORD_BYTES, SEGMENT_SECONDS, ensure_feed_topics, warn_of_unsafe_topics
from .unmarked_rejections import UnmarkedRejections

_TOPIC_IDS_HEADER = "hinstream-topics"
_MAX_FAILURE_COUNT = 5
_PRODUCER_ERRORS = errors.KafkaError, errors.IllegalOperation, AssertionError

log = logging.getLogger(__name__)


class SupersededError(HinstreamError):
    """Another worker has become the writer of the feeds."""


class KafkaSink:
    """A `Sink` for the worker of `directory`. Each commit is one transaction: complete windows with their markers.

    If the broker is too slow for that, the records span several transactions and the markers are in the last.
    The earlier ones carry the markers in a header, so that recovery completes the windows and repeats nothing.

    Kafka fences a writer both when another takes over and when its transaction times out. To distinguish these,
    a writer first commits a fencing token as offset metadata of the consumer group `NAME.writer`.
    """

    def __init__(self, connection: KafkaConnection, directory: Path) -> None:
        self._connection, self._admin, self._cluster = connection, connection.blocking_admin, connection.cluster
        self._worker_id = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{directory.resolve()}")).hexdigest()[:16]
        self._fencing_token = f"{self._worker_id}:{uuid.uuid4().hex}"
        self._writer_name = self._cluster.qualify_name("writer")
        self._topics = ensure_feed_topics(self._admin)
        self.reader = FeedTopicReader(connection, self._topics)
        self._marker_partition = self.reader.marker_partition
        self._producer: Any = None
        self._producer_lock, self._is_writer = threading.Lock(), False
        self._limits, self._segments_rolled_at = RequestLimits(), time.monotonic()
        self._uncommitted_windows: list[Window] = []
        self._last_marker: Marker | None = None
        self._pending_markers: list[Marker] = []
        self._unmarked_rejections = UnmarkedRejections()
        self._in_doubt_record: tuple[Any, int] | None = None
        """While a commit has no response: the partition and offset of one record of its transaction."""
        connection.health_checks.append(self._check_health)

    def open(self, network: str | None) -> SinkState:
        """Fence any earlier writer, and return the state of the feeds.

        Raises `ForeignNetworkError`, before fencing, if they belong to another network than the id `network`.
        """
        if self.reader.read_last_marker(network) is None:
            self._read_pending_markers(0, network)
        warn_of_unsafe_topics(self._admin)
        self._admin.commit_offsets(self._writer_name, {self._marker_partition: 0}, self._fencing_token)
        with self._producer_lock:
            self._is_writer = True
            self._restart_producer()
        record = self.reader.read_last_record(self._marker_partition)
        marker = self._last_marker = record and self.reader.decode_marker(record, network)
        # A keyed topic that was created again has another id, and its feed must be republished.
        is_intact = record is None or dict(record.headers).get(_TOPIC_IDS_HEADER) == self._encode_topic_ids()
        if pending_markers := self._read_pending_markers(marker.window if marker else 0, network):
            self._pending_markers, marker, is_intact = pending_markers, pending_markers[-1], False
        if network is not None:
            self._unmarked_rejections.load_rejections(self.reader, marker.window if marker else 0)
        return SinkState(marker, needs_reconciliation=not is_intact)

    def was_last_writer(self) -> bool:
        """Return whether the last writer had this directory on this host, or there has been no writer."""
        token = self._admin.get_offset_metadata(self._writer_name, self._marker_partition)
        return not token or token.startswith(self._worker_id)

    def read_records(self, feed: str) -> Iterator[tuple[str, bytes | None]]:
        """Yield the committed keys and values of the keyed `feed`, oldest first."""
        return self.reader.read_keyed_records(feed)

    def write_window(self, window: Window) -> None:
        """Buffer `window` until `commit`."""
        self._uncommitted_windows.append(window)

    def commit(self) -> None:
        """Publish the buffered windows, blocking during an outage. Raises `SupersededError` if fenced."""
        windows, self._uncommitted_windows = self._uncommitted_windows, []
        if not windows:
            return
        markers = [*self._pending_markers, *(window.marker for window in windows)]
        rejected = [record for window in windows for record in encode_rejected_records(window)]
        rejected = self._unmarked_rejections.remove_published(rejected)
        publication, failure_count = Publication(windows, markers, rejected), 0
        with self._producer_lock:
            if self._producer is None:
                self._restart_producer()
            while not publication.is_complete:
                started_at = time.monotonic()
                try:
                    self._write_transaction(publication)
                    failure_count = 0
                except _PRODUCER_ERRORS as error:
                    log.debug("a transaction failed: %r", error)
                    if isinstance(translated := self._connection.translate_error(error, "Write"), MissingAclError):
                        raise translated from None
                    failure_count += not self._record_if_timeout(error, time.monotonic() - started_at, publication)
                    self._resolve_transaction(publication)
                    if failure_count == _MAX_FAILURE_COUNT and not publication.is_complete:
                        raise translated from None
        self._last_marker, self._pending_markers, self._connection.stall_reason = markers[-1], [], None

    def close(self) -> None:
        """Stop the clients, and discard uncommitted windows."""
        if self._check_health in self._connection.health_checks:
            self._connection.health_checks.remove(self._check_health)
        with self._producer_lock:
            self._is_writer, self._connection.stall_reason = False, None
            self._stop_producer()
        self.reader.close()

    def _read_pending_markers(self, last_window: int, network: str | None) -> list[Marker]:
        if markers := self.reader.read_pending_markers(last_window):
            self.reader.check_network(markers[-1], network)
        return markers

    def _encode_topic_ids(self) -> bytes:
        return ",".join(str(self._topics[feed].id) for feed in KEYED_FEEDS).encode()

    def _build_superseded_error(self) -> SupersededError:
        return SupersededError(f"Another worker has taken over publishing {self._cluster.name}")

    def _check_fencing_token(self, admin: KafkaAdmin) -> None:
        if admin.get_offset_metadata(self._writer_name, self._marker_partition) not in (None, "", self._fencing_token):
            raise self._build_superseded_error()

    def _check_health(self, admin: KafkaAdmin) -> None:
        # A standby reads only the markers.
        expected = self._topics if self._is_writer else {"windows": self._topics["windows"]}
        actual = admin.describe_topics([topic.name for topic in expected.values()])
        if any(topic.name not in actual or actual[topic.name].id != topic.id for topic in expected.values()):
            # A broker that is starting may not list a topic yet, but creating it then fails and keeps its id.
            ensured = ensure_feed_topics(admin)
            if deleted := [topic.name for feed, topic in expected.items() if ensured[feed].id != topic.id]:
                raise HinstreamError(
                    f"the feed topic {', '.join(deleted)} was deleted; restart the worker to republish the feeds"
                )
        if self._is_writer:
            self._check_fencing_token(admin)
            self._roll_segments(admin)

    def _roll_segments(self, admin: KafkaAdmin) -> None:
        """Kafka compacts only closed segments, and closes one only on an append. An empty transaction is one."""
        if time.monotonic() < self._segments_rolled_at + SEGMENT_SECONDS or not self._producer_lock.acquire(False):
            return
        try:
            if self._is_writer:
                producer = self._producer = self._producer or self._start_producer()
                partitions = [partition for feed in KEYED_FEEDS for partition in self._topics[feed].partitions]
                self._check_fencing_token(admin)
                self._connection.run_coroutine(producer.begin_transaction())
                batches = [(partition, producer.create_batch()) for partition in partitions]
                self._connection.run_coroutine(self._send_request(batches))
                self._connection.run_coroutine(await_response(producer.commit_transaction(), REQUEST_TIMEOUT_SECONDS))
                self._segments_rolled_at = time.monotonic()
        except (*_PRODUCER_ERRORS, HinstreamError) as error:
            log.debug("an empty transaction failed: %r", error)
            self._stop_producer()
        finally:
            self._producer_lock.release()

    def _stop_producer(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            self._connection.stop_client(producer)

    def _restart_producer(self) -> None:
        """Start a new producer, which fences the previous one and aborts its open transaction."""

        def start_unless_superseded() -> Any:
            # Before each attempt, or a writer that was superseded during an outage would fence its successor.
            self._check_fencing_token(self._admin)
            return self._start_producer()

        self._stop_producer()
        self._producer = self._connection.retry_start(start_unless_superseded, "Write")
        self._check_fencing_token(self._admin)

    def _start_producer(self) -> Any:
        """Use the longest transaction timeout, found by halving, that the broker allows."""
        options = {"max_batch_size": MAX_REQUEST_BYTES, "max_request_size": MAX_RECORD_BYTES, "retry_backoff_ms": 20}
        while True:
            timeout_ms = int(self._limits.transaction_timeout_seconds * 1000)
            try:
                return self._connection.start_client(
                    AIOKafkaProducer, transactional_id=self._writer_name, transaction_timeout_ms=timeout_ms, **options
                )
            except errors.InvalidTransactionTimeout:
                if timeout_ms < 1000:
                    raise
                self._limits.transaction_timeout_seconds /= 2

    def _record_if_timeout(self, error: Exception, elapsed_seconds: float, publication: Publication) -> bool:
        """Return whether `error` is a timeout. Those are retried without limit, with smaller requests."""
        is_transient = getattr(error, "retriable", False) or isinstance(error, errors.KafkaTimeoutError)
        if not is_transient and elapsed_seconds < self._limits.transaction_timeout_seconds:
            return False
        if not self._connection.stall_reason:
            log.warning("Kafka at %s did not accept the feeds in time (%s); retrying.", self._cluster, error)
        self._connection.stall_reason = f"waiting for Kafka at {self._cluster} to accept the feeds"
        self._limits.record_timeout()
        publication.timeout_count += 1
        return True

    def _resolve_transaction(self, publication: Publication) -> None:
        """End a failed transaction. It may have been committed although the response was lost."""
        in_doubt, self._in_doubt_record = self._in_doubt_record, None
        self._connection.raise_failure()
        self._restart_producer()
        if in_doubt and list(self.reader.read_records(*in_doubt, in_doubt[1] + 1)):
            publication.mark_committed()
        if not publication.is_complete and self.reader.read_last_marker() != self._last_marker:
            raise self._build_superseded_error()

    def _write_transaction(self, publication: Publication) -> None:
        headers = [(_TOPIC_IDS_HEADER, self._encode_topic_ids()), *self._unmarked_rejections.get_marker_headers()]
        requests = build_transaction(publication, self._limits, self._topics, self._producer, headers)
        batches, sent_record = next(requests), None
        self._connection.run_coroutine(self._producer.begin_transaction())
        while batches is not None:
            # The broker stores one request while the next is serialized.
            with self._connection.run_in_background(self._send_request(batches)) as response:
                partition, batches = batches[-1][0], next(requests, None)
            sent_record = partition, response.result().offset
        self._in_doubt_record = sent_record
        self._connection.run_coroutine(await_response(self._producer.commit_transaction(), REQUEST_TIMEOUT_SECONDS))
        self._in_doubt_record = None
        publication.mark_committed()

    async def _send_request(self, batches: Batches) -> Any:
        """Return the metadata of the last of `batches`."""

        async def send_batches() -> list[Any]:
            futures = [
                await self._producer.send_batch(batch, topic, partition=partition)
                for (topic, partition), batch in batches
            ]
            return await asyncio.gather(*futures, return_exceptions=True)

        started_at = time.monotonic()
        results = await await_response(send_batches(), REQUEST_TIMEOUT_SECONDS)
        # aiokafka would commit a transaction even though a part of it was rejected.
        for result in results:
            if isinstance(result, BaseException):
                raise result
        self._limits.record_response(time.monotonic() - started_at)
        self._connection.progress_count += 1
        self._connection.stall_reason = None
        return results[-1]
