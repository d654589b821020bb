"""The query's corrected genes: the engine's own fit, with the reference's stored summary as the target."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._checks.exposure import exposure
from .._checks.labels import check_labels
from .._design.design import design_by_label
from .._design.labels import Labels
from .._fit.engine import for_matrix, resolve
from .._fit.notes import Notes
from .._fit.options import Options
from .._fit.request import Fitted
from .._fit.study import Study
from .._maps.scale_shift import ScaleShift
from .._matrix.floor import Floor
from .._matrix.moments import Moments
from .._summary.summary import Summary, summarise
from .._utils.messages import listing, warn
from .annotate import FOREIGN, Query
from .reference import Reference


def fit_genes(
    reference: Reference,
    query: Query,
    batches: Labels,
    found: Labels,
    given: Labels | None,
    floor: Floor | None,
    options: Options,
    genes: pd.Index,
) -> Fitted:
    """`found` are the cells' labels among the reference's. A batch in which no cell has one is left as it is."""
    linked = [batches.labels[batch] for batch in np.unique(batches.codes[found.codes >= 0]) if batch >= 0]
    if unlinked := [label for label in batches.labels if label not in linked]:
        warn(f"No cell of batch {listing(unlinked)} has a label of the reference, so its genes are not corrected.")
    labels, target = found if linked else replace(found, codes=np.zeros_like(found.codes)), "reference"
    while target in batches.labels:
        target = f"saved {target}"
    if given is not None:
        names = (*reference.labels, *(label for label in given.labels if label not in reference.labels))
        labels = Labels(given.key, names, np.where(query.given == FOREIGN, given.positions(names), labels.codes))
    design = design_by_label(batches.among(linked or batches.labels), labels, target, reference._summary.sizes)
    order, width = np.flatnonzero(query.places >= 0)[np.argsort(query.columns)], query.matrix.shape[1]
    summaries = summarise(query.matrix, design, query.places[order])
    for batch, summary in zip(design.batches[1:], summaries[1:], strict=True):
        # Zeros that a batch was padded with are no values.
        padded = ~query.measured[batches.labels.index(batch), np.argsort(query.columns)]
        summary.moments.missing[:, padded] = summary.sizes[:, None]
    summaries[0] = _as_if_read(reference._summary.take(order), summaries[1].moments, width)
    settled = resolve(options, design, summaries, width)
    notes = Notes(reference=True, exposes=exposure(design, {}, None, 0))
    if not linked:
        unchanged = ScaleShift.identity(len(batches.labels), width, True, False)
        return Fitted.of(unchanged, design, batches, settled, notes=notes)
    if given is not None:
        check_labels(design, summaries)
    if floor is not None:
        heights = [np.full(width, reference._values.floor), *np.repeat(floor.height, len(linked), axis=0)]
        floor = replace(floor, height=np.array(heights))
    study = Study(design, summaries, settled, options, query.matrix, query.places[order], genes, limited=True)
    mapping = for_matrix(options.method.fit(study), study, floor)
    return Fitted.of(mapping, design, batches, settled, notes=notes, lifts_zeros=study.lifts_zeros)


def _as_if_read(target: Summary, seen: Moments, width: int) -> Summary:
    """The stored summary, with the flags and totals of one pass over both it and a query of `width` genes."""
    own = target.moments
    moments = replace(own, n_nonzero=round(own.nonzero.mean(axis=1).sum() * width), n_missing=int(own.missing.sum()))
    moments.note(*seen.seen)
    return replace(target, moments=moments)
