"""Whether a cluster of a query is of its nearest label, or of a type that the reference lacks.

The reference's axes cannot show what it never held, so each cluster is compared with its label in all genes. A
stranger has genes of its own. So may a treated type or a later stage, but those mostly keep the label's markers and
adjoin the cells that fit it well. Each of the two conditions has a logistic model, which docs/states.md gives.
Few labels say little of what is a marker, so against those a third model reads the cluster's whole profile.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .clusters import Clusters
from .groups import Groups
from .mixture import HALF_WEIGHT_CELLS, Mixture


class _Signs(NamedTuple):
    """For and against a cluster's being a stranger. Each is (clusters,)."""

    unlike: np.ndarray
    """By how much less its markers resemble its label's than those of other populations resemble theirs."""
    loss: np.ndarray
    """The share of the label's markers that is missing."""
    apart: np.ndarray
    """How little it adjoins the cells that fit its label best. Sorted cells show finer gaps, which count for half."""
    effect: np.ndarray
    """The batch effect that no other population shows, and that may have caused the other signs."""


class _ProfileSigns(NamedTuple):
    """Those that need no markers. Each is (clusters,)."""

    mismatch: np.ndarray
    """How little of its profile over all genes is the label's."""
    silence: np.ndarray
    """How far some of the label's genes are switched off."""
    more_silent: np.ndarray
    """That, beyond the label's best clusters, which have the same batch effect."""
    company: np.ndarray
    """How far populations of other labels are in the batch."""
    lone: np.ndarray
    """Whether the reference has one label, so that these signs are all there is to go by."""
    lone_risen: np.ndarray
    """If so, its rise beyond the best clusters'."""
    lone_apart: np.ndarray
    """If so, how little it adjoins them."""


# Log odds of a stranger, and what each of the signs adds. They were fitted to studies with a type left out.
_LOG_ODDS, _WEIGHTS = -3.9, np.array([8.3, 5.2, 12.0, -0.7])
# The chance where the signs say nothing.
_UNSEEN = 0.1
# No shared move counts as this many other populations, and the cosine of a known type's markers is then taken as this.
_NO_MOVE, _USUAL_COSINE = 0.15, 0.6
# The rise is the mean square of a few genes, beyond some standard errors. The last is added, since no fit is perfect.
_RISEN_GENES, _STANDARD_ERRORS, _LOWEST_RISE = 3, 2.0, 0.3
# The rise at which a cluster is as likely as not to have genes of its own, and the power by which those odds grow.
_OWN_RISE, _STEEPNESS = 2.0, 5.0
# A loss counts for half if its error has this variance.
_LOSS_VARIANCE = 0.5
# A walk of the first many steps averages a cluster with those around it. One of the second crosses its population.
_AROUND, _ACROSS = 4, 12
# Up to this many labels, whole profiles are compared too. The weights were fitted to references cut to so few.
_FEW_LABELS = 3
_PROFILE_LOG_ODDS, _PROFILE_WEIGHTS = 0.1, np.array([1.4, 0.2, 0.9, -0.4, 0.6, 1.5, 1.9])
# No fit is perfect, so these are added to the mismatch and to the silence.
_LOWEST_MISMATCH, _LOWEST_SILENCE = 0.02, 0.1
# A profile's variance over the genes counts as greater by this share of that within the label, in case it is flat.
_FLAT = 0.02
# The quantile of a profile at which a gene is silent, and the power by which the clusters that fit best count most.
_SILENT, _BEST = 0.1, 3


class _Comparison(NamedTuple):
    """Of some groups of cells with their labels. The arrays are (groups, genes) unless they say otherwise."""

    gap: np.ndarray
    """What the gain, the depth and the shared move leave."""
    shared: np.ndarray
    """The move that other populations share."""
    profile: np.ndarray
    """What the label has above the mean of all labels, at the batch's gain."""
    variance: np.ndarray
    """Within the label."""
    noise: np.ndarray
    """(groups,) the share of that variance which sampling leaves in the gap."""

    def pooled(self, weights: np.ndarray) -> "_Comparison":
        *means, noise = self
        gap, shared, profile, variance = (weights @ one for one in means)
        return _Comparison(gap, shared, profile, variance, weights**2 @ noise)

    def cosine(self) -> np.ndarray:
        """Between a group's markers and its label's."""
        own, label = (np.maximum(one, 0) / np.sqrt(self.variance) for one in (self.profile + self.gap, self.profile))
        lengths = np.linalg.norm(own, axis=1) * np.linalg.norm(label, axis=1)
        return (own * label).sum(axis=1) / np.maximum(lengths, 1e-12)

    def loss(self, n_labels: int) -> np.ndarray:
        # The label itself is among those that its profile is measured from.
        marker = np.maximum(self.profile, 0) * n_labels / max(n_labels - 1, 1)
        weight = marker * (marker / self.variance) ** 2
        weight /= np.maximum((weight * marker).sum(axis=1, keepdims=True), 1e-100)
        # Markers that are weak beside the gaps of all genes would seem lost by chance.
        error = (weight**2 * self.variance).sum(axis=1) * (self.gap**2 / self.variance).mean(axis=1)
        return np.clip(-(weight * self.gap).sum(axis=1), 0, 1) / (1 + error / _LOSS_VARIANCE)

    def rise(self) -> np.ndarray:
        """The mean squared gap of the genes that rose most, in variances within the label."""
        # A gene that the batch moves in other labels may move by as much again in this one.
        return _mean_of_largest(self._beyond_noise(self.gap) ** 2 / (self.variance + self.shared**2)) + _LOWEST_RISE

    def silence(self, means: np.ndarray) -> np.ndarray:
        """Like the rise, of the genes that fell, each by the share of it that is gone from the groups' `means`."""
        fall = np.maximum(-self.gap, 0)
        left = np.maximum(means - np.quantile(means, _SILENT, axis=1, keepdims=True), 0)
        gone = fall / np.maximum(fall + left, 1e-100)
        return _mean_of_largest((gone * self._beyond_noise(fall)) ** 2 / self.variance) + _LOWEST_SILENCE

    def _beyond_noise(self, gap: np.ndarray) -> np.ndarray:
        return np.maximum(gap - _STANDARD_ERRORS * np.sqrt(self.variance * self.noise[:, None]), 0)


