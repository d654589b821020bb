"""Empirical Bayes for the gaps that the shared map leaves between a source's states and the reference's.

A gene's gap in a state is a trend over expression, plus effects that its states share, plus the state's own effect,
plus sampling noise. The effects' variances are learned from all genes, and each gene multiplies them by a factor of
its own, which gives the prior long tails.
"""

import numpy as np

from ..._matrix.threads import run, spans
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
_ENTRIES_PER_TASK = 2**14


def shrink_gaps(
    gap: np.ndarray, noise: np.ndarray, cells: np.ndarray, expression: np.ndarray, n_jobs: int | None = 1
) -> Estimate:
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
    gap, precision = gap / size, cells * size**2
    variances = np.r_[0.6, np.full(len(features) - 1, 0.1), 0.2]
    factor = (_TAIL_DOF + (gap**2 * precision / (1 + precision)).mean(axis=0)) / (_TAIL_DOF + 1)
    some = every_nth(np.argsort(expression.sum(axis=0)), _LEARNING_GENES)
    sample, factors = (gap.take(some, -1), precision.take(some, -1), features.take(some, -1)), factor[some]
    for _ in range(_ROUNDS):
        _, factors, squares, shares = _update(*sample, variances, factors)
        # The fixed point of the marginal likelihood, less one standard error: weak evidence leaves no variance at all.
        squares, shares, spread = (_by_effect(part, len(features)) for part in (squares, shares, shares**2))
        variances *= np.maximum(squares - np.sqrt(2 * spread), 0) / (shares + TINY)
    value, variance = np.empty((2, *gap.shape))

    def finish(genes: slice) -> None:
        own = gap[:, genes], precision[:, genes], features[..., genes], variances
        factors = _update(*own, factor[genes])[1]
        value[:, genes], variance[:, genes] = _update(*own, factors)[0]

    run(finish, spans(len(factor), _ENTRIES_PER_TASK // len(gap)), n_jobs, "Shrinking")
    return Estimate((trend + value * size) * unit, variance * (size * unit) ** 2)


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
    """(effects, states, genes) how a gene's states may share an effect: equally, by its expression, or by likeness."""
    place = np.sqrt(expression - expression.min())
    place -= (place * size**2).sum(axis=0) / ((size**2).sum(axis=0) + TINY)
    place /= np.sqrt(np.mean(place**2)) + TINY
    n_axes = int(np.clip(len(place) - 2, 0, _AXES))
    axes = np.linalg.eigh(place @ place.T)[1].T[::-1][:n_axes] * np.sqrt(len(place))
    return np.array(np.broadcast_arrays(np.ones(1), 0.3 * place, *axes[:, :, None]))


def _update(
    gap: np.ndarray, precision: np.ndarray, features: np.ndarray, variances: np.ndarray, factor: np.ndarray
) -> tuple[Estimate, np.ndarray, np.ndarray, np.ndarray]:
    """The posterior of the gaps, each gene's new `factor`, and two (effects + states, genes) arrays.

    For each shared effect and each state's own, those hold the squared posterior mean in units of the prior, and the
    share of the prior variance that the data removed.
    """
    own, loading = variances[-1] * factor, features * np.sqrt(variances[:-1, None, None] * factor)
    weight = precision / (1 + precision * own)
    weighted, gain = loading * weight, own * weight
    covariance = _invert(np.einsum("ikg,jkg->ijg", weighted, loading) + np.eye(len(loading))[:, :, None])
    effect = np.einsum("ijg,jg->ig", covariance, np.einsum("jkg,kg->jg", weighted, gap))
    error = np.einsum("ikg,ikg->kg", loading, np.einsum("ijg,jkg->ikg", covariance, loading))
    common = np.einsum("ikg,ig->kg", loading, effect)
    left, kept = gap - common, 1 - gain
    squares = np.vstack([effect**2, gain * weight * left**2])
    shares = np.vstack([1 - covariance.diagonal().T, gain * (1 - weight * error)])
    factor = (_TAIL_DOF + factor * squares.sum(axis=0)) / (_TAIL_DOF + shares.sum(axis=0))
    return Estimate(common + gain * left, kept * (own + kept * error)), factor, squares, shares


def _by_effect(terms: np.ndarray, n_shared: int) -> np.ndarray:
    """The sum for each shared effect, and last for all the states' own."""
    return np.add.reduceat(terms.sum(axis=1), np.arange(n_shared + 1))


def _invert(matrices: np.ndarray) -> np.ndarray:
    """In place, of (n, n, genes) positive definite matrices. LAPACK would take them one by one."""
    for i in range(len(matrices)):
        column = matrices[:, i].copy()
        matrices[:, i], matrices[i, i] = 0, 1
        row = matrices[i] / column[i]
        matrices -= column[:, None] * row
        matrices[i] = row
    return matrices
