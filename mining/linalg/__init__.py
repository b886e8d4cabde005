"""Sparse and dense matrix operations."""
