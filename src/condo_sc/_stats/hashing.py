"""Numbers that look random, and follow from their input alone."""

import numpy as np


def mix(keys: np.ndarray) -> np.ndarray:
    """Scramble 64-bit integers, with the constants of SplitMix64. Zero stays zero."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
