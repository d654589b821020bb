"""Each batch's conditional Gaussians over all features together."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._blocks import Matrix
from ..._blocks.memory import order_by_group, require_memory
from ..._blocks.moments import Moments
from ..._blocks.threads import spans
from ..._report import progress
from ..design import Design
from ..models import MODELS
from ..models.conditional import observe
from ..survey import Survey

# This many of the largest classes have a covariance of their own, and the rest share one.
_MAX_CLASSES = 64
_VALUES_PER_READ = 2**24


class Gaussians(NamedTuple):
    """A mean for each stratum, and a covariance for each class of strata."""

    cells: np.ndarray
    """(strata,) number of cells that stand behind the mean; zero where there is no estimate."""
    mean: np.ndarray
    """(strata, features)."""
    scatter: np.ndarray
    """(classes, features, features) sums of products of the residuals."""
    dof: np.ndarray
    """(classes,) their degrees of freedom."""
    unsmoothed: float
    """Share of a stratum's sampling noise that is left in its mean."""

    def mapped(self, matrix: np.ndarray, shift: np.ndarray) -> "Gaussians":
        return self._replace(mean=self.mean @ matrix.T + shift, scatter=matrix @ self.scatter @ matrix.T)

    def joined(self, other: "Gaussians") -> "Gaussians":
        """The two as one batch."""
        cells = self.cells + other.cells
        share = np.divide(other.cells, cells, out=np.zeros_like(cells), where=cells > 0)[:, None]
        mean = (1 - share) * self.mean + share * other.mean
        return Gaussians(cells, mean, self.scatter + other.scatter, self.dof + other.dof, self.unsmoothed)


def covariance_classes(design: Design) -> np.ndarray:
    """(strata,) which covariance each has: its own in a mixture, its categories' in a GP, or the only one."""
    if design.model == "linear" or design.strata.gram is not None:
        return np.zeros(len(design.strata), int)
    group = np.arange(len(design.strata)) if design.model == "mixture" else design.strata.level
    order = np.argsort(-np.bincount(group, design.sizes.sum(axis=0)), kind="stable")
    return np.minimum(np.argsort(order), _MAX_CLASSES)[group]


def own_moments(survey: Survey, batch: int, columns: np.ndarray) -> tuple[Moments, np.ndarray]:
    """Of some features in the batch's strata, with the strata's sizes."""
    groups = slice(survey.starts[batch], survey.starts[batch + 1] - 1)
    nonzero, mean, m2, missing = (array[groups].take(columns, axis=1) for array in survey.moments.arrays)
    return Moments(nonzero, mean, m2, missing), survey.sizes[groups]


def estimate_gaussians(
    matrix: Matrix, survey: Survey, design: Design, columns: np.ndarray, classes: np.ndarray
) -> list[Gaussians]:
    """The means are those of the location-scale models. The residuals about them take one more pass."""
    n_batches, n_strata, n_classes, width = len(design.batches), len(classes), classes.max() + 1, len(columns)
    require_memory(
        8 * (n_batches + 8) * width * (n_strata + n_classes * width),
        f"The covariances of {width:,} features in {n_batches:,} batches",
        "Use fewer features, or model='linear', which has one covariance for each batch.",
    )
    means, scatters = np.zeros((n_batches, n_strata, width)), np.zeros((n_batches, n_classes, width, width))
    sides, stretch = [], np.ones((n_batches, width))
    for batch, model in enumerate(MODELS[design.model](design)):
        fitted = model(observe(*own_moments(survey, batch, columns)))
        cells = np.zeros(n_strata)
        cells[model.strata], means[batch, model.strata] = fitted.cells.min(axis=1), fitted.mean
        dof = np.bincount(classes[model.strata], fitted.dof.mean(axis=1), n_classes)
        # A feature whose curve took more degrees of freedom than the others' has smaller residuals.
        left = fitted.dof.sum(axis=0)
        stretch[batch] = np.sqrt((left.mean() + 1e-9) / (left + 1e-9))
        sides.append(Gaussians(cells, means[batch], scatters[batch], dof, model.unsmoothed))

    fitted_cells = np.flatnonzero(design.cell_stratum >= 0)
    reads = spans(len(fitted_cells), _VALUES_PER_READ // width)
    for span in progress(reads, len(reads), "Reading"):
        index = fitted_cells[span]
        group = design.cell_batch[index] * n_classes + classes[design.cell_stratum[index]]
        order = order_by_group(group)
        index, group = index[order], group[order]
        values = matrix.rows(index, None if width == matrix.shape[1] else columns)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(group)) + 1, len(group)]):
            batch, kind = divmod(group[start], n_classes)
            residuals = values[start:stop]
            residuals -= means[batch, design.cell_stratum[index[start:stop]]]
            scatters[batch, kind] += residuals.T @ residuals
    scatters *= stretch[:, None, :, None] * stretch[:, None, None, :]
    return sides
