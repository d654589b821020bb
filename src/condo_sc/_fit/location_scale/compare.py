"""Comparing a source with its reference, stratum by stratum: the closed-form KL solve and its sampling variance.

Both sides are taken to share how the variance changes over strata, up to a factor. When that profile is the target's
own variance, the sums here are those of equation 17.
"""

from typing import NamedTuple

import numpy as np

from ..._matrix.threads import lean_kernel
from ..._models.conditional import Conditional

NEIGHBOURHOOD = 20.0
"""Cells are analysed in neighbourhoods of about this many, so that is the precision worth having in a mean."""
# A variance this far below the squared mean is rounding error.
_ROUNDING = 1e-22


class Side(NamedTuple):
    """One side's distribution under the shared weights; each field has a value for every gene."""

    mean: np.ndarray
    within: np.ndarray
    """Variance within strata."""
    between: np.ndarray
    """Variance of the strata's means, less their sampling noise."""
    mean_noise: np.ndarray
    """Sampling variance of `mean`, over `within`. Infinite where no stratum has values on both sides."""
    rate: np.ndarray
    """Share of values that are not zero."""
    level: np.ndarray
    """Their mean."""
    spread: np.ndarray
    """Their variance."""
    detected: np.ndarray
    """Their effective number."""


class Comparison(NamedTuple):
    source: Side
    target: Side
    covariance: np.ndarray
    """Of the two sides' means over strata."""
    between_noise: np.ndarray
    """What sampling adds to the variance of the source's means, over `within`."""
    scale: np.ndarray
    scale_noise: np.ndarray
    """Sampling variance of the scale's logarithm. Infinite where the data say nothing of it, and the scale is 1."""

    @classmethod
    def view(cls, table: np.ndarray) -> "Comparison":
        """Name the rows of a (N_FIELDS, genes) array."""
        n = len(Side._fields)
        return cls(Side(*table[:n]), Side(*table[n : 2 * n]), *table[2 * n :])


N_FIELDS = 2 * len(Side._fields) + 4


class Settings(NamedTuple):
    shrink: bool
    forward: bool
    source_unsmoothed: float
    target_unsmoothed: float


def compare(source: Conditional, target: Conditional, prior: np.ndarray, settings: Settings) -> np.ndarray:
    """The (N_FIELDS, genes) table of a :class:`Comparison`, from two sides at the same strata."""
    table = np.empty((N_FIELDS, source.mean.shape[1]))
    _compare(source, target, prior, settings, np.empty((2, len(prior))), Comparison.view(table))
    return table


@lean_kernel
def solve_scale(p: float, q: float, w: float) -> float:
    """The a > 0 that minimises ``p a^2 - 2 q a - 2 w log a``."""
    root = np.sqrt(q * q + 4 * p * w)
    return (q + root) / (2 * p) if q >= 0 else 2 * w / (root - q)


