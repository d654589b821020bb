"""Empirical Bayes: sharing strength between genes of like expression."""

from typing import NamedTuple

import numpy as np

_GENES_PER_KNOT = 100
_ROUNDS = 3
# Residuals count as no more than this many standard deviations when the prior is fitted.
_OUTLIER = 3.0
# Multiples of the prior variance that a heavy-tailed prior mixes.
_WIDTHS = np.array([0.5, 2.0, 10.0, 100.0])[:, None]


class Estimate(NamedTuple):
    value: np.ndarray
    variance: np.ndarray


def rank_of(level: np.ndarray) -> np.ndarray:
    """Each gene's place from 0 to 1 in the order of expression; a continuous function of the level."""
    level = level.astype(np.float32)  # So that rounding errors do not split ties.
    grid = np.linspace(0, 1, 33)
    quantiles, first = np.unique(np.sort(level)[np.rint(grid * (len(level) - 1)).astype(int)], return_index=True)
    return np.interp(level, quantiles, grid[first])


def hat_basis(rank: np.ndarray, n_knots: int) -> np.ndarray:
    """(knots, genes) piecewise linear functions of the rank that sum to one; fewer for few genes."""
    n_knots = min(n_knots, len(rank) // _GENES_PER_KNOT)
    if n_knots < 2:
        return np.ones((1, len(rank)))
    return np.maximum(1 - np.abs(rank * (n_knots - 1) - np.arange(n_knots)[:, None]), 0)


def shrink(
    raw: Estimate, basis: np.ndarray, reach: np.ndarray, *, covariates: np.ndarray | None = None, heavy: bool = False
) -> Estimate:
    """Posterior means and variances under a prior whose centre and width follow `basis`.

    A gene of infinite variance gets the prior. `covariates` are further predictors of the centre, and `heavy` gives the
    prior long tails, so that a gene which clearly stands apart keeps its own estimate. No estimate moves further
    than `reach` (Efron and Morris's limited translation).
    """
    known = np.isfinite(raw.variance)
    if (n_known := known.sum()) <= 3:  # Stein: there is nothing to gain from so few.
        return raw
    value = np.where(known, raw.value, 0.0)
    unit = np.abs(value).max() + np.sqrt(raw.variance.min())
    if unit == 0:
        return raw
    value, noise = value / unit, np.minimum(raw.variance / unit**2 + 1e-30, 1e60)
    predictors = basis if covariates is None else np.vstack([basis, covariates])
    centre, doubt, width = _fit_prior(value, noise, known, basis, predictors)
    kept = _share_kept(value - centre, noise, known, width) if heavy else width / (width + noise)
    kept += (1 - kept) * known * 3 / n_known
    pull = (1 - kept) * (centre - value) * unit
    # A gene that lies far beyond its reach is plainly not of the prior's kind, and is hardly moved at all.
    reach = reach * np.minimum(3 * reach / (np.abs(pull) + 1e-200), 1)
    mean = value * unit + np.clip(pull, -reach, reach)
    return Estimate(mean, (kept * noise + (1 - kept) ** 2 * doubt) * unit**2)


def _fit_prior(
    value: np.ndarray, noise: np.ndarray, known: np.ndarray, basis: np.ndarray, predictors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The prior's mean, the sampling variance of that mean, and the prior's variance, by reweighted moments."""
    mass = basis @ known + 1e-9
    overall = value.sum() / known.sum()
    value = (value - overall) * known
    residual = value
    width = (basis @ value**2 / mass + 1e-30) @ basis
    size, overlap = np.einsum("pg,pg->p", predictors, predictors) / len(value), basis**2
    weighted = np.empty_like(predictors)
    for _ in range(_ROUNDS):
        total = noise + width
        precision, cap = known / total, _OUTLIER**2 * total
        np.multiply(predictors, precision * np.sqrt(cap / np.maximum(residual**2, cap)), out=weighted)
        information = weighted @ predictors.T
        # A ridge ties a knot or a covariate that has little evidence to the overall mean.
        ridge = 1e-3 * size * precision.sum() / len(basis)
        ridge = np.minimum(ridge, 0.01 * information.diagonal() + 1 / width.max())
        covariance = np.linalg.inv(information + np.diag(ridge + 1e-30))
        centre = covariance @ (weighted @ value) @ predictors
        residual = value - centre
        trust = precision**2
        evidence = basis @ trust + 1e-300
        excess = basis @ (trust * (np.minimum(residual**2, cap) - noise)) / evidence
        # A variance that is measured as zero may still be as large as its own standard error.
        error = np.sqrt(2 * (overlap @ trust)) / evidence
        width = (np.hypot(np.maximum(excess, 0), error / 2) + 1e-30) @ basis
    return centre + overall, covariance.diagonal()[: len(basis)] @ basis, width


def _share_kept(residual: np.ndarray, noise: np.ndarray, known: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Share of each residual that survives under a scale mixture of Gaussians, whose weights are fitted by EM."""
    precision = 1 / (noise + _WIDTHS * width)
    squares = residual**2 * precision
    likelihood = np.sqrt(precision) * np.exp((squares[-1] - squares) / 2)
    weights = np.array([0.6, 0.3, 0.08, 0.02])
    for _ in range(8):
        weights = weights * (likelihood @ (known / (weights @ likelihood))) + 0.25
        weights /= weights.sum()
    return (weights * _WIDTHS[:, 0]) @ (likelihood * precision) * width / (weights @ likelihood)
