"""Ranking of nodes by importance."""
