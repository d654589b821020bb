"""The clusters that an embedding moved or fused."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..metrics._damage import Damage
from ._style import AS_TYPED, MISSING, label_ticks, panels, text_inches

_FUSED, _QUIET, _LONE = "#b2182b", "#4878a8", "#e08214"
_ROW, _COLUMN, _WIDEST = 0.2, 0.32, 5.5
_NAMED_GENES, _LONGEST_NAME = 3, 30


def damage(result: Damage, *, ax: Any = None) -> np.ndarray:
    """Draw each cluster's cells in each batch and how far they moved, beside its neighbours of another kind.

    A row is a cluster of the uncorrected cells, named by its markers. Fused clusters come first, in red.

    Parameters
    ----------
    result
        From :func:`condo_sc.metrics.damage`.
    ax
        Two axes to draw in; by default a new figure.

    Returns
    -------
    ndarray of Axes
    """
    if not isinstance(result, Damage):
        raise TypeError("result must be what cs.metrics.damage returns. Call that first, and pass its result.")
    clusters = result.clusters.loc[[*result.fused.index, *result.clusters.index[~result.clusters["fused"]]]]
    names = [_name(cluster, markers) for cluster, markers in clusters["markers"].items()]
    batches = list(result.batches.index)
    width, height = float(np.clip(_COLUMN * len(batches), 1.7, _WIDEST)), max(_ROW * len(clusters), 1.6)
    below = min(text_inches(batches), 1.5) * (text_inches(batches) * len(batches) > width)
    size = (text_inches(names) + width + 4, height + below + 1.4)
    left, right = axes = panels(ax, (1, 2), size, width_ratios=[width + 0.8, 2.8]).ravel()
    pitch = min(72 * width / len(batches), 72 * _ROW)
    _dots(left, result, clusters.index, pitch)
    label_ticks(left.xaxis, batches, width)
    left.set_yticks(range(len(names)), names, fontsize=8, **AS_TYPED)
    for label, fused in zip(left.get_yticklabels(), clusters["fused"], strict=True):
        label.set_color(_FUSED if fused else "black")
    _shares(right, clusters)
    for one in axes:
        one.set_ylim(len(names) - 0.4, -0.6)
    handles = [
        Line2D([], [], ls="", marker="o", mfc="white", mec="0.4", label="uncorrected PCA"),
        Line2D([], [], ls="", marker="o", color=_QUIET, label="embedding"),
    ]
    if (result.moves["unmatched"] > 0.5).any():
        handles.insert(0, Line2D([], [], ls="", marker="o", mfc="none", mec=_LONE, mew=1.6, label="no counterpart"))
    handles = [*_sizes(int(result.moves["n_sampled"].max()), pitch), *handles]
    corner: Any = "lower center" if ax is not None else "outside lower center"
    left.figure.legend(
        handles=handles, loc=corner, ncols=len(handles), frameon=False, fontsize=8, handletextpad=0.2, columnspacing=1
    )
    return axes


def _name(cluster: int, markers: str) -> str:
    genes = markers.split(", ")[:_NAMED_GENES]
    while len(genes) > 1 and len(", ".join(genes)) > _LONGEST_NAME:
        genes.pop()
    return f"{', '.join(genes)[:_LONGEST_NAME]}  {cluster:2}"


def _area(share: Any, pitch: float) -> Any:
    """Of a dot with this share of the largest one's cells. `pitch` is the room for a dot, in points."""
    return np.maximum((0.9 * pitch) ** 2 * share**0.7, 2)


def _sizes(most: int, pitch: float) -> list[Line2D]:
    """Dots for the legend: the largest, and round numbers below it."""
    rounded = {int(float(f"{most / part:.1g}")) for part in (4, 20)}
    style: dict[str, Any] = {"ls": "", "marker": "o", "mfc": "0.85", "mec": "0.45", "mew": 0.5}
    return [
        Line2D([], [], ms=_area(n / most, pitch) ** 0.5, label=f"{n:,}" + " sampled cells" * (n == most), **style)
        for n in sorted(rounded - {0} | {most})
    ]


def _dots(ax: Axes, result: Damage, order: pd.Index, pitch: float) -> None:
    moves = result.moves
    x, y = result.batches.index.get_indexer(moves["batch"]), order.get_indexer(moves["cluster"])
    area = _area((moves["n_sampled"] / moves["n_sampled"].max()).to_numpy(), pitch)
    known, lone = moves["moved"].notna().to_numpy(), (moves["unmatched"] > 0.5).to_numpy()
    ax.scatter(x[~known], y[~known], area[~known], color=MISSING, linewidths=0)
    scale: dict[str, Any] = {"cmap": "Purples", "vmin": 0, "vmax": max(1, moves["moved"].max())}
    dots = ax.scatter(
        x[known], y[known], area[known], moves["moved"][known], edgecolors="0.45", linewidths=0.5, **scale
    )
    ax.scatter(x[lone], y[lone], area[lone], facecolors="none", edgecolors=_LONE, linewidths=1.6)
    ax.set_xlim(-0.6, len(result.batches) - 0.4)
    ax.set_title("Cells in each batch", fontsize=10, loc="left")
    height = min(1, 9 / len(order))
    bar = ax.figure.colorbar(dots, ax=ax, shrink=height, aspect=14, anchor=(0, 1), pad=0.02)
    bar.set_label("moved, in radii", fontsize=8)
    bar.ax.tick_params(labelsize=8)


def _shares(ax: Axes, clusters: pd.DataFrame) -> None:
    rows, before, after = np.arange(len(clusters)), clusters["foreign_before"], clusters["foreign_after"]
    colors = np.where(clusters["fused"], _FUSED, _QUIET)
    reach = max(before.max(), after.max(), 0.4)
    ax.hlines(rows, before, after, list(colors), linewidth=1.2, zorder=1)
    ax.scatter(before, rows, 26, "white", edgecolors="0.4", linewidths=0.8)
    ax.scatter(after, rows, 18, colors, linewidths=0)
    for row, partner in enumerate(clusters["fused_with"].dropna()):
        ax.text(after.iloc[row] + 0.04 * reach, row, f"with {partner}", color=_FUSED, fontsize=8, va="center")
    ax.set(xlim=(-0.04 * reach, 1.3 * reach), yticks=[])
    ax.set_xticks([tick for tick in ax.get_xticks() if 0 <= tick <= min(1, 1.3 * reach)])
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.tick_params(labelsize=9)
    ax.set_title("Neighbours of another kind", fontsize=10, loc="left")
