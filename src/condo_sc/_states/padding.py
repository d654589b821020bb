"""Telling the zeros with which an outer join pads a batch from the markers of types that the batch lacks."""

import numpy as np

from .._stats.pca import leading_axes
from .._stats.sample import members
from .clusters import cluster_cells

# A gene is due in a batch if every kind of cell detects it in this share, and chance would hardly ever hide it.
_COMMON, _CHANCE = 0.1, 1e-4
# A batch that lacks more than this share of the genes due was padded.
_PADDED = 0.05
# Leaving a gene out costs every cell a little, so it is kept if no more than this share of them was padded.
_SPARED = 0.03
# Without labels, the kinds are so many clusters. One says nothing of a gene with fewer cells to judge by.
_KINDS, _FEWEST_CELLS = 12, 10


def padded_shares(found: np.ndarray, n_cells: np.ndarray, usual: np.ndarray, least: np.ndarray) -> np.ndarray:
    """(batches,) the share of genes that each was padded in.

    `found` has their (batches, genes) rates of detection, `usual` those of all cells, and `least` the lowest of a kind.
    """
    # A shallower batch detects all genes less often.
    rate = least * np.minimum(found.sum(axis=1) / np.maximum((found > 0) @ usual, 1e-12), 1)[:, None]
    due = (rate > _COMMON) & (n_cells * np.log1p(-rate) < np.log(_CHANCE))
    share = (due & (found == 0)).sum(axis=1) / np.maximum(due.sum(axis=1), 1)
    return share * (share > _PADDED)


def unpadded_genes(detected: np.ndarray, residuals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(genes,) false for those to leave out. The (cells, genes) arrays have `counts` cells of each in turn."""
    batch = np.repeat(np.arange(len(counts)), counts)
    found = np.array([detected[cells].mean(axis=0) for cells in members(batch).values()])
    has = found > 0
    usual = counts @ found / (counts @ has + 0.5)
    # Most often no batch misses the genes that are common on the whole, and then no clusters are needed.
    if not (residuals.any() and padded_shares(found, counts[:, None], usual, usual).any()):
        return np.ones(len(usual), bool)
    points = residuals @ leading_axes(residuals, _KINDS, usual).astype(residuals.dtype)
    least = usual.copy()
    for cells in members(cluster_cells(points / points.std(), _KINDS)).values():
        judges = np.bincount(batch[cells], minlength=len(counts)) @ has
        rate = detected[cells].sum(axis=0) / (judges + 0.5)
        least = np.where(judges >= _FEWEST_CELLS, np.minimum(least, rate), least)
    # Bayes' rule for each gene, since a small batch misses many by chance.
    share = padded_shares(found, counts[:, None], usual, least)[:, None]
    padded = ~has & (share > (1 - share) * (1 - usual) ** counts[:, None])
    return counts @ padded <= _SPARED * counts.sum()
