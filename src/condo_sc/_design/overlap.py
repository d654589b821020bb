"""Judging and tabulating how well the batches of a design overlap."""

import numpy as np
import pandas as pd

from .._utils.messages import listing, option, warn
from .design import Design, describe_finest
from .reading import check_codes
from .strata import combine

_THIN_SHARE = 0.1
_THIN_CELLS = 5
_TABLE_BINS = 8
_OUTLYING = 15


def check_overlap(design: Design) -> None:
    """Refuse a design in which batch and biology cannot be told apart, and warn when they barely can."""
    check_links(design)
    warn_if_thin(design)


def check_links(design: Design) -> None:
    """Warn of confounders that look mistaken, and refuse a design in which a batch has no link to the others."""
    for name in design.strata.continuous:
        _check_numbers(design.confounders[name][design.cell_stratum >= 0].astype(float))
        if design.strata.gram is None:
            check_codes(design.confounders[name])
    require_links(design)


def require_links(design: Design) -> None:
    linked = np.concatenate([[0], *design.rounds])
    if len(linked) < len(design.batches):
        raise ValueError(_explain_gap(design, np.setdiff1d(np.arange(len(design.batches)), linked), linked))


def warn_if_thin(design: Design) -> None:
    pool, thin = design.cover[0].copy(), []
    for batches in design.rounds:
        for batch in batches:
            matched = np.minimum(design.cover[batch], pool).sum()
            smaller = min(design.sizes[batch].sum(), pool.sum())
            if matched < max(_THIN_SHARE * smaller, min(_THIN_CELLS, smaller / 2)):
                thin.append(f"{design.batches[batch]!r} ({matched:.0f} of {design.sizes[batch].sum():.0f} cells)")
        pool += design.cover[batches].sum(axis=0)
    if thin:
        warn(
            f"Thin overlap: few cells have a counterpart in the reference with like {listing(design.confounders)}, "
            f"in batch {', '.join(thin)}. The correction rests on those few; see cs.metrics.overlap, and consider a "
            "coarser confounder."
        )


def _check_numbers(values: pd.Series) -> None:
    low, middle, high = values.quantile([0.1, 0.5, 0.9])
    farthest = values.iloc[np.abs(values - middle).argmax()]
    if abs(farthest - middle) > _OUTLYING * (high - low) > 0:
        warn(
            f"Confounder {values.name!r} has the value {farthest:g}, while most lie from {low:g} to {high:g}. That "
            "distorts the fit. If it stands for a missing value, set it to NaN; if not, take logarithms or ranks."
        )


def _explain_gap(design: Design, unlinked: np.ndarray, linked: np.ndarray) -> str:
    sides = [np.isin(design.cell_batch, side) & (design.cell_stratum >= 0) for side in (unlinked, linked)]
    contrasts = {}
    for name, column in design.confounders.items():
        if name in design.strata.continuous:
            a, b = (column[side] for side in sides)
            apart = a.max() < b.min() or b.max() < a.min()
            text = f"range of {name!r} ({a.min():g} to {a.max():g} against {b.min():g} to {b.max():g})"
        else:
            x, y = (sorted(set(column[side].map(str))) for side in sides)
            apart = not set(x) & set(y)
            text = f"level of {name!r} ({listing(x, 6)} against {listing(y, 6)})"
        if apart:
            contrasts[name] = text
    what = " or ".join(contrasts.values()) or f"values of {listing(design.confounders)}"
    names = [listing((design.batches[batch] for batch in side), 30) for side in (unlinked, linked)]
    who = (
        f"Batches {names[0]} and {names[1]}"
        if len(design.batches) == 2
        else f"Batch {names[0]} and the rest ({names[1]})"
    )
    advice = (
        f"Add a batch that has both (without {option('source')}, every batch is a link), or use a coarser confounder."
    )
    if len(design.batches) > 2:
        advice += f" To correct the rest alone, name them in {option('source')}."
    if nesting := [name for name in contrasts if name not in design.strata.continuous]:
        advice += (
            f" If the batches are nested in {nesting[0]!r}, as patients are in a condition, correct inside each of its "
            f"levels with {option('within', nesting[0])}."
        )
    if design.strata.level.max() + 1 > max(design.sizes.sum() / 2, 50):
        advice = describe_finest(design.strata, design.sizes.sum())
    return f"{who} share no {what}, so batch and biology cannot be told apart. {advice}"


def overlap_table(design: Design) -> pd.DataFrame:
    """One row for each batch and level that has cells or weight: `batch`, `level`, `n_cells` and `weight`.

    A source's weights sum to one. The target's are those of the sources, averaged.
    """
    labels, level = level_labels(design)
    weights = design.sizes / design.sizes.sum()
    if len(design.batches) > 1:
        weights = np.array([design.weights(batch, design.others(batch)) for batch in range(len(design.batches))])
        weights[0] = weights[1:].mean(axis=0)
    n_cells, weight = (np.array([np.bincount(level, row) for row in table]) for table in (design.sizes, weights))
    weight[0, n_cells[0] == 0] = 0
    batch, column = np.nonzero((n_cells > 0) | (weight > 0))
    return pd.DataFrame(
        {
            "batch": np.array(design.batches, dtype=object)[batch],
            "level": labels[column],
            "n_cells": n_cells[batch, column].astype(np.int64),
            "weight": weight[batch, column],
        }
    )


def level_labels(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Names of the levels that a person would read, and each stratum's level.

    Continuous confounders are cut into a few ranges; past the second they are left out.
    """
    strata = design.strata
    fitted = design.cell_stratum >= 0
    codes, texts = [strata.level], []
    for name, column in strata.values.items():
        if name not in strata.continuous:
            texts.append(column.map(str).to_numpy(object))
        elif name in strata.continuous[:2]:
            values = design.confounders[name][fitted].astype(float)
            n_bins = _TABLE_BINS // min(len(strata.continuous), 2)
            edges = np.unique(column)
            if len(edges) > _TABLE_BINS:
                edges = np.quantile(values, np.arange(1, n_bins) / n_bins)
            codes.append(np.searchsorted(edges, column, side="right"))
            part = combine([strata.level, codes[-1]], len(strata))
            ranges = values.groupby(part[design.cell_stratum[fitted]]).agg(["min", "max"]).to_numpy()
            names = [f"{name} {low:.4g}" + (f" to {high:.4g}" if high > low else "") for low, high in ranges]
            texts.append(np.array(names, dtype=object)[part])
    level = combine(codes, len(strata))
    first = np.unique(level, return_index=True)[1]
    return np.array([", ".join(text[i] for text in texts) or "all" for i in first], dtype=object), level
