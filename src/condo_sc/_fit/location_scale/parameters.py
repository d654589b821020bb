"""From one source's comparison with its reference to a scale and a shift for each gene."""

from typing import NamedTuple

import numpy as np

from ..._stats.shrink import OUTLIER
from ..._stats.trend import Trend
from .calibration import calibrate
from .compare import Comparison, Weighted
from .detection import Lift
from .gap import Detection, Gap, estimate_gap, level
from .scale import Scale, spread_scale
from .sums import Settings

# To make up for undetected values the others are raised: freely by a factor, and beyond it as far as serves the mean of
# this many cells. The factor is the second where the states are cell types, so that no gap comes from composition.
_FREE_RISES, _COMPENSATED_CELLS = (1.4, 2.0), 2.0
# No mean is cut to less than this share, so that the largest values survive.
_SMALLEST_FACTOR = 0.02
# A scale gives way to the zeros or to the ceiling by this factor at most.
_LEEWAY = 2.0
# No non-zero value is expected more than this many deviations below their mean.
_LOWEST = 2.5


class Parameters(NamedTuple):
    scale: np.ndarray
    shift: np.ndarray
    scale_se: np.ndarray
    """NaN where no scale was fitted."""
    shift_se: np.ndarray


class Bounds(NamedTuple):
    nonnegative: bool
    ceiling: float
    """No value of the fit is mapped above it."""
    largest: np.ndarray
    """(genes,) the source's largest values."""
    typed: float = 0.0
    """From 0 to 1, how far the states are known to be cell types."""


def solve(
    comparison: Comparison, settings: Settings, bounds: Bounds, lift: Lift, inflation: float, scaled: bool
) -> Parameters:
    """The map of genes that have values on both sides. `inflation` multiplies every sampling variance."""
    s, t = comparison.source, comparison.target
    trend = Trend.by_rank(level(comparison)) if settings.shrink else None
    detection = Detection.of(comparison, inflation)
    fitted = spread_scale(comparison, settings, inflation, trend, detection) if scaled else Scale.one(len(s.mean))
    gap = estimate_gap(comparison, settings, inflation, trend, fitted.without_noise(detection.depth), detection)
    if trend:
        fitted = calibrate(fitted, _less_lifts(comparison, lift), detection)
    scale, leeway = fitted.value, np.where(np.isnan(fitted.log_variance), 1, _LEEWAY)
    pivot, pivot_variance = gap.start, gap.variance
    shift = gap.start + gap.value - scale * gap.start
    if settings.keep_zeros:
        pivot_variance = gap.variance / np.maximum(s.rate, t.rate) ** 2
    if settings.keep_zeros and settings.signed:
        pivot = np.where(s.rate > 0, s.height, t.height)
        shift = pivot + gap.value / np.maximum(s.rate, t.rate) - scale * pivot
    elif not settings.signed and (settings.keep_zeros or bounds.nonnegative):
        height, new_height = _heights(s, t, gap, lift, bounds.typed)
        carried = new_height - scale * height
        if settings.keep_zeros:
            pivot, shift = height, carried
        else:  # Zeros cannot go below the floor, so the other values must carry a downward shift alone.
            held = np.maximum(shift, 0) * (1 - _share_lifted(s, t, detection)) * settings.shrink
            scale = np.minimum(scale + held / np.maximum(gap.start, 1e-300), leeway * scale)
            shift = np.where(shift > 0, shift - held, np.minimum(carried, 0))
            pivot = np.where(shift > 0, pivot, height)
        if bounds.nonnegative:
            shift = _allow_for_floor(scale, shift, height, s.spread)
        # The map turns about the mean, which stays where it is, and only then moves down.
        room = (bounds.ceiling - scale * pivot - shift) / np.maximum(bounds.largest - pivot, 1e-100)
        flatter = np.clip(room, scale / leeway, scale)
        scale, shift = flatter, np.minimum(shift + (scale - flatter) * pivot, bounds.ceiling - flatter * bounds.largest)
    scale_se = scale * np.sqrt(fitted.log_variance)
    return Parameters(scale, shift, scale_se, np.sqrt(pivot_variance + (pivot * np.nan_to_num(scale_se)) ** 2))


def _less_lifts(comparison: Comparison, lift: Lift) -> Comparison:
    """Take what the lifted zeros give out of the target's means, which then ask for a scale of the other values."""
    if not lift.share.any():
        return comparison
    s, t, contrast = comparison.source, comparison.target, comparison.contrast
    rate, zeros = np.maximum(s.rate, t.rate) + 1e-300, 1 - s.rate
    rise = (t.mean - zeros * lift.average) / np.maximum(rate - zeros * lift.share, s.rate + 1e-9) - t.mean / rate
    given = lift.average * (contrast.total - contrast.by_rate) + (lift.share > 0) * rise * contrast.by_rate
    return comparison._replace(contrast=contrast._replace(product=contrast.product - given))


def _heights(s: Weighted, t: Weighted, gap: Gap, lift: Lift, typed: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the source's non-zero values, and what it must become for them to close the gap alone."""
    height = np.where(s.rate > 0, s.height, t.height)
    height = np.maximum(height + gap.start - s.mean, height / 2)
    start = (
        np.maximum(gap.start, np.minimum(_SMALLEST_FACTOR * gap.middle, np.where(s.rate > 0, s.mean, np.inf))) + 1e-150
    )
    factor = 1 + (gap.value - np.maximum(1 - start / height, 0) * lift.average) / start
    new_height = height * np.maximum(factor, _SMALLEST_FACTOR * np.minimum(t.height / height + (t.rate == 0), 1))
    # Values raised above both sides' own add noise to each cell, which is weighed against the error in the mean.
    raised = np.maximum(new_height - np.interp(typed, (0, 1), _FREE_RISES) * np.maximum(height, t.height), 0)
    missed = np.maximum(1 - s.rate, 0)
    return height, new_height - raised * missed / (missed + _COMPENSATED_CELLS * s.rate)


def _share_lifted(s: Weighted, t: Weighted, detection: Detection) -> np.ndarray:
    """How much of an upward shift the zeros take.

    Any lift puts them above all of the reference's zeros, which a rank test calls a difference. So they take it only
    where the reference clearly detects more, or where zeros are too few for such a test to notice.
    """
    noticed = (1 - s.rate) * (1 - t.rate) * np.sqrt(3 / (s.mean_noise + t.mean_noise))
    return np.clip(np.maximum(detection.surplus - max(OUTLIER - detection.excess, 0), 1 - noticed), 0, 1)


def _allow_for_floor(scale: np.ndarray, shift: np.ndarray, height: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The shift that gives the non-zero values the same mean once they are floored at zero as `shift` does without.

    They are taken to follow a generalised Pareto distribution, for which that has a closed form.
    """
    lowest = np.maximum(height - _LOWEST * np.sqrt(spread), 0)
    genes = np.flatnonzero((-shift > scale * lowest) & (spread > 0))
    scale, lowest, mean = scale[genes], lowest[genes], height[genes] - lowest[genes]
    left = np.maximum((height[genes] + shift[genes] / scale) / mean, 1e-6)
    power = (mean**2 - spread[genes]) / (mean**2 + spread[genes])
    power, result = np.where(power == 0, 1e-9, power), shift.copy()
    result[genes] = -scale * (lowest - mean * np.expm1(power * np.log(left)) / power)
    return result
