"""Many batches: each source is compared with all the others, once those have been put on the target's scale."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from ..._design.design import Design
from ..._matrix.threads import kernel, subroutine
from ..._models.base import Model
from ..._models.conditional import Conditional
from ..linking import link
from .compare import compare
from .sums import Settings

# Unless the pool brings some source's variance below this share, all are compared with the target alone. That is
# faster, and safer when batch effects differ between types.
_WORTH_POOLING = 0.75
# With this many strata times genes in all sources, NumPy takes about half a second over their comparisons.
_WORTH_COMPILING = 2**22


class Linker:
    """Plans the comparisons once; a call makes them for a block of genes."""

    def __init__(self, design: Design, models: list[Model], settings: Settings, n_genes: int) -> None:
        self.n_strata = len(design.strata)
        self.strata = [model.strata for model in models]
        self.settings = settings
        self.design = design
        self.compiled = sum(map(len, self.strata[1:])) * n_genes > _WORTH_COMPILING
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
        self, side: Callable[[int], Conditional], measured: np.ndarray, anchor: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each source and its table. A gene's pool starts as its `anchor`, and takes the batches that `measured` it."""
        side = cache(side) if self.pooled else side  # Otherwise each is read once, and its memory serves the next.
        pool = side(0).spread(self.strata[0], self.n_strata)
        if self.pooled or anchor.any():
            pool = Conditional(*np.array(pool))
        for batch in np.unique(anchor[anchor > 0]):
            genes = np.flatnonzero(anchor == batch)
            own = Conditional(*(field[:, genes] for field in side(batch))).spread(self.strata[batch], self.n_strata)
            for field, values in zip(pool, own, strict=True):
                field[:, genes] = values
        if not self.pooled:
            for batch, prior in self.priors.items():
                target = pool if len(prior) == self.n_strata else pool.take(self.strata[batch])
                yield batch, compare(side(batch), target, prior, self.settings, self.compiled)
            return
        present = measured & (anchor != np.arange(len(measured))[:, None])

        def align(batch: int, _: np.ndarray) -> np.ndarray:
            return _align(side(batch), pool, self.strata[batch], present[batch])

        def join(batch: int, alignment: np.ndarray) -> None:
            _pour(side(batch), alignment, 1.0, pool, self.strata[batch], pool, self.strata[batch])

        alignments = link(self.design, align, join)
        for batch, prior in self.priors.items():
            others = Conditional(*np.empty((len(pool), len(prior), len(anchor))))
            _pour(side(batch), alignments[batch], -1.0, pool, self.strata[batch], others, np.arange(len(prior)))
            yield batch, compare(side(batch), others, prior, self.settings, self.compiled)


def _align(part: Conditional, pool: Conditional, rows: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Match the means and variances of two populations that are reweighted to the same composition."""
    own, other, in_order = np.empty((7, len(present))), np.empty((7, len(present))), np.arange(len(rows))
    _gather(part, in_order, pool.cells, rows, own)
    _gather(pool, rows, part.cells, in_order, other)
    # A scale that rests on few values is pulled towards one, so that it cannot spoil the pool.
    trust = 1 - 2 / np.maximum(np.minimum(own[6], other[6]), 2)
    varies = (own[2:4] > 0) & (other[2:4] > 0)
    scales = np.divide(other[2:4], own[2:4], out=np.ones(varies.shape), where=varies) ** (trust / 2)
    both, shifts = (own[4] > 0) & (other[4] > 0), other[:2] - scales * own[:2]
    rate = np.divide(other[4], own[4], out=np.ones(len(both)), where=both)
    return np.array([present & (own[5] > 0), scales[0], shifts[0], scales[1], shifts[1] * both, rate])


@kernel
def _gather(side: Conditional, rows: np.ndarray, cells: np.ndarray, their_rows: np.ndarray, out: np.ndarray) -> None:
    """The means of all values and of the non-zero ones, their variances, the rate, the weight and the detections."""
    for g in range(out.shape[1]):
        weight = pivot = mean = variance = seen = detected = total = squares = number = 0.0
        for i in range(len(rows)):
            k = np.uintp(rows[i])
            n, other = side.cells[k, g], cells[np.uintp(their_rows[i]), g]
            if n > 0 and other > 0:
                pivot = pivot if weight > 0 else side.mean[k, g]
                each, step = other / (n + other), side.mean[k, g] - pivot
                weight, mean = weight + each * n, mean + each * n * step
                variance += each * (n * step * step + side.residual[k, g])
                seen, detected = seen + each * side.seen[k, g], detected + each * side.detected[k, g]
                total, squares = total + each * side.total[k, g], squares + each * side.squares[k, g]
                number += side.detected[k, g]
        per_cell, per_detected = 1 / (weight + 1e-300), 1 / (detected + 1e-300)
        mean, height = mean * per_cell, total * per_detected
        out[0, g], out[1, g] = pivot + mean, height
        out[2, g], out[3, g] = _sum(variance * per_cell, -mean * mean), _sum(squares * per_detected, -height * height)
        out[4, g], out[5, g], out[6, g] = detected / (seen + 1e-300), weight, number


@kernel
def _pour(
    part: Conditional,
    alignment: np.ndarray,
    sign: float,
    pool: Conditional,
    rows: np.ndarray,
    out: Conditional,
    out_rows: np.ndarray,
) -> None:
    """Write `rows` of the pool with an aligned batch added or, with a negative sign, taken out again.

    The rows of `alignment` are whether it can be used, the scale and shift of all values, those of the non-zero values,
    and the ratio of detection rates.
    """
    for k in range(len(rows)):
        i, o = np.uintp(rows[k]), np.uintp(out_rows[k])
        for g in range(alignment.shape[1]):
            weight = sign * alignment[0, g] * (part.cells[k, g] > 0)
            scale, shift, slope, offset = alignment[1, g], alignment[2, g], alignment[3, g], alignment[4, g]
            rate, detected, total = weight * alignment[5, g], part.detected[k, g], part.total[k, g]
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


@subroutine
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
