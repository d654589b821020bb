"""The reference's axes, where its labels lie on them, and how a query with other genes reaches them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import orth

from .._maps.projection import Projection
from .._matrix import Matrix
from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form, Operation
from .._matrix.threads import serial_blas
from .._stats.pca import leading_axes
from .._stats.sample import members, thin_groups
from .._summary.summary import FEWEST_STORED
from .groups import Groups

_SAMPLED_CELLS = 10_000
# Keeps an axis of which the query has hardly any gene from being blown up.
_RIDGE = 0.01
_AXES_OF_LABELS = 50


@dataclass(frozen=True)
class _Filled(Operation):
    """Each source's projection in double precision, in which NaN counts as the centre. No source is as the first."""

    projections: Sequence[Projection]

    def result(self, given: Form) -> Form:
        return Form(self.projections[0].loadings.shape[1], np.dtype(np.float64), False)

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        if len(self.projections) == 1:
            return _fill(block, self.projections[0])
        values = block.values.tocsr() if block.form.sparse else block.values
        points = np.empty((block.shape[0], self.result(block.form).width))
        for source, rows in members(np.maximum(cells.source, 0)).items():
            points[rows] = _fill(InMemory(values[rows]), self.projections[source])
        return points


def _fill(block: InMemory, projection: Projection) -> np.ndarray:
    if np.isnan(block.values if block.format == "dense" else block.values.data).any():
        values = block.rows(np.arange(block.shape[0]), projection.columns)
        return np.nan_to_num(values - projection.centre) @ projection.loadings
    return projection.project(block)


def project(matrix: Matrix, *projections: Projection, sources: np.ndarray | None = None) -> np.ndarray:
    return matrix.collect(
        _Filled(projections), Assignment(np.full(matrix.shape[0], -1) if sources is None else sources)
    )


