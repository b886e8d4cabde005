"""Reading and sending events through Kafka. Only the modules that use a client library import it."""

from .config import KafkaCluster

__all__ = ["KafkaCluster"]
