"""One query batch on the reference's axes: which label each cell has, and where it belongs.

It is the model of cell states, with the labels as states that are held fixed. Cells of label k lie around
``origin + gain * (means[k] - origin) + moves[k]``, with the reference's covariance times a factor. The batch's shares
of the labels are free. Its gain and moves are integrated out, with priors as wide as the genes outside the axes
suggest. docs/states.md has the model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import entr, softmax

from .._matrix.threads import spans
from .._stats.gaussians import EFFECTIVE_AXES, chances, log_densities, nearness
from .axes import Axes, View

# A fit ends once the cells' centres move by less than this squared distance.
_ITERATIONS, _TOLERANCE = 12, 0.01
# A label with this many cells has half the say of a large one. Large ones weigh alike: each has its own effect.
HALF_WEIGHT_CELLS = 5
# The variances of the move that all labels share and of what only near ones share, for each unit of the effect.
_SHIFT, _BEND, _SMALLEST_EFFECT = 0.2, 0.4, 0.005
# A batch effect acts on markers too. So a move's variance on an axis grows by this share of the labels' own.
_ALONG_LABELS = 0.04
# The effect tells the variance of a move only to within a log-normal multiple, which is summed over at these points.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_MULTIPLES, _LOG_WEIGHTS = np.exp(1.25 * _NODES), np.log(_WEIGHTS / _WEIGHTS.sum())
# The gain's variance under a large effect, and the effect at which it is half of that.
_GAIN_VARIANCE, _HALF_EFFECT = 0.16, 0.2
# The priors: no shift, in labels; the reference's spread, in cells.
_SHIFT_PRIOR, _SPREAD_PRIOR = 0.02, 10.0
# With a gain near zero, cells of one unknown type would pass for all labels at once.
_SMALLEST_GAIN, _LARGEST_STRETCH = 0.4, 3.0
# Labels that are fewer deviations apart than this may be one population that is cut in two.
_DISTINCT = 5.0
# Cells stray further from their label than a Gaussian says, however well its covariance is known.
_TAILS = 30
# The power of a label's share in choosing labels. At one, a common label would take the cells of a rare neighbour.
_SAY_OF_SHARES = 0.25
# A cell's own label is among those that the shares count. In a batch of this size they have half their say.
_HALF_SAY_CELLS = 20
# Two fits count as one by the chance that they agree on this many cells.
_COMPARED_CELLS = 10
_NEAREST_STARTS, _MOST_MOVED, _CELLS_AT_ONCE = 4, 200, 2**15


class Posterior(NamedTuple):
    """Of where a batch's labels lie, in whitened coordinates."""

    centres: np.ndarray
    """(labels, axes)."""
    variances: np.ndarray
    """(labels, axes) of the centres."""
    gain: float = 1.0
    gain_variance: float = 0.0
    log_evidence: float = 0.0


class Fit(NamedTuple):
    """One explanation of a batch."""

    posterior: Posterior
    shares: np.ndarray
    factor: float = 1.0

    def chances(self, points: np.ndarray, power: float = 1.0) -> np.ndarray:
        """(cells, labels) at the posterior's centres, with the shares raised to a `power`."""
        return chances(log_densities(points, self.posterior.centres, power * np.log(self.shares), self.factor))

    def log_likelihoods(self, points: np.ndarray, dof: float) -> np.ndarray:
        """(cells, labels) over all likely centres and with tails of `dof` degrees, but for a constant in each row."""
        trust = _trust(points)
        variance = self.factor / trust + self.shares @ self.posterior.variances
        squares = cdist(points / np.sqrt(variance), self.posterior.centres / np.sqrt(variance), "sqeuclidean")
        return -(dof + trust * len(variance)) / 2 * np.log1p(squares / dof)


