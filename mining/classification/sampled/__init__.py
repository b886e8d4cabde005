"""DYCOS as published: `--method sampled`."""

from .classifier import SampledClassifier, SampledSettings, compute_walk_count

__all__ = ["SampledClassifier", "SampledSettings", "compute_walk_count"]
