"""A query batch, cut into small clusters on axes of its own, and which of those adjoin."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.cluster.vq import vq

from .._matrix.threads import spans
from .._stats.gaussians import mean_squares
from .._stats.regress import means_by

# Several clusters fall in each type, so that none is large enough to hold two.
_CLUSTERS, _CLUSTERS_PER_LABEL = 40, 3
_NEIGHBOURS, _CELLS_AT_ONCE = 5, 512


class Clusters(NamedTuple):
    of_cells: np.ndarray
    """(cells,) numbers of clusters."""
    sizes: np.ndarray
    links: np.ndarray
    """(clusters, clusters) how often a cell of one is among the nearest of a cell of the other, itself included."""
    copies: np.ndarray
    """(clusters,) how often a cell occurs, on average. Copies of a cell do not average its noise away."""

    @classmethod
    def cut(cls, points: np.ndarray, chosen: np.ndarray, n_labels: int) -> "Clusters":
        """They are learned from the `chosen` cells, and each holds some of them."""
        count = int(min(np.sqrt(len(chosen)), max(_CLUSTERS, _CLUSTERS_PER_LABEL * n_labels)))
        if count < 2 or not points.shape[1]:
            return cls(np.zeros(len(points), int), np.array([len(points)]), np.ones((1, 1)), np.ones(1))
        sample = points[chosen]
        own = fcluster(ward(sample), count, "maxclust") - 1
        of_cells = vq(points, means_by(own, sample).astype(points.dtype), check_finite=False)[0]
        of_cells[chosen] = own
        # Of very few cells, so many neighbours would reach into other types.
        links, n_near = np.eye(own.max() + 1), min(_NEIGHBOURS, count)
        for span in spans(len(sample), _CELLS_AT_ONCE):
            near = np.argpartition(mean_squares(sample[span], sample), n_near, axis=1)[:, : n_near + 1]
            np.add.at(links, (own[span, None], own[near]), 1)
        _, which, counts = np.unique(sample, axis=0, return_inverse=True, return_counts=True)
        copies = np.bincount(own, counts[which.ravel()]) / np.bincount(own)
        return cls(of_cells, np.bincount(of_cells), links + links.T, copies)

    def walk(self, steps: int, allowed: np.ndarray | bool = True) -> np.ndarray:
        """(clusters, clusters) where a random walk from each ends, if it follows only the `allowed` links."""
        links = self.links * allowed
        return np.linalg.matrix_power(links / links.sum(axis=1, keepdims=True), steps)
