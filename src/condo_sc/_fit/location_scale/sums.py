"""The weighted sums over strata that fill the rows which :mod:`.compare` names.

Arrays are (strata, genes), or (strata, 1) where all genes agree, as numbers of cells do unless there is NaN. A stratum
that a side lacks has a weight of zero.
"""

from typing import NamedTuple

import numpy as np

from ..._models.conditional import Conditional

NEIGHBOURHOOD = 20.0
"""Strata differ in their batch effect by about the sampling error of this many cells."""
# A gene counts as free of zeros by this power of its detection rate: 0.66 at 90%, and 0.06 at 50%.
DENSE_POWER = 4
# A stratum's expression is pulled towards the gene's overall one with the strength of this many detections.
_FEW_DETECTIONS = 8
_TINY = 1e-300


class Settings(NamedTuple):
    shrink: bool = False
    forward: bool = False
    keep_zeros: bool = False
    signed: bool = True
    unseen: float = 0.0
    """The share of the cells to correct that are taken to be of other kinds than those compared."""


class Weights(NamedTuple):
    used: np.ndarray
    """Whether both sides have an estimate, and the prior any weight."""
    weight: np.ndarray
    profile: np.ndarray
    """The stratum's variance over the average."""
    in_contrast: np.ndarray
    per_source: np.ndarray
    per_target: np.ndarray
    """One over each side's number of cells."""


def narrowed(side: Conditional) -> Conditional:
    """With a single column for the counts that all genes share."""
    counts = {"cells": side.cells, "seen": side.seen, "dof": side.dof}
    return side._replace(**{name: part[:, :1] for name, part in counts.items() if (part == part[:, :1]).all()})


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The sum of the products over strata."""
    return first[:, 0] @ second if first.shape[1] == 1 else np.einsum("kg,kg->g", first, second)


def weigh(s: Conditional, t: Conditional, prior: np.ndarray, settings: Settings) -> Weights:
    used = (s.cells > 0) & (t.cells > 0) & (prior > 0)[:, None]
    n_s, n_t, weight = np.where(used, s.cells, 1.0), np.where(used, t.cells, 1.0), used * prior[:, None]
    per_s, per_t = 1 / n_s, 1 / n_t
    if settings.shrink:  # The product prior becomes 1 / (1 / n_s + 1 / n_t + 1 / NEIGHBOURHOOD).
        weight = weight * np.sqrt(per_s * per_t) / (per_s + per_t + 1 / NEIGHBOURHOOD)
    seen, detected = ([_dot(1.0 * used, getattr(side, name)) for side in (s, t)] for name in ("seen", "detected"))
    from_s, trust = np.full(1, float(settings.forward)), np.ones(1)
    if settings.shrink:
        # Both sides inform the profile. A variance that comes from zeros tells how seldom a gene is detected, not
        # how well it is measured, so it sets the weights only as far as the gene is free of zeros.
        from_s = seen[0] / (seen[0] + seen[1] + _TINY)
        trust = np.minimum(detected[0] / (seen[0] + _TINY), detected[1] / (seen[1] + _TINY)) ** DENSE_POWER
    own, other, whole = _dot(weight, s.variance), _dot(weight, t.variance), weight.sum(axis=0)
    from_s, from_t = from_s * (own > 0), (1 - from_s) * (other > 0)
    profile = from_s * whole / (own + _TINY) * s.variance + from_t * whole / (other + _TINY) * t.variance
    profile += 1 - from_s - from_t + 1e-9
    weight = in_contrast = weight / (1 - trust + trust * profile)
    if settings.keep_zeros and not settings.signed:
        weight = weight * _expressed(s, t, used, (n_s, n_t), seen, detected)
    whole = weight.sum(axis=0)
    profile *= whole / (_dot(weight, profile) + _TINY)
    per_weight = 1 / (whole + _TINY)
    return Weights(used, weight * per_weight, profile, in_contrast * per_weight, per_s, per_t)


def _expressed(
    s: Conditional,
    t: Conditional,
    used: np.ndarray,
    cells: tuple[np.ndarray, np.ndarray],
    seen: list[np.ndarray],
    detected: list[np.ndarray],
) -> np.ndarray:
    """The source's rate of detection. If zeros stay, a stratum tells of the map only that far.

    Its own few cells would tie the weight to the noise in the gap, so both sides' mean, in the source's measure, is
    added to them.
    """
    (n_s, n_t), totals = cells, [_dot(1.0 * used, side.total) for side in (s, t)]
    height = np.where(detected[0] > 0, totals[0] / detected[0], totals[1] / (detected[1] + _TINY))
    own = n_s * s.mean
    both = own + n_t * t.mean
    expected = _dot(used * s.seen / (n_s + n_t), both)
    strength = _FEW_DETECTIONS / (detected[0] + detected[1] + 1e-9)
    both += strength * (totals[0] + totals[1])
    both /= n_s + n_t + strength * (seen[0] + seen[1])
    both *= NEIGHBOURHOOD * (totals[0] + height / 2) / (np.abs(expected) + height / 2)
    rate = (own + both) / ((n_s + NEIGHBOURHOOD) * np.where(height > 0, height, np.nan))
    return np.maximum(np.fmin(rate, 1), 1e-9)


def summarise(side: Conditional, weights: Weights, per_cell: np.ndarray) -> list[np.ndarray]:
    """The rows of a side."""
    weight = weights.weight
    # Working about one of the means keeps a constant gene exactly constant.
    pivot = np.take_along_axis(side.mean, weights.used.argmax(axis=0)[None], axis=0)[0] * weights.used.any(axis=0)
    step = side.mean - pivot
    weighted, each = weight * step, weight * per_cell
    mean, scaled = weighted.sum(axis=0), each * weights.profile
    dof, dof_noise, mean_noise = _dot(side.dof, scaled), _dot(side.dof, scaled * scaled), _dot(scaled, weight)
    counted = each * side.detected
    detected, detected_noise = counted.sum(axis=0), _dot(counted, each)
    varies, shown = dof_noise > 0, detected_noise > 0
    height, number = _dot(each, side.total) / detected, detected * detected / detected_noise
    spread = _dot(each, side.squares) / detected - height * height
    return [
        mean + pivot,
        np.where(mean_noise > 0, mean_noise, np.inf),
        np.where(varies, _dot(each, side.residual) / dof, 0),
        np.where(varies, dof * dof / dof_noise, 0),
        np.abs(_dot(weighted, step) - mean * mean),
        _dot(scaled, 1 - weight),
        (weights.used & (side.seen > 0) & (side.dof < 1e-6)).sum(axis=0),
        np.where(shown, np.minimum(detected / _dot(side.seen, each), 1), 0),
        np.where(shown, height, 0),
        np.where(shown & (number > 1.01) & (spread > 1e-12 * height * height), spread * number / (number - 1), 0),
        np.where(shown, number, 0),
    ]


def rate_noise(s: Conditional, t: Conditional, weights: Weights, rate: np.ndarray) -> np.ndarray:
    """Of the difference in detection, if both sides have the same rates, whose (genes,) mean is `rate`."""
    both, found = s.seen + t.seen, s.detected + t.detected
    variance = (found * np.abs(both - found) + rate * (1 - rate)) * weights.weight**2
    return _dot((weights.per_source + weights.per_target) / (np.abs(both - 1) * both + 1), variance)


def contrast_of_all(u: np.ndarray, aim: np.ndarray, weights: Weights) -> list[np.ndarray]:
    """The rows of a contrast where zeros move, from each side's means less their average."""
    squares, product, *noise = _contrast(weights.weight * u, u, aim, weights)
    return [squares, np.zeros(1), product, *noise, np.zeros(1), np.zeros(1)]


