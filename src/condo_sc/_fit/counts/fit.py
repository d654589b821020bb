"""The factor by which a batch changes each gene's share of the reads.

A count has the mean ``library size * share``. The share depends on the confounders as the conditional model says, and
a source's is the reference's over a factor that all strata have in common. Only the noise of counting is shrunk away:
what the samples of a batch happen to share is removed with its effect, as a linear model would remove it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._maps.base import Status
from ..._maps.counts import Counts, not_counts
from ..._matrix.memory import InMemory
from ..._matrix.operation import Assignment, Form, Operation
from ..._models.conditional import observe
from ..._stats.shrink import shrink_lightly
from ..._stats.trend import Estimate
from ..._utils.messages import listing, option
from ..linking import link
from ..study import Study


class _Shares(NamedTuple):
    """A batch or a pool, at every stratum of the design."""

    share: np.ndarray
    """(strata, genes) of the reads."""
    cells: np.ndarray
    """(strata, 1) zero where there is no estimate."""
    reads: np.ndarray
    """(strata, 1) of those cells together."""


class _LibrarySize(Operation):
    def result(self, given: Form) -> Form:
        return Form(1, np.dtype(float), sparse=False)

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        return np.asarray(block.values.sum(axis=1, dtype=float)).reshape(-1, 1)


def fit_counts(study: Study) -> Counts:
    design, seen = study.design, study.summaries[0].moments
    if seen.negative or seen.fractional or seen.n_missing:
        raise not_counts()
    if study.requested.keep_zeros is False or study.requested.nonnegative is False:
        raise ValueError(
            f"Counts keep their zeros and are never negative. Leave out {option('keep_zeros')} and "
            f"{option('nonnegative')}."
        )
    library = study.matrix.collect(_LibrarySize(), Assignment(design.cell_batch))[:, 0]
    sides = _shares(study, library)
    pool = sides[0]

    def solve(batch: int, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, variance = _log_factor(sides[batch], pool, design.weights(batch, reference))
        variance[~(study.summaries[batch].present & pool.share.any(axis=0))] = np.inf
        value = shrink_lightly(Estimate(value, variance)) if study.options.shrink else value
        return np.exp(np.where(np.isfinite(variance), value, 0)), np.isfinite(variance)

    def join(batch: int, solution: tuple[np.ndarray, np.ndarray]) -> None:
        nonlocal pool
        own = sides[batch]
        weight = own.cells / np.maximum(own.cells + pool.cells, 1e-300) * solution[1]
        share = pool.share + weight * (solution[0] * own.share - pool.share)
        pool = _Shares(share, pool.cells + own.cells, pool.reads + own.reads)

    solutions = link(design, solve, join)
    scale, known = map(np.array, zip(*(solutions[batch] for batch in sorted(solutions)), strict=True))
    present = np.array([one.present for one in study.summaries])
    left = np.where(present[0] & present[1:], Status.UNOBSERVED, Status.ABSENT)
    return Counts(scale, np.where(known, Status.CORRECTED, left).astype(np.int8), by_name=True)


def _shares(study: Study, library: np.ndarray) -> list[_Shares]:
    design, sides = study.design, []
    for batch, model in enumerate(study.options.family.build(design)):
        summary, own = study.summaries[batch], (design.cell_batch == batch) & (design.cell_stratum >= 0)
        reads = np.bincount(design.cell_stratum[own], library[own], len(design.strata))[design.sizes[batch] > 0]
        if not reads.any():
            raise ValueError(f"Batch {listing(design.batches[batch : batch + 1])} has no counts. Remove it.")
        depth = np.maximum(reads / summary.sizes, 1)[:, None]
        moments = replace(summary.moments, mean=summary.moments.mean / depth, m2=summary.moments.m2 / depth**2)
        fitted = model(observe(replace(summary, moments=moments)))
        share, cells = np.zeros((len(design.strata), len(study.columns))), np.zeros((len(design.strata), 1))
        share[model.strata], cells[model.strata, 0] = np.maximum(fitted.mean, 0), fitted.cells.max(axis=1)
        typical = np.full_like(cells, reads.sum() / summary.sizes.sum())
        typical[design.sizes[batch] > 0] = depth
        sides.append(_Shares(share, cells, cells * typical))
    return sides


def _log_factor(source: _Shares, target: _Shares, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log ratio of the two sides' shares under the prior, and the variance that counting gives it.

    Shares are added before their ratio is taken, so a marker is matched where it is expressed, not where it leaks.
    """
    shared = (prior > 0) & (source.cells[:, 0] > 0) & (target.cells[:, 0] > 0)
    s, t = (_Shares(*(part[shared] for part in side)) for side in (source, target))
    share, weight = (s.share * s.reads + t.share * t.reads) / (s.reads + t.reads), prior[shared, None]
    noise = share * (1 / s.reads + 1 / t.reads)
    precision = (weight * share).sum(axis=0) ** 2 / np.maximum((weight**2 * noise).sum(axis=0), 1e-300)
    above, below = (weight * t.share).sum(axis=0), (weight * s.share).sum(axis=0)
    # As though each side had 2 * precision counts, with half a count added, so that none gives a finite ratio.
    half = (above + below) / np.maximum(8 * precision, 1e-300) + 1e-300
    return np.log((above + half) / (below + half)), np.where(precision > 0, 1 / np.maximum(precision, 1e-300), np.inf)
