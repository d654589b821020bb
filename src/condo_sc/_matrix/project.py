"""The products of cells with some directions, which involve only some of the genes."""

from typing import NamedTuple

import numpy as np

from .memory import InMemory
from .rows import Rows, as_rows
from .threads import kernel, run, serial_blas, spans

_VALUES_PER_TASK = 2**21
# The compiler's vector loop takes this many numbers at a time.
_LANES = 16


class Directions(NamedTuple):
    row: np.ndarray
    """(genes,) where each stands in the next two; -1 if it is not involved."""
    table: np.ndarray
    """(involved genes, axes), which may be padded with empty axes."""
    origin: np.ndarray
    """(involved genes,) what is subtracted from a cell, and stands in for its NaN."""
    n_axes: int

    @classmethod
    def on(cls, columns: np.ndarray, width: int, loadings: np.ndarray, origin: np.ndarray) -> "Directions":
        """From the (columns, axes) `loadings` of some `columns` of a matrix that has `width`."""
        row, n_axes = np.full(width, -1, np.int32), loadings.shape[1]
        row[columns] = np.arange(len(columns))
        table = np.zeros((len(columns), n_axes + -n_axes % _LANES * (n_axes > 1)))
        table[:, :n_axes] = loadings
        return cls(row, table, origin, n_axes)

    @classmethod
    def of(cls, directions: np.ndarray, origin: np.ndarray) -> "Directions":
        """From (axes, genes) `directions`."""
        involved = np.flatnonzero(directions.any(axis=0))
        return cls.on(involved, len(origin), directions[:, involved].T, origin[involved])

    def project(self, matrix: Rows, cells: np.ndarray) -> np.ndarray:
        """(cells, axes) their coordinates."""
        return self.products(matrix, cells) - (self.origin @ self.table)[: self.n_axes]

    def products(self, matrix: Rows, cells: np.ndarray) -> np.ndarray:
        """The same, from zero instead of the origin."""
        out, room = np.zeros((len(cells), self.table.shape[1])), len(self.origin) + 4
        _multiply_rows(matrix, cells, self, np.zeros(room), np.zeros(room, np.uint32), out)
        return out[:, : self.n_axes]


def multiply(block: InMemory, columns: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """``block[:, columns] @ loadings`` as float64. NaN spreads over its cell."""
    (n_cells, width), values = block.shape, block.values
    loadings, points = np.ascontiguousarray(loadings, float), np.zeros((n_cells, loadings.shape[1]))
    directions = Directions.on(columns, width, loadings, np.full(len(columns), np.nan))
    if block.format == "csc":
        _multiply_columns(values.data, values.indices, values.indptr, directions.row, loadings, points)
        return points

    def work(span: slice) -> None:
        if block.format == "dense":
            with np.errstate(invalid="ignore", over="ignore"):
                points[span] = values[span].take(columns, axis=1) @ loadings
        else:
            points[span] = directions.products(as_rows(values), np.arange(span.start, span.stop))

    with serial_blas():
        run(work, spans(n_cells, _VALUES_PER_TASK * n_cells // max(values.size, 1)), block.n_jobs, "Projecting")
    return points


@kernel
def _multiply_rows(
    matrix: Rows, cells: np.ndarray, directions: Directions, x: np.ndarray, rows: np.ndarray, result: np.ndarray
) -> None:
    """`x` and `rows` are room for the values of a cell's involved genes, and their rows of the table."""
    data, indices, indptr = matrix
    row, table, origin = directions.row, directions.table, directions.origin
    for place in range(len(cells)):
        cell = cells[place]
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


@kernel
def _multiply_columns(
    data: np.ndarray, cells: np.ndarray, starts: np.ndarray, place: np.ndarray, loadings: np.ndarray, out: np.ndarray
) -> None:
    for gene in range(len(place)):
        if place[gene] < 0:
            continue
        loading = loadings[place[gene]]
        for stored in range(starts[gene], starts[gene + 1]):
            value, point = data[stored], out[cells[stored]]
            for axis in range(len(point)):
                point[axis] += value * loading[axis]
