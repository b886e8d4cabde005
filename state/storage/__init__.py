"""Serialization, the archive format, atomic file writes and format migrations."""
