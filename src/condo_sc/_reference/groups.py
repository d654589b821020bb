"""Each gene's mean and variance in some groups of cells."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._matrix import Matrix
from .._matrix.moments import BYTES_PER_ENTRY, Moments
from .._models.conditional import observe
from .._stats.shrink import moderate
from .._summary.summary import Summary
from .._utils.memory import require_memory
from .._utils.messages import listing

# A group's variance is pulled towards the pooled one with the strength of this many cells.
_PRIOR_DOF = 3
# Axes are learned from sums of squares in single precision.
_LARGEST_VALUE = 1e15


class Groups(NamedTuple):
    """The arrays are (groups, genes) unless they say otherwise."""

    seen: np.ndarray
    """Number of values that are not NaN."""
    mean: np.ndarray
    variance: np.ndarray
    pooled: np.ndarray
    """(genes,) the variance within groups."""

    @classmethod
    def of(cls, summary: Summary) -> "Groups":
        own = observe(summary)
        pooled = own.residual.sum(axis=0) / np.maximum(own.dof.sum(axis=0), 1)
        groups = cls(own.seen, own.mean, moderate(own.residual, own.dof, pooled, _PRIOR_DOF), pooled)
        return groups._replace(mean=np.where(own.seen > 0, own.mean, groups.centre))

    @property
    def centre(self) -> np.ndarray:
        """(genes,) the mean of all cells."""
        return (self.seen * self.mean).sum(axis=0) / np.maximum(self.seen.sum(axis=0), 1)

    @property
    def total(self) -> np.ndarray:
        """(genes,) the variance of all cells."""
        between = (self.seen * (self.mean - self.centre) ** 2).sum(axis=0)
        return self.pooled + between / np.maximum(self.seen.sum(axis=0), 1)

    def take(self, genes: np.ndarray) -> "Groups":
        return Groups(*(field[..., genes] for field in self))


def as_summary(sizes: np.ndarray, moments: Moments) -> Summary:
    """The summary of cells of which none was left out."""
    return Summary(sizes.astype(float), moments, 0, Moments.empty(1, moments.mean.shape[1]))


def summarise_groups(
    matrix: Matrix, groups: np.ndarray, n_groups: int, columns: np.ndarray, names: pd.Index
) -> Summary:
    """One pass over some ascending `columns`, which refuses infinite values. `names` are those of all columns."""
    require_memory(
        n_groups * len(columns) * BYTES_PER_ENTRY,
        f"The table of moments, for {n_groups:,} groups of cells by {len(columns):,} genes,",
        "Use fewer genes, or fewer batches at a time.",
    )
    moments = matrix.moments(groups, n_groups, columns)
    if len(wild := columns[~(np.sqrt(moments.m2) + np.abs(moments.mean) < _LARGEST_VALUE).all(axis=0)]):
        raise ValueError(
            f"The matrix holds infinite values (or values beyond {_LARGEST_VALUE:g}) for gene "
            f"{listing(names[wild], 5)}. Replace them with NaN, which is ignored; they often come from log(0)."
        )
    return as_summary(np.bincount(groups[groups >= 0], minlength=n_groups), moments)
