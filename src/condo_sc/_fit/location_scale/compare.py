"""Comparing a source with its reference, stratum by stratum: the weighted sums from which every estimate follows.

Both sides are taken to share how the variance changes over strata, up to a factor. When that profile is the target's
own variance, the sums here are those of equation 17.
"""

from typing import NamedTuple

import numpy as np

from ..._matrix.threads import kernel
from ..._models.conditional import Conditional

NEIGHBOURHOOD = 20.0
"""Strata differ in their batch effect by about the sampling error of this many cells."""
# A gene counts as free of zeros by this power of its detection rate: 0.66 at 90%, and 0.06 at 50%.
DENSE_POWER = 4
_FEW_DETECTIONS = 8


class Side(NamedTuple):
    """One side under the shared weights; each field has a value for every gene."""

    mean: np.ndarray
    mean_noise: np.ndarray
    """Sampling variance of `mean`, over `within`. Infinite where no stratum has values on both sides."""
    within: np.ndarray
    """Variance within strata."""
    dof: np.ndarray
    """Its degrees of freedom."""
    between: np.ndarray
    """Variance of the strata's means."""
    between_noise: np.ndarray
    """What sampling adds to the variance of unsmoothed means, over `within`."""
    alone: np.ndarray
    """Number of strata that have no replicate."""
    rate: np.ndarray
    """Share of values that are not zero."""
    height: np.ndarray
    """Their mean."""
    spread: np.ndarray
    """Their variance."""
    detected: np.ndarray
    """Their effective number."""


class Contrast(NamedTuple):
    """Sums over strata of ``u``, by which a unit of scale moves the source's mean in a stratum from the others."""

    squares: np.ndarray
    """Of ``u^2``."""
    signal: np.ndarray
    """The same, less its sampling noise."""
    product: np.ndarray
    """Of ``u`` times the target's mean. Over `signal`, it is the scale that the means ask for."""
    source_noise: np.ndarray
    target_noise: np.ndarray
    """The variance of ``product - scale * signal`` is ``scale^2 * source_noise + target_noise``."""


class Comparison(NamedTuple):
    source: Side
    target: Side
    contrast: Contrast
    covariance: np.ndarray
    """Of the two sides' means over strata."""
    rate_noise: np.ndarray
    """Sampling variance of the difference in detection rate, if there is none."""

    @classmethod
    def view(cls, table: np.ndarray) -> "Comparison":
        """Name the rows of a (N_FIELDS, genes) array."""
        return cls(Side(*table[:_N]), Side(*table[_N : 2 * _N]), Contrast(*table[2 * _N : -2]), *table[-2:])


_N = len(Side._fields)
N_FIELDS = 2 * _N + len(Contrast._fields) + 2


class Settings(NamedTuple):
    shrink: bool = False
    forward: bool = False
    keep_zeros: bool = False
    signed: bool = True


def compare(source: Conditional, target: Conditional, prior: np.ndarray, settings: Settings) -> np.ndarray:
    """The (N_FIELDS, genes) table of a :class:`Comparison`, from two sides at the same strata."""
    table = np.empty((N_FIELDS, source.mean.shape[1]))
    weights = np.empty((source.mean.shape[1], len(prior), 3))
    _weigh(source, target, prior, *settings, weights)
    _summarise(source, weights, table[:_N])
    _summarise(target, weights, table[_N : 2 * _N])
    _contrast(source, target, weights, settings.keep_zeros, table)
    return table


