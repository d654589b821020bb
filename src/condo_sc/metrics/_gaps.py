"""How far apart the batches' means are within each level, over all genes and gene by gene."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._matrix.moments import Spread
from .._stats.sample import members
from ._cells import Cells
from ._sample import Sample

HARM_SIZE, HARM_ERRORS = 0.5, 3
_FEWEST_CELLS = 3
_LISTED = 50


class Contrast(NamedTuple):
    """The cells of one level in one batch, and in the batch that it is compared with."""

    level: int
    batch: int
    own: np.ndarray
    reference: np.ndarray


class Changes(NamedTuple):
    harm: float
    """Genes in 1,000 whose gap clearly grew in some level, averaged over the batches."""
    mended: float
    """The same for gaps that clearly shrank."""
    levels: pd.Series
    """The harm within each level."""
    worst: pd.DataFrame
    """For the genes harmed most: `gene`, `level`, `batch`, and the gaps `before` and `after`."""


def contrasts(cells: Cells) -> Iterator[list[Contrast]]:
    """For each level, every batch against the target, or else against the batch that has most of the level."""
    for level, inside in members(cells.level).items():
        groups = {batch: inside[own] for batch, own in members(cells.batch[inside]).items()}
        reference = groups.pop(max(groups, key=lambda batch: (cells.targets[batch], len(groups[batch]))))
        if groups:
            yield [Contrast(level, batch, own, reference) for batch, own in groups.items()]


def within_variance(sample: Sample, cells: Cells, otherwise: np.ndarray | float = 0.0) -> np.ndarray:
    """Each gene's variance within the groups of batch and level, or `otherwise` if no group has two values of it."""
    dof, total = np.zeros((2, sample.width))
    for own in members(cells.groups).values():
        if len(own) > 1:
            group = sample[own].spread()
            dof, total = dof + np.maximum(group.n - 1, 0), total + group.squares
    return np.where(dof > 0, total / np.maximum(dof, 1), otherwise)


def squared_gaps(sample: Sample, cells: Cells, variance: np.ndarray | float = 0.0) -> pd.DataFrame:
    """For each batch and level, the mean over genes of the squared distance to the level's reference batch.

    Sampling noise is subtracted, so an entry may be negative. The unit is the variance of the target's cells.
    `variance` stands in for the noise where these cells have no replicates.
    """
    target = sample[cells.batch == 0].spread()
    unit = target.squares.sum() / max(np.maximum(target.n - 1, 0).sum(), 1) or 1.0
    pooled, rows = within_variance(sample, cells, variance), []
    for level in contrasts(cells):
        goal = sample[level[0].reference].spread()
        goal_noise = _noise(goal, pooled)
        for one in level:
            group = sample[one.own].spread()
            squares = (group.mean - goal.mean) ** 2 - _noise(group, pooled) - goal_noise
            if (seen := (group.n > 0) & (goal.n > 0)).any():
                weight = 1 / (1 / len(one.own) + 1 / len(one.reference))
                rows.append((one.batch, one.level, weight, squares[seen].mean() / unit))
    return pd.DataFrame(rows, columns=["batch", "level", "weight", "square"])


def pooled_gap(squares: pd.DataFrame) -> float:
    return max(np.average(squares["square"], weights=squares["weight"]), 0.0) ** 0.5 if len(squares) else np.nan


def changes(sides: Sequence[Sample], cells: Cells) -> Changes:
    """Which genes' gaps grew or shrank by more than a fixed size and than their sampling error explains."""
    harmed: dict[int, np.ndarray] = {}
    mended: dict[int, np.ndarray] = {}
    shares, worst = [], []
    for level in contrasts(cells):
        goals = [side[level[0].reference].spread() for side in sides]
        for one in level:
            if min(len(one.own), len(one.reference)) < _FEWEST_CELLS:
                continue
            groups = [side[one.own].spread() for side in sides]
            gaps = [group.mean - goal.mean for group, goal in zip(groups, goals, strict=True)]
            errors = [np.sqrt(_noise(group, 0) + _noise(goal, 0)) for group, goal in zip(groups, goals, strict=True)]
            growth = np.abs(gaps[1]) - np.abs(gaps[0])
            growth[np.min([part.n for part in (*groups, *goals)], axis=0) < _FEWEST_CELLS] = 0
            grew = growth > np.maximum(HARM_SIZE, HARM_ERRORS * errors[1])
            shrank = -growth > np.maximum(HARM_SIZE, HARM_ERRORS * errors[0])
            harmed[one.batch] = harmed.get(one.batch, False) | grew
            mended[one.batch] = mended.get(one.batch, False) | shrank
            shares.append((one.level, 1000 * grew.mean()))
            genes = np.flatnonzero(grew)[np.argsort(-growth[grew])[:_LISTED]]
            worst += [(gene, one.level, one.batch, gaps[0][gene], gaps[1][gene], growth[gene]) for gene in genes]
    table = pd.DataFrame(worst, columns=["gene", "level", "batch", "before", "after", "growth"])
    table = table.sort_values("growth", ascending=False, kind="stable").drop_duplicates("gene")
    harm, good = (1000 * np.mean([m.mean() for m in masks.values()]) if masks else np.nan for masks in (harmed, mended))
    levels = pd.DataFrame(shares, columns=["level", "harm"]).astype({"level": int}).groupby("level")["harm"].mean()
    return Changes(float(harm), float(good), levels, table.head(_LISTED))


def movements(sides: Sequence[Sample], batch: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each batch, with every gene's mean before and the change in that mean."""
    for code, own in members(batch).items():
        before, after = (side[own].spread().mean for side in sides)
        yield code, before, after - before


def _noise(spread: Spread, fallback: np.ndarray | float) -> np.ndarray:
    """The variance of the mean. A single cell has no variance of its own, and takes `fallback`."""
    return np.where(spread.n > 1, spread.squares / np.maximum(spread.n - 1, 1), fallback) / np.maximum(spread.n, 1)
