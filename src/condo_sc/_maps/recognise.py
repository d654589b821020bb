"""Kernels that compare cells, as rows of a CSR matrix, with the states of their batch.

A NaN counts as the states' mean in a score, and not at all in a distance.
"""

from typing import NamedTuple

import numpy as np

from .._matrix.project import Directions
from .._matrix.rows import Rows
from .._matrix.threads import kernel

# Between these numbers of standard deviations above a state's usual distance, a cell passes to the shared map.
ALIKE, UNLIKE = 2.0, 3.0
# A state with under this share of the likeliest one's probability gets no weight, which keeps the blend short.
_FAINT = 0.01
# No gene counts as more tolerances away than this, or the sum over a cell's zeros would drown the rest in rounding.
_FARTHEST = 100.0


class Landmarks(NamedTuple):
    """Where one batch's states lie."""

    centre: np.ndarray
    """(states, genes)."""
    sharpness: np.ndarray
    """(genes,) one over the deviation that a gene is allowed; zero for a gene that does not count."""
    load: np.ndarray
    """(genes,) what each adds to a usual distance, up to a factor."""
    whole: float
    """Their sum."""
    empty: np.ndarray
    """(states,) the sum of fourth powers for a cell of zeros."""

    @classmethod
    def of(cls, centre: np.ndarray, sharpness: np.ndarray, load: np.ndarray) -> "Landmarks":
        empty = (np.minimum(np.abs(centre.astype(float) * sharpness), _FARTHEST) ** 4).sum(axis=1)
        return cls(centre, sharpness, load, float(load.sum(dtype=float)), empty)


def squared_lengths(matrix: Rows, cells: np.ndarray, weight: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """(cells,) weighted squared distances from the origin, less that of a cell of zeros."""
    _sum_squares(matrix, cells, weight, origin, result := np.empty(len(cells)))
    return result


@kernel
def _sum_squares(matrix: Rows, cells: np.ndarray, weight: np.ndarray, origin: np.ndarray, result: np.ndarray) -> None:
    data, indices, indptr = matrix
    for place in range(len(cells)):
        cell = cells[place]
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        total = 0.0
        for n in range(len(values)):
            gene = np.uintp(genes[n])
            value = origin[gene] if values[n] != values[n] else values[n]
            total += weight[gene] * value * (value - 2 * origin[gene])
        result[place] = total


def distances(matrix: Rows, cells: np.ndarray, states: np.ndarray, landmarks: Landmarks) -> np.ndarray:
    """(cells,) the log of each one's distance from the centre of its state.

    It sums fourth powers, since a type differs from the next in a few genes by much, and depth in all by a little.
    """
    total, counted = landmarks.empty[states], np.full(len(cells), landmarks.whole)
    _add_fourth_powers(matrix, cells, states, landmarks, total, counted)
    return np.log(np.maximum(total, 1e-6) / np.maximum(counted, 1e-6)) / 4


@kernel
def _add_fourth_powers(
    matrix: Rows, cells: np.ndarray, states: np.ndarray, landmarks: Landmarks, totals: np.ndarray, counted: np.ndarray
) -> None:
    """Put each stored value's power in place of a zero's, and take the load of each NaN from `counted`."""
    (data, indices, indptr), most = matrix, _FARTHEST * _FARTHEST
    for place in range(len(cells)):
        centre, total = landmarks.centre[states[place]], totals[place]
        for n in range(np.uintp(indptr[cells[place]]), np.uintp(indptr[cells[place] + 1])):
            gene, value = np.uintp(indices[n]), np.float64(data[n])
            middle, sharpness = np.float64(centre[gene]), landmarks.sharpness[gene]
            if value != value:
                value = middle
                counted[place] -= landmarks.load[gene]
            new, old = (value - middle) * sharpness, middle * sharpness
            new, old = new * new, old * old
            new, old = most if new > most else new, most if old > most else old
            total += new * new - old * old
        totals[place] = total


class Classifier(NamedTuple):
    """Linear discriminants between one batch's states, and how far from each its own cells lie."""

    landmarks: Landmarks
    axes: Directions
    offset: np.ndarray
    usual: np.ndarray
    spread: np.ndarray

    def weigh(self, matrix: Rows, cells: np.ndarray) -> np.ndarray:
        """(cells, states) each state's share in a cell's map. What is short of one goes to the shared map."""
        with np.errstate(invalid="ignore", over="ignore"):  # An infinite value is refused when it is mapped.
            scores = self.axes.project(matrix, cells) + self.offset
            best = scores.argmax(axis=1)
            shares = np.maximum(np.exp(scores - scores.max(axis=1, keepdims=True)) - _FAINT, 0)
            excess = (distances(matrix, cells, best, self.landmarks) - self.usual[best]) / self.spread[best]
            likeness = np.clip((UNLIKE - excess) / (UNLIKE - ALIKE), 0, 1)
            return np.nan_to_num(shares * (likeness / shares.sum(axis=1))[:, None])
