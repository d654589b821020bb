"""The scale that each gene's spreads ask for: the closed form, a guard for genes that hardly vary, and shrinkage."""

from typing import NamedTuple

import numpy as np

from ..._stats.shrink import OUTLIER, pooled_share, shrink
from ..._stats.trend import Estimate, Trend
from .compare import Comparison, Weighted
from .gap import Detection
from .sums import Settings, free_of_zeros

# A variance this far below the squared mean is rounding error.
_ROUNDING = 1e-22
# Spreads that differ up to this factor are ordinary. From twice as much, they are not a matter of noise.
_ORDINARY = np.log(4)
# A log scale with a sampling variance under this is well measured.
_WELL_MEASURED = 0.1
# Two non-zero values can lie as close as they like, so their log scale has a prior even with no other gene to give one.
_LONE_VARIANCE = 1.0


class Scale(NamedTuple):
    value: np.ndarray
    log_variance: np.ndarray
    """NaN where no scale was fitted, and the value is one."""
    from_noise: np.ndarray
    """The part of its logarithm that a difference in noise could explain, which is all of it but a change of units."""

    @classmethod
    def one(cls, n_genes: int) -> "Scale":
        return cls(np.ones(n_genes), np.full(n_genes, np.nan), np.zeros(n_genes))

    def without_noise(self, share: float) -> np.ndarray:
        return self.value * np.exp(-share * self.from_noise)


def least_divergent(p: np.ndarray, q: np.ndarray, w: np.ndarray | float) -> np.ndarray:
    """The a > 0 that minimises ``p a^2 - 2 q a - 2 w log a``, which is equation 17 once the shift is solved for."""
    larger = np.abs(q) + np.sqrt(q * q + 4 * p * w)
    return np.where(q >= 0, larger / (2 * p), 2 * w / (larger + 1e-300))


def spread_scale(
    comparison: Comparison, settings: Settings, inflation: float, trend: Trend | None, detection: Detection
) -> Scale:
    """`inflation` multiplies every sampling variance, and genes share strength along `trend`."""
    s, t = comparison.source, comparison.target
    raw = _spread_ratio(s, t, settings) if settings.keep_zeros else _closed_form(comparison, settings)
    log_scale, variance = raw.value, raw.variance * inflation
    typical, converted = 0.0, _in_other_units(raw, s, t, detection)
    if trend or settings.keep_zeros:
        typical, trust = _plausibility(raw, together=trend is not None)
        trust = np.maximum(trust, converted)
        log_scale = typical + trust * (log_scale - typical)
        variance = np.where(trust > 0, variance / (trust + 1e-300), np.inf)
    fitted = np.isfinite(variance)
    if trend and pooled_share(fitted.sum()):
        log_scale, variance = shrink(Estimate(log_scale, variance), trend)
        # A gene that is too rare to give a scale borrows one; a constant gene has none.
        fitted |= np.minimum(s.rate, t.rate) < 1 - 1e-9
    if settings.keep_zeros:
        log_scale = typical + (log_scale - typical) / (1 + variance / _LONE_VARIANCE)
    log_scale, variance = np.where(fitted, log_scale, 0), np.where(fitted, variance, np.nan)
    return Scale(np.exp(log_scale), variance, log_scale * (1 - converted) * pooled_share(fitted.sum()) * bool(trend))


