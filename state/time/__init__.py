"""Timestamps and durations, in microseconds."""
