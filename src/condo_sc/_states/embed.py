"""From matched cells to the map that integrates them: the affine map on components, given the states."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from .._checks.labels import check_labels
from .._design.design import build_design
from .._design.labels import Labels
from .._design.overlap import overlap_table
from .._fit.affine.fit import fit_affine
from .._fit.options import Options
from .._fit.study import Study
from .._maps.projection import Projection
from .._matrix.memory import InMemory
from .._stats.sample import thin_groups
from .._summary.summary import summarise
from .clusters import Cloud, whitener
from .components import Components
from .match import Matching

AFFINE = Options(transform_type="affine", model="mixture", covariance="shrinkage", keep_zeros=False, nonnegative=False)
_FITTED_CELLS = 2**17
# Halfway to round clusters: a direction in which cells of one kind differ widely, such as depth, counts for less.
_RIDGE = 1.0


class Embedding(NamedTuple):
    map: Projection
    """Its sources are all batches but the first."""
    points: np.ndarray
    overlap: pd.DataFrame


def linked_groups(members: list[np.ndarray], state: np.ndarray) -> np.ndarray:
    """(batches,) a code that two batches share if states tie them together, directly or through others."""
    has = csr_array(np.array([np.bincount(state[cells] + 1, minlength=state.max() + 2)[1:] > 0 for cells in members]))
    return connected_components(has @ has.T, directed=False)[1]


def embed(
    components: Components, matching: Matching, states: pd.Series, batches: Labels, n_comps: int, n_jobs: int | None
) -> Embedding:
    """`batches` are in the order of the components' members. Each linked group of them is mapped onto its first."""
    points, axes = components.points[:, :n_comps], components.projection
    clouds = [Cloud(points[cells], own, own) for cells, own in zip(matching.sample, matching.clusters, strict=True)]
    metric = whitener(clouds, _RIDGE)
    points, width = points @ metric, len(metric)
    matrix, shift = np.tile(np.eye(width), (len(batches.labels), 1, 1)), np.zeros((len(batches.labels), width))

    matched = [cells[matching.state[cells] >= 0] for cells in components.members]
    sample = thin_groups(matched, _FITTED_CELLS)
    groups, options = linked_groups(matched, matching.state), replace(AFFINE, n_jobs=n_jobs)
    tables = []
    for group in np.flatnonzero(np.bincount(groups) > 1):
        own = np.flatnonzero(groups == group)
        cells, labels = np.concatenate([sample[one] for one in own]), [batches.labels[one] for one in own]
        inside = Labels(batches.key, tuple(labels), batches.positions(labels)[cells])
        design = build_design(inside, states.iloc[cells].to_frame(), None, labels[0], options.layout, n_features=width)
        values, columns = InMemory(points[cells], n_jobs), np.arange(width)
        study = Study(design, summarise(values, design, columns), options, options, values, columns)
        if matching.labelled:
            check_labels(study.design, study.summaries)
        fitted = fit_affine(study)
        matrix[own[1:]], shift[own[1:]] = fitted.matrix, fitted.shift
        tables.append(overlap_table(design))
    mapping = Projection(axes.columns, axes.centre, axes.loadings[:, :n_comps] @ metric, matrix[1:], shift[1:])
    overlap = (
        pd.concat(tables, ignore_index=True)
        if tables
        else pd.DataFrame(columns=["batch", "level", "n_cells", "weight"])
    )
    return Embedding(mapping, mapping.move(points, np.maximum(batches.codes - 1, -1)), overlap)
