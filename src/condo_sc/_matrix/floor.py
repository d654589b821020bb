"""Matrices whose undetected values sit at a floor other than zero, read as if that floor were zero."""

from dataclasses import dataclass

import numpy as np

from . import Matrix
from .memory import InMemory
from .operation import Assignment, Form, Operation
from .threads import kernel, spans

_VALUES_PER_BLOCK = 2**21
# Each read of a lazy matrix computes whole chunks, so it is read in few pieces.
_VALUES_PER_LAZY_BLOCK = 2**25


@dataclass(frozen=True)
class Floor(Operation):
    """Takes each batch's floor off its cells. Values within `tolerance` of it become exactly zero."""

    height: np.ndarray
    """(batches, genes)."""
    tolerance: float

    def result(self, given: Form) -> Form:
        return Form(given.width, np.dtype(np.float64), sparse=False)

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        return lower(block.rows(np.arange(block.shape[0])), cells.source, self.height, self.tolerance)


def minima(matrix: Matrix, batch: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """(batches, genes) the smallest value, infinite if all are NaN, and how many are within `tolerance` of it."""
    shape = (batch.max() + 1, matrix.shape[1])
    smallest, ties = np.full(shape, np.inf), np.zeros(shape, np.int64)
    wanted, size = np.flatnonzero(batch >= 0), _VALUES_PER_LAZY_BLOCK if matrix.lazy else _VALUES_PER_BLOCK
    for cells in (wanted[span] for span in spans(len(wanted), size // matrix.shape[1])):
        _note_minima(matrix.rows(cells), batch[cells], tolerance, smallest, ties)
    return smallest, ties


@kernel
def _note_minima(
    values: np.ndarray, batch: np.ndarray, tolerance: float, smallest: np.ndarray, ties: np.ndarray
) -> None:
    for row in range(len(values)):
        low, tied = smallest[batch[row]], ties[batch[row]]
        for gene in range(values.shape[1]):
            value = values[row, gene]
            tied[gene] = 1 if value < low[gene] - tolerance else tied[gene] + (value <= low[gene] + tolerance)
            low[gene] = value if value < low[gene] else low[gene]


def lower(values: np.ndarray, batch: np.ndarray, floor: np.ndarray, tolerance: float) -> np.ndarray:
    """Dense values less their batch's floor, as a new float64 array."""
    _lower(values, batch, floor, tolerance, result := np.empty(values.shape))
    return result


@kernel
def _lower(values: np.ndarray, batch: np.ndarray, floor: np.ndarray, tolerance: float, result: np.ndarray) -> None:
    for row in range(len(values)):
        for gene in range(values.shape[1]):
            height = values[row, gene] - floor[max(batch[row], 0), gene]
            result[row, gene] = values[row, gene] if batch[row] < 0 else 0.0 if abs(height) <= tolerance else height


@kernel
def restore(
    values: np.ndarray,
    lowered: np.ndarray,
    mapped: np.ndarray,
    batch: np.ndarray,
    floor: np.ndarray,
    new_floor: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Put `mapped` values on their new floor, and say if all are finite. What the map left alone keeps every bit."""
    bounded = True
    for row in range(len(values)):
        own = max(batch[row], 0)
        for gene in range(values.shape[1]):
            same = (mapped[row, gene] == lowered[row, gene]) & (floor[own, gene] == new_floor[own, gene])
            out[row, gene] = values[row, gene] if same or batch[row] < 0 else mapped[row, gene] + new_floor[own, gene]
            bounded &= (batch[row] < 0) | (abs(out[row, gene]) != np.inf)
    return bounded
