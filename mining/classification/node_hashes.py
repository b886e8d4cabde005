"""Pseudorandom numbers for nodes that do not depend on the order of arrival, for sampling and breaking ties."""

import numpy as np

from ...state import Network
from ...state.compute.arrays import Array
from ...state.compute.hashing import hash_blocks


def hash_node_keys(network: Network, nodes: Array, seed: int = 0) -> Array:
    """Return a 31-bit hash of `seed` and the `type:id` key of each of `nodes`."""
    salted = np.column_stack([hash_blocks(*network.nodes.ids.text.take(nodes)), np.full(len(nodes), seed % 2**31)])
    return hash_blocks(np.arange(0, salted.size + 1, 2), salted.astype(np.int32).ravel())
