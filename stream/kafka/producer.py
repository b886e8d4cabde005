"""Sending events to a service's topics."""

import threading
import time
from collections.abc import Iterable, Mapping
from datetime import date
from types import TracebackType
from typing import Any, Self

import msgspec
import numpy as np
from kafka import KafkaProducer
from kafka.errors import KafkaError

from ...state import HinstreamError, UsageError
from ...state.graph.updates import EventKind
from ...state.time.timestamps import parse_time
from ..events.batch import EventBatch
from ..events.lines import LineBlock
from ..events.schema import CompleteEvent
from ..events.validation import MAX_ID_BYTES
from ..formats.jsonl import JsonLinesFormat, encode_events
from ..log.input_log import LogEntry
from .acls import list_topic_acls
from .admin import KafkaAdmin
from .clients import connect_client
from .config import KafkaCluster
from .input_topics import ensure_input_topics
from .packing import SendClock, pack_records
from .records import TIMES_HEADER

type Time = str | float | date | None

_LINGER_SECONDS = 0.02
_MAX_BUFFERED_EVENTS = 1 << 14
_MAX_BYTES_IN_FLIGHT = 16 << 20
_decode_event = msgspec.json.Decoder(CompleteEvent).decode
_send_clock = SendClock()


class Producer:
    """Sends events to the topics of the service `name` at `kafka`. It is thread-safe; use it in a `with` block.

    An invalid event raises `UsageError` immediately, and is not sent. Events are buffered for 20 ms; `flush` and the
    end of the block wait until Kafka has acknowledged all of them, and raise `HinstreamError` if that takes over
    `timeout` seconds. Missing topics are created, with unlimited retention. `ts` is always the event time.
    """

    def __init__(
        self, kafka: str | KafkaCluster = "localhost:9092", name: str | None = None, timeout: float = 120
    ) -> None:
        self.cluster = cluster = kafka if isinstance(kafka, KafkaCluster) else KafkaCluster.from_address(kafka, name)
        admin = KafkaAdmin(cluster)
        try:
            admin.require_acls(list_topic_acls(cluster.input_topics, "Write"))
            ensure_input_topics(admin)
        finally:
            admin.close()
        timeout_ms = int(timeout * 1000)
        self._client = connect_client(
            KafkaProducer,
            cluster,
            request_timeout_ms=min(timeout_ms // 2, 30_000),
            max_block_ms=timeout_ms,
            delivery_timeout_ms=timeout_ms,
        )
        self._lock, self._format = threading.RLock(), JsonLinesFormat()
        self._buffered_lines: list[bytes] = []
        self._in_flight: list[tuple[Any, int]] = []
        """The future and the size of each unacknowledged record."""
        self._bytes_in_flight = 0
        self._failure: HinstreamError | None = None
        self._is_closed = False

    def node(self, node: str, name: str | None = None, attrs: Mapping[str, Any] | None = None, ts: Time = None) -> None:
        """Upsert `node`, a `type:id` key, with its display `name` and the attributes `attrs`."""
        self._buffer_event(kind="node", node=node, name=name, attrs=attrs, ts=ts)

    def edge(
        self,
        rel: str,
        src: str,
        dst: str,
        weight: float | None = None,
        *,
        record: str | int | None = None,
        since: Time = None,
        ts: Time = None,
    ) -> None:
        """Upsert the edge of the relation `rel` from `src` to `dst`, with its `weight`.

        `record` is the id of the record that asserts the edge, and `since` the time at which the edge was first seen.
        """
        self._buffer_event(kind="edge", rel=rel, src=src, dst=dst, weight=weight, record=record, since=since, ts=ts)

    def text(self, node: str, text: str, field: str | None = None, ts: Time = None) -> None:
        """Set the text `field` of `node` to `text`."""
        self._buffer_event(kind="text", node=node, field=field, text=text, ts=ts)

    def label(self, node: str, label: str, ts: Time = None) -> None:
        """Set the observed class of `node` to `label`."""
        self._buffer_event(kind="label", node=node, label=label, ts=ts)

    def delete_node(self, node: str, ts: Time = None) -> None:
        """Delete `node` with its edges, texts and label."""
        self._buffer_event(kind="node", op="delete", node=node, ts=ts)

    def erase_node(self, node: str) -> None:
        """Remove `node` from every worker permanently. Its earlier events stay in the input topics."""
        self._buffer_event(kind="node", op="erase", node=node)

    def delete_edge(self, rel: str, src: str, dst: str, *, record: str | int | None = None, ts: Time = None) -> None:
        """Delete the edge of the relation `rel` from `src` to `dst`, as asserted by `record`."""
        self._buffer_event(kind="edge", op="delete", rel=rel, src=src, dst=dst, record=record, ts=ts)

    def delete_record(self, record: str | int, ts: Time = None) -> None:
        """Delete every edge that `record` asserts."""
        self._buffer_event(kind="edge", op="delete", record=record, ts=ts)

    def delete_text(self, node: str, field: str | None = None, ts: Time = None) -> None:
        """Delete the text `field` of `node`."""
        self._buffer_event(kind="text", op="delete", node=node, field=field, ts=ts)

    def delete_label(self, node: str, ts: Time = None) -> None:
        """Delete the observed class of `node`."""
        self._buffer_event(kind="label", op="delete", node=node, ts=ts)

    def send(self, events: Iterable[Mapping[str, Any] | str | bytes]) -> None:
        """Send `events`, which are dicts or JSON lines. If one is invalid, raise `UsageError` and send none."""
        text = encode_events([events] if isinstance(events, Mapping | str | bytes) else events)  # pyright: ignore
        with self._lock:
            self.send_batch(self._validate_lines(LineBlock(text)))

    def send_batch(self, batch: EventBatch) -> None:
        """Send the events of `batch` that are not rejected."""
        with self._lock:
            self._raise_failure()
            self._send_buffered_lines()
            self._send_valid_events(batch)

    def flush(self) -> None:
        """Wait until Kafka has acknowledged every event.

        A delivery failure raises `HinstreamError` once; the affected events may or may not be in the topics.
        """
        with self._lock:
            self._send_buffered_lines()
            self._collect_acknowledgements(wait=True)
            self._raise_failure()
        _send_clock.wait_until_elapsed()

    def close(self) -> None:
        """Call `flush`, and disconnect."""
        with self._lock:
            if not self._is_closed:
                try:
                    self.flush()
                finally:
                    self._is_closed = True
                    self._client.close(timeout=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def _buffer_event(self, **fields: Any) -> None:
        line = encode_events([{name: value for name, value in fields.items() if value is not None}])[:-1]
        with self._lock:
            self._raise_failure()
            if not _passes_fast_validation(line):
                self._validate_lines(LineBlock.from_lines([line]))
            self._buffered_lines.append(line)
            if len(self._buffered_lines) == 1:
                threading.Timer(_LINGER_SECONDS, self._send_buffered_lines).start()
            elif len(self._buffered_lines) >= _MAX_BUFFERED_EVENTS:
                self._send_buffered_lines()

    def _parse_lines(self, lines: LineBlock) -> EventBatch:
        return LogEntry("python", time.time_ns() // 1000).build_batch(lines, self._format.parse_lines(lines))

    def _validate_lines(self, lines: LineBlock) -> EventBatch:
        if (batch := self._parse_lines(lines)).rejected_indices:
            rejection = batch.make_rejection(batch.rejected_indices[0])
            raise UsageError(f"{rejection.reason}: {rejection.raw[:200]}")
        return batch

    def _send_buffered_lines(self) -> None:
        with self._lock:
            lines, self._buffered_lines = self._buffered_lines, []
            if lines:
                batch = self._parse_lines(LineBlock.from_lines(lines))
                if batch.rejected_indices:
                    self._record_failure(batch.make_rejection(batch.rejected_indices[0]).reason)
                self._send_valid_events(batch)

    def _send_valid_events(self, batch: EventBatch) -> None:
        if batch.rejected_indices:
            batch = batch[np.flatnonzero(batch.events.kind != EventKind.REJECTED)]
        topics = self.cluster.input_topics
        try:
            partition_counts = [len(self._client.partitions_for(topic)) for topic in topics]
            for record in (
                pack_records(batch, _send_clock.allocate_times(len(batch)), partition_counts) if batch else ()
            ):
                topic, headers = topics[record.topic_index], [(TIMES_HEADER, record.send_times.tobytes())]
                future = self._client.send(topic, record.value, headers=headers, partition=record.partition)
                self._in_flight.append((future, len(record.value)))
                self._bytes_in_flight += len(record.value)
        except KafkaError as error:
            self._record_failure(error)
        # kafka-python's own buffer is unbounded.
        self._collect_acknowledgements(wait=self._bytes_in_flight > _MAX_BYTES_IN_FLIGHT)

    def _collect_acknowledgements(self, wait: bool) -> None:
        if wait and self._in_flight:
            self._client.flush()
        pending = []
        for future, size in self._in_flight:
            if not future.is_done:
                pending.append((future, size))
            elif future.failed():
                self._record_failure(future.exception)
        self._in_flight, self._bytes_in_flight = pending, sum(size for _, size in pending)

    def _record_failure(self, cause: object) -> None:
        self._failure = self._failure or HinstreamError(f"events did not reach Kafka at {self.cluster}: {cause}")

    def _raise_failure(self) -> None:
        if self._is_closed:
            raise UsageError("this producer is closed")
        failure, self._failure = self._failure, None
        if failure:
            raise failure


def _passes_fast_validation(line: bytes) -> bool:
    """Accept a typical event in microseconds. Full validation is fast only for large batches."""
    try:
        event = _decode_event(line)
        times = [parse_time(value) for value in (event.ts, getattr(event, "since", None)) if value is not None]
    except ValueError:
        return False
    has_valid_size = len(line) - len(getattr(event, "text", "")) <= MAX_ID_BYTES and len(line) < 1 << 16
    return has_valid_size and max(times, default=0) <= time.time_ns() // 1000 + 10**6
