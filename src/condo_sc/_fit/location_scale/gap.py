"""Each gene's gap: the target's mean less the source's, in cells of the same kinds."""

from typing import NamedTuple

import numpy as np

from ..._models.conditional import PRIOR_DOF
from ..._stats.shrink import OUTLIER, pooled_share, shrink
from ..._stats.trend import Estimate, Trend
from .compare import Comparison
from .sums import Settings, free_of_zeros

# Cells vary in depth, so even two halves of one batch differ in detection by this share more than chance.
_USUAL_EXCESS = 0.1


class Gap(NamedTuple):
    value: np.ndarray
    variance: np.ndarray
    start: np.ndarray
    """The source's mean, less the noise that shrinkage took from the gap."""
    middle: np.ndarray
    """Both sides' mean, weighted by precision."""


class Detection(NamedTuple):
    surplus: np.ndarray
    """How much more often the target detects each gene, as a z-score."""
    excess: float
    """The mean of its square, less the most that chance gives."""
    differs: float
    """From 0 to 1, how sure it is that the sides detect genes at different rates."""
    depth: float
    """From 0 to 1, how much they differ in depth, as far as the genes that have zeros can tell."""

    @classmethod
    def of(cls, comparison: Comparison, inflation: float) -> "Detection":
        testable = comparison.rate_noise > 1e-15
        error = np.sqrt(inflation * np.where(testable, comparison.rate_noise, np.inf))
        surplus, n_genes = (comparison.target.rate - comparison.source.rate) / error, max(int(testable.sum()), 1)
        excess = max(float(surplus @ surplus) / n_genes - 1 - OUTLIER * (2 / n_genes) ** 0.5, 0.0)
        differs = excess**2 / (excess**2 + _USUAL_EXCESS**2)
        return cls(surplus, excess, differs, differs * float(testable.mean()) * excess / (1 + excess))


def level(comparison: Comparison) -> np.ndarray:
    """Both sides' mean. Weighting by precision makes it independent of the gap's noise, so a prior can follow it."""
    s, t = comparison.source, comparison.target
    return s.mean + (t.mean - s.mean) * s.mean_noise / (s.mean_noise + t.mean_noise)


def estimate_gap(
    comparison: Comparison,
    settings: Settings,
    inflation: float,
    trend: Trend | None,
    scale: np.ndarray,
    detection: Detection,
) -> Gap:
    """The sides are taken to be equally noisy but for `scale`, since a count's variance grows with its mean."""
    s, t = comparison.source, comparison.target
    ratio = scale**2
    within = (s.within * t.mean_noise + t.within / ratio * s.mean_noise) / (s.mean_noise + t.mean_noise)
    within = _moderated(within, comparison, trend) if trend else within
    both = s.mean_noise + ratio * t.mean_noise
    source_share, gap, noise = s.mean_noise / both, t.mean - s.mean, inflation * within * both
    middle = s.mean + source_share * gap
    if settings.keep_zeros:
        # Where the sides detect alike, a difference in detection is noise, and the non-zero values alone give the gap.
        measured = (s.rate > 0) & (t.rate > 0)
        sparse = 1 - free_of_zeros(s.rate, t.rate)
        alike = (1 - detection.differs) * sparse * measured * bool(trend)
        rate = s.rate + source_share * (t.rate - s.rate)
        n_s, n_t = np.maximum(s.detected, 1), np.maximum(t.detected, 1)
        spread = (s.spread * (n_s - 1) + t.spread / ratio * (n_t - 1) + s.height**2 / 4) / (n_s + n_t - 1)
        gap += alike * (rate * (t.height - s.height) - gap)
        own_noise = inflation * rate**2 * spread * (1 / n_s + ratio / n_t)
        noise = (1 - alike) ** 2 * noise + alike * (2 - alike) * own_noise
        # Zeros make one map move the strata unequally, so a gap on which they disagree says less of any one cell.
        disagreement = np.maximum(ratio * s.between + t.between - 2 * scale * comparison.covariance, 0)
        noise += settings.unseen * disagreement * sparse * bool(trend)
    measured = noise > (1e-10 * middle) ** 2
    if trend and measured.any():
        # Among zeros a batch multiplies a mean; elsewhere it moves it by a share of the spread.
        unit = middle if settings.keep_zeros and not settings.signed else np.sqrt(within * (1 + ratio))
        unit = np.maximum(unit, 1e-3 * np.abs(unit[measured]).mean() + 1e-150)
        pooled = shrink(Estimate(gap / unit, np.where(measured, noise / unit**2, np.inf)), trend)
        gap, noise = np.where(measured, pooled.value * unit, gap), np.where(measured, pooled.variance * unit**2, 0)
    return Gap(gap, noise, middle - source_share * gap, middle)


def _moderated(within: np.ndarray, comparison: Comparison, trend: Trend) -> np.ndarray:
    """With few samples a gene's variance is a guess, so it is pulled towards that of genes of like expression."""
    s, t = comparison.source, comparison.target
    share = PRIOR_DOF / (s.dof + t.dof + PRIOR_DOF) * free_of_zeros(s.rate, t.rate)
    usual = trend.mean(within, np.ones(len(within))).value
    # A variance that is further off than chance takes it belongs to a gene in other units.
    distance = np.clip(np.log(usual + 1e-300) - np.log(within + 1e-300), -OUTLIER, OUTLIER)
    return within * np.exp(pooled_share(len(within)) * share * distance)


def detection_gap(comparison: Comparison, lifted: np.ndarray) -> float:
    """How far the reference's detection rates exceed the source's beyond sampling noise, as a share of their size.

    The share `lifted` of the source's zeros counts as detected.
    """
    s, t = comparison.source, comparison.target
    s = s._replace(rate=s.rate + lifted * (1 - s.rate))
    rate = (s.rate + t.rate) / 2
    excess = (s.rate - t.rate) ** 2 - rate * (1 - rate) * (s.mean_noise + t.mean_noise)
    return float(np.sqrt(max(excess @ np.sign(t.rate - s.rate), 0) / (rate @ rate)))
