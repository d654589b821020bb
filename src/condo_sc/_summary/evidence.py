"""What a fit knows of the values: each batch's summary and a few cells, all from one pass."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._design.design import Design
from .._matrix import Matrix
from .._matrix.floor import Floor
from .._matrix.mapped import mapped
from .._matrix.moments import Moments, Spread
from .._matrix.operation import Assignment
from .._stats.sample import spread_over_batches, thin
from .summary import Summary, summarise_and_keep

_SAMPLED_VALUES = 2**19
_FEWEST_SAMPLED, _MOST_SAMPLED = 24, 256
_OF_A_BATCH = 6


@dataclass(frozen=True)
class Evidence:
    """Arrays are (batches, genes), of the cells in the fit, unless they say otherwise."""

    design: Design
    matrix: Matrix
    columns: np.ndarray
    summaries: list[Summary]
    cells: np.ndarray
    """(sampled,) some cells of the fit, ascending."""
    rows: np.ndarray
    """(sampled, genes) their values."""
    floor: Floor | None
    """If there is one, `matrix` and all else are without it."""

    @classmethod
    def read(cls, matrix: Matrix, design: Design, columns: np.ndarray, floor: Floor | None = None) -> "Evidence":
        n_cells = int(np.clip(_SAMPLED_VALUES // len(columns), _FEWEST_SAMPLED, _MOST_SAMPLED))
        cells = spread_over_batches(np.where(design.cell_stratum >= 0, design.cell_batch, -1), n_cells)
        matrix = matrix if floor is None else mapped(matrix, floor, Assignment(design.cell_batch))
        summaries, rows = summarise_and_keep(matrix, design, columns, cells)
        return cls(design, matrix, columns, summaries, cells, rows, floor)

    def rows_of(self, batch: int) -> np.ndarray:
        """A few of a batch's sampled cells."""
        return self.rows[thin(np.flatnonzero(self.design.cell_batch[self.cells] == batch), _OF_A_BATCH)]

    def led_by(self, target: int, labels: tuple[str, ...]) -> "Evidence":
        """The same with another target, and the sources in the order of `labels`."""
        batches = self.design.batches
        order = np.array(sorted(range(len(batches)), key=lambda b: (b != target, labels.index(batches[b]))))
        floor = self.floor and replace(self.floor, height=self.floor.height[order])
        summaries = [self.summaries[batch] for batch in order]
        return replace(self, design=self.design.reordered(order), floor=floor, summaries=summaries)

    @cached_property
    def totals(self) -> Moments:
        table = Moments.empty(len(self.summaries), len(self.columns))
        for batch, one in enumerate(self.summaries):
            table.absorb(one.moments, np.full(len(one.sizes), batch))
        return table

    @cached_property
    def _spread(self) -> Spread:
        return self.totals.with_zeros(self.design.sizes.sum(axis=1))

    @property
    def n_values(self) -> np.ndarray:
        """The number of values that are not NaN."""
        return self._spread.n

    @cached_property
    def rate(self) -> np.ndarray:
        """The share of those that are not zero."""
        return self.totals.nonzero / np.maximum(self.n_values, 1)

    @property
    def mean(self) -> np.ndarray:
        """Zeros included."""
        return self._spread.mean

    @cached_property
    def variance(self) -> np.ndarray:
        return self._spread.variance

    @cached_property
    def zero_share(self) -> float:
        return float(1 - self.totals.nonzero.sum() / max(self.n_values.sum(), 1))

    @property
    def negative(self) -> bool:
        """Whether any value in the pass was."""
        return self.summaries[0].moments.negative

    def by_level(self, batch: int, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray, Moments]:
        """A batch's combinations of categories, and its (levels, genes) numbers of values and moments at them."""
        design, one = self.design, self.summaries[batch]
        levels, position = np.unique(design.strata.level[design.sizes[batch] > 0], return_inverse=True)
        table = one.moments.take(genes).merged(position, len(levels))
        return levels, np.bincount(position, one.sizes)[:, None] - table.missing, table