@kernel
def _weigh(
    s: Conditional,
    t: Conditional,
    prior: np.ndarray,
    shrink: bool,
    forward: bool,
    keep_zeros: bool,
    signed: bool,
    out: np.ndarray,
) -> None:
    """For each gene and stratum: its weight, its variance over the average, and its weight in a contrast."""
    for g in range(len(out)):
        total = variance_s = variance_t = seen_s = seen_t = detected_s = detected_t = sum_s = sum_t = expected = 0.0
        for k in range(len(prior)):
            n_s, n_t, w = s.cells[k, g], t.cells[k, g], 0.0
            if n_s > 0 and n_t > 0 and prior[k] > 0:
                w = prior[k]
                if shrink:  # The product prior becomes 1 / (1 / n_s + 1 / n_t + 1 / NEIGHBOURHOOD).
                    w *= np.sqrt(n_s * n_t) / (n_s + n_t + n_s * n_t * (1 / NEIGHBOURHOOD))
                total += w
                variance_s, variance_t = variance_s + w * s.variance[k, g], variance_t + w * t.variance[k, g]
                seen_s, detected_s, sum_s = seen_s + s.seen[k, g], detected_s + s.detected[k, g], sum_s + s.total[k, g]
                seen_t, detected_t, sum_t = seen_t + t.seen[k, g], detected_t + t.detected[k, g], sum_t + t.total[k, g]
                expected += s.seen[k, g] * (n_s * s.mean[k, g] + n_t * t.mean[k, g]) / (n_s + n_t)
            out[g, k, 0] = w
        from_s, trust = (1.0 if forward else 0.0), 1.0
        if shrink:
            # Both sides inform the profile. A variance that comes from zeros tells how seldom a gene is detected, not
            # how well it is measured, so it sets the weights only as far as the gene is free of zeros.
            from_s = seen_s / (seen_s + seen_t + 1e-300)
            rate_s, rate_t = detected_s / (seen_s + 1e-300), detected_t / (seen_t + 1e-300)
            trust = (rate_s if rate_s < rate_t else rate_t) ** DENSE_POWER
        from_s, from_t = (from_s if variance_s > 0 else 0.0), (1 - from_s if variance_t > 0 else 0.0)
        flat = 1 - from_s - from_t + 1e-9
        from_s, from_t = from_s * total / (variance_s + 1e-300), from_t * total / (variance_t + 1e-300)
        # If zeros stay, a stratum tells of the map as far as the source detects the gene there. Its own few cells
        # would tie the weight to the noise in the gap, so both sides' mean, in the source's measure, is added to them.
        responsive = keep_zeros and not signed and sum_s + sum_t > 0
        height = sum_s / detected_s if detected_s > 0 else sum_t / (detected_t + 1e-300)
        borrowed = NEIGHBOURHOOD * (sum_s + height / 2) / (abs(expected) + height / 2) if responsive else 0.0
        # That mean in turn leans on the gene's overall one, with the strength of some detections.
        leaning = _FEW_DETECTIONS / (detected_s + detected_t + 1e-9)
        more_cells, more_sum = leaning * (seen_s + seen_t), leaning * (sum_s + sum_t)
        weight = spread = 0.0
        for k in range(len(prior)):
            w = base = profile = 0.0
            if out[g, k, 0] > 0:
                profile = flat + from_s * s.variance[k, g] + from_t * t.variance[k, g]
                w = base = out[g, k, 0] / (1 - trust + trust * profile)
                if responsive:
                    n_s, n_t = s.cells[k, g], t.cells[k, g]
                    both = (n_s * s.mean[k, g] + n_t * t.mean[k, g] + more_sum) / (n_s + n_t + more_cells)
                    rate = (n_s * s.mean[k, g] + borrowed * both) / ((n_s + NEIGHBOURHOOD) * height)
                    w *= 1.0 if rate > 1 else rate if rate > 1e-9 else 1e-9
            out[g, k, 0], out[g, k, 1], out[g, k, 2] = w, profile, base
            weight, spread = weight + w, spread + w * profile
        to_weight, to_profile = 1 / (weight + 1e-300), weight / (spread + 1e-300)
        for k in range(len(prior)):
            out[g, k, 0] *= to_weight
            out[g, k, 1] *= to_profile
            out[g, k, 2] *= to_weight


@kernel
def _summarise(c: Conditional, weights: np.ndarray, out: np.ndarray) -> None:
    """Fill the rows of a :class:`Side`."""
    for g in range(len(weights)):
        mean = between = residual = dof = dof_squares = noise = extra = alone = pivot = 0.0
        seen = detected = detected_squares = total = squares = 0.0
        for k in range(weights.shape[1]):
            w = weights[g, k, 0]
            if w > 0:
                # Working about one of the means keeps a constant gene exactly constant.
                pivot = pivot if noise > 0 else c.mean[k, g]
                each, step = w / c.cells[k, g], c.mean[k, g] - pivot
                scaled = each * weights[g, k, 1]
                mean, between = mean + w * step, between + w * step * step
                residual += each * c.residual[k, g]
                dof, dof_squares = dof + scaled * c.dof[k, g], dof_squares + scaled * scaled * c.dof[k, g]
                noise, extra = noise + scaled * w, extra + scaled * (1 - w)
                alone += 1.0 if c.seen[k, g] > 0 and c.dof[k, g] < 1e-6 else 0.0
                seen, total = seen + each * c.seen[k, g], total + each * c.total[k, g]
                squares += each * c.squares[k, g]
                detected += each * c.detected[k, g]
                detected_squares += each * each * c.detected[k, g]
        out[0, g], out[1, g] = mean + pivot, noise if noise > 0 else np.inf
        out[2, g], out[3, g] = (residual / dof, dof * dof / dof_squares) if dof_squares > 0 else (0.0, 0.0)
        out[4, g], out[5, g], out[6, g] = abs(between - mean * mean), extra, alone
        rate = height = spread = number = 0.0
        if detected_squares > 0:
            rate, height, number = detected / seen, total / detected, detected * detected / detected_squares
            spread = squares / detected - height * height
            spread = spread * number / (number - 1) if number > 1.01 and spread > 1e-12 * height * height else 0.0
        out[7, g], out[8, g], out[9, g], out[10, g] = rate, height, spread, number


