"""A matrix as an operation leaves it, for a fit that follows another."""

from typing import Any

import numpy as np

from . import Matrix, wrap
from .disk import OnDisk
from .memory import InMemory
from .moments import Moments
from .operation import Assignment, Operation


def mapped(matrix: Matrix, operation: Operation, cells: Assignment, n_jobs: int | None) -> Matrix:
    """The operation must need whole cells, and keep the number of columns."""
    if isinstance(matrix, OnDisk):
        return _MappedFile(matrix, operation, cells)
    return wrap(matrix.transform(operation, cells), n_jobs)


class _MappedFile:
    """Maps each block as it is read, so that a file needs neither dask nor memory for the whole."""

    def __init__(self, file: OnDisk, operation: Operation, cells: Assignment) -> None:
        self.file, self.operation, self.cells = file, operation, cells
        self.shape, self.lazy, self.form = file.shape, file.lazy, operation.result(file.form)

    def moments(self, groups: np.ndarray, n_groups: int, columns: np.ndarray | None = None) -> Moments:
        table = Moments.empty(n_groups, self.shape[1] if columns is None else len(columns))
        for (cells, _), block in self.file.transform_blocks(self.operation, self.cells):
            present, own = np.unique(np.append(groups[cells], -1), return_inverse=True)
            table.absorb(InMemory(block).moments(own[:-1] - 1, len(present) - 1, columns), present[1:])
        return table

    def rows(self, index: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        block = InMemory(self.file.rows(index).astype(self.file.dtype))
        return InMemory(block.transform(self.operation, self.cells[index])).rows(np.arange(len(index)), columns)

    def transform(self, operation: Operation, cells: Assignment) -> Any:
        return wrap(self.file.transform(self.operation, self.cells), self.file.n_jobs).transform(operation, cells)

    def collect(self, operation: Operation, cells: Assignment) -> np.ndarray:
        blocks = self.file.transform_blocks(self.operation, self.cells)
        return np.concatenate([InMemory(block).transform(operation, cells[span]) for (span, _), block in blocks])
