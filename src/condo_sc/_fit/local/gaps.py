"""Empirical Bayes for the gaps that the shared map leaves between a source's states and the reference's.

A gene's gap in a state is a trend over expression, plus effects that its states share, plus the state's own effect,
plus sampling noise. The effects' variances are learned from all genes, and each gene multiplies them by a factor of
its own, which gives the prior long tails.
"""

import numpy as np

from ..._matrix.threads import kernel
from ..._stats.sample import every_nth
from ..._stats.shrink import OUTLIER, clear_mean
from ..._stats.trend import TINY, Estimate, Trend
from ..location_scale.sums import NEIGHBOURHOOD

_TAIL_DOF = 4.0
# The variances are learned in this many rounds, on about this many genes from all along the range of expression.
_ROUNDS, _LEARNING_GENES = 5, 2000
# Past about this many cells, a state's gaps differ from the trend more by their own effects than by noise.
_ENOUGH_CELLS = 10
# States that resemble each other along this many axes of expression may share an effect.
_AXES = 2


def shrink_gaps(gap: np.ndarray, noise: np.ndarray, cells: np.ndarray, expression: np.ndarray) -> Estimate:
    """The posterior of (states, genes) gaps.

    Each has the sampling variance ``noise / cells``, and says nothing where `cells` is zero.
    """
    unit = np.sqrt(noise * _left_by_shared(gap, noise, cells)) + TINY
    gap, error = np.where(cells > 0, gap, 0) / unit, 1 / np.maximum(cells, 1e-6)
    curve, weight = Trend.by_root(expression), cells / (cells + _ENOUGH_CELLS)
    trend = curve.between(clear_mean(*map(curve.sums, (gap * weight, weight, error * weight**2))))
    # A few cells that happen to be deep or shallow move all genes at once, so a small state's offset counts less.
    sums = (part.sum(axis=1, keepdims=True) for part in ((gap - trend) * weight, weight, error * weight**2))
    trend += clear_mean(*sums) * np.sqrt(weight)
    gap -= trend
    # Only the shape of this curve matters, and where there is nothing but noise it must not vanish.
    size = np.sqrt(np.maximum(curve.ratio((gap**2 - error) * weight**2, weight**2), 0.05 * error.min()))
    features = _features(expression, size * unit)
    gap, precision = np.ascontiguousarray((gap / size).T), np.ascontiguousarray((cells * size**2).T)
    variances = np.r_[0.6, np.full(features.shape[2] - 1, 0.1), 0.2]
    factor = (_TAIL_DOF + (gap**2 * precision / (1 + precision)).mean(axis=1)) / (_TAIL_DOF + 1)
    found = Estimate(*np.empty((2, *gap.shape)))
    some = every_nth(np.argsort(expression.sum(axis=0)), _LEARNING_GENES)
    sample, factors = (gap[some], precision[some], features[some]), factor[some]
    for _ in range(_ROUNDS):
        squares, shares, spread = _update(*sample, variances, factors, found)
        # The fixed point of the marginal likelihood, less one standard error: weak evidence leaves no variance at all.
        variances *= np.maximum(squares - np.sqrt(2 * spread), 0) / (shares + TINY)
    for _ in range(2):  # Once for each gene's factor, and once with it.
        _update(gap, precision, features, variances, factor, found)
    return Estimate((trend + found.value.T * size) * unit, found.variance.T * (size * unit) ** 2)


