"""Classifiers that propagate a few labels over a whole snapshot, across node types."""
