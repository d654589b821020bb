"""Small clusters from which a fit starts, and the metric in which they are nearly round."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward

from .._stats.gaussians import log_densities
from .._stats.regress import means_by
from .._stats.sample import thin

_CELLS_IN_TREE = 1500
_STEPS = 4
# Added to every direction, in units of the mean variance. Without it a direction in which only one batch varies
# would count for most, and that is where a type's own batch effect lies.
_RIDGE = 0.5


def cluster_cells(points: np.ndarray, n_clusters: int) -> np.ndarray:
    """(cells,) Ward's clusters of some cells, refined on all as Gaussians of unit variance. Nothing is random."""
    sample = thin(points, _CELLS_IN_TREE)
    centres = means_by(cluster := compact(fcluster(ward(sample), max(n_clusters, 1), "maxclust")), sample)
    for _ in range(_STEPS):
        cluster = compact(log_densities(points, centres, np.log(np.bincount(cluster))).argmax(axis=1))
        centres = means_by(cluster, points)
    return cluster


def find_metric(points: np.ndarray, batch: np.ndarray, n_clusters: int) -> tuple[np.ndarray, float]:
    """The (axes, axes) matrix that gives like cells of one batch unit variance, and their squared radius without it.

    Rounder clusters give a better metric and that gives better clusters, so it is found twice.
    """
    metric = np.eye(points.shape[1]) / points.std(axis=0).min()
    for _ in range(2):
        piece = compact(cluster_cells(points @ metric, n_clusters) * (batch.max() + 1) + batch)
        metric, radius = metric_within(points, piece)
    return metric, radius


def metric_within(points: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, float]:
    """The same, given which cells are alike."""
    residuals = points - means_by(state, points)[state]
    covariance = residuals.T @ residuals / max(len(points) - state.max() - 1, 1)
    # Cells that repeat one another exactly have no radius of their own.
    covariance += (1e-6 * points.var(axis=0).mean() or 1.0) * np.eye(len(covariance))
    metric = whitener(covariance, _RIDGE)
    return metric / np.sqrt(np.trace(metric.T @ covariance @ metric) / len(metric)), float(np.trace(covariance))


def whitener(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """The symmetric matrix that makes a covariance round, once `ridge` times its mean variance is added all round."""
    variances, axes = np.linalg.eigh(covariance)
    return axes / np.sqrt(variances + ridge * variances.mean()) @ axes.T


def compact(codes: np.ndarray) -> np.ndarray:
    """The codes, renumbered so that none is unused."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
