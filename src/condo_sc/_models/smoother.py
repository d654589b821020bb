"""Bayesian regression of all genes on shared features, with each gene's own hyperparameters.

The model is ``x = effects @ c + features @ w + noise``. Category effects have a flat prior, since pulling a rare level
towards its own batch's mean would bring the confounding back. The weights have the prior N(0, ratio * noise variance).
One singular value decomposition for each candidate set of features gives every gene's restricted likelihood at every
ratio, so there is no loop over genes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._design.design import Design
from .base import Model
from .conditional import Conditional

RATIOS = np.concatenate([[0.0], np.logspace(-4, 7, 34)])
_IMPUTATION_ROUNDS = 4
# With few cells the likelihood can favour a curve through every one, which would leave no sign of the noise.
_MOST_SPENT = 0.6
# A gene has no estimate where, within about this many standard deviations, it is this rarely present next to its best.
_NEARBY, _FEWEST_NEARBY = 0.25, 0.4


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


class Regression(Model):
    """A smoother for the mean, and one noise variance for each gene."""

    def __init__(self, design: Design, batch: int, effects: np.ndarray, candidates: list[np.ndarray]) -> None:
        super().__init__(design, batch)
        self.effects = effects[self.strata]
        self.smoother = Smoother(self.effects, [c[self.strata] for c in candidates], self.own, self.sizes)
        self.unsmoothed = (self.smoother.rank - 1) / max(len(self.strata) - 1, 1)
        self.position = design.strata.position[self.strata]

    def __call__(self, observed: Conditional) -> Conditional:
        n_values, within = observed.seen.sum(axis=0), observed.residual.sum(axis=0)
        cells = np.repeat(self.cells[:, None], len(n_values), axis=1)
        mean, taken, *_ = self.smoother(observed.mean, within, n_values)
        if len(patchy := np.flatnonzero(n_values < self.sizes.sum())):
            seen = observed.seen[:, patchy]
            mean[:, patchy], taken[patchy] = self._impute(observed.mean[:, patchy], seen, within[patchy])
            cells[:, patchy] *= self._share_seen(seen)
        residual = observed.residual + observed.seen * (observed.mean - mean[self.own]) ** 2
        dof = np.maximum(observed.seen - self.smoother.leverage[:, None] - 1e-9, 0)
        dof *= np.maximum(1 - taken / np.maximum(dof.sum(axis=0), 1e-9), 0)
        observed = observed._replace(residual=residual, dof=dof)
        result = observed.spread(self.own, len(self.strata))
        return result._replace(cells=cells, mean=mean, variance=self.noise(observed))

    def noise(self, fitted: Conditional) -> np.ndarray:
        """(strata, genes) variance, from the residuals at the batch's own strata."""
        pooled = fitted.residual.sum(axis=0) / np.maximum(fitted.dof.sum(axis=0), 1e-9)
        return np.repeat(pooled[None], len(self.strata), axis=0)

    def _impute(self, means: np.ndarray, seen: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Expectation-maximisation: NaN would give each gene its own weights, so it is filled with the prediction."""
        effects = self.effects[self.own]
        by_effect = effects.T @ (seen * means) / np.maximum(effects.T @ seen, 1)
        guess = effects @ by_effect / effects.sum(axis=1, keepdims=True)
        if self.position.size:  # Starting from the nearest values keeps a long gap from flattening the curve.
            nearness = self._nearness[self.own]
            guess += nearness @ (seen * (means - guess)) / (nearness @ seen + 1e-300)
        share = seen / self.sizes[:, None]
        for _ in range(_IMPUTATION_ROUNDS):
            smoothed = self.smoother(guess + share * (means - guess), within, seen.sum(axis=0))
            guess = smoothed.mean[self.own]
        return smoothed.mean, smoothed.dof

    def _share_seen(self, seen: np.ndarray) -> np.ndarray:
        """(strata, genes) share of values present near each stratum; zero if one of its categories has none."""
        members = self.effects[self.own].T
        share = members @ seen / np.maximum(members @ self.sizes, 1)[:, None]
        share = self.effects @ share / self.effects.sum(axis=1, keepdims=True) * (self.effects @ (share == 0) == 0)
        if self.position.size:
            nearby = self._nearness @ seen / (self._nearness @ self.sizes)[:, None]
            share = np.minimum(share, nearby) * (nearby > _FEWEST_NEARBY * nearby.max(axis=0))
        return share

    @cached_property
    def _nearness(self) -> np.ndarray:
        squares = cdist(self.position, self.position[self.own], "sqeuclidean") / self.position.shape[1]
        return (1 + squares / (8 * _NEARBY**2)) ** -4
