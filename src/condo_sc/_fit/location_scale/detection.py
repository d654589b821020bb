"""The rate of detection: which share of a source's zeros is lifted, and to which values."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..._stats.hashing import mix
from ..._stats.shrink import clear_mean, moderate, shrink
from ..._stats.trend import TINY, Estimate, Trend
from ..._summary.summary import FEWEST_STORED, Summary
from ..hurdle import StateSums
from ..states import States, gather
from ..study import Study
from .compare import Comparison
from .sums import NEIGHBOURHOOD

# A state's rate and level lean on the gene's overall ones with the strength of this many cells.
_FEW_CELLS = 4
# The prior odds that a gene which the target detects is not off in a given state.
_ODDS_OF_ON = 4
# How far the states are cell types is judged by this many of the genes that differ most between them.
_MARKERS = 10
# Lifted values may be this many times the level of the lowest state. From twice, that state would be worse off.
_OVERSHOOT = 1.5
# The states' means correct those values by a factor of this prior variance, but within a range, so that they neither
# vanish nor become unlike the target's.
_FACTOR_VARIANCE, _FACTORS = 0.5, (0.1, 1.5)


class Lift(NamedTuple):
    """A share of the zeros, and the middle and width of the range that their values fill evenly."""

    share: np.ndarray
    mean: np.ndarray
    width: np.ndarray

    @classmethod
    def none(cls, shape: int | tuple[int, ...]) -> "Lift":
        return cls(np.zeros(shape), np.zeros(shape), np.zeros(shape))

    @classmethod
    def of(cls, share: np.ndarray, values: Estimate, ceiling: float) -> "Lift":
        """Every lifted value is well above zero, and below the ceiling."""
        mean = np.minimum(values.value, ceiling) * (share > 0)
        width = np.minimum(np.sqrt(12 * values.variance), 2 * np.minimum(ceiling - mean, 0.9 * mean))
        return cls(share * (mean > 0), mean, width)

    @property
    def average(self) -> np.ndarray:
        """What a zero becomes, lifted or not."""
        return self.share * self.mean

    def take(self, genes: np.ndarray) -> "Lift":
        return Lift(*(field[genes] for field in self))


def missed_values(mean: np.ndarray, variance: np.ndarray, missed: np.ndarray) -> Estimate:
    """The mean and variance of the lowest share of a Gaussian level, which is what a shallower batch misses.

    A wide Gaussian would reach below zero, so the mean keeps half of that of a log-normal's lowest share.
    """
    mean, missed = np.maximum(mean, TINY), np.clip(missed, 1e-3, 1 - 1e-9)
    edge = ndtri(missed)
    depth = np.exp(-(edge**2) / 2) / np.sqrt(2 * np.pi) / missed
    least = mean * ndtr(edge - np.sqrt(np.log1p(variance / mean**2))) / missed / 2
    return Estimate(np.maximum(mean - depth * np.sqrt(variance), least), variance * (1 - depth * (edge + depth)))


class Detected:
    """What the target detects in each of its states, which bounds every lift."""

    def __init__(self, study: Study, states: States, measured: np.ndarray) -> None:
        self._study, self._states, self._own = study, states, np.flatnonzero(states.sizes[0])
        self._sums = sums = gather(study, states, 0, self._own, measured)
        # Confounders that name the types have markers, which are on in one state and off in another.
        cells = sums.seen + _FEW_CELLS / 2
        contrast = (sums.detected / cells).max(axis=0) - (1 - (sums.seen - sums.detected) / cells).min(axis=0)
        self.mixed = (1 - np.maximum(np.sort(contrast)[-_MARKERS:], 0).mean()) ** 3
        """From 0 to 1, how far a state may hide several types."""
        n_detected = sums.detected.sum(axis=0)
        overall = n_detected / np.maximum(sums.seen.sum(axis=0), 1)
        odds = _ODDS_OF_ON * (1 - overall) ** sums.seen
        on = np.where(sums.detected > 0, 1, odds / (1 + odds))
        self._rate = on * moderate(sums.detected, sums.seen, overall, _FEW_CELLS)
        self.shown = n_detected >= FEWEST_STORED
        """(genes,) whether there are enough values for a lift to be like them, and give none away."""
        self._most = self.lowest_rate(self._rate).min(axis=0) * self.shown

    def lowest_rate(self, rate: np.ndarray) -> np.ndarray:
        """Among the types that a state may hide: one with a quarter of its cells could hold all of its zeros."""
        return np.maximum(rate - 3 * self.mixed * (1 - rate), 0)

    def lift(self, batch: int, comparison: Comparison, inflation: float, ceiling: float) -> Lift:
        """(genes,) the lift that holds in all of the target's states."""
        result, overall = Lift.none(len(self._most)), comparison.source.rate
        genes = np.flatnonzero((self._most > 0) & (comparison.rate_noise > 1e-15))
        if not len(genes):
            return result
        rates = overall[genes], comparison.target.rate[genes]
        share = _share_asked(*rates, inflation * comparison.rate_noise[genes], bool(self._study.options.shrink))
        genes, share = genes[share > 1e-9], share[share > 1e-9]
        if not len(genes):
            return result
        source = gather(self._study, self._states, batch, self._own, np.ones(len(genes), bool), genes)
        target, goal = StateSums(*(field[:, genes] for field in self._sums)), self._rate[:, genes]
        rate = moderate(source.detected, source.seen, overall[genes], _FEW_CELLS) * (source.seen > 0)
        share = np.clip(((goal - rate) / (1 - rate + TINY)).min(axis=0), 0, np.minimum(share, self._most[genes]))
        cells = 1 / (1 / (source.seen + 1) + 1 / (target.seen + 1) + 1 / NEIGHBOURHOOD)
        values, highest = _values_of_zeros(target, goal, rate, (1 - rate) * cells)
        factor = _factor_asked(source, target, share * values.value, cells)
        values = values.times(np.minimum(factor, highest / values.value))
        for field, found in zip(result, Lift.of(share, values, ceiling), strict=True):
            field[genes] = found
        return result


