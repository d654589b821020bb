"""The design: where the batches have cells, and where they can be compared."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from .._correction.correction import Correction
from .._design.design import Design
from .._fit.options import Options
from ..metrics._overlap import tabulate
from ._style import AS_TYPED, check_levels, colors_of, label_ticks, panels, text_inches

_HISTOGRAM_BINS = 40
_NUMBERED_LEVELS, _MAX_LEVELS = 40, 2000


def overlap(
    adata: AnnData | Correction,
    batch_key: str | None = None,
    confounder_keys: str | Sequence[str] | None = None,
    source: Any = None,
    target: Any = None,
    *,
    key: str | None = None,
    fit_on: Any = None,
    model: str = "auto",
    prior: str = "product",
    kernel: Callable[..., Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Show where the batches overlap, with a row for each. A batch that cannot be corrected is named in red.

    Levels are drawn as a table of cell counts, shaded by their weight in the correction. One continuous confounder
    gives a histogram for each batch, pale where no other batch can be compared with it.

    Parameters
    ----------
    adata, batch_key, confounder_keys, source, target, key, fit_on, model, prior, kernel
        As for :func:`condo_sc.metrics.overlap`. A record is always drawn as a table.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    Axes
    """
    options = Options(model=model, prior=prior, kernel=kernel)
    table, design = tabulate(adata, batch_key, confounder_keys, source, target, key, fit_on, options)
    roles = table.groupby("batch", sort=False)["role"].first()
    names = [str(batch) if role == "source" else f"{batch} ({role})" for batch, role in roles.items()]
    height = min(0.3 * len(names) + 0.9, 0.17 * len(names) + 2.2, 14)
    if design is not None and design.confounders.shape[1] == len(design.strata.continuous) == 1:
        height += 0.8
        ax = panels(ax, (1, 1), (5.5 + text_inches(names), height + 0.5)).item()
        _histograms(ax, design, roles, colors_of(adata, str(batch_key), list(roles.index)))  # type: ignore[arg-type]
    else:
        check_levels(table["level"].nunique(), _MAX_LEVELS)
        levels = _in_order(table)
        width = float(np.clip(0.5 * len(levels), 2.5, 14))
        ax = panels(ax, (1, 1), (width + 1.6 + text_inches(names), height + 0.5 + 0.8 * text_inches(levels))).item()
        _table(ax, table, list(roles.index), levels, width)
        ax.set_xlabel(", ".join(map(str, [] if design is None else design.confounders)), **AS_TYPED)
    label_ticks(ax.yaxis, names, height)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_ylabel(batch_key or "", **AS_TYPED)
    for place, text in zip(ax.get_yticks(), ax.get_yticklabels(), strict=True):
        if roles.iloc[int(place)] == "unlinked":
            text.set_color("firebrick")
    return ax


def _in_order(table: pd.DataFrame) -> list[str]:
    """All the levels, in the order in which each batch lists its own."""
    levels: list[str] = []
    for _, own in table.groupby("batch", sort=False)["level"]:
        place = len(levels)
        for level in reversed(own.tolist()):
            if level in levels:
                place = levels.index(level)
            else:
                levels.insert(place, level)
    return levels


def _table(ax: Axes, table: pd.DataFrame, batches: list[str], levels: list[str], width: float) -> None:
    totals = table.groupby(["batch", "level"])[["n_cells", "weight"]].sum()
    counts, weights = (totals[name].unstack().reindex(index=batches, columns=levels).to_numpy(float) for name in totals)
    norm = Normalize(0, np.nanmax(weights) or 1)
    shown = np.where((counts > 0) | (weights > 0), weights, np.nan)
    ax.imshow(np.where(shown == 0, 0.15, np.nan), cmap="Greys", vmin=0, vmax=1, aspect="auto", interpolation="none")
    image = ax.imshow(np.where(shown > 0, shown, np.nan), cmap="YlGnBu", norm=norm, aspect="auto", interpolation="none")
    ax.figure.colorbar(image, ax=ax, label="weight\n(grey: none)", aspect=max(len(batches), 12))
    if len(levels) <= _NUMBERED_LEVELS and len(batches) <= 2 * _NUMBERED_LEVELS:
        for row, place in np.argwhere(counts > 0):
            n, color = counts[row, place], "white" if norm(weights[row, place]) > 0.55 else "black"
            text = f"{n:.0f}" if n < 10_000 else f"{n / 1000:.0f}k"
            ax.text(place, row, text, ha="center", va="center", fontsize=8, color=color)
    label_ticks(ax.xaxis, levels, width)
    ax.set_title("Cells in the fit", fontsize=10)


def _histograms(ax: Axes, design: Design, roles: pd.Series, colors: np.ndarray) -> None:
    (name,) = design.strata.continuous
    values = design.confounders[name].to_numpy(float, na_value=np.nan)
    edges = np.histogram_bin_edges(values[design.cell_stratum >= 0], _HISTOGRAM_BINS)
    for batch in range(len(design.batches)):
        cells = (design.cell_batch == batch) & (design.cell_stratum >= 0)
        weighed = design.weights(batch, design.others(batch))[design.cell_stratum[cells]] > 0
        weighed &= roles.iloc[batch] != "unlinked"
        everything, compared = (np.histogram(part, edges)[0] for part in (values[cells], values[cells][weighed]))
        floor = batch + 0.45
        for counts, alpha in ((everything, 0.25), (compared, 1.0)):
            top = floor - 0.85 * counts / everything.max()
            ax.stairs(top, edges, baseline=floor, fill=True, color=colors[batch], alpha=alpha, linewidth=0)
        ax.axhline(floor, color="0.8", linewidth=0.5)
    ax.set_xlabel(str(name), **AS_TYPED)
    ax.set_title("Cells in the fit (pale: nothing to compare with)", fontsize=10)