@lean_kernel
def _compare(
    s: Conditional, t: Conditional, prior: np.ndarray, settings: Settings, scratch: np.ndarray, out: Comparison
) -> None:
    weight, profile = scratch[0], scratch[1]
    for g in range(s.mean.shape[1]):
        _weigh(s, t, g, prior, settings, weight, profile)
        dof_s, alone_s, extra_s = _summarise(s, g, weight, profile, out.source)
        dof_t, alone_t, extra_t = _summarise(t, g, weight, profile, out.target)
        between_s, between_t = out.source.between[g], out.target.between[g]
        within_s, within_t = out.source.within[g], out.target.within[g]
        covariance = wobble_s = wobble_t = 0.0
        for k in range(len(prior)):
            if weight[k] > 0:
                step_s, step_t = s.mean[k, g] - out.source.mean[g], t.mean[k, g] - out.target.mean[g]
                noise = weight[k] ** 2 * profile[k] * (s.cells[k, g] + t.cells[k, g]) / (s.cells[k, g] * t.cells[k, g])
                covariance += weight[k] * step_s * step_t
                wobble_s += noise * step_s**2
                wobble_t += noise * step_t**2

        # Strata without replicates, as in a paired design, show their noise in how the two sides disagree.
        paired_s, paired_t = max(alone_s - 2, 0), max(alone_t - 2, 0)
        if paired_s + paired_t > 0 and between_s * between_t > 0:
            correlation = min(max(covariance / np.sqrt(between_s * between_t), 0.0), 1.0)
            if paired_s:
                noise = between_s * _noise_share(correlation, extra_s, extra_t)
                within_s = (dof_s * within_s + paired_s * noise) / (dof_s + paired_s)
            if paired_t:
                noise = between_t * _noise_share(correlation, extra_t, extra_s)
                within_t = (dof_t * within_t + paired_t * noise) / (dof_t + paired_t)
            dof_s, dof_t = dof_s + paired_s, dof_t + paired_t
        between_s = max(between_s - settings.source_unsmoothed * extra_s * within_s, -within_s / 2)
        between_t = max(between_t - settings.target_unsmoothed * extra_t * within_t, -within_t / 2)
        out.source.within[g], out.source.between[g] = within_s, between_s
        out.target.within[g], out.target.between[g] = within_t, between_t
        out.covariance[g], out.between_noise[g] = covariance, settings.source_unsmoothed * extra_s
        out.scale[g], out.scale_noise[g] = 1.0, np.inf

        total_s, total_t = within_s + between_s, within_t + between_t
        varies = total_s > _ROUNDING * out.source.mean[g] ** 2 and total_t > _ROUNDING * out.target.mean[g] ** 2
        if not (varies and min(dof_s, dof_t) > 0.5):
            continue
        if settings.forward:  # Equation 16 is equation 17 for the inverse map.
            scale = 1 / solve_scale(total_t, covariance, within_s)
            curvature = total_t + scale**2 * within_s
        else:
            scale = solve_scale(total_s, covariance, within_t)
            curvature = scale**2 * total_s + within_t
        if 1e-6 < scale**2 * total_s / total_t < 1e6:
            # The sandwich estimate: the variance of the objective's slope over its squared curvature.
            mapped, scatter = scale**2 * within_s, max(_scatter(out.source, g), _scatter(out.target, g))
            slope = (mapped / curvature) ** 2 * _kurtosis(out.source, g, scatter) / dof_s
            slope += (within_t / curvature) ** 2 * _kurtosis(out.target, g, scatter) / dof_t
            slope += (mapped + within_t) / curvature * (scale**2 * wobble_s + wobble_t) / curvature / 4
            if settings.shrink:  # Scales are pooled as logarithms, and that of a variance is too low by 1 / dof.
                scale *= np.exp((within_t / max(dof_t, 1.0) - mapped / max(dof_s, 1.0)) / curvature)
            out.scale[g], out.scale_noise[g] = scale, slope


@lean_kernel
def _noise_share(correlation: float, own: float, other: float) -> float:
    """An observation's variance over that of a side's means, whose noise is `own` times it, and the other's `other`."""
    shared, apart = correlation**2, 2 * (1 - correlation**2)
    linear = shared * (own + other)
    return apart / (linear + np.sqrt(linear**2 + 2 * apart * shared * own * other) + apart * own)


@lean_kernel
def _scatter(side: Side, g: int) -> float:
    """The squared coefficient of variation of the non-zero values."""
    return min(side.spread[g] / (side.level[g] ** 2 + 1e-300), 2.0)


@lean_kernel
def _kurtosis(side: Side, g: int, scatter: float) -> float:
    """Kurtosis less one: 2 for a Gaussian, and far more for gamma-distributed values among many zeros."""
    tails = (1 + 2 * scatter) * (1 + 3 * scatter) / (1 + scatter) * (1 + 1 / max(side.detected[g], 1.0))
    return max(2.0, tails * (1 / max(side.rate[g], 1e-9) - 1))


