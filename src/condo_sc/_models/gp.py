"""A Gaussian process for each gene, with its own kernel, amplitude and noise that varies with the confounder."""

from collections.abc import Iterator

import numpy as np

from .._design.design import Design
from .._design.strata import Strata
from .._stats.kernels import LENGTH_SCALES, inducing_features, radial_features
from .._stats.shrink import moderate
from .base import Model
from .conditional import PRIOR_DOF, Conditional
from .regression import Regression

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
        # As in the mixture, a category with few non-zero values is pulled towards the batch's variance.
        by_effect = self.effects[self.own].T @ np.minimum(fitted.dof, fitted.detected)
        evidence = self.effects / self.effects.sum(axis=1, keepdims=True) @ by_effect
        return moderate(evidence * shape, evidence, pooled, PRIOR_DOF)


def gaussian_processes(design: Design) -> list[Model]:
    strata = design.strata
    if (gram := strata.gram) is not None:
        effects, candidates = np.ones((len(strata), 1)), [inducing_features(gram.__getitem__, gram.diagonal())]
    else:
        effects, candidates = strata.effects(design.additive), list(_candidates(strata))
    return [GaussianProcess(design, batch, effects, candidates) for batch in range(len(design.batches))]


def _candidates(strata: Strata) -> Iterator[np.ndarray]:
    """The squared-exponential kernels that a gene chooses from, smoothest first."""
    n_axes = strata.position.shape[1]
    if not n_axes:
        return
    for scale in LENGTH_SCALES:
        yield radial_features(strata.position / (scale * n_axes**0.5))
    if strata.level.any():  # Each category bends the shared curve in its own way.
        for scale in LENGTH_SCALES[1:4:2]:
            yield radial_features(strata.position / (scale * n_axes**0.5), strata.level)
    if n_axes > 1:  # Only one of the confounders matters to the gene.
        for axis in strata.position.T:
            for scale in LENGTH_SCALES[1::2]:
                yield radial_features(axis[:, None] / scale)
