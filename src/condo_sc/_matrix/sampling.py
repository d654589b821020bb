"""Keeping a few cells' values from the pass that summarises a matrix."""

from typing import Any

import numpy as np

from . import Matrix
from .moments import Moments


class Sampling:
    """Stands in for a matrix, and keeps the `values` of some `cells` when its moments are taken.

    Each of those cells is read as a group of its own, and then joins its group. On disk or in dask, fetching them
    afterwards would cost a second pass.
    """

    def __init__(self, matrix: Matrix, cells: np.ndarray) -> None:
        self._matrix, self._cells = matrix, cells
        self.values = np.empty((len(cells), 0))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._matrix, name)

    def moments(self, groups: np.ndarray, n_groups: int, columns: np.ndarray | None = None) -> Moments:
        split = groups.copy()
        split[self._cells] = n_groups + np.arange(len(self._cells))
        table = self._matrix.moments(split, n_groups + len(self._cells), columns)
        table, alone = table[:n_groups], table[n_groups:]
        self.values = np.where(alone.missing > 0, np.nan, alone.mean)
        seen = table.seen
        table.absorb(alone, groups[self._cells])
        # Both views carry the totals of the whole pass, which must not count twice.
        table.negative, table.fractional, table.n_nonzero, table.n_missing = seen
        return table