@lean_kernel
def _weigh(
    s: Conditional,
    t: Conditional,
    g: int,
    prior: np.ndarray,
    settings: Settings,
    weight: np.ndarray,
    profile: np.ndarray,
) -> None:
    """Fill `weight`, the prior over the variance, and `profile`, the variance; both average one."""
    total = variance_s = variance_t = rate_s = rate_t = seen_s = seen_t = 0.0
    for k in range(len(prior)):
        n_s, n_t = s.cells[k, g], t.cells[k, g]
        w = prior[k] if n_s > 0 and n_t > 0 else 0.0
        if settings.shrink and w > 0:
            # A gap between two means is only as good as the smaller side allows; this fades as cells accrue.
            effective, balanced = n_s * n_t, np.sqrt(n_s * n_t) / 2
            w *= effective * (balanced + NEIGHBOURHOOD) / ((effective + NEIGHBOURHOOD * (n_s + n_t)) * balanced)
        weight[k] = w
        total += w
        variance_s += w * s.variance[k, g]
        variance_t += w * t.variance[k, g]
        rate_s, seen_s = rate_s + w * s.detected[k, g], seen_s + w * s.seen[k, g]
        rate_t, seen_t = rate_t + w * t.detected[k, g], seen_t + w * t.seen[k, g]
    if not total > 0:
        return
    from_s = 1.0 if settings.forward else 0.0
    from_t = 1 - from_s
    if settings.shrink:
        # Both sides inform the profile. A variance that comes from zeros tells how seldom a gene is detected, not
        # how well it is measured, so the profile flattens as zeros take over.
        per_cell = min(rate_s / max(seen_s, 1e-300), rate_t / max(seen_t, 1e-300)) / max(seen_s + seen_t, 1e-300)
        from_s, from_t = per_cell * seen_s, per_cell * seen_t
    from_s, from_t = from_s * (variance_s > 0), from_t * (variance_t > 0)
    flat = 1 - from_s - from_t
    from_s, from_t = (
        from_s * total / (variance_s + (variance_s == 0)),
        from_t * total / (variance_t + (variance_t == 0)),
    )
    precision = 0.0
    for k in range(len(prior)):
        profile[k] = max(flat + from_s * s.variance[k, g] + from_t * t.variance[k, g], 1e-9)
        weight[k] /= profile[k]
        precision += weight[k]
    to_weight, to_profile = 1 / precision, precision / total
    for k in range(len(prior)):
        weight[k] *= to_weight
        profile[k] *= to_profile


@lean_kernel
def _summarise(c: Conditional, g: int, weight: np.ndarray, profile: np.ndarray, out: Side) -> tuple[float, int, float]:
    """Fill one gene of a side, its `between` not yet corrected for noise.

    Returns the degrees of freedom of `within`, the number of strata without a replicate, and the sampling noise in
    `between` over `within`.
    """
    mean = residual = dof = dof_squares = noise = extra = 0.0
    seen = detected = detected_squares = total = squares = 0.0
    alone, pivot = 0, np.nan
    for k in range(len(weight)):
        if weight[k] > 0:
            pivot = c.mean[k, g] if pivot != pivot else pivot
            each = weight[k] / c.cells[k, g]
            scaled = each * profile[k]
            mean += weight[k] * (c.mean[k, g] - pivot)
            residual += each * c.residual[k, g]
            dof += scaled * c.dof[k, g]
            dof_squares += scaled**2 * c.dof[k, g]
            noise += scaled * weight[k]
            extra += scaled * (1 - weight[k])
            alone += c.seen[k, g] > 0 and c.dof[k, g] < 1e-6
            seen += each * c.seen[k, g]
            detected += each * c.detected[k, g]
            detected_squares += each**2 * c.detected[k, g]
            total += each * c.total[k, g]
            squares += each * c.squares[k, g]
    mean = mean + pivot if noise > 0 else 0.0
    between = 0.0
    for k in range(len(weight)):
        if weight[k] > 0:
            between += weight[k] * (c.mean[k, g] - mean) ** 2
    out.mean[g], out.between[g] = mean, between
    out.within[g] = residual / dof if dof > 0 else 0.0
    out.mean_noise[g] = noise if noise > 0 else np.inf
    out.rate[g] = out.level[g] = out.spread[g] = out.detected[g] = 0.0
    if detected > 0:
        level, number = total / detected, detected**2 / detected_squares
        out.rate[g], out.level[g], out.detected[g] = detected / seen, level, number
        spread = squares / detected - level**2
        if number > 1.01 and spread > 1e-12 * level**2:
            out.spread[g] = spread * number / (number - 1)
    return (dof**2 / dof_squares if dof > 0 else 0.0), alone, extra
