"""The weighted sums over strata that fill the rows which :mod:`.compare` names.

The inner loops run over genes, choose without branching and write few arrays each, so that they compile to vector
instructions. `weights` is (5, strata, genes): a stratum's weight, its weight in a contrast, its variance over the
average, and one over each side's number of cells. The weight is zero unless both sides have an estimate. `sums` is
room for (N_SUMS, genes) numbers, and starts as zeros.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._matrix.loops import Loops, add, each, pick
from ..._matrix.threads import subroutine
from ..._models.conditional import Conditional

NEIGHBOURHOOD = 20.0
"""Strata differ in their batch effect by about the sampling error of this many cells."""
# A stratum's expression is pulled towards the gene's overall one with the strength of this many detections.
_FEW_DETECTIONS = 8
_TINY = 1e-300
WEIGHT, IN_CONTRAST, PROFILE, PER_SOURCE, PER_TARGET = range(N_WEIGHTS := 5)
N_SUMS = 20
# The rows of a side that a contrast needs.
_MEAN, _RATE, _HEIGHT = 0, 7, 8


class Settings(NamedTuple):
    shrink: bool = False
    forward: bool = False
    keep_zeros: bool = False
    signed: bool = True
    unseen: float = 0.0
    """The share of the cells to correct that are taken to be of other kinds than those compared."""


@Loops
def weigh(s: Conditional, t: Conditional, settings: Settings, weights: np.ndarray, sums: np.ndarray) -> None:
    """The first of the `weights` starts as the prior."""
    _, n_strata, n_genes = weights.shape
    shrink, by_rate = settings.shrink, settings.keep_zeros and not settings.signed
    totals, own, other, gene = sums[:4], sums[4:8], sums[8:12], sums[12:]
    for k in each(n_strata):
        for g in each(n_genes):
            prior, n_s, n_t = weights[WEIGHT, k, g], s.cells[k, g], t.cells[k, g]
            used = 1.0 * ((n_s > 0) & (n_t > 0) & (prior > 0))
            per_s, per_t = 1 / (n_s + (1 - used)), 1 / (n_t + (1 - used))
            # With shrinkage, the product prior becomes 1 / (1 / n_s + 1 / n_t + 1 / NEIGHBOURHOOD).
            weight = used * (prior * np.sqrt(per_s * per_t) / (per_s + per_t + 1 / NEIGHBOURHOOD) if shrink else prior)
            weights[WEIGHT, k, g], weights[PER_SOURCE, k, g], weights[PER_TARGET, k, g] = weight, per_s, per_t
            add(totals, 0, g, weight, used)
            add(totals, 1, g, used * s.seen[k, g] / (n_s + n_t + _TINY), n_s * s.mean[k, g] + n_t * t.mean[k, g])
    for side, found in ((s, own), (t, other)):
        for k in each(n_strata):
            for g in each(n_genes):
                weight = weights[WEIGHT, k, g]
                used = 1.0 * (weight > 0)
                add(found, 0, g, weight, side.variance[k, g])
                add(found, 1, g, used, side.seen[k, g])
                add(found, 2, g, used, side.detected[k, g])
                add(found, 3, g, used, side.total[k, g])
    for g in each(n_genes):
        seen, detected, total = own[1, g] + other[1, g], own[2, g] + other[2, g], own[3, g] + other[3, g]
        from_s, trust = 1.0 * settings.forward, 1.0
        if shrink:
            # Both sides inform the profile. A variance that comes from zeros tells how seldom a gene is detected, not
            # how well it is measured, so it sets the weights only as far as the gene is free of zeros.
            rate_s, rate_t = own[2, g] / (own[1, g] + _TINY), other[2, g] / (other[1, g] + _TINY)
            from_s, trust = own[1, g] / (seen + _TINY), free_of_zeros(rate_s, rate_t)
        from_s, from_t = from_s * (own[0, g] > 0), (1 - from_s) * (other[0, g] > 0)
        gene[0, g], gene[1, g] = trust, 1 - from_s - from_t + 1e-9
        gene[2, g] = from_s * totals[0, g] / (own[0, g] + _TINY)
        gene[3, g] = from_t * totals[0, g] / (other[0, g] + _TINY)
        # If zeros stay, a stratum tells of the map only as far as the source detects the gene there. Its own few cells
        # would tie the weight to the noise in the gap, so both sides' mean, in the source's measure, is added to them.
        height = pick(own[2, g] > 0, own[3, g] / own[2, g], other[3, g] / (other[2, g] + _TINY))
        strength = _FEW_DETECTIONS / (detected + 1e-9)
        gene[4, g], gene[5, g], gene[6, g] = height, strength * seen, strength * total
        gene[7, g] = NEIGHBOURHOOD * (own[3, g] + height / 2) / (abs(totals[1, g]) + height / 2)
    for k in each(n_strata):
        for g in each(n_genes):
            profile = gene[1, g] + gene[2, g] * s.variance[k, g] + gene[3, g] * t.variance[k, g]
            weights[PROFILE, k, g] = profile
            weights[IN_CONTRAST, k, g] = weights[WEIGHT, k, g] / (1 - gene[0, g] + gene[0, g] * profile)
        for g in each(n_genes):
            weight = weights[IN_CONTRAST, k, g]
            if by_rate:
                n_s, n_t = s.cells[k, g], t.cells[k, g]
                both = (n_s * s.mean[k, g] + n_t * t.mean[k, g] + gene[6, g]) / (n_s + n_t + gene[5, g])
                rate = (n_s * s.mean[k, g] + gene[7, g] * both) / ((n_s + NEIGHBOURHOOD) * gene[4, g])
                weight = weight * pick((rate < 1) & (gene[4, g] > 0), pick(rate > 1e-9, rate, 1e-9), 1.0)
            weights[WEIGHT, k, g] = weight
            add(totals, 2, g, weight, 1.0 * (weight > 0))
            add(totals, 3, g, weight, weights[PROFILE, k, g])
    for g in each(n_genes):
        totals[0, g], totals[1, g] = 1 / (totals[2, g] + _TINY), totals[2, g] / (totals[3, g] + _TINY)
    for k in each(n_strata):
        for g in each(n_genes):
            weights[WEIGHT, k, g] *= totals[0, g]
            weights[IN_CONTRAST, k, g] *= totals[0, g]
            weights[PROFILE, k, g] *= totals[1, g]


@subroutine
def free_of_zeros(first: Any, second: Any) -> Any:
    """How far a gene with these rates of detection counts as such: 0.66 at 90%, and 0.06 at 50%."""
    return np.square(np.square(np.minimum(first, second)))


@Loops
def summarise(side: Conditional, weights: np.ndarray, per_cell: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """The rows of a side. `per_cell` is the one of the `weights` that belongs to it."""
    _, n_strata, n_genes = weights.shape
    means, noise, values = sums[:4], sums[4:9], sums[9:]
    for k in each(n_strata):
        for g in each(n_genes):
            add(means, 0, g, weights[WEIGHT, k, g], side.mean[k, g])
    for k in each(n_strata):
        for g in each(n_genes):  # A second pass about the mean keeps a constant gene exactly constant.
            weight, step = weights[WEIGHT, k, g], side.mean[k, g] - means[0, g]
            add(means, 1, g, weight, step)
            add(means, 2, g, weight * step, step)
            add(means, 3, g, weight > 0, 1.0 * ((side.seen[k, g] > 0) & (side.dof[k, g] < 1e-6)))
        for g in each(n_genes):
            weight = weights[WEIGHT, k, g]
            share = weight * per_cell[k, g]
            scaled = share * weights[PROFILE, k, g]
            add(noise, 0, g, scaled, side.dof[k, g])
            add(noise, 1, g, scaled * scaled, side.dof[k, g])
            add(noise, 2, g, scaled, weight)
            add(noise, 3, g, scaled, 1 - weight)
            add(noise, 4, g, share, side.residual[k, g])
        for g in each(n_genes):
            share = weights[WEIGHT, k, g] * per_cell[k, g]
            add(values, 0, g, share, side.seen[k, g])
            add(values, 1, g, share, side.detected[k, g])
            add(values, 2, g, share * share, side.detected[k, g])
            add(values, 3, g, share, side.total[k, g])
            add(values, 4, g, share, side.squares[k, g])
    for g in each(n_genes):
        mean, between = means[0, g] + means[1, g], means[2, g] - means[1, g] * means[1, g]
        dof, varies, detected, shown = noise[0, g], noise[1, g] > 0, values[1, g], values[2, g] > 0
        rate, height, number = detected / values[0, g], values[3, g] / detected, detected * detected / values[2, g]
        spread = values[4, g] / detected - height * height
        differ = shown & (number > 1.01) & (spread > 1e-12 * height * height)
        out[_MEAN, g] = mean
        out[1, g] = pick(noise[2, g] > 0, noise[2, g], np.inf)
        out[2, g] = pick(varies, noise[4, g] / dof, 0.0)
        out[3, g] = pick(varies, dof * dof / noise[1, g], 0.0)
        out[4, g] = pick(between > 1e-40 * mean * mean, between, 0.0)
        out[5, g], out[6, g] = noise[3, g], means[3, g]
        out[_RATE, g] = pick(shown, pick(rate < 1, rate, 1.0), 0.0)
        out[_HEIGHT, g] = pick(shown, height, 0.0)
        out[9, g] = pick(differ, spread * number / (number - 1), 0.0)
        out[10, g] = pick(shown, number, 0.0)


@Loops
def contrast(
    s: Conditional,
    t: Conditional,
    weights: np.ndarray,
    keep_zeros: bool,
    source: np.ndarray,
    target: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add up the rows that follow those of the `source` and the `target`. It overwrites the first `weights`."""
    _, n_strata, n_genes = weights.shape
    for g in each(n_genes):
        rate_s, rate_t = source[_RATE, g], target[_RATE, g]
        sums[0, g], sums[1, g] = (rate_s + rate_t) * (2 - rate_s - rate_t) / 4, pick(rate_s > 0, 1 / rate_s, 0.0)
        sums[2, g] = target[_MEAN, g] / (pick(rate_s > rate_t, rate_s, rate_t) + _TINY)
    for k in each(n_strata):
        for g in each(n_genes):
            weight, per_both = weights[WEIGHT, k, g], weights[PER_SOURCE, k, g] + weights[PER_TARGET, k, g]
            add(out, 7, g, weight * (s.mean[k, g] - source[_MEAN, g]), t.mean[k, g] - target[_MEAN, g])
            both, found = s.seen[k, g] + t.seen[k, g], s.detected[k, g] + t.detected[k, g]
            variance = (found * abs(both - found) + sums[0, g]) / (abs(both - 1) * both + 1)
            add(out, 8, g, weight * weight * per_both, variance)
        if keep_zeros:
            for g in each(n_genes):  # Products of two different cells only, so that no cell's noise meets itself.
                n, detected, height, per_s = (
                    s.seen[k, g],
                    s.detected[k, g],
                    source[_HEIGHT, g],
                    weights[PER_SOURCE, k, g],
                )
                weight, per_pair = weights[IN_CONTRAST, k, g] * (n >= 2), 1 / pick(n >= 2, n * (n - 1), 1.0)
                total, others = s.total[k, g] - detected * height, (detected - 1) * (n * per_pair)
                own, u = s.squares[k, g] - height * (s.total[k, g] + total), total * ((n - 1) * per_pair)
                twice = weight * per_s * per_s * per_s * detected * own * sums[1, g]
                weighted = weights[WEIGHT, k, g] = weight * u
                add(out, 1, g, weight, per_pair * (total * total - own) + twice)
                add(out, 0, g, weighted, u)
                add(out, 2, g, weighted, t.mean[k, g] - sums[2, g] * others)
                add(out, 5, g, weight, u)
                add(out, 6, g, weighted, others)
        else:
            for g in each(n_genes):
                u = s.mean[k, g] - source[_MEAN, g]
                weighted = weights[WEIGHT, k, g] = weights[WEIGHT, k, g] * u
                add(out, 0, g, weighted, u)
                add(out, 2, g, weighted, t.mean[k, g] - target[_MEAN, g])
        for g in each(n_genes):
            noise = weights[WEIGHT, k, g] * weights[WEIGHT, k, g] * weights[PROFILE, k, g]
            add(out, 3, g, noise, weights[PER_SOURCE, k, g])
            add(out, 4, g, noise, weights[PER_TARGET, k, g])
