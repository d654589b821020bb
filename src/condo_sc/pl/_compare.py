"""Several methods' scores."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from ..metrics._compare import UNCORRECTED
from ._style import AS_TYPED, panels, text_inches

_TITLES = {
    "gap_left": "Gap left\n(low is good)",
    "harm": "Harmed genes\nin 1,000 (low)",
    "mixing": "Mixing\n(high)",
    "ilisi": "iLISI\n(high)",
    "silhouette_batch": "Batch silhouette\n(high)",
    "purity": "Purity\n(high)",
    "silhouette_label": "Label silhouette\n(high)",
    "neighbors_kept": "Neighbours kept\n(high)",
}
_COLUMNS = 4
_STYLES: dict[str, dict[str, Any]] = {
    UNCORRECTED: {"facecolor": "0.75"},
    "cross-validated": {"facecolor": "#2166ac"},
    "not cross-validated": {"facecolor": "#d1e5f0", "edgecolor": "#2166ac", "hatch": "////", "linewidth": 0.6},
}


def compare(table: pd.DataFrame, *, ax: Any = None) -> np.ndarray:
    """Draw several methods' scores, with a panel for each score. Results that were not cross-validated are hatched.

    Parameters
    ----------
    table
        From :func:`condo_sc.metrics.compare`. Scores that no method has are left out.
    ax
        Axes to draw in, one for each panel; by default a new figure.

    Returns
    -------
    ndarray of Axes
    """
    if not isinstance(table, pd.DataFrame) or "cross_validated" not in table:
        raise TypeError("table must be what cs.metrics.compare returns. Call that first, and pass its result.")
    metrics = [name for name in _TITLES if name in table and table[name].notna().any()]
    if not metrics:
        raise ValueError("The table holds no score to draw. Keep some of the columns of cs.metrics.compare.")
    names = list(map(str, table.index))
    kinds = [
        UNCORRECTED if name == UNCORRECTED else "cross-validated" if folded else "not cross-validated"
        for name, folded in zip(names, table["cross_validated"], strict=True)
    ]
    n_rows = 1 if ax is not None else -(-len(metrics) // _COLUMNS)
    n_columns = -(-len(metrics) // n_rows)
    size = (2 * n_columns + 0.4 + text_inches(names), n_rows * (0.27 * len(names) + 0.7) + 0.4)
    axes = panels(ax, (n_rows, n_columns), size, sharey=True).ravel()
    for one in axes[len(metrics) :]:
        one.remove()
    for one, metric in zip(axes, metrics, strict=False):
        reach = max(table[metric].max(), 1)
        for place, (value, kind) in enumerate(zip(table[metric], kinds, strict=True)):
            text = "n/a" if np.isnan(value) else f"{value:.1f}" if metric == "harm" else f"{value:.2f}"
            one.barh(place, np.nan_to_num(value), 0.7, **_STYLES[kind])
            one.text(np.nan_to_num(value) + 0.03 * reach, place, text, va="center", fontsize=8)
        one.set_yticks(range(len(names)), names, fontsize=9, **AS_TYPED)
        one.set(xlim=(0, 1.3 * reach), ylim=(len(names) - 0.5, -0.5), xticks=[])
        one.spines["bottom"].set_visible(False)
        one.set_title(_TITLES[metric], fontsize=9, loc="left")
    handles = [Patch(label=kind, **style) for kind, style in _STYLES.items() if kind in kinds[1:]]
    corner: Any = "lower center" if ax is not None else "outside lower center"
    axes[0].figure.legend(handles=handles, loc=corner, ncols=2, frameon=False, fontsize=9)
    return axes[: len(metrics)]
