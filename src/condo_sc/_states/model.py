"""The model of cell states, and its fit. The manual derives it, in `docs/states.md`.

A cell of batch b in state k is Gaussian around ``states[k] + moves[b, k]``. Each batch has its own weights for the
states, which may be nil, and the moves have a Gaussian prior. The fit alternates three steps: cut the cells as they now
lie into states, improve those and the moves by expectation and maximisation, and join states that are one.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from .._stats.gaussians import chances, log_densities
from .._summary.summary import FEWEST_STORED
from .clusters import cluster_cells
from .joins import find_joins
from .markers import marker_odds
from .moves import Continuum, Pieces, Posterior
from .prior import Prior

# A state must be too small to hold two types, or their difference would be taken for a move.
_MOST_STATES, _STATES_PER_ROOT = 80, 1.5
# Steps before each search for joins, and after it. The first search must come before wrong matches have settled.
_STEPS_BEFORE, _STEPS_AFTER = (2, 4, 4, 4), 4
# The last steps end when the cells' moves change by less than this, in squared radii.
_MOST_STEPS, _TOLERANCE = 30, 1e-4
# States that are still apart are those that moved most, so the search is also started from larger priors.
_BOLDNESS = (1.0, 3.0, 9.0)
# The steps by which the prior's multiples are searched, for a shift and for a bend.
_FACTORS = np.array([3.0, 2.0])
# In cells: the pull of a batch's weights and variance towards those of all, and of a state's labels towards any.
_WEIGHT_PRIOR, _VARIANCE_PRIOR, _LABEL_PRIOR = 1.0, 10.0, 0.01


@dataclass(frozen=True)
class Cells:
    """A sample of each batch in turn, in the model's metric."""

    points: np.ndarray
    sizes: np.ndarray
    label: np.ndarray
    """(cells,) codes of the labels that the user gave, or -1."""
    genes: np.ndarray
    """(axes, genes) what a step along each axis is in the genes."""

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(end - size, end) for size, end in zip(self.sizes, np.cumsum(self.sizes), strict=True)]

    @cached_property
    def batch(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def by_label(self) -> csr_array:
        """(labels, cells) ones."""
        known = np.flatnonzero(self.label >= 0)
        return csr_array((np.ones(len(known)), (self.label[known], known)), (self.label.max() + 1, len(self.label)))

    def pieces(self, shares: np.ndarray, variance: np.ndarray, values: np.ndarray | None = None) -> Pieces:
        """Of the points or other `values`, given each cell's (cells, states) `shares`."""
        values = self.points if values is None else values
        counts = np.array([shares[span].sum(axis=0) for span in self.spans])
        sums = np.array([shares[span].T @ values[span] for span in self.spans])
        return Pieces(counts, sums / np.maximum(counts, 1e-9)[:, :, None], variance)

    def blend(self, shares: np.ndarray, tables: np.ndarray) -> np.ndarray:
        """(cells, axes) each cell's mean of its batch's rows in the (batches, states, axes) `tables`."""
        return np.concatenate([shares[span] @ table for span, table in zip(self.spans, tables, strict=True)])


@dataclass(frozen=True)
class StateModel:
    states: np.ndarray
    """(states, axes)."""
    moves: np.ndarray
    """(batches, states, axes)."""
    pieces: Pieces
    prior: Prior
    shares: np.ndarray
    """(cells, states) the posterior of each fitted cell."""
    converged: bool = False

    @cached_property
    def log_weights(self) -> np.ndarray:
        """(batches, states)."""
        counts = self.pieces.counts
        return np.log(counts + _WEIGHT_PRIOR * counts.sum(axis=0) / counts.sum())

    def classify(self, points: np.ndarray, batch: int) -> np.ndarray:
        """(cells, states) the posterior of some cells of one batch."""
        centres, variance = self.states + self.moves[batch], self.pieces.variance[batch]
        return chances(log_densities(points, centres, self.log_weights[batch], variance))

    def objective(self, prior: Prior) -> float:
        """The log posterior of this division into states and a size of the prior, with the moves integrated out."""
        return Posterior(self.pieces, prior, self.states).evidence + prior.log_density


def count_states(n_cells: int) -> int:
    return int(min(_STATES_PER_ROOT * np.sqrt(n_cells), _MOST_STATES, n_cells // FEWEST_STORED))


def fit_states(cells: Cells, prior: Prior) -> StateModel:
    moved, variance = _start(cells, prior), np.ones(len(cells.sizes))
    joined = False
    for search, steps in enumerate(_STEPS_BEFORE):
        apart = _resize(_improve(cells, _cut(cells, moved, prior, variance), steps))
        model = _join(cells, apart, not joined)
        joined |= len(model.states) < len(apart.states)
        moved, prior, variance = cells.blend(model.shares, model.moves), model.prior, model.pieces.variance
        if search and len(model.states) == len(apart.states):
            break
    model = _resize(_improve(cells, _cut(cells, moved, prior, variance), _STEPS_AFTER))
    return _improve(cells, model, _MOST_STEPS)


def _start(cells: Cells, prior: Prior) -> np.ndarray:
    """(cells, axes) no move, or the moves that bring together the labels that several batches have."""
    held = cells.by_label @ csr_array((np.ones(len(cells.batch)), (np.arange(len(cells.batch)), cells.batch)))
    n_batches = (held > 0).sum(axis=1)
    shared = np.argsort(-n_batches, kind="stable")[: min(np.sum(n_batches > 1), _MOST_STATES)]
    if not len(shared):
        return np.zeros_like(cells.points)
    model = _given(cells, cells.by_label[shared].T.toarray(), prior, np.ones(len(cells.sizes)))
    model = _solved(_resize(_resize(model)))
    shares = np.concatenate([model.classify(cells.points[span], batch) for batch, span in enumerate(cells.spans)])
    return cells.blend(np.where(model.shares.any(axis=1, keepdims=True), model.shares, shares), model.moves)


def _cut(cells: Cells, moved: np.ndarray, prior: Prior, variance: np.ndarray) -> StateModel:
    """New states, for the cells as they lie once what has `moved` them is undone."""
    cluster = cluster_cells(cells.points - moved, count_states(len(moved)))
    shares = np.eye(cluster.max() + 1)[cluster]
    pieces, moves = cells.pieces(shares, variance), cells.pieces(shares, variance, moved).means
    states = shares.T @ (cells.points - moved) / pieces.counts.sum(axis=0)[:, None]
    pieces = Continuum.around(states, pieces.counts).trim(pieces, states + moves)
    return _solved(StateModel(states, moves, pieces, prior, shares))


def _given(cells: Cells, shares: np.ndarray, prior: Prior, variance: np.ndarray) -> StateModel:
    """The model in which the cells have these `shares`, however far apart that shows a state's pieces to lie."""
    pieces = cells.pieces(shares, variance)
    states = shares.T @ cells.points / pieces.counts.sum(axis=0)[:, None]
    return _solved(StateModel(states, np.zeros_like(pieces.means), pieces, prior, shares))


def _solved(model: StateModel) -> StateModel:
    posterior = Posterior(model.pieces, model.prior, model.states)
    return replace(model, states=posterior.states, moves=posterior.moves)


def _improve(cells: Cells, model: StateModel, steps: int) -> StateModel:
    """Expectation and maximisation. A state that is left with hardly a cell is given up."""
    continuum, squares = Continuum.around(model.states, model.pieces.counts), np.square(cells.points).mean(axis=1)
    for _ in range(steps):
        sizes = model.pieces.counts.sum(axis=0)
        kept = sizes >= min(FEWEST_STORED / 2, sizes.max())
        states, moves, continuum = model.states[kept], model.moves[:, kept], continuum.take(kept)
        shares, centres = _expect(cells, model, kept), states + moves
        pieces = cells.pieces(shares, model.pieces.variance)
        explained = (pieces.counts * (centres * (2 * pieces.means - centres)).mean(axis=2)).sum(axis=1)
        variance = (np.bincount(cells.batch, squares) - explained + _VARIANCE_PRIOR) / (cells.sizes + _VARIANCE_PRIOR)
        pieces = continuum.trim(Pieces(pieces.counts + 1e-12, pieces.means, variance), centres)
        model = _solved(StateModel(states, moves, pieces, model.prior, shares))
        if np.average(np.square(model.moves - moves).mean(axis=2), weights=pieces.counts) < _TOLERANCE:
            return replace(model, converged=True)
    return model


def _expect(cells: Cells, model: StateModel, kept: np.ndarray) -> np.ndarray:
    """(cells, kept states). Each state has its own shares of the labels, so a cell's label is evidence too."""
    centres, weights = (model.states + model.moves)[:, kept], model.log_weights[:, kept]
    parts = zip(cells.spans, centres, weights, model.pieces.variance, strict=True)
    scores = np.concatenate([log_densities(cells.points[span], *batch) for span, *batch in parts])
    if (known := cells.label >= 0).any():
        votes = (cells.by_label @ model.shares)[:, kept] + _LABEL_PRIOR
        scores[known] += np.log(votes / votes.sum(axis=0))[cells.label[known]]
    return chances(scores)


def _resize(model: StateModel) -> StateModel:
    """A few steps towards the sizes of the prior that the objective favours."""

    def resized(steps: ArrayLike) -> Prior:
        return model.prior.times(_FACTORS ** np.reshape(steps, (2, 2)))

    @cache
    def objective(steps: tuple[int, ...]) -> float:
        return model.objective(resized(steps))

    steps = np.zeros(4, int)
    for step in [*np.eye(4, dtype=int)[: 4 if model.prior.factors.size else 2]] * 2:
        steps = max((steps, steps - step, steps + step), key=lambda tried: objective(tuple(tried)))
    return replace(model, prior=resized(steps))


def _join(cells: Cells, model: StateModel, first: bool) -> StateModel:
    """Search for joins from each size of the prior, and go on from the result with the best objective."""
    allowed, starts = _compatible(cells.by_label @ model.shares), []
    markers = marker_odds(model.states, model.pieces.counts, cells.genes)
    priors = [model.prior, *(prior for boldness in _BOLDNESS for prior in model.prior.bolder(boldness))]
    for prior in priors:
        posterior = Posterior(model.pieces, prior, model.states)
        joins = find_joins(posterior, model.pieces.counts, markers, allowed, first)
        starts.append((posterior.evidence + prior.log_density + joins.gain, prior, joins))
    _, prior, joins = max(starts, key=lambda start: start[0])
    if not joins.gain:
        return replace(model, prior=prior)
    shares = model.shares @ np.eye(joins.state.max() + 1)[joins.state]
    return _improve(cells, _given(cells, shares, prior, model.pieces.variance), _STEPS_AFTER)


def _compatible(votes: np.ndarray) -> np.ndarray:
    """(states, states) false for two that hold labelled cells and no label in common. `votes` is (labels, states)."""
    held = (votes > 0.5).astype(float)
    return (held.T @ held > 0) | ~np.outer(held.any(axis=0), held.any(axis=0))
