"""The default live classifier: votes along edges and tokens, with learned weights for each channel of votes."""

from .classifier import LearnedClassifier

__all__ = ["LearnedClassifier"]
