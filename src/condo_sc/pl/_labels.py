"""Which labels correspond between batches."""

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._checks.resemblance import Resemblance
from .._utils.messages import inform, listing
from ..metrics._labels import Evidence
from ._style import AS_TYPED, label_ticks, panels, text_inches

_MAX_PANELS, _PANELS_IN_A_ROW = 12, 3
_PROBLEM = "#d62728"


def labels(
    adata: AnnData,
    batch_key: str,
    label_key: str,
    *,
    target: Any = None,
    layer: str | None = None,
    obsm: str | None = None,
    use: Any = None,
    ax: Any = None,
) -> np.ndarray:
    """Show how much each batch's labels resemble those of one batch, with a panel for each.

    Where labels are right, the dots that mark equal names lie on the darkest square of their row. A red frame marks
    labels that correspond although their names differ. Of more than 12 batches, those with most frames are shown.

    Parameters
    ----------
    adata, batch_key, label_key, layer, obsm, use
        As for :func:`condo_sc.metrics.labels`.
    target
        The batch whose labels are the columns; by default the one with most labels, and then most cells.
    ax
        Where to draw, one for each panel; by default a new figure.

    Returns
    -------
    ndarray of Axes
    """
    evidence = Evidence.read(Input.read(adata, resolve_input(layer, obsm, use)), batch_key, label_key)
    counts, batches, names = evidence.counts, evidence.batches.labels, np.array(evidence.names, dtype=object)
    richest = max(evidence.usable, key=lambda batch: (np.count_nonzero(counts[batch]), counts[batch].sum()))
    other = richest if target is None else evidence.find(target)
    sides, frames = {}, {batch: set[tuple[int, int]]() for batch in evidence.usable if batch != other}
    for (first, second), resemblance, findings in evidence.both_ways([(batch, other) for batch in frames]):
        pairs = [(label, match) for label, matches in findings for match in matches]
        if second == other:
            sides[first] = resemblance
            frames[first].update(pairs)
        else:
            frames[second].update(pair[::-1] for pair in pairs)
    shown = sorted(sorted(frames, key=lambda batch: -len(frames[batch]))[:_MAX_PANELS])
    if len(shown) < len(frames):
        inform(f"Batch {listing(batches[batch] for batch in frames if batch not in shown)} is not shown.")

    tallest = max(len(sides[batch].labels[0]) for batch in shown)
    width, height = np.clip(0.3 * np.array([np.count_nonzero(counts[other]), tallest]), 1.8, 8)
    margin, columns = 0.6 + text_inches(evidence.names), min(len(shown), _PANELS_IN_A_ROW)
    rows = -(-len(shown) // columns)
    size = columns * (width + margin) + 1, rows * (height + 0.8 * margin) + 0.6
    axes = panels(ax, (rows, columns) if ax is None else (1, len(shown)), size).ravel()
    for spare in axes[len(shown) :]:
        spare.remove()
    for one, batch in zip(axes, shown, strict=False):
        _panel(one, sides[batch], frames[batch], names, (width, height))
        one.set_xlabel(batches[other], **AS_TYPED)
        one.set_ylabel(batches[batch], **AS_TYPED)
    axes = axes[: len(shown)]
    _explain(axes, len(frames), ax is None)
    return axes


def _panel(
    ax: Axes, side: Resemblance, frames: set[tuple[int, int]], names: np.ndarray, inches: tuple[float, float]
) -> None:
    # Rows follow the columns that they resemble, so that labels which correspond form a diagonal.
    order = np.argsort(side.nearest, kind="stable")
    rows, columns = side.labels[0][order].tolist(), side.labels[1].tolist()
    ax.imshow(side.similarity[order], cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    same = np.argsort(order)[side.shared[0]]
    ax.scatter(side.shared[1], same, s=min(18, 600 / len(columns)), color="white", edgecolors="black", linewidths=0.7)
    for label, match in frames:
        corner = columns.index(match) - 0.46, rows.index(label) - 0.46
        ax.add_patch(Rectangle(corner, 0.92, 0.92, fill=False, edgecolor=_PROBLEM, linewidth=2))
    label_ticks(ax.xaxis, list(names[columns]), inches[0])
    label_ticks(ax.yaxis, list(names[rows]), inches[1])


def _explain(axes: np.ndarray, n_batches: int, own_figure: bool) -> None:
    figure = axes[0].figure
    figure.colorbar(axes[0].images[0], ax=list(axes), label="Similarity", shrink=0.7 if len(axes) <= 3 else 0.35)
    if own_figure:
        style: dict[str, Any] = {"linestyle": "", "markerfacecolor": "white"}
        marks = [
            Line2D([], [], marker="o", markersize=5, color="black", label="Same name", **style),
            Line2D(
                [],
                [],
                marker="s",
                markersize=9,
                color=_PROBLEM,
                markeredgewidth=2,
                label="Same cells, other name",
                **style,
            ),
        ]
        title = f"{len(axes)} of {n_batches:,} batches" if n_batches > len(axes) else None
        figure.legend(handles=marks, loc="outside upper center", ncols=2, frameon=False, fontsize=9, title=title)
