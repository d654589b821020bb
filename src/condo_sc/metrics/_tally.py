"""Every score of a before and an after, gathered over the sets of cells that are scored apart."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from . import _gaps, _scores
from ._cells import Cells
from ._sample import Sample

SIDES = ("before", "after")
METRICS = ("gap", "mixing", "purity", "neighbors_kept", "harm", "ilisi", "silhouette_batch", "silhouette_label")

Version = tuple[Cells, Sample, Sample]
"""Some cells, with their values before and after."""


@dataclass(frozen=True)
class Scores:
    """Tables with the columns `before` and `after`."""

    overall: pd.DataFrame
    """Indexed by metric."""
    levels: dict[str, pd.DataFrame]
    """The `gap`, `mixing` and `purity` of each level."""
    batches: pd.DataFrame
    """The gap of each batch."""
    changes: list[_gaps.Changes]
    """One for each set of cells, if both sides hold genes."""


def tally(
    versions: Iterable[Version], cells: Cells, in_components: bool = False, whole: Sample | None = None
) -> Scores:
    """`in_components` measures gaps as when genes are compared with an embedding.

    `whole` holds all the `cells` before, and tells the noise to a fold that is too small to have replicates.
    """
    # Folds are never pooled before scoring: their errors cancel, which would flatter the fit all over again.
    totals, squares, strangers, purities = ({side: [] for side in SIDES} for _ in range(4))  # type: ignore[var-annotated]
    changes = []
    for own, before, after in versions:
        points = [_scores.coordinates(before), _scores.coordinates(after)]
        harm = np.nan
        if cells.keys is not None and not (before.embedding or after.embedding):
            changes.append(_gaps.changes([before, after], own))
            harm = changes[-1].harm
        variance: np.ndarray | float = 0.0
        if in_components or before.embedding != after.embedding:
            # Components gather a batch effect that genes spread thin, so gaps need like spaces.
            before, after = (Sample("", place[:, : _scores.N_COMPONENTS], np.arange(len(own))) for place in points)
        elif whole is not None and np.bincount(own.groups).max() < 2:
            variance = _gaps.within_variance(whole, cells)
        for side, sample, place in zip(SIDES, (before, after), points, strict=True):
            scores = {
                "neighbors_kept": _scores.neighbors_kept(points[0], place, own.batch),
                "ilisi": _scores.ilisi(place, own.batch),
            }
            if cells.keys is not None:
                squares[side].append(_gaps.squared_gaps(sample, own, variance))
                strangers[side].append(found := _scores.strangers(place, own.batch, own.level))
                purities[side].append(pure := _scores.purity(place, own.level))
                scores |= {
                    "mixing": found["found"].sum() / found["expected"].sum() if len(found) else np.nan,
                    "purity": pure.mean(),
                    "harm": harm if side == "after" else 0 * harm,
                    "silhouette_batch": _scores.batch_silhouette(place, own.batch, own.level),
                    "silhouette_label": _scores.label_silhouette(place, own.level),
                }
            totals[side].append(scores)

    overall = pd.DataFrame({side: pd.DataFrame(totals[side], columns=METRICS, dtype=float).mean() for side in SIDES})
    levels = {name: pd.DataFrame(np.nan, np.unique(cells.level), SIDES) for name in ("gap", "mixing", "purity")}
    batches = pd.DataFrame(np.nan, np.unique(cells.batch[cells.batch > 0]), SIDES)
    for side in SIDES if cells.keys is not None else ():
        table = _stack(squares[side])
        overall.loc["gap", side] = _gaps.pooled_gap(table)
        for column, result in (("level", levels["gap"]), ("batch", batches)):
            result[side] = pd.Series(
                {code: _gaps.pooled_gap(part) for code, part in table.groupby(column)}, dtype=float
            )
        found = _stack(strangers[side]).groupby(level=0).sum()
        levels["mixing"][side] = found["found"] / found["expected"]
        levels["purity"][side] = _stack(purities[side]).groupby(level=0).mean()
    return Scores(overall, levels, batches, changes)


def _stack(tables: list) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or tables)
