"""What one batch shows of each gene in each state, and a smooth description of it."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

_KNOTS = 8
# A knot of a curve is pulled towards the mean of all knots with the strength of this many entries.
_KNOT_PRIOR = 5
# A state is pulled towards its gene's other states, and a gene towards those of like expression, by this many values.
_PRIOR_VALUES, _PRIOR_GENE = 10, 4
TINY = 1e-100


class Curve:
    """Smooths over all genes and states along their expression, by straight pieces between knots."""

    def __init__(self, expression: np.ndarray) -> None:
        place = np.sqrt(expression - expression.min())
        place = np.minimum(place / max(np.quantile(place, 0.998), TINY), 1 - 1e-9) * (_KNOTS - 1)
        self._knot = place.astype(np.intp)
        self._beyond = place - self._knot

    def ratio(self, above: np.ndarray, below: np.ndarray) -> np.ndarray:
        """At each entry, the sum of `above` over the sum of `below` among entries of like expression."""
        tops, bottoms, counts = self._sum(above), self._sum(below), self._sum(below > 0)
        overall = tops.sum() / (bottoms.sum() + TINY)
        return self._between(overall + (tops / (bottoms + TINY) - overall) * counts / (counts + _KNOT_PRIOR))

    def trend(self, values: np.ndarray, weight: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """At each entry, the weighted mean of `values` of like expression, less what their `noise` explains."""
        return self._between(clear_mean(*map(self._sum, (values * weight, weight, noise * weight**2))))

    def _between(self, knots: np.ndarray) -> np.ndarray:
        return knots[self._knot] + np.diff(knots)[self._knot] * self._beyond

    def _sum(self, values: np.ndarray) -> np.ndarray:
        whole, upper = (np.bincount(self._knot.ravel(), v.ravel(), _KNOTS) for v in (values, values * self._beyond))
        return whole - upper + np.roll(upper, 1)


def clear_mean(total: np.ndarray, weight: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """``total / weight``, which fades to zero as the total comes within two standard errors of it."""
    return total / (weight + TINY) * np.maximum(1 - 4 * variance / (total**2 + TINY), 0)


class Values(NamedTuple):
    """(states, genes) distributions: zero, or with probability `rate` a Gaussian."""

    rate: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    @property
    def average(self) -> np.ndarray:
        return self.rate * self.mean

    @property
    def variance(self) -> np.ndarray:
        return self.rate * (self.sd**2 + (1 - self.rate) * self.mean**2)

    def mapped(self, scale: np.ndarray, shift: np.ndarray, floor: bool) -> "Values":
        """The non-zero values after a map. The deviation of floored values is approximate."""
        mean, sd = scale * self.mean + shift, scale * self.sd
        if not floor:
            return Values(self.rate, mean, sd)
        mean, positive = floored_mean(mean, sd)
        return Values(self.rate, mean, sd * np.sqrt(positive))


class Side(NamedTuple):
    """(states, genes) sums over a batch's cells."""

    seen: np.ndarray
    """Number of values that are not NaN."""
    detected: np.ndarray
    """Number of those that are not zero."""
    mean: np.ndarray
    """Of the detected values."""
    squares: np.ndarray
    """Sum of their squared deviations."""

    def take(self, states: np.ndarray) -> "Side":
        return Side(*(field[states] for field in self))

    @property
    def observed(self) -> Values:
        rate = self.detected / np.maximum(self.seen, 1)
        return Values(rate, self.mean, np.sqrt(self.squares / np.maximum(self.detected, 1)))

    def smooth(self, average: np.ndarray, signed: bool) -> Values:
        """The likely distributions, given an `average` that rests on more than the side's own cells.

        A handful of cells says little of a rate or a spread, but both follow the average closely.
        """
        rate = self.observed.rate
        if signed:
            curve, rate = Curve(average), (self.detected + 1) / (self.seen + 1)
            mean = average / rate
        else:
            # No gene is taken to be silent for certain: it is given half a detection over the whole batch.
            smallest = 0.5 * np.quantile(self.mean[self.detected > 0], 0.1) if self.detected.any() else TINY
            average = np.maximum(average, smallest / (self.seen.sum(axis=0) + 1))
            curve = Curve(average)
            excess = self.detected * self.mean * (1 - rate) * self.seen / np.maximum(self.seen - 1, 1)
            mean = average + _moderate(excess, self.detected, curve)
            rate = average / mean
        return Values(rate, mean, np.sqrt(_moderate(self.squares, np.maximum(self.detected - 1, 0), curve)))


def _moderate(total: np.ndarray, count: np.ndarray, curve: Curve) -> np.ndarray:
    """``total / count``, pulled towards what the gene's other states and genes of like expression suggest."""
    weight = 1 / (count + _PRIOR_VALUES)
    typical = np.maximum(curve.ratio(total * weight, count * weight), TINY)
    # The gene's factor is pulled on the log scale, so that features in other units keep their own size.
    factor = (total * weight).sum(axis=0) / ((count * weight * typical).sum(axis=0) + TINY)
    own = count.sum(axis=0) / (count.sum(axis=0) + _PRIOR_GENE)
    factor = np.where(factor > 0, factor**own, 1 - own)
    return (total + _PRIOR_VALUES * typical * factor) * weight


def floored_mean(mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of a Gaussian whose negative values become zero, and the share that is positive."""
    z = np.clip(mean / (sd + TINY), -30, 30)
    share = ndtr(z)
    return mean * share + sd * np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi), share
