"""The query's corrected genes: the engine's own fit, with the reference's stored summary as the target."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._checks.labels import check_labels
from .._design.labels import Labels
from .._fit.engine import Fitted, Request, resolve
from .._fit.options import Options
from .._fit.study import Study
from .._maps.scale_shift import ScaleShift
from .._matrix.moments import Moments
from .._summary.summary import Summary, summarise
from .._utils.messages import listing, warn
from .annotate import FOREIGN, Query
from .reference import Reference


def fit_genes(
    reference: Reference,
    query: Query,
    found: np.ndarray,
    batches: Labels,
    given: Labels | None,
    genes: pd.Index,
    options: Options,
) -> tuple[Fitted, Request]:
    """`found` is each cell's label or -1. A batch in which no cell has one is left as it is."""
    linked = np.unique(batches.codes[(found >= 0) & (batches.codes >= 0)])
    if unlinked := [label for batch, label in enumerate(batches.labels) if batch not in linked]:
        warn(f"No cell of batch {listing(unlinked)} has a label of the reference, so its genes are not corrected.")
    sources = [batches.labels[batch] for batch in linked] or list(batches.labels)
    request = _request(reference, query, found if len(linked) else np.zeros_like(found), batches, given, sources, genes)
    order = np.flatnonzero(query.places >= 0)[np.argsort(query.columns)]
    columns, n_cells = query.places[order], len(found)
    design = request.lay_out(options, len(columns))

    own = replace(design, cell_batch=design.cell_batch[:n_cells], cell_stratum=design.cell_stratum[:n_cells])
    summaries = summarise(query.matrix, own, columns)
    summaries[0] = _as_if_read(reference._summary.take(order), summaries[1].moments, len(genes))
    resolved = resolve(options, design, summaries, len(genes))
    if not len(linked):
        return Fitted(ScaleShift.identity(len(sources), len(genes), True, False), design, resolved, {}), request
    study = Study(design, summaries, resolved, options, query.matrix, columns)
    if given is not None:
        check_labels(study.design, study.summaries)
    mapping = options.method.fit(study).reindex(pd.Index(columns).get_indexer(pd.RangeIndex(len(genes))))
    return Fitted(mapping, design, resolved, {}), request


def _as_if_read(target: Summary, seen: Moments, width: int) -> Summary:
    """The stored summary, with the flags and totals of one pass over both it and a query of `width` genes."""
    own = target.moments
    moments = replace(own, n_nonzero=round(own.nonzero.mean(axis=1).sum() * width), n_missing=int(own.missing.sum()))
    moments.note(*seen.seen)
    return replace(target, moments=moments)


def _request(
    reference: Reference,
    query: Query,
    found: np.ndarray,
    batches: Labels,
    given: Labels | None,
    sources: list[str],
    genes: pd.Index,
) -> Request:
    """The query's cells, and then a stand-in for each of the reference's, which has a label and no values."""
    names, labels, target = list(reference.labels), found, "reference"
    while target in batches.labels:
        target = f"saved {target}"
    if given is not None:
        names += [label for label in given.labels if label not in reference.labels]
        labels = np.where(query.given == FOREIGN, given.positions(names), found)
    stand_ins = np.repeat(np.arange(len(reference.labels)), reference.n_cells)
    codes = np.append(batches.codes, np.full(len(stand_ins), len(batches.labels)))
    column = pd.Categorical.from_codes(np.append(labels, stand_ins), pd.Index(names, dtype=object))
    confounders = pd.DataFrame({"condo_label" if given is None else given.key: column})
    return Request(Labels(batches.key, (*batches.labels, target), codes), confounders, sources, target, features=genes)
