"""Labels, confidences and places for the cells of a query, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .._maps.projection import Projection
from .._matrix import Matrix
from .._matrix.threads import serial_blas
from .._stats.genes import variable_genes
from .._stats.regress import means_by
from .._stats.sample import members, thin
from .._summary.summary import Summary
from .._utils.messages import progress
from .axes import Axes, View, components, project, sample
from .clusters import Clusters
from .groups import Groups
from .measured import empty_cells
from .mixture import Mixture
from .strangers import chance_of_stranger

UNLABELLED, FOREIGN = -1, -2
"""In place of a label's number: a cell that has none, and one whose given label the reference lacks."""

_OWN_AXES, _CELLS_PER_BATCH = 30, 3000
_ENTRIES_PER_PASS = 2**24
_ROUNDS = 3


class Annotation(NamedTuple):
    labels: np.ndarray
    """(cells,) positions among the reference's labels; -1 for a cell with none."""
    confidence: np.ndarray
    points: np.ndarray
    """(cells, axes)."""


@dataclass(frozen=True)
class Query:
    matrix: Matrix
    batch: np.ndarray
    """(cells,) -1 for a cell with none."""
    given: np.ndarray
    """(cells,) the labels that the user gave."""
    places: np.ndarray
    """For each gene of the reference, its column in the matrix or -1."""
    by_batch: Groups
    """Of the genes that both have, in the reference's order."""
    measured: np.ndarray
    """(batches, genes) which of those genes each batch has measured."""

    def places_of(self, batch: int) -> np.ndarray:
        places = self.places.copy()
        places[places >= 0] = np.where(self.measured[batch], self.columns, -1)
        return places

    @property
    def columns(self) -> np.ndarray:
        return self.places[self.places >= 0]


def annotate(query: Query, axes: Axes, reference: Groups) -> Annotation:
    shared = np.flatnonzero(query.places >= 0)
    numbers: dict[bytes, int] = {}
    panel = np.array([numbers.setdefault(genes.tobytes(), len(numbers)) for genes in query.measured])
    views = [axes.view(query.places_of(batch), reference) for batch in np.unique(panel, return_index=True)[1]]
    points = project(query.matrix, *(view.projection for view in views), sources=panel[query.batch])
    taught = members(np.where(empty_cells(query.matrix, query.columns), -1, query.batch))
    # Samples are taken at even steps along the first axis, so that the order of the cells does not matter.
    ordered = [cells[np.argsort(points[cells, 0], kind="stable")] for cells in taught.values()]
    reference = reference.take(shared)
    labels, confidence = np.maximum(query.given, -1), (query.given >= 0).astype(np.float32)
    with serial_blas():
        batches = progress(_batches(query, ordered, len(axes.means)), len(ordered), "Mapping")
        for cells, chosen, clusters, genes in batches:
            own, given, batch = points[cells], query.given[cells], query.batch[cells[0]]
            view = views[panel[batch]]
            effect = _effect(query.by_batch, batch, reference, np.searchsorted(shared, view.genes), view)
            if clusters is None or genes is None:
                if not len(known := chosen[given[chosen] >= 0]):
                    continue
                model = Mixture.fit(own[known], given[known], view, effect)
            else:
                measured = np.flatnonzero(query.measured[batch])
                fit = partial(Mixture.fit, view=view, effect=effect)
                judge = partial(chance_of_stranger, clusters, genes[:, measured], reference.take(measured))
                model, strange = _fit(own[chosen], given[chosen], clusters.of_cells[chosen], fit, judge)
                free = given == UNLABELLED
                likeliest, chance = model.labels(own[free])
                strange = strange[clusters.of_cells[free]]
                labels[cells[free]] = np.where(strange > 0.5, -1, likeliest)
                confidence[cells[free]] = chance * (1 - strange)
            points[cells] = model.place(own, labels[cells], axes)
    return Annotation(labels, confidence, points.astype(np.float32))


def _effect(by_batch: Groups, batch: int, reference: Groups, genes: np.ndarray, view: View) -> float:
    noise = by_batch.variance[batch] / np.maximum(by_batch.seen[batch], 1) + reference.pooled / view.sizes.sum()
    return view.effect(by_batch.mean[batch, genes], noise[genes])


def _fit(
    points: np.ndarray,
    given: np.ndarray,
    clusters: np.ndarray,
    fit: Callable[[np.ndarray, np.ndarray], Mixture],
    judge: Callable[[Mixture, np.ndarray, np.ndarray], np.ndarray],
) -> tuple[Mixture, np.ndarray]:
    """The batch's model, refitted without strangers, and each cluster's chance of being one."""
    strange = np.zeros(clusters.max() + 1)
    for _ in range(_ROUNDS):
        trusted = strange <= 0.5
        used = (given >= 0) | (trusted[clusters] & (given == UNLABELLED))
        model = fit(points[used], given[used])
        strange = judge(model, means_by(clusters, model.chances(points)), 1 - strange)
        if np.array_equal(trusted, strange <= 0.5) or (strange > 0.5).all():
            break
    return model, strange


def _batches(
    query: Query, batches: list[np.ndarray], n_labels: int
) -> Iterator[tuple[np.ndarray, np.ndarray, Clusters | None, np.ndarray | None]]:
    """Each batch's cells, those of them to learn from and, if some need a label, their clusters and mean genes."""
    own = _own_points(query, sample(batches)) if (query.given == UNLABELLED).any() else np.empty((0, 0))
    waiting, groups, n_groups = [], np.full(len(query.batch), -1), 0
    for cells in batches:
        # Cells with a label are sampled apart, so that a few among many are not missed.
        chosen = np.concatenate([thin(part, _CELLS_PER_BATCH) for part in members(query.given[cells] >= 0).values()])
        if (query.given[cells] == UNLABELLED).any():
            clusters = Clusters.cut(own[cells], chosen, n_labels)
            groups[cells] = n_groups + clusters.of_cells
            waiting.append((cells, chosen, clusters, n_groups))
            n_groups += len(clusters.sizes)
        else:
            yield cells, chosen, None, None
        if waiting and (cells is batches[-1] or n_groups * len(query.columns) > _ENTRIES_PER_PASS):
            ascending = np.sort(query.columns)
            moments = query.matrix.moments(groups, int(n_groups), ascending)
            for part, chosen, clusters, first in waiting:
                summary = Summary.whole(clusters.sizes, moments[first : first + len(clusters.sizes)])
                yield part, chosen, clusters, Groups.of(summary).mean[:, np.searchsorted(ascending, query.columns)]
            waiting, groups, n_groups = [], np.full(len(query.batch), -1), 0


def _own_points(query: Query, cells: np.ndarray) -> np.ndarray:
    """(cells, axes) on the components of the variation within the query's batches."""
    genes = variable_genes(query.by_batch.centre, query.by_batch.pooled)
    if not len(genes):
        return np.empty((len(query.batch), 0))
    columns = query.columns[genes]
    values = query.matrix.rows(cells, columns)
    values -= query.by_batch.mean[:, genes][query.batch[cells]]
    return project(query.matrix, Projection.onto(columns, query.by_batch.centre[genes], components(values, _OWN_AXES)))
