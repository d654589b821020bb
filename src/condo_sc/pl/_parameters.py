"""How far each gene moved, and its scale."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from .._anndata.assignment import assign, known_batches
from .._anndata.slots import Slot
from .._correction.correction import Correction, read_record
from .._design.labels import Labels, as_label, as_list
from .._maps.base import Status
from .._stats.sample import subsample
from .._store.records import find_record
from .._utils.messages import listing
from ..metrics._gaps import movements
from ..metrics._pair import NoBeforeError, Side, find_pair, require_batches
from ..metrics._sample import Sample
from ._style import AS_TYPED, colors_of, dot_size, legend, legend_inches, panels

_CELLS = 10_000
_MOST_DOTS = 100_000
_AXES = {"moved": "change in mean", "shift": "shift", "scale": "scale", "mean": "mean before"}


def parameters(
    adata: AnnData | Correction,
    source: Any = None,
    *,
    key: str | None = None,
    before: Any = None,
    n_labels: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw how far each corrected gene moved against its scale, and name the extremes.

    The move is the change in the gene's mean over a sample of the batch's cells. Where the map has no scales, the mean
    before takes their place; of a local map they are those that all states share. The lines cross at no change, and
    genes that were left alone are not drawn.

    Parameters
    ----------
    adata
        Corrected data, or a correction. A correction holds no cells to measure, so its shifts are drawn.
    source
        The batch or batches to show; by default all.
    key, before
        As for :func:`condo_sc.metrics.evaluate`. A scale and shift can be undone, so they need no `before`.
    n_labels
        How many genes to name, taken in turn from the ends of the axes, each once.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    Axes
    """
    if not isinstance(n_labels, Integral) or n_labels < 0:
        raise ValueError(f"n_labels must be a whole number of 0 or more, not {n_labels!r}.")
    correction = read_record(adata, key)
    require_batches(correction, "This plot")
    sources = list(dict.fromkeys(correction.sources if source is None else map(as_label, as_list(source))))
    if not sources or not set(sources) <= set(correction.sources):
        raise ValueError(f"source={source!r} was not corrected. Choose from {listing(correction.sources, 30)}.")
    if correction._map.EMBEDS:
        raise ValueError("This record makes an embedding, and moves no gene. Choose that of corrected genes with key.")
    if isinstance(adata, Correction):
        if not {"scale", "shift"} <= (arrays := correction._map.parameters()).keys():
            raise ValueError("This kind of map has no scale and shift for each gene. Pass the corrected AnnData.")
        shifts = {name: {"shift": arrays["shift"][correction.sources.index(name)]} for name in sources}
        return draw(None, correction, _table(correction, correction.genes, shifts), n_labels, ax)
    batches = known_batches(adata, correction)
    if not (batches.positions(sources) >= 0).any():
        raise ValueError(f"adata has no cell of batch {listing(sources)}. For the map alone, pass its cs.Correction.")
    cells = subsample(batches.positions(sources), _CELLS, np.random.default_rng(0))
    features, samples = _sides(adata, correction, find_record(adata, key), before, cells)
    return draw(adata, correction, moves(correction, features, samples, batches, cells), n_labels, ax)


def _sides(
    adata: AnnData, correction: Correction, name: str, before: Any, cells: np.ndarray
) -> tuple[Any, list[Sample]]:
    try:
        pair = find_pair(adata, None, [], before, None, name)
    except NoBeforeError as error:
        try:
            inverse = correction._map.inverse()
        except ValueError:
            raise error from None
        side = Side(adata, Slot.parse(adata.uns[name]["output"], "key"))
        after = side.sample(cells)
        return side.features, [after.mapped(inverse, assign(adata, correction)[cells]), after]
    return pair.before.features, pair.samples(cells)


def moves(
    correction: Correction, features: pd.Index, samples: list[Sample], batches: Labels, cells: np.ndarray
) -> pd.DataFrame:
    """For each `source` and corrected `gene`: its `mean` before, how far that `moved`, and any `scale`."""
    found = movements(samples, batches.codes[cells])
    columns = {batches.labels[code]: {"mean": mean, "moved": moved} for code, mean, moved in found if code >= 0}
    return _table(correction, features, {name: columns[name] for name in correction.sources if name in columns})


def _table(correction: Correction, features: pd.Index, columns: dict[str, dict[str, np.ndarray]]) -> pd.DataFrame:
    arrays = correction._map.parameters() if features.equals(correction.genes) else {}
    fitted, tables = features.isin(correction.genes[correction._map.fitted_genes]), []
    for name, own in columns.items():
        place = correction.sources.index(name)
        genes = np.flatnonzero(arrays["status"][place] <= Status.SHIFT_ONLY if arrays else fitted)
        own = own | ({"scale": arrays["scale"][place]} if "scale" in arrays else {})
        table = pd.DataFrame({column: values[genes] for column, values in own.items()})
        table = table.assign(gene=features[genes], source=name)
        if len(table) * len(columns) > _MOST_DOTS:
            # The dense middle of the cloud looks the same with fewer dots, and the ends are what is read.
            ranks = table[list(own)].rank(method="first")
            ends = ((ranks <= 100) | (ranks > len(table) - 100)).any(axis=1)
            table = table[ends | (table.index % -(-len(table) * len(columns) // _MOST_DOTS) == 0)]
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def draw(adata: AnnData | None, correction: Correction, table: pd.DataFrame, n_labels: int, ax: Axes | None) -> Axes:
    sources = list(dict.fromkeys(table["source"]))
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)  # No batch is drawn on top of another.
    colors = colors_of(adata, correction.batch_key, sources)
    paint = colors[pd.Index(sources).get_indexer(table["source"])]
    x = "moved" if "moved" in table else "shift"
    y = "scale" if "mean" not in table or ("scale" in table and (table["scale"] != 1).any()) else "mean"

    ax = panels(ax, (1, 1), (5.8 + legend_inches(sources), 4.2)).item()
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.scatter(table[x], table[y], dot_size(len(table)), paint, alpha=0.6, lw=0, rasterized=True)
    if y == "scale":
        ax.axhline(1, color="0.6", linewidth=0.8)
        if (table["scale"] > 0).all() and table["scale"].max() > 4 * table["scale"].min():
            ax.set_yscale("log")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter(FormatStrFormatter("%g"))
            ax.yaxis.set_minor_formatter(NullFormatter())
    ax.margins(0.1)
    ax.set(xlabel=_AXES[x], ylabel=_AXES[y])
    ax.set_title(f"Onto {correction.target}", fontsize=10, **AS_TYPED)
    legend(ax, correction.batch_key, sources, colors)

    orders = [sign * table[name] for name in (x, y) for sign in (-1, 1)] if y == "scale" else [-table[x].abs()]
    ends = [table["gene"].iloc[np.argsort(order.to_numpy())].drop_duplicates().index[:n_labels] for order in orders]
    extremes = table.loc[np.column_stack(ends).ravel()].drop_duplicates("gene").head(n_labels)
    names = [f"{gene} ({name})" if len(sources) > 1 else gene for gene, name in extremes[["gene", "source"]].to_numpy()]
    _name_points(ax, extremes[[x, y]].to_numpy(), names)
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
