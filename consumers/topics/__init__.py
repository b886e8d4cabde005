"""Feeds as Kafka topics."""
