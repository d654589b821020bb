"""From the mean that each state should have to the shift, and the lift of its zeros, that give it."""

import numpy as np

from ..._stats.trend import TINY
from .compare import Comparison
from .describe import floored_mean

# The target clearly detects more if its rate is higher by this much and by this share of the source's zeros, and its
# mean by this many standard errors.
_MORE_DETECTED, _OF_THE_ZEROS, _CLEAR = 0.1, 0.25, 2.0
STRAY = 1 / 3
"""A state that detects a gene at under this share of the highest rate is taken to have it from other cells."""
# To make up for zeros, the other values' mean may rise this many deviations above that of the target's.
_HIGHEST = 3.0
_NEWTON_STEPS = 8


def solve(comparison: Comparison, expressed: np.ndarray, allowance: float) -> tuple[np.ndarray, np.ndarray]:
    """(states, genes) shifts and lifts.

    A state may lift `allowance` zeros for each of its non-zero values, in genes that the target detects at a rate above
    (genes,) `expressed`.
    """
    shared, source, target, scale = comparison.shared, comparison.source, comparison.target, comparison.scale
    before = source.mapped(shared.scale, shared.shift, shared.floor)
    rate, sd, gap = source.rate, scale * source.sd, comparison.gap
    goal = shared.average(source) + gap.value
    clear = _detects_more(comparison, goal) & (target.rate > expressed)
    highest = np.maximum(np.maximum(target.mean + _HIGHEST * target.sd, before.mean), source.mean)
    lift, moving = np.zeros_like(goal), np.zeros(goal.shape, bool)
    if shared.moves_zeros:
        # Zeros that the shared map left on the floor stay there without clear evidence, or a rank test would see it.
        moving = clear | (shared.zero > 0) | (not shared.floor)
    elif allowance:
        # Lifting a marker would hand it to every cell that is mistaken for the state, so its values rise if they can.
        marker = (rate > 0.5) & (rate.min(axis=0) < STRAY * rate) & (goal < rate * (target.mean + 2 * target.sd))
        lift = _within((clear & ~marker) * _lift(comparison, goal), rate, allowance)
    mean = np.minimum((goal - (1 - rate) * lift) / rate, np.inf if shared.signed else highest)
    if not shared.floor:
        shift = np.where(moving, goal - scale * source.average, mean - scale * source.mean)
    else:
        # Starting from the shared map, a state without a gap keeps it exactly.
        shift = shared.shift + (shared.scale - scale) * source.mean
        share, goal = np.where(moving, rate, 1), np.where(moving, goal, mean)
        goal = np.maximum(goal, np.minimum(1e-4 * sd, share * before.mean))
        shift += np.maximum(goal / share - before.mean, 0)
        for _ in range(_NEWTON_STEPS):
            mean, slope = floored_mean(scale * source.mean + shift, sd)
            excess = share * mean + (1 - share) * np.maximum(shift, 0) - goal
            shift -= excess / np.maximum(share * slope + (1 - share) * (shift > 0), 1e-6)
    return shift, np.where(moving, np.maximum(shift, 0) if shared.floor else shift, lift)


def _detects_more(comparison: Comparison, goal: np.ndarray) -> np.ndarray:
    source, target = comparison.source, comparison.target
    higher = goal - source.average > _CLEAR * np.sqrt(comparison.gap.variance)
    more = target.rate - source.rate > np.maximum(_MORE_DETECTED, _OF_THE_ZEROS * (1 - source.rate))
    return comparison.compared & higher & more


def _lift(comparison: Comparison, goal: np.ndarray) -> np.ndarray:
    """The value for zeros that gives the state the target's variance as well as its mean."""
    rate, target = comparison.source.rate, comparison.target
    zeros = np.maximum(1 - rate, 1e-6)
    between = np.maximum(target.variance - rate * (comparison.scale * comparison.source.sd) ** 2, 0)
    least = (goal - rate * (target.mean + _HIGHEST * target.sd)) / zeros
    return np.clip(np.maximum(goal - np.sqrt(between * rate / zeros), least), 0, np.maximum(target.mean, 0))


def _within(lift: np.ndarray, rate: np.ndarray, allowance: float) -> np.ndarray:
    """Keep the lifts that close most of the squared gap for each value that they add."""
    cost = (1 - rate) * (lift > 0)
    order = np.argsort(-(lift**2) * cost, axis=1, kind="stable")
    spent = np.empty_like(cost)
    np.put_along_axis(spent, order, np.take_along_axis(cost, order, axis=1).cumsum(axis=1), axis=1)
    return lift * (spent <= allowance * rate.sum(axis=1, keepdims=True) + TINY)
