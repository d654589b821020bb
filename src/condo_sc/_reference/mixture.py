"""One query batch on the reference's axes: which label each cell has, and where it belongs.

The model: cells of label k are Gaussian around ``gain * means[k] + shift``, with the reference's covariance times a
factor. The batch has its own gain, shift, factor and shares of the labels.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from .._matrix.threads import spans
from .axes import Axes, View

_ITERATIONS = 12
# A label with this many cells has half the say of a large one. Large ones weigh alike: each has its own effect.
HALF_WEIGHT_CELLS = 5
# The priors: a gain of one, in squared deviations; no shift, in labels; the reference's spread, in cells.
_GAIN_PRIOR, SHIFT_PRIOR, _SPREAD_PRIOR = 10.0, 0.02, 10.0
# With a gain near zero, cells of one unknown type would pass for all labels at once.
_SMALLEST_GAIN, _LARGEST_STRETCH = 0.4, 3.0
# Labels that are fewer deviations apart than this may be one population that is cut in two.
_DISTINCT = 5.0
# The share at which a batch may be one population, and the log-likelihood for each cell that overrules a simpler fit.
_MOST_CELLS, _CLEARLY_BETTER = 0.75, 3.0
_CELLS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Mixture:
    whiten: np.ndarray
    """(axes, axes) to coordinates in which the reference's covariance is the identity."""
    means: np.ndarray
    """(labels, axes) of the reference, in those coordinates."""
    gain: float
    shift: np.ndarray
    factor: float
    shares: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, given: np.ndarray, view: View) -> "Mixture":
        """By expectation and maximisation, from no batch effect. `given` is a cell's label if known, or else -1."""
        whiten = np.linalg.inv(np.linalg.cholesky(view.covariance)).T
        n_labels, n_axes = view.means.shape
        model = cls(whiten, view.means @ whiten, 1.0, np.zeros(n_axes), 1.0, np.full(n_labels, 1 / n_labels))
        points, labelled = points @ whiten, given >= 0
        certain = (given[labelled, None] == np.arange(n_labels)).astype(float)
        if labelled.any():
            model = model._refitted(points[labelled], certain, sorted_cells=False)
        if labelled.all():
            return model

        def converged(found: Mixture, sorted_cells: bool = False) -> Mixture:
            for _ in range(_ITERATIONS):
                chances = softmax(found._scores(points) + np.log(found.shares), axis=1)
                chances[labelled] = certain
                found = found._refitted(points, chances, sorted_cells)
            return found

        def better(first: Mixture, second: Mixture, margin: float) -> Mixture:
            return second if second._likelihood(points) > first._likelihood(points) + margin else first

        # A very large shift is found only from a start at which the batch is centred on the labels.
        centred = replace(model, shift=points.mean(axis=0) - model.gain * model.means.mean(axis=0))
        several, one = (
            better(converged(model), converged(centred), _CLEARLY_BETTER),
            converged(model, sorted_cells=True),
        )
        # A free gain and shift fit even one population a little better by cutting it into several labels.
        return better(one, several, _CLEARLY_BETTER) if one.shares.max() > _MOST_CELLS else several

    def chances(self, points: np.ndarray) -> np.ndarray:
        """(cells, labels). The shares count half, or a common label would take the cells of a rare neighbour."""
        return softmax(self._scores(points @ self.whiten) + np.log(self.shares) / 2, axis=1)

    def labels(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's likeliest label, and its probability."""
        label, chance = np.empty(len(points), int), np.empty(len(points))
        for span in spans(len(points), _CELLS_AT_ONCE):
            chances = self.chances(points[span])
            label[span], chance[span] = chances.argmax(axis=1), chances.max(axis=1)
        return label, chance

    @property
    def distinct(self) -> np.ndarray:
        """(labels, labels) whether the batch's cells of two labels would form separate populations."""
        return self.gain * cdist(self.means, self.means) > _DISTINCT * np.sqrt(self.factor)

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
        shared = weights @ gaps / (weights.sum() + SHIFT_PRIOR)
        # Each label's own gap counts as far as the gaps differ by more than their noise.
        noise = (variance + expected) / np.maximum(sizes, 1)[:, None]
        spread = np.maximum(weights @ ((gaps - shared) ** 2 - noise) / weights.sum(), 0)
        starts = axes.means + shared + (sizes > 0)[:, None] * spread / (spread + noise) * (gaps - shared)
        moves, placed = axes.means - stretch * starts, np.empty_like(points)
        for span in spans(len(points), _CELLS_AT_ONCE):
            placed[span] = stretch * points[span] + self.chances(points[span]) @ moves
        return placed

    def _scores(self, whitened: np.ndarray) -> np.ndarray:
        centres = self.gain * self.means + self.shift
        return (whitened @ centres.T - (centres**2).sum(axis=1) / 2) / self.factor

    def _likelihood(self, whitened: np.ndarray) -> float:
        """Its logarithm for the average cell, up to a constant."""
        mixed = logsumexp(self._scores(whitened) + np.log(self.shares), axis=1).mean()
        return float(mixed - whitened.shape[1] * (np.mean(whitened**2) / self.factor + np.log(self.factor)) / 2)

    def _refitted(self, whitened: np.ndarray, chances: np.ndarray, sorted_cells: bool) -> "Mixture":
        """For `sorted_cells` the commonest label alone tells the shift, and the gain stays one."""
        sizes = chances.sum(axis=0) + 1e-9
        centres, weights = chances.T @ whitened / sizes[:, None], sizes / (sizes + HALF_WEIGHT_CELLS)
        if sorted_cells:
            weights *= np.arange(len(sizes)) == sizes.argmax()
        gain = float(gains(weights[None], centres, self.means, 1.0)[0])
        shift = weights @ (centres - gain * self.means) / (weights.sum() + SHIFT_PRIOR)
        fitted = gain * self.means + shift
        squares = (whitened**2).sum() + sizes @ (fitted * (fitted - 2 * centres)).sum(axis=1)
        factor = (squares / whitened.shape[1] + _SPREAD_PRIOR) / (len(whitened) + _SPREAD_PRIOR)
        return Mixture(self.whiten, self.means, gain, shift, factor, (sizes + 1) / (sizes + 1).sum())


def gains(weights: np.ndarray, centres: np.ndarray, means: np.ndarray, prior: float) -> np.ndarray:
    """For each row of weights, the slope of the query's whitened `centres` on the reference's `means`."""
    middle = weights @ means / (weights.sum(axis=1, keepdims=True) + 1e-12)
    products = [weights @ (x * means).sum(axis=1) - ((weights @ x) * middle).sum(axis=1) for x in (centres, means)]
    return np.maximum((products[0] + _GAIN_PRIOR * prior) / (products[1] + _GAIN_PRIOR), _SMALLEST_GAIN)
