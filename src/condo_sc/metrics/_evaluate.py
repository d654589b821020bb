"""Scores from before and after a correction, in one table."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import pp
from .._anndata.columns import select_cells
from .._anndata.workflow import assign
from .._correction.correction import Correction
from .._design.design import build_design
from .._design.overlap import level_labels
from .._fit.options import Options
from .._matrix import wrap
from .._utils.messages import listing
from . import _scores
from ._pair import Pair, find_pair, ranks_within, subsample

_METHOD_OPTIONS = [field.name for field in fields(Options) if field.name != "rng"]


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
        out. Continuous confounders are cut into a few ranges.
    before
        The uncorrected values: ``"X"``, ``"layers.name"``, ``"obsm.name"``, or an AnnData of the same cells. By
        default, what the recorded correction read, or else ``X``.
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
    if pair.correction is not None and pair.batches.key == pair.correction.batch_key and target is None:
        present = [label for label in pair.correction.sources if label in pair.batches.labels]
        source, target = present or None if source is None else source, pair.correction.target
    design = build_design(pair.batches, pair.confounders, source, target, Options(model="mixture").layout)
    labels, level = level_labels(design)
    level = np.append(level, -1)[design.cell_stratum]
    groups = np.where(level >= 0, level * len(design.batches) + design.cell_batch, -1)
    generator = np.random.default_rng(rng)
    cells = subsample(groups, max_cells, generator)
    # Starting each level at its own fold evens the folds out, and keeps the samples of a pair together.
    folds = (ranks_within(groups[cells], generator) + level[cells]) % (cv or 1)

    origins = (pair.before, pair.after or pair.before)
    totals, gaps = [], []
    for held, *sides in _versions(pair, design.batches, cells, folds if cv else None, options):
        batch = design.cell_batch[held]
        points = [_points(values, side.slot.embedding) for values, side in zip(sides, origins, strict=True)]
        for name, values, own in zip(("before", "after"), sides, points, strict=True):
            gaps.append(_scores.squared_gaps(values, batch, level[held]).assign(side=name))
            scores = {
                "mixing": _scores.mixing(own, batch, level[held]),
                "purity": _scores.purity(own, level[held]),
                "neighbors_kept": _scores.neighbors_kept(points[0], own, batch),
            }
            totals += [(metric, name, value) for metric, value in scores.items()]
    means = pd.DataFrame(totals, columns=["metric", "side", "value"]).groupby(["metric", "side"])["value"].mean()
    squares = pd.concat([table for table in gaps if len(table)] or gaps)

    rows = [("gap", "", len(cells), *_pooled_gap(squares))]
    rows += [(metric, "", len(cells), means[metric, "before"], means[metric, "after"]) for metric in scores]
    for column, names, codes in (("level", labels, level[cells]), ("batch", design.batches, design.cell_batch[cells])):
        for code in np.unique(codes[codes >= (column == "batch")]):
            pooled = _pooled_gap(squares[squares[column] == code])
            rows.append((f"{column}_gap", names[code], int((codes == code).sum()), *pooled))
    return pd.DataFrame(rows, columns=["metric", "group", "n_cells", "before", "after"])


def _check(pair: Pair, cv: int | None, options: dict[str, Any]) -> None:
    if cv is not None and (not isinstance(cv, Integral) or cv < 2):
        raise ValueError(f"cv must be a number of folds, 2 or more, not {cv!r}.")
    if unknown := [name for name in options if name not in (*_METHOD_OPTIONS, "genes", "fit_on")]:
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


def _points(values: np.ndarray, embedding: bool) -> np.ndarray:
    """Coordinates in which to look for neighbours."""
    return _scores.principal_components(values, values.shape[1] if embedding else _scores.N_COMPONENTS)[0]


def _pooled_gap(squares: pd.DataFrame) -> list[float]:
    sides = (squares[squares["side"] == name] for name in ("before", "after"))
    return [max(np.average(s["square"], weights=s["weight"]), 0.0) ** 0.5 if len(s) else np.nan for s in sides]


def _versions(
    pair: Pair, batches: tuple[str, ...], cells: np.ndarray, folds: np.ndarray | None, options: dict[str, Any]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Sets of cells to score, each with its values before and after."""
    if pair.after is not None and folds is None:
        yield cells, pair.before.rows(cells), pair.after.rows(cells)
        return
    adata, values = pair.before.adata, pair.before.rows(cells)
    arguments: dict[str, Any] = {"batch_key": pair.batches.key, "confounder_keys": list(pair.confounders)}
    arguments |= {"source": batches[1:], "target": batches[0], "use": str(pair.before.slot)}
    if pair.correction is not None:
        arguments |= _recorded_options(pair, pair.correction, options)
    arguments |= options
    allowed = select_cells(adata, arguments.pop("fit_on", None))
    # Folds are never pooled before scoring: their errors cancel, which would flatter the fit all over again.
    for fold in [None] if folds is None else np.unique(folds):
        held = slice(None) if fold is None else folds == fold
        training = np.ones(adata.n_obs, bool) if allowed is None else allowed.copy()
        training[cells[held]] &= fold is None
        try:
            correction = pp.fit(adata, fit_on=training, **arguments)
        except ValueError as error:
            if fold is not None:
                error.add_note("This fit left out one fold of cv. More folds leave more cells to learn from.")
            raise
        known = assign(adata, correction)[cells[held]]
        yield cells[held], values[held], wrap(values[held], None).transform(correction._map, known)


def _recorded_options(pair: Pair, correction: Correction, given: dict[str, Any]) -> dict[str, Any]:
    """Arguments that repeat the recorded fit."""
    adata, mapping = pair.before.adata, correction._map
    if pair.batches.key != correction.batch_key:
        raise ValueError(
            f"cv repeats the recorded fit, whose batch_key is {correction.batch_key!r}. Leave batch_key out."
        )
    if correction.options["kernel"] and "kernel" not in given:
        raise ValueError("The correction used a kernel, which a record cannot hold. Pass the same kernel with cv.")
    fit_on = correction.options["fit_on"]
    if fit_on and fit_on not in adata.obs.columns and "fit_on" not in given:
        raise ValueError(
            "The correction used fit_on, and the record cannot tell which cells. Pass the same fit_on with cv."
        )
    options = {
        name: value for name, value in correction.options.items() if name in _METHOD_OPTIONS and name != "kernel"
    }
    if options["keep_zeros"] == "auto":
        options["keep_zeros"] = None
    if given.keys() & {"transform_type", "divergence"}:  # The recorded choices may not go with another method.
        options = {}
    if not correction._embedding:
        options["genes"] = adata.var_names.isin(correction.genes[mapping.fitted_genes])
    return {**options, "confounder_keys": correction.confounder_keys, "fit_on": fit_on or None}
