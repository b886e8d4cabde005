"""Keyed records, of which each version replaces the events of the previous one."""
