"""From genes to an embedding: one set of axes for all cells, and then each source's affine map."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form
from .._matrix.threads import kernel, run, serial_blas, spans
from .base import Map

_VALUES_PER_TASK = 2**21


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
        arrays, n, width = (
            (self.centre, self.loadings, self.matrix, self.shift),
            len(self.columns),
            self.shift.shape[-1],
        )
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
        values, loadings = block.values, np.ascontiguousarray(self.loadings, np.float64)
        points, place = np.zeros((block.shape[0], loadings.shape[1])), np.full(block.shape[1], -1)
        place[self.columns] = np.arange(len(self.columns))

        def work(span: slice) -> None:
            if block.format == "dense":
                with np.errstate(invalid="ignore", over="ignore"):
                    points[span] = values[span].take(self.columns, axis=1) @ loadings
            else:
                _add_rows(values.data, values.indices, values.indptr[span.start :], place, loadings, points[span])

        if block.format == "csc":
            _add_columns(values.data, values.indices, values.indptr, place, loadings, points)
        else:
            tasks = spans(len(points), _VALUES_PER_TASK * len(points) // max(values.size, 1))
            with serial_blas():
                run(work, tasks, block.n_jobs, "Projecting")
        if not np.isfinite(points).all():
            raise ValueError(
                "The matrix holds NaN or infinite values, and one of them would spread over its cell's whole "
                "embedding. Replace them, or leave those genes out."
            )
        points -= self.centre @ loadings
        return points

    def move(self, points: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """Apply each source's affine map to its rows of `points`, in place."""
        order = np.argsort(sources, kind="stable")
        edges = np.searchsorted(sources[order], np.arange(len(self.matrix) + 1))
        for source, rows in enumerate(np.split(order, edges)[1:-1]):
            points[rows] = points[rows] @ self.matrix[source].T + self.shift[source]
        return points


@kernel
def _add_rows(
    data: np.ndarray, genes: np.ndarray, starts: np.ndarray, place: np.ndarray, loadings: np.ndarray, out: np.ndarray
) -> None:
    for cell in range(len(out)):
        point = out[cell]
        for stored in range(starts[cell], starts[cell + 1]):
            row = place[genes[stored]]
            if row >= 0:
                value, loading = data[stored], loadings[row]
                for axis in range(len(point)):
                    point[axis] += value * loading[axis]


@kernel
def _add_columns(
    data: np.ndarray, cells: np.ndarray, starts: np.ndarray, place: np.ndarray, loadings: np.ndarray, out: np.ndarray
) -> None:
    for gene in np.flatnonzero(place >= 0):
        loading = loadings[place[gene]]
        for stored in range(starts[gene], starts[gene + 1]):
            value, point = data[stored], out[cells[stored]]
            for axis in range(len(point)):
                point[axis] += value * loading[axis]
