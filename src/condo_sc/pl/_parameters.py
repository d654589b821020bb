"""The scale and shift of all genes."""

from numbers import Integral
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from .. import get
from .._correction.correction import Correction, read_record
from .._design.batches import as_label, as_list
from .._utils.messages import listing
from ._style import AS_TYPED, colors_of, dot_size, legend, legend_inches, panels


def parameters(
    adata: AnnData | Correction,
    source: Any = None,
    *,
    key: str | None = None,
    n_labels: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw every corrected gene's scale against its shift, and name the extremes.

    The lines cross at no change. Genes that were left alone are not drawn.

    Parameters
    ----------
    adata
        Corrected data, or a correction.
    source
        The batch or batches to show; by default all.
    key
        Which record to read, where there are several.
    n_labels
        How many genes to name, taken in turn from the two ends of both axes.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    Axes
    """
    if not isinstance(n_labels, Integral) or n_labels < 0:
        raise ValueError(f"n_labels must be a whole number of 0 or more, not {n_labels!r}.")
    correction = read_record(adata, key)
    sources = list(dict.fromkeys(correction.sources if source is None else map(as_label, as_list(source))))
    if not sources or not set(sources) <= set(correction.sources):
        raise ValueError(f"source={source!r} was not corrected. Choose from {listing(correction.sources, 30)}.")
    table = get.parameters(correction)
    table = table[table["source"].isin(sources) & table["status"].isin(["corrected", "shift only"])]
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)  # No batch is drawn on top of another.
    colors = colors_of(None if isinstance(adata, Correction) else adata, correction.batch_key, sources)
    paint = colors[table["source"].map({name: i for i, name in enumerate(sources)}).to_numpy(int)]

    ax = panels(ax, (1, 1), (5.8 + legend_inches(sources), 4.2)).item()
    ax.axhline(1, color="0.6", linewidth=0.8)
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.scatter(table["shift"], table["scale"], dot_size(len(table)), paint, alpha=0.6, lw=0, rasterized=True)
    if (table["scale"] > 0).all() and table["scale"].max() > 4 * table["scale"].min():
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        ax.yaxis.set_minor_formatter(NullFormatter())
    ax.margins(0.1)
    ax.set(xlabel="shift", ylabel="scale")
    ax.set_title(f"Onto {correction.target}", fontsize=10, **AS_TYPED)
    legend(ax, correction.batch_key, sources, colors)

    ends = [np.argsort(sign * table[name].to_numpy())[:n_labels] for name in ("scale", "shift") for sign in (-1, 1)]
    extremes = table.iloc[list(dict.fromkeys(np.column_stack(ends).ravel()))[:n_labels]]
    names = extremes["gene"] if len(sources) == 1 else extremes["gene"] + " (" + extremes["source"] + ")"
    _name_points(ax, extremes[["shift", "scale"]].to_numpy(), list(names))
    return ax


def _name_points(ax: Axes, points: np.ndarray, names: list[str]) -> None:
    """Write each name beside its point, on the inner side, and move it up or down until it is clear of the others."""
    ax.autoscale_view()
    places = (ax.transScale + ax.transLimits).transform(points)
    width, height = ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi
    taken: list[tuple[float, float, float]] = []
    for point, (x, y), name in zip(points, places, names, strict=True):
        side = 1 if x < 0.5 else -1
        left, right = sorted((x, x + side * (0.03 + 0.07 * len(name) / width)))
        line = 0.16 / height
        rows = (y + step * line for step in sorted(range(-20, 21), key=abs))
        clear = (
            r for r in rows if 0.03 < r < 0.97 and all(abs(r - c) >= line or right < a or b < left for a, b, c in taken)
        )
        row = next(clear, y)
        taken.append((left, right, row))
        ax.annotate(
            name,
            point,
            (x + side * 0.03, row),
            textcoords="axes fraction",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=8,
            arrowprops={"arrowstyle": "-", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 1, "relpos": (side < 0, 0.5)},
            bbox={"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 0.5},
            **AS_TYPED,
        )
