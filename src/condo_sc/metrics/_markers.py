"""The genes that set some cells apart from others."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._stats.regress import means_by

_LISTED = 5
# In standard deviations. The difference must also be this many standard errors, since the best of many genes is taken.
_LEAST_SIZE, _STANDARD_ERRORS = 0.5, 4


@dataclass(frozen=True)
class Markers:
    """The moments of groups of cells, from which any sets of the groups can be compared."""

    genes: pd.Index
    sizes: np.ndarray
    means: np.ndarray
    squares: np.ndarray
    """(groups, genes) means of squares."""

    @classmethod
    def of(cls, values: np.ndarray, genes: pd.Index, groups: np.ndarray) -> "Markers":
        """Changes `values`. Groups are numbered from 0, and some may be empty."""
        values -= values.mean(axis=0)
        means = means_by(groups, values)
        return cls(genes, np.bincount(groups), means, means_by(groups, np.square(values, out=values)))

    def higher(self, these: np.ndarray, those: np.ndarray) -> str:
        """The genes that are most clearly higher in `these` groups than in `those`, both given as masks."""
        weights = np.array([these, those]) * self.sizes
        if not (totals := weights.sum(axis=1, keepdims=True)).all():
            return ""
        means = weights / totals @ self.means
        variance = np.maximum(weights / totals @ self.squares - means**2, 0).mean(axis=0)
        # Without the mean variance, a gene that hardly varies would come first for a tiny difference.
        size = (means[0] - means[1]) / np.sqrt(variance + 0.5 * variance.mean() + 1e-12)
        best = np.argsort(-size, kind="stable")[:_LISTED]
        least = max(_LEAST_SIZE, _STANDARD_ERRORS * np.sqrt((1 / totals).sum() / 2))
        return ", ".join(map(str, self.genes[best[size[best] > least]]))
