"""Recommendation of items for a user, and of references for a manuscript."""
