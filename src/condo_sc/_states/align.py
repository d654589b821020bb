"""Laying all batches over each other, roughly, so that their cells can be clustered together."""

from typing import NamedTuple

import numpy as np

from .clusters import Cloud, cluster_cells, refine, whitener
from .components import thin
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


def align(points: list[np.ndarray], labels: list[np.ndarray]) -> Alignment:
    """The first batch stays, and the others join it in their order. Then each is laid over all the rest once more."""
    metric, clouds = _own_clusters(points, labels)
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
        for batch in range(done, done := min(2 * done, len(clouds))):
            join(batch, pool)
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


def _own_clusters(points: list[np.ndarray], labels: list[np.ndarray]) -> tuple[np.ndarray, list[Cloud]]:
    """Cluster each batch alone. Rounder clusters give a better metric, and that gives better clusters."""
    # Clusters are refined as if of unit variance, so the first are found on about that scale.
    unit = np.sqrt(np.concatenate([own - own.mean(axis=0) for own in points]).var(axis=0).min()) or 1.0
    clouds = [cluster_cells(own / unit, label, 400) for own, label in zip(points, labels, strict=True)]
    for step in range(4):
        unscaled = [Cloud(own, cloud.cluster, cloud.label) for own, cloud in zip(points, clouds, strict=True)]
        metric = whitener(unscaled, _RIDGE)
        clouds = [
            cluster_cells(scaled, cloud.label)
            if step % 2
            else Cloud(scaled, refine(scaled, cloud.cluster), cloud.label)
            for cloud in unscaled
            for scaled in [cloud.points @ metric]
        ]
    return metric, clouds
