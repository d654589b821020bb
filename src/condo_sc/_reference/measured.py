"""What a query does not hold: genes that a batch never measured, and cells with nothing in them."""

from dataclasses import dataclass

import numpy as np

from .._matrix import Matrix
from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form, Operation
from .._states.padding import padded_shares
from .._summary.summary import Summary


def measured_genes(query: Summary, reference: Summary) -> np.ndarray:
    """(batches, genes) false where a batch has only NaN, or only the zeros that it was padded with."""
    seen, known = (one.sizes[:, None] - one.moments.missing for one in (query, reference))
    rates, found = reference.moments.nonzero / (known + 0.5), query.moments.nonzero / np.maximum(seen, 1)
    padded = padded_shares(found, seen, rates.mean(axis=0), rates.min(axis=0)) > 0
    return np.where(padded[:, None], found > 0, seen > 0)


@dataclass(frozen=True)
class _Detected(Operation):
    columns: np.ndarray

    def result(self, given: Form) -> Form:
        return Form(1, np.dtype(np.float64), False)

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        wanted = np.zeros(block.shape[1], bool)
        wanted[self.columns] = True
        return np.asarray(((block.values > 0) + (block.values < 0)) @ wanted, float).reshape(-1, 1)


def empty_cells(matrix: Matrix, columns: np.ndarray) -> np.ndarray:
    """(cells,) whether these `columns` hold nothing but zeros and NaN."""
    return matrix.collect(_Detected(columns), Assignment(np.full(matrix.shape[0], -1)))[:, 0] == 0
