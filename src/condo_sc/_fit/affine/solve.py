"""Minimising the reverse KL divergence of equation 17 over a full matrix.

The work is done between whitened coordinates, where Gaussian optimal transport is a rotation. The divergence alone
leaves the map free to rotate in every direction in which the strata do not differ, so a penalty draws it towards that
transport: of all the maps that match the covariances, the one that moves cells least.
"""

from typing import NamedTuple

import numpy as np

from ..minimise import minimise
from ..options import Options
from .covariance import regularise
from .gaussians import Gaussians

# Without shrinkage the penalty only breaks ties.
_TIE_BREAK = 1e-6
# Below one, because classes of unlike shape resist turning too. It sets the number of steps, and not the objective.
_COUPLING = 0.8


class Solution(NamedTuple):
    matrix: np.ndarray
    shift: np.ndarray
    converged: bool = True


class _Objective(NamedTuple):
    """Equation 17 for ``[matrix, shift]`` in whitened coordinates, as sums over each class of strata."""

    precision: np.ndarray
    """(features, classes, features) of the target, laid out so that a matrix product sums over the classes."""
    second: np.ndarray
    """(classes, features + 1, features + 1) second moments of the source's cells with a one appended."""
    cross: np.ndarray
    """(features, features + 1) the target's means against the source's, times the precision."""
    constant: float
    """What makes the value zero for a perfect match."""

    def __call__(self, affine: np.ndarray) -> tuple[float, np.ndarray]:
        width = len(affine)
        pushed = (self.precision.reshape(-1, width) @ affine).reshape(width, -1) @ self.second.reshape(-1, width + 1)
        value = np.vdot(affine, pushed - 2 * self.cross) - 2 * np.linalg.slogdet(affine[:, :-1]).logabsdet
        pushed[:, :-1] -= np.linalg.inv(affine[:, :-1]).T
        return value + self.constant, 2 * (pushed - self.cross)


def solve_affine(
    source: Gaussians, target: Gaussians, prior: np.ndarray, classes: np.ndarray, options: Options
) -> Solution:
    """The map of `source` onto `target`, compared at the strata that `prior` weighs."""
    if options.divergence != "forward-kl":
        return _reverse(source, target, prior, classes, options)
    # Equation 16 is equation 17 for the inverse map.
    matrix, shift, converged = _reverse(target, source, prior, classes, options)
    inverse = np.linalg.inv(matrix)
    return Solution(inverse, -inverse @ shift, converged)


def _reverse(
    source: Gaussians, target: Gaussians, prior: np.ndarray, classes: np.ndarray, options: Options
) -> Solution:
    shared = np.flatnonzero(prior)
    weight, width = prior[shared], source.mean.shape[1]
    used, classes = np.unique(classes[shared], return_inverse=True)
    sides = [
        Gaussians(side.cells[shared], side.mean[shared], side.scatter[used], side.dof[used], side.unsmoothed)
        for side in (source, target)
    ]
    centres = [weight @ side.mean for side in sides]
    steps = [side.mean - centre for side, centre in zip(sides, centres, strict=True)]
    covariances = regularise(sides, [step.T * weight @ step for step in steps], options)
    roots = [np.linalg.cholesky(covariance.pooled) for covariance in covariances]
    whiteners = [np.linalg.inv(root) for root in roots]
    x, y = (step @ whitener.T for step, whitener in zip(steps, whiteners, strict=True))
    within, reference = (w @ c.by_class @ w.T for c, w in zip(covariances, whiteners, strict=True))
    left, _, right = np.linalg.svd(roots[1].T @ roots[0])
    transport = left @ right  # Equation 2.

    # The noise in the source's means already adds this much of its covariance to their spread.
    noise = options.shrink * source.unsmoothed * (1 - weight) / np.maximum(sides[0].cells, 2)
    precision = np.linalg.inv(reference)
    constant = weight @ (np.linalg.slogdet(reference).logabsdet - np.linalg.slogdet(within).logabsdet)[classes] - width
    precision /= covariances[1].inflation[:, None, None]
    second, cross = np.zeros((len(used), width + 1, width + 1)), np.zeros((width, width + 1))
    for k in range(len(used)):
        own = classes == k
        padded, pulled = np.c_[x[own], np.ones(own.sum())], precision[k] @ (y[own].T * weight[own])
        second[k] = padded.T * weight[own] @ padded
        second[k, :-1, :-1] += weight[own] @ (1 - noise[own]) * within[k]
        cross += pulled @ padded
        constant += np.vdot(pulled, y[own].T)
    objective = _Objective(precision.swapaxes(0, 1).copy(), second, cross, constant)

    gram, product = second.sum(axis=0)[:-1, :-1], y.T * weight @ x
    pull = _TIE_BREAK
    if options.shrink:
        # A prior under which the map departs from transport by about one deviation, against the cells' evidence.
        pull = width * sum(weight**2 @ (1 / side.cells) for side in sides)
        # What no affine map can match is not evidence for one, however many cells there are.
        misfit = objective(np.c_[_closed_form(gram, product, transport, pull), np.zeros(width)])[0]
        pull += max(misfit, 0) / np.sqrt(width)
    affine, converged = np.c_[_closed_form(gram, product, transport, pull), np.zeros(width)], True
    if len(used) > 1:
        affine, converged = _descend(objective, affine, transport, pull)
    matrix = roots[1] @ affine[:, :-1] @ whiteners[0]
    return Solution(matrix, centres[1] + roots[1] @ affine[:, -1] - matrix @ centres[0], converged)


