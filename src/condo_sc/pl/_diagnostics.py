"""The two plots by which a test is checked."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ._style import dot_size, panels

_BARS = 20
_GENES_PER_STEP = 25
_COLOR, _LINE = "#4878a8", "#b2182b"


def histogram(p: np.ndarray) -> Axes:
    ax = panels(None, (1, 1), (4.3, 3.1)).item()
    ax.hist(p, _BARS, range=(0, 1), color=_COLOR, edgecolor="white", linewidth=0.5)
    ax.axhline(len(p) / _BARS, color=_LINE, linestyle="--", linewidth=1)
    ax.set(xlabel="p-value", ylabel="genes", xlim=(0, 1))
    return ax


def mean_variance(result: pd.DataFrame) -> Axes:
    """The root of each gene's deviation against its mean, with the medians of genes of like means."""
    table = result[["mean", "sd"]].dropna().sort_values("mean")
    x, y = table["mean"].to_numpy(), np.sqrt(table["sd"].to_numpy())
    ax = panels(None, (1, 1), (4.3, 3.1)).item()
    ax.scatter(x, y, dot_size(len(x)), _COLOR, alpha=0.35, lw=0, rasterized=True)
    if (n_steps := min(len(x) // _GENES_PER_STEP, _BARS)) > 1:
        ax.plot(*([np.median(part) for part in np.array_split(one, n_steps)] for one in (x, y)), color=_LINE)
    ax.set(xlabel="mean (log2)", ylabel="√ residual standard deviation", ylim=(0, None))
    return ax
