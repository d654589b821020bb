"""What a query does not hold: genes that a batch never measured, and cells with nothing in them."""

from dataclasses import dataclass

import numpy as np

from .._matrix import Matrix
from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form, Operation
from .._summary.summary import Summary

# A gene is due in a batch if every label detects it in this share of cells, and chance would hardly ever hide it.
_COMMON, _CHANCE = 0.1, 1e-4
# A batch that lacks more than this share of the genes due was padded with zeros, as an outer join does.
_PADDED = 0.05


def measured_genes(query: Summary, reference: Summary) -> np.ndarray:
    """(batches, genes) false where a batch has only NaN, or only the zeros that it was padded with."""
    seen, known = (one.sizes[:, None] - one.moments.missing for one in (query, reference))
    rates, found = reference.moments.nonzero / (known + 0.5), query.moments.nonzero / np.maximum(seen, 1)
    # A shallower batch detects all genes less often.
    usual = (found > 0) @ rates.mean(axis=0)
    rate = rates.min(axis=0) * np.minimum(found.sum(axis=1) / np.maximum(usual, 1e-12), 1)[:, None]
    due = (rate > _COMMON) & (seen * np.log1p(-rate) < np.log(_CHANCE))
    padded = (due & (found == 0)).sum(axis=1) > _PADDED * due.sum(axis=1)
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
