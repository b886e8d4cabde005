"""Errors, validation of settings, and resource limits."""
