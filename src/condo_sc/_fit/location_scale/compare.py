"""Comparing a source with its reference, stratum by stratum: the weighted sums from which every estimate follows.

Both sides are taken to share how the variance changes over strata, up to a factor. When that profile is the target's
own variance, the sums here are those of equation 17.
"""

from typing import NamedTuple

import numpy as np

from ..._models.conditional import Conditional
from . import sums
from .sums import Settings


class Weighted(NamedTuple):
    """One side under the shared weights; each field has a value for every gene."""

    mean: np.ndarray
    mean_noise: np.ndarray
    """Sampling variance of `mean`, over `within`. Infinite where no stratum has values on both sides."""
    within: np.ndarray
    """Variance within strata."""
    dof: np.ndarray
    """Its degrees of freedom."""
    between: np.ndarray
    """Variance of the strata's means."""
    between_noise: np.ndarray
    """What sampling adds to the variance of unsmoothed means, over `within`."""
    alone: np.ndarray
    """Number of strata that have no replicate."""
    rate: np.ndarray
    """Share of values that are not zero."""
    height: np.ndarray
    """Their mean."""
    spread: np.ndarray
    """Their variance."""
    detected: np.ndarray
    """Their effective number."""


class Contrast(NamedTuple):
    """Sums over strata of ``u``, by which a unit of scale moves the source's mean in a stratum from the others."""

    squares: np.ndarray
    """Of ``u^2``."""
    signal: np.ndarray
    """The same, less its sampling noise."""
    product: np.ndarray
    """Of ``u`` times the target's mean. Over `signal`, it is the scale that the means ask for."""
    source_noise: np.ndarray
    target_noise: np.ndarray
    """The variance of ``product - scale * signal`` is ``scale^2 * source_noise + target_noise``."""
    total: np.ndarray
    by_rate: np.ndarray
    """Of ``u``, and of ``u`` times the source's rate of detection, where zeros are kept."""


class Comparison(NamedTuple):
    source: Weighted
    target: Weighted
    contrast: Contrast
    covariance: np.ndarray
    """Of the two sides' means over strata."""
    rate_noise: np.ndarray
    """Sampling variance of the difference in detection rate, if there is none."""

    @classmethod
    def view(cls, table: np.ndarray) -> "Comparison":
        """Name the rows of a (N_FIELDS, genes) array."""
        return cls(Weighted(*table[:_N]), Weighted(*table[_N : 2 * _N]), Contrast(*table[2 * _N : -2]), *table[-2:])


_N = len(Weighted._fields)
N_FIELDS = 2 * _N + len(Contrast._fields) + 2


def compare(
    source: Conditional, target: Conditional, prior: np.ndarray, settings: Settings, compiled: bool = False
) -> np.ndarray:
    """The (N_FIELDS, genes) table of a :class:`Comparison`, from two sides at the same strata."""
    n_strata, n_genes = source.mean.shape
    weights, table = np.empty((sums.N_WEIGHTS, n_strata, n_genes)), np.zeros((N_FIELDS, n_genes))
    own, other, rest = table[:_N], table[_N : 2 * _N], table[2 * _N :]
    weights[sums.WEIGHT], room = prior[:, None], (sums.N_SUMS, n_genes)
    sums.weigh(compiled, source, target, settings, weights, np.zeros(room))
    sums.summarise(compiled, source, weights, weights[sums.PER_SOURCE], np.zeros(room), own)
    sums.summarise(compiled, target, weights, weights[sums.PER_TARGET], np.zeros(room), other)
    sums.contrast(compiled, source, target, weights, settings.keep_zeros, own, other, np.zeros(room), rest)
    return table


def settle(comparison: Comparison, unsmoothed: tuple[float, float], keep_zeros: bool) -> None:
    """Finish a comparison in place: find the noise of strata that have no replicates, and take noise from `signal`.

    `unsmoothed` is the share of a stratum's noise that each side's model leaves in its mean.
    """
    s, t = comparison.source, comparison.target
    if max(s.alone.max(), t.alone.max()) > 2:
        # In a paired design the noise shows in how the two sides disagree.
        correlation = np.clip(comparison.covariance / (np.sqrt(s.between) * np.sqrt(t.between) + 1e-300), 0, 1)
        for side, other in ((s, t), (t, s)):
            paired = np.maximum(side.alone - 2, 0) * (s.between > 0) * (t.between > 0)
            noise = side.between * _noise_share(correlation, side.between_noise, other.between_noise)
            side.dof[:] += paired
            side.within[:] += np.where(paired > 0, paired * (noise - side.within) / (side.dof + 1e-300), 0)
    for side, share in zip((s, t), unsmoothed, strict=True):
        side.between[:] = np.maximum(side.between - share * side.between_noise * side.within, -side.within / 2)
    comparison.contrast.source_noise[:] *= s.within
    comparison.contrast.target_noise[:] *= t.within
    if not keep_zeros:
        comparison.contrast.signal[:] = s.between


def _noise_share(correlation: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """An observation's variance over that of a side's means, whose noise is `own` times it, and the other's `other`."""
    shared, apart = correlation**2, 2 * (1 - correlation**2)
    linear = shared * (own + other)
    return apart / (linear + np.sqrt(linear**2 + 2 * apart * shared * own * other) + apart * own + 1e-30)
