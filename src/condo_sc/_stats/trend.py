"""Averages over genes of like expression, as straight pieces between knots."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

TINY = 1e-100
"""Added to a divisor that may be zero."""
_KNOTS_BY_RANK, _KNOTS_BY_ROOT = 10, 8
# A knot is pulled towards the average of all entries with the strength of this many of its own.
_MEAN_PRIOR, _RATIO_PRIOR = 10, 5


class Estimate(NamedTuple):
    value: np.ndarray
    variance: np.ndarray


class Trend:
    """Each entry has a `place` from 0 to ``n_knots - 1``, and is shared between the two knots beside it."""

    def __init__(self, place: np.ndarray, n_knots: int) -> None:
        self._shape, place = place.shape, place.ravel()
        below = np.minimum(place.astype(np.int32), n_knots - 2)
        shares, knots = np.column_stack([below + 1 - place, place - below]), np.column_stack([below, below + 1])
        starts = np.arange(0, knots.size + 1, 2, dtype=np.int32)
        self._from_knots = csr_array((shares.ravel(), knots.ravel(), starts), (len(place), n_knots))
        self._to_knots = self._from_knots.T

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
        return self._to_knots @ values.ravel()

    def between(self, knots: np.ndarray) -> np.ndarray:
        """At each entry, what the (knots,) values come to."""
        return (self._from_knots @ knots).reshape(self._shape)

    def mean(self, values: np.ndarray, weights: np.ndarray) -> Estimate:
        """The weighted average near each entry, and its variance if the weights are precisions."""
        sums, mass = self.sums(weights * values), self.sums(weights)
        own = self._sizes / (self._sizes + _MEAN_PRIOR) * (mass > 0)
        near, overall = own / (mass + (mass == 0)), (1 - own) / mass.sum()
        return Estimate(self.between(near * sums + overall * sums.sum()), self.between(near + overall))

    def ratio(self, above: np.ndarray, below: np.ndarray) -> np.ndarray:
        """Near each entry, the sum of `above` over the sum of `below`. Entries with nothing below do not count."""
        tops, bottoms, sizes = self.sums(above), self.sums(below), self.sums(below > 0)
        overall = tops.sum() / (bottoms.sum() + TINY)
        return self.between(overall + (tops / (bottoms + TINY) - overall) * sizes / (sizes + _RATIO_PRIOR))

    @cached_property
    def _sizes(self) -> np.ndarray:
        return self.sums(np.ones(self._shape))
