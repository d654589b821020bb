"""The one pass over the matrix, and what it tells about the values."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._blocks import Matrix
from .._blocks.memory import require_memory
from .._blocks.moments import BYTES_PER_ENTRY, Moments
from .._report import listing
from .design import Design, describe_finest
from .models.conditional import Conditional, observe

_LARGEST_VALUE = 1e60


@dataclass(frozen=True)
class Survey:
    moments: Moments
    """For each batch in turn: a group for each of its strata, then one for its cells outside the fit."""
    sizes: np.ndarray
    """(groups,) numbers of cells."""
    starts: np.ndarray
    """(batches + 1,) each batch's first group."""
    present: np.ndarray
    """(batches, genes) whether any cell has a value other than zero and NaN."""
    mostly_zero: bool

    def observed(self, batch: int, genes: slice) -> Conditional:
        """The batch's own strata, for a block of genes."""
        groups = slice(self.starts[batch], self.starts[batch + 1] - 1)
        return observe(self.moments[groups, genes], self.sizes[groups])


def survey(matrix: Matrix, design: Design) -> Survey:
    occupied = np.c_[design.sizes > 0, np.ones(len(design.batches), bool)]
    number = np.cumsum(occupied).reshape(occupied.shape) - 1
    groups = np.where(design.cell_batch >= 0, number[design.cell_batch, design.cell_stratum], -1)
    starts = np.append(0, number[:, -1] + 1)
    require_memory(
        starts[-1] * matrix.shape[1] * BYTES_PER_ENTRY,
        f"The table of moments, for {starts[-1]:,} combinations of batch and confounder by {matrix.shape[1]:,} genes,",
        describe_finest(design.strata),
    )
    moments = matrix.moments(groups, int(starts[-1]))
    largest = np.max([np.sqrt(moments.m2.max(axis=0)), moments.mean.max(axis=0), -moments.mean.min(axis=0)], axis=0)
    if len(columns := np.flatnonzero(~(largest < _LARGEST_VALUE))):
        raise ValueError(
            f"The matrix holds infinite values (or values beyond {_LARGEST_VALUE:g}) in column {listing(columns, 5)}. "
            "Replace them with NaN, which is ignored and left in place; they often come from log(0)."
        )
    sizes = np.bincount(groups[groups >= 0], minlength=starts[-1]).astype(float)
    n_values = sizes.sum() * matrix.shape[1] - moments.missing.sum()
    present = np.array([moments.nonzero[a:b].any(axis=0) for a, b in pairwise(starts)])
    return Survey(moments, sizes, starts, present, bool(moments.nonzero.sum() < n_values / 2))
