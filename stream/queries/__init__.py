"""Queries on an immutable view."""
