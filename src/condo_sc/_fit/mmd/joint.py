"""Minimising the MMD over a full matrix, which need not be square."""

import numpy as np

from ..._matrix.threads import kernel
from ..affine.solve import Solution
from ..minimise import minimise
from .pairs import Link, Pairs

_MAX_BANDWIDTHS = 30
_SETTLED = 0.02
# How many bandwidths the prior expects a feature to move from the start. Without shrinkage it only settles a flat loss.
_EXPECTED_MOVE = {True: 0.15, False: 2.0}
# The share of the target's spread that a start without a KL solution puts along axes that no stratum pins down.
_SEED_SPREAD = 0.1


def refine_matrix(source: np.ndarray, target: np.ndarray, link: Link, start: Solution, shrink: bool) -> Solution:
    """The link's pairs point into the rows of `source` and `target`."""
    own, first = np.unique(np.r_[link.across.first, link.within.first, link.within.second], return_inverse=True)
    first, left, right = np.split(first, np.cumsum([len(link.across.first), len(link.within.first)]))
    theirs, second = np.unique(link.across.second, return_inverse=True)
    across, within = Pairs(first, second, link.across.weight), Pairs(left, right, link.within.weight)
    x, y = source[own], target[theirs]
    centre, whitener = _whiten(x, np.bincount(first, across.weight, len(x)), link.noise)
    padded = np.c_[(x - centre) @ whitener.T, np.ones(len(x))]
    origin = x @ start.matrix.T + start.shift
    pull = link.noise * x.shape[1] / (2 * _EXPECTED_MOVE[shrink] ** 2) * np.r_[np.ones(x.shape[1]), 0]
    # Squared gaps add up over features. Dividing by their root keeps the kernel from vanishing, or from going flat.
    breadth = y.shape[1] ** 0.25
    least = 1e-6 * y.std(axis=0) + 1e-12 * np.abs(y).max(axis=0) + 1e-30
    oriented = x.shape[1] == y.shape[1]

    def bandwidth(change: np.ndarray) -> np.ndarray:  # Equation 20.
        return np.sqrt(across.weight @ ((origin + padded @ change.T)[first] - y[second]) ** 2) + least

    def descend(change: np.ndarray, width: np.ndarray) -> tuple[np.ndarray, bool]:
        base, reference = ((values - y[0]) / (width * breadth) for values in (origin, y))
        gain = breadth**2 * np.exp(breadth**2 / 2)  # A small error in the mean now costs about its square.

        def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            mapped = base + padded @ step.T / breadth
            slope = np.zeros_like(mapped)
            value = _add_pairs(mapped, mapped, within, 1.0, slope, slope)
            value += _add_pairs(mapped, reference, across, -2.0, slope, np.zeros_like(reference))
            value, gradient = gain * value + np.sum(pull * step**2), gain / breadth * slope.T @ padded + 2 * pull * step
            if oriented:
                barrier, push = _barrier(start.matrix, (step[:, :-1] * width[:, None]) @ whitener)
                value += link.noise * barrier
                gradient[:, :-1] += link.noise * width[:, None] * (push @ whitener.T)
            return value, gradient

        step, converged = minimise(loss, change / width[:, None], tolerance=1e-3)
        return step * width[:, None], converged

    change, converged = np.zeros((y.shape[1], padded.shape[1])), False
    width = bandwidth(change)
    for turn in range(_MAX_BANDWIDTHS):
        change, solved = descend(change, width)
        # The bandwidth follows ever more slowly, or it could swing between two minima for ever.
        factor = (bandwidth(change) / width) ** (1 / max(1, turn - 4))
        if np.abs(np.log(factor)).max() < _SETTLED:
            converged = solved
            break
        width *= factor
    step = change[:, :-1] @ whitener
    matrix = start.matrix + step
    if oriented and np.linalg.slogdet(matrix).sign <= 0:
        return start._replace(converged=False)
    return Solution(matrix, start.shift + change[:, -1] - step @ centre, converged)


def _barrier(start: np.ndarray, step: np.ndarray) -> tuple[float, np.ndarray]:
    """A term that is flat at the start and infinite at a singular matrix, through which MMD alone could pass."""
    growth = (np.linalg.slogdet(start + step).logabsdet - np.linalg.slogdet(start).logabsdet) / len(start)
    return len(start) * growth**2, 2 * growth * np.linalg.inv(start + step).T


def regression_start(source: np.ndarray, target: np.ndarray, link: Link, blind: bool) -> Solution:
    """Where no KL solution exists: the least-squares map to the target's conditional means.

    That map has a low rank, which is a saddle of the loss, so a little of the source's principal axes is laid along
    the target's. If `blind`, with no confounder to regress on, those axes are all there is.
    """
    x, y, weight = source[link.across.first], target[link.across.second], link.across.weight
    centre, whitener = _whiten(x, weight, link.noise)
    white, mean = (x - centre) @ whitener.T, weight @ y
    matrix = (y - mean).T * weight @ white
    residual = y - mean - white @ matrix.T
    values, axes = np.linalg.eigh(residual.T * weight @ residual)
    rank = min(matrix.shape)
    matrix[:, -rank:] += (1 if blind else _SEED_SPREAD) * (_signed(axes) * np.sqrt(np.maximum(values, 0)))[:, -rank:]
    return Solution(matrix @ whitener, mean - matrix @ whitener @ centre)


def _whiten(cells: np.ndarray, weight: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a matrix onto principal axes of about unit variance, least first. Noisy ones stay small."""
    centre = cells[0] + weight @ (cells - cells[0])
    deviation = np.sqrt(weight @ (cells - centre) ** 2)
    per_unit = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)
    scaled = (cells - centre) * per_unit
    values, axes = np.linalg.eigh(scaled.T * weight @ scaled)
    return centre, (_signed(axes) / np.sqrt(np.maximum(values, 0) + noise)).T * per_unit


def _signed(axes: np.ndarray) -> np.ndarray:
    """Eigenvectors whose sign does not depend on the linear algebra library."""
    return axes * np.where(np.linspace(2, 1, len(axes)) @ axes < 0, -1, 1)


@kernel
def _add_pairs(x: np.ndarray, y: np.ndarray, pairs: Pairs, factor: float, dx: np.ndarray, dy: np.ndarray) -> float:
    """`factor` times the mean Gaussian kernel of the pairs. Its gradient is added to `dx` and `dy`."""
    total = 0.0
    for k, i in enumerate(pairs.first):
        j, squares = pairs.second[k], 0.0
        for feature in range(x.shape[1]):
            squares += (x[i, feature] - y[j, feature]) ** 2
        value = factor * pairs.weight[k] * np.exp(-0.5 * squares)
        total += value
        for feature in range(x.shape[1]):
            push = value * (x[i, feature] - y[j, feature])
            dx[i, feature] -= push
            dy[j, feature] += push
    return total
