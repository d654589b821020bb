"""Each gene's mean and variance in some groups of cells."""

from typing import NamedTuple

import numpy as np

from .._models.conditional import observe
from .._stats.shrink import moderate
from .._summary.summary import Summary

# A group's variance is pulled towards the pooled one with the strength of this many cells.
_PRIOR_DOF = 3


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
