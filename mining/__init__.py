"""Algorithms, a package per task. No I/O, no clock, no Kafka."""
