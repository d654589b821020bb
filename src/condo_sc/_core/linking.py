"""Many batches: each source is compared with all the others, once those have been put on the target's scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._blocks.threads import kernel
from .compare import Comparison, Settings, compare
from .design import Design
from .models.base import Model
from .models.conditional import Conditional

# Prior variance of the logarithm of a provisional scale, which keeps a barely detected gene from spoiling the pool.
_SCALE_VARIANCE = 1.0


class _Alignment(NamedTuple):
    """A provisional map for each gene: of all values, and of the non-zero ones."""

    usable: np.ndarray
    scale: np.ndarray
    shift: np.ndarray
    slope: np.ndarray
    offset: np.ndarray
    rate: np.ndarray


class Linker:
    """Plans the comparisons once; a call makes them for a block of genes."""

    def __init__(self, design: Design, models: list[Model], shrink: bool, forward: bool) -> None:
        self.n_strata = len(design.strata)
        self.strata = [model.strata for model in models]
        self.settings = [Settings(shrink, forward, model.unsmoothed, models[0].unsmoothed) for model in models]
        self.rounds = design.rounds
        self.first, self.final = {}, {}
        pool = np.array([0])
        for batches in self.rounds:
            for batch in batches:
                self.first[batch] = design.weights(batch, pool)[self.strata[batch]]
                self.final[batch] = design.weights(batch, design.others(batch))[self.strata[batch]]
            pool = np.concatenate([pool, batches])

    def __call__(self, sides: list[Conditional], present: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each source and its table. `present` is (batches, genes): an absent gene teaches the pool nothing."""
        pool = sides[0].spread(self.strata[0], self.n_strata)
        if len(sides) == 2:
            yield 1, self._compare(1, sides[1], self._at(pool, 1), self.final[1])
            return
        pool, maps = Conditional(*(field.copy() for field in pool)), {}
        for batches in self.rounds:
            for batch in batches:
                table = self._compare(batch, sides[batch], self._at(pool, batch), self.first[batch])
                maps[batch] = _align(Comparison.view(table), present[batch])
            for batch in batches:
                _pour(sides[batch], maps[batch], 1.0, pool, self.strata[batch])
        for batch, alignment in maps.items():
            others = pool.take(self.strata[batch])
            _pour(sides[batch], alignment, -1.0, others, np.arange(len(self.strata[batch])))
            yield batch, self._compare(batch, sides[batch], others, self.final[batch])

    def _at(self, pool: Conditional, batch: int) -> Conditional:
        return pool if len(self.strata[batch]) == self.n_strata else pool.take(self.strata[batch])

    def _compare(self, batch: int, source: Conditional, reference: Conditional, prior: np.ndarray) -> np.ndarray:
        return compare(source, reference, prior, self.settings[batch])


def _align(comparison: Comparison, present: np.ndarray) -> _Alignment:
    s, t = comparison.source, comparison.target
    scale = comparison.scale ** (_SCALE_VARIANCE / (_SCALE_VARIANCE + comparison.scale_noise))
    varies = (s.spread > 0) & (t.spread > 0)
    fewest = np.maximum(np.minimum(s.detected, t.detected) - 1, 0)
    slope = np.divide(t.spread, s.spread, out=np.ones_like(scale), where=varies) ** (fewest / (fewest + 1) / 2)
    both = (s.rate > 0) & (t.rate > 0)
    return _Alignment(
        usable=present & np.isfinite(s.mean_noise),
        scale=scale,
        shift=t.mean - scale * s.mean,
        slope=slope,
        offset=np.where(both, t.level - slope * s.level, 0.0),
        rate=np.divide(t.rate, s.rate, out=np.ones_like(scale), where=both),
    )


@kernel
def _pour(part: Conditional, by: _Alignment, sign: float, pool: Conditional, rows: np.ndarray) -> None:
    """Add an aligned batch to `rows` of the pool, or with a negative sign take it out again."""
    for k, row in enumerate(rows):
        for g in range(len(by.scale)):
            if not (by.usable[g] and part.cells[k, g] > 0):
                continue
            scale, slope, offset, rate = by.scale[g], by.slope[g], by.offset[g], sign * by.rate[g]
            cells = _sum(pool.cells[row, g], sign * part.cells[k, g])
            share = sign * part.cells[k, g] / cells if cells > 0 else 0.0
            pool.cells[row, g] = cells
            pool.mean[row, g] += share * (scale * part.mean[k, g] + by.shift[g] - pool.mean[row, g])
            variance = pool.variance[row, g]
            pool.variance[row, g] = _sum(variance, share * (scale**2 * part.variance[k, g] - variance))
            pool.residual[row, g] = _sum(pool.residual[row, g], sign * scale**2 * part.residual[k, g])
            pool.dof[row, g] = _sum(pool.dof[row, g], sign * part.dof[k, g])
            pool.seen[row, g] += sign * part.seen[k, g]
            detected, total = part.detected[k, g], part.total[k, g]
            pool.detected[row, g] = _sum(pool.detected[row, g], rate * detected)
            pool.total[row, g] += rate * (slope * total + offset * detected)
            squares = slope**2 * part.squares[k, g] + offset * (2 * slope * total + offset * detected)
            pool.squares[row, g] += rate * squares


@kernel
def _sum(amount: float, change: float) -> float:
    """Add to an amount that cannot be negative; what rounding leaves of a whole subtraction is nothing."""
    return amount + change if amount + change > 1e-12 * amount else 0.0


def noise_inflation(design: Design) -> np.ndarray:
    """(sources,) the factor by which sampling variances grow because the pool's own place is uncertain.

    Batches and strata form a network whose conductances are numbers of cells. The variance of a difference between two
    batches is the resistance between them, of which a comparison with the pool sees only the first step.
    """
    cover = design.cover[:, design.cover.any(axis=0)]
    links = cover / cover.sum(axis=0) @ cover.T
    laplacian = np.diag(links.sum(axis=1)) - links
    grounded = laplacian[1:, 1:]
    return np.maximum(np.linalg.inv(grounded).diagonal() * grounded.diagonal(), 1.0)
