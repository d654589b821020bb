"""The effects of further technical columns, which are subtracted in the target too."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._matrix.memory import InMemory
from .._matrix.nonzero import rewrite_nonzero
from .._matrix.operation import Assignment, Form
from .._stats.sample import members
from .._utils.messages import listing, warn
from .base import Map, take_genes


@dataclass(frozen=True)
class Nuisance(Map):
    """A cell's effect is the sum of its batch's row of `table`, its levels' rows, and a point on each curve.

    Among the cells' technical columns, the batch and the factors are text, with "" for a missing value. A missing
    value has no effect. A curve runs straight between its knots, and is level beyond them.
    """

    batch_key: str
    batches: np.ndarray
    factors: np.ndarray
    """(levels,) the column of each level."""
    levels: np.ndarray
    numbers: np.ndarray
    """(curves,) the names of the numeric columns."""
    knots: np.ndarray
    """(curves, batches, knots) ascending."""
    table: np.ndarray
    """(batches + levels + curves * batches * knots, genes)."""
    fitted: np.ndarray
    """(genes,) mask."""
    keep_zeros: bool
    nonnegative: bool

    @property
    def fitted_genes(self) -> np.ndarray:
        return np.flatnonzero(self.fitted)

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        shape = (len(self.batches) + len(self.levels) + self.knots.size, n_genes)
        return self.table.shape == shape and self.fitted.shape == (n_genes,) and bool(np.isfinite(self.table).all())

    def reindex(self, genes: np.ndarray) -> "Nuisance":
        return replace(self, table=take_genes(self.table, genes, 0), fitted=take_genes(self.fitted, genes, False))

    def result(self, given: Form) -> Form:
        return given._replace(sparse=given.sparse and self.keep_zeros)

    def changes(self, cells: Assignment) -> np.ndarray:
        return self._batch(cells) >= 0

    def check_cells(self, cells: Assignment) -> None:
        batch = self._batch(cells)
        cells, batch = cells[batch >= 0], batch[batch >= 0]
        for name in dict.fromkeys(self.factors.tolist()):
            if len(unknown := np.setdiff1d(pd.unique(cells.technical[name]), [*self.levels[self.factors == name], ""])):
                raise ValueError(
                    f"The fit saw no cell whose {name!r} is {listing(unknown)}, so that effect is unknown. Fit again "
                    f"with such cells, or set their {name!r} to missing, which leaves its effect in."
                )
        for name, knots in zip(self.numbers.tolist(), self.knots, strict=True):
            low, high = knots[batch, 0], knots[batch, -1]
            if n_cells := int((np.abs(cells.technical[name] - (low + high) / 2) > 0.6 * (high - low)).sum()):
                warn(
                    f"{n_cells:,} cells lie beyond the range of {name!r} that the fit saw in their batch, and are "
                    "corrected as its nearest end is. To follow the drift there, fit again with them."
                )

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        rows, weights = self.terms(cells)
        floor = np.where(self.fitted & self.nonnegative, 0, -np.inf)
        changed = self.changes(cells)

        def rewrite(values: np.ndarray, cell: np.ndarray, genes: np.ndarray) -> np.ndarray:
            effect = (weights[cell] * self.table[rows[cell], genes[:, None]]).sum(axis=1)
            return np.where(changed[cell], np.maximum(values - effect, floor[genes]), values)

        def write(values: np.ndarray, span: slice, out: np.ndarray) -> bool:
            effect = self.basis(cells[span]) @ self.table
            out[:] = np.where(changed[span, None], np.maximum(values - effect, floor), values)
            return not np.isinf(out).any()

        return rewrite_nonzero(block, rewrite, block.dtype) if self.keep_zeros else block.rewrite_dense(write, 2**20)

    def terms(self, cells: Assignment) -> tuple[np.ndarray, np.ndarray]:
        """(cells, terms) rows of the table, and their weights."""
        batch = self._batch(cells)
        rows, weights = [batch], [np.ones(len(batch))]
        for name in dict.fromkeys(self.factors.tolist()):
            own = np.flatnonzero(self.factors == name)
            found = pd.Index(self.levels[own]).get_indexer(pd.Index(cells.technical[name]))
            rows.append(len(self.batches) + own[found])
            weights.append(found >= 0)
        n_knots, first = self.knots.shape[2], len(self.batches) + len(self.levels)
        for curve, name in enumerate(self.numbers.tolist()):
            values, knots = cells.technical[name], self.knots[curve]
            place = np.full(len(batch), np.nan)
            for one, inside in members(batch).items():
                place[inside] = np.interp(values[inside], knots[one], np.arange(n_knots))
            known, place = ~np.isnan(values), np.nan_to_num(place)
            below = np.minimum(place.astype(int), n_knots - 2)
            start = first + (curve * len(self.batches) + batch) * n_knots + below
            rows += [start, start + 1]
            weights += [known * (1 + below - place), known * (place - below)]
        return np.column_stack(rows) * (batch >= 0)[:, None], np.column_stack(weights) * (batch >= 0)[:, None]

    def basis(self, cells: Assignment) -> sp.csr_array:
        """(cells, rows of the table)."""
        rows, weights = self.terms(cells)
        indptr = np.arange(0, rows.size + 1, rows.shape[1])
        return sp.csr_array((weights.ravel(), rows.ravel(), indptr), (len(rows), len(self.table)))

    def _batch(self, cells: Assignment) -> np.ndarray:
        return pd.Index(self.batches).get_indexer(pd.Index(cells.technical[self.batch_key]))
