"""Mapping an AnnData onto a reference: the steps that the public function and the command share."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from .._anndata.assignment import assign
from .._anndata.claims import check_key, claim, name_record, spare_counts
from .._anndata.columns import column, read_batches, read_types, warn_of_unassigned
from .._anndata.delivery import Delivery
from .._anndata.genes import match_genes, own_columns, warn_of_unmatched
from .._anndata.provenance import companions
from .._anndata.reader import Input
from .._anndata.slots import Slot
from .._anndata.writer import Result, inferred_labels
from .._checks.new_values import check_query, require_alike
from .._correction.correction import Correction
from .._design.labels import Labels
from .._fit.options import Options
from .._matrix.floor import Floor
from .._matrix.mapped import mapped
from .._matrix.operation import Assignment
from .._store.records import DEFAULT_NAME
from .._summary.summary import summarise_groups
from .._utils.messages import inform, listing, noting_warnings, option, warn
from .._values.recognise import rounding_error
from .._values.values import SAME_SIZE_OF_A_QUERY, Values
from .annotate import FOREIGN, UNLABELLED, Query, annotate
from .genes import fit_genes
from .groups import Groups
from .measured import measured_genes
from .reference import Reference

# The share of the axes that a query's genes must hold, and the share below which labels suffer.
_SMALLEST_SHARE, _SMALL_SHARE = 0.1, 0.5
_MOST_UNLABELLED, _NEARLY_ALL = 0.5, 0.95


def plan_mapping(
    source: Input,
    reference: Reference,
    batch_key: str | None,
    label_key: str | None,
    options: Options,
    key_added: str | None = None,
    copy: bool = False,
    gene_symbols: str | None = None,
) -> Result:
    """Its arrays are the labels, the confidences and the embedding, and then whatever is transferred."""
    adata, key = source.adata, DEFAULT_NAME if key_added is None else key_added
    check_key(key)
    layer, slots = (
        Slot("layers", key),
        [Slot("obs", f"{key}_label"), Slot("obs", f"{key}_confidence"), Slot("obsm", f"X_{key}")],
    )
    if source.slot == layer:
        raise ValueError(
            f"The result would replace the layer {key!r} that is read. Name it with {option('key_added')}."
        )
    if label_key is not None and label_key == batch_key:
        raise ValueError(f"{label_key!r} is both {option('batch_key')} and {option('label_key')}. Name two columns.")
    claim(adata, [layer], "map_query", named=key_added is not None, copy=copy)
    spare_counts(source, layer, "key_added")
    further = [] if reference._anchors is None else [field.slot(key) for field in reference._anchors.fields]
    claim(adata, [*slots, *further], "map_query", named=False, copy=copy)
    own_columns(source)
    output = name_record(adata, source.slot, layer)
    with noting_warnings() as heard:
        whole = Labels("", ("query",), np.zeros(adata.n_obs, int))
        batches = whole if batch_key is None else read_batches(adata, batch_key)
        if not (batches.codes >= 0).any():
            raise ValueError("The query has no cells" + (f" with a batch in {batch_key!r}." if batch_key else "."))
        given = None if label_key is None else read_types(adata, label_key, reference.labels)
        query, values, floor = _prepare(_renamed(source, gene_symbols), reference, batches, given)
        found = annotate(query, reference._axes, Groups.of(reference._summary))
        _warn_of_doubt(found.labels, query.given == UNLABELLED, batches, reference)
        labels = Labels(str(slots[0].key), reference.labels, found.labels)
        fitted = fit_genes(reference, query, batches, labels, given, floor, options, source.genes)
        warn_of_unassigned(batches, "get no label. Neither their genes nor their places are corrected")
    correction = Correction._from_fit(replace(fitted, values=values), source.genes, False, heard)
    delivery = Delivery(source, output, correction, assign(adata, correction, batches), batches.key)
    arrays = dict(zip(slots, (labels.as_categorical(), found.confidence, found.points), strict=True))
    if reference._anchors is not None:
        arrays |= reference._anchors.transfer(found.points, found.labels, key)
    result = inferred_labels(adata, "map_query", label_key, arrays)
    inferred = dict(result.inferred)
    for slot in further:
        if isinstance(arrays[slot], pd.Categorical):
            inferred |= inferred_labels(adata, "map_query", None, {slot: arrays[slot]}).inferred
    in_use = {*arrays, Slot("obs", batch_key), Slot("obs", label_key)}
    outdated = [slot for slot in companions(adata, slots[0]) if slot not in in_use]
    return replace(result, deliveries=[delivery], inferred=inferred, outdated=outdated)


def summary(result: Result, noun: str = "cells") -> str:
    labels = pd.Series(next(iter(result.arrays.values())))
    counts = labels.value_counts(sort=False).sort_values(ascending=False, kind="stable")
    return f"Labelled {counts.sum():,} of {len(labels):,} {noun}, as {listing(counts.index[counts > 0])}."


def _renamed(source: Input, gene_symbols: str | None) -> Input:
    """With the names by which genes are matched. A gene without a symbol keeps its name."""
    if gene_symbols is None:
        return source
    symbols = column(source.slot.owner(source.adata), "var", gene_symbols, "gene_symbols").astype(object)
    names = pd.Index(np.where(symbols.isna(), source.genes, symbols.astype(str)), dtype=object)
    return replace(source, genes=make_index_unique(names))


def _prepare(
    source: Input, reference: Reference, batches: Labels, given: Labels | None
) -> tuple[Query, Values, Floor | None]:
    """The query as the reference reads it, what its values are, and the floor that was taken off them."""
    places, usual = _match_genes(source, reference), reference._values
    n_matched = int((places >= 0).sum())
    labels = np.full(len(batches.codes), UNLABELLED) if given is None else _match_labels(reference, given, batches)
    probe, matrix, floor = source.probe(batches), source.matrix, None
    with source.pointing_to([usual.kind]):
        require_alike(probe.values, usual, "the query", "reference", SAME_SIZE_OF_A_QUERY)
    if usual.floor:
        height = usual.floor if probe.values.floor is None else probe.values.floor
        floor = Floor(np.full((1, matrix.shape[1]), height), rounding_error(probe.rows))
        matrix = mapped(matrix, floor, Assignment(np.zeros(matrix.shape[0], int)))
    shared = np.flatnonzero(places >= 0)
    ascending, advice = np.sort(places[shared]), "Map fewer batches at a time."
    own = summarise_groups(matrix, batches.codes, len(batches.labels), ascending, advice)
    own = own.take(np.searchsorted(ascending, places[shared]))
    measured = measured_genes(own, reference._summary.take(shared))
    if len(kept := np.flatnonzero(measured.any(axis=0))):
        places[np.delete(shared, kept)] = -1
        own, shared, measured = own.take(kept), shared[kept], measured[:, kept]
    with source.pointing_to([usual.kind]):
        check_query(own, reference._summary.take(shared), batches.labels, usual)
    query = Query(matrix, batches.codes, labels, places, Groups.of(own), measured)
    _check_measured(query, batches, reference, n_matched)
    return query, probe.values, floor


def _match_genes(source: Input, reference: Reference) -> np.ndarray:
    """For each gene of the reference, its column in the query or -1."""
    places = match_genes(source, reference.genes, "reference", takes_symbols=True)
    _require_share(reference._axes.share(places))
    warn_of_unmatched(source, reference.genes, "reference")
    return places


def _require_share(share: float) -> None:
    if share < _SMALLEST_SHARE:
        raise ValueError(
            f"The query's genes hold only {share:.0%} of the reference's axes. For a small panel of genes, make a "
            "reference of those genes alone."
        )


def _check_measured(query: Query, batches: Labels, reference: Reference, n_matched: int) -> None:
    share = min(reference._axes.share(query.places_of(batch)) for batch in range(len(batches.labels)))
    _require_share(share)
    if share < _SMALL_SHARE:
        warn(f"The query's genes hold only {share:.0%} of the reference's axes, so close relatives may be confused.")
    if (lacking := n_matched - query.measured.sum(axis=1)).any():
        inform(
            f"Batch {listing(np.array(batches.labels)[lacking > 0])} has only NaN or padded zeros in up to "
            f"{lacking.max():,} genes, which count as absent."
        )


def _match_labels(reference: Reference, labels: Labels, batches: Labels) -> np.ndarray:
    given = labels.positions(reference.labels)
    given[(given < 0) & (labels.codes >= 0)] = FOREIGN
    given[batches.codes < 0] = UNLABELLED
    foreign = [label for label in labels.labels if label not in reference.labels]
    usable = np.bincount(batches.codes[(batches.codes >= 0) & (given != FOREIGN)], minlength=len(batches.labels))
    if len(unlinked := np.flatnonzero(usable == 0)):
        raise ValueError(
            f"Batch {listing(batches.labels[batch] for batch in unlinked)} shares no label with the reference "
            f"({listing(foreign)} against {listing(reference.labels)}), so batch and biology cannot be told apart. "
            f"Spell the labels as the reference does, or leave out {option('label_key')} to have them inferred."
        )
    if foreign:
        warn(
            f"The reference lacks {listing(foreign)} of {labels.key!r}; it has {listing(reference.labels, 30)}. Those "
            "cells are corrected with the rest of their batch, and they get no label."
        )
    return given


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
