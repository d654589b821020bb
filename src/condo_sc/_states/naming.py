"""The states as users see them: the model's small ones pooled into populations, with the labels that were given."""

from dataclasses import dataclass

import numpy as np

from .._stats.gaussians import chances, log_densities, mean_squares
from .._stats.regress import means_by
from .clusters import compact
from .model import Cells, StateModel

# In standard deviations along the line between two centres. The halves of one Gaussian are 2.7 apart, and those of an
# even spread 3.5. Halves that the batches hold unequally may have to stay apart, to serve as a confounder.
_ONE_POPULATION, _HELD_UNEQUALLY = 3.4, 2.5
# From here on hardly a cell lies between the two.
_EMPTY_BETWEEN = 5.0
# The cells of a cluster were chosen for being alike, so its mean strays this many times as much as a random sample's.
_CHOSEN = 4.0
# This share of a population's cells may have strayed into it from its neighbours, and shows no counterpart.
_STRAYS = 0.02
# A population is named if it has this share of the labels that its batches' other cells would lead one to expect.
_NAMED = 0.1


@dataclass(frozen=True)
class Names:
    population: np.ndarray
    """(states, populations) ones."""
    shared: np.ndarray
    """(batches, populations) whether another batch has such cells."""
    named: np.ndarray
    """(populations,) whether it holds labelled cells."""
    centres: np.ndarray
    """(Gaussians, axes) one for each label in each state, once the moves are undone."""
    log_weights: np.ndarray
    labels: np.ndarray
    """(Gaussians, labels) ones."""

    @classmethod
    def learn(cls, cells: Cells, model: StateModel, batch: np.ndarray) -> "Names":
        """`batch` is that of each of the model's parts."""
        points, batch = cells.points - cells.blend(model.shares, model.moves), batch[cells.batch]
        state, known = model.shares.argmax(axis=1), cells.label >= 0
        effect = model.prior.size / 2 + np.square(cells.points - points).mean()
        pooled = _pool(points, compact(state), batch, effect)
        # A state that is no cell's likeliest goes with the cell that is nearest to it.
        of_state = pooled[model.shares.argmax(axis=0)]
        of_state[state] = pooled
        counts, labelled = _tabulate(batch, pooled), _tabulate(batch, pooled, known)
        shared = counts.sum(axis=0) - counts > _STRAYS * counts
        due = labelled.sum(axis=1) / counts.sum(axis=1) @ counts
        named = labelled.sum(axis=0) > _NAMED * due

        n_labels = cells.label.max() + 1
        pairs, pair, sizes = np.unique((state * n_labels + cells.label)[known], return_inverse=True, return_counts=True)
        of_pair, label = np.divmod(pairs, max(n_labels, 1))
        # Few labelled cells say little of where their Gaussian is, so their state counts as one more.
        sums = means_by(pair, points[known]) * sizes[:, None] if known.any() else np.empty((0, points.shape[1]))
        centres = (sums + model.states[of_pair]) / (sizes[:, None] + 1)
        population = np.eye(len(named))[of_state]
        return cls(population, shared, named, centres, np.log(sizes), np.eye(n_labels)[label])

    @property
    def n_labels(self) -> int:
        return self.labels.shape[1]

    def give(self, shares: np.ndarray, points: np.ndarray, batch: int) -> tuple[np.ndarray, np.ndarray]:
        """For some cells of a batch: a label, a population counted on from the labels, or -1; and how sure that is."""
        pooled = shares @ self.population
        best = pooled.argmax(axis=1)
        state, sure = np.where(self.shared[batch, best], best + self.n_labels, -1), pooled.max(axis=1)
        if (named := self.named[best]).any():
            votes = chances(log_densities(points[named], self.centres, self.log_weights)) @ self.labels
            state[named], sure[named] = votes.argmax(axis=1), votes.max(axis=1) * (pooled[named] @ self.named)
        return state, np.minimum(sure, 1) * (state >= 0)


def _pool(points: np.ndarray, cluster: np.ndarray, batch: np.ndarray, effect: float) -> np.ndarray:
    """(cells,) their populations. Clusters that are each other's closest are pooled while no gap parts them.

    Pooling two biases a comparison, by their distance times how unequally the batches hold them. That is the lesser
    harm where its square is below the squared batch `effect`, which cells with no counterpart would keep.
    """
    while True:
        apart = _separations(points, cluster)
        own = np.arange(len(apart))
        counts, centres = _tabulate(cluster, batch), means_by(cluster, points)
        gaps = mean_squares(centres, centres)
        barred = (apart > _ONE_POPULATION) & ((gaps > effect) | (apart > _EMPTY_BETWEEN))
        first, second = np.nonzero((apart > _HELD_UNEQUALLY) & (apart <= _ONE_POPULATION))
        barred[first, second] = _inequality(counts[first], counts[second]) * gaps[first, second] > effect
        apart[barred] = np.inf
        other = apart.argmin(axis=1)
        if not (pairs := (other[other] == own) & np.isfinite(apart[own, other])).any():
            return cluster
        cluster = compact(np.where(pairs, np.minimum(own, other), own)[cluster])


def _separations(points: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """(clusters, clusters) distances between centres, in standard deviations along the line that joins them."""
    sizes, centres, width = np.bincount(cluster), means_by(cluster, points), points.shape[1]
    residuals = points - centres[cluster]
    gaps, along = width * mean_squares(centres, centres), residuals @ centres.T
    along -= np.take_along_axis(along, cluster[:, None], axis=1)
    # Three cells of the model's unit variance steady that of a small cluster.
    variances = (means_by(cluster, along**2) * sizes[:, None] / (gaps + 1e-9) + 3) / (sizes[:, None] + 2)
    noise = (np.bincount(cluster, np.square(residuals).sum(axis=1)) + 3 * width) / (sizes + 2) / sizes
    gaps -= _CHOSEN * (noise + noise[:, None])
    return np.sqrt(2 * np.maximum(gaps, 0) / (variances + variances.T)) + np.diag(np.full(len(sizes), np.inf))


def _inequality(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of rows of counts by batch, the squared difference between batches in the first's share, from 0 to 1.

    It is 0 unless it is beyond chance.
    """
    both = first + second
    size, dof = both.sum(axis=1), np.count_nonzero(both, axis=1) - 1
    share = first.sum(axis=1) / size
    chi2 = (np.square(first - share[:, None] * both) / np.maximum(both, 1)).sum(axis=1) / (share * (1 - share))
    return 4 * share * (1 - share) * chi2 / size * (chi2 - dof > 3 * np.sqrt(2 * dof))


def _tabulate(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    shape = rows.max() + 1, columns.max() + 1
    return np.bincount(rows * shape[1] + columns, weights, shape[0] * shape[1]).reshape(shape)
