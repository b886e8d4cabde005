"""Kafka's partitions as one source, merged by event time while there is a backlog."""

import asyncio
import logging
import threading
import time
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from ...state import HinstreamError
from ...state.compute.arrays import Array
from ...state.time.duration import MIN_TIME
from ..events.batch import EventBatch, Position
from ..formats.json_records import JsonRecordsFormat
from ..formats.jsonl import JsonLinesFormat
from ..sources.merge import MergedSource, SourceBuffer
from .admin import KafkaAdmin
from .config import LATEST
from .connection import KafkaConnection
from .fetch_guard import FetchGuard
from .partition import PartitionReader
from .records import InputPartition, decode_partitions

# A partition is paused while it has its fraction of this buffered, which bounds memory in a backlog.
_MAX_BUFFERED_BYTES = 16 << 20
_MAX_BUFFERED_BYTES_PER_PARTITION = 4 << 20
# A larger poll would delay the web server, which shares the event loop.
_MAX_POLL_RECORDS = 4096
_IDLE_POLL_SECONDS = 0.01
_READ_TIMEOUT_SECONDS = 2.0
# Kafka's default, for a principal that may not read topic configs.
_DEFAULT_DELETE_RETENTION_MS = 86_400_000

log = logging.getLogger(__name__)


class _MergedPartitions(MergedSource):
    def _get_sort_keys(self, buffers: list[SourceBuffer], /) -> list[Array]:
        """If no event has a `ts`, the send times give the order. Otherwise partitions without any go first."""
        is_undated = [buffer.times[-1] == MIN_TIME for buffer in buffers]
        if all(is_undated):
            return [np.maximum.accumulate(cast(EventBatch, buffer.batch).events.ts) for buffer in buffers]
        return [buffer.get_sort_keys(is_first) for buffer, is_first in zip(buffers, is_undated, strict=True)]

    def _is_limiting(self, buffer: SourceBuffer, /) -> bool:
        return buffer.source.has_backlog


