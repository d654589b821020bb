"""Which states of different batches are one, though they lie too far apart for cells to pass from one to the other.

The posterior of the states says how far apart two would lie if they were one, given all that is known of the moves.
Against that stands the chance that a different state lies where this one does: a neighbour, a relative, or an unrelated
type, which would have other markers. Each join sharpens the posterior for the next, and a state that is joined to none
has no counterpart.
"""

from typing import NamedTuple

import numpy as np

from .._stats.gaussians import EFFECTIVE_AXES, log_t, mean_squares
from .clusters import compact
from .moves import Continuum, Posterior, overlap

# The squared distance between neighbouring states of one population. No two batches cut it up in the same way.
_SPACING = 0.3
# The squared width of a population.
_POPULATION = 2.0
# One type may feel its batch's effect more than the rest. This is the variance of that multiple.
_RESPONSE = 1.0
# Degrees of freedom of the gaps: a few types are changed more than the rest.
_TAILS = 30
# Minus the log prior odds of making any join. A single pair can be laid together by some shift or other.
_COST_OF_ANY = 1.5
# A related type lies this many squared radii further off than the same one, and is rarer by these log odds.
_RELATIVE, _COST_OF_RELATIVE = 2.0, 2.5
# The next state along a continuum may lie this many times the continuum's variance off. It is rarer by these log odds.
_ONWARDS, _COST_OF_NEIGHBOUR = 2.0, 1.0
# Two states that overlap more lie side by side in the same batches, which shows that they differ.
_SIDE_BY_SIDE = 0.45
# A state with this many cells counts fully in placing the middle of all.
_FULL_CELLS = 30


class Joins(NamedTuple):
    state: np.ndarray
    """(states,) the new number of each."""
    gain: float
    """The log posterior odds against joining none."""


def find_joins(
    posterior: Posterior, counts: np.ndarray, markers: np.ndarray, allowed: np.ndarray, first_search: bool
) -> Joins:
    """Join the likeliest pair while its odds are above even.

    `markers` has their log odds for each pair of states, and `allowed` is (states, states) too. `first_search` says
    that no join has yet shown the batches to share states that lie apart.
    """
    states, covariance = posterior.states.copy(), posterior.covariance
    cost = _COST_OF_ANY * first_search
    sizes, shares, allowed = counts.sum(axis=0), counts / counts.sum(axis=0), np.triu(allowed, 1)
    seen = states + (posterior.moves * shares[:, :, None]).sum(axis=0)
    weights = np.minimum(sizes, _FULL_CELLS)
    # An unrelated state may be anywhere, and the farther out one is, the fewer others come near it by chance.
    outlying = np.square(states - np.average(states, axis=0, weights=weights)).mean(axis=1)
    unrelated = outlying + np.average(outlying, weights=weights)
    as_neighbours = _as_neighbours(states, counts) - _COST_OF_NEIGHBOUR
    root, gain, joined = np.arange(len(states)), 0.0, np.zeros(len(states), bool)
    while True:
        left = root == np.arange(len(root))
        beside = overlap(shares) > _SIDE_BY_SIDE
        first, second = np.nonzero(allowed & ~beside & left & left[:, None])
        if not len(first):
            break
        gaps, own = mean_squares(states, states), covariance.diagonal()
        doubt = np.maximum(own + own[:, None] - 2 * covariance, 0)
        # A stranger is expected no farther off than the nearest state that both sides already share.
        reach, shared = gaps + doubt + _SPACING, beside[first] & beside[second] & left
        noise = 1 / sizes[first] + 1 / sizes[second]
        ends = [
            np.minimum(np.where(shared, reach[i], np.inf).min(axis=1), unrelated[i] + noise) for i in (first, second)
        ]
        usual = np.sqrt(ends[0] * ends[1])
        as_unrelated = log_t(usual, usual, _TAILS) - markers[first, second]
        # Only a move that joins have borne out can be felt more. Any other may be a slide along a continuum.
        moves = (seen - states) * (gain >= cost)
        variances = doubt[first, second] + _SPACING + np.array([[0], [_RELATIVE]])
        as_one, as_relatives = _as_moved(states[first] - states[second], moves[first] - moves[second], variances)
        as_two = np.logaddexp(as_unrelated, as_relatives - _COST_OF_RELATIVE)
        odds = as_one - np.logaddexp(as_two, as_neighbours[first, second])
        if odds[best := odds.argmax()] <= 0:
            break
        i, j = first[best], second[best]
        # Once a population is joined, its other states fall into place of themselves, which is no further evidence.
        gain += odds[best] * -np.expm1(-gaps[[i, j]][:, joined].min(initial=np.inf) / _POPULATION)
        joined[i] = True
        link = covariance[i] - covariance[j]
        step = link / (doubt[i, j] + 1e-9)
        states -= np.outer(step, states[i] - states[j])
        covariance -= np.outer(step, link)
        root[root == j], sizes[i], shares[:, i] = i, sizes[i] + sizes[j], (shares[:, i] + shares[:, j]) / 2
        barred = ~(allowed[j] | allowed[:, j])
        allowed[i, barred] = allowed[barred, i] = False
    return Joins(compact(root), gain - cost) if gain > cost else Joins(np.arange(len(root)), 0.0)


def _as_neighbours(states: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(states, states) the log density of each gap if neither has moved, and one runs on into the other."""
    along, noise = Continuum.around(states, counts, _POPULATION), 1 / counts.sum(axis=0)
    variance = _SPACING + noise + noise[:, None]
    stretch = 1 + _ONWARDS * along.variances[:, None] / variance[:, :, None]
    squares = (np.square((states - states[:, None]) @ along.directions) / stretch).mean(axis=2)
    density = log_t(squares, variance, _TAILS) - EFFECTIVE_AXES * np.log(stretch).mean(axis=2) / 2
    return (density + density.T) / 2


def _as_moved(gaps: np.ndarray, undone: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The log density of (pairs, axes) `gaps`, which may be longer along the moves that have been `undone` already."""
    stretch = 1 + _RESPONSE * np.square(undone).sum(axis=1) / variance
    along = _RESPONSE * np.square((gaps * undone).sum(axis=1)) / (variance * stretch)
    width = gaps.shape[1]
    density = log_t((np.square(gaps).sum(axis=1) - along) / width, variance, _TAILS)
    return density - EFFECTIVE_AXES / width * np.log(stretch) / 2
