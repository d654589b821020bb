"""What a conditional model returns, and the raw form of it that every model starts from."""

from typing import NamedTuple

import numpy as np

from .._matrix.threads import kernel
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
    result = Conditional(*np.empty((len(Conditional._fields), *moments.mean.shape)))
    _observe(tuple(map(np.ascontiguousarray, moments.arrays[:4])), summary.sizes, result)
    return result


@kernel
def _observe(table: tuple[np.ndarray, ...], sizes: np.ndarray, out: Conditional) -> None:
    nonzero, mean, m2, missing = table
    n_strata, n_genes = mean.shape
    pooled, dof = np.zeros(n_genes), np.zeros(n_genes)
    for k in range(n_strata):
        size = sizes[k]
        # Loops that write few arrays compile to vector instructions.
        for g in range(n_genes):
            seen = size - missing[k, g]
            out.cells[k, g], out.seen[k, g], out.dof[k, g] = seen, seen, seen - 1 if seen > 1 else 0.0
        for g in range(n_genes):
            detected, height = np.float64(nonzero[k, g]), mean[k, g]
            out.detected[k, g], out.total[k, g] = detected, detected * height
            out.squares[k, g] = m2[k, g] + detected * height * height
        for g in range(n_genes):
            detected, height = out.detected[k, g], mean[k, g]
            rate = detected / (out.dof[k, g] + 1)
            residual = m2[k, g] + detected * height * height * (1 - rate)
            out.mean[k, g], out.residual[k, g] = rate * height, residual
            pooled[g] += residual
            dof[g] += out.dof[k, g]
    for g in range(n_genes):
        pooled[g] /= dof[g] if dof[g] > 1 else 1.0
    for k in range(n_strata):
        for g in range(n_genes):
            # Zeros say little about a variance: a silent gene has none, however many cells there are.
            own_dof, detected = out.dof[k, g], out.detected[k, g]
            evidence, own = own_dof if own_dof < detected else detected, out.residual[k, g] / (own_dof + (own_dof == 0))
            out.variance[k, g] = (evidence * own + PRIOR_DOF * pooled[g]) / (evidence + PRIOR_DOF)
