"""Mapping new batches onto a saved reference."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata import workflow
from .._anndata.columns import check_anndata, column, read_batches, warn_of_unassigned
from .._anndata.slots import Slot, resolve_input
from .._anndata.workflow import Delivery, Job
from .._design.labels import Labels
from .._fit.options import Options
from .._matrix.operation import Assignment
from .._reference.annotate import UNLABELLED, Annotation, annotate
from .._reference.genes import fit_genes
from .._reference.groups import Groups
from .._reference.query import prepare
from .._reference.reference import Reference
from .._utils.messages import inform, listing, noting_warnings, option, warn

LABEL, CONFIDENCE, EMBEDDING, LAYER = "condo_label", "condo_confidence", "X_condo", Slot("layers", "condo")
_MOST_UNLABELLED, _NEARLY_ALL = 0.5, 0.95


def map_query(
    query: AnnData,
    reference: Reference,
    batch_key: str | None = None,
    label_key: str | None = None,
    *,
    layer: str | None = None,
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Label new batches, place them on a reference's axes, and correct their genes. The reference does not change.

    Normalise the query as the reference was. Genes are matched by name, in any order; a warning counts those that
    either side lacks. Cells of a distinct type that the reference lacks get no label, and are still corrected.

    Parameters
    ----------
    query
        The new cells or samples by genes: dense, sparse, backed or dask.
    reference
        From :meth:`Reference.from_anndata <condo_sc.Reference.from_anndata>` or
        :meth:`Reference.load <condo_sc.Reference.load>`.
    batch_key
        The ``obs`` column of the query's batches. By default all cells are of one batch, named ``"query"``.
    label_key
        An ``obs`` column of the query's own labels, spelled as the reference's are. They are kept, and only cells
        without one are labelled by expression. Give it for bulk samples.
    layer
        The layer to read instead of ``X``.
    copy
        Return a mapped copy, and leave `query` as it is.
    n_jobs
        Number of threads; by default one for each core. It does not change the result.

    Returns
    -------
    None, or an AnnData if ``copy=True``
        These are written, and ``X`` is left alone.

        ``obs["condo_label"]``
            The reference's labels as categories; missing for a type that the reference lacks.
        ``obs["condo_confidence"]``
            From 0 to 1: the probability of the likeliest label, times that of the type being known. It is 1 for a
            label that was given.
        ``obsm["X_condo"]``
            The cells on the reference's axes, without the batch effect.
        ``layers["condo"]``
            Genes corrected by a scale and a shift; lazy if the query is backed or dask. Its record is in
            ``uns["condo"]`` and ``varm``, as :func:`correct` writes it.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate()
    >>> atlas, query = (adata[adata.obs["batch"] == name].copy() for name in ("v1", "v2"))
    >>> cs.pp.map_query(query, cs.Reference.from_anndata(atlas, "cell_type"))
    """
    check_anndata(query)
    if not isinstance(reference, Reference):
        raise TypeError(
            f"reference must be a Reference, not {type(reference).__name__}. Make one with cs.Reference.from_anndata, "
            "or read a file with cs.Reference.load."
        )
    options = Options(n_jobs=n_jobs)
    job = Job.plan(query, resolve_input(layer, None, None), LAYER, n_jobs, copy)
    mapped = map_cells(job, reference, batch_key, label_key, options)
    written = mapped.delivery.deliver(copy)
    mapped.annotate(written if copy else query)
    inform(mapped.summary())
    return written


@dataclass(frozen=True)
class Mapped:
    """A query that is mapped, and only needs writing."""

    annotation: Annotation
    names: tuple[str, ...]
    delivery: Delivery

    def annotate(self, adata: AnnData) -> None:
        adata.obs[LABEL] = pd.Categorical.from_codes(self.annotation.labels, pd.Index(self.names, dtype=object))
        adata.obs[CONFIDENCE] = self.annotation.confidence
        adata.obsm[EMBEDDING] = self.annotation.points

    def summary(self, noun: str = "cells") -> str:
        counts = pd.Series(np.bincount(self.annotation.labels + 1, minlength=len(self.names) + 1)[1:], self.names)
        common = counts[counts > 0].sort_values(ascending=False, kind="stable")
        return f"Labelled {counts.sum():,} of {len(self.annotation.labels):,} {noun}, as {listing(common.index)}."


def map_cells(job: Job, reference: Reference, batch_key: str | None, label_key: str | None, options: Options) -> Mapped:
    adata, genes = job.adata, job.slot.features(job.adata)
    if job.slot == LAYER:
        raise ValueError(f"The result goes to the layer 'condo'. Give {option('layer')} the uncorrected values.")
    if label_key is not None and label_key == batch_key:
        raise ValueError(f"{label_key!r} is both {option('batch_key')} and {option('label_key')}. Name two columns.")
    whole = Labels("", ("query",), np.zeros(adata.n_obs, int))
    batches = whole if batch_key is None else read_batches(adata, batch_key)
    if not (batches.codes >= 0).any():
        raise ValueError("The query has no cells" + ("." if batch_key is None else f" with a batch in {batch_key!r}."))
    labels = None if label_key is None else Labels.from_column(column(adata, "obs", label_key, "label_key"))
    with noting_warnings() as heard:
        query = prepare(reference, job.matrix, genes, batches, labels)
        annotation = annotate(query, reference._axes, Groups.of(reference._summary))
        _warn_of_doubt(annotation.labels, query.given == UNLABELLED, batches, reference)
        fitted, request = fit_genes(reference, query, annotation.labels, batches, labels, genes, options)
        warn_of_unassigned(batches)
    correction = workflow.as_correction(
        fitted._replace(notes={"warnings": heard, "reference": True}), request, embedding=False
    )
    return Mapped(
        annotation, reference.labels, Delivery(job, correction, Assignment(batches.positions(correction.sources)))
    )


def _warn_of_doubt(labels: np.ndarray, inferred: np.ndarray, batches: Labels, reference: Reference) -> None:
    names, inside = np.array(batches.labels), batches.codes >= 0
    counts = np.zeros((len(names), len(reference.labels) + 1))
    np.add.at(counts, (batches.codes[inside], labels[inside] + 1), 1)
    guessed = np.bincount(batches.codes[inside], inferred[inside]) == counts.sum(axis=1)
    if (foreign := guessed & (counts[:, 0] > _MOST_UNLABELLED * counts.sum(axis=1))).any():
        warn(
            f"Most cells of batch {listing(names[foreign])} resemble no label of the reference. Check that it is of "
            "the same tissue, and normalised in the same way."
        )
    single = guessed & ~foreign & (counts[:, 1:].max(axis=1) > _NEARLY_ALL * counts[:, 1:].sum(axis=1))
    if single.any() and len(reference.labels) > 1:
        warn(
            f"Nearly all cells of batch {listing(names[single])} have one label. With no other type to compare, a "
            "related type that the reference lacks can pass for a batch effect. Check their markers, or give their "
            f"labels with {option('label_key')}."
        )