@kernel
def _contrast(s: Conditional, t: Conditional, weights: np.ndarray, keep_zeros: bool, table: np.ndarray) -> None:
    """Fill the rows that follow the two sides'."""
    for g in range(len(weights)):
        mean_s, rate_s, height = table[0, g], table[7, g], table[8, g]
        mean_t, rate_t = table[_N, g], table[_N + 7, g]
        new_height = mean_t / ((rate_s if rate_s > rate_t else rate_t) + 1e-300)
        detection = (rate_s + rate_t) * (2 - rate_s - rate_t) / 4
        squares = signal = product = noise_s = noise_t = covariance = rate_noise = 0.0
        for k in range(weights.shape[1]):
            w = weights[g, k, 0]
            if not w > 0:
                continue
            per_s, per_t = 1 / s.cells[k, g], 1 / t.cells[k, g]
            u, aim = s.mean[k, g] - mean_s, t.mean[k, g] - mean_t
            covariance += w * u * aim
            n, d = s.seen[k, g], s.detected[k, g]
            both, found = n + t.seen[k, g], d + t.detected[k, g]
            rate_noise += w * w * (per_s + per_t) * (found * abs(both - found) + detection) / (abs(both - 1) * both + 1)
            if keep_zeros:
                if n < 2:
                    continue
                # Products of two different cells only, so that no cell's noise meets itself.
                w, per_pair = weights[g, k, 2], 1 / (n * (n - 1))
                total, own = s.total[k, g] - d * height, s.squares[k, g] - height * (2 * s.total[k, g] - d * height)
                u, aim = total * (n - 1) * per_pair, t.mean[k, g] - new_height * (d - 1) * n * per_pair
                signal += w * (total * total - own) * per_pair + (w * per_s) ** 2 * d * own * per_s / (rate_s + 1e-300)
            squares, product = squares + w * u * u, product + w * u * aim
            noise_s += (w * u) ** 2 * weights[g, k, 1] * per_s
            noise_t += (w * u) ** 2 * weights[g, k, 1] * per_t
        table[2 * _N, g], table[2 * _N + 1, g], table[2 * _N + 2, g] = squares, signal, product
        table[2 * _N + 3, g], table[2 * _N + 4, g] = noise_s, noise_t
        table[2 * _N + 5, g], table[2 * _N + 6, g] = covariance, rate_noise


def settle(comparison: Comparison, unsmoothed: tuple[float, float], keep_zeros: bool) -> None:
    """Finish a comparison in place: find the noise of strata that have no replicates, and take noise from `signal`.

    `unsmoothed` is the share of a stratum's noise that each side's model leaves in its mean.
    """
    s, t = comparison.source, comparison.target
    if max(s.alone.max(), t.alone.max()) > 2:
        # In a paired design the noise shows in how the two sides disagree.
        correlation = np.clip(comparison.covariance / (np.sqrt(s.between) * np.sqrt(t.between) + 1e-300), 0, 1)
        for side, other in ((s, t), (t, s)):
            paired = np.maximum(side.alone - 2, 0) * (s.between > 0) * (t.between > 0)
            noise = side.between * _noise_share(correlation, side.between_noise, other.between_noise)
            side.dof[:] += paired
            side.within[:] += np.where(paired > 0, paired * (noise - side.within) / (side.dof + 1e-300), 0)
    for side, share in zip((s, t), unsmoothed, strict=True):
        side.between[:] = np.maximum(side.between - share * side.between_noise * side.within, -side.within / 2)
    comparison.contrast.source_noise[:] *= s.within
    comparison.contrast.target_noise[:] *= t.within
    if not keep_zeros:
        comparison.contrast.signal[:] = s.between


def _noise_share(correlation: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """An observation's variance over that of a side's means, whose noise is `own` times it, and the other's `other`."""
    shared, apart = correlation**2, 2 * (1 - correlation**2)
    linear = shared * (own + other)
    return apart / (linear + np.sqrt(linear**2 + 2 * apart * shared * own * other) + apart * own + 1e-30)
