"""Principal components before and after."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple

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
        Without batches, what was removed takes the batch's place. Missing values are grey.
    components
        Which two to draw, counted from 1. ``"batch"`` gives each side its first, and the one among its next 14 in
        which like cells differ most by batch. A title names that one if the two that are drawn hide the batch effect.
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
    spaces = [find_axes(pair, sample, cells, max(components) if numbered else 0) for sample in pair.samples(cells)]
    return draw(pair, views(spaces, [int(k) - 1 for k in components] if numbered else None), columns, ax)


class Space(NamedTuple):
    points: np.ndarray
    names: list[str]
    shares: np.ndarray | None
    """Of the variance; None for an embedding."""
    effect: np.ndarray
    """Each axis's variance between batches, among like cells."""
    hidden: bool
    """Whether a later axis has a notable batch effect, and more of it than the first two."""

    @property
    def worst(self) -> int:
        return 1 + int(self.effect[1:].argmax())


def find_axes(pair: Pair, sample: Sample, cells: np.ndarray, needed: Any = 0) -> Space:
    if needed > (limit := max(min(sample.width, len(sample)), 2)):
        raise ValueError(f"components asks for number {needed}, but {sample.name!r} has only {limit} here.")
    n, shares = max(N_COMPONENTS, needed), None
    if sample.embedding and sample.width > 1:
        points = sample.dense()[:, :n]
        names = [f"{sample.name.removeprefix('obsm.')} {k + 1}" for k in range(points.shape[1])]
    else:
        points, shares = principal_components(sample, n)
        names = [f"PC{k + 1}" for k in range(n)]
    effect, total = _batch_variance(points, pair, cells)
    worst = effect.argmax()
    hidden = bool(worst > 1 and effect[worst] > max(effect[:2].sum(), _NOTABLE * total[worst]))
    return Space(points, names, shares, effect, hidden)


def views(spaces: list[Space], shown: list[Any] | None) -> list[View]:
    """Two axes of each side. Without `shown`, those that show most of its batch effect."""
    result = []
    for space in spaces:
        x, y = own = shown or [0, space.worst]
        names = [
            name + ("" if space.shares is None else f" ({space.shares[k]:.0%})") for k, name in enumerate(space.names)
        ]
        note = f" (batches differ in {space.names[space.worst]})" if space.hidden and space.worst not in own else ""
        result.append(View(space.points[:, own], (names[x], names[y]), note))
    if spaces[-1].shares is not None:
        # A component's sign is arbitrary, and a mirrored picture would look like a change.
        result[-1].points[:] *= np.where(np.nansum(result[0].points * result[-1].points, axis=0) < 0, -1, 1)
    return result


def _batch_variance(points: np.ndarray, pair: Pair, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each axis's sum of squares among like cells: that between batches, and all."""
    table = pair.confounders.iloc[cells].reset_index(drop=True)
    table = table[[name for name in table if not is_continuous(table[name])]]
    level = table.groupby(list(table), observed=True, dropna=False).ngroup() if table.shape[1] else 0 * cells
    values, level = pd.DataFrame(np.nan_to_num(points)), np.asarray(level)
    levels, groups = values.groupby(level), values.groupby([level, pair.batches.codes[cells]])
    total, within = (((values - by.transform("mean")) ** 2).sum().to_numpy() for by in (levels, groups))
    # Group means take up some variance by chance.
    chance = (len(cells) - levels.ngroups) / max(len(cells) - groups.ngroups, 1)
    return (total - within * chance) * (groups.ngroups < len(cells)), total
