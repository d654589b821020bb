"""What a conditional model returns, and the raw form of it that every model starts from."""

from typing import NamedTuple

import numpy as np

from .._summary.summary import Summary

# A stratum's variance is pulled towards the batch's with the strength of this many observations.
PRIOR_DOF = 4.0


class Conditional(NamedTuple):
    """Each gene's distribution at the strata of one batch, as (strata, genes) arrays.

    The first three fields are the model's estimates. The others are sums over the batch's own cells in the stratum.
    """

    cells: np.ndarray
    """Number of cells that stand behind the mean; zero where there is no estimate."""
    mean: np.ndarray
    variance: np.ndarray
    """Of one observation, moderated."""
    residual: np.ndarray
    """Sum of squared deviations from the mean."""
    dof: np.ndarray
    """Its degrees of freedom."""
    seen: np.ndarray
    """Number of values that are not NaN."""
    detected: np.ndarray
    """Number of those that are not zero."""
    total: np.ndarray
    squares: np.ndarray

    @classmethod
    def zeros(cls, n_strata: int, n_genes: int) -> "Conditional":
        return cls(*np.zeros((len(cls._fields), n_strata, n_genes)))

    def take(self, rows: np.ndarray) -> "Conditional":
        return Conditional(*(field[rows] for field in self))

    def spread(self, rows: np.ndarray, n_strata: int) -> "Conditional":
        """Place the strata at `rows` of a longer list, whose others are empty."""
        if len(rows) == n_strata:
            return self
        result = Conditional.zeros(n_strata, self.mean.shape[1])
        for field, values in zip(result, self, strict=True):
            field[rows] = values
        return result


def observe(summary: Summary, genes: slice = slice(None)) -> Conditional:
    """Each stratum's own mean and moderated variance, for a block of genes."""
    moments = summary.moments[:, genes]
    seen, detected = summary.sizes[:, None] - moments.missing.astype(float), moments.nonzero.astype(float)
    dof, total = np.maximum(seen - 1, 0), detected * moments.mean
    rate, about_zero = detected / (dof + 1), total * moments.mean
    mean, residual = rate * moments.mean, moments.m2 + about_zero * (1 - rate)
    pooled = residual.sum(axis=0) / np.maximum(dof.sum(axis=0), 1)
    # Zeros say little about a variance: a silent gene has none, however many cells there are.
    evidence = np.minimum(dof, detected)
    variance = (evidence * residual / np.maximum(dof, 1) + PRIOR_DOF * pooled) / (evidence + PRIOR_DOF)
    return Conditional(seen.copy(), mean, variance, residual, dof, seen, detected, total, moments.m2 + about_zero)
