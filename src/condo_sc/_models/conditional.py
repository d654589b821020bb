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
    _observe(moments.arrays, summary.sizes, result)
    return result


@kernel
def _observe(table: tuple[np.ndarray, ...], sizes: np.ndarray, out: Conditional) -> None:
    nonzero, mean, m2, missing, _ = table
    n_strata, n_genes = mean.shape
    residual, dof = np.zeros(n_genes), np.zeros(n_genes)
    for k in range(n_strata):
        for g in range(n_genes):
            seen, detected, level = sizes[k] - missing[k, g], nonzero[k, g], mean[k, g]
            rate = detected / max(seen, 1.0)
            out.cells[k, g] = out.seen[k, g] = seen
            out.mean[k, g] = rate * level
            out.residual[k, g] = m2[k, g] + detected * level * level * (1 - rate)
            out.dof[k, g] = max(seen - 1, 0.0)
            out.detected[k, g] = detected
            out.total[k, g] = detected * level
            out.squares[k, g] = m2[k, g] + detected * level * level
            residual[g] += out.residual[k, g]
            dof[g] += out.dof[k, g]
    pooled = residual / np.maximum(dof, 1.0)
    for k in range(n_strata):
        for g in range(n_genes):
            # Zeros say little about a variance: a silent gene has none, however many cells there are.
            evidence = min(out.dof[k, g], out.detected[k, g])
            own = out.residual[k, g] / max(out.dof[k, g], 1.0)
            out.variance[k, g] = (evidence * own + PRIOR_DOF * pooled[g]) / (evidence + PRIOR_DOF)
