"""Principal components before and after."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._design.strata import is_continuous
from ..metrics._pair import Pair, find_pair
from ..metrics._sample import Sample
from ..metrics._scores import N_COMPONENTS, principal_components
from ._scatter import View, colourings, draw, drawn_cells

# A component is worth a change of view if the batch explains this share of its variance among like cells.
_NOTABLE = 0.1


def pca(
    adata: AnnData,
    batch_key: str | None = None,
    confounder_keys: str | Sequence[str] | None = None,
    *,
    before: Any = None,
    after: Any = None,
    key: str | None = None,
    color: str | Sequence[str] | None = None,
    components: tuple[int, int] | Literal["batch"] = (1, 2),
    max_cells: int | None = 4000,
    rng: int | np.random.Generator | None = 0,
    ax: Any = None,
) -> np.ndarray:
    """Draw two principal components before and after a correction, by batch and by confounder.

    Each side has its own components, from its 2,000 most variable genes. An embedding is drawn on its own axes.
    Uncorrected data get the first column alone.

    Parameters
    ----------
    adata, batch_key, confounder_keys, before, after, key
        As for :func:`condo_sc.metrics.evaluate`; the recorded correction supplies them all.
    color
        The ``obs`` columns to colour by, a row of panels for each; by default the batch and up to three confounders.
        Missing values are grey.
    components
        Which two to draw, counted from 1. With ``"batch"``, a side whose first two hide its batch effect shows the
        component, among 15, in which like cells differ most by batch. Otherwise the title names that component.
    max_cells, rng
        Draw a random sample of this size, in which the largest batches are thinned first.
    ax
        Axes to draw in, one for each panel; by default a new figure.

    Returns
    -------
    ndarray of Axes
        Colourings by before and after.
    """
    pair = find_pair(adata, batch_key, confounder_keys, before, after, key)
    numbered = np.shape(components) == (2,) and all(isinstance(k, Integral) and k > 0 for k in components)
    if not numbered and not (isinstance(components, str) and components == "batch"):
        raise ValueError(f"components must be 'batch', or two numbers from 1 such as (1, 3), not {components!r}.")
    cells = drawn_cells(pair, max_cells, rng)
    columns = colourings(pair, color, cells)
    return draw(pair, views(pair, pair.samples(cells), cells, list(components) if numbered else None), columns, ax)


def views(pair: Pair, samples: list[Sample], cells: np.ndarray, components: list[Any] | None) -> list[View]:
    """Two axes for each side. Without `components`, those that show its batch effect."""
    result = []
    for sample in samples:
        if components and max(components) > (limit := max(min(sample.width, len(sample)), 2)):
            raise ValueError(f"components={tuple(components)}, but {sample.name!r} has only {limit} here.")
        n = max([N_COMPONENTS, *(components or ())])
        if sample.embedding and sample.width > 1:
            points = sample.dense()[:, :n]
            names = [f"{sample.name.removeprefix('obsm.')} {k + 1}" for k in range(points.shape[1])]
        else:
            points, shares = principal_components(sample, n)
            names = [f"PC{k + 1} ({share:.0%})" for k, share in enumerate(shares)]
        revealing = _revealing(points, pair, cells)
        shown = [k - 1 for k in components] if components else revealing
        hidden = revealing[1] > 1 and revealing[1] not in shown
        note = f" (batches differ in {names[revealing[1]].split(' (')[0]})" if hidden else ""
        result.append(View(points[:, shown], (names[shown[0]], names[shown[1]]), note))
    if not samples[-1].embedding:
        # A component's sign is arbitrary, and a mirrored picture would look like a change.
        result[-1].points[:] *= np.where(np.nansum(result[0].points * result[-1].points, axis=0) < 0, -1, 1)
    return result


def _revealing(points: np.ndarray, pair: Pair, cells: np.ndarray) -> list[int]:
    """The first two axes, or the first and the one that has most of the batch effect, if they have less of it."""
    table = pair.confounders.iloc[cells].reset_index(drop=True)
    table = table[[name for name in table if not is_continuous(table[name])]]
    level = table.groupby(list(table), observed=True, dropna=False).ngroup() if table.shape[1] else 0 * cells
    values, level = pd.DataFrame(np.nan_to_num(points)), np.asarray(level)
    levels, groups = values.groupby(level), values.groupby([level, pair.batches.codes[cells]])
    total, within = (((values - by.transform("mean")) ** 2).sum().to_numpy() for by in (levels, groups))
    # Group means take up some variance by chance.
    effect = total - within * (len(cells) - levels.ngroups) / max(len(cells) - groups.ngroups, 1)
    worst = int(effect.argmax())
    hidden = effect[worst] > max(effect[:2].sum(), _NOTABLE * total[worst]) and groups.ngroups < len(cells)
    return [0, worst] if hidden and worst > 1 else [0, 1]
