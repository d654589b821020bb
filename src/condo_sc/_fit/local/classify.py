"""The model of cell states with the states held fixed, which tells a source's cells apart by expression alone.

A cell's products with the states' centres are its coordinates, and linear discriminants on those give its odds. Each
cell is measured as if it had been left out of its own centre, so that the odds and distances hold for new cells too.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._maps.recognise import Landmarks, distances, squared_lengths
from ..._matrix.memory import InMemory
from ..._matrix.operation import Assignment, Form, Operation
from ..._matrix.project import Directions
from ..._matrix.rows import as_rows
from ..._matrix.threads import run, spans
from ..._stats.regress import means_by
from ..._stats.sample import every_nth
from ..._stats.shrink import moderate
from ..._stats.trend import TINY
from ..hurdle import StateSums
from ..states import States
from ..study import Study

_CELLS_PER_STATE, _CELLS_PER_TASK = 500, 500
_MOST_GENES = 2000
# A gene has half its weight in the odds when its states differ this many times more than chance would have it.
_HALF_WEIGHT = 4.0
# A state's distances are pulled towards those of all states by this many cells, and vary by no less than this.
_PRIOR_CELLS, _LEAST_SPREAD = 5, 0.03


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


def learn_states(study: Study, states: States, sides: dict[int, StateSums]) -> dict[int, Recognition]:
    design, columns = study.design, study.columns
    frames = {i: _frame(side, columns, study.matrix.form) for i, side in sides.items()}
    source, place = np.full((2, len(design.cell_batch)), -1)
    state = np.where(design.cell_stratum >= 0, states.of_stratum[design.cell_stratum], -1)
    for batch, own in enumerate(states.own, 1):
        members = np.flatnonzero(design.cell_batch == batch)
        for k, cells in enumerate(members[state[members] == one] for one in own):
            cells = every_nth(cells, _CELLS_PER_STATE)
            source[cells], place[cells] = batch - 1, k
    measured = study.matrix.collect(_Measure(frames), Assignment(source, {"state": place}))
    results = {}
    for i, frame in frames.items():
        own = states.own[i]
        cells, sizes = np.flatnonzero(source == i), states.sizes[i + 1, own]
        distance, length, coordinates = measured[cells, 0], measured[cells, 1], measured[cells, 2 : len(own) + 3]
        discriminant, offset = _discriminants(coordinates, length, place[cells], sizes)
        centre, sharpness, load, *_ = frame.landmarks
        odds = discriminant.T @ frame.directions[:, columns]
        usual, spread = _usual_distances(distance, place[cells], sizes)
        results[i] = Recognition(centre[:, columns], odds, offset, sharpness[columns], load[columns], usual, spread)
    return results


def _frame(side: StateSums, columns: np.ndarray, form: Form) -> _Frame:
    """The frame for a matrix of this `form`, of whose columns the side has seen some."""
    values, seen = side.observed, side.seen
    n_values, n_states = seen.sum(axis=0), (seen > 0).sum(axis=0)
    overall = (seen * values.average).sum(axis=0) / np.maximum(n_values, 1)
    centre = np.where(seen > 0, values.average, overall)
    within = (seen * values.variance).sum(axis=0) / np.maximum(n_values - n_states, 1)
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
    """Each cell's distance from its own state, its squared length, and its coordinates."""

    frames: dict[int, _Frame]

    def result(self, given: Form) -> Form:
        return Form(2 + max(frame.axes.n_axes for frame in self.frames.values()), np.dtype(float), False)

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        result = np.zeros((block.shape[0], self.result(block.form).width))

        whole = None if block.format == "dense" else as_rows(block.values)

        def measure(task: tuple[_Frame, np.ndarray]) -> None:
            (landmarks, middle, weight, _, axes), own = task
            matrix, rows = (whole, own) if whole else (as_rows(block.values[own]), np.arange(len(own)))
            result[own, 0] = distances(matrix, rows, cells.technical["state"][own], landmarks)
            result[own, 1] = squared_lengths(matrix, rows, weight, middle) + weight @ middle**2
            result[own, 2 : 2 + axes.n_axes] = axes.project(matrix, rows)

        members = ((frame, np.flatnonzero(cells.source == source)) for source, frame in self.frames.items())
        tasks = [(frame, own[span]) for frame, own in members for span in spans(len(own), _CELLS_PER_TASK)]
        run(measure, tasks, block.n_jobs, "Learning states")
        return result


def _discriminants(
    coordinates: np.ndarray, length: np.ndarray, state: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(coordinates, states) weights and (states,) offsets of the log odds."""
    n_cells, n_states, own = len(state), len(sizes), (np.arange(len(state)), state)
    coordinates[own] += (coordinates[own] - length) / (sizes[state] - 1)
    # A new cell's coordinates towards the centres sum to zero, so these must too.
    coordinates[:, :-1] -= coordinates[:, :-1].mean(axis=1, keepdims=True)
    means = means_by(state, coordinates)
    residuals = coordinates - means[state]
    unit = np.sqrt(residuals.var(axis=0) + 1e-6 * means.var(axis=0))
    unit[unit == 0] = np.inf
    residuals, means = residuals / unit, means / unit
    covariance = residuals.T @ residuals / (n_cells - n_states)
    covariance += np.eye(n_states + 1) * n_states / n_cells  # As if each state had one more cell, of pure noise.
    mean = means.mean(axis=0)
    weights = np.linalg.solve(covariance, (means - mean).T)
    return weights / unit[:, None], np.log(sizes) - np.einsum("kc,ck->k", means + mean, weights) / 2


def _usual_distances(distance: np.ndarray, state: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(states,) the mean and deviation of a new cell's distance."""
    distance, counts = distance + np.log(sizes / (sizes - 1))[state], np.bincount(state)
    usual = moderate(np.bincount(state, distance), counts, distance.mean(), _PRIOR_CELLS)
    squares = np.bincount(state, (distance - usual[state]) ** 2)
    pooled = squares.sum() / (len(state) - len(sizes))
    variance = moderate(squares, counts - 1, pooled, _PRIOR_CELLS) * (1 + 1 / counts)
    return usual, np.maximum(np.sqrt(variance), _LEAST_SPREAD)