def _closed_form(comparison: Comparison, settings: Settings) -> Estimate:
    """The logarithm of the paper's scale; zero, with an infinite variance, where a side does not vary."""
    s, t, covariance = comparison.source, comparison.target, comparison.covariance
    total_s, total_t = s.within + s.between, t.within + t.between
    varies = (total_s > _ROUNDING * s.mean**2) & (total_t > _ROUNDING * t.mean**2) & (np.minimum(s.dof, t.dof) > 0.5)
    # In units of each side's own deviation, so that no product overflows.
    total_s, total_t = np.where(varies, total_s, 1), np.where(varies, total_t, 1)
    unit, correlation = np.sqrt(total_t / total_s), covariance / np.sqrt(total_s) / np.sqrt(total_t)
    within_s, within_t, one = s.within / total_s, t.within / total_t, np.ones_like(unit)
    if settings.forward:  # Equation 16 is equation 17 for the inverse map.
        scale = 1 / np.maximum(least_divergent(one, correlation, within_s), 1e-9)
        curvature = 1 + scale**2 * within_s
    else:
        scale = np.maximum(least_divergent(one, correlation, within_t), 1e-9)
        curvature = scale**2 + within_t
    varies &= (scale > 1e-3) & (scale < 1e3)
    share_s, share_t = scale**2 * within_s / curvature, within_t / curvature
    few_s, few_t = (1 / np.maximum(np.minimum(side.dof, side.detected), 0.5) for side in (s, t))
    # The sandwich estimate: the variance of the objective's slope over its squared curvature.
    variance = share_s**2 * _variance_noise(s, few_s, settings) + share_t**2 * _variance_noise(t, few_t, settings)
    noise = (scale * unit) ** 2 * comparison.contrast.source_noise + comparison.contrast.target_noise
    variance += noise / total_s / total_t * (scale / curvature) ** 2
    # Scales are pooled as logarithms, and that of a variance is too low by 1 / dof.
    bias = (share_t / np.maximum(t.dof, 1) - share_s / np.maximum(s.dof, 1)) * settings.shrink
    return Estimate(np.where(varies, np.log(scale * unit) + bias, 0), np.where(varies, variance, np.inf))


def _spread_ratio(s: Weighted, t: Weighted, settings: Settings) -> Estimate:
    """The same for the non-zero values, taken as one stratum, since most strata have few of them."""
    varies = (s.spread > 0) & (t.spread > 0)
    few_s, few_t = (1 / np.maximum(side.detected - 1, 0.01) for side in (s, t))
    ratio = np.divide(t.spread, s.spread, out=np.ones_like(s.spread), where=varies)
    value = (np.log(ratio) + np.minimum(few_t, 1) - np.minimum(few_s, 1)) / 2
    variance = (_variance_noise(s, few_s, settings) + _variance_noise(t, few_t, settings)) / 4
    return Estimate(value * varies, np.where(varies, variance, np.inf))


def _variance_noise(side: Weighted, few: np.ndarray, settings: Settings) -> np.ndarray:
    """Sampling variance of the logarithm of a variance that has ``1 / few`` degrees of freedom."""
    # Positive values are skewed. To first order, a log-normal's excess kurtosis is 16 times its squared variation.
    excess = 0 if settings.signed else 16 * np.minimum(side.spread / (side.height**2 + 1e-300), 1)
    return (2 + excess) * few * (1 + 2 * few)


def _ordinary(distance: np.ndarray, limit: float) -> np.ndarray:
    """One for a logarithm within the limit, fading to zero at twice the factor."""
    return np.clip(1 - (np.abs(distance) - limit) / np.log(2), 0, 1)


def _plausibility(raw: Estimate, together: bool) -> tuple[float, np.ndarray]:
    """The typical log scale, and how far each gene's can be believed.

    A gene that sits at a floor on one side hardly varies there, and matching its spread would magnify noise. It shows
    in a scale that is far from the other genes'.
    """
    typical, limit, measured = 0.0, _ORDINARY, raw.value[raw.variance < _WELL_MEASURED]
    if together and len(measured):
        measured = np.append(measured, [0] * (1 - len(measured) % 2))  # Of two middle values, the nearer to no change.
        typical = float(np.median(measured))
        limit = max(limit, OUTLIER * 1.48 * float(np.median(np.abs(measured - typical))))
    return typical, _ordinary(raw.value - typical, limit) * np.isfinite(raw.variance)


def _in_other_units(raw: Estimate, s: Weighted, t: Weighted, detection: Detection) -> np.ndarray:
    """From 0 to 1, whether a scale far from one is a change of units: the mean has it too, and detection is alike."""
    means = np.log((np.abs(t.height) + 1e-150) / (np.abs(s.height) + 1e-150))
    alike = np.maximum(1 - detection.differs, free_of_zeros(s.rate, t.rate)) * np.isfinite(raw.variance)
    return (1 - _ordinary(raw.value, _ORDINARY)) * _ordinary(raw.value - means, np.log(1.5)) * alike