class KafkaSource:
    """A `Source` for the partitions of `add_partitions`, unbounded until `set_stop_positions`. It must be closed.

    `formats` has the format of each mapped topic. The source fails if compaction may have removed unread tombstones,
    unless `accept_gap` is set.
    """

    def __init__(
        self,
        connection: KafkaConnection,
        formats: Mapping[str, JsonRecordsFormat] | None = None,
        accept_gap: bool = False,
    ) -> None:
        self._connection, self._formats, self._accept_gap = connection, formats or {}, accept_gap
        self._readers: dict[TopicPartition, PartitionReader] = {}
        """Replaced on each change, because several threads read it."""
        self._tombstone_ttl_seconds: dict[str, float] = {}
        self._merged, self._event_format = _MergedPartitions([]), JsonLinesFormat()
        self._records_arrived = threading.Event()
        self.is_out_of_range = False
        """The broker has lost a position or the record before it, so fetching has stopped."""
        self._consumer = connection.start_consumer()
        self._guard = FetchGuard(self._consumer, lambda address: self._readers[address].fetch_position)
        self._fetch_task = asyncio.run_coroutine_threadsafe(self._run_fetch_loop(), connection.loop)

    @property
    def partitions(self) -> list[InputPartition]:
        """The partitions that have been added."""
        return [reader.partition for reader in self._readers.values()]

    @property
    def is_exhausted(self) -> bool:
        """Whether every partition has been read to its stop position."""
        return self._merged.is_exhausted

    @property
    def has_backlog(self) -> bool:
        """Whether unread records exist, locally or on the broker."""
        return self._merged.has_backlog

    def add_partitions(self, inputs: list[InputPartition], positions: Mapping[str, Position]) -> None:
        """Start to read each of `inputs` from its entry in `positions`."""
        admin, topics = self._connection.blocking_admin, {input_partition.partition.topic for input_partition in inputs}
        if keyed_topics := [name for name in topics & self._formats.keys() if self._formats[name].mapper.mapping.key]:
            configs = admin.get_configs(keyed_topics)
            for name in keyed_topics:
                ttl_ms = configs.get(name, {}).get("delete.retention.ms", _DEFAULT_DELETE_RETENTION_MS)
                self._tombstone_ttl_seconds[name] = int(ttl_ms) / 1000
        end_offsets = admin.list_offsets([input_partition.partition for input_partition in inputs], LATEST)
        new_readers = {}
        for input_partition in inputs:
            record_format = self._formats.get(input_partition.partition.topic)
            reader = PartitionReader(
                input_partition, positions[input_partition.key], end_offsets[input_partition.partition], record_format
            )
            reader.lag.record_high_watermark(reader.end_offset, time.time())
            self._merged.add_source(new_readers.setdefault(reader.address, reader))
        self._readers = self._readers | new_readers

    def set_stop_positions(self, positions: Mapping[str, Position]) -> None:
        """Read no further than `positions`. A partition without a position of the same topic id is not read."""
        for reader in self._readers.values():
            stop = positions.get(reader.partition.key, reader.start)
            reader.set_stop(stop if stop["topic"] == reader.partition.topic_id else reader.start)

    def record_published(self, positions: Mapping[str, Position]) -> None:
        """Measure the lag from `positions`, which a committed window has reached."""
        for reader in self._readers.values():
            if position := positions.get(reader.partition.key):
                reader.lag.record_published_offset(position["offset"])

    def measure_lag(self) -> tuple[int, float]:
        """Return the count of records from the published positions to the high watermarks, and the oldest's age."""
        lags = [reader.lag.measure_lag(time.time()) for reader in self._readers.values()]
        return sum(count for count, _ in lags), max((seconds for _, seconds in lags), default=0.0)

    def skip_empty_ranges(self, positions: Mapping[str, Position]) -> dict[str, Position]:
        """Return the new value of each of `positions` that can advance without passing an event."""
        advanced = {}
        for reader in self._readers.values():
            position = positions.get(reader.partition.key, reader.start)
            if end := reader.empty_ranges.find_range_end(position):
                advanced[reader.partition.key] = position | end
        return advanced

    def refresh_end_offsets(self, admin: KafkaAdmin) -> None:
        """Request the end offsets through `admin`, because a paused partition gets no fetch responses."""
        readers = {reader.partition.partition: reader for reader in self._readers.values()}
        for address, end_offset in admin.list_offsets(readers, LATEST).items():
            readers[address].end_offset = max(readers[address].end_offset, end_offset)
        for address, high_watermark in admin.list_offsets(readers, LATEST, committed=False).items():
            readers[address].lag.record_high_watermark(high_watermark, time.time())

    def read_batch(self) -> EventBatch | None:
        """Return the next events, or `None` if there are none yet. Raises the connection's failure."""
        deadline = time.monotonic() + _READ_TIMEOUT_SECONDS
        while True:
            if self._connection.failure is not None:
                raise self._connection.failure
            self._records_arrived.clear()
            self.decode_fetched_records()
            # A partition with a backlog may have the earliest event, so the merge waits for its next records.
            if not any(reader.has_backlog and reader.batch is None for reader in self._readers.values()):
                return self._merged.read_batch()
            if self.is_out_of_range or time.monotonic() > deadline:
                self._connection.raise_failure()
                return None
            self._records_arrived.wait(0.1)

    def close(self) -> None:
        """Stop fetching, and stop the consumer."""
        self._fetch_task.cancel()
        self._connection.stop_client(self._consumer)

    def decode_fetched_records(self) -> None:
        """Decode the buffered records, which updates the empty ranges. `read_batch` does this itself."""
        parts = {reader: part for reader in self._readers.values() if (part := reader.pop_fetched_lines())}
        if parts:
            self._connection.loop.call_soon_threadsafe(self._apply_backpressure)
        readers_by_parser: dict[Any, list[PartitionReader]] = {}
        for reader in parts:
            readers_by_parser.setdefault((reader.record_format or self._event_format).parse_lines, []).append(reader)
        for parse_lines, readers in readers_by_parser.items():
            batches = decode_partitions([parts[reader] for reader in readers], parse_lines)
            for reader, batch in zip(readers, batches, strict=True):
                reader.set_batch(batch)
        for reader in self._readers.values():
            reader.extend_empty_range()

    def _apply_backpressure(self) -> None:
        assignment = self._consumer.assignment()
        for address in assignment:
            max_bytes = min(_MAX_BUFFERED_BYTES // len(assignment), _MAX_BUFFERED_BYTES_PER_PARTITION)
            is_full = sum(fetched.memory_bytes for fetched in self._readers[address].fetch_queue.copy()) > max_bytes
            (self._consumer.pause if is_full else self._consumer.resume)(address)

    async def _run_fetch_loop(self) -> None:
        connection = self._connection
        try:
            readers: dict[TopicPartition, PartitionReader] = {}
            while not self._guard.truncated:
                if readers is not self._readers and (readers := self._readers):
                    self._consumer.assign(list(readers))
                    self._seek_readers(readers)
                if readers:
                    await self._fetch_records(readers)
                is_caught_up = all(reader.next_offset >= reader.end_offset for reader in readers.values())
                await asyncio.sleep(_IDLE_POLL_SECONDS if is_caught_up else 0)
        except OffsetOutOfRangeError:
            pass
        except Exception as error:
            connection.record_failure(connection.translate_error(error) if isinstance(error, KafkaError) else error)
            return
        self.is_out_of_range = True
        connection.wakeup.set()

    def _seek_readers(self, readers: Mapping[TopicPartition, PartitionReader]) -> None:
        for address, reader in readers.items():
            self._consumer.seek(address, reader.next_offset)

    async def _fetch_records(self, readers: Mapping[TopicPartition, PartitionReader]) -> None:
        consumer = self._consumer
        try:
            records = await consumer.getmany(timeout_ms=200, max_records=_MAX_POLL_RECORDS)
        except UnicodeDecodeError:
            # Checking headers doubles the decoding time, so it starts only at the first invalid one.
            self._guard.check_headers = True
            self._seek_readers(readers)
            return
        has_advanced = False
        for address, reader in readers.items():
            if address in self._guard.compacted:
                self._guard.compacted.remove(address)
                self._check_tombstone_ttl(reader)
            if (offset := await consumer.position(address)) != reader.next_offset:
                reader.record_fetch(records.get(address, ()), offset)
                has_advanced = True
            if (polled_at_ms := consumer.last_poll_timestamp(address)) and address not in self._guard.truncated:
                reader.record_end_offset(consumer.last_stable_offset(address) or 0, polled_at_ms / 1000)
                reader.lag.record_high_watermark(consumer.highwater(address) or 0, polled_at_ms / 1000)
        if has_advanced:
            self._apply_backpressure()
            self._records_arrived.set()
            self._connection.wakeup.set()

    def _check_tombstone_ttl(self, reader: PartitionReader) -> None:
        """Compaction has removed unread offsets. None was a tombstone if all are newer than `delete.retention.ms`."""
        ttl_seconds = self._tombstone_ttl_seconds.get(reader.address.topic)
        if ttl_seconds is None or time.time() - reader.fetch_position.get("synced", 0) < ttl_seconds:
            return
        if not reader.next_offset:
            # Nothing was read that a tombstone could delete.
            reader.record_synced_time(time.time())
            return
        gap = (
            f"compaction may have removed tombstones of {reader.partition.name} after offset {reader.next_offset},"
            f" which were unread for longer than its delete.retention.ms ({ttl_seconds * 1000:.0f})"
        )
        if not self._accept_gap:
            raise HinstreamError(
                f"{gap}. Deleted records may remain; `hinstream rebuild` reads the topics again, --accept-gap continues"
            )
        log.warning("Continuing although %s.", gap)
        del self._tombstone_ttl_seconds[reader.address.topic]