def _left_by_shared(gap: np.ndarray, noise: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The share of each gap's noise that is left, since the shared map was fitted to the same cells.

    It takes each state's leverage, as far as it has followed the data. That shows in the states' mean gap, which is
    then smaller than noise would make it.
    """
    weight = cells / (cells + NEIGHBOURHOOD)
    leverage = weight / (weight.sum(axis=0) + TINY)
    variance = (leverage**2 * noise / (cells + TINY)).sum(axis=0)
    squares = (leverage * np.where(cells > 0, gap, 0)).sum(axis=0)[variance > 0] ** 2 / variance[variance > 0]
    followed = 1 - np.minimum(squares, OUTLIER**2).mean() if len(squares) else 0
    return 1 - np.minimum(leverage, 0.5) * max(followed, 0)


def _features(expression: np.ndarray, size: np.ndarray) -> np.ndarray:
    """(genes, states, effects) how a gene's states may share an effect: equally, by its expression, or by likeness."""
    place = np.sqrt(expression - expression.min())
    place -= (place * size**2).sum(axis=0) / ((size**2).sum(axis=0) + TINY)
    place /= np.sqrt(np.mean(place**2)) + TINY
    n_axes = int(np.clip(len(place) - 2, 0, _AXES))
    axes = np.linalg.eigh(place @ place.T)[1].T[::-1][:n_axes] * np.sqrt(len(place))
    return np.ascontiguousarray(np.stack(np.broadcast_arrays(np.ones(1), 0.3 * place.T, *axes), axis=-1))


@kernel
def _update(
    gap: np.ndarray,
    precision: np.ndarray,
    features: np.ndarray,
    variances: np.ndarray,
    factor: np.ndarray,
    out: Estimate,
) -> np.ndarray:
    """Write the (genes, states) posterior, and refresh each gene's `factor`.

    For each effect, and last for the states' own, it returns three sums: of the squared posterior means in units of
    the prior, of the shares of the prior variance that the data removed, and of those shares' squares.
    """
    n_genes, n_states, n_effects = features.shape
    totals = np.zeros((3, n_effects + 1))
    covariance, pull, effect = np.empty((n_effects, n_effects)), np.empty(n_effects), np.empty(n_effects)
    loading, weight = np.empty((n_states, n_effects)), np.empty(n_states)
    for g in range(n_genes):
        covariance[:] = 0
        pull[:] = 0
        own = variances[-1] * factor[g]
        for k in range(n_states):
            weight[k] = precision[g, k] / (1 + precision[g, k] * own)
            for i in range(n_effects):
                loading[k, i] = features[g, k, i] * np.sqrt(variances[i] * factor[g])
                pull[i] += loading[k, i] * weight[k] * gap[g, k]
                for j in range(i + 1):
                    covariance[i, j] += loading[k, i] * weight[k] * loading[k, j]
        _invert(covariance)
        squares = used = 0.0
        for i in range(n_effects):
            effect[i] = 0.0
            for j in range(n_effects):
                effect[i] += covariance[i, j] * pull[j]
            share = 1 - covariance[i, i]
            squares, used = squares + effect[i] ** 2, used + share
            totals[0, i] += effect[i] ** 2
            totals[1, i] += share
            totals[2, i] += share**2
        for k in range(n_states):
            common = error = 0.0
            for i in range(n_effects):
                common += loading[k, i] * effect[i]
                for j in range(n_effects):
                    error += loading[k, i] * covariance[i, j] * loading[k, j]
            gain = own * weight[k]
            out.value[g, k] = common + gain * (gap[g, k] - common)
            out.variance[g, k] = (1 - gain) * (own + (1 - gain) * error)
            square, share = gain * weight[k] * (gap[g, k] - common) ** 2, gain * (1 - weight[k] * error)
            squares, used = squares + square, used + share
            totals[0, -1] += square
            totals[1, -1] += share
            totals[2, -1] += share**2
        factor[g] = (_TAIL_DOF + factor[g] * squares) / (_TAIL_DOF + used)
    return totals


@kernel
def _invert(matrix: np.ndarray) -> None:
    """Replace the lower triangle of a symmetric matrix by the whole inverse of the identity plus that matrix."""
    n = len(matrix)
    for i in range(n):
        matrix[i, i] += 1
        for j in range(i):
            matrix[j, i] = matrix[i, j]
    for i in range(n):
        pivot, matrix[i, i] = 1 / matrix[i, i], 1.0
        for j in range(n):
            matrix[i, j] *= pivot
        for row in range(n):
            if row != i:
                step, matrix[row, i] = matrix[row, i], 0.0
                for j in range(n):
                    matrix[row, j] -= step * matrix[i, j]
