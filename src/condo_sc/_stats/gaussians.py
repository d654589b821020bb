"""Which of some round Gaussians a point belongs to."""

import numpy as np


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
