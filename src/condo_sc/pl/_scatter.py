"""Cells as dots, with a column of panels for each side and a row for each colouring."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._anndata.columns import batch_columns, column
from .._design.labels import Labels, as_list
from .._design.strata import is_continuous
from .._stats.sample import subsample
from ..metrics._pair import Pair
from ._style import AS_TYPED, MISSING, colors_of, dot_size, legend, legend_inches, panels

_DEFAULT_ROWS = 4


class View(NamedTuple):
    points: np.ndarray
    """(cells, 2)."""
    axes: tuple[str, str]
    note: str = ""


def drawn_cells(pair: Pair, max_cells: int | None, rng: int | np.random.Generator | None) -> np.ndarray:
    return subsample(pair.batches.codes + 1, max_cells, np.random.default_rng(rng))


def colourings(pair: Pair, color: str | Sequence[str] | None, cells: np.ndarray) -> list[pd.Series]:
    batches = batch_columns(pair.adata, pair.batches.key)
    technical = pair.correction.remove if pair.correction and not pair.batches.key else batches
    keys = [*technical, *pair.confounders][:_DEFAULT_ROWS] if color is None else as_list(color)
    if not keys:
        raise ValueError("color is empty. Name a column of adata.obs, or leave it out.")
    return [pd.Series(column(pair.adata, "obs", name, "color").array[cells], name=name) for name in keys]


def draw(pair: Pair, views: list[View], columns: list[pd.Series], ax: Any) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(columns[0]))  # No batch is drawn on top of another.
    columns = [values.iloc[order] for values in columns]
    groups = [
        None if is_continuous(values) and values.name != pair.batches.key else Labels.from_column(values)
        for values in columns
    ]
    margin = max(legend_inches(group.labels) if group else 1 for group in groups)
    axes = panels(ax, (len(columns), len(views)), (3.2 * len(views) + margin, 2.9 * len(columns)))
    for row, values, group in zip(axes, columns, groups, strict=True):
        missing = values.isna().to_numpy()
        if group is None:
            paint = values.to_numpy(float, na_value=np.nan)[~missing]
        else:
            colors = colors_of(pair.adata, group.key, group.labels)
            paint = colors[group.codes[~missing]]
        for one, title, view in zip(row, ("Before", "After"), views, strict=False):
            style = {"s": dot_size(len(order)), "linewidths": 0, "rasterized": True}
            one.scatter(*view.points[order][missing].T, color=MISSING, **style)
            dots = one.scatter(*view.points[order][~missing].T, c=paint, **style)
            one.set(xticks=[], yticks=[])
            one.set_xlabel(view.axes[0], **AS_TYPED)
            one.set_ylabel(view.axes[1], **AS_TYPED)
            one.set_title(title + view.note, fontsize=10, **AS_TYPED)
        if group is None:
            bar = row[-1].figure.colorbar(dots, cax=row[-1].inset_axes((1.04, 0, 0.04, 1)))
            bar.set_label(str(values.name), **AS_TYPED)
        else:
            labels = [*group.labels, "missing"] if missing.any() else group.labels
            legend(row[-1], group.key, labels, np.vstack([colors, MISSING])[: len(labels)])
    return axes
