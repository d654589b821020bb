"""Moderated t- and F-tests (Smyth 2004)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from .._stats.regress import LinearModel, fit_linear
from .._stats.variances import variance_prior

ROUNDING = 1e-10


class Rows(NamedTuple):
    """Log values, in which a row may stand for several samples with the same design. All are (rows, genes)."""

    mean: np.ndarray
    n: np.ndarray
    """How many values were observed."""
    squares: np.ndarray | float = 0.0
    """Their sum of squares about `mean`."""
    precision: np.ndarray | float = 1.0


def moderated_test(rows: Rows, model: LinearModel, names: Sequence[str], trend: bool) -> dict[str, np.ndarray]:
    """The columns of the result. With `trend`, variances are pulled towards those of genes with a similar mean."""
    fitted = fit_linear(rows.mean, rows.n * rows.precision, model)
    n = rows.n.sum(axis=0)
    df = n - fitted.rank
    mean = (rows.n * rows.mean).sum(axis=0) / np.where(n > 0, n, np.nan)
    variance = (fitted.squares + np.broadcast_to(rows.squares, rows.n.shape).sum(axis=0)) / np.maximum(df, 1)
    rounding = ROUNDING * np.abs(rows.mean).max(axis=0)
    varies = (df > 0) & (variance > rounding**2)
    prior_df, prior = variance_prior(variance, df, varies, mean if trend else None)
    own = np.divide(df, df + prior_df, out=np.full(len(df), np.nan), where=df + prior_df > 0)
    moderated = own * variance + (1 - own) * prior
    # The prior cannot know more than all the genes that it came from.
    total_df = np.minimum(df + prior_df, df.sum())
    effect = np.where(np.abs(fitted.effect) <= rounding, 0, fitted.effect)
    if len(names) == 1:
        se = fitted.unscaled * np.sqrt(moderated)
        result = {"logfoldchange": effect[0], "se": se, "mean": mean, "t": effect[0] / se}
        p = 2 * stats.t.sf(np.abs(result["t"]), total_df)
    else:
        ratio = fitted.explained * effect.any(axis=0) / len(names) / moderated
        result, p = (
            {**dict(zip(names, effect, strict=True)), "mean": mean, "F": ratio},
            stats.f.sf(ratio, len(names), total_df),
        )
    fdr, tested = p.copy(), np.isfinite(p)
    fdr[tested] = stats.false_discovery_control(p[tested])
    # Under weights the variance is relative to the one that they expect, which is put back.
    usual = np.mean(1 / np.broadcast_to(rows.precision, rows.n.shape), axis=0)
    return result | {"p": p, "fdr": fdr, "sd": np.sqrt(np.where(df > 0, variance * usual, np.nan))}
