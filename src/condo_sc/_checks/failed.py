"""Samples so far from all others that they alone would decide a batch's map."""

import numpy as np
import pandas as pd

from .._stats.genes import top_genes
from .._summary.evidence import Evidence

_FEWEST_GENES, _FEWEST_CELLS = 5, 3
# A batch is searched if its mean squared distance from its centre is this many times that of its typical cell.
_SUSPICIOUS = 1.5
_SEARCHED_VALUES, _FEWEST_SEARCHED_GENES = 2**22, 32
# In squared distance, failed samples lie this many times further out than any other. More than a few could be a kind
# of cell that has no label, so they need the wider gap.
_GAP, _WIDE_GAP, _FEW = 5, 100, 3
# They must also add this share to the batch's variance; if not, they do no harm.
_HARMFUL = 0.25


def find_failed(evidence: Evidence) -> np.ndarray:
    """The positions of such cells. Only a batch whose moments point to them is read again."""
    design, n_genes = evidence.design, len(evidence.columns)
    batches = _suspicious(evidence) if n_genes >= _FEWEST_GENES else np.empty(0, int)
    cells = np.flatnonzero(np.isin(design.cell_batch, batches) & (design.cell_stratum >= 0))
    if not len(cells):
        return cells
    if np.isin(cells, evidence.cells).all():
        genes, values = np.arange(n_genes), evidence.rows[np.searchsorted(evidence.cells, cells)]
    else:
        n_searched = max(_SEARCHED_VALUES // len(cells), _FEWEST_SEARCHED_GENES)
        genes = top_genes(evidence.variance[batches].max(axis=0), n_searched)
        values = evidence.matrix.rows(cells, evidence.columns[genes])
    failed = []
    for batch in batches:
        own = design.cell_batch[cells] == batch
        distance = _mean_square(values[own] - pd.DataFrame(values[own]).median().to_numpy())
        apart, level = _set_apart(distance, len(genes)), design.strata.level[design.cell_stratum[cells[own]]]
        # A sample that is the batch's only one of its kind may be as unusual as that kind is in the other batches.
        for kind in np.setdiff1d(level[apart], level[~apart]):
            apart &= (level != kind) | (distance > _GAP**2 * _usual_distance(evidence, batch, kind, genes))
        failed.append(cells[own][apart])
    return np.sort(np.concatenate(failed))


def _suspicious(evidence: Evidence) -> np.ndarray:
    batch = evidence.design.cell_batch[evidence.cells]
    distance = pd.Series(_mean_square(evidence.rows - evidence.mean[batch]))
    typical = np.full(len(evidence.summaries), distance.median())
    own = distance.groupby(batch).agg(["median", "size"])
    own = own[own["size"] >= _FEWEST_CELLS]
    typical[own.index] = own["median"]
    actual = np.einsum("bg,bg->b", evidence.variance, evidence.n_values) / np.maximum(evidence.n_values.sum(axis=1), 1)
    return np.flatnonzero((actual > _SUSPICIOUS * typical) & (evidence.design.sizes.sum(axis=1) >= _FEWEST_CELLS))


def _mean_square(residuals: np.ndarray) -> np.ndarray:
    known = ~np.isnan(residuals)
    return np.square(residuals).sum(axis=1, where=known) / np.maximum(known.sum(axis=1), 1)


def _set_apart(distance: np.ndarray, n_genes: int) -> np.ndarray:
    """Mask of the furthest cells, a quarter at most, if a wide gap parts them from the rest."""
    ordered = np.sort(distance)[::-1]
    count = np.arange(1, max(len(ordered) // 4, 1) + 1)
    # With few genes, distances vary more by chance.
    gap = np.where(count <= _FEW, _GAP, _WIDE_GAP) * (1 + 20 / n_genes)
    rest = np.cumsum(ordered[::-1])[::-1][count]
    found = (ordered[count - 1] > gap * ordered[count]) & (np.cumsum(ordered)[count - 1] > _HARMFUL * rest) & (rest > 0)
    return distance >= ordered[count[found] - 1].min(initial=np.inf)


def _usual_distance(evidence: Evidence, batch: int, kind: int, genes: np.ndarray) -> float:
    """How far that level lies from the rest of another batch, at most; infinite if no other batch can tell."""
    distances = []
    for other in np.delete(np.arange(len(evidence.summaries)), batch).tolist():
        levels, n_values, table = evidence.by_level(other, genes)
        if kind in levels and len(levels) > 1:
            means = table.nonzero * table.mean / np.where(n_values > 0, n_values, np.nan)
            distances.append(_mean_square(means - means[levels == kind]).max())
    return max(distances, default=np.inf)