@dataclass(frozen=True)
class Axes:
    """Principal components of a reference. These arrays are stored."""

    columns: np.ndarray
    """(genes,) the positions, among the reference's genes, of those that the axes read."""
    centre: np.ndarray
    """(genes,)."""
    loadings: np.ndarray
    """(genes, axes), orthonormal."""
    carry: np.ndarray
    """(axes,) the share of a label's position that new cells repeat. The rest is noise to which the axis was fitted."""
    means: np.ndarray
    """(labels, axes)."""
    variances: np.ndarray
    """(labels, axes)."""
    covariance: np.ndarray
    """(axes, axes) within labels."""

    @classmethod
    def learn(cls, matrix: Matrix, labels: np.ndarray, genes: Groups, columns: np.ndarray, n_comps: int) -> "Axes":
        """`labels` are -1 for the cells to leave out."""
        cells, centre = sample(members(labels).values()), genes.centre[columns]
        values = matrix.rows(cells, columns)
        values -= centre
        loadings = _discreet_axes(values, labels[cells], genes.mean[:, columns] - centre, n_comps)
        squares = ((values @ loadings) ** 2).sum(axis=0)
        spare = min(len(cells) - 1, len(columns)) - len(squares)
        # What an axis would hold of noise alone: the mean of those that were not kept.
        noise = (np.einsum("ij,ij", values, values) - squares.sum()) / spare if spare > 0 else 0.0
        known = labels[labels >= 0]
        points = project(matrix, Projection.onto(columns, centre, loadings))[labels >= 0]
        means = pd.DataFrame(points).groupby(known).mean().to_numpy()
        points -= means[known]
        variances = pd.DataFrame(points**2).groupby(known).mean().to_numpy()
        covariance = points.T @ points / max(len(points) - len(means), 1)
        return cls(columns, centre, loadings, np.clip(1 - noise / squares, 0, 1), means, variances, covariance)

    def is_sound(self, n_labels: int, n_genes: int) -> bool:
        genes, axes = self.loadings.shape
        shapes = [(genes,), (genes,), (genes, axes), (axes,), (n_labels, axes), (n_labels, axes), (axes, axes)]
        arrays = vars(self).values()
        whole = [array.shape for array in arrays] == shapes and all(np.isfinite(array).all() for array in arrays)
        return whole and self.columns.dtype.kind == "i" and 0 <= self.columns.min() <= self.columns.max() < n_genes

    def share(self, places: np.ndarray) -> float:
        """How much of the axes a query can reach. `places` has its column for each gene of the reference, or -1."""
        return float(np.mean((self.loadings[places[self.columns] >= 0] ** 2).sum(axis=0)))

    def view(self, places: np.ndarray, genes: Groups) -> "View":
        """The axes for a query that may lack genes, whose cells are placed by least squares on those that it has."""
        kept = places[self.columns] >= 0
        columns, rows, n_axes = self.columns[kept], self.loadings[kept], len(self.carry)
        seen = rows.T @ rows
        loadings = rows @ np.linalg.inv((1 - _RIDGE) * seen + _RIDGE * np.eye(n_axes))
        means = (genes.mean[:, columns] - self.centre[kept]) @ loadings
        noise = loadings.T @ (loadings * genes.pooled[columns, None])
        # A new cell varies as the reference's did along what is real in the axes, and has its own noise for the rest.
        real = self.carry[:, None] * (rows.T @ loadings)
        whole = self.loadings.T @ (self.loadings * genes.pooled[self.columns, None])
        covariance = real.T @ self.covariance @ real
        trust = genes.seen.max(axis=1).sum() / (genes.seen.max(axis=1).sum() + n_axes)
        covariance = trust * covariance + (1 - trust) * np.diag(covariance.diagonal())
        covariance += np.diag(np.maximum(noise.diagonal() - (real.T @ whole @ real).diagonal(), 0))
        covariance += 1e-6 * (covariance.diagonal().mean() + self.means.var(axis=0).mean()) * np.eye(n_axes)
        projection = Projection.onto(places[columns], self.centre[kept], loadings)
        inside = np.c_[rows, components(genes.mean[:, columns] - self.centre[kept], _AXES_OF_LABELS)]
        # Of few genes, a third are left outside.
        inside = orth(inside[:, : max(2 * len(columns) // 3, 1)], 1e-4)
        origin, sizes = -self.centre[kept] @ loadings, genes.seen.max(axis=1)
        return View(projection, means * self.carry, covariance, origin, np.maximum(sizes, 1), columns, inside)


@dataclass(frozen=True)
class View:
    """The axes as one query sees them."""

    projection: Projection
    means: np.ndarray
    """(labels, axes) where new cells would fall if there were no batch effect."""
    covariance: np.ndarray
    """(axes, axes) of such cells within a label."""
    origin: np.ndarray
    """(axes,) where an empty cell falls."""
    sizes: np.ndarray
    """(labels,) numbers of cells."""
    genes: np.ndarray
    """The positions, among the reference's genes, of those that are read."""
    inside: np.ndarray
    """(genes, directions) orthonormal. They hold what a change of composition can do to a batch's mean."""

    def effect(self, mean: np.ndarray, noise: np.ndarray) -> float:
        """The size of a batch effect, in squared radii of a label, from a batch's `mean` and its sampling variance."""
        gap = mean - self.projection.centre
        gap -= self.inside @ (self.inside.T @ gap)
        excess = gap @ gap - noise @ (1 - np.square(self.inside).sum(axis=1))
        return float(max(excess, 0) / np.trace(self.covariance))


def _discreet_axes(values: np.ndarray, labels: np.ndarray, means: np.ndarray, n_comps: int) -> np.ndarray:
    """Principal axes on which no row has more leverage than it has on a mean of three.

    The axes of few samples span them, and an outlier gets an axis of its own. Then the axes are taken from the span of
    the labels' `means`, which are stored anyway, and of those axes within labels that many rows share.
    """
    axes = components(values, n_comps)
    if _leverages(values, axes).sum(axis=1).max() <= 1 / FEWEST_STORED:
        return axes
    residuals, shared, total = values - means[labels], [], np.zeros(len(values))
    within = components(residuals, n_comps)
    for axis, leverage in zip(within.T, _leverages(residuals, within).T, strict=True):
        if (total + leverage).max() <= 1 / FEWEST_STORED:
            shared.append(axis)
            total += leverage
    known = means[1:] - means[0]
    span = orth(np.vstack([known, *shared]).T if known.any() or shared else np.ones((values.shape[1], 1)), 1e-6)
    return span @ components(values @ span, n_comps)


def _leverages(values: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """(rows, axes) each row's share of the variance along each axis."""
    squares = (values @ axes) ** 2
    return squares / squares.sum(axis=0)


def sample(groups: Collection[np.ndarray]) -> np.ndarray:
    return np.sort(np.concatenate(thin_groups(groups, _SAMPLED_CELLS)))


def components(centred: np.ndarray, n_comps: int) -> np.ndarray:
    """(genes, axes) principal axes. NaN in `centred` becomes zero."""
    centred[np.isnan(centred)] = 0
    values = centred.astype(np.float32)
    with serial_blas():
        return leading_axes(values, n_comps, np.einsum("ij,ij->j", values, values, dtype=float)).astype(float)
