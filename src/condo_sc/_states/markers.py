"""What the genes that mark two states say of whether they are one.

A batch changes how high a type's markers are, but seldom which they are. So two states of one type share their markers
even where they lie as far apart as unrelated types do, and distances on the axes cannot show that.
"""

import numpy as np

from .._stats.gaussians import mean_squares
from .moves import overlap

# In squared radii: the states that make one neighbourhood.
_REACH = 1.0
# The say of other batches in a state's background. It decides only where its own batches hold nothing else.
_OTHER_BATCHES = 0.05
# The ratio of the densities of the markers' cosine, in one type and in two, is a power of it that is one at this value.
_POWER, _EVEN = 4.0, 0.55
_LEAST_COSINE = 0.02


def marker_odds(states: np.ndarray, counts: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """(states, states) the log likelihood ratio of one type against two unrelated ones. `genes` is (axes, genes)."""
    return _POWER * np.log((marker_cosines(states, counts, genes) + _LEAST_COSINE) / _EVEN)


def marker_cosines(states: np.ndarray, counts: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """(states, states) from 0 for two that have no marker in common, to 1. `counts` is (batches, states)."""
    beside = overlap(counts) ** 2
    # A few doublets at the edge of a population resemble another type, so each state speaks for its neighbourhood.
    states = _average(np.exp(-mean_squares(states, states) / _REACH) * beside * counts.sum(axis=0), states)
    # The background is the other populations of the same batches, each counting once, so a batch's shift cancels.
    gaps = mean_squares(states, states)
    background = _average((beside + _OTHER_BATCHES) * gaps / np.exp(-gaps / _REACH).sum(axis=1) + 1e-12, states)
    markers = np.square(np.maximum((states - background) @ genes, 0))
    markers /= np.linalg.norm(markers, axis=1, keepdims=True) + 1e-300
    return markers @ markers.T


def _average(weights: np.ndarray, states: np.ndarray) -> np.ndarray:
    return weights @ states / weights.sum(axis=1, keepdims=True)
