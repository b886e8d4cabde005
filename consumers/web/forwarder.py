"""Forwards events posted to a Kafka worker to its input topics, so that every replay includes them."""

import threading
from contextlib import closing
from typing import TYPE_CHECKING

from ...stream.events.batch import EventBatch

if TYPE_CHECKING:
    from ...stream.kafka import KafkaCluster
    from ...stream.kafka.producer import Producer

_DELIVERY_TIMEOUT_SECONDS = 30


class KafkaForwarder:
    """A producer for `cluster` that connects on first use. Its methods block."""

    def __init__(self, cluster: KafkaCluster) -> None:
        self._cluster = cluster
        self._producer: Producer | None = None
        # A failure is raised once, and must reach the request whose events it concerns.
        self._lock = threading.Lock()

    def forward_batch(self, batch: EventBatch) -> EventBatch:
        """Send the valid events of `batch`, and return it once Kafka has acknowledged them."""
        from ...stream.kafka.producer import Producer

        with self._lock:
            self._producer = self._producer or Producer(self._cluster, timeout=_DELIVERY_TIMEOUT_SECONDS)
            self._producer.send_batch(batch)
            self._producer.flush()
        return batch

    def fetch_acknowledged_offsets(self) -> dict[str, int]:
        """Return the input topics' end offsets by position key, or `{}` if no events were ever forwarded."""
        from ...stream.kafka.admin import KafkaAdmin
        from ...stream.kafka.config import LATEST
        from ...stream.kafka.positions import list_input_partitions

        if self._producer is None:
            return {}
        with closing(KafkaAdmin(self._cluster)) as admin:
            partitions = list_input_partitions(admin.describe_topics(self._cluster.input_topics))
            end_offsets = admin.list_offsets([item.partition for item in partitions], LATEST, committed=False)
        return {item.key: end_offsets[item.partition] for item in partitions}

    def close(self) -> None:
        """Close the producer, if it was opened."""
        with self._lock:
            if self._producer is not None:
                self._producer.close()
