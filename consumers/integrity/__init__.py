"""Verification and repair of a directory."""
