"""A conditional model whose mean is a Bayesian regression on features of the confounders."""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from .._design.design import Design
from .._stats.smoother import Smoother
from .base import Model
from .conditional import Conditional

_IMPUTATION_ROUNDS = 4
# A gene has no estimate where, within about this many standard deviations, it is this rarely present next to its best.
_NEARBY, _FEWEST_NEARBY = 0.25, 0.4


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
