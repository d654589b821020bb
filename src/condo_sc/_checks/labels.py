"""Whether a label means the same cells in every batch, judged from the moments of the fit."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from .._design.design import Design
from .._design.labels import as_label
from .._stats.genes import top_genes
from .._stats.regress import indicators, means_by, slopes_within
from .._stats.sample import every_nth
from .._summary.summary import Summary
from .._utils.messages import either, listing, warn
from .resemblance import Finding, Profiles, Resemblance

_GENES, _BATCHES_FOR_GENES = 500, 3
# With fewer features, a map that rotates them looks like a swap.
_FEWEST_GENES, _FEWEST_CELLS = 10, 3
MAX_LABELS = 200
"""In one batch. More are identifiers rather than kinds of cell, and are not compared."""
_ENOUGH_CELLS, _SHOWN = 20, 12
# The batches share one gain. A gene whose spread departs from it by this factor would outweigh all the others.
_OTHER_UNITS = 30


def check_labels(design: Design, summaries: Sequence[Summary]) -> None:
    """Warn of labels that are spelled differently, swapped, coarser in some batches, or each batch's own numbers."""
    strata = design.strata
    keys = [key for key in strata.values if key not in strata.continuous]
    if not keys or strata.gram is not None:
        return
    genes, held = telling_genes(summaries), [np.flatnonzero(row) for row in design.sizes]
    for axis, key in enumerate(keys):
        _, first, level = np.unique(strata.codes[:, axis], return_index=True, return_inverse=True)
        if len(first) < 2:
            continue
        names = [as_label(value) for value in strata.values[key].iloc[first]]
        counts = np.array([np.bincount(level, row, len(names)) for row in design.sizes])
        others = np.delete(strata.codes, axis, axis=1)
        profiles = [
            profile(summary, genes, level[rows], others[rows], strata.position[rows], _FEWEST_CELLS)
            for summary, rows in zip(summaries, held, strict=True)
        ]
        if lines := _describe(profiles, counts, names, design.batches):
            more = f"; and {len(lines) - _SHOWN:,} more" if len(lines) > _SHOWN else ""
            warn(
                f"The labels in {key!r} seem to differ in meaning between batches: {'; '.join(lines[:_SHOWN])}{more}. "
                "Batches are compared label by label, so the correction may be wrong. Give like cells one name in all "
                f"batches{either(', or infer shared states with cs.pp.match; cs.pl.labels shows the evidence', '')}."
            )


def telling_genes(summaries: Sequence[Summary]) -> np.ndarray:
    """The genes that vary most in a few batches. The choice ignores the labels, so it cannot make noise look real."""
    few = [summaries[batch] for batch in every_nth(np.arange(len(summaries)), _BATCHES_FOR_GENES)]
    return top_genes(np.sum([one.moments.with_zeros(one.sizes).merged().variance for one in few], axis=0), _GENES)


def profile(
    summary: Summary, genes: np.ndarray, level: np.ndarray, others: np.ndarray, position: np.ndarray, fewest: int
) -> Profiles | None:
    """A batch's labels of `fewest` cells or more, if they can be compared.

    `level` is each group's label. `others` and `position` are its other categories and its numbers, whose effects are
    taken out as far as the labels do not explain them.
    """
    labels, own = np.unique(level, return_inverse=True)
    sizes = np.bincount(own, summary.sizes)
    kept = sizes >= fewest
    if not 0 < kept.sum() <= MAX_LABELS or len(genes) < _FEWEST_GENES or sizes.sum() <= len(sizes):
        return None
    spread = summary.moments.take(genes).with_zeros(summary.sizes)
    whole, squares = spread.merged(), spread.squares.sum(axis=0)
    means = np.where(spread.n > 0, spread.mean, whole.mean)
    if len(labels) < len(level):
        few = [indicators(column) for column in others.T if len(np.unique(column)) <= MAX_LABELS]
        effects = np.hstack([position, *few])
        adjusted = means - effects @ slopes_within(own, effects, means, summary.sizes)
        means = means_by(own, adjusted, summary.sizes)
        squares += summary.sizes @ (adjusted - means[own]) ** 2
    else:
        means = means[np.argsort(own)]
    variance = squares / np.maximum(whole.n - len(labels), 1)
    return Profiles(labels[kept], sizes[kept], means[kept], variance, labels)


