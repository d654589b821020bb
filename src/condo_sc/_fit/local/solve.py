"""From the mean that each state should have to the shift, and the lift of its zeros, that give it."""

import numpy as np

from ..._stats.shrink import clear_mean, moderate
from ..._stats.trend import TINY
from ..hurdle import floored_mean
from ..location_scale.detection import Detected, Lift, missed_values
from ..location_scale.sums import NEIGHBOURHOOD
from .compare import Comparison

# To make up for zeros, the other values' mean may rise this many deviations above that of the target's.
_HIGHEST = 2.0
_NEWTON_STEPS = 8
# Where all zeros move, those of a state leave the floor only if it asks to have this share of them lifted.
_MOST_ZEROS = 0.25


def solve(comparison: Comparison, detected: Detected | None, ceiling: float) -> tuple[np.ndarray, Lift]:
    """(states, genes) shifts, and what becomes of the zeros. They are lifted only if the target's are `detected`."""
    shared, source, target, scale = comparison.shared, comparison.source, comparison.target, comparison.scale
    before = source.mapped(shared.scale, shared.shift, shared.floor)
    rate, sd = source.rate, scale * source.sd
    goal = shared.average(source) + comparison.gap.value
    highest = np.maximum(np.maximum(target.mean + _HIGHEST * target.sd, before.mean), source.mean)
    lift = _lift(comparison, detected, goal - before.average, ceiling) if detected else Lift.none(goal.shape)
    moving = np.zeros(goal.shape, bool)
    if shared.moves_zeros:
        # Zeros that the shared map left on the floor stay there without clear evidence, or a rank test would see it.
        moving = (_further_share(comparison) > _MOST_ZEROS) | (shared.zero > 0) | (not shared.floor)
    mean = np.minimum((goal - (1 - rate) * lift.average) / rate, np.inf if shared.signed else highest)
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
    moved = np.maximum(shift, 0) if shared.floor else shift
    return shift, lift._replace(mean=np.where(moving, moved, lift.mean))


def _further_share(comparison: Comparison) -> np.ndarray:
    """The share of zeros that a state asks to lift beyond the shared map's; none within one standard error."""
    surplus, zeros = comparison.surplus, np.maximum(1 - comparison.source.rate, 1e-6)
    return comparison.compared * clear_mean(surplus.value, zeros, surplus.variance / 4 * comparison.shared.shrink)


def _lift(comparison: Comparison, detected: Detected, unmet: np.ndarray, ceiling: float) -> Lift:
    """`unmet` is the part of the goal that the shared map's detected values leave.

    A state that the target lacks keeps the shared map's lift.
    """
    source, target, shared = comparison.source, comparison.target, comparison.shared.lift
    most = np.clip(detected.lowest_rate(target.rate) * detected.shown, shared.share, 1)
    share = np.clip(shared.share + _further_share(comparison), 0, most)
    at = np.nonzero(share * comparison.compared)
    lifted = share[at] * (1 - source.rate[at])
    values = missed_values(target.mean[at], target.sd[at] ** 2, lifted / (source.rate[at] + lifted))
    # Lifts that pass the goal would push down the measured values, which alone tell the state's cells apart. So where
    # the goal asks for lower values than the Gaussian does, it has its way as far as there are detections to go by.
    asked, n_detected = np.clip(unmet[at] / (lifted * values.value + TINY), 0, 1), (comparison.cells * source.rate)[at]
    values = values.times(moderate(asked * n_detected, n_detected, 1, NEIGHBOURHOOD))
    result = Lift(*(field * ~comparison.compared for field in shared))
    for field, found in zip(result, Lift.of(share[at], values, ceiling), strict=True):
        field[at] = found
    return result
