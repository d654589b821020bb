"""Laying all batches over each other, roughly, so that their cells can be clustered together."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._matrix.threads import run
from .._stats.sample import thin
from .clusters import Cloud, cluster_cells, refine, whitener
from .links import Move, lay_over

_CELLS_IN_POOL = 6000
_RIDGE = 0.1


class Alignment(NamedTuple):
    metric: np.ndarray
    """(components, components) to multiply cells by before they are moved."""
    clouds: list[Cloud]
    """Each batch in that metric, with its own clusters."""
    moves: list[Move]
    points: np.ndarray
    """(cells, components) of all batches in turn, once moved."""
    linked: np.ndarray
    """(cells,) which have a counterpart in another batch."""


def align(points: list[np.ndarray], labels: list[np.ndarray], n_jobs: int | None) -> Alignment:
    """The first batch stays, and the others join it in their order. Then each is laid over all the rest once more."""
    metric, clouds = _own_clusters(points, labels, n_jobs)
    moves, label = [Move.none(cloud) for cloud in clouds], np.concatenate(labels)
    moved, edges = np.concatenate([cloud.points for cloud in clouds]), np.cumsum([0, *map(len, points)])
    linked = np.zeros(len(moved), bool)

    def join(batch: int, pool: Cloud) -> None:
        cloud, own = clouds[batch], slice(edges[batch], edges[batch + 1])
        move, linked[own] = lay_over(cloud, pool)
        if batch:
            moves[batch], moved[own] = move, move(cloud.points, cloud.cluster)

    # The pool doubles between clusterings, which keeps the cost in proportion to the number of batches.
    pool, done = clouds[0], 1
    while done < len(clouds):
        run(partial(join, pool=pool), range(done, done := min(2 * done, len(clouds))), n_jobs, "Matching")
        cells = thin(np.arange(edges[done]), _CELLS_IN_POOL)
        pool = cluster_cells(moved[cells], label[cells], 1000)
    if len(clouds) == 2:
        join(0, Cloud(moved[edges[1] :], clouds[1].cluster, labels[1]))
    else:
        for batch in reversed(range(len(clouds))):
            others = np.flatnonzero((cells < edges[batch]) | (cells >= edges[batch + 1]))
            if len(others):
                join(batch, Cloud(moved[cells], pool.cluster, pool.label).take(others))
    return Alignment(metric, clouds, moves, moved, linked)


def _own_clusters(
    points: list[np.ndarray], labels: list[np.ndarray], n_jobs: int | None
) -> tuple[np.ndarray, list[Cloud]]:
    """Cluster each batch alone. Rounder clusters give a better metric, and that gives better clusters."""
    # Clusters are refined as if of unit variance, so the first are found on about that scale.
    unit = np.sqrt(np.concatenate([own - own.mean(axis=0) for own in points]).var(axis=0).min()) or 1.0
    clouds = run(lambda i: cluster_cells(points[i] / unit, labels[i], 400), range(len(points)), n_jobs, "Clustering")
    for afresh in (False, True, False, True):
        clouds = [Cloud(own, cloud.cluster, cloud.label) for own, cloud in zip(points, clouds, strict=True)]
        metric = whitener(clouds, _RIDGE)
        clouds = run(partial(_recluster, metric=metric, afresh=afresh), clouds, n_jobs, "Clustering")
    return metric, clouds


def _recluster(cloud: Cloud, metric: np.ndarray, afresh: bool) -> Cloud:
    points = cloud.points @ metric
    return cluster_cells(points, cloud.label) if afresh else Cloud(points, refine(points, cloud.cluster), cloud.label)