def contrast_of_detected(
    s: Conditional, t: Conditional, weights: Weights, rate: np.ndarray, height: np.ndarray, goal: np.ndarray
) -> list[np.ndarray]:
    """The same where they stay, from the source's (genes,) `rate` and `height`, and the `goal` of that height.

    It takes products of two different cells only, so that no cell's noise meets itself.
    """
    n, detected, paired = s.seen, s.detected, s.seen >= 2
    weight, per_pair = weights.in_contrast * paired, 1 / np.where(paired, n * (n - 1), 1)
    total = s.total - detected * height
    own, u = s.squares - height * (s.total + total), total * ((n - 1) * per_pair)
    others, weighted = (detected - 1) * (n * per_pair), weight * u
    signal = _dot(per_pair, weight * (total * total - own))
    signal += _dot(weights.per_source**3, weight * weight * detected * own) * np.where(rate > 0, 1 / rate, 0)
    squares, product, *noise = _contrast(weighted, u, t.mean - goal * others, weights)
    return [squares, signal, product, *noise, weighted.sum(axis=0), _dot(weighted, others)]


def _contrast(weighted: np.ndarray, u: np.ndarray, aim: np.ndarray, weights: Weights) -> list[np.ndarray]:
    noise = weighted * weighted * weights.profile
    return [_dot(weighted, u), _dot(weighted, aim), _dot(weights.per_source, noise), _dot(weights.per_target, noise)]
