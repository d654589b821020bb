"""Hidden factors in ``values = known + protected + factors @ loadings + noise``.

The noise of a value has a variance of its gene's times its sample's. The residuals show the loadings, and the factors
but for their part along the protected columns. That part moves each gene's protected effect by its loading, so it is
a regression of the effects on the loadings (Wang et al. 2017), in a mixture of two kinds of genes. Those that do not
respond to the protected columns lie on the line but for noise. The others scatter about a line of their own, because
samples that respond more or less strongly, as tumours of different purity do, make a factor whose loadings are the
biology itself.
"""

import numpy as np
from scipy.special import expit, logit

from .._stats.regress import basis_of
from .._stats.variances import variance_prior
from .._utils.messages import warn

# The 99th percentile of the Tracy-Widom law, which the largest eigenvalue of noise follows (Johnstone 2001).
_TRACY_WIDOM = 2.02
_BALANCING_STEPS, _FILLING_STEPS, _MIXTURE_STEPS = 10, 10, 100


def hidden_factors(values: np.ndarray, known: np.ndarray, protected: np.ndarray, n: int | None) -> np.ndarray:
    """(samples, factors), the strongest first: `n` of them, or as many as stand out from the noise."""
    design = np.column_stack([known, protected])
    values = _filled(values, design)
    scale = _balance(values, design)[:, None]
    known, design = basis_of(known * scale), basis_of(design * scale)
    protected, values = basis_of(design - known @ (known.T @ design)), values * scale
    residuals = values - design @ (design.T @ values)
    df, lengths = len(values) - design.shape[1], np.linalg.norm(residuals, axis=0)
    strengths, factors = np.linalg.eigh((residuals / lengths) @ (residuals / lengths).T * df)
    if n is None:
        n = min(int((strengths > _noise_edge(df, values.shape[1])).sum()), df - 1)
    factors = factors[:, ::-1][:, :n]
    if n and protected.shape[1]:
        loadings, left = factors.T @ residuals, df - n
        noise = _moderated((lengths**2 - (loadings**2).sum(axis=0)) / left, left) ** 0.5
        factors = factors + protected @ _along(loadings / noise, protected.T @ values / noise)
    return factors / scale


def _filled(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """The genes that vary beyond the design. A missing value becomes its fitted one, so that it says nothing."""
    missing, basis = np.isnan(values), basis_of(design)
    values = np.where(missing, 0, values - np.nanmean(values, axis=0))
    for _ in range(_FILLING_STEPS if missing.any() else 0):
        values = np.where(missing, basis @ (basis.T @ values), values)
    spread = np.linalg.norm(values - basis @ (basis.T @ values), axis=0)
    return values[:, spread > 1e-6 * np.linalg.norm(values, axis=0) + 1e-9]


def _balance(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """A multiplier for each sample that makes its residuals as large as the others'. A noisy sample is no factor."""
    scale = np.ones(len(values))
    for _ in range(_BALANCING_STEPS):
        basis, scaled = basis_of(design * scale[:, None]), values * scale[:, None]
        squares = (scaled - basis @ (basis.T @ scaled)) ** 2
        free = 1 - (basis**2).sum(axis=1)
        shares = (squares / squares.sum(axis=0)).mean(axis=1) * free.sum()
        scale *= np.sqrt(np.divide(free, shares, out=np.ones(len(free)), where=free > 1e-6))
    return scale


def _noise_edge(n_rows: int, n_columns: int) -> float:
    """What the largest eigenvalue of the products of independent values of variance one rarely exceeds."""
    rows, columns = np.sqrt(n_rows - 0.5), np.sqrt(n_columns - 0.5)
    return float((rows + columns) * (rows + columns + _TRACY_WIDOM * (1 / rows + 1 / columns) ** (1 / 3)))


def _moderated(variance: np.ndarray, df: int) -> np.ndarray:
    prior_df, prior = variance_prior(variance, np.full(len(variance), df), variance > 0, None)
    own = df / (df + prior_df)
    return own * variance + (1 - own) * prior


def _along(loadings: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """(effects, factors) the slopes among the genes that do not respond. Both come in units of their error."""
    n_effects, n_factors = len(effects), len(loadings)
    slopes, spread, share = np.zeros((2, n_effects, n_factors)), 2 * max((effects**2).mean(), 2), 0.5
    for _ in range(_MIXTURE_STEPS):
        squares = ((effects - slopes @ loadings) ** 2).sum(axis=1)
        noise = 1 + (slopes[0] ** 2).sum() / n_effects
        spread = max(spread, 4 * noise)
        odds = logit(share) + (squares[1] / spread - squares[0] / noise + n_effects * np.log(spread / noise)) / 2
        weights = np.clip(expit([odds, -odds]), 1e-9, None)
        share, spread = np.clip(weights[0].mean(), 0.01, 0.99), np.average(squares[1], weights=weights[1]) / n_effects
        weighted = loadings * (weights / weights.sum(axis=1, keepdims=True))[:, None]
        grams, products = weighted @ loadings.T, effects @ weighted.swapaxes(1, 2)
        slopes = products @ np.linalg.pinv(grams)
    # The loadings' error would flatten the slopes, and a factor that is all error in these genes has none.
    strengths, turn = np.linalg.eigh(grams[0] - np.eye(n_factors))
    strengths = np.maximum(strengths, 0)
    # Fewer than half of the genes can lie on a line by an accident of biology, so they are trusted less and less.
    if (trust := min(2 * share, 1) ** 2) < 0.5:
        warn(
            "Most genes respond to the confounders, so a hidden factor cannot be told from them where the two go "
            "together. That part is left to the biology."
        )
    return trust * products[0] @ (turn * strengths / (strengths**2 + 1)) @ turn.T
