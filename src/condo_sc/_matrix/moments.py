"""The table that one pass over a matrix fills, and from which every per-gene estimate follows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .threads import kernel

BYTES_PER_ENTRY = 28


class Spread(NamedTuple):
    """Of all the values that are not NaN, zeros included. The arrays are (groups, genes), or (genes,) for one group."""

    n: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    """The sum of squared deviations from the mean."""

    @property
    def variance(self) -> np.ndarray:
        """Without a correction for the degrees of freedom."""
        return self.squares / np.maximum(self.n, 1)

    def merged(self) -> "Spread":
        """All the groups as one."""
        n = self.n.sum(axis=0)
        mean = (self.n * self.mean).sum(axis=0) / np.maximum(n, 1)
        return Spread(n, mean, (self.squares + self.n * (self.mean - mean) ** 2).sum(axis=0))


@dataclass
class Moments:
    """Summaries of each gene in each group of cells, as (groups, genes) arrays.

    Zeros are counted by difference, so the table serves both the map that moves them and the one that does not.
    """

    nonzero: np.ndarray
    """Number of values that are neither zero nor NaN."""
    mean: np.ndarray
    """Mean of those values; not finite if one of them is infinite."""
    m2: np.ndarray
    """Sum of their squared deviations from that mean."""
    missing: np.ndarray
    """Number of NaN."""
    largest: np.ndarray
    """The largest value other than zero, as float32; zero if there is none."""
    negative: bool = False
    """Whether any value is below zero."""
    fractional: bool = False
    """Whether any value is not a whole number."""
    n_nonzero: int = 0
    n_missing: int = 0
    """The numbers of non-zero values and of NaN. Like the two flags, they cover the columns that were not kept too."""

    @classmethod
    def empty(cls, n_groups: int, n_genes: int) -> "Moments":
        counts, missing = np.zeros((n_groups, n_genes), np.int32), np.zeros((n_groups, n_genes), np.int32)
        return cls(counts, np.zeros(counts.shape), np.zeros(counts.shape), missing, np.zeros(counts.shape, np.float32))

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.nonzero, self.mean, self.m2, self.missing, self.largest

    def __getitem__(self, index: slice | tuple[slice, slice]) -> "Moments":
        """View some groups, or some groups and genes."""
        nonzero, mean, m2, missing, largest = (array[index] for array in self.arrays)
        return replace(self, nonzero=nonzero, mean=mean, m2=m2, missing=missing, largest=largest)

    def take(self, genes: np.ndarray) -> "Moments":
        """A copy of some genes."""
        nonzero, mean, m2, missing, largest = (array.take(genes, axis=1) for array in self.arrays)
        return replace(self, nonzero=nonzero, mean=mean, m2=m2, missing=missing, largest=largest)

    def with_zeros(self, sizes: np.ndarray) -> Spread:
        """Count the zeros in, given the (groups,) numbers of cells."""
        n = sizes[:, None] - self.missing
        rate = self.nonzero / np.maximum(n, 1)
        return Spread(n, rate * self.mean, self.m2 + self.nonzero * (1 - rate) * self.mean**2)

    def merged(self, groups: np.ndarray, n_groups: int) -> "Moments":
        """A new table of coarser groups, where row i belongs to ``groups[i]``."""
        table = Moments.empty(n_groups, self.mean.shape[1])
        table.absorb(self, groups)
        return table

    def note(self, negative: bool, fractional: bool, n_nonzero: int, n_missing: int) -> None:
        """Add what a scan saw of all its values."""
        self.negative |= negative
        self.fractional |= fractional
        self.n_nonzero += n_nonzero
        self.n_missing += n_missing

    @property
    def seen(self) -> tuple[bool, bool, int, int]:
        return self.negative, self.fractional, self.n_nonzero, self.n_missing

    def absorb(self, other: "Moments", groups: np.ndarray) -> None:
        """Merge in place the moments of further cells, whose row i belongs to group ``groups[i]``."""
        _merge(self.arrays, other.arrays, groups)
        self.note(*other.seen)


@kernel
def _merge(into: tuple[np.ndarray, ...], other: tuple[np.ndarray, ...], groups: np.ndarray) -> None:
    nonzero, mean, m2, missing, largest = into
    more_nonzero, more_mean, more_m2, more_missing, more_largest = other
    for row in range(len(groups)):
        group = np.uintp(groups[row])
        for gene in range(mean.shape[1]):
            if more_missing[row, gene] > 0:  # Pages of zeros that are never written take no memory.
                missing[group, gene] += more_missing[row, gene]
            # Which genes are empty cannot be predicted, so nothing branches on it.
            own, more = nonzero[group, gene], more_nonzero[row, gene]
            top, other_top = largest[group, gene], more_largest[row, gene]
            largest[group, gene] = other_top if (more > 0) & ((own == 0) | (other_top > top)) else top
            share, step = more / (own + more + (more == 0)), more_mean[row, gene] - mean[group, gene]
            m2[group, gene] += more_m2[row, gene] + own * share * step * step
            mean[group, gene] += share * step
            nonzero[group, gene] = own + more
