"""Fitting a correction again, with or without some of the cells."""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import pp
from .._anndata.assignment import assign
from .._anndata.columns import batch_columns, select_cells
from .._anndata.slots import Slot, X
from .._correction.correction import Correction
from ._cells import Cells
from ._pair import Pair, maps_counts
from ._sample import Sample
from ._tally import Version

_NOT_OPTIONS = ("adata", "batch_key", "confounder_keys", "source", "target", "layer", "obsm", "use", "rng")


def fit_options() -> list[str]:
    """The arguments of :func:`condo_sc.pp.fit` that say how to fit, and not what."""
    return [name for name in inspect.signature(pp.fit).parameters if name not in _NOT_OPTIONS]


def refitted(pair: Pair, cells: Cells, before: Sample, folded: bool, options: dict[str, Any]) -> Iterator[Version]:
    """Each fold as a fit without it corrects it, or else all the cells as one fit corrects them."""
    adata = _bare(pair)
    arguments: dict[str, Any] = {"batch_key": pair.batches.key, "confounder_keys": list(pair.confounders)}
    arguments |= {"source": cells.batches[1:], "target": cells.batches[0], "use": str(_place(pair))}
    if pair.correction is not None:
        arguments |= _recorded_options(pair, pair.correction, options)
        if pair.correction.within:
            # Under the names of their parts, batches lie inside the levels, and each level's target can be named.
            parts = pair.parts
            adata.obs[parts.key] = pd.Categorical.from_codes(parts.codes, pd.Index(parts.labels))
            names = np.array(cells.batches)
            arguments |= {"source": names[~cells.targets].tolist(), "target": names[cells.targets].tolist()}
            if pair.correction._centred:
                arguments |= {"source": None, "target": None}
    elif options.get("within"):
        arguments |= {"source": None, "target": None}
    arguments |= options
    allowed = select_cells(adata, arguments.pop("fit_on", None))
    for fold in np.unique(cells.fold):
        held = cells.fold == fold
        training = np.ones(adata.n_obs, bool) if allowed is None else allowed.copy()
        training[cells.index[held]] &= not folded
        try:
            if pair.correction is not None and pair.correction._map.EMBEDS:
                correction = _integrate(pair, pair.correction, training)
            else:
                correction = pp.fit(adata, fit_on=training, **arguments)
        except ValueError as error:
            if folded:
                error.add_note("This fit left out one fold of cv. More folds leave more cells to learn from.")
            raise
        known = assign(adata, correction)[cells.index[held]]
        yield cells[held], before[held], before[held].mapped(correction._map, known)


def as_they_are(cells: Cells, before: Sample, after: Sample) -> Iterator[Version]:
    """A finished result, cut into the same folds as one that is fitted again."""
    for fold in np.unique(cells.fold):
        held = cells.fold == fold
        yield cells[held], before[held], after[held]


def _bare(pair: Pair) -> AnnData:
    """The values from before with the cells' annotations, which the fits may write to."""
    source, slot = pair.before.adata, pair.before.slot
    obs, var = (
        table if isinstance(table, pd.DataFrame) else table.to_memory()
        for table in (pair.adata.obs, slot.owner(source).var)
    )
    adata = AnnData(obs=obs.copy(deep=False), var=var.copy(deep=False))
    _place(pair).write(adata, slot.read(source))
    return adata


def _place(pair: Pair) -> Slot:
    return pair.before.slot if pair.before.slot.embedding else X


def _fitted_genes(pair: Pair, correction: Correction) -> np.ndarray:
    names = pair.before.slot.features(pair.before.adata)
    return names.isin(correction.genes[correction._map.fitted_genes])


def _integrate(pair: Pair, correction: Correction, training: np.ndarray) -> Correction:
    """The recorded integration, in which the other cells take no part, as they have no batch and no label."""
    adata, labels = _bare(pair), correction.options.get("label_key") or None
    keys, options = batch_columns(adata, correction.batch_key), correction.options
    for name in filter(None, (*keys, labels)):
        adata.obs[name] = adata.obs[name].astype("category").where(training)
    chosen: dict[str, Any] = {name: options[name] for name in ("n_comps", "strength") if name in options}
    slot = _place(pair)
    chosen |= {"obsm": slot.key} if slot.embedding else {"genes": _fitted_genes(pair, correction)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* cells have no batch")
        pp.integrate(adata, keys, labels, confounder_keys=correction._notes.kept, key_added="X_refitted", **chosen)
    return Correction.from_anndata(adata)


def _recorded_options(pair: Pair, correction: Correction, given: dict[str, Any]) -> dict[str, Any]:
    """Arguments that repeat the recorded fit."""
    if not correction.sources:
        raise ValueError("cv repeats the recorded fit, which had no batches to hold cells out of. Pass cv=None.")
    if pair.batches.key != correction.batch_key:
        raise ValueError(
            f"cv repeats the recorded fit, whose batch_key is {correction.batch_key!r}. Leave batch_key out."
        )
    if correction.options.get("kernel") and "kernel" not in given:
        raise ValueError("The correction used a kernel, which a record cannot hold. Pass the same kernel with cv.")
    fit_on = correction.options.get("fit_on")
    if fit_on and fit_on not in pair.adata.obs.columns and "fit_on" not in given:
        raise ValueError(
            "The correction used fit_on, and the record cannot tell which cells. Pass the same fit_on with cv."
        )
    # The recorded choices may not go with another method.
    names = ["fit_on"] if given.keys() & {"transform_type", "divergence"} else fit_options()
    options = {name: value for name, value in correction.options.items() if name in names and value != ""}
    if options.get("keep_zeros") == "auto":
        options["keep_zeros"] = None
    if maps_counts(correction):  # These are settled for counts, and cannot be asked for.
        options = {name: value for name, value in options.items() if name not in ("keep_zeros", "nonnegative")}
    if not correction._embedding:
        options["genes"] = _fitted_genes(pair, correction)
    design = {"within": correction.within, "remove": list(correction.remove) or None}
    return {**options, **design, "confounder_keys": correction.confounder_keys}
