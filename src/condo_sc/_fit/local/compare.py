"""How far the shared map leaves each of a source's states from the target, and from the other sources."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from ..._matrix.threads import run
from ..._stats.trend import TINY, Estimate
from ..hurdle import Hurdle, StateSums
from ..location_scale.detection import Lift
from ..states import Matched, Modelled
from .gaps import shrink_gaps

# Noise is judged at the expression that the last estimate implies, since few cells misjudge both at once.
_ROUNDS = 2


class Shared(NamedTuple):
    """One source's shared map, and the settings that its states keep to."""

    scale: np.ndarray
    shift: np.ndarray
    lift: Lift
    scalable: np.ndarray
    """(genes,) whether a scale was fitted."""
    moves_zeros: bool
    floor: bool
    signed: bool
    """Whether the data have negative values."""
    shrink: bool
    n_jobs: int | None
    """The threads that this source has to itself."""

    @property
    def zero(self) -> np.ndarray:
        """(genes,) what a zero becomes, on average."""
        return self.lift.average + self.moves_zeros * (np.maximum(self.shift, 0) if self.floor else self.shift)

    def detected(self, rate: np.ndarray) -> np.ndarray:
        """A rate of detection after the map's lift."""
        return rate + (1 - rate) * self.lift.share

    def average(self, values: Hurdle) -> np.ndarray:
        """The mean of all values after the map."""
        return values.mapped(self.scale, self.shift, self.floor).average + (1 - values.rate) * self.zero

    def estimate(self, gap: np.ndarray, noise: np.ndarray, cells: np.ndarray, expression: np.ndarray) -> Estimate:
        if self.shrink:
            return shrink_gaps(gap, noise, cells, expression, self.n_jobs)
        return Estimate(np.where(cells > 0, gap, 0), noise / (cells + TINY))


@dataclass(frozen=True)
class Comparison:
    """The arrays are (states, genes)."""

    shared: Shared
    source: Hurdle
    target: Hurdle
    gap: Estimate
    """What to add to the mean after the shared map."""
    surplus: Estimate
    """What to add to the rate of detection after the shared map."""
    scale: np.ndarray
    compared: np.ndarray
    """Whether the target has a say."""
    remainder: np.ndarray
    """The mean of the source's own cells once the gap is closed, less the target's if it has any."""
    cells: np.ndarray
    """The number of the source's cells behind that."""


def compare(source: StateSums, target: StateSums, shared: Shared, matched: Matched | None) -> Comparison:
    own, theirs = source.observed.average, target.observed.average
    n_own, n_theirs, goal = source.seen, target.seen, theirs
    if matched is not None:
        n_own, n_theirs = np.minimum(n_own, matched[0].cells), np.minimum(n_theirs, matched[1].cells)
        goal = matched[1].mean + shared.scale * (own - matched[0].mean)
    compared = (n_own > 0) & (n_theirs > 0)
    paired = compared.any(axis=1)
    raw = goal - shared.average(source.observed)
    share = n_own / (n_own + n_theirs + TINY)
    theirs = np.where(compared, theirs, goal - raw)
    gap = Estimate(compared * raw / 2, np.zeros_like(raw))

    def describe() -> list[Hurdle]:
        # What the estimate leaves of the gap is sampling error, most of it on the side with fewer cells.
        error, n_cells = compared * (raw - gap.value), n_own + n_theirs
        sides = (source, own, (1 - share) * error / np.maximum(shared.scale, 1)), (target, theirs, -share * error)
        return run(lambda side: _describe(*side, n_cells, shared.signed), sides, shared.n_jobs, "Describing")

    for _ in range(_ROUNDS if paired.any() else 0):
        before, aim = describe()
        after = before.mapped(shared.scale, shared.shift, shared.floor)
        noise = (1 - share) * after.variance + share * aim.variance
        parts = raw, noise, share * n_theirs, (after.average + aim.average) / 2
        gap.value[paired], gap.variance[paired] = shared.estimate(*(part[paired] for part in parts))
    before, aim = describe()
    surplus = Estimate(*np.zeros((2, *raw.shape)))
    if paired.any() and not shared.signed:
        lifted = shared.detected(before.rate)
        own_noise = lifted * (1 - lifted) * (1 - shared.lift.share)
        noise = (1 - share) * own_noise + share * aim.rate * (1 - aim.rate) + 0.01 / (n_own + n_theirs + 1)
        parts = (
            target.observed.rate - shared.detected(source.observed.rate),
            noise,
            share * n_theirs,
            (lifted + aim.rate) / 2,
        )
        surplus.value[paired], surplus.variance[paired] = shared.estimate(*(part[paired] for part in parts))
    scale = np.broadcast_to(shared.scale, raw.shape).copy()
    if matched is not None:
        source, target = _detrend(source, matched[0]), _detrend(target, matched[1])
    if paired.any():
        scale[paired] *= _stretch(source.take(paired), target.take(paired), shared, aim.average[paired])
    cells = n_own if matched is None else n_own * compared
    return Comparison(shared, before, aim, gap, surplus, scale, compared, gap.value - raw, cells)


