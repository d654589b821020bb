"""Fitting the model to a study, and giving every cell its state."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._maps.placement import CELLS_AT_ONCE
from .._matrix.threads import run, serial_blas, spans
from .._stats.sample import members, quota, thin
from .clusters import find_metric
from .components import Components
from .model import Cells, StateModel, count_states, fit_states
from .naming import Names
from .prior import Prior

_SAMPLED_CELLS, _SAMPLED_OF_A_BATCH, _SAMPLED_OF_A_LABEL = 2**14, 200, 30


class Matching(NamedTuple):
    state: np.ndarray
    """(cells,) -1 for a cell with no counterpart. The codes of the given labels come first."""
    confidence: np.ndarray
    model: StateModel
    metric: np.ndarray
    """From the leading components to the model's axes."""
    sample: np.ndarray
    """The cells that the model was fitted to."""
    cells: Cells


@serial_blas()
def match_cells(
    components: Components,
    batch: np.ndarray,
    columns: Sequence[np.ndarray],
    label: np.ndarray,
    n_jobs: int | None,
) -> Matching:
    """The components' groups are the parts of batches. `batch` and `columns` have a code for each, as they rank.

    `label` has a code for each cell, or -1 where none is given.
    """
    groups = components.members
    most = max(quota(groups, _SAMPLED_CELLS), _SAMPLED_OF_A_BATCH)
    parts = [_sample(cells, label[cells], most) for cells in groups]
    sample, sizes = np.concatenate(parts), np.array([len(part) for part in parts])
    width = components.n_telling(len(sample))
    points = components.points[sample, :width].astype(float)
    metric, radius = find_metric(points, np.repeat(np.arange(len(sizes)), sizes), count_states(len(sample)) // 2)
    genes = np.linalg.solve(metric, components.projection.loadings[:, :width].T)
    cells = Cells(points @ metric, sizes, label[sample], genes)
    model = fit_states(cells, Prior.of(components.products / radius, sizes, columns))
    names = Names.learn(cells, model, batch)
    state, confidence = np.full(len(label), -1), np.zeros(len(label))

    def classify(part: int) -> None:
        for own in (groups[part][span] for span in spans(len(groups[part]), CELLS_AT_ONCE)):
            points = components.points[own, :width] @ metric
            shares = model.classify(points, part)
            state[own], confidence[own] = names.give(shares, points - shares @ model.moves[part], batch[part])

    run(classify, range(len(groups)), n_jobs, "Matching")
    state[state >= names.n_labels] += label.max() + 1 - names.n_labels
    state[label >= 0], confidence[label >= 0] = label[label >= 0], 1
    return Matching(state, confidence, model, metric, sample, cells)


def _sample(cells: np.ndarray, label: np.ndarray, most: int) -> np.ndarray:
    """Cells at even steps, and some of every label."""
    labelled = [thin(own, _SAMPLED_OF_A_LABEL) for own in members(label).values()]
    return cells[np.unique(np.concatenate([thin(np.arange(len(cells)), most), *labelled]))]
