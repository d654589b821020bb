"""Fitting and applying on an AnnData: the steps that the public functions and the command line share."""

from collections.abc import Sequence
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ._blocks import Matrix
from ._columns import read_batches, read_confounders, select_cells, select_features, warn_of_unassigned
from ._core.batches import Batches, as_label
from ._core.design import build_design
from ._core.engine import RAW_COUNTS, estimate
from ._core.maps import STATUS_NAMES, ScaleShift
from ._core.options import Options
from ._core.overlap import overlap_table
from ._correction import Correction
from ._record import Recorder
from ._report import inform, listing, logger, warn
from ._slots import Slot

_SAMPLED_CELLS = 20


def learn(
    adata: AnnData,
    matrix: Matrix,
    slot: Slot,
    batch_key: str,
    confounder_keys: str | Sequence[str] | None,
    source: object,
    target: object,
    genes: Any,
    fit_on: Any,
    options: Options,
) -> Correction:
    batches = read_batches(adata, batch_key)
    confounders = read_confounders(adata, confounder_keys, batch_key)
    features = slot.features(adata)
    selected = select_features(adata, genes, features, slot.embedding)
    cells = select_cells(adata, fit_on)
    design = build_design(batches, confounders, source, target, options, fit_on=cells, n_features=len(features))
    if target is None and (source is None or len(batches.labels) > len(design.batches)):
        # The user did not ask for this choice and it shapes the result, so it shows at the default log level.
        logger.warning(f"Using batch {design.batches[0]!r} as the target, as it covers the others best.")
    mapping, options = estimate(matrix, design, options, selected)
    warn_of_unassigned(batches)
    correction = Correction(
        batch_key=batches.key,
        confounder_keys=tuple(map(str, confounders)),
        sources=design.batches[1:],
        target=design.batches[0],
        genes=features.copy(),
        options={
            **_storable(options),
            "fit_on": fit_on if isinstance(fit_on, str) else "" if cells is None else "<array>",
        },
        overlap=overlap_table(design),
        _map=mapping,
        _embedding=slot.embedding,
        _bystanders=tuple(label for label in batches.labels if label not in design.batches),
    )
    inform(summary(correction))
    return correction


def summary(correction: Correction) -> str:
    text = f"Learned to map batch {listing(correction.sources)} onto {correction.target!r}"
    if isinstance(correction._map, ScaleShift):
        counts = np.bincount(correction._map.status.ravel(), minlength=len(STATUS_NAMES))
        what = "Genes" if len(correction.sources) == 1 else "Genes, summed over sources"
        text += f". {what}: " + ", ".join(f"{n:,} {name}" for name, n in zip(STATUS_NAMES, counts, strict=True) if n)
    return f"{text}."


def _storable(options: Options) -> dict[str, Any]:
    """The options that shape the result, as text, booleans and numbers."""
    stored = {field.name: getattr(options, field.name) for field in fields(options) if field.name != "n_jobs"}
    kernel = options.kernel
    stored["kernel"] = "" if kernel is None else getattr(kernel, "__qualname__", None) or repr(kernel)
    stored["shrink"] = bool(options.shrink)
    stored["rng"] = int(options.rng) if isinstance(options.rng, Integral) and int(options.rng) < 2**63 else -1
    return stored


def assign_sources(adata: AnnData, correction: Correction, batch_key: str | None, source: object) -> np.ndarray:
    """(cells,) each new cell's position among the correction's sources; -1 for a cell that stays as it is."""
    if source is not None and batch_key is not None:
        raise ValueError(
            "source says that all cells are from one batch, and batch_key that they differ. Give only one."
        )
    if source is not None:
        batches = Batches("source", (as_label(source),), np.zeros(adata.n_obs, int))
    elif batch_key is None and correction.batch_key not in adata.obs.columns:
        raise KeyError(
            f"adata.obs has no column {correction.batch_key!r} to tell the cells' batches. Name another with "
            f"batch_key, or say that all are from one batch, as in source={correction.sources[0]!r}."
        )
    else:
        batches = read_batches(adata, correction.batch_key if batch_key is None else batch_key)
    known = {*correction.sources, correction.target, *correction._bystanders}
    if source is not None:
        known -= set(correction._bystanders)
    if unknown := [label for label in batches.labels if label not in known]:
        raise ValueError(
            f"The correction does not know batch {listing(unknown)}; it maps {listing(correction.sources, 30)} onto "
            f"{correction.target!r}. If the cells were made as one of those was, name it with source. A new kind of "
            "batch needs a fit of its own."
        )
    warn_of_unassigned(batches)
    return batches.positions(correction.sources)


def check_new_values(matrix: Matrix, correction: Correction, sources: np.ndarray) -> None:
    """Warn if the first few cells were plainly not normalised as the fitted ones were."""
    if matrix.lazy:
        return
    values = matrix.rows(np.flatnonzero(sources >= 0)[:_SAMPLED_CELLS])
    values = values[np.isfinite(values) & (values != 0)]
    if correction._map.nonnegative and (values < 0).any():
        warn(
            "These cells have negative values, which this correction floors at zero. Apply it to values that are "
            "normalised as the fitted ones were, before any scaling or centring."
        )
    elif len(values) >= _SAMPLED_CELLS and values.min() > 0 and values.max() > 1 and not (values % 1).any():
        warn(RAW_COUNTS)


def deliver(
    adata: AnnData,
    matrix: Matrix,
    slot: Slot,
    correction: Correction,
    sources: np.ndarray,
    recorder: Recorder | None,
    copy: bool,
) -> Any:
    """Correct the matrix, and return it or write it with its record."""
    result = matrix.transform(correction._map.operation(), sources)
    if slot.embedding and isinstance(values := slot.read(adata), pd.DataFrame):
        result = pd.DataFrame(result, values.index, values.columns)
    if recorder is None:
        return result
    adata = adata.copy() if copy else adata
    recorder.write(adata, result, correction, sources >= 0)
    inform(f"Wrote the corrected values to {str(recorder.written)!r}, and the record to uns[{recorder.name!r}].")
    return adata if copy else None
