"""Each batch's conditional Gaussians over all features together."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._design.design import Design
from ..._matrix.memory import order_by_group
from ..._matrix.threads import spans
from ..._models import Family
from ..._models.conditional import observe
from ..._utils.memory import require_memory
from ..._utils.messages import option, progress
from ..study import Study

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


def covariance_classes(design: Design, family: Family) -> np.ndarray:
    """(strata,) which covariance each has: its own, its categories', or the only one."""
    if family.variance_by == "batch" or design.strata.gram is not None:
        return np.zeros(len(design.strata), int)
    group = np.arange(len(design.strata)) if family.variance_by == "stratum" else design.strata.level
    order = np.argsort(-np.bincount(group, design.sizes.sum(axis=0)), kind="stable")
    return np.minimum(np.argsort(order), _MAX_CLASSES)[group]


def estimate_gaussians(study: Study, classes: np.ndarray) -> list[Gaussians]:
    """The means are those of the location-scale models. The residuals about them take one more pass."""
    design, width = study.design, len(study.columns)
    n_batches, n_strata, n_classes = len(design.batches), len(classes), classes.max() + 1
    require_memory(
        8 * (n_batches + 8) * width * (n_strata + n_classes * width),
        f"The covariances of {width:,} features in {n_batches:,} batches",
        f"Use fewer features, or {option('model', 'linear')}, which has one covariance for each batch.",
    )
    means, scatters = np.zeros((n_batches, n_strata, width)), np.zeros((n_batches, n_classes, width, width))
    sides, stretch = [], np.ones((n_batches, width))
    for batch, model in enumerate(study.options.family.build(design)):
        fitted = model(observe(study.summaries[batch]))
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
        values = study.rows(index)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(group)) + 1, len(group)]):
            batch, kind = divmod(group[start], n_classes)
            residuals = values[start:stop]
            residuals -= means[batch, design.cell_stratum[index[start:stop]]]
            scatters[batch, kind] += residuals.T @ residuals
    scatters *= stretch[:, None, :, None] * stretch[:, None, None, :]
    return sides