@dataclass(frozen=True)
class _Prior:
    means: np.ndarray
    """(labels, axes)."""
    arms: np.ndarray
    """(labels, axes) from an empty cell to the means. The gain stretches them."""
    moves: np.ndarray
    """(labels, labels) the covariance of the moves, and of the errors in the reference's means."""
    scales: np.ndarray
    """(multiples, 1, axes) of that covariance."""
    gain_variance: float

    @classmethod
    def of(cls, view: View, whiten: np.ndarray, effect: float) -> "_Prior":
        means, effect = view.means @ whiten, effect + _SMALLEST_EFFECT
        moves = effect * (_SHIFT + _BEND * nearness(means)) + np.diag(1 / view.sizes)
        scales = _MULTIPLES[:, None, None] * (1 + _ALONG_LABELS * means.var(axis=0))
        gain_variance = _GAIN_VARIANCE * effect / (effect + _HALF_EFFECT)
        return cls(means, means - view.origin @ whiten, moves, scales, gain_variance)

    def given(self, found: np.ndarray, precisions: np.ndarray) -> Posterior:
        """From the (labels, axes) means that were `found`, and their (labels,) `precisions`."""
        held = np.argsort(-precisions)[:_MOST_MOVED]
        root = np.sqrt(precisions[held, None])
        # In this basis the noise is the identity and the moves are independent, at every scale.
        variances, basis = np.linalg.eigh(root * self.moves[np.ix_(held, held)] * root.T)
        basis *= root
        gaps, arms = basis.T @ (found - self.means)[held], basis.T @ self.arms[held]
        inverse = 1 / (1 + variances[:, None] * self.scales)

        precision = (inverse * arms**2).sum(axis=(1, 2)) + 1 / self.gain_variance
        growth = np.maximum((inverse * arms * gaps).sum(axis=(1, 2)) / precision, _SMALLEST_GAIN - 1)
        rest = gaps - growth[:, None, None] * arms
        misfit = (inverse * rest**2 - np.log(inverse)).sum(axis=(1, 2)) + growth**2 / self.gain_variance
        evidence = _LOG_WEIGHTS - _trust(found) * (misfit + np.log(precision)) / 2

        weights, reach = softmax(evidence), self.moves[:, held] @ basis
        scales = weights[:, None, None] * self.scales
        centres = self.means + (weights @ growth) * self.arms + reach @ (scales * inverse * rest).sum(axis=0)
        explained = reach**2 @ (scales * inverse * self.scales).sum(axis=0)
        left = np.maximum(self.moves.diagonal()[:, None] * scales.sum(axis=0) - explained, 0)
        return Posterior(centres, left, 1 + weights @ growth, weights @ (1 / precision), np.logaddexp.reduce(evidence))

    def update(self, points: np.ndarray, belongs: np.ndarray, n_given: int, factor: float) -> Fit:
        """Given the (cells, labels) chances that each cell `belongs` to each label."""
        sizes, found = _sizes_and_means(points, belongs)
        # One population's gap may as well be another type as a batch effect, however many cells show it. The evidence
        # is in populations whose gaps agree, and grows steeply with their number. Labels that were given add to it.
        evidence = _populations(sizes) ** 3 + n_given
        posterior = self.given(found, 1 / (factor * ((1 + len(points) / evidence) / sizes + 1 / HALF_WEIGHT_CELLS)))
        squares = np.square(points).sum() + sizes @ (posterior.centres * (posterior.centres - 2 * found)).sum(axis=1)
        factor = (squares / points.shape[1] + _SPREAD_PRIOR) / (len(points) + _SPREAD_PRIOR)
        return Fit(posterior, (sizes + 0.5) / (sizes + 0.5).sum(), factor)

    def objective(self, points: np.ndarray, belongs: np.ndarray, fit: Fit, n_counted: float) -> float:
        """A lower bound on the log marginal likelihood, up to a constant, if the batch counts as so many cells."""
        sizes, found = _sizes_and_means(points, belongs)
        within = np.square(points).sum() - sizes @ np.square(found).sum(axis=1)
        cells = entr(belongs).sum() + sizes @ np.log(fit.shares)
        cells -= (within / fit.factor + points.size * np.log(fit.factor)) / 2
        weight = 1 / (1 + len(points) / n_counted)
        return float(_trust(points) * weight * cells + self.given(found, weight * sizes / fit.factor).log_evidence)


def _trust(points: np.ndarray) -> float:
    return min(EFFECTIVE_AXES / points.shape[1], 1)


def _populations(sizes: np.ndarray) -> float:
    """The number of equal populations that has the same entropy, in which small ones beside a large one still count."""
    return float(np.exp(entr(sizes / sizes.sum()).sum()))


