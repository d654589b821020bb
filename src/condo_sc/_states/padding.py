"""Telling the zeros with which an outer join pads a batch from the markers of types that the batch lacks."""

from typing import NamedTuple

import numpy as np

from .._stats.pca import leading_axes
from .._stats.sample import members
from .clusters import cluster_cells

# A gene is due in a batch if every kind of cell detects it in this share, and chance would hardly ever hide it.
_COMMON, _CHANCE = 0.1, 1e-4
# A batch that lacks more than this share of the genes due was padded.
_PADDED = 0.05
# Leaving genes out costs all cells. It may take this multiple of the padded cells' share from the variance.
_WORTH = 5.0
# Past this share of the variance, types are told apart less well.
_MOST_LOST = 0.6
# A smaller batch of one odd type, such as platelets, misses common genes too.
_SMALLEST_BATCH = 50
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


class Padding(NamedTuple):
    kept: np.ndarray
    """(genes,) those to embed."""
    batches: np.ndarray
    """(batches,) which were padded."""
    narrow: np.ndarray
    """(batches,) which measured so few genes that it harms the others to be cut down to those."""
    cut: bool
    """Whether they were, all the same."""


def find_padding(detected: np.ndarray, residuals: np.ndarray, means: np.ndarray, counts: np.ndarray) -> Padding:
    """The (cells, genes) arrays have `counts` cells of each batch in turn, and `means` is (batches, genes)."""
    padded = _padded_genes(detected, residuals, means, counts)
    kept, narrow = np.ones(padded.shape[1], bool), np.zeros(len(counts), bool)
    if padded.any():
        variance = np.einsum("ij,ij->j", residuals, residuals) / np.maximum(counts @ ~padded, 1)
        allowed = min(_WORTH * counts @ padded.any(axis=1) / counts.sum(), _MOST_LOST) * variance.sum()
        for batch in np.argsort(padded @ variance, kind="stable"):
            fewer = kept & ~padded[batch]
            narrow[batch] = variance[~fewer].sum() > allowed
            kept = kept if narrow[batch] else fewer
    # With next to no gene in common, there would be nothing to embed.
    common = ~padded.any(axis=0)
    cut = _WORTH * counts @ narrow >= counts.sum() and residuals[:, common].any(axis=0).sum() > _KINDS
    return Padding(common if cut else kept, padded.any(axis=1), narrow, bool(cut))


def _padded_genes(detected: np.ndarray, residuals: np.ndarray, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(batches, genes)."""
    batch = np.repeat(np.arange(len(counts)), counts)
    found = np.array([detected[cells].mean(axis=0) for cells in members(batch).values()])
    has = found > 0
    usual = counts @ found / (counts @ has + 0.5)
    # Most often no batch misses the genes that are common on the whole, and then no clusters are needed.
    missed = padded_shares(found, counts[:, None], usual, usual) * (counts >= _SMALLEST_BATCH)
    if not (missed.any() and residuals.any()):
        return np.zeros_like(has)
    # The batches are not centred, since one may be of a single kind.
    values = residuals + (means - counts @ means / counts.sum()).astype(residuals.dtype)[batch]
    points, least = values @ leading_axes(values, _KINDS, usual).astype(values.dtype), usual.copy()
    for cells in members(cluster_cells(points / points.std(), _KINDS)).values():
        judges = np.bincount(batch[cells], minlength=len(counts)) @ has
        rate = detected[cells].sum(axis=0) / (judges + 0.5)
        least = np.where(judges >= _FEWEST_CELLS, np.minimum(least, rate), least)
    share = padded_shares(found, counts[:, None], usual, least)
    # Padding takes markers no more often than other genes. If it explains under half of those missed, types do.
    share = np.where((missed > 0) & (2 * share > missed), share, 0)[:, None]
    # Bayes' rule for each gene, since a small batch misses many by chance.
    return ~has & (share > (1 - share) * (1 - usual) ** counts[:, None])
