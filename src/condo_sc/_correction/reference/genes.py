"""The query's corrected genes: the engine's own fit, with the reference's stored summary as the target."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..._design.batches import Batches
from ..._fit.checks.labels import check_labels
from ..._fit.engine import Fitted, Request, resolve
from ..._fit.method import Study
from ..._fit.options import Options
from ..._maps.scale_shift import ScaleShift
from ..._summary.summary import summarise
from ..._utils.messages import listing, warn
from .annotate import FOREIGN, Query
from .reference import Reference


def fit_genes(
    reference: Reference,
    query: Query,
    found: np.ndarray,
    batches: Batches,
    given: Batches | None,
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
    summaries = summarise(query.matrix, own, columns)[1:]
    resolved = resolve(options, design, summaries, len(genes))
    if not len(linked):
        return Fitted(ScaleShift.identity(len(sources), len(genes), True, False), design, resolved, {}), request
    target, seen = reference._summary.take(order), summaries[0].moments
    if negative := target.moments.negative or seen.negative:
        resolved = replace(resolved, nonnegative=False)
    target = replace(target, moments=replace(target.moments, negative=negative))
    study = Study(design, [target, *summaries], resolved, options, query.matrix, columns)
    if given is not None:
        check_labels(study)
    mapping = options.method.fit(study).reindex(pd.Index(columns).get_indexer(pd.RangeIndex(len(genes))))
    return Fitted(mapping, design, resolved, {}), request


def _request(
    reference: Reference,
    query: Query,
    found: np.ndarray,
    batches: Batches,
    given: Batches | None,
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
    return Request(Batches(batches.key, (*batches.labels, target), codes), confounders, sources, target, features=genes)
