"""Laying one batch over a pool of others, by links between their clusters.

Each side's cells are given to the other side's nearest cluster, and two clusters are linked if each gives cells to the
other. Only shares of clusters count, so the composition of a batch does not. The gaps across the links are modelled
as one shift and scale, plus a smooth field of moves that a Gaussian process learns from the links that are believed.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .clusters import Cloud, centroids, nearest, squared_distances

_STEPS = 4
_WEAKEST_LINK = 0.01
_FIRM_LINK = 0.05
# Squared lengths are in units of a cluster's squared radius.
_ALWAYS_BELIEVED = 0.1
_NEAR = 4.0
_ISOLATED = 9.0
_LINK_VARIANCE = 0.05


@dataclass(frozen=True)
class Move:
    """Where the cells of one batch go."""

    scale: float
    shift: np.ndarray
    centres: np.ndarray
    """(clusters, components) before the move."""
    offsets: np.ndarray
    """(clusters, components) what the cells of each cluster get besides the shift."""

    @classmethod
    def none(cls, cloud: Cloud) -> "Move":
        return cls(1.0, np.zeros(cloud.points.shape[1]), cloud.centres, np.zeros_like(cloud.centres))

    def __call__(self, points: np.ndarray, cluster: np.ndarray | None = None) -> np.ndarray:
        cluster = nearest(points, self.centres) if cluster is None else cluster
        return self.scale * points + (self.shift + self.offsets)[cluster]


class Links(NamedTuple):
    """Each array has a row for each link, but the last."""

    own: np.ndarray
    other: np.ndarray
    """The clusters of the batch and of the pool."""
    strength: np.ndarray
    """The product of the shares that the two give each other."""
    start: np.ndarray
    end: np.ndarray
    """The means of the cells that were given: the batch's before any move, and the pool's."""
    noise: np.ndarray
    """What sampling adds to the squared gap between those means."""
    labels: np.ndarray
    """1 if the user's labels agree, -1 if they differ, and 0 if a side has none."""
    of_cell: np.ndarray
    """(cells of the batch,) a link, or the number of links."""

    def moved(self, move: Move) -> np.ndarray:
        return move(self.start, self.own)

    def misfit(self, gaps: np.ndarray) -> np.ndarray:
        return np.maximum(np.square(gaps).sum(axis=1) - self.noise, 0)


def lay_over(batch: Cloud, pool: Cloud) -> tuple[Move, np.ndarray]:
    """The batch's move, and which of its cells have a counterpart in the pool."""
    spread, move = (batch.spread + pool.spread) / 2, _start(batch, pool)
    for _ in range(_STEPS):
        links = _find_links(batch, pool, move)
        misfit = links.misfit(links.end - links.moved(move))
        # The shortest links lead, since a link between strangers is as long as a true one plus their difference.
        weight = _precision(links, spread) * np.exp(-2 * (misfit - misfit.min()) / (spread + misfit.min()))
        weight /= weight.sum()
        start, end = weight @ links.start, weight @ links.end
        widths = [weight @ np.square(side).sum(axis=1) + spread for side in (links.start - start, links.end - end)]
        scale = float(np.sqrt(widths[1] / widths[0]))
        move = replace(move, scale=scale, shift=end - scale * start)
    shared = max(float(weight @ (np.square(links.end - links.start).sum(axis=1) - links.noise)), 0)
    for _ in range(_STEPS):
        links = _find_links(batch, pool, move)
        move, believed = _bend(links, move, end, spread, shared)
    if not _is_anchored(links, believed, batch, pool, spread):
        return Move.none(batch), np.zeros(len(batch.points), bool)
    return move, np.append(believed, False)[links.of_cell]


def _start(batch: Cloud, pool: Cloud) -> Move:
    """No move, or the shift between the labels that both sides have."""
    n = max(batch.label.max(), pool.label.max()) + 2
    own, other = (np.bincount(side.label + 1, minlength=n)[1:] for side in (batch, pool))
    if not (weight := own * other / np.maximum(own + other, 1)).any():
        return Move.none(batch)
    gaps = centroids(pool.points, pool.label + 1, n) - centroids(batch.points, batch.label + 1, n)
    return replace(Move.none(batch), shift=weight @ gaps[1:] / weight.sum())


def _find_links(batch: Cloud, pool: Cloud, move: Move) -> Links:
    shape = len(batch.sizes), len(pool.sizes)
    going = batch.cluster * shape[1] + nearest(move(batch.points, batch.cluster), pool.centres)
    coming = nearest(pool.points, move(batch.centres, np.arange(shape[0]))) * shape[1] + pool.cluster
    given, taken = (np.bincount(pair, minlength=shape[0] * shape[1]).reshape(shape) for pair in (going, coming))
    strength = given / (batch.sizes[:, None] + 1) * taken / (pool.sizes + 1)
    if not strength.any():
        strength.flat[squared_distances(move(batch.centres, np.arange(shape[0])), pool.centres).argmin()] = 1e-6
    own, other = np.nonzero(strength >= min(_WEAKEST_LINK, strength.max()))
    place = np.full(strength.size, len(own))
    place[own * shape[1] + other] = np.arange(len(own))
    ends, noise = [], np.zeros(len(own))
    for side, pair, cluster, counts in ((batch, going, own, given), (pool, coming, other, taken)):
        means, n = centroids(side.points, place[pair], len(own) + 1)[:-1], counts[own, other]
        ends.append(np.where(n[:, None] > 0, means, side.centres[cluster]))
        noise += side.spread / np.maximum(n, 1)
    a, b = batch.cluster_labels[own], pool.cluster_labels[other]
    labels = np.where(a == b, 1, -1) * (np.minimum(a, b) >= 0)
    return Links(own, other, strength[own, other], ends[0], ends[1], noise, labels, place[going])


