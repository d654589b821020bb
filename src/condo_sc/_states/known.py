"""The model with the states known and nothing to move, by which a local map tells one batch's cells apart.

Its axes are the directions of the states' means. On those a cell can be left out of its own state exactly, so the
metric and the distances hold for new cells too, even in a state of a few.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._maps.recognise import Landmarks, distances, squared_lengths
from .._matrix import Matrix
from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form, Operation
from .._matrix.project import Directions
from .._matrix.rows import as_rows
from .._matrix.threads import run, spans
from .._stats.gaussians import log_densities
from .._stats.regress import means_by
from .._stats.sample import every_nth, members
from .._stats.shrink import moderate
from .._stats.trend import TINY
from .clusters import metric_within

_CELLS_PER_STATE, _CELLS_PER_TASK = 500, 500
_MOST_GENES = 2000
# A gene has half its weight in the odds when its states differ this many times more than chance would have it.
_HALF_WEIGHT = 4.0
# A state's distances are pulled towards those of all states by this many cells, and vary by no less than this.
_PRIOR_CELLS, _LEAST_SPREAD = 5, 0.03


class KnownStates(NamedTuple):
    """One batch's cells, and its genes' moments in each state."""

    cells: list[np.ndarray]
    seen: np.ndarray
    """(states, genes) how many values are not missing."""
    mean: np.ndarray
    variance: np.ndarray


class Recognition(NamedTuple):
    """One source's part of the fields of :class:`.Local` that have these names."""

    centre: np.ndarray
    discriminant: np.ndarray
    offset: np.ndarray
    sharpness: np.ndarray
    load: np.ndarray
    usual: np.ndarray
    spread: np.ndarray


class _Frame(NamedTuple):
    landmarks: Landmarks
    middle: np.ndarray
    weight: np.ndarray
    """(genes,)."""
    directions: np.ndarray
    """(states + 1, genes) towards each centre, and last along the mean cell, which stands for depth."""
    axes: Directions


def fit_known(matrix: Matrix, columns: np.ndarray, batches: list[KnownStates]) -> list[Recognition]:
    """The moments and the results are those of some `columns` of the matrix."""
    frames = [_frame(known, columns, matrix.form) for known in batches]
    batch, state = np.full((2, matrix.shape[0]), -1)
    for i, known in enumerate(batches):
        for k, cells in enumerate(every_nth(cells, _CELLS_PER_STATE) for cells in known.cells):
            batch[cells], state[cells] = i, k
    measured, results = matrix.collect(_Measure(frames), Assignment(batch, {"state": state})), []
    for known, frame, cells in zip(batches, frames, members(batch).values(), strict=True):
        sizes, own = np.array([len(one) for one in known.cells]), state[cells]
        distance, length, products = measured[cells, 0], measured[cells, 1], measured[cells, 2 : len(sizes) + 3]
        # Leave each cell out of its own state. A new cell's products with the centred means sum to zero.
        place = np.arange(len(own)), own
        products[place] += (products[place] - length) / (sizes[own] - 1)
        products[:, :-1] -= products[:, :-1].mean(axis=1, keepdims=True)
        axes = _orthonormal(frame)
        axes = axes @ metric_within(products @ axes, own)[0]
        states = means_by(own, products @ axes)
        # The log densities are linear in a cell, so the map stores those of the middle and their slopes.
        offset = log_densities(np.zeros_like(states[:1]), states, np.log(sizes))[0]
        slopes = states @ axes.T @ frame.directions[:, columns]
        centre, sharpness, load = (part[..., columns] for part in frame.landmarks[:3])
        results.append(Recognition(centre, slopes, offset, sharpness, load, *_usual_distances(distance, own, sizes)))
    return results


def _frame(known: KnownStates, columns: np.ndarray, form: Form) -> _Frame:
    seen = known.seen
    n_values, n_states = seen.sum(axis=0), (seen > 0).sum(axis=0)
    overall = (seen * known.mean).sum(axis=0) / np.maximum(n_values, 1)
    centre = np.where(seen > 0, known.mean, overall)
    within = (seen * known.variance).sum(axis=0) / np.maximum(n_values - n_states, 1)
    between = (seen * (centre - overall) ** 2).sum(axis=0) / np.maximum(n_states - 1, 1)
    # A gene that was silent in these cells will not be in all, so each is allowed a typical gene's variance besides.
    typical = np.average(within, weights=within + TINY) or np.average(between, weights=between + TINY) or 1.0
    precision = (n_values > 0) / (within + typical / 2)
    weight = precision * between / (between + _HALF_WEIGHT * (within + typical / 20))

    telling = between * precision
    weight *= telling >= np.sort(telling)[-_MOST_GENES:][0]

    def widen(array: np.ndarray) -> np.ndarray:
        result = np.zeros((*array.shape[:-1], form.width))
        result[..., columns] = array
        return result

    # In the precision in which the map stores them, so that one compiled kernel serves both.
    parts = centre, np.sqrt(precision), (within * precision) ** 2
    landmarks = Landmarks.of(*(widen(part).astype(form.dtype) for part in parts))
    middle = widen(centre.mean(axis=0))
    directions = np.vstack([widen(centre) - middle, middle]) * widen(weight)
    return _Frame(landmarks, middle, widen(weight), directions, Directions.of(directions, middle))


@dataclass(frozen=True)
class _Measure(Operation):
    """Each cell's distance from its own state, its squared length, and its products with the directions."""

    frames: list[_Frame]

    def result(self, given: Form) -> Form:
        return Form(2 + max(frame.axes.n_axes for frame in self.frames), np.dtype(float), False)

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        result = np.zeros((block.shape[0], self.result(block.form).width))

        whole = None if block.format == "dense" else as_rows(block.values)

        def measure(task: tuple[_Frame, np.ndarray]) -> None:
            (landmarks, middle, weight, _, axes), own = task
            matrix, rows = (whole, own) if whole else (as_rows(block.values[own]), np.arange(len(own)))
            result[own, 0] = distances(matrix, rows, cells.technical["state"][own], landmarks)
            result[own, 1] = squared_lengths(matrix, rows, weight, middle) + weight @ middle**2
            result[own, 2 : 2 + axes.n_axes] = axes.project(matrix, rows)

        groups = members(cells.source).items()
        tasks = [(self.frames[i], own[span]) for i, own in groups for span in spans(len(own), _CELLS_PER_TASK)]
        run(measure, tasks, block.n_jobs, "Learning states")
        return result


def _orthonormal(frame: _Frame) -> np.ndarray:
    """(directions, axes) from a cell's products to axes that are at right angles among the weighted genes."""
    gram = frame.directions / np.where(frame.weight > 0, frame.weight, 1) @ frame.directions.T
    squares, axes = np.linalg.eigh(gram)
    real = squares > 1e-10 * squares[-1]
    return axes[:, real] / np.sqrt(squares[real]) if real.any() else axes[:, :1]


def _usual_distances(distance: np.ndarray, state: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(states,) the mean and deviation of a new cell's distance."""
    distance, counts = distance + np.log(sizes / (sizes - 1))[state], np.bincount(state)
    usual = moderate(np.bincount(state, distance), counts, distance.mean(), _PRIOR_CELLS)
    squares = np.bincount(state, (distance - usual[state]) ** 2)
    pooled = squares.sum() / (len(state) - len(sizes))
    variance = moderate(squares, counts - 1, pooled, _PRIOR_CELLS) * (1 + 1 / counts)
    return usual, np.maximum(np.sqrt(variance), _LEAST_SPREAD)
