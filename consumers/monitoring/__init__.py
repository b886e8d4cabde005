"""Metrics and recent history."""
