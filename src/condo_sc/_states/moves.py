"""The Gaussian part of the model: where the states are and how each batch moves them, given who is in which."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from .._stats.gaussians import EFFECTIVE_AXES, mean_squares
from .prior import Prior

# However many cells two batches have in one state, they are not quite the same cells. This variance stays between them.
_UNEVEN = 0.02
# More stays along a continuum: this multiple of the variance of the states within that many squared radii, times how
# unevenly the batch holds them.
_UNEVEN_ALONG, _NEIGHBOURHOOD = 1.6, 0.5


class Pieces(NamedTuple):
    """Each batch's cells in each state."""

    counts: np.ndarray
    """(batches, states)."""
    means: np.ndarray
    """(batches, states, axes)."""
    variance: np.ndarray
    """(batches,) of a cell around its state."""

    @property
    def precision(self) -> np.ndarray:
        """(batches, states) of a mean, as a measure of where the batch has the state."""
        return self.counts / (self.variance[:, None] + _UNEVEN * self.counts)


class Posterior:
    """Of the states, which have a flat prior, and of the moves. All axes share one linear system.

    Each batch's own move is integrated out first. That leaves the states and the factors' moves, so the cost is in
    proportion to the number of batches. A state that one batch alone holds says nothing of any move.
    """

    def __init__(self, pieces: Pieces, prior: Prior, near: np.ndarray) -> None:
        """`near` has the (states, axes) positions that decide which states move alike."""
        n_batches, n_states, _ = pieces.means.shape
        self._pieces, self._own = pieces, prior.own[:, None, None]
        kernels = prior.over(near)
        self._kernel = kernels[0]
        self._design = np.c_[np.ones(n_batches), prior.factors]
        n_terms, root, identity = self._design.shape[1], np.sqrt(pieces.precision), np.eye(n_states)
        scale = root[:, :, None] * root[:, None]
        self._inner = identity + self._own * self._kernel * scale
        self._weights = np.linalg.inv(self._inner) * scale
        self._weighted = self._weights @ pieces.means

        pairs = (self._design[:, :, None] * self._design[:, None]).reshape(n_batches, -1)
        blocks = (pairs.T @ self._weights.reshape(n_batches, -1)).reshape(n_terms, n_terms, n_states, n_states)
        self._factor_prior = np.linalg.inv(kernels[1:] * (1 + 1e-6 * identity))
        system = blocks.swapaxes(1, 2).reshape(n_terms * n_states, -1)
        system += block_diag(1e-8 * identity, *self._factor_prior)
        self._cholesky = cho_factor(system, check_finite=False)
        self._totals = (self._design.T @ self._weighted.reshape(n_batches, -1)).reshape(n_terms * n_states, -1)
        self._terms = cho_solve(self._cholesky, self._totals, check_finite=False)
        self.states: np.ndarray = self._terms[:n_states]
        """(states, axes)."""

    @cached_property
    def moves(self) -> np.ndarray:
        """(batches, states, axes) from where a state is to where the batch has it."""
        shared = (self._design @ self._terms.reshape(self._design.shape[1], -1)).reshape(self._weighted.shape)
        return shared - self.states + self._own * (self._kernel @ (self._weighted - self._weights @ shared))

    @property
    def covariance(self) -> np.ndarray:
        """(states, states) of their positions on any axis."""
        return cho_solve(self._cholesky, np.eye(len(self._terms), len(self.states)))[: len(self.states)]

    @property
    def evidence(self) -> float:
        """The log probability of the pieces' means, but for a term that the prior does not affect."""
        volume = np.linalg.slogdet(self._inner)[1].sum() + 2 * np.log(self._cholesky[0].diagonal()).sum()
        volume -= np.linalg.slogdet(self._factor_prior)[1].sum()
        misfit = np.vdot(self._pieces.means, self._weighted) - np.vdot(self._totals, self._terms)
        return float(-EFFECTIVE_AXES / 2 * (volume + misfit / self.states.shape[1]))


class Continuum(NamedTuple):
    """The directions in which each state runs on into others of the same batches.

    Where a batch's range ends inside a state, its mean there is off along them, and that is no batch effect.
    """

    variances: np.ndarray
    """(states, axes)."""
    directions: np.ndarray
    """(states, axes, axes)."""
    unevenness: np.ndarray
    """(batches, states) 0 if a batch holds the near states as all cells do, and up to 1 if it holds only a few."""

    @classmethod
    def around(cls, states: np.ndarray, counts: np.ndarray, reach: float = _NEIGHBOURHOOD) -> "Continuum":
        near, sizes = np.exp(-mean_squares(states, states) / reach) * overlap(counts) ** 2, counts.sum(axis=0)
        weights = near * sizes / (near @ sizes)[:, None]
        gaps = states - (weights @ states)[:, None]
        variances, directions = np.linalg.eigh((gaps * weights[:, :, None]).swapaxes(1, 2) @ gaps)
        alike = np.square(np.sqrt(counts * sizes) @ near) / ((counts @ near + 1e-12) * (near @ sizes))
        return cls(variances, directions, np.maximum(1 - alike, 0))

    def take(self, states: np.ndarray) -> "Continuum":
        return Continuum(self.variances[states], self.directions[states], self.unevenness[:, states])

    def trim(self, pieces: Pieces, expected: np.ndarray) -> Pieces:
        """The pieces, less the part of their gaps from the `expected` means that is put down to composition."""
        gaps = (pieces.means - expected).swapaxes(0, 1) @ self.directions
        odds = _UNEVEN_ALONG * self.variances[:, None] * (self.unevenness * pieces.precision).T[:, :, None]
        uneven = (gaps * odds / (1 + odds)) @ self.directions.swapaxes(1, 2)
        return pieces._replace(means=pieces.means - uneven.swapaxes(0, 1))


def overlap(counts: np.ndarray) -> np.ndarray:
    """(states, states) from 0 for two that no batch has both of, to 1 if the batches hold them in like proportions."""
    roots = np.sqrt(counts / counts.sum(axis=0))
    return roots.T @ roots