def _share_asked(source: np.ndarray, target: np.ndarray, noise: np.ndarray, pooled: bool) -> np.ndarray:
    """The share of zeros that brings one rate to the other. If genes are `pooled`, only as far as the gap is clear."""
    if pooled:
        # On the arcsine scale the noise does not depend on the rates.
        own, theirs = (np.arcsin(np.sqrt(np.clip(rate, 0, 1))) for rate in (source, target))
        both = np.sin(own) ** 2 + np.sin(theirs) ** 2
        gap = shrink(Estimate(theirs - own, noise / np.maximum(both * (2 - both), 1e-9)), Trend.by_rank(both))
        target = np.sin(np.clip(own + clear_mean(gap.value, np.ones(1), gap.variance), 0, np.pi / 2)) ** 2
    return (target - source) / np.where(source < 1 - 1e-9, 1 - source, np.inf)


def _values_of_zeros(
    target: StateSums, goal: np.ndarray, rate: np.ndarray, weight: np.ndarray
) -> tuple[Estimate, np.ndarray]:
    """The target's values that the source misses, averaged over the states by the `weight` of the source's zeros.

    Also the most that they may be.
    """
    total, n_detected = target.detected * target.mean, target.detected.sum(axis=0)
    weight = weight / (weight.sum(axis=0) + TINY)
    mean = moderate(total, target.detected, total.sum(axis=0) / n_detected, _FEW_CELLS / 2)
    variance = target.squares.sum(axis=0) / np.maximum(n_detected - (target.detected > 0).sum(axis=0), 1)
    missed = (weight * np.maximum(goal - rate, 0)).sum(axis=0) / ((weight * goal).sum(axis=0) + TINY)
    found = missed_values((weight * mean).sum(axis=0), variance, missed)
    lowest = np.where(target.detected >= FEWEST_STORED, target.mean, mean).min(axis=0)
    highest = _OVERSHOOT * lowest
    return found.times(np.minimum(highest / found.value, 1)), highest


def _factor_asked(source: StateSums, target: StateSums, lift: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(genes,) the posterior mean of f in ``gap = rate * shift + (1 - rate) * f * lift``, over the states.

    A shift moves the states in which the source detects a gene, and a lift the others, so states of unlike rates tell
    the two apart. Beforehand f is about one, and the shift as large as the target's level.
    """
    own, theirs = source.observed, target.observed
    weight = cells * (source.seen > 0) * (target.seen > 0)
    variance = (weight * (own.variance + theirs.variance)).sum(axis=0) / (2 * weight.sum(axis=0) + TINY)
    moved, level = (1 - own.rate) * lift, (target.detected * target.mean).sum(axis=0) / target.detected.sum(axis=0)
    of_shift = (weight * own.rate**2).sum(axis=0) + variance / (level**2 + TINY) + TINY
    apart = moved - own.rate * (weight * own.rate * moved).sum(axis=0) / of_shift
    prior = variance / _FACTOR_VARIANCE + TINY
    score, information = ((weight * apart * other).sum(axis=0) for other in (theirs.average - own.average, moved))
    return np.clip((score + prior) / (information + prior), *_FACTORS)


def keys(summaries: list[Summary]) -> np.ndarray:
    """(sources, genes) random numbers, made of whole counts so that no order, name or rounding changes them."""
    detected, seen = np.array([one.detected for one in summaries[1:]]), np.array([one.seen for one in summaries[1:]])
    sizes, counts = summaries[0].sizes.astype(np.uint64)[:, None], summaries[0].moments.nonzero.astype(np.uint64)
    mixed = mix(mix(mix(sizes) + counts).sum(axis=0) + detected.astype(np.uint64))
    key = (mixed >> np.uint64(33)).astype(np.int32) | 1
    return np.where((detected > 0) & (detected < seen), key, -key)