def _sizes_and_means(points: np.ndarray, belongs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes = belongs.sum(axis=0) + 1e-9
    return sizes, belongs.T @ points / sizes[:, None]


@dataclass(frozen=True)
class Mixture:
    whiten: np.ndarray
    """(axes, axes) to coordinates in which the covariance within labels is the identity, and between them diagonal."""
    means: np.ndarray
    """(labels, axes) of the reference, in those coordinates."""
    effect: float
    """The size of the batch effect outside the axes."""
    dof: float
    """Of the cells' t distribution: those of the reference's covariance, if they are few."""
    say: float
    """The power of a label's share in a cell's probability, which is one unless the batch has few cells."""
    fits: list[Fit]
    weights: np.ndarray
    """The probability of each of the `fits`."""
    best: Fit

    @classmethod
    def fit(cls, points: np.ndarray, given: np.ndarray, view: View, effect: float) -> "Mixture":
        """By expectation and maximisation from several starts. `given` is a cell's label if known, or else -1."""
        whiten = np.linalg.inv(np.linalg.cholesky(view.covariance)).T
        between = (view.means - view.means.mean(axis=0)) @ whiten
        whiten = whiten @ np.linalg.eigh(between.T @ between)[1]
        prior, points, labelled = _Prior.of(view, whiten, effect), points @ whiten, given >= 0
        means, n_given = prior.means, int(labelled.sum())
        certain = (given[labelled, None] == np.arange(len(means))).astype(float)
        if n_given:
            starts = [prior.update(points[labelled], certain, n_given, 1.0)]
        else:
            # No batch effect; the batch holds all labels alike; it holds one of those nearest to it.
            gaps, even = points.mean(axis=0) - means, np.full(len(means), 1 / len(means))
            shifts = [0, gaps.mean(axis=0), *gaps[np.argsort(np.square(gaps).sum(axis=1))[:_NEAREST_STARTS]]]
            starts = [Fit(Posterior(means + shift, np.zeros_like(means)), even) for shift in shifts]
        fits, memberships = [], []
        for fit in starts:
            for _ in range(_ITERATIONS):
                belongs, before = fit.chances(points), fit.posterior.centres
                belongs[labelled] = certain
                fit = prior.update(points, belongs, n_given, fit.factor)
                if fit.shares @ np.square(fit.posterior.centres - before).sum(axis=1) < _TOLERANCE:
                    break
            fits.append(fit)
            memberships.append(belongs)
        # Cells of one population share their errors. Only those populations count that every fit finds.
        n_counted = 1 + min(_populations(belongs.sum(axis=0)) for belongs in memberships) ** 2
        objectives = [prior.objective(points, *pair, n_counted) for pair in zip(memberships, fits, strict=True)]
        # An explanation is no likelier for being reached from several starts.
        labels = [belongs.argmax(axis=1) for belongs in memberships]
        copies = ((1 - cdist(labels, labels, "hamming")) ** _COMPARED_CELLS).sum(axis=1)
        weights, dof = softmax(objectives - np.log(copies)), np.clip(view.sizes.sum() - len(means), 1, _TAILS)
        say = max(len(points) / (len(points) + _HALF_SAY_CELLS), _SAY_OF_SHARES)
        return cls(whiten, means, effect, dof, say, fits, weights, fits[np.argmax(objectives)])

    def chances(self, points: np.ndarray) -> np.ndarray:
        """(cells, labels) by the best fit."""
        return self.best.chances(points @ self.whiten, 2 * _SAY_OF_SHARES)

    def labels(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's label, which is chosen to be fair to rare ones, and its probability over all fits."""
        label, chance = np.empty(len(points), int), np.empty(len(points))
        for span in spans(len(points), _CELLS_AT_ONCE):
            whitened = points[span] @ self.whiten
            votes, posterior = np.zeros((2, len(whitened), len(self.means)))
            for fit, weight in zip(self.fits, self.weights, strict=True):
                densities, shares = fit.log_likelihoods(whitened, self.dof), np.log(fit.shares)
                votes += weight * chances(densities + _SAY_OF_SHARES * shares)
                posterior += weight * chances(densities + self.say * shares)
            label[span] = votes.argmax(axis=1)
            chance[span] = posterior[np.arange(len(votes)), label[span]]
        return label, np.minimum(chance, 1)

    @property
    def distinct(self) -> np.ndarray:
        """(labels, labels) whether the batch's cells of two labels would form separate populations."""
        return self.best.posterior.gain * cdist(self.means, self.means) > _DISTINCT * np.sqrt(self.best.factor)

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
