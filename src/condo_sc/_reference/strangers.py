"""Cells of a type that the reference lacks.

The reference's axes cannot show what it never held. So a batch is cut into small clusters on axes of the query's own,
and each cluster's genes are compared with those of the label that it is nearest to. A batch effect changes all labels,
and a treatment adds genes to a type. A stranger has markers of its own, and lacks those of the label.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.cluster.vq import vq
from scipy.special import expit

from .._stats.regress import means_by
from .groups import Groups
from .mixture import HALF_WEIGHT_CELLS, Mixture, gains

_CLUSTERS, _CLUSTERS_PER_LABEL = 40, 3
# A label with less than this share of a batch may be only the edge of another population.
_FEW = 0.03
# The weight of the other populations at which they tell all that the batch did.
_VOUCHED = 0.8
_MARKERS, _STANDARD_ERRORS = 3, 2.0
# A gene that rose in the other labels too is a marker only of what exceeds this many times their rise.
_RESPONSE = 4.0
# How the two kinds of evidence combine, and where the odds are even. Measured: see docs/accuracy.md.
_LOSS_WEIGHT, _LARGEST_LOSS, _EVEN_ODDS, _STEEPNESS = 2.0, 0.8, 2.4, 8.0


class Clusters(NamedTuple):
    sizes: np.ndarray
    genes: Groups
    centres: np.ndarray
    """(clusters, axes) on the reference's axes."""


def cluster(points: np.ndarray, chosen: np.ndarray, n_labels: int) -> np.ndarray:
    """(cells,) numbers of clusters, which are learned from the `chosen` cells and each hold some of them."""
    count = int(min(np.sqrt(len(chosen)), max(_CLUSTERS, _CLUSTERS_PER_LABEL * n_labels)))
    if count < 2 or not points.shape[1]:
        return np.zeros(len(points), int)
    own = fcluster(ward(points[chosen]), count, "maxclust") - 1
    clusters = vq(points, means_by(own, points[chosen]).astype(points.dtype), check_finite=False)[0]
    clusters[chosen] = own
    return clusters


def chance_of_stranger(
    clusters: Clusters, mix: np.ndarray, trusted: np.ndarray, model: Mixture, reference: Groups
) -> np.ndarray:
    """(clusters,). `mix` is (clusters, labels), and only `trusted` clusters tell what the batch did to the genes."""
    own, label = clusters.genes, mix.argmax(axis=1)
    # A cluster is judged by what the batch did to other populations, so that it cannot vouch for itself.
    sizes = clusters.sizes * trusted
    half = HALF_WEIGHT_CELLS + _FEW * sizes.sum()
    others = sizes / (np.bincount(label, sizes)[label] + half) * model.distinct[np.ix_(label, label)]
    gain = gains(others, clusters.centres @ model.whiten, mix @ model.means, model.best.gain)
    gain = np.maximum(gain, model.best.gain)[:, None]
    others /= others.sum(axis=1, keepdims=True) + 0.15

    expected, variance = mix @ reference.mean, mix @ reference.variance
    # The depth of sequencing raises or lowers genes by their usual level, and differs between clusters.
    level = reference.mean.mean(axis=0)
    depth = np.linalg.qr(np.c_[np.ones_like(level), level])[0]
    found, wanted = (profile - profile @ depth @ depth.T for profile in (own.mean, expected))
    gap, shared = found - gain * wanted, others @ found - gain * (others @ wanted)

    pooled = (own.pooled + reference.pooled) / 2
    floor = pooled @ pooled / max(2 * pooled.sum(), np.finfo(float).tiny) + 1e-12 * level.var() + np.finfo(float).tiny
    noise = (own.variance + variance / clusters.sizes.sum()) / np.maximum(own.seen, 1)
    noise += gain**2 * (mix**2 @ (reference.variance / np.maximum(reference.seen, 1)))
    rise = np.maximum(gap - _RESPONSE * np.maximum(shared, 0) - _STANDARD_ERRORS * np.sqrt(noise), 0)
    squares = rise**2 / ((own.pooled + variance) / 2 + floor)
    gained = np.sqrt(np.partition(squares, -min(_MARKERS, len(level)), axis=1)[:, -_MARKERS:].mean(axis=1))

    n_labels = len(reference.mean)
    marker = np.maximum(expected - level, 0) * n_labels / max(n_labels - 1, 1)
    weight = marker * (marker / (variance + floor)) ** 2
    lost = ((shared - gap) * weight).sum(axis=1) / np.maximum(gain[:, 0] * (marker * weight).sum(axis=1), 1e-300)

    # What the label's most faithful cluster has gained is the batch's effect on that label.
    usual = np.where(label[:, None] == label, gained, np.inf).min(axis=1)
    # With no other population to go by, nearly all of the gain may be the batch's.
    power = np.interp(others.sum(axis=1), [0, _VOUCHED], [0.9, 0.5])
    score = gained * np.exp(_LOSS_WEIGHT * np.clip(lost, 0, _LARGEST_LOSS)) / (1 + usual) ** power
    # A few cells are odd by chance more often than their standard errors say.
    score *= clusters.sizes / (clusters.sizes + 1)
    # A known label makes a move of its own, which adds to the variance that a marker has to stand out from.
    # Only other populations can vouch for its size, since a stranger's own markers look like a batch effect.
    score /= np.sqrt(1 + model.own_variance * np.minimum(others.sum(axis=1) / _VOUCHED, 1))
    return expit(_STEEPNESS * np.log(np.maximum(score, 1e-9) / _EVEN_ODDS))
