"""From one source's comparison with its reference to a scale and a shift for each gene."""

from typing import NamedTuple

import numpy as np

from .compare import NEIGHBOURHOOD, Comparison
from .shrinkage import Estimate, hat_basis, rank_of, shrink

_KNOTS, _COVARIATE_KNOTS = 6, 3
# The calibration counts for half when the comparison has this many effective cells, or this many genes.
_CALIBRATION_CELLS, _CALIBRATION_GENES = 10, 50
# To make up for values that went undetected, the others are raised to this multiple of the reference's at most.
_LARGEST_COMPENSATION = 3.0
_SMALLEST_FACTOR = 0.05
_FEW_DETECTIONS = 3
# Prior variance of the logarithm of a scale of non-zero values, where no other genes inform it.
_LONE_VARIANCE = 1.0
# Shrinkage moves no estimate by more than about this many standard errors.
_REACH = 4.0
# A z-score that no test would notice, and a chi-squared of two degrees that chance reaches once in 1,000.
_HARMLESS, _CLEAR_EFFECT = 0.3, 13.8
_FEW_GENES = 0.05
_TINY = 1e-300


class Parameters(NamedTuple):
    scale: np.ndarray
    shift: np.ndarray
    scale_se: np.ndarray
    shift_se: np.ndarray


