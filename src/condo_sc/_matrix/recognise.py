"""Kernels that compare cells, as rows of a CSR matrix, with the states of their batch.

A NaN counts as the states' mean in a score, and not at all in a distance.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .threads import kernel

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The data, indices and indptr of a CSR matrix."""

# Between these numbers of standard deviations above a state's usual distance, a cell passes to the shared map.
ALIKE, UNLIKE = 2.0, 3.0
# A state with under this share of the likeliest one's probability gets no weight, which keeps the blend short.
_FAINT = 0.01
# No gene counts as more tolerances away than this, or the sum over a cell's zeros would drown the rest in rounding.
_FARTHEST = 100.0
# The compiler's vector loop takes this many numbers at a time.
_LANES = 16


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


def as_rows(values: Any) -> Rows:
    """Some cells, dense or sparse, in the form that the kernels read."""
    if not sp.issparse(values):
        return _compress(values)
    values = values.tocsr()
    return values.data, values.indices, values.indptr


@kernel
def _compress(matrix: np.ndarray) -> Rows:
    data, indices = np.empty(matrix.size + 1, matrix.dtype), np.empty(matrix.size + 1, np.int32)
    indptr, n_stored = np.zeros(len(matrix) + 1, np.int32), 0
    for row in range(len(matrix)):
        for gene in range(matrix.shape[1]):
            data[n_stored], indices[n_stored] = matrix[row, gene], gene
            n_stored += matrix[row, gene] != 0
        indptr[row + 1] = n_stored
    return data, indices, indptr


class Axes(NamedTuple):
    """Directions that involve only some of the genes, from an origin."""

    row: np.ndarray
    """(genes,) where each stands in the next two; -1 if it is not involved."""
    table: np.ndarray
    """(involved genes, axes), padded with empty axes."""
    origin: np.ndarray
    n_axes: int

    @classmethod
    def of(cls, directions: np.ndarray, origin: np.ndarray) -> "Axes":
        """From (axes, genes) `directions`."""
        involved = directions.any(axis=0)
        table = np.pad(directions[:, involved].T.astype(float, order="C"), ((0, 0), (0, -len(directions) % _LANES)))
        row = np.where(involved, involved.cumsum() - 1, -1).astype(np.int32)
        return cls(row, np.ascontiguousarray(table), origin[involved], len(directions))

    def project(self, matrix: Rows, cells: np.ndarray) -> np.ndarray:
        """(cells, axes) their coordinates."""
        return (_project(matrix, cells, self) - self.origin @ self.table)[:, : self.n_axes]


@kernel
def _project(matrix: Rows, cells: np.ndarray, axes: Axes) -> np.ndarray:
    data, indices, indptr = matrix
    row, table, origin = axes.row, axes.table, axes.origin
    result = np.zeros((len(cells), table.shape[1]))
    x, rows = np.zeros(len(origin) + 4), np.zeros(len(origin) + 4, np.uint32)
    for place, cell in enumerate(cells):
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        n_involved, out = 0, result[place]
        for n in range(len(values)):
            found = row[np.uintp(genes[n])]
            x[np.uintp(n_involved)], rows[np.uintp(n_involved)] = values[n], found
            n_involved += found >= 0
        for n in range(n_involved):
            if x[n] != x[n]:
                x[n] = origin[rows[n]]
        for n in range(n_involved, n_involved + 4):
            x[n], rows[n] = 0, 0
        # Four genes at a time, so that the sums go through memory a quarter as often.
        for n in range(0, n_involved, 4):
            a, b, c, d, i, j, k, m = x[n], x[n + 1], x[n + 2], x[n + 3], rows[n], rows[n + 1], rows[n + 2], rows[n + 3]
            for axis in range(len(out)):
                out[axis] += (a * table[i, axis] + b * table[j, axis]) + (c * table[k, axis] + d * table[m, axis])
    return result


@kernel
def squared_lengths(matrix: Rows, cells: np.ndarray, weight: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """(cells,) weighted squared distances from the origin, less that of a cell of zeros."""
    data, indices, indptr = matrix
    result = np.empty(len(cells))
    for place, cell in enumerate(cells):
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        total = 0.0
        for n in range(len(values)):
            gene = np.uintp(genes[n])
            value = origin[gene] if values[n] != values[n] else values[n]
            total += weight[gene] * value * (value - 2 * origin[gene])
        result[place] = total
    return result


@kernel
def distances(matrix: Rows, cells: np.ndarray, states: np.ndarray, landmarks: Landmarks) -> np.ndarray:
    """(cells,) the log of each one's distance from the centre of its state.

    It sums fourth powers, since a type differs from the next in a few genes by much, and depth in all by a little.
    """
    data, indices, indptr = matrix
    sharpness, load, whole = landmarks.sharpness, landmarks.load, landmarks.whole
    result = np.empty(len(cells))
    for place, cell in enumerate(cells):
        centre = landmarks.centre[states[place]]
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        total, counted = landmarks.empty[states[place]], whole
        for n in range(len(values)):
            gene, value = np.uintp(genes[n]), np.float64(values[n])
            if value != value:
                value, counted = np.float64(centre[gene]), counted - load[gene]
            total += _fourth(value - centre[gene], sharpness[gene]) - _fourth(np.float64(centre[gene]), sharpness[gene])
        result[place] = np.log(max(total, 1e-6) / max(counted, 1e-6)) / 4
    return result


@kernel
def _fourth(deviation: float, sharpness: float) -> float:
    square = min((deviation * sharpness) ** 2, _FARTHEST**2)
    return square * square


class Classifier(NamedTuple):
    """Linear discriminants between one batch's states, and how far from each its own cells lie."""

    landmarks: Landmarks
    axes: Axes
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
