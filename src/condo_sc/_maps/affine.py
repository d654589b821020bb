"""A matrix and a shift, which mix the features."""

from dataclasses import dataclass, replace

import numpy as np

from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form
from .._utils.messages import option
from .base import Map

# A matrix product works on copies, which should stay in the cache.
_VALUES_PER_PRODUCT = 2**20


@dataclass(frozen=True)
class Affine(Map):
    """``matrix @ x + shift`` on the features at `columns`; the others pass through.

    A matrix that is not square maps the cells of one source into a target with other features.
    """

    matrix: np.ndarray
    """(sources, columns, columns)."""
    shift: np.ndarray
    """(sources, columns)."""
    columns: np.ndarray
    nonnegative: bool

    @property
    def fitted_genes(self) -> np.ndarray:
        return self.columns

    @property
    def needed_genes(self) -> np.ndarray:
        return self.columns

    def coefficients(self) -> dict[str, np.ndarray]:
        return {"matrix": self.matrix, "shift": self.shift}

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        shape = (n_sources, len(self.columns))
        fits = self.shift.shape == shape and self.matrix.shape == (*shape, shape[1])
        finite = np.isfinite(self.matrix).all() and np.isfinite(self.shift).all()
        return bool(fits and finite and np.isin(self.columns, range(n_genes)).all())

    def reindex(self, genes: np.ndarray) -> "Affine":
        order = np.argsort(genes)
        return replace(self, columns=order[np.searchsorted(genes[order], self.columns)])

    def result(self, given: Form) -> Form:
        return Form(given.width + self.matrix.shape[1] - self.matrix.shape[2], given.dtype, sparse=False)

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        if self.matrix.shape[1] != self.matrix.shape[2]:
            if not np.isfinite(values := block.rows(np.arange(block.shape[0]))).all():
                raise ValueError("An affine map mixes features, so every value must be finite. Impute the others.")
            return self._mapped(values, 0).astype(block.dtype)
        return block.rewrite_dense(
            lambda values, span, out: self._write(values, cells.source[span], out), _VALUES_PER_PRODUCT
        )

    def inverse(self) -> "Affine":
        _, n_outputs, n_inputs = self.matrix.shape
        if n_outputs != n_inputs or (np.linalg.slogdet(self.matrix).sign == 0).any():
            raise ValueError(
                f"This map from {n_inputs} features to {n_outputs} has no inverse. To go the other way, fit another "
                "with the source and the target swapped."
            )
        matrix = np.linalg.inv(self.matrix)
        return replace(self, matrix=matrix, shift=-np.einsum("sij,sj->si", matrix, self.shift))

    def _mapped(self, values: np.ndarray, source: int) -> np.ndarray:
        if np.isnan(values).any():
            raise ValueError(
                "An affine map mixes features, so one NaN would spread over its whole cell. "
                f"Impute the missing values, or use {option('transform_type', 'location-scale')}."
            )
        return np.maximum(values @ self.matrix[source].T + self.shift[source], 0.0 if self.nonnegative else -np.inf)

    def _write(self, values: np.ndarray, sources: np.ndarray, out: np.ndarray) -> bool:
        out[:] = values
        whole = np.array_equal(self.columns, np.arange(values.shape[1]))
        for source in np.unique(sources[sources >= 0]):
            rows = np.flatnonzero(sources == source)
            index = rows if whole else np.ix_(rows, self.columns)
            cells = values[index].astype(np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                out[index] = self._mapped(cells, source)
            if not (np.isfinite(cells).all() and np.isfinite(out[index]).all()):
                return False
        return True
