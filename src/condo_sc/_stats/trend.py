"""Averages over genes of like expression, as straight pieces between knots."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._matrix.threads import kernel

TINY = 1e-100
"""Added to a divisor that may be zero."""
_KNOTS_BY_RANK, _KNOTS_BY_ROOT = 10, 8
# A knot is pulled towards the average of all entries with the strength of this many of its own.
_MEAN_PRIOR, _RATIO_PRIOR = 10, 5


class Estimate(NamedTuple):
    value: np.ndarray
    variance: np.ndarray

    def times(self, factor: np.ndarray) -> "Estimate":
        return Estimate(self.value * factor, self.variance * factor**2)


class Trend:
    """Each entry has a `place` from 0 to ``n_knots - 1``, and is shared between the two knots beside it."""

    def __init__(self, place: np.ndarray, n_knots: int) -> None:
        below = np.minimum(place.ravel().astype(np.uint8), n_knots - 2)
        self._shape, self._n_knots, self._places = place.shape, n_knots, (below, place.ravel() - below)

    @classmethod
    def by_rank(cls, level: np.ndarray) -> "Trend":
        """Knots at the quantiles of a (genes,) level, in any units."""
        grid = np.linspace(0, 1, 4 * _KNOTS_BY_RANK)
        quantiles = np.interp(grid * (len(level) - 1), np.arange(len(level)), np.sort(level))
        # Tied quantiles are set apart, or a rounding error could move a gene across all of its ties.
        quantiles += (grid - 0.5) * (1e-4 * np.abs(quantiles).mean() + 1e-300)
        return cls(np.interp(level, quantiles, grid * (_KNOTS_BY_RANK - 1)), _KNOTS_BY_RANK)

    @classmethod
    def by_root(cls, expression: np.ndarray) -> "Trend":
        """Knots at even steps of the root of (states, genes) expression, which gives the few high genes their own."""
        place = np.sqrt(expression - expression.min())
        place = np.minimum(place / max(np.quantile(place, 0.998), TINY), 1 - 1e-9)
        return cls(place * (_KNOTS_BY_ROOT - 1), _KNOTS_BY_ROOT)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(knots,) the sum of the entries' values at each."""
        return self._both_sums(values, values)[1]

    def between(self, knots: np.ndarray) -> np.ndarray:
        """At each entry, what the (knots,) values come to."""
        out = np.empty(self._shape)
        _interpolate(*self._places, np.ascontiguousarray(knots), knots[1:] - knots[:-1], out.ravel())
        return out

    def mean(self, values: np.ndarray, weights: np.ndarray) -> Estimate:
        """The weighted average near each entry, and its variance if the weights are precisions."""
        sums, mass = self._both_sums(weights * values, weights)
        own = self._sizes / (self._sizes + _MEAN_PRIOR) * (mass > 0)
        near, overall = own / (mass + (mass == 0)), (1 - own) / mass.sum()
        return Estimate(self.between(near * sums + overall * sums.sum()), self.between(near + overall))

    def ratio(self, above: np.ndarray, below: np.ndarray) -> np.ndarray:
        """Near each entry, the sum of `above` over the sum of `below`. Entries with nothing below do not count."""
        (tops, bottoms), sizes = self._both_sums(above, below), self.sums(below > 0)
        overall = tops.sum() / (bottoms.sum() + TINY)
        return self.between(overall + (tops / (bottoms + TINY) - overall) * sizes / (sizes + _RATIO_PRIOR))

    @cached_property
    def _sizes(self) -> np.ndarray:
        return self.sums(np.ones(self._shape))

    def _both_sums(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        out = np.zeros((2, self._n_knots))
        _add(*self._places, np.asarray(first, float).ravel(), np.asarray(second, float).ravel(), out)
        return out


@kernel
def _add(below: np.ndarray, share: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(below)):
        knot, upper, a, b = below[i], share[i], first[i], second[i]
        out[0, knot] += (1 - upper) * a
        out[1, knot] += (1 - upper) * b
        out[0, knot + 1] += upper * a
        out[1, knot + 1] += upper * b


@kernel
def _interpolate(below: np.ndarray, share: np.ndarray, knots: np.ndarray, steps: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(below)):
        out[i] = knots[below[i]] + share[i] * steps[below[i]]
