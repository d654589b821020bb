"""How far batches and their states may be expected to move. Variances are in squared radii of a state."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from .._stats.gaussians import nearness
from .._stats.regress import indicators

# About what composition alone leaves outside the axes, so no smaller effect can be told from none.
_SMALLEST_EFFECT = 0.002
# Batches that were made alike are moved alike. So many kinds of likeness are followed, of the columns and of the data.
_FACTORS = 4
# A batch of this many cells has half the say in finding them.
_HALF_SAY = 50
# The standard deviation of the logarithms of the multiples, which in real studies run from about 0.1 to 10.
_LOG_SPREAD = 0.87


@dataclass(frozen=True)
class Prior:
    """A batch's move is one of its own, plus those of some factors that it shares with others.

    The genes outside the axes show the variance of the first and each batch's loadings on the rest. The effects inside
    them are multiples of those, which the fit estimates.
    """

    own: np.ndarray
    """(batches,)."""
    factors: np.ndarray
    """(batches, factors)."""
    multiples: np.ndarray = field(default_factory=lambda: np.ones((2, 2)))
    """For the move that all states of a batch share and for what only near ones do: of its own, and of a factor."""

    @classmethod
    def of(cls, products: np.ndarray, sizes: np.ndarray, columns: Sequence[np.ndarray] = ()) -> "Prior":
        """From the `products` of the batches' means outside the axes, and each batch's level in some `columns`."""
        n = len(sizes)
        named = _factors_of_columns(products, columns)
        say = np.sqrt(sizes / (sizes + _HALF_SAY))
        variances, axes = np.linalg.eigh((products - named @ named.T) * say * say[:, None])
        # The smallest is that of the mean, which was taken out. Those that are no factor's show what is unshared.
        first = n - min(_FACTORS, (n - 1) // 2)
        excess = np.maximum(variances[first:] - max(variances[1:first].mean(), 0), 0)
        factors = np.c_[named, axes[:, first:] * np.sqrt(excess) / say[:, None]]
        own = np.maximum(products.diagonal() - np.square(factors).sum(axis=1), 0) * n / (n - 1)
        # One batch's estimate is noisy, so it counts as much as the mean of all.
        return cls((own + own.mean()) / 2 + _SMALLEST_EFFECT, factors[:, factors.any(axis=0)])

    @property
    def size(self) -> float:
        """The mean variance of a batch outside the axes."""
        return float(np.mean(self.own + np.square(self.factors).sum(axis=1)))

    @property
    def log_density(self) -> float:
        """Of the multiples, which are log-normal around one."""
        return float(-np.square(np.log(self.multiples) / _LOG_SPREAD).sum() / 2)

    def over(self, states: np.ndarray) -> np.ndarray:
        """(1 + factors, states, states) the covariances of a batch's own move, if of unit size, and of each factor's.

        Replicates say nothing of how far chemistries lie apart. So the largest factor has multiples of its own, and
        the others share those by the square of their size.
        """
        sizes = np.r_[0, np.square(self.factors).sum(axis=0)]
        share = np.square(sizes / (sizes.max() or 1))
        shift, bend = (np.c_[1 - share, share] @ self.multiples).T[:, :, None, None]
        return shift + bend * nearness(states)

    def times(self, multiples: ArrayLike) -> "Prior":
        """Without factors, their row stays as it is."""
        used = np.array([[True], [self.factors.size > 0]])
        return replace(self, multiples=self.multiples * np.where(used, multiples, 1))

    def bolder(self, boldness: float) -> list["Prior"]:
        """With a larger bend for all moves, and for the factors' alone.

        States that are shared before any join lie close, so they understate the multiples, which start from one again.
        """
        raised = np.maximum(1 / self.multiples, 1) * [1, boldness]
        return [self.times(raised), *([self.times([np.ones(2), raised[1]])] if self.factors.size else [])]


def _factors_of_columns(products: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    """What the batches of each level have in common, by the mean product of two batches for each pair of levels."""
    n = len(products)
    shared, centre = np.zeros((n, n)), np.eye(n) - 1 / n
    for level in sorted((one for one in columns if 1 < len(np.unique(one)) < n), key=lambda one: len(np.unique(one))):
        inside = indicators(level)
        # A batch's product with itself holds its own move too, so it counts only if the level has no other.
        counted = 1 - np.diag(inside @ inside.sum(axis=0) > 1)
        means = inside.T @ ((products - shared) * counted) @ inside / (inside.T @ counted @ inside)
        shared += centre @ inside @ means @ inside.T @ centre
    if not shared.any():
        return np.empty((n, 0))
    variances, axes = (part[..., -_FACTORS:] for part in np.linalg.eigh(shared))
    return (axes * np.sqrt(np.abs(variances)))[:, variances > 1e-6 * np.abs(variances).max()]
