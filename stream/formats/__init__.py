"""Readers of text and table formats."""
