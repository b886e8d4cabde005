"""The features of the learned classifier."""

from .features import NodeFeature
from .tokens import AttributeTokens, TimeTokens

FEATURE_CLASSES: list[type[NodeFeature]] = [AttributeTokens, TimeTokens]
"""A classifier that was checkpointed with a different list is rebuilt from the network at its next update."""
