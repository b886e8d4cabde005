"""A pseudorandom number generator for kernels, with explicit state."""

import numpy as np

from .jit import kernel


@kernel
def draw_random_bits(state: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return the SplitMix64 state that follows `state`, and 64 random bits."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state, bits ^ (bits >> np.uint64(31))


@kernel
def scale_to_range(bits: np.uint64, count: int) -> int:
    """Map the upper 32 of the random `bits` to an integer in `range(count)`."""
    return int(np.int64(((bits >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)))
