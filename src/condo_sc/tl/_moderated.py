"""Moderated t-tests (Smyth 2004), and precision weights that extend them to counts (Law et al. 2014)."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from .._stats.regress import LinearModel, fit_linear
from .._stats.variances import FEWEST_FOR_A_TREND, variance_prior
from ..pp._library_sizes import expressed, library_sizes

_ROUNDING = 1e-10


class Rows(NamedTuple):
    """Log values, in which a row may stand for several samples with the same design. All are (rows, genes)."""

    mean: np.ndarray
    n: np.ndarray
    """How many values were observed."""
    squares: np.ndarray | float = 0.0
    """Their sum of squares about `mean`."""
    precision: np.ndarray | float = 1.0


def moderated_test(rows: Rows, model: LinearModel, trend: bool) -> dict[str, np.ndarray]:
    """The columns of the result. With `trend`, variances are pulled towards those of genes with a similar mean."""
    fitted = fit_linear(rows.mean, rows.n * rows.precision, model)
    n = rows.n.sum(axis=0)
    df = n - fitted.rank
    mean = (rows.n * rows.mean).sum(axis=0) / np.where(n > 0, n, np.nan)
    variance = (fitted.squares + np.broadcast_to(rows.squares, rows.n.shape).sum(axis=0)) / np.maximum(df, 1)
    rounding = _ROUNDING * np.abs(rows.mean).max(axis=0)
    varies = (df > 0) & (variance > rounding**2)
    prior_df, prior = variance_prior(variance, df, varies, mean if trend else None)
    total_df = df + prior_df
    own = np.divide(df, total_df, out=np.full(len(df), np.nan), where=total_df > 0)
    se = fitted.unscaled * np.sqrt(own * variance + (1 - own) * prior)
    effect = np.where(np.abs(fitted.effect) <= rounding, 0, fitted.effect)
    t = effect / se
    # The prior cannot know more than all the genes that it came from.
    p = 2 * stats.t.sf(np.abs(t), np.minimum(total_df, df.sum()))
    fdr, tested = p.copy(), np.isfinite(p)
    fdr[tested] = stats.false_discovery_control(p[tested])
    sizes = {"n_group": rows.n[model.group].sum(axis=0), "n_reference": rows.n[~model.group].sum(axis=0)}
    return {"logfoldchange": effect, "se": se, "mean": mean, "t": t, "p": p, "fdr": fdr, **sizes}


def count_test(counts: np.ndarray, model: LinearModel) -> dict[str, np.ndarray]:
    """The same for counts, none of whose rows is empty. Genes with too few reads get NaN."""
    kept = expressed(counts)
    if not kept.any():
        raise ValueError("No gene has enough reads to be tested: 10 in at least two samples.")
    counts = counts[:, kept]
    millions = (library_sizes(counts)[:, None] + 1) / 1e6
    values, ones = np.log2((counts + 0.5) / millions), np.ones(counts.shape, int)
    precision = _precision(values, np.log2(millions), model) if kept.sum() >= FEWEST_FOR_A_TREND else 1.0
    result = moderated_test(Rows(values, ones, precision=precision), model, trend=False)
    place = np.cumsum(kept) - 1
    return {
        name: column[place] if name.startswith("n_") else np.where(kept, column[place], np.nan)
        for name, column in result.items()
    }


def _precision(values: np.ndarray, depth: np.ndarray, model: LinearModel) -> np.ndarray | float:
    """One over the variance that the genes show at each value's fitted count. `depth` turns log CPM into log counts."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    fitted = fit_linear(values, np.ones_like(values), model)
    spread = (fitted.squares / (len(values) - fitted.rank)) ** 0.25
    level = values.mean(axis=0) + depth.mean()
    with np.errstate(invalid="ignore", divide="ignore"):
        x, y = lowess(spread, level, frac=0.5, delta=0.01 * np.ptp(level)).T
    if not (y > _ROUNDING**0.5).all():  # Most genes are constant.
        return 1.0
    return np.interp(values - fitted.residuals + depth, x, y) ** -4
