"""The kernels of a comparison, which fill the rows that :mod:`.compare` names.

Their inner loops run over genes, choose without branching and write few arrays each, so that they compile to vector
instructions. A stratum that a side lacks has a weight of zero.
"""

import numpy as np

from ..._matrix.threads import kernel
from ..._models.conditional import Conditional

NEIGHBOURHOOD = 20.0
"""Strata differ in their batch effect by about the sampling error of this many cells."""
# A gene counts as free of zeros by this power of its detection rate: 0.66 at 90%, and 0.06 at 50%.
DENSE_POWER = 4
# A stratum's expression is pulled towards the gene's overall one with the strength of this many detections.
_FEW_DETECTIONS = 8


@kernel
def _totals(side: Conditional, weight: np.ndarray) -> np.ndarray:
    """The weighted variance, and the numbers seen and detected and the sum in the strata that have weight."""
    out = np.zeros((4, weight.shape[1]))
    for k in range(len(weight)):
        for g in range(weight.shape[1]):
            used = 1.0 if weight[k, g] > 0 else 0.0
            out[0, g] += weight[k, g] * side.variance[k, g]
            out[1, g] += used * side.seen[k, g]
            out[2, g] += used * side.detected[k, g]
            out[3, g] += used * side.total[k, g]
    return out


@kernel
def weigh(
    s: Conditional,
    t: Conditional,
    prior: np.ndarray,
    shrink: bool,
    forward: bool,
    keep_zeros: bool,
    signed: bool,
    out: np.ndarray,
) -> None:
    """Each stratum's weight, its variance over the average, its weight in a contrast, and 1 / cells on each side."""
    _, n_strata, n_genes = out.shape
    sums = np.zeros((4, n_genes))
    for k in range(n_strata):
        share = prior[k]
        for g in range(n_genes):
            n_s, n_t = s.cells[k, g], t.cells[k, g]
            used = (n_s > 0) & (n_t > 0) & (share > 0)
            n_s, n_t = n_s if used else 1.0, n_t if used else 1.0
            per_s, per_t = 1 / n_s, 1 / n_t
            # With shrinkage, the product prior becomes 1 / (1 / n_s + 1 / n_t + 1 / NEIGHBOURHOOD).
            w = share * np.sqrt(per_s * per_t) / (per_s + per_t + 1 / NEIGHBOURHOOD) if shrink else share
            expected = s.seen[k, g] * (n_s * s.mean[k, g] + n_t * t.mean[k, g]) / (n_s + n_t)
            out[0, k, g], out[3, k, g], out[4, k, g] = w if used else 0.0, per_s, per_t
            sums[0, g] += w if used else 0.0
            sums[1, g] += expected if used else 0.0
    own, other, gene = _totals(s, out[0]), _totals(t, out[0]), np.empty((8, n_genes))
    for g in range(n_genes):
        seen, detected, total = own[1, g] + other[1, g], own[2, g] + other[2, g], own[3, g] + other[3, g]
        from_s, trust = (1.0 if forward else 0.0), 1.0
        if shrink:
            # Both sides inform the profile. A variance that comes from zeros tells how seldom a gene is detected, not
            # how well it is measured, so it sets the weights only as far as the gene is free of zeros.
            rate_s, rate_t = own[2, g] / (own[1, g] + 1e-300), other[2, g] / (other[1, g] + 1e-300)
            from_s, trust = own[1, g] / (seen + 1e-300), (rate_s if rate_s < rate_t else rate_t) ** DENSE_POWER
        from_s, from_t = (from_s if own[0, g] > 0 else 0.0), (1 - from_s if other[0, g] > 0 else 0.0)
        gene[0, g], gene[1, g] = trust, 1 - from_s - from_t + 1e-9
        gene[2, g] = from_s * sums[0, g] / (own[0, g] + 1e-300)
        gene[3, g] = from_t * sums[0, g] / (other[0, g] + 1e-300)
        # If zeros stay, a stratum tells of the map as far as the source detects the gene there. Its own few cells
        # would tie the weight to the noise in the gap, so both sides' mean, in the source's measure, is added to them.
        height = own[3, g] / own[2, g] if own[2, g] > 0 else other[3, g] / (other[2, g] + 1e-300)
        gene[4, g] = height if keep_zeros and not signed else 0.0
        gene[5, g] = NEIGHBOURHOOD * (own[3, g] + height / 2) / (abs(sums[1, g]) + height / 2)
        gene[6, g], gene[7, g] = _FEW_DETECTIONS * seen / (detected + 1e-9), _FEW_DETECTIONS * total / (detected + 1e-9)
    for k in range(n_strata):
        for g in range(n_genes):
            profile = gene[1, g] + gene[2, g] * s.variance[k, g] + gene[3, g] * t.variance[k, g]
            out[1, k, g], out[2, k, g] = profile, out[0, k, g] / (1 - gene[0, g] + gene[0, g] * profile)
        for g in range(n_genes):
            n_s, n_t = s.cells[k, g], t.cells[k, g]
            both = (n_s * s.mean[k, g] + n_t * t.mean[k, g] + gene[7, g]) / (n_s + n_t + gene[6, g])
            rate = (n_s * s.mean[k, g] + gene[5, g] * both) / ((n_s + NEIGHBOURHOOD) * gene[4, g])
            rate = rate if (rate < 1) & (gene[4, g] > 0) else 1.0
            w = out[2, k, g] * (rate if rate > 1e-9 else 1e-9)
            out[0, k, g], sums[2, g], sums[3, g] = w, sums[2, g] + w, sums[3, g] + w * out[1, k, g]
    for g in range(n_genes):
        sums[0, g], sums[1, g] = 1 / (sums[2, g] + 1e-300), sums[2, g] / (sums[3, g] + 1e-300)
    for part in range(3):
        for k in range(n_strata):
            for g in range(n_genes):
                out[part, k, g] *= sums[part % 2, g]


