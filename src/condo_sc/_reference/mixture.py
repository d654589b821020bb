"""One query batch on the reference's axes: which label each cell has, and where it belongs.

It is the model of cell states, with the labels as states that are held fixed. Cells of label k lie around
``origin + gain * (means[k] - origin) + moves[k]``, with the reference's covariance times a factor. The batch's shares
of the labels are free. Its gain and moves have Gaussian priors, as wide as the genes outside the axes suggest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from .._matrix.threads import spans
from .._states.prior import nearness
from .._stats.gaussians import chances, log_densities
from .axes import Axes, View

_ITERATIONS = 12
# A label with this many cells has half the say of a large one. Large ones weigh alike: each has its own effect.
HALF_WEIGHT_CELLS = 5
# The variances of the move that all labels share and of what only near ones share, for each unit of the effect.
_SHIFT, _BEND, _SMALLEST_EFFECT = 0.2, 0.4, 0.005
# The gain's variance under a large effect, and the effect at which it is half of that.
_GAIN_VARIANCE, _HALF_EFFECT = 0.16, 0.2
# The variance of the mean of a label of one cell, beyond what the axes' `carry` allows for.
_MEAN_VARIANCE = 0.3
# The priors: a gain of one, in squared deviations; no shift, in labels; the reference's spread, in cells.
_GAIN_PRIOR, _SHIFT_PRIOR, _SPREAD_PRIOR = 10.0, 0.02, 10.0
# With a gain near zero, cells of one unknown type would pass for all labels at once.
_SMALLEST_GAIN, _LARGEST_STRETCH = 0.4, 3.0
# Labels that are fewer deviations apart than this may be one population that is cut in two.
_DISTINCT = 5.0
# Errors are shared by axes and by cells. So a cell counts as this many axes, and a batch as this many cells.
_INDEPENDENT_AXES, _INDEPENDENT_CELLS = 10, 3
# The power of a label's share in a cell's odds. At one, a common label would take the cells of a rare neighbour.
_SAY_OF_SHARES = 0.25
_NEAREST_STARTS, _MOST_MOVED, _CELLS_AT_ONCE = 2, 200, 2**15


class Fit(NamedTuple):
    """One explanation of a batch, in whitened coordinates."""

    centres: np.ndarray
    """(labels, axes)."""
    shares: np.ndarray
    gain: float = 1.0
    factor: float = 1.0
    log_prior: float = 0.0

    def scores(self, points: np.ndarray, power: float = 1.0) -> np.ndarray:
        """(cells, labels) log odds, in which the shares are raised to a `power`."""
        return log_densities(points, self.centres, power * np.log(self.shares), self.factor)

    def objective(self, points: np.ndarray) -> float:
        """The log posterior, up to a constant."""
        mixed = logsumexp(self.scores(points), axis=1).mean()
        likelihood = mixed - points.shape[1] * (np.mean(points**2) / self.factor + np.log(self.factor)) / 2
        return float(likelihood / (1 / len(points) + 1 / _INDEPENDENT_CELLS) + self.log_prior)


@dataclass(frozen=True)
class _Prior:
    means: np.ndarray
    """(labels, axes)."""
    arms: np.ndarray
    """(labels, axes) from an empty cell to the means. The gain stretches them."""
    moves: np.ndarray
    """(labels, labels) the covariance of the moves on each axis."""
    gain_variance: float

    @classmethod
    def of(cls, view: View, whiten: np.ndarray, effect: float) -> "_Prior":
        means, effect = view.means @ whiten, effect + _SMALLEST_EFFECT
        moves = effect * (_SHIFT + _BEND * nearness(means)) + np.diag(_MEAN_VARIANCE / view.sizes)
        return cls(means, means - view.origin @ whiten, moves, _GAIN_VARIANCE * effect / (effect + _HALF_EFFECT))

    def update(self, points: np.ndarray, belongs: np.ndarray, n_given: int, factor: float) -> Fit:
        """The likeliest fit, given the (cells, labels) chances that each cell `belongs` to each label."""
        sizes = belongs.sum(axis=0) + 1e-9
        found, held = belongs.T @ points / sizes[:, None], np.argsort(-sizes)[:_MOST_MOVED]
        # One population's gap may as well be another type as a batch effect, however many cells show it. The evidence
        # is in pairs of populations whose gaps agree, and in labels that were given.
        evidence = np.square(sizes / len(points)).sum() ** -2 + n_given
        noise = factor * ((1 + len(points) / evidence) / sizes[held] + 1 / HALF_WEIGHT_CELLS)
        precision = np.linalg.inv(self.moves[np.ix_(held, held)] + np.diag(noise))
        gaps, arms = (found - self.means)[held], self.arms[held]
        pull = precision @ arms
        growth = max((pull * gaps).sum() / ((pull * arms).sum() + 1 / self.gain_variance), _SMALLEST_GAIN - 1)
        weights = precision @ (gaps - growth * arms)
        moves = self.moves[:, held] @ weights
        centres = self.means + growth * self.arms + moves
        squares = np.square(points).sum() + sizes @ (centres * (centres - 2 * found)).sum(axis=1)
        factor = (squares / points.shape[1] + _SPREAD_PRIOR) / (len(points) + _SPREAD_PRIOR)
        log_prior = -((weights * moves[held]).sum() + growth**2 / self.gain_variance) / 2
        return Fit(centres, (sizes + 0.5) / (sizes + 0.5).sum(), 1 + growth, factor, log_prior)


@dataclass(frozen=True)
class Mixture:
    whiten: np.ndarray
    """(axes, axes) to coordinates in which the reference's covariance is the identity."""
    means: np.ndarray
    """(labels, axes) of the reference, in those coordinates."""
    fits: list[Fit]
    weights: np.ndarray
    """The probability of each of the `fits`."""
    own_variance: float
    """Of the part of a label's move that distant labels do not share."""

    @classmethod
    def fit(cls, points: np.ndarray, given: np.ndarray, view: View, effect: float) -> "Mixture":
        """By expectation and maximisation from several starts. `given` is a cell's label if known, or else -1."""
        whiten = np.linalg.inv(np.linalg.cholesky(view.covariance)).T
        prior, points, labelled = _Prior.of(view, whiten, effect), points @ whiten, given >= 0
        means, n_given = prior.means, int(labelled.sum())
        certain = (given[labelled, None] == np.arange(len(means))).astype(float)
        if n_given:
            starts = [prior.update(points[labelled], certain, n_given, 1.0)]
        else:
            # No batch effect; the batch holds all labels alike; it holds one of those nearest to it.
            gaps = points.mean(axis=0) - means
            shifts = [0, gaps.mean(axis=0), *gaps[np.argsort(np.square(gaps).sum(axis=1))[:_NEAREST_STARTS]]]
            starts = [Fit(means + shift, np.full(len(means), 1 / len(means))) for shift in shifts]
        fits = []
        for fit in starts:
            for _ in range(_ITERATIONS):
                belongs = chances(fit.scores(points))
                belongs[labelled] = certain
                fit = prior.update(points, belongs, n_given, fit.factor)
            fits.append(fit)
        return cls(whiten, means, fits, softmax([fit.objective(points) for fit in fits]), _BEND * effect)

    @property
    def best(self) -> Fit:
        return self.fits[self.weights.argmax()]

    def chances(self, points: np.ndarray) -> np.ndarray:
        """(cells, labels) by the best fit."""
        return chances(self.best.scores(points @ self.whiten, 2 * _SAY_OF_SHARES))

    def labels(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's likeliest label, and its probability over all fits."""
        label, chance = np.empty(len(points), int), np.empty(len(points))
        trust = min(_INDEPENDENT_AXES / points.shape[1], 1)
        for span in spans(len(points), _CELLS_AT_ONCE):
            whitened = points[span] @ self.whiten
            total = np.zeros((len(whitened), len(self.means)))
            for fit, weight in zip(self.fits, self.weights, strict=True):
                total += weight * chances(trust * fit.scores(whitened, _SAY_OF_SHARES / trust))
            label[span], chance[span] = total.argmax(axis=1), total.max(axis=1)
        return label, np.minimum(chance, 1)

    @property
    def distinct(self) -> np.ndarray:
        """(labels, labels) whether the batch's cells of two labels would form separate populations."""
        return self.best.gain * cdist(self.means, self.means) > _DISTINCT * np.sqrt(self.best.factor)

    def place(self, points: np.ndarray, labels: np.ndarray, axes: Axes) -> np.ndarray:
        """Move the cells onto the reference's, by what those with a label show.

        A cell's move is blended from its own expression, so labels that it does not bear out pull nothing apart.
        """
        known, own = points[labels >= 0].astype(float), labels[labels >= 0]
        if not len(own):
            return points
        sizes = np.bincount(own, minlength=len(axes.means))
        centres = np.array([np.bincount(own, axis, len(sizes)) for axis in known.T]).T / np.maximum(sizes, 1)[:, None]
        expected = sizes @ axes.variances / sizes.sum() + 1e-12 * axes.means.var() + np.finfo(float).tiny
        squares = ((known - centres[own]) ** 2).sum(axis=0)
        variance = (squares + _SPREAD_PRIOR * expected) / (len(own) + _SPREAD_PRIOR)
        stretch = np.clip(np.sqrt(expected / variance), 1 / _LARGEST_STRETCH, _LARGEST_STRETCH)

        weights, gaps = sizes / (sizes + HALF_WEIGHT_CELLS), centres - axes.means
        shared = weights @ gaps / (weights.sum() + _SHIFT_PRIOR)
        # Each label's own gap counts as far as the gaps differ by more than their noise.
        noise = (variance + expected) / np.maximum(sizes, 1)[:, None]
        spread = np.maximum(weights @ ((gaps - shared) ** 2 - noise) / weights.sum(), 0)
        starts = axes.means + shared + (sizes > 0)[:, None] * spread / (spread + noise) * (gaps - shared)
        moves, placed = axes.means - stretch * starts, np.empty_like(points)
        for span in spans(len(points), _CELLS_AT_ONCE):
            placed[span] = stretch * points[span] + self.chances(points[span]) @ moves
        return placed


def gains(weights: np.ndarray, centres: np.ndarray, means: np.ndarray, prior: float) -> np.ndarray:
    """For each row of weights, the slope of the query's whitened `centres` on the reference's `means`."""
    middle = weights @ means / (weights.sum(axis=1, keepdims=True) + 1e-12)
    products = [weights @ (x * means).sum(axis=1) - ((weights @ x) * middle).sum(axis=1) for x in (centres, means)]
    return np.maximum((products[0] + _GAIN_PRIOR * prior) / (products[1] + _GAIN_PRIOR), _SMALLEST_GAIN)
