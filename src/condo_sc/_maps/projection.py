"""From genes to an embedding: one set of axes for all cells, and then each source's affine map."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form
from .._matrix.project import multiply
from .._stats.sample import members
from .base import Map


@dataclass(frozen=True)
class Projection(Map):
    """``matrix @ z + shift``, where ``z = (x[columns] - centre) @ loadings``. A cell of no source stays at ``z``."""

    columns: np.ndarray
    centre: np.ndarray
    """(columns,)."""
    loadings: np.ndarray
    """(columns, components)."""
    matrix: np.ndarray
    """(sources, components, components)."""
    shift: np.ndarray
    """(sources, components)."""

    EMBEDS: ClassVar[bool] = True

    @classmethod
    def onto(cls, columns: np.ndarray, centre: np.ndarray, loadings: np.ndarray) -> "Projection":
        """The axes alone, with no source."""
        width = loadings.shape[1]
        return cls(columns, centre, loadings, np.empty((0, width, width)), np.empty((0, width)))

    @property
    def fitted_genes(self) -> np.ndarray:
        return self.columns

    @property
    def needed_genes(self) -> np.ndarray:
        return self.columns

    def changes(self, cells: Assignment) -> np.ndarray:
        return np.ones(len(cells.source), bool)

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        arrays = self.centre, self.loadings, self.matrix, self.shift
        n, width = len(self.columns), self.shift.shape[-1]
        shapes = [(n,), (n, width), (n_sources, width, width), (n_sources, width)]
        known = self.columns.dtype.kind in "iu" and np.isin(self.columns, range(n_genes)).all()
        return bool(known and [a.shape for a in arrays] == shapes and all(np.isfinite(a).all() for a in arrays))

    def reindex(self, genes: np.ndarray) -> "Projection":
        order = np.argsort(genes)
        return replace(self, columns=order[np.searchsorted(genes[order], self.columns)])

    def result(self, given: Form) -> Form:
        return Form(self.loadings.shape[1], given.dtype, sparse=False)

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        return self.move(self.project(block), cells.source).astype(self.result(block.form).dtype, copy=False)

    def project(self, block: InMemory) -> np.ndarray:
        """(cells, components) ``z``, as float64."""
        points = multiply(block, self.columns, self.loadings)
        if not np.isfinite(points).all():
            raise ValueError(
                "The matrix holds NaN or infinite values, and one of them would spread over its cell's whole "
                "embedding. Replace them, or leave those genes out."
            )
        points -= self.centre @ self.loadings.astype(float)
        return points

    def move(self, points: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """Apply each source's affine map to its rows of `points`, in place."""
        for source, rows in members(sources).items():
            points[rows] = points[rows] @ self.matrix[source].T + self.shift[source]
        return points
