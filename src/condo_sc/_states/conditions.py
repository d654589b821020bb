"""The part of the moves that is biology to keep, such as a condition or a time point."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from .._stats.regress import basis_of, indicators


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
        between = np.square(residuals).mean(axis=1).sum() / max(n_parts - n_terms - 1, 1)
        # The inverse covariance of the parts, applied to the terms: Sherman and Morrison's formula for each batch.
        weighted = terms * weight[:, None]
        pooled = between * (by_batch @ weighted) / (1 + between * (by_batch @ weight))[:, None]
        weighted -= weight[:, None] * pooled[batch]
        covariance = np.linalg.inv(weighted.T @ terms)
        effects = (covariance @ weighted.T @ values)[1:]
        ratio = np.vdot(effects, np.linalg.solve(covariance[1:, 1:], effects)) / effects.size
        kept[:, state] = (1 - 1 / max(ratio, 1)) * design @ effects
    return kept
