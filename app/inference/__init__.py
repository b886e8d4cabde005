"""Inference and checking of a mapping for a table."""
