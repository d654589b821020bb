"""From one source's comparison with its reference to a scale and a shift for each gene."""

from typing import NamedTuple

import numpy as np

from .compare import NEIGHBOURHOOD, Comparison
from .shrinkage import Estimate, hat_basis, rank_of, shrink

_KNOTS, _COVARIATE_KNOTS = 6, 3
# Non-zero values are not raised beyond this multiple of the reference's to make up for values that went undetected.
_LARGEST_COMPENSATION = 2.0


class Parameters(NamedTuple):
    scale: np.ndarray
    shift: np.ndarray
    scale_se: np.ndarray
    shift_se: np.ndarray


class Solver:
    """The estimates for genes that have values on both sides of `comparison`.

    `inflation` multiplies every sampling variance. Genes marked `fixed` keep a scale of one.
    """

    def __init__(self, comparison: Comparison, inflation: float, fixed: np.ndarray, pooling: bool) -> None:
        self.comparison, self.inflation, self.fixed, self.pooling = comparison, inflation, fixed, pooling
        s, t = self.s, self.t = comparison.source, comparison.target
        self.lean = s.mean_noise / (s.mean_noise + t.mean_noise)
        """Share of the gap's noise that is the source's."""
        # Weighting by precision makes the level independent of the gap, so that it can be the prior's covariate.
        self.level = s.mean + self.lean * (t.mean - s.mean)
        self.within = s.within + self.lean * (t.within - s.within)
        if pooling:
            rank = rank_of(self.level)
            self.basis, self.coarse = hat_basis(rank, _KNOTS), hat_basis(rank, _COVARIATE_KNOTS)

    def moving_zeros(self, nonnegative: bool) -> Parameters:
        """The map ``scale * x + shift`` of all values."""
        gap = self._gap(np.ones_like(self.level))
        log_scale = self._log_scale(gap)
        scale = self._unless_fixed(np.exp(log_scale.value) * self._calibration(np.exp(log_scale.value)))
        centre = self.level - self.lean * gap.value
        shift = centre + gap.value - scale * centre
        if nonnegative:
            # Zeros cannot go below the floor, so the other values must carry a downward shift alone.
            rate = np.where(self.s.rate > 0, self.s.rate, 1.0)
            shift = np.where((shift < 0) & (rate < 1), np.maximum(shift, -scale * np.abs(centre)) / rate, shift)
        return self._with_errors(scale, shift, log_scale.variance, centre, gap.variance)

    def keeping_zeros(self) -> Parameters:
        """The map ``scale * x + shift`` of non-zero values.

        The scale matches the spread of the non-zero values. Their mean is then multiplied by whatever minimises the
        divergence of all values, which trades the gap in means against the gap in variances when detection differs.
        """
        s, t = self.s, self.t
        gap = self._gap(np.abs(self.level) + np.sqrt(self.within) * 1e-3 + 1e-300)
        overall = np.exp(self._log_scale(gap).value)
        log_scale = self._log_spread_ratio(gap)
        scale = self._unless_fixed(np.exp(log_scale.value) * self._calibration(overall))
        level = np.where(s.rate > 0, s.level, t.level)
        factor = self._level_factor(gap, overall, scale, level)
        level_variance = gap.variance / np.maximum(s.rate + self.lean * (t.rate - s.rate), 1e-9) ** 2
        return self._with_errors(scale, (factor - scale) * level, log_scale.variance, level, level_variance)

    def _gap(self, unit: np.ndarray) -> Estimate:
        """The target's mean less the source's; its prior is set in multiples of `unit`."""
        s, t = self.s, self.t
        gap = t.mean - s.mean
        noise = self.inflation * self.within * (s.mean_noise + t.mean_noise)
        # With no replicate at all, the gaps themselves are the only sign of how noisy they are.
        noise = np.where(noise > 0, noise, np.where(np.isfinite(self.comparison.scale_noise), 0.0, np.nan))
        if not self.pooling:
            return Estimate(gap, noise)
        measured = ~np.isnan(noise)
        pooled = shrink(Estimate(gap / unit, np.where(measured, noise / unit**2, np.inf)), self.basis, heavy=True)
        return Estimate(np.where(measured, pooled.value * unit, gap), np.where(measured, pooled.variance * unit**2, 0))

    def _log_scale(self, gap: Estimate) -> Estimate:
        return self._pooled_log(self.comparison.scale, self.comparison.scale_noise, gap)

    def _log_spread_ratio(self, gap: Estimate) -> Estimate:
        s, t = self.s, self.t
        varies = (s.spread > 0) & (t.spread > 0)
        ratio = np.sqrt(np.divide(t.spread, s.spread, out=np.ones_like(s.spread), where=varies))
        dof_s, dof_t = (np.maximum(side.detected - 1, 0.01) for side in (s, t))
        # The logarithm of a variance from few values is both too low and noisier than 2 / dof.
        bias = (1 / np.maximum(dof_t, 1) - 1 / np.maximum(dof_s, 1)) / 2
        noise = ((1 + 1 / dof_s) / dof_s + (1 + 1 / dof_t) / dof_t) / 2
        return self._pooled_log(ratio * np.exp(bias * varies), np.where(varies, noise, np.inf), gap)

    def _pooled_log(self, scale: np.ndarray, noise: np.ndarray, gap: Estimate) -> Estimate:
        raw = Estimate(np.log(scale), noise * self.inflation)
        if not self.pooling:
            return raw
        # A gene whose mean moves more than its peers' tends to change its spread too.
        size = np.hypot(self.level, np.sqrt(self.within)) * 0 + np.abs(self.level) + np.abs(gap.value) / 2 + 1e-300
        covariates = self.coarse * (gap.value / size) if len(self.basis) > 1 else None
        pooled = shrink(raw, self.basis, covariates=covariates)
        return Estimate(np.clip(pooled.value, raw.value.min(), raw.value.max()), pooled.variance)

    def _calibration(self, scale: np.ndarray) -> np.ndarray | float:
        """A factor for each expression level that lets differences between strata, not noise, set the scale.

        Protocols differ in how much noise they add, and matching the noise would stretch the biology. Minimising the
        divergence between means of neighbourhoods gives the biology its due; if the model holds, the factor is one.
        """
        if not self.pooling:
            return 1.0
        s, t, comparison = self.s, self.t, self.comparison
        weight = np.isfinite(comparison.scale_noise) * np.minimum(
            np.minimum(s.rate / s.mean_noise, t.rate / t.mean_noise), 5
        )
        within = (scale**2 * s.within + t.within) / 2 + 1e-3 * np.abs(t.between) + 1e-300
        w = self.basis @ weight + _PRIOR_GENES
        p = np.maximum(w + NEIGHBOURHOOD * self.basis @ (weight * scale**2 * s.between / within), w / 2)
        q = NEIGHBOURHOOD * self.basis @ (weight * scale * comparison.covariance / within)
        return ((q + np.sqrt(q**2 + 4 * p * w)) / (2 * p)) ** (len(scale) / (len(scale) + 50)) @ self.basis

    def _level_factor(self, gap: Estimate, overall: np.ndarray, scale: np.ndarray, level: np.ndarray) -> np.ndarray:
        s, t = self.s, self.t
        centre = self.level - self.lean * gap.value
        centre = np.where(centre / (self.level + 1e-300) > 0.05, centre, 0.05 * self.level)
        # The factor that matches the means, allowing for the noise in the mean that it multiplies.
        doubt = self.within * s.mean_noise * (1 - self.lean) + self.lean**2 * np.nan_to_num(gap.variance)
        factor = matched = np.maximum(1 + gap.value * centre / (centre**2 + doubt * self.pooling + 1e-300), 0.05)
        from_zeros = level**2 * (1 - s.rate)
        from_zeros = from_zeros / (from_zeros + s.spread + 1e-300)
        pull = NEIGHBOURHOOD * centre**2 / (self.within + 1e-12 * centre**2 + 1e-300) + 1e-12
        p, q = pull + from_zeros / overall**2, pull * matched
        for _ in range(3):
            w = from_zeros * factor**2 / (from_zeros * factor**2 + (1 - from_zeros) * scale**2)
            factor = (q + np.sqrt(q**2 + 4 * p * w)) / (2 * p)
        ceiling = np.maximum(np.divide(t.level, level, out=np.ones_like(level), where=level != 0), 1)
        return np.minimum(factor, _LARGEST_COMPENSATION * ceiling)

    def _unless_fixed(self, scale: np.ndarray) -> np.ndarray:
        return np.where(self.fixed, 1.0, scale)

    def _with_errors(
        self, scale: np.ndarray, shift: np.ndarray, log_variance: np.ndarray, pivot: np.ndarray, variance: np.ndarray
    ) -> Parameters:
        """`variance` is that of the map's value at `pivot`, where it is independent of the scale."""
        scale_se = scale * np.sqrt(np.where(self.fixed | np.isinf(log_variance), 0, log_variance))
        return Parameters(scale, shift, scale_se, np.sqrt(np.nan_to_num(variance) + (pivot * scale_se) ** 2))


_PRIOR_GENES = 1.0
