"""Matching a query's genes and labels to a reference's, and checking that its values are of the same kind."""

import numpy as np
import pandas as pd

from .._design.labels import Labels
from .._matrix import Matrix
from .._summary.summary import Summary
from .._utils.messages import either, listing, option, warn
from .annotate import FOREIGN, UNLABELLED, Query
from .groups import Groups, summarise_groups
from .reference import Reference

# The share of the axes that a query's genes must hold, and the share below which labels suffer.
_SMALLEST_SHARE, _SMALL_SHARE = 0.1, 0.5
_LARGEST_RATIO = 4.0


def prepare(reference: Reference, matrix: Matrix, genes: pd.Index, batches: Labels, labels: Labels | None) -> Query:
    places = _match_genes(reference, genes)
    given = np.full(len(batches.codes), UNLABELLED) if labels is None else _match_labels(reference, labels, batches)
    shared = np.flatnonzero(places >= 0)
    ascending = np.sort(places[shared])
    summary = summarise_groups(matrix, batches.codes, len(batches.labels), ascending, genes)
    summary = summary.take(np.searchsorted(ascending, places[shared]))
    _check_values(summary, reference._summary.take(shared), batches)
    return Query(matrix, batches.codes, given, places, Groups.of(summary))


def _match_genes(reference: Reference, genes: pd.Index) -> np.ndarray:
    """For each gene of the reference, its place among `genes` or -1."""
    if len(repeated := genes[genes.duplicated()].intersection(reference.genes)):
        raise ValueError(
            f"The query's gene names {listing(repeated, 5)} are repeated, so they cannot be matched. Call "
            "var_names_make_unique() on it."
        )
    first = np.flatnonzero(~genes.duplicated())
    places = np.append(first, -1)[genes[first].get_indexer(reference.genes)]
    missing, extra = reference.genes[places < 0], genes.difference(reference.genes, sort=False)
    if (share := reference._axes.share(places)) < _SMALLEST_SHARE:
        raise ValueError(
            f"Only {(places >= 0).sum():,} of the query's {len(genes):,} genes match the reference's {len(places):,} "
            f"by name ({listing(extra, 3)} against {listing(missing, 3)}), and they hold {share:.0%} of its axes. Set "
            "var_names to the same kind of identifier, symbols or Ensembl IDs. For a small panel of genes, make a "
            "reference of those genes alone."
        )
    notes = []
    if len(missing):
        notes.append(f"{len(missing):,} of the reference's genes are missing from the query ({listing(missing, 5)}).")
    if share < _SMALL_SHARE:
        notes.append(f"The others hold only {share:.0%} of its axes, so close relatives may be confused.")
    if len(extra):
        notes.append(f"{len(extra):,} extra genes are not in the reference and stay as they are ({listing(extra, 5)}).")
    if notes:
        warn(" ".join(notes))
    return places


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
            "cells are corrected with the rest of their batch, and their condo_label is missing."
        )
    return given


def _check_values(query: Summary, reference: Summary, batches: Labels) -> None:
    own, known = query.moments, reference.moments
    how = either("normalize_total and log1p for cells, cs.pp.log_cpm for bulk", "for bulk counts, with --log-cpm")
    advice = f"Normalise the query as the reference was ({how})."
    if known.fractional and not (own.fractional or own.negative) and own.mean.max() > 1:
        raise ValueError(
            f"The query's values are all whole numbers, like raw counts, and the reference's are not. {advice}"
        )
    if own.negative and not known.negative and known.nonzero.sum() < reference.sizes.sum() * known.mean.shape[1] / 2:
        raise ValueError(f"The query has negative values, as after sc.pp.scale, and the reference has none. {advice}")
    sizes = [
        np.sqrt((side.m2 + side.nonzero * side.mean**2).sum(axis=1) / np.maximum(side.nonzero.sum(axis=1), 1))
        for side in (own, known)
    ]
    if len(empty := np.flatnonzero(sizes[0] == 0)):
        raise ValueError(
            f"Batch {listing(batches.labels[batch] for batch in empty)} has nothing but zeros and NaN in the "
            "reference's genes. Leave those cells out."
        )
    ratio = sizes[0] / np.average(sizes[1], weights=reference.sizes)
    if len(odd := np.flatnonzero(np.abs(np.log(ratio)) > np.log(_LARGEST_RATIO))):
        warn(
            f"The values of batch {listing(batches.labels[batch] for batch in odd)} are about {ratio[odd[0]]:.2g} "
            f"times the size of the reference's, so labels and corrected genes may be wrong. {advice}"
        )
