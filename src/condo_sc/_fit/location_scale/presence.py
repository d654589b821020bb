"""Which batches measured each gene, and which of them the others are mapped onto."""

import numpy as np

from ..._stats.shrink import pooled_share
from ..._stats.trend import Trend
from ..._summary.summary import Summary

# A gene was not measured if chance would leave it without a single detection less often than this.
_CHANCE = 0.01


def measured_genes(summaries: list[Summary], together: bool) -> np.ndarray:
    """(batches, genes) whether the cells in the fit tell of a gene.

    Nothing but zeros can mean that a batch lacks the gene, as after an outer join, or that it has few or shallow cells.
    If the genes are read `together`, the batch's detection of others like it tells which.
    """
    detected = np.array([one.moments.nonzero.sum(axis=0) for one in summaries])
    measured = detected > 0
    if not together or measured.all():
        return measured
    seen = np.array([one.sizes.sum() - one.moments.missing.sum(axis=0) for one in summaries])
    rates = detected / np.maximum(seen, 1)
    trend, anywhere = Trend.by_rank(rates.max(axis=0)), measured.any(axis=0)
    for rate, n_cells, has in zip(rates, seen, measured, strict=True):
        if pooled_share(has.sum()):
            usual = trend.mean(rate, has.astype(float)).value
            # Genes vary widely about the usual rate, which makes no detection far likelier than a Poisson count would.
            has |= anywhere & (n_cells > 0) & (1 - usual > _CHANCE * (1 + n_cells * usual))
    return measured


def anchors(summaries: list[Summary], measured: np.ndarray) -> np.ndarray:
    """(genes,) the batch that stays as it is: the target or, for a gene that it lacks, the largest that has it."""
    if measured[0].all():
        return np.zeros(measured.shape[1], np.intp)
    # The values settle a tie, since the batches' names and order must not.
    size = [(-one.sizes.sum(), float(one.moments.mean.sum())) for one in summaries]
    order = np.array([0, *sorted(range(1, len(summaries)), key=size.__getitem__)])
    return order[measured[order].argmax(axis=0)]
