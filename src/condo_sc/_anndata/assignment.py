"""Reading from ``obs`` what a map may know of each cell."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._correction.correction import Correction
from .._design.labels import Labels, as_label, as_list
from .._design.strata import is_continuous
from .._design.within import as_text, cross
from .._maps.base import NAMES
from .._matrix.operation import Assignment
from .._utils.messages import listing, option, warn
from .columns import batch_columns, column, read_batches, read_labels, warn_of_unassigned


def assign(adata: AnnData, correction: Correction, batches: Labels | None = None) -> Assignment:
    """The batches are by default those of :func:`known_batches`."""
    batches = known_batches(adata, correction) if batches is None else batches
    technical = read_technical(adata, correction._notes.remove)
    if technical:
        technical[correction.batch_key] = as_text(batches)
    if correction._map.reads_names:
        technical[NAMES] = pd.util.hash_array(adata.obs_names.to_numpy(object), categorize=False)
    return Assignment(batches.positions(correction.sources), technical)


def known_batches(adata: AnnData, correction: Correction, batches: Labels | None = None) -> Labels:
    """The batches as the correction names them, which are split by level where they crossed those of `within`."""
    if batches is None and not correction.batch_key:  # All cells were of one batch.
        return Labels("", correction._batches[:1], np.zeros(adata.n_obs, int))
    batches = read_batches(adata, correction.batch_key, correction._batches) if batches is None else batches
    if (within := correction._notes.within) and within.crossed:
        return cross(batches, read_labels(adata, within.key, "within"))
    return batches


def choose_technical(adata: AnnData, remove: Any, taken: list[Any]) -> dict[str, bool]:
    """Each column to remove, and whether it is numeric. Those in `taken` have another role."""
    names = [] if remove is None else as_list(remove)
    if twice := [name for name in names if name in taken]:
        raise ValueError(
            f"{listing(twice)} is in {option('remove')}, and is also the batch or biology to keep. Name it only once."
        )
    columns = {name: column(adata, "obs", name, "remove").infer_objects() for name in names}
    for name, values in columns.items():
        if values.dtype.kind in "mM":
            raise TypeError(f"{name!r} holds dates or durations. Convert it to a number of days, or to categories.")
        if values.dtype.kind in "iu" and 2 < values.nunique() <= len(values) / 4 and values.max() <= values.nunique():
            warn(f"{name!r} is removed as a smooth curve. If its numbers name plates or lanes, make it categorical.")
    return {name: is_continuous(values) for name, values in columns.items()}


def read_technical(adata: AnnData, numeric: dict[str, bool]) -> dict[str, np.ndarray]:
    """Numbers as floats, and categories as text."""
    technical = {}
    for name, is_number in numeric.items():
        values = column(adata, "obs", name, "remove").infer_objects()
        if is_number and not (is_continuous(values) and not np.isinf(values.dropna()).any()):
            raise ValueError(f"{name!r} is removed as a curve, so it must hold finite numbers, or NaN where unknown.")
        technical[name] = (
            values.to_numpy(float, na_value=np.nan) if is_number else as_text(read_labels(adata, name, "remove"))
        )
    return technical


def new_batches(adata: AnnData, correction: Correction, batch_key: str | None, source: object) -> Labels:
    if source is not None and batch_key is not None:
        raise ValueError(
            "source says that all cells are from one batch, and batch_key that they differ. Give only one."
        )
    if not correction.sources:
        return known_batches(adata, correction)
    if source is not None:
        batches = Labels("", (as_label(source),), np.zeros(adata.n_obs, int))
    elif batch_key is None and not set(batch_columns(adata, correction.batch_key)) <= set(adata.obs.columns):
        raise KeyError(
            f"adata.obs has no column {correction.batch_key!r} to tell the cells' batches. Name another with "
            f"{option('batch_key')}, or say that all are from one batch, as in "
            f"{option('source', correction.sources[0])}."
        )
    else:
        batches = read_batches(adata, correction.batch_key if batch_key is None else batch_key, correction._batches)
    batches = known_batches(adata, correction, batches)
    known = set(correction._batches)
    if source is not None:
        known -= set(correction._bystanders)
    if unknown := [label for label in batches.labels if label not in known]:
        raise ValueError(
            f"The correction does not know batch {listing(unknown)}; it maps {listing(correction.sources, 30)} onto "
            f"{correction.target!r}. If the cells were made as one of those was, name it with {option('source')}. "
            "A new kind of batch needs a fit of its own."
        )
    placed = f"are placed as those of {correction.target!r} are"
    warn_of_unassigned(batches, placed if correction._map.EMBEDS else "are left unchanged")
    return batches
