"""Least squares: small pieces of it, and a weighted linear model for every gene with its own missing values."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._matrix.threads import spans

_ENTRIES_PER_STEP = 2**21
# A column with less than this share of its length left is a combination of the earlier ones.
_TOLERANCE = 1e-7


def indicators(codes: np.ndarray) -> np.ndarray:
    """(rows, codes that occur) a column of zeros and ones for each."""
    return (codes[:, None] == np.unique(codes)).astype(float)


def basis_of(columns: np.ndarray, size: float = 1.0) -> np.ndarray:
    """Orthonormal columns that span the same space. Directions that are negligible beside `size` are left out."""
    left, values, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, values > 1e-8 * size]


def means_by(groups: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """(groups, columns) the mean of the rows of each group from 0 up."""
    weights = np.ones(len(groups)) if weights is None else weights
    return csr_array((weights / np.bincount(groups, weights)[groups], (groups, np.arange(len(groups))))) @ values


def slopes_within(groups: np.ndarray, predictors: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(predictors, columns) of a ridge regression, with a penalty of one, in which each group has its own intercept."""
    centred = predictors - means_by(groups, predictors, weights)[groups]
    weighted = centred.T * weights
    return np.linalg.solve(weighted @ centred + np.eye(len(weighted)), weighted @ values)


class LinearModel(NamedTuple):
    """``~ blocks + covariates + group``, for some rows."""

    blocks: np.ndarray
    """(rows,) the level of the largest factor, from 0. It is taken out by centring, so it may have many levels."""
    covariates: np.ndarray
    """(rows, columns) all other terms."""
    group: np.ndarray
    """(rows,) true for the group, false for the reference."""


class Fit(NamedTuple):
    """Each is (genes,), but `residuals`."""

    effect: np.ndarray
    """The group less the reference; NaN where a gene's values cannot tell that from the other terms."""
    unscaled: np.ndarray
    """Its standard error, for a residual variance of one."""
    squares: np.ndarray
    """The weighted sum of squared residuals."""
    rank: np.ndarray
    """How many coefficients could be estimated."""
    residuals: np.ndarray
    """(rows, genes)."""


def fit_linear(values: np.ndarray, weights: np.ndarray, model: LinearModel) -> Fit:
    """Both arrays are (rows, genes), and a value that is missing has a weight of zero."""
    step = max(_ENTRIES_PER_STEP // (len(values) * (model.covariates.shape[1] + 1)), 1)
    parts = [_fit_some(values[:, genes], weights[:, genes], model) for genes in spans(values.shape[1], step)]
    return Fit(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def _fit_some(values: np.ndarray, weights: np.ndarray, model: LinearModel) -> Fit:
    """Gram-Schmidt for all genes at once. The group comes last, so that what is left of it gives its coefficient."""
    if (weights == weights[:, :1]).all():
        weights = weights[:, :1]
    members = csr_array((np.ones(len(values)), (model.blocks, np.arange(len(values)))))
    totals = members @ weights
    basis: list[np.ndarray] = []

    def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (weights * a * b).sum(axis=0)

    def remainder(column: np.ndarray) -> np.ndarray:
        column = column - (members @ (weights * column) / np.where(totals > 0, totals, 1))[model.blocks]
        for direction in basis:
            column -= direction * inner(direction, column)
        return column

    rank = (totals > 0).sum(axis=0)
    for column in np.column_stack([model.covariates, model.group]).T[:, :, None]:
        rest = remainder(column)
        squared = inner(rest, rest)
        new = squared > _TOLERANCE**2 * inner(column, column)
        length = np.sqrt(np.where(new, squared, np.inf))
        rank += new
        if new.any():
            basis.append(rest / length)
    residuals = remainder(values)
    unscaled = np.where(new, 1 / length, np.nan)
    effect = inner(rest / length, values) * unscaled
    unscaled, rank = (np.broadcast_to(array, effect.shape) for array in (unscaled, rank))
    return Fit(effect, unscaled, inner(residuals, residuals), rank, residuals)
