"""Small clusters of the cells of one batch or pool, and the metric in which they are round."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import ward

from .._matrix.threads import kernel
from .._stats.sample import thin

_MOST_CLUSTERS = 20
_CELLS_IN_TREE = 700
# Clusters whose centres are this many squared radii apart stay apart, however many clusters that makes.
_DISTINCT = 4.0


@dataclass(frozen=True)
class Cloud:
    """Cells in clusters."""

    points: np.ndarray
    cluster: np.ndarray
    """(cells,) codes, of which none is unused."""
    label: np.ndarray
    """(cells,) codes of the labels that the user gave, or -1."""

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.cluster)

    @cached_property
    def centres(self) -> np.ndarray:
        return centroids(self.points, self.cluster, len(self.sizes))

    @property
    def residuals(self) -> np.ndarray:
        return self.points - self.centres[self.cluster]

    @cached_property
    def spread(self) -> float:
        """The squared radius of a cluster. One cell of unit variance keeps it above zero."""
        return float(
            (np.square(self.residuals).sum() + self.points.shape[1]) / (len(self.points) - len(self.sizes) + 1)
        )

    @cached_property
    def cluster_labels(self) -> np.ndarray:
        """(clusters,) the commonest label, or -1."""
        votes = np.zeros((len(self.sizes), self.label.max() + 2))
        np.add.at(votes, (self.cluster, self.label + 1), self.label >= 0)
        return votes.argmax(axis=1) - 1

    def take(self, cells: np.ndarray) -> "Cloud":
        return Cloud(self.points[cells], compact(self.cluster[cells]), self.label[cells])


def cluster_cells(
    points: np.ndarray, label: np.ndarray, most_in_tree: int = _CELLS_IN_TREE, most: int = _MOST_CLUSTERS
) -> Cloud:
    """More clusters than there are types. Where most cells have labels, no cluster mixes two."""
    wanted = min(0.9 * len(points) ** 0.5, most)
    parts = label if np.mean(label >= 0) > 0.5 else np.zeros(len(label), int)
    cluster, used = np.empty(len(points), int), 0
    for part in np.unique(parts):
        own = parts == part
        found = _cut_tree(points[own], max(int(wanted * own.mean()), 1), most_in_tree)
        cluster[own], used = found + used, used + found.max() + 1
    return Cloud(points, cluster, label)


def _cut_tree(points: np.ndarray, n_clusters: int, most_in_tree: int) -> np.ndarray:
    """Ward's clusters of some of the cells, refined on all."""
    sample = thin(points, most_in_tree)
    n = len(sample)
    if n < 3:
        return np.zeros(len(points), int)
    tree = ward(sample)
    children, costs = tree[:, :2].astype(int), tree[:, 2] ** 2 / 2
    sizes = np.r_[np.ones(n), tree[:, 3]][children]
    # A cell that stands alone does not count as a cluster.
    n_merges = max(n - n_clusters, 1)
    n_merges = max(n_merges - int(np.sum(children[n_merges:] < n)), 1)
    fine = max(n - 3 * n_clusters, n // 2)
    distinct = costs * (1 / sizes).sum(axis=1) > _DISTINCT * costs[:fine].sum() / fine + 1e-9 * costs[-1]
    distinct &= sizes.min(axis=1) > 2
    root = np.arange(2 * n - 1)
    whole = np.ones(2 * n - 1, bool)
    for step in range(fine, n_merges):
        whole[n + step] = whole[children[step]].all() and not distinct[step]
    for step in np.flatnonzero(whole[n : n + n_merges])[::-1]:
        root[children[step]] = root[n + step]
    cluster = compact(root[:n])
    counts = np.bincount(cluster)
    return refine(points, compact(nearest(points, centroids(sample, cluster, len(counts))[counts > 1])))


def refine(points: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """A few steps of k-means, in which larger clusters draw more, as Gaussians of unit variance would."""
    for _ in range(3):
        sizes = np.bincount(cluster)
        cluster = compact(nearest(points, centroids(points, cluster, len(sizes)), np.log(sizes)))
    return cluster


def whitener(clouds: Sequence[Cloud], ridge: float) -> np.ndarray:
    """The symmetric matrix that makes clusters round, once `ridge` times their mean variance is added all round."""
    residuals = np.concatenate([cloud.residuals for cloud in clouds])
    dof = max(len(residuals) - sum(len(cloud.sizes) for cloud in clouds), 1)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / dof)
    floor = 1e-6 * np.concatenate([cloud.points for cloud in clouds]).var(axis=0).mean()
    return axes / np.sqrt(variances + ridge * variances.mean() + floor) @ axes.T


def separations(cloud: Cloud) -> np.ndarray:
    """(clusters, clusters) distances between centres, in standard deviations along the line that joins them."""
    sizes, gaps = cloud.sizes, squared_distances(cloud.centres, cloud.centres)
    along = cloud.residuals @ cloud.centres.T
    along -= np.take_along_axis(along, cloud.cluster[:, None], axis=1)
    # Three cells of the usual variance steady that of a small cluster.
    usual = cloud.spread / cloud.points.shape[1]
    variances = (sums(along**2, cloud.cluster, len(sizes)) / (gaps + 1e-9) + 3 * usual) / (sizes[:, None] + 2)
    gaps -= cloud.spread * (1 / sizes + 1 / sizes[:, None])
    return np.sqrt(2 * np.maximum(gaps, 0) / (variances + variances.T)) + np.diag(np.full(len(sizes), np.inf))


def compact(codes: np.ndarray) -> np.ndarray:
    """The codes, renumbered so that none is unused."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def nearest(points: np.ndarray, centres: np.ndarray, bonus: np.ndarray | float = 0.0) -> np.ndarray:
    scores = points @ centres.T
    scores += bonus - np.square(centres).sum(axis=1) / 2
    return scores.argmax(axis=1)


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T, 0)


def centroids(points: np.ndarray, codes: np.ndarray, n_codes: int) -> np.ndarray:
    return sums(points, codes, n_codes) / np.maximum(np.bincount(codes, minlength=n_codes), 1)[:, None]


@kernel
def sums(points: np.ndarray, codes: np.ndarray, n_codes: int) -> np.ndarray:
    result = np.zeros((n_codes, points.shape[1]))
    for cell in range(len(points)):
        total, point = result[codes[cell]], points[cell]
        for axis in range(len(point)):
            total[axis] += point[axis]
    return result
