"""A Gaussian process for each gene, with its own kernel, amplitude and noise that varies with the confounder."""

from collections.abc import Callable, Iterator

import numpy as np

from .._design.design import Design
from .._design.strata import Strata
from .base import Model
from .conditional import PRIOR_DOF, Conditional
from .smoother import Regression

LENGTH_SCALES = (6.4, 3.2, 1.6, 0.8, 0.4, 0.2)
"""In standard deviations of the confounder."""
_MAX_INDUCING = 256
_TOLERANCE = 1e-7
# A smoothed deviation is not believed below this share of the gene's average.
_LEAST_DEVIATION = 0.2


class GaussianProcess(Regression):
    def noise(self, fitted: Conditional) -> np.ndarray:
        """A second process, on the size of the residuals."""
        pooled = fitted.residual.sum(axis=0) / np.maximum(fitted.dof.sum(axis=0), 1e-9)
        variance = np.where(fitted.dof > 0, fitted.residual / np.maximum(fitted.dof, 1e-9), pooled)
        deviation = np.sqrt(variance)
        # A standard deviation varies like the mean of values that have half the variance.
        within = (self.sizes - 1) @ variance / 2
        smooth = self.smoother(deviation, within, np.full(len(pooled), self.sizes.sum())).mean
        shape = np.maximum(smooth, _LEAST_DEVIATION * (self.sizes @ deviation) / self.sizes.sum(), out=smooth) ** 2
        expected = np.einsum("kg,kg->g", fitted.dof, shape[self.own])
        shape *= fitted.residual.sum(axis=0) / np.where(expected > 0, expected, np.inf)
        # As in the mixture, a category with few non-zero values leans on the batch's variance.
        by_effect = self.effects[self.own].T @ np.minimum(fitted.dof, fitted.detected)
        evidence = self.effects / self.effects.sum(axis=1, keepdims=True) @ by_effect
        return (evidence * shape + PRIOR_DOF * pooled) / (evidence + PRIOR_DOF)


def gaussian_processes(design: Design) -> list[Model]:
    strata = design.strata
    if (gram := strata.gram) is not None:
        effects, candidates = np.ones((len(strata), 1)), [inducing_features(gram.__getitem__, gram.diagonal())]
    else:
        effects, candidates = strata.effects(design.additive), list(_radial_features(strata))
    return [GaussianProcess(design, batch, effects, candidates) for batch in range(len(design.batches))]


def _radial_features(strata: Strata) -> Iterator[np.ndarray]:
    """The squared-exponential kernels that a gene chooses from, smoothest first."""
    n_axes = strata.position.shape[1]
    if not n_axes:
        return
    for scale in LENGTH_SCALES:
        yield _radial(strata.position / (scale * n_axes**0.5))
    if strata.level.any():  # Each category bends the shared curve in its own way.
        for scale in LENGTH_SCALES[1:4:2]:
            yield _radial(strata.position / (scale * n_axes**0.5), strata.level)
    if n_axes > 1:  # Only one of the confounders matters to the gene.
        for axis in strata.position.T:
            for scale in LENGTH_SCALES[1::2]:
                yield _radial(axis[:, None] / scale)


def _radial(points: np.ndarray, level: np.ndarray | None = None) -> np.ndarray:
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
