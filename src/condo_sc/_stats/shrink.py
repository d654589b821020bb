"""Empirical Bayes: pulling noisy estimates towards what others like them suggest."""

import numpy as np

from .trend import TINY, Estimate, Trend

OUTLIER = 3.0
"""Beyond this many standard deviations, a gene is not of the prior's kind."""
_ROUNDS = 3


def moderate(total: np.ndarray, count: np.ndarray, prior: np.ndarray | float, strength: float) -> np.ndarray:
    """``total / count``, as if `strength` more observations had given `prior`. A variance's count is its dof."""
    return (total + strength * prior) / (count + strength)


def clear_mean(total: np.ndarray, weight: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """``total / weight``, which fades to zero as the total comes within two standard errors of it."""
    return total / (weight + TINY) * np.maximum(1 - 4 * variance / (total**2 + TINY), 0)


def pooled_share(n_genes: float) -> float:
    """How far a prior that is learned from this many genes is used. By Stein's result, three give nothing."""
    return max(1 - 3 / max(n_genes, 1), 0.0)


def shrink_lightly(raw: Estimate) -> np.ndarray:
    """Posterior means under a Gaussian prior as wide as all genes' estimates, which steadies only the noisiest."""
    known = raw.value[np.isfinite(raw.variance)]
    if not pooled_share(len(known)):
        return raw.value
    return known.mean() + known.var() / (known.var() + raw.variance) * (raw.value - known.mean())


def shrink(raw: Estimate, trend: Trend) -> Estimate:
    """Posterior means and variances under a Gaussian prior whose centre and width follow the trend.

    A gene of infinite variance gets the prior. An outlier widens its own prior, and so keeps most of its estimate.
    """
    known = np.isfinite(raw.variance)
    if not (share := pooled_share(known.sum())):
        return raw
    unit = np.abs(raw.value[known]).mean() + np.sqrt(raw.variance.min()) + 1e-100
    value, noise = raw.value / unit, np.minimum(raw.variance / unit**2 + 1e-30, 1e30)
    centre = np.full(len(value), value[known].mean())
    width = trend.mean((value - centre) ** 2, known / (noise + noise[known].mean())).value
    for _ in range(_ROUNDS):
        total = noise + width
        precision, reach = known / total, OUTLIER * np.sqrt(total)
        centre, centre_variance = trend.mean(np.clip(value, centre - reach, centre + reach), precision)
        excess, error = trend.mean(np.minimum((value - centre) ** 2, reach**2) - noise, precision**2)
        # A variance that is measured as zero may still be as large as half its own standard error.
        width = np.sqrt(np.maximum(excess, 0) ** 2 + error / 2)
    width += np.maximum((value - centre) ** 2 - OUTLIER**2 * (noise + width), 0)
    pull = noise / (noise + width) * np.where(known, share, 1)
    variance = np.where(known, (1 - pull) * noise, width) + pull**2 * centre_variance
    return Estimate((value + pull * (centre - value)) * unit, variance * unit**2)
