"""Counts as log values with precision weights (Law et al. 2014), so that the linear model suits them."""

import numpy as np
from scipy import stats

from .._stats.regress import LinearModel, fit_linear
from .._stats.variances import FEWEST_FOR_A_TREND
from ..pp._library_sizes import expressed, library_sizes
from ._moderated import ROUNDING, Rows

# A pool counts as small below this share of the reads that a quarter of the pools exceed.
_SMALL = 1 / 3
# From this mean up, the logarithm of a Poisson count plus a half has no bias to speak of.
_UNBIASED = 60


def log_counts(
    counts: np.ndarray, smallest_group: int | None = None, of_cells: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The genes with enough reads, their log2 counts per million, and (rows, 1) what turns those into log counts.

    Pools `of_cells` can be so small that most of their counts are zero. That raises their logarithms and misleads
    TMM, alike in every small pool, which no weight can make up for. So they are given the bias of a larger one.
    """
    kept = expressed(counts)
    if smallest_group:
        kept |= expressed(counts, min_samples=smallest_group)
    if not kept.any():
        raise ValueError("No gene has enough reads to be tested: 10 in at least two samples.")
    counts = counts.compress(kept, axis=1)
    totals, sizes, logs = counts.sum(axis=1), library_sizes(counts), np.log2(counts + 0.5)
    share = totals / (_SMALL * np.quantile(totals, 0.75))
    if of_cells and (small := (share > 0) & (share < 1)).any():
        factors = np.log(sizes[small] / totals[small])
        usual = np.log(sizes[share >= 1] / totals[share >= 1]).mean()
        sizes[small] = totals[small] * np.exp(usual + share[small] ** 2 * (factors - usual))
        expected = np.outer(sizes[small], counts.sum(axis=0) / sizes.sum())
        logs[small] -= _log_bias(expected) - _log_bias(expected / share[small, None])
    depth = np.log2((sizes[:, None] + 1) / 1e6)
    return kept, logs - depth, depth


def _log_bias(mean: np.ndarray) -> np.ndarray:
    """By how much log2(count + 1/2) exceeds log2(mean) on average, for Poisson counts."""
    grid, counts = np.geomspace(1e-3, _UNBIASED, 200), np.arange(3 * _UNBIASED)
    bias = stats.poisson.pmf(counts, grid[:, None]) @ np.log2(counts + 0.5) - np.log2(grid)
    return np.interp(np.log(np.maximum(mean, grid[0])), np.log(grid), bias)


def weigh(values: np.ndarray, depth: np.ndarray, model: LinearModel) -> Rows:
    """Each value's precision is one over the variance that the genes show at its fitted count."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    rows = Rows(values, np.ones(values.shape, np.int8))
    if values.shape[1] < FEWEST_FOR_A_TREND:
        return rows
    fitted = fit_linear(values, np.ones((len(values), 1)), model)
    spread = (fitted.squares / (len(values) - fitted.rank)) ** 0.25
    level = values.mean(axis=0) + depth.mean()
    with np.errstate(invalid="ignore", divide="ignore"):
        x, y = lowess(spread, level, frac=0.5, delta=0.01 * np.ptp(level)).T
    if not (y > ROUNDING**0.5).all():  # Most genes are constant.
        return rows
    return rows._replace(precision=np.interp(values - fitted.residuals + depth, x, y) ** -4)
