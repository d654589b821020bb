"""Samplers: how likely each of a batch's cells is as a draw from its distribution at a confounder value.

Both draw whole cells, and only among those with the categories asked for. They differ in what counts as near along
the continuous confounders.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from .._design.strata import Strata
from .._stats.regress import slopes_within

_BANDWIDTHS = 2.0 ** np.arange(-5, 2)
# The map averages over confounder values, which removes noise but not bias, so it smooths less than a prediction would.
_UNDERSMOOTHING = 0.5
_FEWEST_NEIGHBOURS = 3
_VALIDATED_CELLS = 512
_DONORS = 5
_COMPONENTS = 5

Sampler = Callable[[np.ndarray], np.ndarray]
"""From strata to (strata, cells) weights, which need not sum to one."""


class Donors(NamedTuple):
    """The cells of one batch that a sampler draws from."""

    stratum: np.ndarray
    scores: np.ndarray
    """(cells, components) a summary of their features; without components if the confounders are only categories."""


def leading_components(values: np.ndarray) -> np.ndarray:
    """The first principal components of standardised features, whose variances sum to one."""
    seen = ~np.isnan(values)
    centred = np.where(seen, values - np.nansum(values, axis=0) / np.maximum(seen.sum(axis=0), 1), 0)
    left, size, _ = np.linalg.svd(centred / (centred.std(axis=0) + 1e-300), full_matrices=False)
    return left[:, :_COMPONENTS] * size[:_COMPONENTS] * np.sqrt(len(values) / (np.sum(size[:_COMPONENTS] ** 2) or 1))


def kernel_samplers(strata: Strata, samples: list[Donors], seed: int) -> list[Sampler]:
    """Nadaraya-Watson weights, by the user's kernel or by a Gaussian one that all batches share."""
    gram, points = strata.gram, strata.position
    if gram is None and points.size:
        points = _best_coordinates(strata, samples) / _UNDERSMOOTHING

    def sampler(own: np.ndarray) -> Sampler:
        if gram is not None:
            return lambda at: np.maximum(gram[np.ix_(at, own)], 0)
        return lambda at: _gaussian(_distances(strata, points, at, own), _FEWEST_NEIGHBOURS)

    return [sampler(sample.stratum) for sample in samples]


def forest_samplers(strata: Strata, samples: list[Donors], seed: int) -> list[Sampler]:
    """Imputation by predictive mean matching: the donors are the cells for which boosted trees predict most alike."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    predictors = np.c_[strata.position, strata.codes]

    def sampler(sample: Donors) -> Sampler:
        predicted = np.zeros((len(strata), sample.scores.shape[1]))
        trees = HistGradientBoostingRegressor(
            max_iter=50, max_depth=4, min_samples_leaf=_DONORS, early_stopping=False, random_state=seed
        )
        with threadpool_limits(1, "openmp"):  # The data are small, and its threads would only wait for each other.
            for column, scores in zip(predicted.T, sample.scores.T, strict=True):
                column[:] = trees.fit(predictors[sample.stratum], scores).predict(predictors)

        def donors(at: np.ndarray) -> np.ndarray:
            squares = _distances(strata, predicted, at, sample.stratum)
            return ((squares <= _kth_least(squares, _DONORS)) & np.isfinite(squares)).astype(float)

        return donors

    return [sampler(sample) for sample in samples]


def _distances(strata: Strata, points: np.ndarray, at: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Squared, and infinite between different categories."""
    return np.where(strata.level[at, None] == strata.level[own], cdist(points[at], points[own], "sqeuclidean"), np.inf)


def _kth_least(squares: np.ndarray, k: int) -> np.ndarray:
    k = min(k, squares.shape[1]) - 1
    return np.partition(squares, k, axis=1)[:, k, None]


def _gaussian(squares: np.ndarray, n_neighbours: int) -> np.ndarray:
    """A kernel of unit bandwidth, widened where it would not reach a few cells."""
    excess = squares - np.nan_to_num(squares.min(axis=1, keepdims=True), posinf=0)
    width = np.maximum(np.nan_to_num(_kth_least(excess, n_neighbours), posinf=0), 1)
    return np.where(excess < 25 * width, np.exp(-0.5 * excess / width), 0)


def _best_coordinates(strata: Strata, samples: list[Donors]) -> np.ndarray:
    """The confounders in units of the bandwidth, in the metric that best predicts a cell from the others."""
    thinned = [Donors(*(part[:: len(part) // _VALIDATED_CELLS + 1] for part in sample)) for sample in samples]
    candidates, errors = [], []
    for metric in _metrics(strata, samples):
        points = strata.position @ metric
        points /= np.sqrt(points.var(axis=0).sum()) or 1
        candidates += [points / bandwidth for bandwidth in _BANDWIDTHS]
        errors += list(np.sum([_held_out_errors(strata, points, sample) for sample in thinned], axis=0))
    return candidates[int(np.argmin(np.round(errors, 8)))]


def _held_out_errors(strata: Strata, points: np.ndarray, sample: Donors) -> np.ndarray:
    squares, errors = _distances(strata, points, sample.stratum, sample.stratum), []
    np.fill_diagonal(squares, np.inf)
    for bandwidth in _BANDWIDTHS:
        weights = _gaussian(squares / bandwidth**2, 1)
        predicted = weights @ sample.scores / np.maximum(weights.sum(axis=1, keepdims=True), 1)
        errors.append(np.sum((sample.scores - predicted) ** 2))
    return np.array(errors)


def _metrics(strata: Strata, samples: list[Donors]) -> list[np.ndarray]:
    """All confounders alike; each by its relevance; or the combinations of them on which the features depend."""
    n_axes = strata.position.shape[1]
    if n_axes == 1:
        return [np.eye(1)]
    linear, curved = np.zeros((n_axes, n_axes)), np.zeros(n_axes)
    for sample in samples:
        position, level = strata.position[sample.stratum], strata.level[sample.stratum]
        ones = np.ones(len(level))
        slopes = slopes_within(level, position, sample.scores, ones)
        bends = slopes_within(level, position**2, sample.scores - position @ slopes, ones)
        linear += len(level) * slopes @ slopes.T
        curved += len(level) * (bends**2).sum(axis=1)
    values, vectors = np.linalg.eigh(linear)
    return [np.eye(n_axes), np.diag(linear.diagonal() + 2 * curved), vectors * values]
