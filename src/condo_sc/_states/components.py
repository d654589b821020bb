"""Components of the variation within batches, learned from a sample that the order of the cells does not affect."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._maps.projection import Projection
from .._matrix import Matrix
from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form, Operation
from .._stats.genes import top_genes
from .._stats.pca import leading_axes
from .._stats.sample import thin_groups
from .._utils.messages import inform

_SAMPLED_CELLS = 2**14
_SAMPLED_VALUES = 2**26


class Components(NamedTuple):
    projection: Projection
    points: np.ndarray
    """(cells, components) as float64. The batches are not centred, which would move each by its composition."""
    members: list[np.ndarray]
    """The cells of each batch in `ranking`, in an order that their values alone decide."""
    ranking: np.ndarray
    """The batches from the largest down, with ties settled by their values."""


@dataclass(frozen=True)
class _Exact(Operation):
    """A projection that is not rounded to the matrix's precision."""

    projection: Projection

    def result(self, given: Form) -> Form:
        return self.projection.result(given)._replace(dtype=np.dtype(np.float64))

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        return self.projection.project(block)


def find_components(
    matrix: Matrix, batch: np.ndarray, columns: np.ndarray, n_comps: int, rng: np.random.Generator
) -> Components:
    """At most `n_comps` components of some ascending `columns`. A cell of batch -1 is projected and teaches nothing."""
    nobody = Assignment(np.full(len(batch), -1))
    # Cells are sorted along a random direction, and then taken at even steps.
    direction = Projection.onto(columns, np.zeros(len(columns)), rng.standard_normal((len(columns), 1)))
    key, sizes = matrix.collect(_Exact(direction), nobody)[:, 0], np.bincount(batch + 1)
    members = np.split(np.lexsort((key, batch)), np.cumsum(sizes)[:-1])[1:]
    ranking = np.lexsort(([key[cells[0]] for cells in members], -sizes[1:]))
    members = [members[one] for one in ranking]
    sample = thin_groups(members, _SAMPLED_CELLS)
    cells = np.concatenate(sample)
    if len(cells) * len(columns) > _SAMPLED_VALUES:
        squares = matrix.moments(batch, len(members), columns).with_zeros(sizes[1:]).squares
        columns = columns[top_genes(squares.sum(axis=0), _SAMPLED_VALUES // len(cells))]
        inform(f"Using the {len(columns):,} genes that vary most within batches.")
    values = matrix.rows(cells, None if len(columns) == matrix.shape[1] else columns)
    centre, residuals, start = np.zeros(len(columns)), np.empty(values.shape, np.float32), 0
    for part in sample:
        own = slice(start, start := start + len(part))
        mean = values[own].mean(axis=0)
        np.subtract(values[own], mean, out=residuals[own], casting="same_kind")
        centre += mean * len(part) / len(cells)
    del values
    projection = Projection.onto(columns, centre, leading_axes(residuals, n_comps, rng))
    return Components(projection, matrix.collect(_Exact(projection), nobody), members, ranking)
