"""From genes to an integrated embedding, by a move for each state of each batch."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form
from .._matrix.threads import serial_blas, spans
from .._stats.gaussians import chances, log_densities
from .._stats.sample import members
from .base import Map
from .projection import Projection

CELLS_AT_ONCE = 2**13


@dataclass(frozen=True)
class Placement(Map):
    """``y @ matrix + chances(z) @ offsets``, where `axes` give each cell its ``z`` and then its ``y``.

    The batches are the target and then the sources, and a cell of none is placed as the target's are. A batch has one
    part, or one for each condition in it, and a cell's values alone decide its chances among their states.
    """

    axes: Projection
    batch: np.ndarray
    """(parts,)."""
    centres: np.ndarray
    """(parts, states, axes of z)."""
    log_weights: np.ndarray
    """(parts, states)."""
    offsets: np.ndarray
    """(parts, states, components)."""
    variance: np.ndarray
    """(batches,) of ``z`` around a centre."""
    matrix: np.ndarray
    """(batches, components, components)."""

    EMBEDS: ClassVar[bool] = True

    @property
    def fitted_genes(self) -> np.ndarray:
        return self.axes.columns

    @property
    def needed_genes(self) -> np.ndarray:
        return self.axes.columns

    def changes(self, cells: Assignment) -> np.ndarray:
        return np.ones(len(cells.source), bool)

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        arrays = self.batch, self.centres, self.log_weights, self.offsets, self.variance, self.matrix
        n, table, width = n_sources + 1, self.centres.shape[:2], self.matrix.shape[-1]
        matched = self.axes.loadings.shape[1] - width
        shapes = [table[:1], (*table, matched), table, (*table, width), (n,), (n, width, width)]
        whole = [array.shape for array in arrays] == shapes and all(np.isfinite(array).all() for array in arrays)
        known = whole and np.array_equal(np.unique(self.batch), np.arange(n)) and (self.variance > 0).all()
        return bool(known and self.axes.is_sound(0, n_genes))

    def reindex(self, genes: np.ndarray) -> "Placement":
        return replace(self, axes=self.axes.reindex(genes))

    def result(self, given: Form) -> Form:
        return Form(self.matrix.shape[-1], given.dtype, sparse=False)

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        points, form = self.axes.project(block), self.result(block.form)
        placed = np.empty((len(points), form.width), form.dtype)
        with serial_blas():
            for batch, rows in members(cells.source + 1).items():
                for span in spans(len(rows), CELLS_AT_ONCE):
                    placed[rows[span]] = self.place(points[rows[span]], batch)
        return placed

    def place(self, points: np.ndarray, batch: int) -> np.ndarray:
        """Some cells of one batch, from their coordinates on the `axes`."""
        own, matched = self.batch == batch, self.centres.shape[-1]
        centres, offsets = (np.concatenate(table[own], dtype=float) for table in (self.centres, self.offsets))
        scores = log_densities(points[:, :matched], centres, self.log_weights[own].ravel(), self.variance[batch])
        return points[:, matched:] @ self.matrix[batch] + chances(scores) @ offsets
