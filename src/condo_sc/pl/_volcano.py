"""Fold changes against p-values."""

from collections.abc import Sequence
from itertools import compress
from numbers import Integral, Real

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from .._design.labels import as_list
from .._utils.messages import listing
from ._style import AS_TYPED, dot_size, legend, legend_inches, panels, text_inches

_COLUMNS = ["logfoldchange", "p", "fdr"]
_LONGEST_NAME = 24
_COLORS = to_rgba_array(["#b2182b", "#2166ac", "0.7"])


def volcano(
    result: pd.DataFrame,
    *,
    fdr: float = 0.05,
    genes: str | Sequence[str] | None = None,
    n_labels: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw each tested gene's p-value against its fold change, and colour the significant ones.

    Parameters
    ----------
    result
        From :func:`condo_sc.tl.differential_expression`; after a test with `by`, the rows of one level. Its index
        names the points.
    fdr
        The false discovery rate below which a gene is significant.
    genes
        Genes to name, in place of the most significant.
    n_labels
        How many significant genes to name, taken in turn from the two sides.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    Axes
    """
    if isinstance(result, pd.DataFrame) and "F" in result and "logfoldchange" not in result:
        raise ValueError("An F-test has several fold changes. Test one of its columns as the term, and draw that.")
    if not isinstance(result, pd.DataFrame) or not set(_COLUMNS) <= set(result.columns):
        raise TypeError(f"result must be the table from cs.tl.differential_expression, with {listing(_COLUMNS)}.")
    if not (isinstance(fdr, Real) and 0 < fdr <= 1 and isinstance(n_labels, Integral) and n_labels >= 0):
        raise ValueError(f"fdr must lie between 0 and 1 and n_labels be 0 or more, not {fdr!r} and {n_labels!r}.")
    by = result.attrs.get("by")
    levels = result[by].unique() if by in result else []
    if len(levels) > 1:
        raise ValueError(f"Draw one test at a time, as in result[result[{by!r}] == {levels[0]!r}].")
    table = result[_COLUMNS].dropna().sort_values("p", kind="stable")
    if unknown := [gene for gene in as_list(() if genes is None else genes) if gene not in table.index]:
        raise KeyError(
            f"The genes {listing(unknown)} were not tested. Those that were begin {listing(table.index[:3])}."
        )
    x, p = table["logfoldchange"].to_numpy(), table["p"].to_numpy()
    y = -np.log10(np.maximum(p, np.finfo(float).tiny))
    side = np.where(table["fdr"] < fdr, x < 0, 2)
    labels = [f"{name} ({(side == i).sum():,})" for i, name in enumerate(("up", "down", "not significant"))]
    if genes is None:
        turn = pd.Series(side).groupby(side).cumcount()[side < 2]
        named = np.sort(turn.sort_values(kind="stable").index[:n_labels])
    else:
        named = np.flatnonzero(table.index.isin(as_list(genes)))
    names = [str(name)[:_LONGEST_NAME] for name in table.index[named]]

    margin = text_inches(names) + 0.2
    ax = panels(ax, (1, 1), (4.6 + 2 * margin + legend_inches(labels), 4.4)).item()
    ax.axvline(0, color="0.6", linewidth=0.8, zorder=0)
    ax.scatter(x[::-1], y[::-1], max(dot_size(len(x)), 6), _COLORS[side[::-1]], alpha=0.7, lw=0, rasterized=True)
    reach = np.abs(x).max(initial=0.1)
    ax.set(xlim=np.array([-1, 1]) * reach * (1 + margin / 2), ylim=(0, 1.08 * y.max(initial=1)))
    ax.set(xlabel="log2 fold change", ylabel="-log10 p")
    if "tested" in result.attrs:
        where = f" in {levels[0]}" if len(levels) else ""
        ax.set_title(f"{result.attrs['tested'][0]}{where}", fontsize=10, **AS_TYPED)
    legend(ax, f"FDR < {fdr:g}", labels, _COLORS)
    for sign, own in ((-1, x[named] < 0), (1, x[named] >= 0)):
        edge = sign * ((sign * x).max(initial=0) + 0.05 * reach)
        _name_outside(ax, x[named[own]], y[named[own]], list(compress(names, own)), edge)
    return ax


def _name_outside(ax: Axes, x: np.ndarray, y: np.ndarray, names: list[str], edge: float) -> None:
    """Write the names of one side's points, which come highest first, in a column that starts at `edge`."""
    line = min(0.045, 0.95 / max(len(names), 1)) * ax.get_ylim()[1]
    steps = line * np.arange(len(names))
    heights = np.maximum(np.minimum.accumulate(y + steps) - steps, steps[::-1] + line / 2)
    for name, *point, height in zip(names, x, y, heights, strict=True):
        ax.annotate(
            name,
            (point[0], point[1]),
            (edge, height),
            ha="left" if edge > 0 else "right",
            va="center",
            fontsize=8,
            arrowprops={"arrowstyle": "-", "color": "0.6", "linewidth": 0.4, "relpos": (edge < 0, 0.5)},
            **AS_TYPED,
        )
