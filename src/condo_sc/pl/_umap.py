"""A UMAP before and after."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from scipy.linalg import orthogonal_procrustes

from ..metrics._pair import find_pair
from ..metrics._sample import Sample
from ..metrics._scores import principal_components
from ._scatter import View, colourings, draw, drawn_cells

_COMPONENTS, _NEIGHBORS, _FEWEST_CELLS = 30, 15, 20


def umap(
    adata: AnnData,
    batch_key: str | None = None,
    confounder_keys: str | Sequence[str] | None = None,
    *,
    before: Any = None,
    after: Any = None,
    key: str | None = None,
    color: str | Sequence[str] | None = None,
    max_cells: int | None = 4000,
    rng: int | np.random.Generator | None = 0,
    ax: Any = None,
) -> np.ndarray:
    """Draw a UMAP before and after a correction, by batch and by confounder.

    Each side gets its own layout of a sample of the cells, from 30 principal components of its 2,000 most variable
    genes, or from an embedding as it is. Nothing is written. The first call waits for umap-learn to compile.

    Parameters
    ----------
    adata, batch_key, confounder_keys, before, after, key
        As for :func:`condo_sc.metrics.evaluate`; the recorded correction supplies them all.
    color
        The ``obs`` columns to colour by, a row of panels for each; by default the batch and up to three confounders.
        Missing values are grey.
    max_cells, rng
        Draw a random sample of this size, in which the largest batches are thinned first.
    ax
        Axes to draw in, one for each panel; by default a new figure.

    Returns
    -------
    ndarray of Axes
        Colourings by before and after.
    """
    pair = find_pair(adata, batch_key, confounder_keys, before, after, key)
    cells = drawn_cells(pair, max_cells, rng)
    columns = colourings(pair, color, cells)
    return draw(pair, views(pair.samples(cells), rng), columns, ax)


def views(samples: list[Sample], rng: int | np.random.Generator | None) -> list[View]:
    if len(samples[0]) < _FEWEST_CELLS:
        raise ValueError(f"A UMAP of {len(samples[0])} samples would mislead. Use cs.pl.pca below {_FEWEST_CELLS}.")
    import scanpy as sc

    seed, layouts = int(np.random.default_rng(rng).integers(2**31)), []
    for sample in samples:
        points = principal_components(sample, max(sample.width, 2) if sample.embedding else _COMPONENTS)[0]
        cells = AnnData(points.astype(np.float32))
        sc.pp.neighbors(cells, _NEIGHBORS, n_pcs=0, transformer="sklearn")
        # Starting from the leading components keeps islands in their places from one side to the other.
        sc.tl.umap(cells, init_pos=points[:, :2], random_state=seed)
        layout = np.array(next(iter(cells.obsm.values())), float)
        layouts.append(layout - layout.mean(axis=0))
    # A layout's orientation is arbitrary, and a turned picture would look like a change.
    layouts[-1] = layouts[-1] @ orthogonal_procrustes(layouts[-1], layouts[0])[0]
    return [View(layout, ("UMAP1", "UMAP2")) for layout in layouts]