def _mean_of_largest(squares: np.ndarray) -> np.ndarray:
    count = min(_RISEN_GENES, squares.shape[1])
    return np.partition(squares, -count, axis=1)[:, -count:].mean(axis=1)


def chance_of_stranger(
    clusters: Clusters, means: np.ndarray, reference: Groups, model: Mixture, mix: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """(clusters,) from their `means` in the genes, their `mix` of labels, and their chances of being `known`."""
    label, sizes, n_labels = mix.argmax(axis=1), clusters.sizes, mix.shape[1]
    # What the batch does is taken from other populations, so that no cluster explains its own gap.
    others = model.distinct[np.ix_(label, label)] * sizes * known
    others /= np.bincount(label, sizes * known)[label] + HALF_WEIGHT_CELLS
    others /= others.sum(axis=1, keepdims=True) + _NO_MOVE
    company, alike = others.sum(axis=1), label == label[:, None]
    own = _compare(means, sizes / clusters.copies, mix, others, model.best.posterior.gain, reference)
    near = clusters.walk(_AROUND, alike)
    around = own.pooled(near)

    # A reference of one label has no markers.
    unlike = _USUAL_COSINE - around.cosine() if n_labels > 1 else np.zeros(len(sizes))
    fitting = alike * sizes / around.rise() ** 2
    # How often a walk ends among the cells that fit best, over how often it would if the batch were one population.
    reach = (clusters.walk(_ACROSS) * fitting) @ (sizes.sum() / sizes) / fitting.sum(axis=1)
    apart = np.maximum(1 - reach, 0) ** 2
    signs = _Signs(
        unlike=unlike - others @ unlike,
        loss=own.loss(n_labels),
        apart=apart * (1 + company) / 2,
        effect=np.log1p(model.effect) * (1 - company),
    )
    # The signs of a label that has few cells in the batch are largely noise, whichever way they point.
    few = HALF_WEIGHT_CELLS / (HALF_WEIGHT_CELLS + alike @ sizes)
    differs = (1 - few) * expit(_LOG_ODDS + _WEIGHTS @ signs) + few * _UNSEEN
    chance = expit(_STEEPNESS * np.log(own.rise() / _OWN_RISE)) * differs
    if n_labels > _FEW_LABELS:
        return chance
    found, lone = near @ means, np.full(len(sizes), n_labels == 1)
    mismatch = _mismatch(found - around.shared, near @ mix @ reference.mean, around.noise, reference.pooled.mean())
    silence = around.silence(found)
    whole = _ProfileSigns(
        mismatch=np.log(mismatch),
        silence=np.log(silence),
        more_silent=_beyond_the_best(silence, alike * sizes),
        company=company,
        lone=lone,
        lone_risen=lone * _beyond_the_best(around.rise(), alike * sizes),
        lone_apart=lone * apart,
    )
    # Where there are markers, a few samples are left to them.
    say = np.where(lone, 1, (1 - few) ** 3)
    return chance + (1 - chance) * say * expit(_PROFILE_LOG_ODDS + _PROFILE_WEIGHTS @ whole)


def _beyond_the_best(misfit: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """(clusters,) the log of each one's `misfit` over that of the best among its (clusters, clusters) `peers`."""
    weights = peers / misfit**_BEST
    return np.log(misfit) - weights @ np.log(misfit) / weights.sum(axis=1)


def _mismatch(found: np.ndarray, expected: np.ndarray, noise: np.ndarray, within: float) -> np.ndarray:
    """(groups,) the share of the variance over genes that the label's profile leaves, beyond the sampling `noise`."""
    found, expected = (one - one.mean(axis=1, keepdims=True) for one in (found, expected))
    explained = np.maximum((found * expected).mean(axis=1), 0) ** 2 / np.maximum(expected.var(axis=1), 1e-100)
    rest = np.maximum(found.var(axis=1) - explained - noise * within, 0)
    return rest / (rest + explained + _FLAT * within + 1e-100) + _LOWEST_MISMATCH


def _compare(
    means: np.ndarray, sizes: np.ndarray, mix: np.ndarray, others: np.ndarray, gain: float, reference: Groups
) -> _Comparison:
    """`others` is (clusters, clusters), and averages the gaps that show each cluster's shared move."""
    expected, level = mix @ reference.mean, reference.mean.mean(axis=0)
    # A gene that is silent in a label still has some variance: half that of the genes which vary.
    floor = reference.pooled @ reference.pooled / max(2 * reference.pooled.sum(), 1e-100)
    variance = mix @ reference.variance + floor + 1e-12 * level.var() + 1e-30
    # The depth of sequencing raises or lowers genes by their usual level, and differs between clusters.
    depth = np.linalg.qr(np.c_[np.ones_like(level), level])[0]
    gap = means - gain * expected
    gap -= gap @ depth @ depth.T
    shared, noise = others @ gap, 1 / sizes + mix**2 @ (1 / np.maximum(reference.seen.max(axis=1), 1))
    return _Comparison(gap - shared, shared, gain * (expected - level), variance, noise)
