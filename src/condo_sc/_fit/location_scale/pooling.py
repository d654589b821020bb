"""Many batches: each source is compared with all the others, once those have been put on the target's scale."""

from collections.abc import Iterator

import numpy as np

from ..._design.design import Design
from ..._matrix.threads import lean_kernel
from ..._models.base import Model
from ..._models.conditional import Conditional
from ..linking import link
from .compare import Settings, compare

# An alignment is a provisional map with these columns for each gene: whether it can be used, the scale and shift of all
# values, the scale and shift of the non-zero ones, and the ratio of detection rates.
_ALIGNMENT_COLUMNS = 6
# Unless the pool brings some source's variance below this share, all are compared with the target alone. That is
# faster, and safer when batch effects differ between types.
_WORTH_POOLING = 0.75
Sums = tuple[float, float, float, float, float, float]
"""Weighted sums of all values and their squares, the numbers seen and detected, and non-zero values and squares."""


class Linker:
    """Plans the comparisons once; a call makes them for a block of genes."""

    def __init__(self, design: Design, models: list[Model], settings: Settings) -> None:
        self.n_strata = len(design.strata)
        self.strata = [model.strata for model in models]
        self.settings = settings
        self.design = design
        sources = range(1, len(models))
        direct = (design.cover[1:] * design.cover[0] / np.maximum(design.cover[1:] + design.cover[0], 1e-300)).sum(
            axis=1
        )
        links, resistance = _network(design)
        self.pooled = bool((resistance * direct < _WORTH_POOLING).any())
        references = {batch: design.others(batch) if self.pooled else np.array([0]) for batch in sources}
        self.priors = {batch: design.weights(batch, references[batch])[self.strata[batch]] for batch in sources}
        first_step = [links[batch, references[batch]].sum() for batch in sources]
        self.inflation = np.maximum(resistance * first_step, 1.0) if self.pooled else np.ones(len(sources))
        """(sources,) the factor by which sampling variances grow because the pool's own place is uncertain."""

    def __call__(
        self, sides: list[Conditional], measured: np.ndarray, anchor: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each source and its table. A gene's pool starts as its `anchor`, and takes the batches that `measured` it."""
        pool = sides[0].spread(self.strata[0], self.n_strata)
        if self.pooled or anchor.any():
            pool = Conditional(*np.array(pool))
        for batch in np.unique(anchor[anchor > 0]):
            genes = np.flatnonzero(anchor == batch)
            own = Conditional(*(field[:, genes] for field in sides[batch])).spread(self.strata[batch], self.n_strata)
            for field, values in zip(pool, own, strict=True):
                field[:, genes] = values
        if not self.pooled:
            for batch, prior in self.priors.items():
                target = pool if len(prior) == self.n_strata else pool.take(self.strata[batch])
                yield batch, compare(sides[batch], target, prior, self.settings)
            return
        present = measured & (anchor != np.arange(len(measured))[:, None])

        def align(batch: int, _: np.ndarray) -> np.ndarray:
            alignment = np.empty((present.shape[1], _ALIGNMENT_COLUMNS))
            _align(sides[batch], pool, self.strata[batch], present[batch], alignment)
            return alignment

        def join(batch: int, alignment: np.ndarray) -> None:
            _pour(sides[batch], alignment, 1.0, pool, self.strata[batch], pool, self.strata[batch])

        alignments = link(self.design, align, join)
        for batch, prior in self.priors.items():
            others = Conditional(*np.empty((len(pool), *sides[batch].mean.shape)))
            _pour(sides[batch], alignments[batch], -1.0, pool, self.strata[batch], others, np.arange(len(prior)))
            yield batch, compare(sides[batch], others, prior, self.settings)


@lean_kernel
def _align(part: Conditional, pool: Conditional, rows: np.ndarray, present: np.ndarray, out: np.ndarray) -> None:
    """Match the means and variances of two populations that are reweighted to the same composition."""
    for g in range(len(out)):
        own = other = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        weight = detected_own = detected_other = own_pivot = other_pivot = 0.0
        for k in range(len(rows)):
            if present[g] and part.cells[k, g] > 0 and pool.cells[rows[k], g] > 0:
                if weight == 0:
                    own_pivot, other_pivot = part.mean[k, g], pool.mean[rows[k], g]
                precision = part.cells[k, g] * pool.cells[rows[k], g] / (part.cells[k, g] + pool.cells[rows[k], g])
                weight += precision
                own = _gather(own, part, k, g, precision, own_pivot)
                other = _gather(other, pool, rows[k], g, precision, other_pivot)
                detected_own, detected_other = (
                    detected_own + part.detected[k, g],
                    detected_other + pool.detected[rows[k], g],
                )
        out[g, 0], out[g, 1], out[g, 2], out[g, 3], out[g, 4], out[g, 5] = weight > 0, 1.0, 0.0, 1.0, 0.0, 1.0
        if weight > 0:
            # A scale that rests on few values is pulled towards one, so that it cannot spoil the pool.
            trust = max(1 - 2 / min(detected_own, detected_other), 0.0)
            scale = _spread_ratio(weight, own[0], own[1], weight, other[0], other[1], trust)
            out[g, 1], out[g, 2] = scale, other_pivot + other[0] / weight - scale * (own_pivot + own[0] / weight)
            if own[3] > 0 and other[3] > 0:
                slope = _spread_ratio(own[3], own[4], own[5], other[3], other[4], other[5], trust)
                out[g, 3], out[g, 4] = slope, other[4] / other[3] - slope * own[4] / own[3]
                out[g, 5] = other[3] / other[2] * own[2] / own[3]


@lean_kernel
def _gather(sums: Sums, side: Conditional, k: int, g: int, weight: float, pivot: float) -> Sums:
    step, each = side.mean[k, g] - pivot, weight / side.cells[k, g]
    return (
        sums[0] + weight * step,
        sums[1] + weight * step * step + each * side.residual[k, g],
        sums[2] + each * side.seen[k, g],
        sums[3] + each * side.detected[k, g],
        sums[4] + each * side.total[k, g],
        sums[5] + each * side.squares[k, g],
    )


@lean_kernel
def _spread_ratio(
    n: float, total: float, squares: float, other_n: float, other_total: float, other_squares: float, trust: float
) -> float:
    own, other = _sum(squares, -total * total / n) / n, _sum(other_squares, -(other_total**2) / other_n) / other_n
    return (other / own) ** (trust / 2) if own > 0 and other > 0 else 1.0


@lean_kernel
def _pour(
    part: Conditional,
    alignment: np.ndarray,
    sign: float,
    pool: Conditional,
    rows: np.ndarray,
    out: Conditional,
    out_rows: np.ndarray,
) -> None:
    """Write `rows` of the pool with an aligned batch added or, with a negative sign, taken out again."""
    for k in range(len(rows)):
        i, o = np.uintp(rows[k]), np.uintp(out_rows[k])
        for g in range(len(alignment)):
            weight = sign * alignment[g, 0] * (part.cells[k, g] > 0)
            scale, shift, slope, offset = alignment[g, 1], alignment[g, 2], alignment[g, 3], alignment[g, 4]
            rate, detected, total = weight * alignment[g, 5], part.detected[k, g], part.total[k, g]
            cells, variance = _sum(pool.cells[i, g], weight * part.cells[k, g]), pool.variance[i, g]
            share = weight * part.cells[k, g] / cells if cells > 0 else 0.0
            squares = slope**2 * part.squares[k, g] + offset * (2 * slope * total + offset * detected)
            mean = pool.mean[i, g] + share * (scale * part.mean[k, g] + shift - pool.mean[i, g])
            variance = _sum(variance, share * (scale**2 * part.variance[k, g] - variance))
            residual = _sum(pool.residual[i, g], weight * scale**2 * part.residual[k, g])
            dof, seen = _sum(pool.dof[i, g], weight * part.dof[k, g]), pool.seen[i, g] + weight * part.seen[k, g]
            total = pool.total[i, g] + rate * (slope * total + offset * detected)
            detected, squares = _sum(pool.detected[i, g], rate * detected), pool.squares[i, g] + rate * squares
            out.cells[o, g], out.mean[o, g], out.variance[o, g] = cells, mean, variance
            out.residual[o, g], out.dof[o, g], out.seen[o, g] = residual, dof, seen
            out.detected[o, g], out.total[o, g], out.squares[o, g] = detected, total, squares


@lean_kernel
def _sum(amount: float, change: float) -> float:
    """Add to an amount that cannot be negative; what rounding leaves of a whole subtraction is nothing."""
    return amount + change if amount + change > 1e-12 * amount else 0.0


def _network(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The (batches, batches) conductances between batches, and each source's resistance to the target.

    Batches and strata form a network whose conductances are numbers of cells. The variance of a difference between two
    batches is the resistance between them, of which a comparison with the pool sees only the first step.
    """
    cover = design.cover[:, design.cover.any(axis=0)]
    links = cover / cover.sum(axis=0) @ cover.T
    return links, np.linalg.inv((np.diag(links.sum(axis=1)) - links)[1:, 1:]).diagonal()