def _precision(links: Links, spread: float) -> np.ndarray:
    return links.strength / (links.noise + 0.3 * spread) * np.where(links.labels < 0, 1e-6, 1)


def _bend(links: Links, move: Move, middle: np.ndarray, spread: float, shared: float) -> tuple[Move, np.ndarray]:
    """Fit the clusters' offsets to the links that are believed, and say which those are."""
    straight = move.scale * links.start + move.shift
    gaps = links.end - straight

    def covariance(points: np.ndarray) -> np.ndarray:
        """Of the offsets: a part that all share, one that near clusters share, and a linear one."""
        near = np.exp(-squared_distances(points, straight) / (_NEAR * spread))
        return 0.1 + 0.3 * near + 0.02 * (points - middle) @ (straight - middle).T / spread

    prior = covariance(straight)
    noise = links.noise / spread + _LINK_VARIANCE / links.strength + 1e6 * (links.labels < 0)
    # What the links between other clusters predict for each: related types are moved alike, if not equally far.
    related = (links.own == links.own[:, None]) | (links.other == links.other[:, None])
    predicted = _held_out(prior + np.diag(noise), gaps, related)
    predicted *= np.clip((predicted * gaps).sum(axis=1) / (np.square(predicted).sum(axis=1) + 1e-9), 0, 2)[:, None]
    believed = _believe(links, links.moved(move), gaps, predicted, spread, shared)
    weights = np.linalg.solve(prior + np.diag(np.where(believed, noise, 1e9)), gaps)
    return replace(move, offsets=covariance(move.scale * move.centres + move.shift) @ weights), believed


def _held_out(covariance: np.ndarray, values: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Each row of `values` as predicted without the rows that its own row of `hidden` marks, itself among them.

    The errors on a hidden block are its rows of ``precision @ values``, times the inverse of its block of `precision`.
    """
    precision, own = np.linalg.inv(covariance), np.arange(len(values))
    # Each row's hidden ones come first, itself at their head, and the padding is uncoupled from them.
    rows = np.argsort(-(hidden + np.eye(len(own))), axis=1, kind="stable")[:, : hidden.sum(axis=1).max()]
    real, identity = hidden[own[:, None], rows], np.eye(rows.shape[1])
    blocks = np.where(real[:, :, None] & real[:, None], precision[rows[:, :, None], rows[:, None]], identity)
    return values - (np.linalg.inv(blocks)[:, :1] @ (precision @ values)[rows])[:, 0]


def _believe(
    links: Links, now: np.ndarray, gaps: np.ndarray, predicted: np.ndarray, spread: float, shared: float
) -> np.ndarray:
    """Which links join cells of one kind. `gaps` are what the shift leaves, and `shared` is its own squared length."""

    def allowance(effect: float) -> float:
        """An effect within a cluster's radius is little reason to expect another as large."""
        return effect**2 / (effect + spread)

    left = links.misfit(links.end - now)
    misfit = np.minimum(left, links.misfit(gaps - predicted))
    # A type's own batch effect may be as large as the one that all types share.
    believed = misfit < _ALWAYS_BELIEVED * spread + links.noise / 2 + allowance(shared)
    # Between strangers a link is about as long as the way from it to a better link, so a far shorter one is true.
    apart = np.minimum(squared_distances(now, now), squared_distances(links.end, links.end))
    better = (left < left[:, None]) & (believed | (links.strength > _FIRM_LINK))
    isolation = np.where(better, apart, np.inf).min(axis=1)
    # That suffices for a lineage with no relative to confirm it, and for any type if most have long links.
    believed |= (isolation > _ISOLATED * spread) & (misfit < 0.6 * isolation)
    weight, lengths = links.strength / (np.exp(-apart / (_NEAR * spread)) @ links.strength + 0.2), links.misfit(gaps)
    order = np.argsort(lengths)
    usual = lengths[order[np.searchsorted(np.cumsum(weight[order]), 2 / 3 * weight.sum())]]
    believed |= misfit < np.minimum(3 * allowance(usual), 0.75 * isolation)
    return np.where(links.labels == 0, believed, links.labels > 0)


def _is_anchored(links: Links, believed: np.ndarray, batch: Cloud, pool: Cloud, spread: float) -> bool:
    """Whether the match is more than the shift that would lay any one type on any other.

    It is if two types differ in the same way on both sides, or if the shift is small beside the differences of types.
    """
    if not believed.any() or (links.labels > 0).any():
        return bool(believed.any())
    anchor, contrasts = np.argmax(_precision(links, spread) * believed), []
    for ends in (links.start, links.end):
        contrasts.append(ends[links.strength > _FIRM_LINK] - ends[anchor])
    own, other = (np.square(contrast).sum(axis=1) for contrast in contrasts)
    agree = (contrasts[0] * contrasts[1]).sum(axis=1) > 0.4 * np.sqrt(own * other)
    if (agree & (np.minimum(own, other) > 2 * spread + links.noise[links.strength > _FIRM_LINK])).any():
        return True
    reach = np.concatenate(
        [
            squared_distances(ends[[anchor]], side.centres[side.sizes > 2])[0]
            for ends, side in ((links.start, batch), (links.end, pool))
        ]
    )
    shift = links.misfit(links.end - links.start)[anchor]
    return bool(shift < 0.125 * reach[reach > _NEAR * spread].min(initial=np.inf))
