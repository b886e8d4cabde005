"""Mappings from the rows of tables to events."""
