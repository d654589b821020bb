"""Undetected values that are not exactly zero: at another constant, or around zero."""

import numpy as np

from .._matrix.floor import Floor, minima
from .._summary.evidence import Evidence
from .._values.recognise import rounding_error

# The share of the values that must be tied at the bottom: of the whole matrix, or each of its own gene.
_AT_ONE_FLOOR, _AT_OWN_FLOOR = 0.005, 0.05
# A simpler floor is preferred if it holds this share of the ties.
_EXPLAINED = 0.8


def find_floor(evidence: Evidence) -> Floor | None:
    """The floor, if many values are tied at one other than zero. Only then is the matrix read again."""
    batch, values = evidence.design.cell_batch, evidence.rows
    if not evidence.summaries[0].moments.fractional or (
        not evidence.negative and (evidence.rate < 1).any(axis=1).all()
    ):
        return None
    tolerance = rounding_error(values)
    sides = [values[batch[evidence.cells] == b] for b in np.unique(batch[evidence.cells])]
    if not any(_has_floor(side, tolerance) for side in (values, *sides)):
        return None
    smallest, ties = minima(evidence.matrix, batch, tolerance)
    # The simplest floor that holds the ties: one for all, one for each batch, for each gene, or for each of both.
    for axes in ((0, 1), (1,), (0,), ()):
        floor = np.broadcast_to(smallest.min(axis=axes, keepdims=True), smallest.shape)
        held = ties * (smallest <= floor + tolerance)
        if np.maximum(held - 1, 0).sum() >= _EXPLAINED * np.maximum(ties - 1, 0).sum():
            break
    # Where a lowest value stands alone it was detected, and the floor lies somewhere below it.
    spread = np.sqrt(evidence.variance.mean())
    floor = np.where(held.sum(axis=axes, keepdims=True) > 1, floor, floor - spread)
    floor = np.where(np.isfinite(floor) & (np.abs(floor) > tolerance), floor, 0.0)
    return Floor(floor, tolerance) if floor.any() or evidence.negative else None


def _has_floor(values: np.ndarray, tolerance: float) -> bool:
    n_values = np.count_nonzero(~np.isnan(values))
    if len(values) < 4 or not n_values or np.count_nonzero(values == 0) > n_values / 4:
        return False
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    varies = high - low > tolerance
    if not varies.any():
        return False
    values, low, high = values.compress(varies, axis=1), low[varies], high[varies]
    inexact = values != 0
    # Rounding and repeated samples tie values at the top as well.
    at_bottom, at_top = ((values <= low + tolerance) & inexact).sum(axis=0), (values >= high - tolerance).sum(axis=0)
    below, above = np.maximum(at_bottom - 1, 0), at_top - 1
    lowest = (low <= low.min() + tolerance) & (below > 0)
    one = lowest.sum() > 1 and below[lowest].sum() > max(_AT_ONE_FLOOR * n_values, 3 * above[lowest].sum(), 5)
    return bool(one or below.sum() > max(_AT_OWN_FLOOR * n_values, 3 * above.sum(), 20))


def has_stray_negatives(evidence: Evidence) -> bool:
    """Whether zeros abound, and nothing shows a value clearly below them."""
    tolerance = rounding_error(evidence.rows)
    means = (part.mean for one in evidence.summaries for part in (one.moments, one.outside))
    return evidence.zero_share >= _AT_OWN_FLOOR and not any(
        (part < -tolerance).any() for part in (evidence.rows, *means)
    )
