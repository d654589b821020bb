"""Scores from before and after a correction, in one table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import read_confounders
from .._utils.messages import listing
from ._cells import choose_cells
from ._pair import Pair, find_pair
from ._refit import as_they_are, fit_options, refitted
from ._tally import tally


def evaluate(
    adata: AnnData,
    batch_key: str | None = None,
    confounder_keys: str | Sequence[str] | None = None,
    source: Any = None,
    target: Any = None,
    *,
    before: Any = None,
    after: Any = None,
    key: str | None = None,
    cv: int | None = None,
    max_cells: int | None = 4000,
    rng: int | np.random.Generator | None = 0,
    **options: Any,
) -> pd.DataFrame:
    """Score how far apart the batches are, and how well the biology shows, before and after a correction.

    After ``cs.pp.correct(..., key_added="condo")`` it needs no argument but `adata`. With `after` it scores any
    method's result. On uncorrected data it tries the correction out. Nothing is written.

    Parameters
    ----------
    adata
        Cells or samples by genes.
    batch_key, confounder_keys, source, target
        The batches and the levels to score; by default those of the recorded correction. Cells that lack one are left
        out. Continuous confounders are cut into a few ranges. States that were inferred from the values are never
        scored: the labels that were given take their place, and without any the scores that need labels are NaN.
    before
        The uncorrected values: ``"X"``, ``"layers.name"``, ``"obsm.name"``, ``"raw"``, or an AnnData of the same
        cells. By default, what the recorded correction read, or else ``X``.
    after
        The corrected values, named likewise; by default what the recorded correction wrote.
    key
        Instead of `after`: which record to score, where there are several.
    cv
        Number of folds. Each is scored apart, by a correction that is fitted again without it. Scores on the cells that
        a fit has seen flatter it, above all when they are few.
    max_cells
        Score a sample of this size, in which the largest groups of batch and level are thinned first. None takes all.
    rng
        Seed or generator for the sample and the folds.
    **options
        Options of :func:`condo_sc.pp.fit`, for the fits that are made here. They default to the recorded ones, but a
        record holds neither a `kernel` nor a `fit_on` that was an array.

    Returns
    -------
    DataFrame
        Columns ``metric``, ``group``, ``n_cells``, ``before`` and ``after``. A score that the cells cannot give is NaN.

        ``gap``
            Root mean square distance between batches' means within a level, less its sampling noise, in standard
            deviations of the target. 0 is best.
        ``mixing``
            Within a level, neighbours from other batches over the number expected by chance. 1 is best.
        ``purity``
            Share of neighbours that are of a cell's own level. It should not fall by much.
        ``neighbors_kept``
            Share of a source cell's neighbours within its own batch that the correction keeps. It uses no labels.
        ``harm``
            Genes in 1,000 whose gap, in some level, grew by over 0.5 and three standard errors. 0 is best.
        ``ilisi``, ``silhouette_batch``, ``silhouette_label``
            The integration LISI and the average silhouette widths, scaled from 0 to 1 as in scIB. Higher is better.
        ``coverage``
            Share of all cells that the scores speak for: those with a level that another batch has too.
        ``level_gap``, ``batch_gap``
            The gap for the one level or batch that ``group`` names.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate()
    >>> cs.pp.correct(adata, "batch", "cell_type", target="v1", key_added="condo")
    >>> scores = cs.metrics.evaluate(adata, cv=3)
    """
    pair = find_pair(adata, batch_key, confounder_keys, before, after, key)
    _check(pair, cv, options)
    if options.get("transform_type") == "counts":
        pair = replace(pair, before=replace(pair.before, counts=True))
    scored = pair
    if within := options.get("within"):
        scored = replace(pair, confounders=read_confounders(adata, [within, *pair.confounders], pair.batches.key))
    cells = choose_cells(scored, source, target, max_cells, cv, np.random.default_rng(rng))
    values = pair.before.sample(cells.index)
    if pair.after is None or cv:
        scores = tally(refitted(pair, cells, values, bool(cv), options), cells, whole=values)
    else:
        scores = tally(as_they_are(cells, values, pair.after.sample(cells.index)), cells)

    rows = [(metric, "", len(cells), *sides) for metric, sides in scores.overall.iterrows()]
    rows.append(("coverage", "", cells.n_covered, *[cells.n_covered / adata.n_obs] * 2))
    for name, table, labels, codes in (
        ("level_gap", scores.levels["gap"], cells.levels, cells.level),
        ("batch_gap", scores.batches, cells.batches, cells.batch),
    ):
        if cells.keys is not None:
            sizes = np.bincount(codes)
            rows += [(name, labels[code], int(sizes[code]), *gaps) for code, gaps in table.iterrows()]
    return pd.DataFrame(rows, columns=["metric", "group", "n_cells", "before", "after"])


def _check(pair: Pair, cv: int | None, options: dict[str, Any]) -> None:
    if unknown := [name for name in options if name not in fit_options()]:
        raise TypeError(
            f"evaluate does not take {listing(unknown)}. Name matrices as in before='layers.name' or after='obsm.name'."
        )
    if pair.after is not None and cv is None and options:
        raise ValueError(
            f"{listing(options)} would change the fit, but {str(pair.after.slot)!r} is scored as it is. Add cv."
        )
    if pair.after is not None and cv is not None and pair.correction is None:
        raise ValueError(
            f"cv fits the correction again, and no record tells how {str(pair.after.slot)!r} was made. Leave out cv, "
            "or score cells whose labels the method never saw, as in evaluate(adata[held_out], ...)."
        )
