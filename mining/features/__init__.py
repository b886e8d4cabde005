"""Structural features: counts of the subgraphs around a node."""
