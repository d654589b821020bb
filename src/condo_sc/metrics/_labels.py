"""Which label of each batch resembles which label of the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import read_batches, read_types
from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._checks.labels import MAX_LABELS, compare, disagreements, profile, telling_genes
from .._checks.resemblance import Finding, Profiles, Resemblance
from .._design.labels import Labels
from .._matrix.threads import serial_blas
from .._summary.summary import Summary, summarise_groups
from .._utils.messages import listing, option, warn

_MAX_BATCHES_IN_PAIRS = 100
_COLUMNS = ["batch", "label", "n_cells", "other_batch", "other_label", "similarity", "same_name", "problem"]


def labels(
    adata: AnnData,
    batch_key: str,
    label_key: str,
    *,
    target: Any = None,
    layer: str | None = None,
    obsm: str | None = None,
    use: Any = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Which label of each batch resembles which label of the others, by expression.

    Use it on uncorrected values, before trusting labels as confounders. The shift between two batches is taken out
    first, whatever their composition. It also pairs up labels that share no name, such as each batch's own clusters.

    Parameters
    ----------
    adata
        Log-normalised cells or samples by genes.
    batch_key, label_key
        The ``obs`` columns of batches and of labels. Cells that lack either are left out.
    target
        Compare each batch with this one alone. By default all pairs are compared, for up to 100 batches.
    layer, obsm, use
        What to read instead of ``X``: a layer's name, an embedding's, or ``use="raw"``.
    n_jobs
        Number of threads; by default one for each core.

    Returns
    -------
    DataFrame
        A row for each label of each batch, against each other batch.

        ``batch``, ``label``, ``n_cells``
            The label in question.
        ``other_batch``, ``other_label``
            The label that it most resembles there.
        ``similarity``
            1 for the same mean expression, and 0 if they differ as much as two labels of one batch do on average.
            Labels of a few cells score lower.
        ``same_name``
            Its similarity to the other batch's label of the same name; missing if there is none.
        ``problem``
            Empty, or what the evidence clearly shows: ``"looks like 'B'"`` or ``"covers 'CD4 T', 'CD8 T'"``.

    Examples
    --------
    >>> import condo_sc as cs
    >>> table = cs.metrics.labels(cs.datasets.simulate(), "batch", "cell_type")
    >>> doubtful = table[table["problem"] != ""]
    """
    evidence = Evidence.read(Input.read(adata, resolve_input(layer, obsm, use), n_jobs), batch_key, label_key)
    batches, names = evidence.batches, np.array(evidence.names, dtype=object)
    if target is None and len(batches.labels) > _MAX_BATCHES_IN_PAIRS:
        raise ValueError(
            f"All pairs are compared for up to {_MAX_BATCHES_IN_PAIRS} batches, and here are {len(batches.labels):,}. "
            f"Name one to compare the others with in {option('target')}."
        )
    usable = evidence.usable
    pairs = [(a, b) for a in usable for b in usable if a < b]
    if target is not None:
        pairs = [(a, evidence.find(target)) for a in usable if a != evidence.find(target)]
    rows = []
    with serial_blas():
        for (batch, other), resemblance, findings in evidence.both_ways(pairs):
            similarity, best = resemblance.similarity, resemblance.nearest
            same = np.full(len(best), np.nan)
            same[resemblance.shared[0]] = similarity[resemblance.shared]
            problems = {label: describe(names[list(matches)]) for label, matches in findings}
            for row, label in enumerate(resemblance.labels[0]):
                own = batch, names[label], evidence.counts[batch, label]
                match = batches.labels[other], names[resemblance.labels[1][best[row]]], similarity[row, best[row]]
                rows.append((*own, *match, same[row], problems.get(label, "")))
    rows.sort(key=lambda row: row[0])
    return pd.DataFrame([(batches.labels[row[0]], *row[1:]) for row in rows], columns=_COLUMNS)


def describe(matches: np.ndarray) -> str:
    return f"{'covers' if len(matches) > 1 else 'looks like'} {listing(matches)}"


@dataclass(frozen=True)
class Evidence:
    """The labels of every batch, from one pass over the matrix."""

    batches: Labels
    names: tuple[str, ...]
    counts: np.ndarray
    """(batches, labels)."""
    profiles: list[Profiles | None]

    @classmethod
    def read(cls, source: Input, batch_key: str, label_key: str) -> "Evidence":
        adata = source.adata
        batches, kinds = read_batches(adata, batch_key), read_types(adata, label_key)
        both = (batches.codes >= 0) & (kinds.codes >= 0)
        groups, n_labels = np.full(adata.n_obs, -1), len(kinds.labels)
        found, groups[both] = np.unique(batches.codes[both] * n_labels + kinds.codes[both], return_inverse=True)
        batch, label = np.divmod(found, max(n_labels, 1))
        if len(np.unique(batch)) < 2:
            raise ValueError(
                f"Labels are compared between batches, and fewer than two of {batch_key!r} have any in {label_key!r}."
            )
        if (most := np.bincount(batch).max()) > MAX_LABELS:
            raise ValueError(
                f"A batch has {most:,} labels in {label_key!r}, and the limit is {MAX_LABELS}. Name a column of "
                "categories, such as the cell type."
            )
        features, advice = source.genes, "Use fewer genes, or fewer batches at a time."
        whole = summarise_groups(source.matrix, groups, len(found), np.arange(len(features)), advice)
        counts = np.zeros((len(batches.labels), n_labels), int)
        counts[batch, label] = whole.sizes
        spans = [slice(*np.searchsorted(batch, [one, one + 1])) for one in range(len(counts))]
        summaries = [Summary.whole(whole.sizes[span], whole.moments[span]) for span in spans]
        genes, none = telling_genes([one for one in summaries if len(one.sizes)]), np.empty((len(found), 0))
        profiles = [
            profile(one, genes, label[span], none[span], none[span], 1)
            for one, span in zip(summaries, spans, strict=True)
        ]
        evidence = cls(batches, kinds.labels, counts, profiles)
        if len(evidence.usable) < 2:
            raise ValueError(
                f"Labels are compared on 10 features or more, in two batches that each have two cells of some label. "
                f"Here are {len(features):,} features, and up to {counts.max():,} cells of a label."
            )
        if left := [
            name for name, one, row in zip(batches.labels, profiles, counts, strict=True) if row.any() and not one
        ]:
            warn(f"Batch {listing(left)} is left out, as it has no label with two cells.")
        return evidence

    @property
    def usable(self) -> list[int]:
        return [batch for batch, one in enumerate(self.profiles) if one is not None]

    def find(self, target: Any) -> int:
        if (batch := self.batches.find(target, "target")) not in self.usable:
            usable = listing(self.batches.labels[one] for one in self.usable)
            raise ValueError(f"{option('target', target)} has too few labelled cells. Choose from {usable}.")
        return batch

    def both_ways(self, pairs: list[tuple[int, int]]) -> Iterator[tuple[tuple[int, int], Resemblance, list[Finding]]]:
        """Each pair of batches and then its reverse, with what is at odds in the first batch's labels."""
        for first, second in pairs:
            if (resemblance := compare(self.profiles[first], self.profiles[second])) is None:
                names = listing(self.batches.labels[batch] for batch in (first, second))
                raise ValueError(f"Fewer than 10 features vary in both of batch {names}. Leave one of them out.")
            for pair, side in (((first, second), resemblance), ((second, first), resemblance.reversed())):
                yield pair, side, disagreements(side, self.counts, self.names, pair)
