"""Principal components before and after."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import column
from .._design.batches import Batches, as_list
from .._design.strata import is_continuous
from ..metrics._pair import find_pair, subsample
from ..metrics._scores import principal_components
from ._style import AS_TYPED, MISSING, colors_of, dot_size, legend, legend_inches, panels

_DEFAULT_ROWS = 4


def pca(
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
    """Draw the first two principal components before and after a correction, by batch and by confounder.

    Each side has its own components, from its 2,000 most variable genes. Uncorrected data get the first column alone.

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
    keys = [pair.batches.key, *pair.confounders][:_DEFAULT_ROWS] if color is None else as_list(color)
    if not keys:
        raise ValueError("color is empty. Name a column of adata.obs, or leave it out.")
    generator = np.random.default_rng(rng)
    cells = subsample(pair.batches.codes + 1, max_cells, generator)
    order = generator.permutation(len(cells))  # No batch is drawn on top of another.
    columns = [pd.Series(column(adata, "obs", name, "color").array[cells[order]], name=name) for name in keys]
    groups = [
        None if is_continuous(values) and values.name != pair.batches.key else Batches.from_column(values)
        for values in columns
    ]
    sides = {"Before": pair.before} | ({"After": pair.after} if pair.after else {})
    components = [principal_components(side.rows(cells), 2) for side in sides.values()]
    # A component's sign is arbitrary, and a mirrored picture would look like a change.
    components[-1][0][:] *= np.where((components[0][0] * components[-1][0]).sum(axis=0) < 0, -1, 1)

    margin = max(legend_inches(group.labels) if group else 1 for group in groups)
    axes = panels(ax, (len(keys), len(sides)), (3.2 * len(sides) + margin, 2.9 * len(keys)))
    for row, values, group in zip(axes, columns, groups, strict=True):
        missing = values.isna().to_numpy()
        if group is None:
            paint = values.to_numpy(float, na_value=np.nan)[~missing]
        else:
            colors = colors_of(adata, group.key, group.labels)
            paint = colors[group.codes[~missing]]
        for one, title, (points, shares) in zip(row, sides, components, strict=True):
            style = {"s": dot_size(len(cells)), "linewidths": 0, "rasterized": True}
            one.scatter(*points[order][missing].T, color=MISSING, **style)
            dots = one.scatter(*points[order][~missing].T, c=paint, **style)
            one.set(xticks=[], yticks=[], xlabel=f"PC1 ({shares[0]:.0%})", ylabel=f"PC2 ({shares[1]:.0%})")
            one.set_title(title, fontsize=10)
        if group is None:
            row[-1].figure.colorbar(dots, cax=row[-1].inset_axes((1.04, 0, 0.04, 1))).set_label(
                str(values.name), **AS_TYPED
            )
        else:
            labels = [*group.labels, "missing"] if missing.any() else group.labels
            legend(row[-1], group.key, labels, np.vstack([colors, MISSING])[: len(labels)])
    return axes
