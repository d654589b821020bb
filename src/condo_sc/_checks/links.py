"""The model of cell states with two batches' labels held fixed as its states, as derived in docs/states.md.

A hypothesis is a (links, labels) array. Each row ties a label to one of the other batch, or to a mixture of several,
and holds their shares. A label in no link has no counterpart. Variances are in squared radii of a label.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import betaln

from .._stats.gaussians import EFFECTIVE_AXES, log_t, mean_squares, nearness

# However many cells two batches have of one type, this variance stays between them.
_UNEVEN = 0.02
# About the squared distance between close relatives. A smaller spread or shift is not taken at its word.
_RELATIVES = 0.1
# The variance of the bend is log-normal. It takes these values, with these log prior odds.
_BENDS, _BEND_ODDS = 0.003 * np.exp(1.5 * np.arange(-1, 6)), -np.square(np.arange(-1, 6)) / 2
# The standard deviation of the gain's logarithm.
_GAIN_SPREAD = 0.3
# Degrees of freedom of the gaps. A label may be drawn differently as well as moved, so the tails are long.
_TAILS = 4
# The log prior odds for a link between namesakes, and against each name that a link gives a label and its batch lacks.
_NAMESAKE, _COST_OF_NAME = 4.0, 4.5
# To save time, a mixture is tried only if each new name shortens the squared gap by this factor. Less would not pay.
_CLOSER = 1.35


class LabelModel:
    """The labels of both batches, those of the first batch first."""

    def __init__(
        self, points: np.ndarray, noise: np.ndarray, labels: np.ndarray, first: np.ndarray, private: np.ndarray
    ) -> None:
        """`noise` is the sampling variance of the `points`. A label is `private` if the other batch never uses it."""
        self.points, self.noise, self.first, self.private = points, noise, first, private
        self.sign = np.where(first, 1, -1)
        self.opposite = first != first[:, None]
        self.namesakes = self.opposite & (labels == labels[:, None])
        self.shared = self.namesakes.any(axis=1)
        beside = ~self.opposite & ~np.eye(len(labels), dtype=bool)
        apart = np.maximum(mean_squares(points, points) - noise - noise[:, None], 0)
        self.spread = max(apart[beside].sum() / max(beside.sum(), 1), _RELATIVES)
        """The mean squared distance between two labels of one batch."""
        # A stranger is expected as far off as the nearest label that both batches use, or else as any label.
        nearest = np.where(beside & self.shared, apart + noise, np.inf).min(axis=1)
        self.stranger = np.where(np.isfinite(nearest), nearest, self.spread) + noise + _UNEVEN
        self.as_stranger = log_t(self.stranger, self.stranger, _TAILS)

    def fit(self) -> np.ndarray:
        """The likeliest hypothesis that is found. The namesakes' is the first to be tried, and wins a tie."""
        pairs = self.namesakes[self.first][:, ~self.first]
        best = self._links(pairs)
        if not pairs.any() or not self._nearest(best)[pairs].all():
            tried = [best] if pairs.any() else []
            # The other starts lay the batches' centres together, and leave the batches where they are.
            centres = 1 / (~self.opposite).sum(axis=0, keepdims=True)
            tried += [self._paired(self._paired(start)) for start in [*tried, centres, 0 * centres]]
            best = max(tried, key=self.objective)
        if self.private.any() and pairs.any():
            points = self._aligned(best)[0]
            for label in range(len(points)):
                if others := list(self._mixtures(best, label, points)):
                    best = max([best, *others], key=self.objective)
                    points = self._aligned(best)[0]
        return best

    def objective(self, links: np.ndarray) -> float:
        """The log posterior, but for a constant."""
        points, noise, log_gain = self._aligned(links)
        shift = self._weights(links) @ (links * self.sign) @ self.points
        kernel = nearness(links @ points * np.sqrt(2 / self.spread)) + np.eye(len(links)) / 2
        covariance = _BENDS[:, None, None] * kernel + np.diag(np.square(links) @ noise + _UNEVEN)
        values, vectors = np.linalg.eigh(covariance + np.square(shift).mean() + _RELATIVES)
        # The symmetric root leaves each gap with its own link, so that one link can lie far out in the tails.
        white = (vectors / np.sqrt(values)[:, None]) @ vectors.swapaxes(1, 2) @ ((links * self.sign) @ points + shift)
        density = log_t(np.square(white).mean(axis=2), 1.0, _TAILS) - EFFECTIVE_AXES * np.log(values) / 2
        as_linked = np.logaddexp.reduce(density.sum(axis=1) + _BEND_ODDS) - np.square(log_gain / _GAIN_SPREAD) / 2
        evidence = as_linked - (links @ self.as_stranger).sum() / 2
        # Sampling noise lies along the few directions in which samples vary, so it has fewer effective axes.
        return float(evidence * self.spread / (self.spread + np.median(self.noise)) + self._log_prior(links > 0))

    def gaps(self, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(first's labels, second's labels) squared distances without the shift and the gain, and their noise."""
        points, noise, _ = self._aligned(links)
        return mean_squares(points[self.first], points[~self.first]), noise[self.first, None] + noise[~self.first]

    def _log_prior(self, held: np.ndarray) -> float:
        types = held.sum(axis=1) - 1
        by_name = ((held @ self.namesakes) & held).any(axis=1)
        names = (types - by_name)[(held & self.private).any(axis=1)]
        # The share of types that one batch lacks is Beta(2, 1): where some are missing, another may well be.
        missing = betaln(2 + (~held.any(axis=0)).sum(), 1 + types.sum())
        return missing + _NAMESAKE * by_name.sum() - _COST_OF_NAME * names.sum()

    def _weights(self, links: np.ndarray) -> np.ndarray:
        weights = 1 / (np.square(links) @ self.noise + _RELATIVES)
        return weights / weights.sum()

    def _aligned(self, links: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The points and their noise once the links' two ends have one centre and spread, and the log of the gain."""
        weights = self._weights(links)
        points = self.points - (~self.opposite * (weights @ links)) @ self.points
        spreads = [
            weights @ (np.square(ends @ points).mean(axis=1) - (1 - weights) * (np.square(ends) @ self.noise))
            for ends in (links * self.first, links * ~self.first)
        ]
        log_gain = np.diff(np.log(np.maximum(spreads, 0) + _RELATIVES)).item() / 2
        scale = np.exp(self.sign * log_gain / 2)
        return points * scale[:, None], self.noise * np.square(scale), log_gain

    def _links(self, pairs: np.ndarray) -> np.ndarray:
        """From a mask of (first's labels, second's labels)."""
        rows, columns = np.nonzero(pairs)
        each = np.eye(len(self.points))
        return each[rows] + each[len(pairs) + columns]

    def _nearest(self, links: np.ndarray) -> np.ndarray:
        """Marks the pairs that are each other's nearest, once these links are aligned."""
        gaps = self.gaps(links)[0]
        return (gaps == gaps.min(axis=0)) & (gaps == gaps.min(axis=1, keepdims=True))

    def _paired(self, links: np.ndarray) -> np.ndarray:
        """Align on these links, and propose the one-to-one pairs with the highest odds. There is at least one."""
        from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

        gaps, noise = self.gaps(links)
        excess = np.maximum(gaps - noise, 0)
        bend = np.median(np.append(excess.min(axis=0), excess.min(axis=1)))
        # A label whose namesake has too few cells to be seen is left alone.
        rival = np.where(self.shared | self.private, self.as_stranger / 2, np.inf)
        naming = _COST_OF_NAME * self.shared.any() * (self.private | self.private[:, None])
        odds = (_NAMESAKE * self.namesakes - naming - rival - rival[:, None])[self.first][:, ~self.first]
        odds += log_t(gaps, bend + noise + _UNEVEN, _TAILS)
        pairs = np.zeros(odds.shape, bool)
        pairs[linear_sum_assignment(np.maximum(odds, 0), maximize=True)] = True
        pairs &= odds > 0
        pairs.flat[odds.argmax()] |= not pairs.any()
        return self._links(pairs)

    def _mixtures(self, links: np.ndarray, label: int, points: np.ndarray) -> Iterator[np.ndarray]:
        """Hypotheses in which a label is, wholly or in part, what only the other batch has names for."""
        from scipy.optimize import nnls

        own = links[:, label] > 0
        now = links[own].sum(axis=0) * self.opposite[label]
        free = self.opposite[label] & self.private & ~links.any(axis=0)
        if not free.any() or (links[own, label] < 1).any() or not (own.any() or self.private[label]):
            return
        parts = np.flatnonzero(free | (now > 0))
        offsets = points[parts] - points[label]
        before = np.square(now[parts] @ offsets).mean() + _UNEVEN if own.any() else self.stranger[label]
        # The nearest point of a convex hull, as non-negative least squares. Its smallest parts are dropped in turn.
        shares = nnls(np.vstack([offsets.T, np.ones(len(parts))]), np.append(np.zeros(len(points)), 1))[0]
        while shares[free[parts]].any():
            shares /= shares.sum()
            closer = before / (np.square(shares @ offsets).mean() + _UNEVEN)
            if closer < _CLOSER:
                return
            if closer > _CLOSER ** np.count_nonzero(shares[free[parts]]):
                link = np.zeros(len(points))
                link[label], link[parts] = 1, shares
                yield np.vstack([links[~own], link])
            shares[np.where(shares > 0, shares, np.inf).argmin()] = 0
