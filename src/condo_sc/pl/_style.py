"""Colours, legends and panels that all the plots share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .._anndata.columns import column
from .._design.labels import as_label

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which ``$`` and ``_`` are ordinary characters."""
MISSING = (0.8, 0.8, 0.8, 1.0)
_LEGEND_ROWS, _LEGEND_ENTRIES = 16, 48
_offscreen: ContextVar[bool] = ContextVar("offscreen", default=False)


@contextmanager
def offscreen() -> Iterator[None]:
    """Make figures in matplotlib's default style that no window or notebook shows."""
    token = _offscreen.set(True)
    try:
        with plt.style.context("default"):
            yield
    finally:
        _offscreen.reset(token)


def colors_of(adata: AnnData | None, key: str, labels: Sequence[str]) -> np.ndarray:
    """(labels, 4) the colours that scanpy keeps for the column, or else defaults that depend on the column alone."""
    known, palette = list(labels), []
    if adata is not None and key in adata.obs.columns:
        categories = pd.Categorical(column(adata, "obs", key, "color").dropna()).categories
        known = list(dict.fromkeys([*map(as_label, categories), *labels]))
        palette = list(adata.uns.get(f"{key}_colors", []))
    if len(palette) < len(known):
        paired = [colormaps["tab20"](i) for i in range(20)]
        shades = [colormaps["tab20b"](i + shade) for shade in (0, 2, 1, 3) for i in range(0, 20, 4)]
        palette = paired[::2] + shades[:10] + paired[1::2] + shades[10:]
    place = {label: i % len(palette) for i, label in enumerate(known)}
    return to_rgba_array(palette)[[place[label] for label in labels]]


def legend(ax: Axes, title: str, labels: Sequence[str], colors: np.ndarray) -> None:
    """A legend to the right of the axes, in as many columns as it needs."""
    texts = list(labels)
    handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in colors[:_LEGEND_ENTRIES]]
    if len(texts) > _LEGEND_ENTRIES:
        texts[_LEGEND_ENTRIES - 1 :] = [f"and {len(texts) - _LEGEND_ENTRIES + 1:,} more"]
        handles[-1].set_marker("")
    box = ax.legend(
        handles,
        [""] * len(texts),  # Set below, since some versions of matplotlib drop a label that starts with "_".
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        ncols=-(-len(texts) // _LEGEND_ROWS),
        alignment="left",
        frameon=False,
        fontsize=8,
        title_fontsize=9,
        borderaxespad=0,
        handletextpad=0.1,
        columnspacing=0.6,
        labelspacing=0.3,
    )
    box.set_title(title)
    box.get_title().set(**AS_TYPED)
    for text, label in zip(box.get_texts(), texts, strict=True):
        text.set(text=label, **AS_TYPED)


def check_levels(n_levels: int, limit: int) -> None:
    if n_levels > limit:
        raise ValueError(
            f"There are {n_levels:,} levels, and this plot can show {limit:,}. Use a coarser confounder, or pass a "
            "subset of the cells."
        )


def text_inches(labels: Sequence[str]) -> float:
    """About how wide the longest label is."""
    return 0.075 * max(map(len, labels), default=0)


def legend_inches(labels: Sequence[str]) -> float:
    shown = labels[:_LEGEND_ENTRIES]
    return -(-len(shown) // _LEGEND_ROWS) * (0.4 + text_inches(shown))


def label_ticks(axis: Any, labels: Sequence[str], inches: float) -> None:
    """Name the positions 0, 1, ... of an axis of this length, passing over some where they would collide."""
    step = max(int(np.ceil(0.14 * len(labels) / inches)), 1)
    style: dict[str, Any] = {}
    if axis.axis_name == "x" and text_inches(labels) * len(labels) > inches:
        style = (
            {"rotation": 90}
            if inches < 0.3 * len(labels)
            else {"rotation": 45, "rotation_mode": "anchor", "ha": "right"}
        )
    axis.set_ticks(range(0, len(labels), step), list(labels)[::step], fontsize=9, **style, **AS_TYPED)


def panels(ax: Any, shape: tuple[int, int], size: tuple[float, float], **sharing: Any) -> np.ndarray:
    """The user's axes as an array of this shape, or those of a new figure."""
    if ax is None:
        ax = (Figure if _offscreen.get() else plt.figure)(figsize=size, layout="constrained").subplots(
            *shape, **sharing
        )
    axes = np.asarray(ax, dtype=object)
    if axes.size != np.prod(shape) or not all(isinstance(one, Axes) for one in axes.flat):
        raise ValueError(f"ax must be {np.prod(shape)} matplotlib axes here, as from plt.subplots{shape}.")
    for one in axes.flat:
        one.grid(False)
        one.spines[["top", "right"]].set_visible(False)
    return axes.reshape(shape)


def dot_size(n_points: int) -> float:
    return float(np.clip(6000 / max(n_points, 1), 3, 30))
