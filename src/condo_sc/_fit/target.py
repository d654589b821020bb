"""Which batch makes the best target: one that has the others' kinds of cell, and that they can reach."""

import numpy as np

from .._stats.genes import top_genes
from .._summary.evidence import Evidence
from .._utils.messages import option, warn

_MOST_ENTRIES, _MOST_GENES, _FEWEST_GENES = 2**19, 2000, 200
# A gap matters once it shows in the mean of a neighbourhood of this many cells.
_NEIGHBOURHOOD = 20
# Gains in merit. The labels' choice stands unless another is clearly better; the user's is questioned if much worse.
_CLEARLY_BETTER, _MUCH_BETTER = 0.05, 0.36


def out_of_reach(evidence: Evidence) -> np.ndarray:
    """(batches,) the share of the gap to each batch that stays if the others keep their zeros.

    A map can lower a detected value as far as zero, whereas a lifted zero is a guess. So what counts of a gene's gap is
    the target's excess in detection, times its detected values. The rest of the batches are pooled, level by level.
    """
    design, n_batches = evidence.design, len(evidence.summaries)
    n_genes = int(np.clip(_MOST_ENTRIES // np.count_nonzero(design.sizes), _FEWEST_GENES, _MOST_GENES))
    genes = top_genes(evidence.variance.sum(axis=0), n_genes)
    sides, pooled = [], np.zeros((4, design.strata.level.max() + 1, len(genes)))
    for batch in range(n_batches):
        levels, n_values, table = evidence.by_level(batch, genes)
        total = table.nonzero * table.mean
        sides.append((levels, np.array([n_values, table.nonzero, total, table.m2 + total * table.mean])))
        pooled[:, levels] += sides[-1][1]
    shares = np.zeros(n_batches)
    for batch, (levels, own) in enumerate(sides):
        both, rest = pooled[:, levels], pooled[:, levels] - own
        n_own, n_rest, n_both = (np.maximum(side[0], 1) for side in (own, rest, both))
        weight, noise = own[0] * rest[0] / n_both, 1 / n_own + 1 / n_rest
        rate, height = both[1] / n_both, both[2] / np.maximum(both[1], 1)
        variance = np.maximum(both[3] / n_both - (both[2] / n_both) ** 2, 0)
        excess = np.maximum(own[1] / n_own - rest[1] / n_rest, 0)
        # Chance alone gives an excess half of the time.
        stays = np.sum(weight * height**2 * (excess**2 - rate * (1 - rate) * noise / 2))
        gap = np.sum(weight * ((own[2] / n_own - rest[2] / n_rest) ** 2 - variance * noise))
        whole = max(gap, stays, 0) + np.sum(weight * variance * (1 / _NEIGHBOURHOOD + noise))
        shares[batch] = max(stays, 0) / whole if whole > 0 else 0
    return shares


def best_target(evidence: Evidence, n_candidates: int) -> int:
    """The best of the design's first few batches, by the cells that find their kind times the gap that closes."""
    merit = (evidence.design.coverage * (1 - out_of_reach(evidence)))[:n_candidates]
    best = evidence.design.first_of(np.flatnonzero(merit >= merit.max() - 1e-9))
    return best if merit[best] > merit[0] + _CLEARLY_BETTER else 0


def question_target(evidence: Evidence) -> None:
    """Warn if the design's target is much harder to reach than another batch that would serve."""
    design, stays = evidence.design, out_of_reach(evidence)
    merit = design.coverage * (1 - stays)
    best = design.first_of(np.flatnonzero(merit >= merit.max() - 1e-9))
    if min(merit[best] - merit[0], stays[0] - stays[best]) > _MUCH_BETTER:
        warn(
            f"The target {design.batches[0]!r} detects genes that the other batches lack. Their zeros cannot all "
            f"be lifted, so the batches will mix less than with {option('target', design.batches[best])}. If the "
            f"choice is free, use that. If not, {option('transform_type', 'local')} lifts zeros type by type."
        )