class Solver:
    """The estimates for genes that have values on both sides of `comparison`.

    `inflation` multiplies every sampling variance, genes marked `fixed` keep a scale of one, and `pooling` shares
    strength between genes.
    """

    def __init__(self, comparison: Comparison, inflation: float, fixed: np.ndarray, pooling: bool) -> None:
        self.comparison, self.inflation, self.fixed, self.pooling = comparison, inflation, fixed, pooling
        s, t = self.s, self.t = comparison.source, comparison.target
        # The two sides are taken to be equally noisy, since in counts a lucky mean brings a high variance with it. Only
        # a scale that is plainly far from one, as between different units, says otherwise.
        log_scale = np.log(comparison.scale)
        plain = np.maximum(np.abs(log_scale) - np.log(2) - _REACH * np.sqrt(comparison.scale_noise), 0)
        ratio = np.exp(2 * np.copysign(plain, log_scale))
        both = s.mean_noise + t.mean_noise
        self.lean = s.mean_noise / (s.mean_noise + ratio * t.mean_noise)
        """Share of the gap's noise that is the source's."""
        # Weighting by precision makes the level independent of the gap's noise, so the gap's prior can depend on it.
        self.level = s.mean + self.lean * (t.mean - s.mean)
        self.within = (s.within * t.mean_noise + t.within / ratio * s.mean_noise) * s.mean_noise / self.lean / both**2
        self.noise = inflation * self.within * both
        """Sampling variance of the gap between the means."""
        if pooling:
            rank = rank_of(self.level)
            self.basis, self.coarse = hat_basis(rank, _KNOTS), hat_basis(rank, _COVARIATE_KNOTS)

    def moving_zeros(self, nonnegative: bool) -> Parameters:
        """The map ``scale * x + shift`` of all values."""
        gap = self._gap(relative=False)
        log_scale = self._log_scale(gap)
        scale = np.exp(log_scale.value)
        scale = np.where(self.fixed, 1.0, scale * self._calibration(scale))
        centre = self.level - self.lean * gap.value
        shift = centre + gap.value - scale * centre
        if nonnegative:
            # Zeros cannot go below the floor, so the other values must carry a downward shift alone.
            rate = np.where(self.s.rate > 0, self.s.rate, 1.0)
            shift = np.where((shift < 0) & (rate < 1), np.maximum(shift, -scale * np.abs(centre)) / rate, shift)
            if self.pooling:
                stay = (shift > 0) & (centre > 0) & ~self.fixed & self._zeros_should_stay()
                through_zero = np.maximum(1 + gap.value / np.where(stay, centre, 1.0), _SMALLEST_FACTOR)
                scale = np.where(stay, np.minimum(through_zero, _LARGEST_COMPENSATION * scale), scale)
                shift = np.where(stay, 0.0, shift)
        return self._with_errors(scale, shift, log_scale.variance, centre, gap.variance)

    def keeping_zeros(self, signed: bool) -> Parameters:
        """The map ``scale * x + shift`` of the non-zero values, some of which are negative if `signed`.

        It starts by matching the spread of those values. Where the sides detect a gene at different rates, no such map
        matches both the mean and the variance of all values, so it then settles for the least divergence.
        """
        s, t = self.s, self.t
        gap = self._gap(relative=not signed)
        log_scale = self._log_spread_ratio(gap)
        scale, level = np.exp(log_scale.value), np.where(s.rate > 0, s.level, t.level)
        rate = np.maximum(s.rate + self.lean * (t.rate - s.rate), 1e-9)
        level_variance = gap.variance / rate**2
        if signed:
            new_level = level + gap.value / rate
        else:
            overall = np.exp(self._log_scale(gap).value)
            # The share of the variance that lies between the zeros and the rest, which only the level can change.
            from_zeros = level**2 * (1 - s.rate)
            from_zeros /= from_zeros + s.spread + _TINY
            factor = self._level_factor(gap, overall, scale, from_zeros)
            new_level = np.minimum(factor * level, _LARGEST_COMPENSATION * np.maximum(level, t.level))
            reached = np.sqrt(from_zeros * (new_level / level) ** 2 + (1 - from_zeros) * scale**2)
            own, own_variance = self._level_if_detected_alike(rate)
            alike = level_variance / (level_variance + own_variance + _TINY)
            new_level += alike * (own - new_level)
            level_variance *= 1 - alike
            scale = scale * (overall / reached) ** (1 - alike) * self._calibration(overall)
            if self.pooling and len(scale) >= _CALIBRATION_GENES:
                # Nor may making up for undetected values carry a gene out of the range of the reference's values.
                top = (t.level + 3 * np.sqrt(t.spread)).max()
                new_level = np.minimum(new_level, np.maximum(top - 2 * scale * np.sqrt(s.spread), t.level))
        scale = np.where(self.fixed, 1.0, scale)
        return self._with_errors(scale, new_level - scale * level, log_scale.variance, level, level_variance)

    def _zeros_should_stay(self) -> np.ndarray:
        """Where few genes show a batch effect at all: those that show none, and have many zeros.

        Lifting zeros by any amount puts them above all of the reference's, which a rank test would call a difference.
        """
        s, t = self.s, self.t
        noise = self.inflation * (s.mean_noise + t.mean_noise)
        evidence = (t.mean - s.mean) ** 2 / (self.noise + _TINY)
        evidence += np.log(self.comparison.scale) ** 2 / (self.inflation * self.comparison.scale_noise + 1e-30)
        # The z-score that lifting the zeros would give to a Wilcoxon test.
        harm = (1 - s.rate) * (1 - t.rate) * np.sqrt(3 / noise)
        clear = evidence > _CLEAR_EFFECT
        return (harm > _HARMLESS) & ~clear & (clear.mean() < _FEW_GENES)

    def _gap(self, relative: bool) -> Estimate:
        """The target's mean less the source's. Its prior is in units of the level if `relative`, else of the spread."""
        s, t = self.s, self.t
        gap, noise = t.mean - s.mean, self.noise
        measured = noise > (1e-10 * self.level) ** 2
        if not (self.pooling and measured.any()):
            return Estimate(gap, noise)
        unit = np.where(measured, self.level if relative else np.sqrt(self.within), 1.0)
        unit = np.maximum(unit, 1e-3 * unit[measured].mean())
        # A batch may also move all genes of a level by the same amount, whatever their spread.
        covariates = None if relative or len(self.basis) == 1 else self.basis * (unit.mean() / unit)
        raw = Estimate(gap / unit, np.where(measured, noise / unit**2, np.inf))
        pooled = shrink(raw, self.basis, _REACH * np.sqrt(raw.variance), covariates=covariates, heavy=True)
        return Estimate(np.where(measured, pooled.value * unit, gap), np.where(measured, pooled.variance * unit**2, 0))

    def _log_scale(self, gap: Estimate) -> Estimate:
        return self._pool_scales(Estimate(np.log(self.comparison.scale), self.comparison.scale_noise), gap)

    def _log_spread_ratio(self, gap: Estimate) -> Estimate:
        s, t = self.s, self.t
        varies = (s.spread > 0) & (t.spread > 0)
        ratio = np.divide(t.spread, s.spread, out=np.ones_like(s.spread), where=varies)
        # The logarithm of a variance is too low by about 1 / dof, and its noise is about 2 / dof + 2 / dof^2.
        few_s, few_t = (1 / np.maximum(side.detected - 1, 0.01) for side in (s, t))
        value = (np.log(ratio) + (np.minimum(few_t, 1) - np.minimum(few_s, 1)) * varies) / 2
        # Skewed values are noisier still; the kurtosis is that of a log-normal with the same mean and variance.
        w = 1 + np.minimum((s.spread + t.spread) / (s.level**2 + t.level**2 + _TINY), 0.25)
        tails = (w * w * (w * w + 2 * w + 3) - 4) / 2
        noise = np.where(varies, (few_s * (tails + few_s) + few_t * (tails + few_t)) / 2, np.inf)
        if self.pooling and varies.sum() > _CALIBRATION_GENES:
            return self._pool_scales(Estimate(value, noise), gap)
        # Two non-zero values can lie as close as they like, so their spread alone would explode the scale.
        kept = _LONE_VARIANCE / (_LONE_VARIANCE + noise * (1 + 8 * np.maximum(few_s, few_t)))
        return Estimate(kept * value, np.minimum(noise * self.inflation, _LONE_VARIANCE))

    def _pool_scales(self, raw: Estimate, gap: Estimate) -> Estimate:
        raw = Estimate(raw.value, raw.variance * self.inflation)
        if not self.pooling:
            return raw
        # In counts, which their zeros give away, the variance follows the mean: the gap predicts the scale.
        counted = np.minimum(self.s.rate, self.t.rate) < 1 - 1e-9
        covariates = None
        if len(self.basis) > 1 and counted.any():
            covariates = self.coarse * (counted * gap.value / (np.abs(self.level) + np.abs(gap.value) / 2 + _TINY))
        # A large standard error of a logarithm is itself not to be trusted, so the reach grows faster than it.
        reach = _REACH * np.sqrt(raw.variance) * (1 + _REACH**2 * raw.variance)
        pooled = shrink(raw, self.basis, reach, covariates=covariates)
        # A gene that is barely detected tells of its scale only when it happens to be seen on both sides. The prior
        # inherits that bias, so such genes lean towards no change.
        missed = 1 - np.minimum(self.s.rate, self.t.rate)
        trust = 1 - missed / (1 + np.minimum(self.s.detected, self.t.detected) / _FEW_DETECTIONS) ** 2
        return Estimate(trust * np.clip(pooled.value, raw.value.min(), raw.value.max()), pooled.variance)

    def _calibration(self, scale: np.ndarray) -> np.ndarray | float:
        """A factor for each expression level that lets the differences between strata set the scale.

        Protocols differ in how much noise they add, and matching the noise would stretch the biology. Minimising the
        divergence between the means of neighbourhoods gives the biology its due. If the model holds, the factor is one.
        """
        if not self.pooling:
            return 1.0
        s, t = self.s, self.t
        detected = np.minimum(s.rate / s.mean_noise, t.rate / t.mean_noise)
        weight = np.isfinite(self.comparison.scale_noise) * np.minimum(detected, 5)
        w = self.basis @ weight + 1
        weight *= NEIGHBOURHOOD / ((scale**2 * s.within + t.within) / 2 + 1e-3 * np.abs(t.between) + _TINY)
        p = w + self.basis @ (weight * scale**2 * s.between)
        q = self.basis @ (weight * scale * self.comparison.covariance)
        # All genes are read off the same cells, so their number alone does not average the noise away.
        cells = 1 / np.mean(s.mean_noise + t.mean_noise)
        trust = cells / (cells + _CALIBRATION_CELLS) * len(scale) / (len(scale) + _CALIBRATION_GENES)
        # Noise that a model took for biology adds to one side's spread alone, and would drag the factor down.
        p -= np.clip(p - w - q, 0, NEIGHBOURHOOD * w * (1 / cells + self.comparison.between_noise.mean() / 6))
        return _least_divergent(np.maximum(p, w / 2), q, w) ** trust @ self.basis

    def _level_factor(
        self, gap: Estimate, overall: np.ndarray, scale: np.ndarray, from_zeros: np.ndarray
    ) -> np.ndarray:
        """What to multiply the non-zero values' mean by, trading the gap in means against that in variances."""
        centre = np.maximum(self.level - self.lean * gap.value, _SMALLEST_FACTOR * self.level)
        # The factor that matches the means, allowing for the noise in the mean that it multiplies.
        doubt = self.noise * self.lean * (1 - self.lean) + self.lean**2 * gap.variance
        factor = 1 + gap.value * centre / (centre**2 + doubt * self.pooling)
        factor = np.maximum(factor, _SMALLEST_FACTOR * np.minimum(overall, 1))
        pull = NEIGHBOURHOOD * centre**2 / (self.within + 1e-12 * centre**2)
        p, q = pull + from_zeros / overall**2, pull * factor
        for _ in range(3):
            share = from_zeros * factor**2
            factor = _least_divergent(p, q, share / (share + (1 - from_zeros) * scale**2))
        return factor

    def _level_if_detected_alike(self, rate: np.ndarray) -> Estimate:
        """The reference's own non-zero mean, which is free of the noise in how often a gene was detected.

        It is wrong by the true difference in detection. Those have long tails, so twice the typical one is allowed for.
        """
        s, t = self.s, self.t
        if not self.pooling or len(rate) < _CALIBRATION_GENES:
            return Estimate(t.level, np.full(len(rate), np.inf))
        within = self.within / (self.within + np.maximum(s.between + self.lean * (t.between - s.between), 0) + _TINY)
        noise = (1 - rate) / rate * (s.mean_noise + t.mean_noise) * within
        weight = 1 / (noise + noise.mean() / 100 + 1e-12)
        total = self.basis @ weight + _TINY
        excess = self.basis @ (weight * (((t.rate - s.rate) / rate) ** 2 - noise)) / total
        error = np.sqrt(2 * self.basis**2 @ (weight * noise) ** 2) / total
        variance = np.hypot(4 * np.maximum(excess, 0), error) @ self.basis * t.level**2
        variance += (
            (s.spread + t.spread) / 2 * self.inflation * (1 / np.maximum(s.detected, 1) + 1 / np.maximum(t.detected, 1))
        )
        return Estimate(t.level, np.where((s.spread > 0) & (t.spread > 0), variance, np.inf))

    def _with_errors(
        self, scale: np.ndarray, shift: np.ndarray, log_variance: np.ndarray, pivot: np.ndarray, variance: np.ndarray
    ) -> Parameters:
        """`variance` is that of the map's value at `pivot`, where it is independent of the scale."""
        scale_se = scale * np.sqrt(np.where(self.fixed | np.isinf(log_variance), 0, log_variance))
        return Parameters(scale, shift, scale_se, np.sqrt(variance + (pivot * scale_se) ** 2))


def _least_divergent(p: np.ndarray, q: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The a > 0 that minimises ``p a^2 - 2 q a - 2 w log a``."""
    return (q + np.sqrt(q**2 + 4 * p * w)) / (2 * p)


def detection_gap(comparison: Comparison) -> float:
    """How far the two sides' detection rates differ beyond sampling noise, as a share of their size."""
    s, t = comparison.source, comparison.target
    rate = (s.rate + t.rate) / 2
    excess = (s.rate - t.rate) ** 2 - rate * (1 - rate) * (s.mean_noise + t.mean_noise)
    return float(np.sqrt(max(excess.sum(), 0) / (rate @ rate)))
