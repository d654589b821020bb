"""What one batch shows of each gene in each state, and a smooth description of it."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from .._stats.trend import TINY, Trend

# A state is pulled towards its gene's other states, and a gene towards those of like expression, by this many values.
_PRIOR_VALUES, _PRIOR_GENE = 10, 4


class Hurdle(NamedTuple):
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

    def mapped(self, scale: np.ndarray, shift: np.ndarray, floor: bool) -> "Hurdle":
        """The non-zero values after a map. The deviation of floored values is approximate."""
        mean, sd = scale * self.mean + shift, scale * self.sd
        if not floor:
            return Hurdle(self.rate, mean, sd)
        mean, positive = floored_mean(mean, sd)
        return Hurdle(self.rate, mean, sd * np.sqrt(positive))


class StateSums(NamedTuple):
    """(states, genes) sums over a batch's cells."""

    seen: np.ndarray
    """Number of values that are not NaN."""
    detected: np.ndarray
    """Number of those that are not zero."""
    mean: np.ndarray
    """Of the detected values."""
    squares: np.ndarray
    """Sum of their squared deviations."""

    def take(self, states: np.ndarray) -> "StateSums":
        return StateSums(*(field[states] for field in self))

    @property
    def observed(self) -> Hurdle:
        rate = self.detected / np.maximum(self.seen, 1)
        return Hurdle(rate, self.mean, np.sqrt(self.squares / np.maximum(self.detected, 1)))

    def smooth(self, average: np.ndarray, signed: bool) -> Hurdle:
        """The likely distributions, given an `average` that rests on more than the side's own cells.

        A handful of cells says little of a rate or a spread, but both follow the average closely.
        """
        rate = self.observed.rate
        if signed:
            trend, rate = Trend.by_root(average), (self.detected + 1) / (self.seen + 1)
            mean = average / rate
        else:
            # No gene is taken to be silent for certain: it is given half a detection over the whole batch.
            smallest = 0.5 * np.quantile(self.mean[self.detected > 0], 0.1) if self.detected.any() else TINY
            average = np.maximum(average, smallest / (self.seen.sum(axis=0) + 1))
            trend = Trend.by_root(average)
            excess = self.detected * self.mean * (1 - rate) * self.seen / np.maximum(self.seen - 1, 1)
            mean = average + _moderate(excess, self.detected, trend)
            rate = average / mean
        return Hurdle(rate, mean, np.sqrt(_moderate(self.squares, np.maximum(self.detected - 1, 0), trend)))


def _moderate(total: np.ndarray, count: np.ndarray, trend: Trend) -> np.ndarray:
    """``total / count``, pulled towards what the gene's other states and genes of like expression suggest."""
    weight = 1 / (count + _PRIOR_VALUES)
    typical = np.maximum(trend.ratio(total * weight, count * weight), TINY)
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
