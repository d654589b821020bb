"""Bayesian regression of all genes on shared features, with each gene's own hyperparameters.

The model is ``x = effects @ c + features @ w + noise``. Category effects have a flat prior, since pulling a rare level
towards its own batch's mean would bring the confounding back. The weights have the prior N(0, ratio * noise variance).
One singular value decomposition for each candidate set of features gives every gene's restricted likelihood at every
ratio, so there is no loop over genes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

RATIOS = np.concatenate([[0.0], np.logspace(-4, 7, 34)])
# With few cells the likelihood can favour a curve through every one, which would leave no sign of the noise.
_MOST_SPENT = 0.6


class Smoothed(NamedTuple):
    mean: np.ndarray
    """(strata, genes) posterior mean."""
    dof: np.ndarray
    """(genes,) degrees of freedom that the features took."""
    candidate: np.ndarray
    ratio: np.ndarray


@dataclass(frozen=True)
class _Spectrum:
    project: np.ndarray
    """(rank, own strata) from means to independent components."""
    predict: np.ndarray
    """(strata, rank) from shrunken components back to means."""
    gain: np.ndarray
    """(ratios, rank) share of each component that is signal."""
    log_det: np.ndarray
    """(ratios,)."""


class Smoother:
    """`effects` and each of `candidates` have a row for every stratum; `own` are those with data, of `sizes` cells."""

    def __init__(self, effects: np.ndarray, candidates: list[np.ndarray], own: np.ndarray, sizes: np.ndarray) -> None:
        self.own, self.sizes = own, sizes
        root = np.sqrt(sizes)[:, None]
        left, values, right = np.linalg.svd(root * effects[own], full_matrices=False)
        self.rank = int((values > 1e-9 * values[0]).sum())
        left = left[:, : self.rank]
        self.leverage = (left**2).sum(axis=1)
        self._to_effects = (left * root).T
        self._from_effects = effects @ (right[: self.rank].T / values[: self.rank])
        self._spectra = [self._decompose(features, root) for features in candidates]
        if self._spectra:  # Stacked, so that a block of genes meets all candidates and ratios in a few large steps.
            self._project = np.vstack([one.project for one in self._spectra])
            self._ends = np.cumsum([len(one.project) for one in self._spectra])
            self._spent = np.concatenate([one.gain.sum(axis=1) for one in self._spectra])
            # Each further candidate is another chance to fit noise, so it must earn its place.
            self._penalty = np.concatenate(
                [one.log_det + (RATIOS > 0) * (2 + 2 * np.log1p(i)) for i, one in enumerate(self._spectra)]
            )

    def _decompose(self, features: np.ndarray, root: np.ndarray) -> _Spectrum:
        free = features - self._from_effects @ (self._to_effects @ features[self.own])
        left, values, right = np.linalg.svd(root * free[self.own], full_matrices=False)
        kept = values > 1e-6
        signal = RATIOS[:, None] * values[kept] ** 2
        predict = free @ (right[kept].T / values[kept])
        return _Spectrum((left[:, kept] * root).T.copy(), predict, signal / (1 + signal), np.log1p(signal).sum(axis=1))

    def __call__(self, means: np.ndarray, within: np.ndarray, n_values: np.ndarray) -> Smoothed:
        """Smooth (own strata, genes) `means` of `n_values` values, whose squared deviations sum to `within`."""
        n_genes = means.shape[1]
        # Working about one of the values keeps a constant gene exactly constant.
        centred = means - means[0]
        mean = self._from_effects @ (self._to_effects @ centred)
        centred -= mean[self.own]
        mean += means[0]
        squares = within + np.einsum("k,kg,kg->g", self.sizes, centred, centred)
        dof = n_values - self.rank
        if not self._spectra:
            return Smoothed(mean, np.zeros(n_genes), np.zeros(n_genes, int), np.zeros(n_genes))
        components = np.split(self._project @ centred, self._ends[:-1])
        loss = np.empty((len(self._spectra), len(RATIOS), n_genes))
        for spectrum, part, explained in zip(self._spectra, components, loss, strict=True):
            np.matmul(spectrum.gain, part * part, out=explained)
        # Twice the negative log likelihood, with the noise variance at its best value.
        loss = np.subtract(squares, loss, out=loss).reshape(-1, n_genes)
        np.log(np.maximum(loss, 1e-12 * squares + 1e-300, out=loss), out=loss)
        loss *= dof
        loss += self._penalty[:, None]
        if self._spent.max() > _MOST_SPENT * dof.min():
            loss[self._spent[:, None] > _MOST_SPENT * dof] = np.inf
        best = loss.argmin(axis=0) * (dof > 1)
        candidate, ratio = np.divmod(best, len(RATIOS))
        candidate[ratio == 0] = 0
        for index in np.unique(candidate[ratio > 0]):
            genes, spectrum = np.flatnonzero((candidate == index) & (ratio > 0)), self._spectra[index]
            mean[:, genes] += spectrum.predict @ (spectrum.gain[ratio[genes]].T * components[index][:, genes])
        return Smoothed(mean, self._spent[best], candidate, RATIOS[ratio])
