"""Whether a cluster of a query is of its nearest label, or of a type that the reference lacks.

The reference's axes cannot show what it never held. So a batch is cut into small clusters on axes of the query's own,
and each is compared with its label in all genes: how far new markers have risen, and what share of the label's own is
lost. In a known type both come from noise and the label's move. A stranger adds the difference between two types,
which is distributed as between each label of the reference and the nearest other. docs/states.md has the model.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.cluster.vq import vq
from scipy.spatial.distance import cdist
from scipy.special import expit, logit, logsumexp, softmax

from .._stats.regress import means_by
from .._stats.sample import thin
from .groups import Groups
from .mixture import HALF_WEIGHT_CELLS, LOG_WEIGHTS, MULTIPLES, Mixture

_CLUSTERS, _CLUSTERS_PER_LABEL, _MOST_LEFT_OUT = 40, 3, 50
# The share of a batch's clusters that are strangers, if the reference suits it and if not. Both are equally likely.
_STRANGERS = np.array([0.03, 0.3])
# The rise is the mean square of this many genes. The largest of thousands are about this many times their variance.
_MARKERS, _EXTREME = 3, 10.0
# A marker counts by what exceeds this many standard errors of the reference.
_STANDARD_ERRORS = 2.0
# A gene's variance in a known cluster, beside sampling: from composition inside the label, and for each unit of the
# effect from the label's own move and from the move that all labels share.
_COMPOSITION, _OWN_MOVE, _SHARED_MOVE = 0.03, 0.01, 0.2
# No shared move counts as this many other populations.
_NO_MOVE = 0.15
# Deviations: of the log rise, of the loss in a known type, and of a stranger's loss from a left-out label's.
_RISE_DEVIATION, _LOSS_DEVIATION, _STRANGER_DEVIATION, _DOF = 0.5, 0.15, 0.25, 10
# The rise and loss of a remote type. It counts as one more label, since a reference may hold only close relatives.
_REMOTE = 9.0, 0.5
# The clusters of a label share their errors, so together they count as this many in showing how far it moved.
_INDEPENDENT_CLUSTERS = 2


class Differences(NamedTuple):
    """Between some groups of cells and their labels. Each array is (groups,)."""

    rise: np.ndarray
    """The mean squared gap of the genes that rose most, in units of their variance within the label."""
    loss: np.ndarray
    """The share of the label's markers that is missing."""
    loss_variance: np.ndarray
    """What the loss would vary by if each gene's gap had unit variance."""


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
    sizes: np.ndarray, means: np.ndarray, reference: Groups, model: Mixture, mix: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """(clusters,) from their `means` in the genes, their `mix` of labels, and their chances of being `known`."""
    label, gain = mix.argmax(axis=1), model.best.posterior.gain
    # The shared move is taken from other populations, so that no cluster explains its own gap.
    others = model.distinct[np.ix_(label, label)] * sizes * known
    others /= np.bincount(label, sizes * known)[label] + HALF_WEIGHT_CELLS
    others /= others.sum(axis=1, keepdims=True) + _NO_MOVE
    seen = _differences(means, mix, others, gain, reference)

    noise = _COMPOSITION + 1 / sizes + mix**2 @ (1 / np.maximum(reference.seen.max(axis=1), 1))
    move = model.effect * (_OWN_MOVE + _SHARED_MOVE * (1 - others.sum(axis=1)))
    # How much more the genes rise than those variances say, as far as other populations show.
    excess = np.exp(others @ np.log(seen.rise / (_EXTREME * (noise + move))))
    usual = _EXTREME * excess[:, None] * (noise[:, None] + move[:, None] * MULTIPLES)
    loss_variance = _LOSS_DEVIATION**2 + seen.loss_variance * (noise + move)
    # A lower gain than was estimated would look like a loss.
    loss_variance += model.best.posterior.gain_variance / gain**2

    same = _log_density(seen, usual, 0.0, loss_variance)
    types = [
        _log_density(seen, usual + gain**2 * rise, loss, loss_variance + _STRANGER_DEVIATION**2)
        for rise, loss in _left_out(model, reference)
    ]
    return _posterior(same, logsumexp(types, axis=0) - np.log(len(types)), label, sizes)


