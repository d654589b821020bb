"""The one pass over the matrix, and what it leaves of each batch."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._design.design import Design, advise_on_size
from .._matrix import Matrix
from .._matrix.moments import BYTES_PER_ENTRY, Moments
from .._utils.memory import require_memory
from .._utils.messages import listing

FEWEST_STORED = 3
"""No mean of fewer samples is saved. A mean and a variance of two give both back."""
_LARGEST_VALUE = 1e60


@dataclass(frozen=True)
class Summary:
    """One batch. Its groups are the design's strata in which it has cells, in their order."""

    sizes: np.ndarray
    """(groups,) numbers of cells."""
    moments: Moments
    """(groups, genes). Its flags and totals are those of the whole pass, over all batches and columns."""
    n_outside: int
    outside: Moments
    """(1, genes) of the batch's cells that are left out of the fit."""

    @cached_property
    def detected(self) -> np.ndarray:
        """(genes,) the number of values in the fit other than zero and NaN."""
        return self.moments.nonzero.sum(axis=0, dtype=np.int32)

    @cached_property
    def seen(self) -> np.ndarray:
        """(genes,) the number of values in the fit other than NaN."""
        return self.sizes.sum() - self.moments.missing.sum(axis=0, dtype=np.int32)

    @cached_property
    def present(self) -> np.ndarray:
        """(genes,) whether any cell has a value other than zero and NaN."""
        return (self.detected > 0) | self.outside.nonzero.any(axis=0)

    def take(self, genes: np.ndarray) -> "Summary":
        return replace(self, moments=self.moments.take(genes), outside=self.outside.take(genes))

    def without_negatives(self) -> "Summary":
        """A copy in which values that are on average not above zero are zeros."""
        copy = self.take(np.arange(self.moments.mean.shape[1]))
        for part in (copy.moments, copy.outside):
            stray = part.mean <= 0
            part.nonzero[stray], part.mean[stray], part.m2[stray], part.largest[stray] = 0, 0, 0, 0
            part.negative = False
        return copy

    @classmethod
    def whole(cls, sizes: np.ndarray, moments: Moments) -> "Summary":
        """Of cells of which none was left out."""
        return cls(sizes.astype(float), moments, 0, Moments.empty(1, moments.mean.shape[1]))


def summarise(matrix: Matrix, design: Design, columns: np.ndarray | None = None) -> list[Summary]:
    """A summary of some ascending `columns` for each of the design's batches."""
    columns = np.arange(matrix.shape[1]) if columns is None else columns
    return summarise_and_keep(matrix, design, columns, np.empty(0, int))[0]


def summarise_and_keep(
    matrix: Matrix, design: Design, columns: np.ndarray, kept: np.ndarray
) -> tuple[list[Summary], np.ndarray]:
    """The same, and the values of some cells of the fit. On disk or in dask, fetching them would be a second pass."""
    occupied = np.c_[design.sizes > 0, np.ones(len(design.batches), bool)]
    number = np.cumsum(occupied).reshape(occupied.shape) - 1
    groups = np.where(design.cell_batch >= 0, number[design.cell_batch, design.cell_stratum], -1)
    n_groups, lasts = int(occupied.sum()), number[:, -1]
    # Each kept cell is read as a group of its own, and then joins its group.
    split = groups.copy()
    split[kept] = n_groups + np.arange(len(kept))
    advice = advise_on_size(design.strata, design.sizes.sum())
    table = summarise_groups(matrix, split, n_groups + len(kept), columns, advice).moments
    moments, alone = table[:n_groups], table[n_groups:]
    moments.absorb(replace(alone, n_nonzero=0, n_missing=0), groups[kept])
    sizes = np.bincount(groups[groups >= 0], minlength=n_groups).astype(float)
    summaries = [
        Summary(sizes[first:last], moments[first:last], int(sizes[last]), moments[last : last + 1])
        for first, last in zip(np.append(0, lasts[:-1] + 1), lasts, strict=True)
    ]
    return summaries, np.where(alone.missing > 0, np.nan, alone.mean)


def summarise_groups(matrix: Matrix, groups: np.ndarray, n_groups: int, columns: np.ndarray, advice: str) -> Summary:
    """One pass over some ascending `columns`, which refuses infinite values. `advice` is for a table too large."""
    require_memory(
        n_groups * len(columns) * BYTES_PER_ENTRY,
        f"The table of moments, for {n_groups:,} groups of cells by {len(columns):,} genes,",
        advice,
    )
    moments = matrix.moments(groups, n_groups, columns)
    largest = np.max([np.sqrt(moments.m2.max(axis=0)), moments.mean.max(axis=0), -moments.mean.min(axis=0)], axis=0)
    if len(wild := columns[~(largest < _LARGEST_VALUE)]):
        raise ValueError(
            f"The matrix holds infinite values (or values beyond {_LARGEST_VALUE:g}) in column {listing(wild, 5)}. "
            "Replace them with NaN, which is ignored and left in place; they often come from log(0)."
        )
    return Summary.whole(np.bincount(groups[groups >= 0], minlength=n_groups), moments)
