"""The part of the moves that is biology to keep, such as a condition or a time point."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from .._stats.regress import basis_of, indicators

# Noise alone seldom gives a direction this many times the sum of squares of those that follow it.
_SPIKE = 4.0


def condition_design(levels: Sequence[np.ndarray]) -> np.ndarray:
    """(parts, terms) orthonormal contrasts among the parts of batches, from each one's level in some columns."""
    design = np.hstack([indicators(level) for level in levels])
    return basis_of(design - design.mean(axis=0))


def kept_effects(moves: np.ndarray, precision: np.ndarray, batch: np.ndarray, design: np.ndarray) -> np.ndarray:
    """(parts, states, axes) the conditions' effects, as far as they exceed what batches differ by anyway.

    A part is a batch's cells in one condition. In each state the parts' `moves` are regressed on the `design`, with a
    random effect for each `batch`, and the fit is shrunk by James and Stein's factor. `precision` is (parts, states).
    """
    n_parts, n_terms = design.shape
    by_batch = csr_array((np.ones(n_parts), (batch, np.arange(n_parts))))
    terms, kept = np.c_[np.ones(n_parts), design], np.zeros_like(moves)
    for state, weight in enumerate(precision.T):
        values = moves[:, state]
        residuals = values - terms @ np.linalg.lstsq(terms, values)[0]
        between, spikes, stretch = _scatter(residuals, max(n_parts - n_terms - 1, 1))
        # The inverse covariance of the parts, applied to the terms: Sherman and Morrison's formula for each batch.
        weighted = terms * weight[:, None]
        pooled = between * (by_batch @ weighted) / (1 + between * (by_batch @ weight))[:, None]
        weighted -= weight[:, None] * pooled[batch]
        covariance = np.linalg.inv(weighted.T @ terms)
        effects = (covariance @ weighted.T @ values)[1:]
        along = effects @ spikes.T
        rest = effects - along @ spikes
        signal = max(np.vdot(rest, np.linalg.solve(covariance[1:, 1:], rest)) / rest.size - 1, 0)
        kept[:, state] = design @ (signal / (signal + 1) * rest + signal / (signal + stretch) * along @ spikes)
    return kept


def _scatter(residuals: np.ndarray, dof: int) -> tuple[float, np.ndarray, np.ndarray]:
    """What batches differ by on any axis, the (spikes, axes) directions in which they differ more, and how many times.

    The gap between two chemistries lies along one direction, and hides no effect along the others.
    """
    _, lengths, directions = np.linalg.svd(residuals, full_matrices=False)
    squares, n = np.square(lengths[:dof]), 0
    while n < len(squares) - 1 and squares[n] > _SPIKE * squares[n + 1 :].mean() > 0:
        n += 1
    between = squares[n:].sum() / (dof - n) / residuals.shape[1]
    return between, directions[:n], 1 + squares[:n] / dof / (between + 1e-12)
