"""Empirical Bayes: sharing strength between genes of like expression."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

OUTLIER = 3.0
"""Beyond this many standard deviations, a gene is not of the prior's kind."""
_KNOTS = 10
# Each knot also hears the average of all genes, as loudly as this many of its own.
_BORROWED_GENES = 10
_ROUNDS = 3


class Estimate(NamedTuple):
    value: np.ndarray
    variance: np.ndarray


class Trend:
    """Averages over genes of like `level`, which change smoothly with the levels and with the number of genes."""

    def __init__(self, level: np.ndarray) -> None:
        grid = np.linspace(0, 1, 4 * _KNOTS)
        quantiles = np.interp(grid * (len(level) - 1), np.arange(len(level)), np.sort(level))
        # Prising tied quantiles apart keeps a rounding error from moving a gene across all of its ties.
        quantiles += (grid - 0.5) * (1e-4 * np.abs(quantiles).mean() + 1e-300)
        place = np.interp(level, quantiles, grid * (_KNOTS - 1))
        below = np.minimum(place.astype(np.int32), _KNOTS - 2)
        shares, knots = np.column_stack([below + 1 - place, place - below]), np.column_stack([below, below + 1])
        starts = np.arange(0, knots.size + 1, 2, dtype=np.int32)
        self._from_knots = csr_array((shares.ravel(), knots.ravel(), starts), (len(level), _KNOTS))
        self._to_knots = self._from_knots.T
        self._size = self._to_knots @ np.ones(len(level))

    def mean(self, values: np.ndarray, weights: np.ndarray) -> Estimate:
        """The weighted average near each gene, and its variance if the weights are precisions."""
        sums, mass = self._to_knots @ (weights * values), self._to_knots @ weights
        own = self._size / (self._size + _BORROWED_GENES) * (mass > 0)
        knots = np.array([sums, np.ones(_KNOTS)]) * (own / (mass + (mass == 0)))
        knots += np.outer([sums.sum(), 1], 1 - own) / mass.sum()
        return Estimate(self._from_knots @ knots[0], self._from_knots @ knots[1])


def pooled_share(n_genes: float) -> float:
    """How far a prior that is learned from this many genes is used. By Stein's result, three give nothing."""
    return max(1 - 3 / max(n_genes, 1), 0.0)


def shrink(raw: Estimate, trend: Trend) -> Estimate:
    """Posterior means and variances under a Gaussian prior whose centre and width follow the trend.

    A gene of infinite variance gets the prior. An outlier widens its own prior, and so keeps most of its estimate.
    """
    known = np.isfinite(raw.variance)
    if not (share := pooled_share(known.sum())):
        return raw
    unit = np.abs(raw.value[known]).mean() + np.sqrt(raw.variance.min()) + 1e-100
    value, noise = raw.value / unit, np.minimum(raw.variance / unit**2 + 1e-30, 1e30)
    centre = np.full(len(value), value[known].mean())
    width = trend.mean((value - centre) ** 2, known / (noise + noise[known].mean())).value
    for _ in range(_ROUNDS):
        total = noise + width
        precision, reach = known / total, OUTLIER * np.sqrt(total)
        centre, centre_variance = trend.mean(np.clip(value, centre - reach, centre + reach), precision)
        excess, error = trend.mean(np.minimum((value - centre) ** 2, reach**2) - noise, precision**2)
        # A variance that is measured as zero may still be as large as half its own standard error.
        width = np.sqrt(np.maximum(excess, 0) ** 2 + error / 2)
    width += np.maximum((value - centre) ** 2 - OUTLIER**2 * (noise + width), 0)
    pull = noise / (noise + width) * np.where(known, share, 1)
    variance = np.where(known, (1 - pull) * noise, width) + pull**2 * centre_variance
    return Estimate((value + pull * (centre - value)) * unit, variance * unit**2)
