"""Least squares: small pieces of it, and a weighted linear model for every gene with its own missing values."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._matrix.threads import spans

_ENTRIES_PER_STEP = 2**19
# A column with less than this share of its squared length left is a combination of the earlier ones.
_TOLERANCE = 1e-10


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
    """``~ blocks + covariates + tested``, for some rows."""

    blocks: np.ndarray
    """(rows,) the level of the largest factor, or -1 throughout. It is taken out by centring, at next to no cost."""
    covariates: np.ndarray
    """(rows, columns) all other terms."""
    tested: np.ndarray
    """(rows, columns) whose coefficients are wanted."""

    def centred(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(rows, ...) values less the weighted mean of their block."""
        if self.blocks[0] < 0 or not values.size:
            return values * np.ones_like(weights)
        members = csr_array((np.ones(len(values)), (self.blocks, np.arange(len(values)))))
        weighted = weights * values
        totals = (members @ weights.reshape(len(values), -1)).reshape(-1, *weights.shape[1:])
        sums = (members @ weighted.reshape(len(values), -1)).reshape(-1, *weighted.shape[1:])
        return values - (sums / np.where(totals > 0, totals, 1))[self.blocks]

    def orthogonal(self) -> "LinearModel":
        """The same model, with orthonormal covariates, and only what is their own left of the tested columns."""
        ones, lengths = np.ones((len(self.blocks), 1)), np.linalg.norm(self.covariates, axis=0)
        basis = basis_of(self.centred(self.covariates[:, lengths > 0] / lengths[lengths > 0], ones))
        tested = self.centred(self.tested, ones)
        tested -= basis @ (basis.T @ tested)
        own = np.linalg.norm(tested, axis=0) > 1e-8 * np.linalg.norm(self.tested, axis=0)
        return LinearModel(self.blocks, basis, tested * own)


class Fit(NamedTuple):
    """The last axis of each is the genes."""

    effect: np.ndarray
    """(tested, genes); NaN where a gene's values cannot tell them all from the other terms."""
    explained: np.ndarray
    """The weighted sum of squares that the tested columns explain beyond those."""
    unscaled: np.ndarray
    """The standard error of the last effect, for a residual variance of one."""
    squares: np.ndarray
    """The weighted sum of squared residuals."""
    rank: np.ndarray
    """How many coefficients could be estimated."""
    residuals: np.ndarray
    """(rows, genes)."""


def fit_linear(values: np.ndarray, weights: np.ndarray, model: LinearModel) -> Fit:
    """`values` are (rows, genes), and so are the `weights` or else (rows, 1). A missing value has a weight of zero."""
    model = model.orthogonal()
    if (weights == weights[:, :1]).all():
        weights = weights[:, :1]
    width = model.covariates.shape[1] + model.tested.shape[1] if weights.shape[1] > 1 else 1
    tasks = spans(values.shape[1], _ENTRIES_PER_STEP // (max(len(values), width) * width))
    parts = [_fit_some(values[:, g], weights[:, g] if weights.shape[1] > 1 else weights, model) for g in tasks]
    return Fit(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def _fit_some(values: np.ndarray, weights: np.ndarray, model: LinearModel) -> Fit:
    """The normal equations of all genes at once. Genes with the same weights share their factorisation."""
    columns, n_tested = np.column_stack([model.covariates, model.tested]), model.tested.shape[1]
    lengths = np.linalg.norm(columns, axis=0)
    lengths[lengths == 0] = 1
    # (genes or 1, rows, columns)
    x = np.ascontiguousarray(model.centred((columns / lengths)[:, None], weights[:, :, None]).swapaxes(0, 1))
    y, weighted = model.centred(values, weights), x * weights.T[:, :, None]
    lower, inverse = _cholesky(weighted.swapaxes(1, 2) @ x, _TOLERANCE * weights.mean(axis=0))
    shared = len(x) == 1
    z = y.T @ weighted[0] if shared else (y.T[:, None] @ weighted)[:, 0]
    for j in range(z.shape[1]):
        z[:, j] = (z[:, j] - (lower[:, j, :j] * z[:, :j]).sum(axis=1)) * inverse[:, j]
    beta = z.copy()
    for j in reversed(range(z.shape[1])):
        beta[:, j] = (z[:, j] - (lower[:, j + 1 :, j] * beta[:, j + 1 :]).sum(axis=1)) * inverse[:, j]
    residuals = y - (x[0] @ beta.T if shared else (x @ beta[:, :, None])[:, :, 0].T)

    known = np.where((inverse[:, -n_tested:] > 0).all(axis=1), 1.0, np.nan) * np.ones(len(z))
    n_blocks = 0 if model.blocks[0] < 0 else (means_by(model.blocks, weights) > 0).sum(axis=0)
    return Fit(
        (beta / lengths)[:, -n_tested:].T * known,
        (z[:, -n_tested:] ** 2).sum(axis=1) * known,
        inverse[:, -1] / lengths[-1] * known,
        (weights * residuals**2).sum(axis=0),
        np.broadcast_to(n_blocks + (inverse > 0).sum(axis=1), len(z)),
        residuals,
    )


def _cholesky(gram: np.ndarray, tolerance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stack's lower factors, and one over their diagonals. A column that earlier ones span gets zeros in both."""
    lower, inverse = np.zeros_like(gram), np.zeros(gram.shape[:2])
    for j in range(gram.shape[1]):
        column = gram[:, j:, j] - (lower[:, j:, :j] @ lower[:, j, :j, None])[:, :, 0]
        inverse[:, j] = np.where(column[:, 0] > tolerance, column[:, 0], np.inf) ** -0.5
        lower[:, j:, j] = column * inverse[:, j, None]
    return lower, inverse
