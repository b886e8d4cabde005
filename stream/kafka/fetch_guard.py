"""Checks on an aiokafka consumer's fetch responses, before the consumer decodes them."""

from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.client import ConnectionGroup
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from ..events.batch import Position
from .record_batches import expand_batches
from .records import compute_checksums

# Decompressed bytes per response. Batches beyond these are fetched again.
_MAX_RESPONSE_BYTES, _MAX_PARTITION_BYTES = 64 << 20, 4 << 20
# The broker returns the first batch in full, whatever its size.
_VERIFICATION_BYTES = 64 << 10


class FetchGuard:
    """Limits decompression, and detects log truncation and compaction.

    aiokafka has no hook for these and no leader epochs, so this wraps its client's `send`. A log is truncated only
    by a restart or a leader change. So the first response for a partition on each connection, and after each error,
    is released only if the log still contains the `last` record of `get_position(partition)`.
    """

    def __init__(self, consumer: AIOKafkaConsumer, get_position: Callable[[TopicPartition], Position]) -> None:
        self._client: Any = consumer._client
        self._send, self._client.send = self._client.send, self._send_guarded
        self._get_position = get_position
        self.check_headers = False
        """See `expand_batches`."""
        self.verified: dict[TopicPartition, object] = {}
        """By partition, the connection on which it was verified."""
        self.truncated: set[TopicPartition] = set()
        """Partitions whose `last` record is missing or different. They deliver no more records."""
        self.compacted: set[TopicPartition] = set()
        """Partitions in which compaction has removed offsets that were being fetched. The caller may clear it."""

    async def _send_guarded(self, node_id: int, request: Any, **options: Any) -> Any:
        if not isinstance(request, FetchRequest):
            return await self._send(node_id, request, **options)
        await self._client.ready(node_id)
        connection = self._client._conns.get((node_id, ConnectionGroup.DEFAULT))
        response = await self._send(node_id, request, **options)
        offsets = {
            (topic, partition_index): offset
            for topic, partitions in request.topics
            for partition_index, offset, _ in partitions
        }
        remaining_bytes = _MAX_RESPONSE_BYTES
        for topic, partitions in response.topics:
            for index, (partition_index, error_code, *fields, data) in enumerate(partitions):
                partition = TopicPartition(topic, partition_index)
                if error_code:
                    self.verified.pop(partition, None)
                    continue
                if partition not in self.verified or self.verified[partition] is not connection:
                    if await self._is_truncated(node_id, partition):
                        self.truncated.add(partition)
                    self.verified[partition] = connection
                max_bytes = 0 if partition in self.truncated else min(remaining_bytes, _MAX_PARTITION_BYTES)
                batches = expand_batches(data or b"", offsets[partition], max_bytes, self.check_headers)
                remaining_bytes -= batches.processed_bytes
                if batches.has_removed_offsets:
                    self.compacted.add(partition)
                partitions[index] = (partition_index, error_code, *fields, batches.data)
        return response

    async def _is_truncated(self, node_id: int, partition: TopicPartition) -> bool:
        position = self._get_position(partition)
        if "last" not in position:
            return False
        offset, checksum = position["last"]
        topics = [(partition.topic, [(partition.partition, offset, _VERIFICATION_BYTES)])]
        response = await self._send(node_id, FetchRequest(0, 0, _VERIFICATION_BYTES, READ_COMMITTED, topics))
        _, error_code, *fields, data = response.topics[0][1][0]
        if error_code == errors.OffsetOutOfRangeError.errno:
            # Retention has deleted the record.
            return False
        if error_code:
            raise errors.for_code(error_code)(partition)
        batches = expand_batches(data or b"", offset, _VERIFICATION_BYTES, check_headers=True)
        aborted_transactions = fields[-2 if response.API_VERSION >= 11 else -1]
        unpacked = PartitionRecords(
            partition, MemoryRecords(batches.data), aborted_transactions, offset, None, None, True, READ_COMMITTED
        )
        # No other record lay between `last` and the position.
        records = [record for record in unpacked if record.offset < max(position["offset"], offset + 1)]
        if not records:
            return bool(batches.data) and not batches.has_removed_offsets
        return [record.offset for record in records] != [offset] or compute_checksums(records)[0] != checksum
