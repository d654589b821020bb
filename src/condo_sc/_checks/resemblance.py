"""Which labels of one batch resemble which of another, from the labels' mean profiles.

The model: a label's profile in one batch is ``gain * profile in the other + shift``, with one gain and one shift for
all labels. Distances are squared, less their sampling noise, in units of the variance within a label.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

# Two labels are told apart when they are this far from each other, and this many times their noise. The second is far
# above what independent genes would need, because genes vary together.
_SMALLEST_DISTANCE, _NOISES = 0.05, 3.0
# How far from itself a label may be in another batch: at least this, or this many times the other labels' median.
_USUAL_DISTANCE, _MEDIANS = 0.15, 4.0
_SMALLEST_SHARE, _LARGEST_FOREIGN_SHARE = 0.15, 0.4
_LARGEST_GAIN = 3.0


@dataclass(frozen=True)
class Profiles:
    """The labels that one batch holds."""

    labels: np.ndarray
    """(labels,) their numbers, which mean the same in every batch, in rising order."""
    sizes: np.ndarray
    """(labels,) numbers of cells."""
    means: np.ndarray
    """(labels, genes)."""
    variance: np.ndarray
    """(genes,) within labels."""


class Finding(NamedTuple):
    """A label of one batch whose cells look like those that the other batch calls `matches`."""

    label: int
    matches: tuple[int, ...]


@dataclass(frozen=True)
class Resemblance:
    """Two batches' profiles on a common scale, with the shift between them taken out."""

    labels: tuple[np.ndarray, np.ndarray]
    points: tuple[np.ndarray, np.ndarray]
    noise: tuple[np.ndarray, np.ndarray]

    @classmethod
    def between(cls, first: Profiles, second: Profiles, genes: np.ndarray) -> "Resemblance":
        """Align two batches by their labels' names, unless another pairing fits those same labels much better."""
        variance = (first.variance + second.variance) / 2
        weight = genes / (variance + variance[genes].mean())
        weight /= variance @ weight
        one, other = (side.means * np.sqrt(weight) for side in (first, second))
        # Only distances matter, so a few coordinates that keep them stand in for the genes.
        stacked = np.r_[one, other] - other.mean(axis=0)
        values, vectors = np.linalg.eigh(stacked @ stacked.T)
        one, other = np.split(vectors * np.sqrt(np.maximum(values, 0)), [len(one)])
        noise = first.variance @ weight / first.sizes, second.variance @ weight / second.sizes
        raw = cls((first.labels, second.labels), (one, other), noise)
        rows, columns = raw.shared
        if len(rows) == 1:
            return raw._aligned(rows, columns)
        starts = [raw, raw._aligned(np.arange(len(one)), np.arange(len(other)))]
        if not len(rows):
            return min((start._refined() for start in starts), key=lambda found: found.distance.min(axis=1).sum())
        named = raw._aligned(rows, columns)
        if (named.nearest[rows] == columns).all() and named._misfit < _USUAL_DISTANCE:
            return named
        best = min((start._refined() for start in [named, *starts]), key=lambda found: found._misfit)
        return best if best._misfit < 0.5 * named._misfit else named

    @cached_property
    def shared(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the labels that both batches use."""
        return np.intersect1d(*self.labels, assume_unique=True, return_indices=True)[1:]

    @cached_property
    def distance(self) -> np.ndarray:
        """(first's labels, second's labels)."""
        return np.maximum(_squared(*self.points) - self._pair_noise, 0)

    @cached_property
    def similarity(self) -> np.ndarray:
        """One for the same profile, and zero from the mean distance between the labels of a batch."""
        pairs = np.concatenate([self._inner(side)[np.triu_indices(len(self.labels[side]), 1)] for side in (0, 1)])
        return np.maximum(1 - self._cautious / max(pairs.sum() / max(len(pairs), 1), _USUAL_DISTANCE), 0)

    @cached_property
    def nearest(self) -> np.ndarray:
        """For each label of the first batch, the column of the one that it most resembles."""
        return self._cautious.argmin(axis=1)

    def reversed(self) -> "Resemblance":
        return Resemblance(self.labels[::-1], self.points[::-1], self.noise[::-1])

    def findings(self, first: np.ndarray, second: np.ndarray) -> list[Finding]:
        """The first batch's labels that are at odds with the second's.

        The arguments mark the labels that each batch uses at all, even for too few cells to have a profile.
        """
        rows, columns = self.shared
        if not len(rows):
            return []
        found, own = self._misplaced(), dict(zip(rows, columns, strict=True))
        if len(private := np.flatnonzero(~first[self.labels[1]])):
            for row, label in enumerate(self.labels[0]):
                unsettled = row not in found and (row in own or not second[label])
                if unsettled and len(matches := self._made_of(row, own.get(row), private)):
                    found[row] = matches
        return [Finding(int(self.labels[0][row]), tuple(map(int, self.labels[1][found[row]]))) for row in sorted(found)]

    def _misplaced(self) -> dict[int, np.ndarray]:
        """Labels that both batches use, for cells that the second batch calls by another name."""
        rows, columns = self.shared
        distance, nearest = self.distance, self.nearest[rows]
        own, best = distance[rows, columns], distance[rows, nearest]
        apart = self._inner(1)[columns, nearest]
        noise = self._pair_noise[rows, columns] + self.noise[1][nearest]
        clear = (own - best > apart / 2) & (best < own / 2) & _resolved(np.minimum(apart, own - best), noise)
        found = {row: nearest[[i]] for i, row in enumerate(rows) if clear[i]}
        # The difference between two labels is free of the shift, so it shows a swap even of close relatives.
        block = _squared(self.points[0][rows], self.points[1][columns])
        product = (block + block.T - block.diagonal() - block.diagonal()[:, None]) / 2
        first, second = self._inner(0)[np.ix_(rows, rows)], self._inner(1)[np.ix_(columns, columns)]
        swapped = product < -0.65 * np.sqrt(first * second)
        for inner, noise in ((first, self.noise[0][rows]), (second, self.noise[1][columns])):
            swapped &= _resolved(inner, noise + noise[:, None])
        for i in np.flatnonzero(swapped.any(axis=1)):
            j = np.where(swapped[i], block[i], np.inf).argmin()
            if distance[rows[i], columns[j]] <= 2 * best[i] + _SMALLEST_DISTANCE:
                found.setdefault(rows[i], columns[[j]])
        return found

    def _made_of(self, row: int, own: int | None, private: np.ndarray) -> np.ndarray:
        """The labels, of those that the first batch never uses, of which this label's cells are a mixture."""
        from scipy.optimize import nnls  # Slow to import, and seldom needed.

        candidates = private if own is None else np.append(private, own)
        offsets = self.points[1][candidates] - self.points[0][row]
        # The nearest point of a convex hull, as non-negative least squares.
        shares = nnls(np.r_[offsets.T, np.ones((1, len(candidates)))], np.append(np.zeros(offsets.shape[1]), 1))[0]
        shares /= shares.sum()
        noise = self.noise[0][row] + shares**2 @ self.noise[1][candidates]
        left = np.sum((shares @ offsets) ** 2) - noise
        anchors = self.shared[1] if own is None else np.array([own])
        blend = shares @ self.points[1][candidates]
        gaps = _squared(blend[None], self.points[1][anchors])[0]
        gap, anchor = gaps.min(), anchors[gaps.argmin()]
        clear = _resolved(gap, noise + self.noise[1][anchor]) and left < np.clip(self._usual + noise, gap / 5, gap / 2)
        if not clear or (own is not None and shares[-1] > 1 - _LARGEST_FOREIGN_SHARE):
            return private[:0]
        return np.sort(candidates[shares >= min(_SMALLEST_SHARE, shares.max())])

    @cached_property
    def _pair_noise(self) -> np.ndarray:
        return self.noise[0][:, None] + self.noise[1]

    @cached_property
    def _cautious(self) -> np.ndarray:
        """The distance with half of its noise left in, or a label of two cells could resemble anything."""
        return self.distance + self._pair_noise / 2

    @cached_property
    def _misfit(self) -> float:
        """How far the labels that both batches use are from any label of the other batch."""
        rows, columns = self.shared
        weights = 1 / (self._pair_noise[rows, columns] + _USUAL_DISTANCE)
        nearest = self.distance.min(axis=1)[rows] + self.distance.min(axis=0)[columns]
        return float(weights @ nearest / weights.sum() / 2)

    @cached_property
    def _usual(self) -> float:
        return max(_USUAL_DISTANCE, _MEDIANS * float(np.median(self.distance.min(axis=1)[self.shared[0]])))

    def _inner(self, side: int) -> np.ndarray:
        points, noise = self.points[side], self.noise[side]
        return np.maximum(_squared(points, points) - noise - noise[:, None], 0)

    def _aligned(self, rows: np.ndarray, columns: np.ndarray) -> "Resemblance":
        """Give these labels of the two batches the same centre and spread, in whatever order they pair up."""
        centred, spreads = [], []
        for points, noise, index in zip(self.points, self.noise, (rows, columns), strict=True):
            weights = 1 / (noise[index] + 2 * _USUAL_DISTANCE)
            if len(rows) == len(columns):
                weights = 1 / (self._pair_noise[rows, columns] + 2 * _USUAL_DISTANCE)
            weights /= weights.sum()
            centred.append(points - weights @ points[index])
            spread = weights @ ((centred[-1][index] ** 2).sum(axis=1) - noise[index] * (1 - weights))
            spreads.append(max(spread, 0) + _SMALLEST_DISTANCE)
        root = np.clip(np.sqrt(spreads[1] / spreads[0]), 1 / _LARGEST_GAIN, _LARGEST_GAIN) ** 0.5
        scaled = centred[0] * root, centred[1] / root
        return Resemblance(self.labels, scaled, (self.noise[0] * root**2, self.noise[1] / root**2))

    def _refined(self) -> "Resemblance":
        """Alternate between pairing labels that are each other's nearest, and aligning on those pairs."""
        found = self
        for _ in range(3):
            distance = _squared(*found.points)
            nearest = distance.argmin(axis=1)
            rows = np.flatnonzero(distance.argmin(axis=0)[nearest] == np.arange(len(nearest)))
            found = self._aligned(rows, nearest[rows])
        return found


def _squared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T


def _resolved(distance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return distance > np.maximum(_SMALLEST_DISTANCE, _NOISES * noise)
