"""What a conditional model returns, and the raw form of it that every model starts from."""

from typing import NamedTuple

import numpy as np

from .._matrix.loops import Loops, add, each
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


def observe(summary: Summary, genes: slice = slice(None), compiled: bool = False) -> Conditional:
    """Each stratum's own mean and moderated variance, for a block of genes."""
    moments = summary.moments[:, genes]
    result = Conditional(*np.empty((len(Conditional._fields), *moments.mean.shape)))
    result.seen[:], result.detected[:] = summary.sizes[:, None] - moments.missing, moments.nonzero
    result.cells[:], result.mean[:], result.squares[:] = result.seen, moments.mean, moments.m2
    _observe(compiled, result, np.zeros((2, moments.mean.shape[1])))
    return result


@Loops
def _observe(side: Conditional, sums: np.ndarray) -> None:
    """The mean and the squares start as those of the detected values, about their own mean."""
    n_strata, n_genes = side.mean.shape
    for k in each(n_strata):
        for g in each(n_genes):
            side.dof[k, g] = np.maximum(side.seen[k, g] - 1, 0.0)
            side.total[k, g] = side.detected[k, g] * side.mean[k, g]
        for g in each(n_genes):
            rate, about_zero = side.detected[k, g] / (side.dof[k, g] + 1), side.total[k, g] * side.mean[k, g]
            side.residual[k, g] = side.squares[k, g] + about_zero * (1 - rate)
            side.squares[k, g] += about_zero
            side.mean[k, g] *= rate
        for g in each(n_genes):
            used = 1.0 * (side.seen[k, g] > 0)
            add(sums, 0, g, used, side.residual[k, g])
            add(sums, 1, g, used, side.dof[k, g])
    for g in each(n_genes):
        sums[0, g] /= np.maximum(sums[1, g], 1.0)
    for k in each(n_strata):
        for g in each(n_genes):
            # Zeros say little about a variance: a silent gene has none, however many cells there are.
            evidence = np.minimum(side.dof[k, g], side.detected[k, g])
            own = evidence * side.residual[k, g] / np.maximum(side.dof[k, g], 1.0)
            side.variance[k, g] = (own + PRIOR_DOF * sums[0, g]) / (evidence + PRIOR_DOF)