@kernel
def summarise(c: Conditional, weight: np.ndarray, profile: np.ndarray, per_cell: np.ndarray, out: np.ndarray) -> None:
    """The rows of a side."""
    n_strata, n_genes = weight.shape
    sums, pivot = np.zeros((13, n_genes)), np.zeros(n_genes)
    for k in range(n_strata):  # Working about one of the means keeps a constant gene exactly constant.
        for g in range(n_genes):
            mean, earlier = c.mean[k, g], pivot[g]
            pivot[g] = mean if weight[k, g] > 0 else earlier
    for k in range(n_strata):
        for g in range(n_genes):
            w, step = weight[k, g], c.mean[k, g] - pivot[g]
            alone = (w > 0) & (c.seen[k, g] > 0) & (c.dof[k, g] < 1e-6)
            sums[0, g] += w * step
            sums[1, g] += w * step * step
            sums[2, g] += w * per_cell[k, g] * c.residual[k, g]
            sums[3, g] += 1.0 if alone else 0.0
        for g in range(n_genes):
            w, dof = weight[k, g], c.dof[k, g]
            scaled = w * per_cell[k, g] * profile[k, g]
            sums[4, g] += scaled * dof
            sums[5, g] += scaled * scaled * dof
            sums[6, g] += scaled * w
            sums[7, g] += scaled * (1 - w)
        for g in range(n_genes):
            each, detected = weight[k, g] * per_cell[k, g], c.detected[k, g]
            sums[8, g] += each * c.seen[k, g]
            sums[9, g] += each * c.total[k, g]
            sums[10, g] += each * c.squares[k, g]
            sums[11, g] += each * detected
            sums[12, g] += each * each * detected
    for g in range(n_genes):
        mean, dof, detected = sums[0, g], sums[4, g], sums[11, g]
        out[0, g], out[1, g] = mean + pivot[g], sums[6, g] if sums[6, g] > 0 else np.inf
        out[2, g], out[3, g] = (sums[2, g] / dof, dof * dof / sums[5, g]) if sums[5, g] > 0 else (0.0, 0.0)
        out[4, g], out[5, g], out[6, g] = abs(sums[1, g] - mean * mean), sums[7, g], sums[3, g]
        rate = height = spread = number = 0.0
        if sums[12, g] > 0:
            rate, height, number = detected / sums[8, g], sums[9, g] / detected, detected * detected / sums[12, g]
            spread = sums[10, g] / detected - height * height
            spread = spread * number / (number - 1) if number > 1.01 and spread > 1e-12 * height * height else 0.0
        out[7, g], out[8, g], out[9, g], out[10, g] = rate, height, spread, number


@kernel
def contrast(
    s: Conditional,
    t: Conditional,
    weights: np.ndarray,
    keep_zeros: bool,
    source: np.ndarray,
    target: np.ndarray,
    out: np.ndarray,
) -> None:
    """The rows that follow the two sides', which are given."""
    _, n_strata, n_genes = weights.shape
    gene, row = np.empty((3, n_genes)), np.empty((3, n_genes))
    for g in range(n_genes):
        rate_s, rate_t = source[7, g], target[7, g]
        gene[0, g], gene[1, g] = (rate_s + rate_t) * (2 - rate_s - rate_t) / 4, 1 / rate_s if rate_s > 0 else 0.0
        gene[2, g] = target[0, g] / ((rate_s if rate_s > rate_t else rate_t) + 1e-300)
        for part in range(len(out)):
            out[part, g] = 0
    for k in range(n_strata):
        for g in range(n_genes):
            w, u, aim = weights[0, k, g], s.mean[k, g] - source[0, g], t.mean[k, g] - target[0, g]
            row[0, g], row[1, g], row[2, g] = w, u, aim
            out[7, g] += w * u * aim
        for g in range(n_genes):
            both, found = s.seen[k, g] + t.seen[k, g], s.detected[k, g] + t.detected[k, g]
            variance = (found * abs(both - found) + gene[0, g]) / (abs(both - 1) * both + 1)
            out[8, g] += row[0, g] * row[0, g] * (weights[3, k, g] + weights[4, k, g]) * variance
        for g in range(n_genes if keep_zeros else 0):
            # Products of two different cells only, so that no cell's noise meets itself.
            n, d, height, per_s = s.seen[k, g], s.detected[k, g], source[8, g], weights[3, k, g]
            w, per_pair = weights[2, k, g] * (1.0 if n >= 2 else 0.0), 1 / (n * (n - 1) if n >= 2 else 1.0)
            total, own = s.total[k, g] - d * height, s.squares[k, g] - height * (2 * s.total[k, g] - d * height)
            rate, u = (d - 1) * n * per_pair, total * (n - 1) * per_pair
            row[0, g], row[1, g], row[2, g] = w, u, t.mean[k, g] - gene[2, g] * rate
            out[5, g] += w * u
            out[6, g] += w * u * rate
            out[1, g] += w * (total * total - own) * per_pair + w * w * per_s * per_s * per_s * d * own * gene[1, g]
        for g in range(n_genes):
            weighted = row[0, g] * row[1, g]
            noise = weighted * weighted * weights[1, k, g]
            out[0, g] += weighted * row[1, g]
            out[2, g] += weighted * row[2, g]
            out[3, g] += noise * weights[3, k, g]
            out[4, g] += noise * weights[4, k, g]
