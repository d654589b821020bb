"""Fitting and applying on an AnnData: the steps that the public functions and the command share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._checks.new_values import Guarded, check_new_values
from .._correction.correction import Correction
from .._design.labels import Labels, as_list, find_genes
from .._fit.engine import estimate
from .._fit.options import Options
from .._fit.request import Request
from .._maps.base import STATUS_NAMES
from .._matrix import computes
from .._stats.sample import spread_over_batches
from .._utils.messages import inform, listing, noting_warnings, option, reading_again
from .._values.values import Kind
from .assignment import assign, choose_technical, new_batches, read_technical
from .claims import Output, claim, name_record, spare_counts
from .columns import read_batches, read_confounders, read_labels, select_cells, warn_of_unassigned
from .delivery import Delivery
from .genes import match_genes, own_columns, select_genes, warn_of_unmatched
from .reader import Input
from .slots import Slot, resolve_output

EMBEDDING = Slot("obsm", "X_condo")

_CHECKED_CELLS, _CHECKED_PER_BATCH = 48, 4


def plan_output(
    source: Input, key_added: str | None, out: Any = False, copy: bool = False, embeds: bool = False
) -> Output | None:
    """Where the result goes, or None if it is to be returned. A map that `embeds` turns genes into an embedding."""
    if out is True:
        if key_added is not None or copy:
            raise ValueError("out=True returns the matrix and writes nothing, so leave out key_added and copy.")
        return None
    embedding = source.slot.embedding or embeds
    named = resolve_output(key_added, out, embedding)
    slot = named or (EMBEDDING if embeds else source.slot)
    if embedding != slot.embedding:
        kind = "obsm" if embedding else "X or a layer"
        raise ValueError(
            f"What is read from {str(source.slot)!r} cannot be written to {str(slot)!r}. Write it to {kind}."
        )
    call = "integrate" if embeds else "correct"
    claim(source.adata, [slot], call, named=named is not None or slot == source.slot, copy=copy)
    spare_counts(source, slot, "out" if key_added is None else "key_added")
    if not embedding:
        own_columns(source)
    return name_record(source.adata, source.slot, slot)


def learn(
    source: Input,
    batch_key: str | None,
    confounder_keys: str | Sequence[str] | None,
    moved: object,
    target: object,
    options: Options,
    *,
    genes: Any = None,
    fit_on: Any = None,
    within: str | None = None,
    remove: str | Sequence[str] | None = None,
) -> Correction:
    """`moved` are the batches to change."""
    adata = source.adata
    with noting_warnings() as heard:
        if batch_key is not None:
            batches = read_batches(adata, batch_key, (moved, target), removes=True)
        elif as_list(() if remove is None else remove) and moved is target is within is None:
            batches = Labels("", ("all",), np.zeros(adata.n_obs, int))
        else:
            raise ValueError(
                f"Name the column of batches in {option('batch_key')}. Without one, all samples are of one batch: then "
                f"give {option('remove')}, and none of {option('source')}, {option('target')} and {option('within')}."
            )
        confounders = read_confounders(adata, confounder_keys, batches.key, verbatim=options.kernel is not None)
        request = Request(
            batches,
            confounders,
            moved,
            target,
            fit_on=select_cells(adata, fit_on),
            selected=select_genes(source, genes),
            within=None if within is None else read_labels(adata, within, "within"),
            technical=read_technical(adata, choose_technical(adata, remove, [batch_key, within, *confounders])),
            genes=None if source.slot.embedding else source.genes,
            embedding=source.slot.embedding,
            stated=source.stated,
        )
        if options.method.takes_counts and not (values := source.probe().values).whole:
            advice = f"Round estimated counts, and for logged values leave {option('transform_type')} out."
            need = f"{option('transform_type', 'counts')} takes raw counts, which are whole"
            source.require(values, () if values.kind is Kind.COUNTS else [Kind.COUNTS], need, advice)
        fitted = estimate(source.matrix, request, options)
        warn_of_unassigned(batches)
    chosen = fit_on if isinstance(fit_on, str) else "" if fit_on is None else "<array>"
    correction = Correction._from_fit(fitted, source.genes, source.slot.embedding, heard, fit_on=chosen)
    inform(summary(correction))
    return correction


def summary(correction: Correction) -> str:
    if not correction.sources:
        return f"Learned to remove {listing(correction.remove)}."
    targets = "each level's mean" if correction._centred else listing(dict.fromkeys(correction._references.values()))
    text = f"Learned to map batch {listing(correction.sources)} onto {targets}"
    if correction.remove:
        text += f", after removing {listing(correction.remove)}"
    if arrays := correction._map.parameters():
        counts = np.bincount(arrays["status"].ravel(), minlength=len(STATUS_NAMES))
        what = "Genes" if len(correction.sources) == 1 else "Genes, summed over sources"
        text += f". {what}: " + ", ".join(f"{n:,} {name}" for name, n in zip(STATUS_NAMES, counts, strict=True) if n)
    return f"{text}."


def for_fitted_cells(source: Input, output: Output | None, correction: Correction) -> Delivery:
    with reading_again():
        cells = assign(source.adata, correction)
    return Delivery(source, output, correction, cells, correction.batch_key)


def for_new_cells(
    source: Input, output: Output | None, correction: Correction, batch_key: str | None, batch: object
) -> Delivery:
    """`batch` is the one that all the cells are from, if the user says so."""
    batches = new_batches(source.adata, correction, batch_key, batch)
    cells, correction = assign(source.adata, correction, batches), _for_features(source, correction)
    correction._map.check_cells(cells)
    delivery = Delivery(source, output, correction, cells, batches.key)
    if correction._embedding:
        return delivery
    if computes(source.matrix):
        return replace(delivery, guard=Guarded(correction._map, correction._values, source.stated))
    _check_values(source, correction, np.where(delivery.changed, batches.codes, -1), batches.labels)
    return delivery


def _for_features(source: Input, correction: Correction) -> Correction:
    """The correction, laid out for the columns of this matrix."""
    names, known = source.genes, correction.genes
    if source.slot.embedding != correction._embedding:
        raise ValueError(
            f"This correction was learned on an embedding. Name it, as in {option('obsm', 'X_pca')}."
            if correction._embedding
            else "This correction was learned on genes, so it applies to X or a layer and not to an embedding."
        )
    if names.equals(known):
        return correction
    if correction._embedding:
        raise ValueError(
            f"The correction has {len(known)} dimensions and the embedding {len(names)}. Project the new cells onto "
            "the axes that the correction was learned in."
        )
    places, needed = match_genes(source, known, "correction"), correction._map.needed_genes
    if len(lacking := known[needed[places[needed] < 0]]):
        raise ValueError(
            f"This map mixes genes, so it needs every gene that it was learned on, and the data lack "
            f"{listing(lacking, 5)}. Add them, or fit again on the genes that both have."
        )
    warn_of_unmatched(source, known, "correction")
    return replace(correction, genes=names, _map=correction._map.reindex(find_genes(names, known)))


def _check_values(source: Input, correction: Correction, codes: np.ndarray, labels: Sequence[str]) -> None:
    """Compare a few cells of each batch that will change with those of the fit."""
    n_batches = int(np.count_nonzero(np.bincount(codes + 1)[1:]))
    # The first cells of each batch lie together in a file.
    early = pd.Series(codes).groupby(codes).cumcount().to_numpy() < 20 * _CHECKED_CELLS
    cells = spread_over_batches(np.where(early, codes, -1), max(_CHECKED_CELLS, _CHECKED_PER_BATCH * n_batches))
    rows = source.matrix.rows(cells)
    by_batch = {labels[batch]: rows[codes[cells] == batch] for batch in np.unique(codes[cells])}
    with source.pointing_to([correction._values.kind]):
        check_new_values(
            by_batch,
            source.genes,
            source.stated,
            correction._values,
            correction._notes.profile,
            bool(correction.options["nonnegative"]),
        )
