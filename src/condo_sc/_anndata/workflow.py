"""Fitting and applying on an AnnData: the steps that the public functions and the command line share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._correction.correction import Correction
from .._correction.levels import fit_levels
from .._design.labels import Labels
from .._design.overlap import overlap_table
from .._fit.engine import Fitted, Request, estimate
from .._fit.options import Options
from .._maps.base import STATUS_NAMES
from .._matrix import Matrix, wrap
from .._matrix.operation import Assignment
from .._utils.messages import inform, listing, noting_warnings
from .assignment import assign, choose_technical, new_batches, read_technical, warn_of_gaps
from .columns import column, read_batches, read_confounders, select_cells, select_features, warn_of_unassigned
from .new_values import check_new_values
from .record import Recorder, warn_if_corrected
from .slots import Slot


@dataclass(frozen=True)
class Job:
    """One matrix of an AnnData, and where its result goes."""

    adata: AnnData
    slot: Slot
    matrix: Matrix
    recorder: Recorder | None
    """None if nothing is to be written."""

    @classmethod
    def plan(cls, adata: AnnData, read: Slot, written: Slot | None, n_jobs: int | None, copy: bool = False) -> "Job":
        recorder = None if written is None else Recorder.plan(adata, read, written, copy)
        return cls(adata, read, wrap(read.read(adata), n_jobs), recorder)


@dataclass(frozen=True)
class Delivery:
    """A correction that is laid out for a job's cells and genes, and only needs computing."""

    job: Job
    correction: Correction
    cells: Assignment

    def __post_init__(self) -> None:
        warn_of_gaps(self.cells, self.correction)
        if self.job.recorder is None or self.job.recorder.written != self.job.slot:
            warn_if_corrected(self.job.adata, self.job.slot, self.correction)

    @property
    def changed(self) -> np.ndarray:
        return self.correction._map.changes(self.cells)

    def compute(self) -> Any:
        job = self.job
        result = job.matrix.transform(self.correction._map, self.cells)
        if job.slot.embedding and isinstance(values := job.slot.read(job.adata), pd.DataFrame):
            return pd.DataFrame(result, values.index, values.columns)
        return result

    def deliver(self, copy: bool = False) -> Any:
        """Return the result, or write it with its record."""
        adata, recorder, result = self.job.adata, self.job.recorder, self.compute()
        if recorder is None:
            return result
        recorder.warn_of_raw(adata.raw is not None)
        adata = adata.copy() if copy else adata
        recorder.write(adata, result, self.correction, self.changed)
        inform(f"Wrote the corrected values to {str(recorder.written)!r}, and the record to uns[{recorder.name!r}].")
        return adata if copy else None


def learn(
    job: Job,
    batch_key: str,
    confounder_keys: str | Sequence[str] | None,
    source: object,
    target: object,
    options: Options,
    *,
    genes: Any = None,
    fit_on: Any = None,
    within: str | None = None,
    remove: str | Sequence[str] | None = None,
) -> Correction:
    adata, features = job.adata, job.slot.features(job.adata)
    batches, confounders = read_batches(adata, batch_key), read_confounders(adata, confounder_keys, batch_key)
    selected = select_features(adata, genes, features, job.slot.embedding)
    request = Request(batches, confounders, source, target, select_cells(adata, fit_on), features, job.slot.embedding)

    def fit(request: Request) -> Correction:
        if technical:
            from .._fit.nuisance.fit import estimate_without

            fitted = estimate_without(technical, job.matrix, request, options, selected)
        else:
            fitted = estimate(job.matrix, request, options, selected)
        return as_correction(fitted, request, job.slot.embedding, fit_on)

    with noting_warnings() as heard:
        numeric = choose_technical(adata, remove, [batch_key, within, *confounders])
        technical = read_technical(adata, numeric)
        if within is None:
            correction = fit(request)
        else:
            correction = fit_levels(request, Labels.from_column(column(adata, "obs", within, "within")), fit)
        warn_of_unassigned(batches)
    correction._notes["warnings"] = list(dict.fromkeys([*heard, *correction._notes.get("warnings", ())]))
    if numeric:
        correction._notes["remove"] = numeric
    if given := adata.uns.get("condo_normalisation"):
        correction._notes["normalisation"] = {key: np.asarray(value).tolist() for key, value in given.items()}
    if options.keep_zeros is None and correction.options["keep_zeros"] and options.method.lifts_zeros:
        correction.options["keep_zeros"] = "auto"
    inform(summary(correction))
    return correction


def as_correction(fitted: Fitted, request: Request, embedding: bool, fit_on: Any = None) -> Correction:
    """A fit, with the names that it needs in order to be stored and applied."""
    assert request.features is not None
    batches = fitted.design.batches
    chosen = fit_on if isinstance(fit_on, str) else "" if fit_on is None else "<array>"
    return Correction(
        batch_key=request.batches.key,
        confounder_keys=tuple(map(str, request.confounders)),
        sources=batches[1:],
        target=batches[0],
        genes=request.features.copy(),
        options={**_storable(fitted.options), "fit_on": chosen},
        overlap=overlap_table(fitted.design),
        _map=fitted.map,
        _embedding=embedding,
        _bystanders=tuple(label for label in request.batches.labels if label not in batches),
        _notes=fitted.notes,
    )


def summary(correction: Correction) -> str:
    targets = dict.fromkeys(correction._references.values())
    text = f"Learned to map batch {listing(correction.sources)} onto {listing(targets)}"
    if correction.remove:
        text += f", after removing {listing(correction.remove)}"
    if arrays := correction._map.parameters():
        counts = np.bincount(arrays["status"].ravel(), minlength=len(STATUS_NAMES))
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


def for_fitted_cells(job: Job, correction: Correction) -> Delivery:
    return Delivery(job, correction, assign(job.adata, correction))


def for_new_cells(job: Job, correction: Correction, batch_key: str | None, source: object) -> Delivery:
    cells = assign(job.adata, correction, new_batches(job.adata, correction, batch_key, source))
    correction = correction._for_features(job.slot.features(job.adata), job.slot.embedding)
    correction._map.check_cells(cells)
    check_new_values(job.matrix, correction, cells.source)
    return Delivery(job, correction, cells)