def _posterior(same: np.ndarray, strange: np.ndarray, label: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(clusters,) chances of the second of two (clusters, multiples) log likelihoods."""
    # Row c weighs what the other clusters show. Those of one label count as one in all.
    weights = (1 - np.eye(len(sizes))) * sizes / np.bincount(label, sizes)[label]
    # A label has one move, so its other clusters show which multiple it has.
    either = np.logaddexp(np.log1p(-_STRANGERS.mean()) + same, np.log(_STRANGERS.mean()) + strange)
    multiple = LOG_WEIGHTS + _INDEPENDENT_CLUSTERS * ((label == label[:, None]) * weights) @ either
    log_ratio = logsumexp(multiple + strange, axis=1) - logsumexp(multiple + same, axis=1)
    # All other clusters show whether the batch holds strangers.
    either = np.logaddexp(np.log1p(-_STRANGERS), np.log(_STRANGERS) + log_ratio[:, None])
    return expit(log_ratio + logit(softmax(weights @ either, axis=1) @ _STRANGERS))


def _log_density(seen: Differences, rise: np.ndarray, loss: float, loss_variance: np.ndarray) -> np.ndarray:
    """(clusters, multiples) of a bivariate t around the expected `rise` and `loss`, up to a constant."""
    squares = (np.log(seen.rise[:, None] / rise) / _RISE_DEVIATION) ** 2
    squares += ((seen.loss - loss) ** 2 / loss_variance)[:, None]
    return -((_DOF + 2) * np.log1p(squares / _DOF) + np.log(loss_variance)[:, None]) / 2


def _left_out(model: Mixture, reference: Groups) -> list[tuple[float, float]]:
    """The rise and loss that labels would show against the nearest other, if the reference lacked them."""
    n_labels = len(model.means)
    if n_labels == 1:
        return [_REMOTE]
    labels = thin(np.arange(n_labels), _MOST_LEFT_OUT)
    distances = cdist(model.means[labels], model.means)
    distances[np.arange(len(labels)), labels] = np.inf
    nearest = (distances.argmin(axis=1)[:, None] == np.arange(n_labels)).astype(float)
    found = _differences(reference.mean[labels], nearest, np.zeros((len(labels), len(labels))), 1.0, reference)
    return [_REMOTE, *zip(found.rise, found.loss, strict=True)]


def _differences(means: np.ndarray, mix: np.ndarray, others: np.ndarray, gain: float, reference: Groups) -> Differences:
    """`others` is (groups, groups), and averages the gaps that show each group's shared move."""
    expected, level, n_labels = mix @ reference.mean, reference.mean.mean(axis=0), mix.shape[1]
    # A gene that is silent in a label still has some variance: half that of the genes which vary.
    floor = reference.pooled @ reference.pooled / max(2 * reference.pooled.sum(), 1e-100)
    variance = mix @ reference.variance + floor + 1e-12 * level.var() + 1e-30
    # The depth of sequencing raises or lowers genes by their usual level, and differs between clusters.
    depth = np.linalg.qr(np.c_[np.ones_like(level), level])[0]
    gap = means - gain * expected
    gap -= gap @ depth @ depth.T
    shared = others @ gap
    gap -= shared

    # A gene that the batch moves in other labels may move by as much again in this one.
    squares = np.maximum(gap, 0) ** 2 / (variance + shared**2)
    rise = np.partition(squares, -min(_MARKERS, len(level)), axis=1)[:, -_MARKERS:].mean(axis=1)

    # Genes that stand out in the mean of a small label do so partly by chance.
    error = _STANDARD_ERRORS * np.sqrt(mix**2 @ (reference.variance / np.maximum(reference.seen, 1)))
    marker = np.maximum(expected - error - level, 0) * n_labels / max(n_labels - 1, 1)
    weight = marker * (marker / variance) ** 2
    total = gain * (weight * marker).sum(axis=1)
    weight /= np.maximum(total, 1e-100)[:, None]
    loss = np.clip(-(weight * (gap + gain * error)).sum(axis=1), 0, 1)
    # Without markers the loss says nothing.
    loss_variance = np.where(total > 0, (weight**2 * variance).sum(axis=1), 1e6)
    return Differences(np.maximum(rise, 0.01), loss, loss_variance)
