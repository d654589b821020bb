"""Features that turn a Gaussian process into a regression."""

from collections.abc import Callable

import numpy as np

LENGTH_SCALES = (6.4, 3.2, 1.6, 0.8, 0.4, 0.2)
"""In standard deviations of the confounder."""
_MAX_INDUCING = 256
_TOLERANCE = 1e-7


def radial_features(points: np.ndarray, level: np.ndarray | None = None) -> np.ndarray:
    """Of the squared-exponential kernel with unit length, which is halved between different levels."""

    def column(i: int) -> np.ndarray:
        similarity = np.exp(-0.5 * ((points - points[i]) ** 2).sum(axis=1))
        return similarity if level is None else similarity * (1 + (level == level[i])) / 2

    return inducing_features(column, np.ones(len(points)))


def inducing_features(column: Callable[[int], np.ndarray], diagonal: np.ndarray) -> np.ndarray:
    """Features whose inner products are the kernel, by a pivoted Cholesky decomposition.

    Each step adds the point that the earlier ones explain least. With few confounders this soon becomes exact.
    """
    features = np.zeros((min(_MAX_INDUCING, len(diagonal)), len(diagonal)))
    unexplained = diagonal.copy()
    for rank, feature in enumerate(features):
        pivot = int(unexplained.argmax())
        if unexplained[pivot] < _TOLERANCE:
            return features[:rank].T
        feature[:] = (column(pivot) - features[:rank, pivot] @ features[:rank]) / np.sqrt(unexplained[pivot])
        unexplained -= feature**2
    return features.T
