"""Batches that are corrected inside each level of a column, such as patients inside their condition."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from .._utils.messages import listing, option, warn
from .labels import Labels, as_list


def as_text(groups: Labels) -> np.ndarray:
    """(cells,) each one's label, or "" if it has none."""
    return np.array([*groups.labels, ""], object)[groups.codes]


def is_crossed(batches: Labels, levels: Labels) -> bool:
    """Whether some batch has cells in several levels."""
    own = _pairs(batches, levels)[0]
    return len(np.unique(own)) < len(own)


def cross(batches: Labels, levels: Labels) -> Labels:
    """Each batch's part in each level, as a batch of its own."""
    batch, level = _pairs(batches, levels)
    labels = tuple(_part(batches.labels[i], levels.labels[j]) for i, j in zip(batch, level, strict=True))
    codes = np.searchsorted(batch * len(levels.labels) + level, batches.codes * len(levels.labels) + levels.codes)
    return Labels(batches.key, labels, np.where((batches.codes >= 0) & (levels.codes >= 0), codes, -1))


def split(
    batches: Labels, levels: Labels, source: object, target: object, cells: pd.Index
) -> dict[str, tuple[Labels, list[str] | None, str | None]]:
    """For each level that has something to correct: its batches, sources and target. Other cells have no batch."""
    crossed = is_crossed(batches, levels)
    sources, targets = (
        None if given is None else {batches.labels[batches.find(label, argument)] for label in as_list(given)}
        for given, argument in ((source, "source"), (target, "target"))
    )
    if targets is None and crossed:
        targets = _in_every_level(batches, levels, sources or set(), cells)
    parts, alone = {}, []
    for code, level in enumerate(levels.labels):
        inside = replace(batches, codes=np.where(levels.codes == code, batches.codes, -1))
        labels = [batches.labels[i] for i in np.unique(inside.codes) if i >= 0]
        names = {label: _part(label, level) if crossed else label for label in labels}
        moved, fixed = ([names[label] for label in labels if label in (named or ())] for named in (sources, targets))
        if len(fixed) > 1:
            raise ValueError(f"{option('target')} names {listing(fixed)}, all in level {level!r}. Name one in each.")
        if len(labels) == 1:
            alone.append(level)
        elif labels and (sources is None or moved):
            own = Labels(batches.key, tuple(names.values()), inside.positions(labels))
            parts[level] = own, moved or None, fixed[0] if fixed else None
    if not parts:
        raise ValueError(
            f"No level of {levels.key!r} holds two batches of {batches.key!r} to compare. {option('within')} names the "
            "coarser column, such as the condition, and the batches are the patients inside it."
        )
    if alone:
        warn(f"Level {listing(alone)} of {levels.key!r} holds only one batch, and is left unchanged.")
    if n_cells := int(((levels.codes < 0) & (batches.codes >= 0)).sum()):
        warn(f"{n_cells:,} cells have no level of {levels.key!r}, and teach nothing.")
    return parts


def balance(levels: Labels, columns: Sequence[Labels]) -> np.ndarray | None:
    """(cells,) weights that give all levels the same mix of those technical `columns` which they have in common."""
    shared = [column for column in columns if _common(column, levels).any()]
    if not shared or not (mix := _common(joint := reduce(cross, shared), levels)).any():
        return None
    # What some level lacks has next to no say, which counts only in a gene that the rest leave alone.
    return (mix[:, None] / np.maximum(_counts(joint, levels), 1))[joint.codes, levels.codes] + 1e-9


def _counts(batches: Labels, levels: Labels) -> np.ndarray:
    """(batches, levels) numbers of cells."""
    counts = np.zeros((len(batches.labels) + 1, len(levels.labels) + 1))
    np.add.at(counts, (batches.codes, levels.codes), 1)
    return counts[:-1, :-1]


def _common(batches: Labels, levels: Labels) -> np.ndarray:
    """(batches,) each one's cells in its smallest level."""
    return _counts(batches, levels).min(axis=1, initial=np.inf)


def _in_every_level(batches: Labels, levels: Labels, sources: set[str], cells: pd.Index) -> set[str]:
    """The batch that has most cells in its smallest level, if any is in all. As the target it adds no difference."""
    smallest = _common(batches, levels) * [label not in sources for label in batches.labels]
    # Among equals the cells' names choose, since the batches' names and order must not.
    best = min(np.flatnonzero(smallest == smallest.max()), key=lambda batch: cells[batches.codes == batch].min())
    return {batches.labels[best]} if smallest.max() > 0 else set()


def _pairs(batches: Labels, levels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The batch and the level of each combination that has cells, in order."""
    both = (batches.codes >= 0) & (levels.codes >= 0)
    return np.divmod(np.unique((batches.codes * len(levels.labels) + levels.codes)[both]), max(len(levels.labels), 1))


def _part(batch: str, level: str) -> str:
    return f"{batch} | {level}"
