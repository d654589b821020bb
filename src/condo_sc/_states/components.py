"""The axes on which states are found, learned from a sample that the order of the cells does not affect."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._maps.projection import Projection
from .._matrix import Matrix
from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form, Operation
from .._stats.genes import top_genes
from .._stats.pca import generic_directions, leading_axes
from .._stats.sample import thin_groups
from .._summary.summary import FEWEST_STORED
from .._utils.messages import inform
from .padding import Padding, find_padding

_SAMPLED_CELLS = 2**14
_SAMPLED_VALUES = 2**26
# Axes within batches hold the biology. Those between them win back types that come in batches of their own.
_AXES_WITHIN, _AXES_BETWEEN = 50, 20
# With few cells the later axes are the noise of single cells.
_FEWEST_AXES, _MOST_AXES, _AXES_PER_ROOT = 15, 30, 0.6
# An axis's squared tilt over its first-order estimate, as real runs show when they are dealt into batches.
_TILT = 2.0


class Components(NamedTuple):
    projection: Projection
    """The axes of the variation within batches, and then those of what remains between them."""
    points: np.ndarray
    """(cells, axes) in single precision. The batches are not centred, which would move each by its composition."""
    members: list[np.ndarray]
    """The cells of each batch in `ranking`, in an order that their values alone decide."""
    ranking: np.ndarray
    """The batches from the largest down, with ties settled by their values."""
    n_inside: int
    """How many leading axes are taken to hold all that a change of composition can do."""
    products: np.ndarray
    """(batches, batches) inner products of their centred means outside those axes, less what sampling adds."""
    padding: Padding

    def n_telling(self, n_cells: int) -> int:
        """How many leading axes to find the states of so many cells on."""
        return int(min(np.clip(_AXES_PER_ROOT * np.sqrt(n_cells), _FEWEST_AXES, _MOST_AXES), self.n_inside))


@dataclass(frozen=True)
class _Rounded(Operation):
    """A projection whose precision does not depend on the matrix's."""

    projection: Projection
    dtype: type

    def result(self, given: Form) -> Form:
        return self.projection.result(given)._replace(dtype=np.dtype(self.dtype))

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        return self.projection.project(block).astype(self.dtype, copy=False)


def find_components(
    matrix: Matrix, batch: np.ndarray, columns: np.ndarray, n_comps: int, names: np.ndarray | None = None
) -> Components:
    """Axes of some ascending `columns`, enough for `n_comps`. A cell of batch -1 is projected and teaches nothing.

    Given the `names` of all the matrix's columns, their order does not matter.
    """
    names = np.arange(matrix.shape[1]) if names is None else names
    nobody = Assignment(np.full(len(batch), -1))
    # Any generic direction serves to order the cells.
    direction = Projection.onto(columns, np.zeros(len(columns)), generic_directions(names[columns], 1))
    key, sizes = matrix.collect(_Rounded(direction, np.float64), nobody)[:, 0], np.bincount(batch + 1)
    members = np.split(np.lexsort((key, batch)), np.cumsum(sizes)[:-1])[1:]
    ranking = np.lexsort(([key[cells[0]] for cells in members], -sizes[1:]))
    members = [members[one] for one in ranking]
    sample = thin_groups(members, _SAMPLED_CELLS)
    counts = np.array([len(cells) for cells in sample])
    if counts.sum() * len(columns) > _SAMPLED_VALUES:
        squares = matrix.moments(batch, len(members), columns).with_zeros(sizes[1:]).squares
        columns = columns[top_genes(squares.sum(axis=0), _SAMPLED_VALUES // counts.sum())]
        inform(f"Using the {len(columns):,} genes that vary most within batches.")
    residuals, means, detected = _read(matrix, sample, columns)
    padding = find_padding(detected, residuals, means, counts)
    if not (measured := padding.kept).all():
        inform(f"Leaving out {np.sum(~measured):,} genes that some batch seems not to have measured.")
        columns, means, residuals = columns[measured], means[:, measured], residuals[:, measured]

    # More axes than a third of the cells would span single cells, which a saved map must not.
    spare = max(counts.sum() // FEWEST_STORED - n_comps, 0)
    n_between = min(_AXES_BETWEEN, len(members) - 1, spare)
    within = leading_axes(residuals, max(n_comps, min(_AXES_WITHIN, n_comps + spare - n_between)), names[columns])
    centre = counts @ means / counts.sum()
    between = _axes_between((means - centre) * np.sqrt(counts)[:, None], within, n_between)
    projection = Projection.onto(columns, centre, np.c_[within, between] if within.size else within)
    # Of few features, such as an embedding's, a third are left outside.
    inside = within[:, : max(min(_AXES_WITHIN, 2 * len(columns) // 3), 1)]
    products = _products_outside(means, counts, residuals, inside)
    del residuals
    points = matrix.collect(_Rounded(projection, np.float32), nobody)
    return Components(projection, points, members, ranking, inside.shape[1], products, padding)


def _read(matrix: Matrix, sample: list[np.ndarray], columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells less their batch's mean, those (batches, genes) means, and which of the values are not zero."""
    values = matrix.rows(np.concatenate(sample), None if len(columns) == matrix.shape[1] else columns)
    residuals, cuts = np.empty(values.shape, np.float32), np.cumsum([len(cells) for cells in sample])[:-1]
    parts = np.split(values, cuts)
    means = np.array([part.mean(axis=0) for part in parts])
    for part, mean, out in zip(parts, means, np.split(residuals, cuts), strict=True):
        np.subtract(part, mean, out=out, casting="same_kind")
    return residuals, means, values != 0


def _axes_between(gaps: np.ndarray, within: np.ndarray, n_axes: int) -> np.ndarray:
    """(genes, axes) the leading axes of what the axes `within` batches leave of the `gaps` between their means."""
    rest = gaps - gaps @ within @ within.T
    squares, weights = (part[..., ::-1][..., :n_axes] for part in np.linalg.eigh(rest @ rest.T))
    real = squares > 1e-10 * np.square(gaps).sum()
    return rest.T @ weights[:, real] / np.sqrt(squares[real])


def _products_outside(means: np.ndarray, counts: np.ndarray, residuals: np.ndarray, axes: np.ndarray) -> np.ndarray:
    gaps = means - means.mean(axis=0)
    along = gaps @ axes
    gaps -= along @ axes.T
    squares = np.square(residuals @ axes.astype(np.float32)).sum(axis=0, dtype=float)
    outside = max(np.einsum("ij,ij->i", residuals, residuals).sum(dtype=float) - squares.sum(), 0)
    outside /= max(counts.sum() - len(counts), 1)
    noise = outside / counts
    # The axes are a sample's, each tilted off the true one, so part of a change of composition lies outside them.
    leaked = along * (_TILT * outside / squares) @ along.T
    return gaps @ gaps.T - leaked - np.diag(noise) + (noise + noise[:, None] - noise.mean()) / len(counts)
