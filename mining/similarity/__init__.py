"""Top-k similarity search along a meta-path."""

from .live import LivePathSim
from .query import find_top_peers

__all__ = ["LivePathSim", "find_top_peers"]