def _closed_form(gram: np.ndarray, product: np.ndarray, transport: np.ndarray, pull: float) -> np.ndarray:
    """The B of positive determinant that minimises ``tr(B gram B') - 2 tr(B' product) - 2 log det B`` and the penalty.

    This is the whole solution when all strata share a covariance.
    """
    whitener = np.linalg.inv(np.linalg.cholesky(gram + pull * np.eye(len(gram))))
    left, values, right = np.linalg.svd((product + pull * transport) @ whitener.T)
    if np.linalg.det(left @ right) < 0:  # The direction that is least determined gives way, to keep the orientation.
        left[:, -1], values[-1] = -left[:, -1], -values[-1]
    return left * (values + np.sqrt(values**2 + 4)) / 2 @ right @ whitener


def _descend(objective: _Objective, start: np.ndarray, transport: np.ndarray, pull: float) -> tuple[np.ndarray, bool]:
    """Refine the closed form, in coordinates in which the curvature is about even."""
    width = len(start)
    whitener = np.linalg.inv(np.linalg.cholesky(objective.second.sum(axis=0) + pull * np.eye(width + 1)))
    left, values, right = np.linalg.svd(start[:, :-1] @ np.linalg.inv(whitener[:-1, :-1]))
    metric = np.r_[right @ whitener[:-1], whitener[-1:]]
    # On these axes the logarithm couples each entry with its mirror image: stretching is stiff, and turning is soft.
    coupling = _COUPLING / np.maximum(np.outer(values, values), 1)
    stretch, turn = (1 + coupling) ** -0.5 / 2, (1 - coupling) ** -0.5 / 2

    def evened(step: np.ndarray) -> np.ndarray:
        return np.c_[(stretch + turn) * step[:, :-1] + (stretch - turn) * step[:, :-1].T, step[:, -1]]

    def penalised(step: np.ndarray) -> tuple[float, np.ndarray]:
        affine = start + left @ evened(step) @ metric
        value, gradient = objective(affine)
        away = affine[:, :-1] - transport
        gradient[:, :-1] += 2 * pull * away
        return value + pull * np.vdot(away, away), evened(left.T @ gradient @ metric.T)

    step, converged = minimise(penalised, np.zeros_like(start), tolerance=1e-5)
    affine = start + left @ evened(step) @ metric
    # The logarithm is a barrier that only a long step can jump.
    return (affine, converged) if np.linalg.slogdet(affine[:, :-1]).sign > 0 else (start, False)
