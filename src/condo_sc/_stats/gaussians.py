"""Round Gaussians, as the model of cell states has them: their distances and densities, and which holds a point."""

import numpy as np

EFFECTIVE_AXES = 10
"""Errors on different axes are far from independent, so evidence is weighed as if there were this many."""
# States this many squared radii apart, about as far as related types are, share half of their own move.
_REACH = 4.0


def mean_squares(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Squared distances between the rows of two arrays, for each axis. In the model's metric a state's radius is 1."""
    return np.maximum(np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T, 0) / a.shape[1]


def nearness(states: np.ndarray) -> np.ndarray:
    """(states, states) a rational quadratic kernel."""
    return 1 / (1 + mean_squares(states, states) / _REACH)


def log_t(gaps: np.ndarray, variance: np.ndarray | float, tails: float) -> np.ndarray:
    """The log density of mean squares under Student's t on the effective axes, up to a constant."""
    tail = (tails + EFFECTIVE_AXES) * np.log1p(EFFECTIVE_AXES * gaps / variance / tails)
    return -(EFFECTIVE_AXES * np.log(variance) + tail) / 2


def log_densities(points: np.ndarray, centres: np.ndarray, bonus: np.ndarray, variance: float = 1.0) -> np.ndarray:
    """(cells, centres) of round Gaussians whose log weights are `bonus`, but for a constant in each row."""
    scores = points @ (centres.T / variance)
    scores += bonus - np.square(centres).sum(axis=1) / (2 * variance)
    return scores


def chances(scores: np.ndarray) -> np.ndarray:
    """The softmax of each row, in place. No chance is so small that its products would be slow subnormal numbers."""
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(np.maximum(scores, -100, out=scores), out=scores)
    scores /= scores.sum(axis=1, keepdims=True)
    return scores
