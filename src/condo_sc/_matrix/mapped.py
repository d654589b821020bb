"""A matrix as an operation leaves it, which can be read like any other and is never held whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import Matrix, computes, wrap
from .disk import OnDisk
from .memory import InMemory
from .moments import Moments
from .operation import Assignment, Form, Operation
from .threads import spans

_VALUES_PER_BLOCK = 2**22


def mapped(matrix: Matrix, operation: Operation, cells: Assignment, n_jobs: int | None = None) -> Matrix:
    """The operation must need whole cells."""
    return wrap(matrix.transform(operation, cells), n_jobs) if computes(matrix) else _Mapped(matrix, operation, cells)


class _Mapped:
    """Maps each block of cells as it is read."""

    def __init__(self, matrix: Matrix, operation: Operation, cells: Assignment) -> None:
        self.matrix, self.operation, self.cells = matrix, operation, cells
        self.lazy, self.form = matrix.lazy, operation.result(matrix.form)
        self.shape = matrix.shape[0], self.form.width

    def moments(self, groups: np.ndarray, n_groups: int, columns: np.ndarray | None = None) -> Moments:
        table = Moments.empty(n_groups, self.shape[1] if columns is None else len(columns))
        for span, block in self._blocks():
            present, own = np.unique(np.append(groups[span], -1), return_inverse=True)
            table.absorb(InMemory(block).moments(own[:-1] - 1, len(present) - 1, columns), present[1:])
        return table

    def rows(self, index: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        result = np.empty((len(index), self.shape[1] if columns is None else len(columns)))
        for span in spans(len(index), 8 * _VALUES_PER_BLOCK // self.matrix.shape[1]):
            block = InMemory(self.matrix.rows(index[span]).astype(self.matrix.form.dtype))
            block = InMemory(block.transform(self.operation, self.cells[index[span]]))
            result[span] = block.rows(np.arange(block.shape[0]), columns)
        return result

    def collect(self, operation: Operation, cells: Assignment) -> np.ndarray:
        return np.concatenate([InMemory(block).transform(operation, cells[span]) for span, block in self._blocks()])

    transform = collect

    def _blocks(self) -> Iterator[tuple[slice, Any]]:
        """The mapped values of runs of cells, in order."""
        matrix = self.matrix
        if isinstance(matrix, OnDisk):
            return ((span, block) for (span, _), block in matrix.transform_blocks(self.operation, self.cells))
        n_jobs = matrix.n_jobs if isinstance(matrix, InMemory) else 1
        if isinstance(matrix, _Mapped):
            blocks = matrix._blocks()
        else:
            assert isinstance(matrix, InMemory)
            values = matrix.values.tocsr() if matrix.form.sparse else matrix.values
            width = max(values.size // max(self.shape[0], 1), 1) if self.form.sparse else matrix.shape[1]
            blocks = ((span, values[span]) for span in spans(self.shape[0], _VALUES_PER_BLOCK // width))
        return ((span, InMemory(block, n_jobs).transform(self.operation, self.cells[span])) for span, block in blocks)


@dataclass(frozen=True)
class Narrowed(Operation):
    """Some columns of another operation's result."""

    inner: Operation
    columns: np.ndarray

    def result(self, given: Form) -> Form:
        return self.inner.result(given)._replace(width=len(self.columns))

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        return self.inner.apply(block, cells)[:, self.columns]