def compare(first: Profiles | None, second: Profiles | None) -> Resemblance | None:
    """None if the two have too few genes that vary in both."""
    if first is None or second is None:
        return None
    varying = (first.variance > 0) & (second.variance > 0)
    if varying.any():
        ratios = np.log(first.variance[varying] / second.variance[varying])
        varying[varying] = np.abs(ratios - np.median(ratios)) < 2 * np.log(_OTHER_UNITS)
    return Resemblance.between(first, second, varying) if varying.sum() >= _FEWEST_GENES else None


def disagreements(
    resemblance: Resemblance | None, counts: np.ndarray, names: Sequence[str], pair: tuple[int, int]
) -> list[Finding]:
    """The labels of a batch that are at odds with another's. `counts` is (batches, labels), of all the batches."""
    held, found = counts > 0, {}
    own, other = held[pair[0]], held[pair[1]]
    for label, matches in resemblance.findings[0] if resemblance else ():
        if min(counts[pair[0], label], counts[pair[1], list(matches)].max()) < _FEWEST_CELLS:
            continue
        # Two names that some batch uses side by side are two things, however alike.
        if other[label] or len(matches) > 1 or not (held[:, label] & held[:, matches[0]]).any():
            found[label] = matches
    spellings = {_plain(names[label]): label for label in np.flatnonzero(other & ~own).tolist()}
    for label in np.flatnonzero(own & ~other).tolist():
        if (match := spellings.get(_plain(names[label]))) is not None and not (held[:, label] & held[:, match]).any():
            found[label] = (match,)
    return [Finding(label, found[label]) for label in sorted(found)]


def _plain(name: str) -> str:
    """A name without what is only a matter of spelling. The signs in 'CD4+' and 'CD4-' are not."""
    words = re.split(r"[\s_]+|(?<=[^\W\d])[-.](?=[^\W\d])", name.casefold())
    return "".join(re.sub(r"(?<=[a-z]{4})s$", "", word) for word in words if word not in ("cell", "cells"))


def _partners(counts: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each source with the batch that knows most of its labels, among the target and the sources that have more."""
    known = np.minimum(counts, _ENOUGH_CELLS)
    order = np.append(0, 1 + np.argsort(-known[1:].sum(axis=1), kind="stable"))
    for rank, batch in enumerate(order[1:], 1):
        overlap = known[order[:rank]] @ known[batch]
        # An earlier batch that does nearly as well is preferred, so that most are compared with the target.
        yield int(batch), int(order[np.argmax(overlap >= 0.75 * overlap.max())])
        if overlap[0] < 0.75 * overlap.max():
            yield int(batch), 0


def _describe(
    profiles: list[Profiles | None], counts: np.ndarray, names: list[str], batches: Sequence[str]
) -> list[str]:
    """A line for each disagreement, with all the batches that have it."""
    rows = []
    for batch, partner in _partners(counts):
        resemblance = compare(profiles[batch], profiles[partner])
        forward = disagreements(resemblance, counts, names, (batch, partner))
        backward = disagreements(resemblance and resemblance.reversed(), counts, names, (partner, batch))
        for found, opposite, first in ((forward, backward, True), (backward, forward, False)):
            for label, matches in found:
                # The other side may say the same, or say it better with one label that covers several.
                said = [len(theirs) for other, theirs in opposite if other in matches and label in theirs]
                if len(matches) > 1 or not said or (first and max(said) == 1):
                    rows.append((first, label, matches, partner, batches[batch]))
    lines = []
    table = pd.DataFrame(rows, columns=["first", "label", "matches", "partner", "batch"])
    for (first, label, matches, partner), group in table.groupby(list(table.columns[:4]), sort=False)["batch"]:
        sides = listing(group, 3), repr(batches[partner])
        here, there = sides if first else sides[::-1]
        verb = "covers" if len(matches) > 1 else "looks like"
        lines.append(f"{names[label]!r} in batch {here} {verb} {listing(names[match] for match in matches)} in {there}")
    return lines