def _describe(side: StateSums, average: np.ndarray, error: np.ndarray, n_cells: np.ndarray, signed: bool) -> Hurdle:
    if signed:
        return side.smooth(average + error, signed)
    average = np.maximum(average + error, average / 2)
    return side.smooth(average + (average.mean(axis=0) - average) / (n_cells + 1), signed)


def _detrend(side: StateSums, modelled: Modelled) -> StateSums:
    """Take out of a side's spread the part that its own range of a continuous confounder explains."""
    whole = side.observed.variance * side.seen / np.maximum(side.seen - 1, 1)
    return side._replace(squares=side.squares * modelled.residual / (whole + TINY))


def _stretch(source: StateSums, target: StateSums, shared: Shared, expression: np.ndarray) -> np.ndarray:
    """Each state's factor on the shared scale, from the deviations of its non-zero values on the two sides."""
    dofs = [np.maximum(side.detected - 1, 1) for side in (source, target)]
    varies = [side.squares > 1e-12 * side.mean**2 for side in (source, target)]
    usable = shared.scalable & varies[0] & varies[1] & (np.minimum(dofs[0], dofs[1]) > 1)
    # The log of a sum of squares is too low by a known amount, which is large with few values.
    own, theirs = (
        (np.log(np.where(usable, side.squares, 1)) - digamma(dof / 2)) / 2
        for side, dof in zip((source, target), dofs, strict=True)
    )
    # Its noise is taken as twice a Gaussian's, since expression has longer tails.
    cells = usable / (1 / dofs[0] + 1 / dofs[1])
    ratio = theirs - own - np.log(shared.scale)
    # Where a gene has zeros its spread is mostly counting noise, and matching that would stretch the biology. There
    # the states only depart from each other, and what they have in common is left to the shared scale.
    rate = np.minimum(*(side.detected.sum(axis=0) / (side.seen.sum(axis=0) + TINY) for side in (source, target)))
    ratio -= (1 - rate**2) * (ratio * cells).sum(axis=0) / (cells.sum(axis=0) + TINY)
    return np.exp(shared.scalable * shared.estimate(ratio, np.ones_like(own), cells, expression).value)


class Consensus:
    """Where the corrected sources lie in each state, so that they also meet where the target has few cells or none."""

    def __init__(self, comparisons: list[Comparison], own: list[np.ndarray]) -> None:
        self._states = np.unique(np.concatenate(own))
        self._total, self._cells = np.zeros((2, len(self._states), comparisons[0].cells.shape[1]))
        for comparison, states in zip(comparisons, own, strict=True):
            rows = np.searchsorted(self._states, states)
            self._total[rows] += comparison.cells * comparison.remainder
            self._cells[rows] += comparison.cells

    def join(self, comparison: Comparison, states: np.ndarray) -> Comparison:
        rows, shared, own = np.searchsorted(self._states, states), comparison.shared, comparison.cells
        everyone = self._cells[rows]
        others = np.where(own > 0, everyone - own, 0)
        if not (met := (others > 0.5).any(axis=1)).any():
            return comparison
        after = comparison.source.mapped(shared.scale, shared.shift, shared.floor)
        # A source is part of the consensus, so less of its noise shows in its distance from it.
        cells = (others > 0.5) * own * everyone / np.maximum(others, 0.5)
        parts = self._total[rows] / (everyone + TINY) - comparison.remainder, after.variance, cells, after.average
        mean = comparison.gap.value.copy()
        mean[met] += shared.estimate(*(part[met] for part in parts)).value
        return replace(comparison, gap=comparison.gap._replace(value=mean))
