"""Gaussians that all batches share, with one covariance, and with each batch's own weights."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .clusters import sums

_STEPS = 5


class Mixture(NamedTuple):
    slopes: np.ndarray
    """(components, Gaussians)."""
    intercepts: np.ndarray
    """(batches, Gaussians)."""

    def scores(self, points: np.ndarray, batch: np.ndarray | int) -> np.ndarray:
        """(cells, Gaussians) log posteriors, but for a constant in each row."""
        return points @ self.slopes + self.intercepts[batch]


def fit_mixture(
    points: np.ndarray, batch: np.ndarray, n_batches: int, start: np.ndarray, allowed: np.ndarray | None = None
) -> Mixture:
    """A few steps of EM from the Gaussian that each cell starts in, or none for -1. `allowed` is (cells, Gaussians)."""
    shares, width = (start[:, None] == np.arange(start.max() + 1)).astype(float), points.shape[1]
    for _ in range(_STEPS):
        sizes = shares.sum(axis=0) + 1e-9
        means = shares.T @ points / sizes[:, None]
        scatter = points.T * shares.sum(axis=1) @ points - means.T * sizes @ means
        # As many cells of the mean variance as there are components keep the covariance invertible.
        covariance = (scatter + (width * np.trace(scatter) / sizes.sum() + 1) * np.eye(width)) / sizes.sum()
        slopes = np.linalg.solve(covariance, means.T)
        weights = sums(shares, batch, n_batches) + 0.5 * sizes / sizes.mean() + 1e-3
        mixture = Mixture(slopes, np.log(weights) - (means.T * slopes).sum(axis=0) / 2)
        scores = mixture.scores(points, batch)
        shares = softmax(scores if allowed is None else np.where(allowed, scores, -np.inf), axis=1)
    return mixture
