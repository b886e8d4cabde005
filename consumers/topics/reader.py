"""Reading the feed topics without creating a topic, joining a group or fencing a writer."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
from aiokafka import TopicPartition, errors

from ...state import HinstreamError
from ...stream.kafka.acls import list_topic_acls
from ...stream.kafka.admin import TopicMetadata
from ...stream.kafka.config import EARLIEST, LATEST
from ...stream.kafka.connection import KafkaConnection
from ...stream.model.results import Marker
from ..feeds.encoding import FEEDS, KEYED_FEEDS

PENDING_HEADER = "hinstream-pending"
"""On the last keyed record of a transaction that contains only a part of its windows: their markers."""


class ForeignNetworkError(HinstreamError):
    """The topics contain the feeds of another network."""


class FeedTopicReader:
    """Reads committed records through `connection`. It must be closed.

    Without `topics`, which maps each feed to its topic, it raises `HinstreamError` if a topic is missing.
    """

    def __init__(self, connection: KafkaConnection, topics: dict[str, TopicMetadata] | None = None) -> None:
        self._connection = connection
        self.topics = topics or self._describe_topics()
        self.marker_partition = self.topics["windows"].partitions[0]
        self._consumer: Any = None

    def read_last_marker(self, network: str | None = None) -> Marker | None:
        """Return the last marker, if any. Raises as `decode_marker` does for the network id `network`."""
        record = self.read_last_record(self.marker_partition)
        return record and self.decode_marker(record, network)

    def read_pending_markers(self, last_window: int) -> list[Marker]:
        """Return the markers after `last_window` of windows whose records are committed only in part."""
        partitions = [partition for feed in KEYED_FEEDS for partition in self.topics[feed].partitions]
        records = filter(None, map(self.read_last_record, partitions))
        headers = filter(None, (dict(record.headers).get(PENDING_HEADER) for record in records))
        markers = (marker for header in headers for marker in msgspec.json.decode(header, type=list[Marker]))
        pending = {marker.window: marker for marker in markers if marker.window > last_window}
        return [pending[window] for window in sorted(pending)]

    def read_keyed_records(self, feed: str) -> Iterator[tuple[str, bytes | None]]:
        """Yield the keys and values of the keyed `feed`, oldest first. The value of a tombstone is `None`."""
        for partition in self.topics[feed].partitions:
            for record in self.read_records(partition, *self.get_offset_range(partition)):
                if record.key is None or (record.value is not None and b',"window":' not in record.value):
                    raise HinstreamError(f"{partition.topic} has a foreign record at offset {record.offset}")
                yield record.key.decode(), record.value

    def decode_marker(self, record: Any, network: str | None) -> Marker:
        """Return the marker in `record`. Raises `HinstreamError` if it is invalid, or as `check_network` does."""
        try:
            marker = msgspec.json.decode(record.value or b"", type=Marker)
        except msgspec.MsgspecError:
            raise HinstreamError(
                f"{self.marker_partition.topic} ends in a record that is not a window marker; use another --name"
            ) from None
        self.check_network(marker, network)
        return marker

    def check_network(self, marker: Marker, network: str | None) -> None:
        """Raise `ForeignNetworkError` if the network id `network` is given and differs from that of `marker`."""
        if network not in (None, marker.network):
            raise ForeignNetworkError(
                f"{self.marker_partition.topic} holds the feeds of another network than this directory's. Use that"
                " network's --dir or a backup of it, or another --name;"
                f" or `hinstream rebuild --replace-network {marker.network}` to replace it"
            )

    def get_offset_range(self, partition: Any) -> tuple[int, int]:
        """Return the earliest offset and the last stable offset of `partition`."""
        admin = self._connection.blocking_admin
        return admin.list_offsets([partition], EARLIEST)[partition], admin.list_offsets([partition], LATEST)[partition]

    def read_last_record(self, partition: Any) -> Any:
        """Return the last committed record of `partition`, or `None`."""
        return next(self.read_backwards(partition), None)

    def read_backwards(self, partition: Any) -> Iterator[Any]:
        """Yield the committed records of `partition`, newest first."""
        earliest, end = self.get_offset_range(partition)
        offset_count = 8
        # Aborted transactions occupy offsets, so the last committed record may be far from the end.
        while end > earliest:
            start = max(end - offset_count, earliest)
            yield from reversed(list(self.read_records(partition, start, end)))
            end, offset_count = start, min(offset_count * 8, 1 << 16)

    def read_records(self, partition: Any, start: int, end: int) -> Iterator[Any]:
        """Yield the committed records of `partition` from the offset `start` up to, but excluding, `end`."""
        while start < end:
            records, start = self.fetch_records(partition, start, end)
            yield from (record for record in records if record.offset < end)
            if not records and start < end:
                self._connection.raise_failure()

    def fetch_records(self, partition: Any, offset: int, end: float = math.inf) -> tuple[list[Any], int]:
        """Poll `partition` once from `offset`. Return the records and the next offset; prefetching stops at `end`."""
        consumer = self._consumer = self._consumer or self._connection.start_consumer()
        address = TopicPartition(*partition)

        async def poll_partition() -> tuple[list[Any], int]:
            if consumer.assignment() != {address}:
                consumer.assign([address])
                consumer.seek(address, offset)
            elif await consumer.position(address) != offset:
                consumer.seek(address, offset)
            consumer.resume(address)
            records = await consumer.getmany(timeout_ms=200, max_records=4096)
            if (next_offset := await consumer.position(address)) >= end:
                consumer.pause(address)
            return records.get(address, []), next_offset

        try:
            records, next_offset = self._connection.run_coroutine(poll_partition())
        except errors.OffsetOutOfRangeError:
            raise HinstreamError(
                f"{partition.topic} no longer has offset {offset}: it was deleted or truncated; restart the worker"
            ) from None
        except errors.KafkaError as error:
            raise self._connection.translate_error(error) from None
        self._connection.progress_count += next_offset > offset
        return records, next_offset

    def close(self) -> None:
        """Stop the consumer."""
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            self._connection.stop_client(consumer)

    def _describe_topics(self) -> dict[str, TopicMetadata]:
        cluster, admin = self._connection.cluster, self._connection.admin
        names = {feed: cluster.qualify_name(feed) for feed in FEEDS}
        admin.require_acls(list_topic_acls(names.values(), "Read"))
        topics = admin.describe_topics(list(names.values()))
        if missing_names := [name for name in names.values() if name not in topics]:
            raise HinstreamError(f"Kafka at {cluster} has no topic {', '.join(missing_names)}; check --name")
        return {feed: topics[name] for feed, name in names.items()}
