"""Clusters of the uncorrected cells, and which of them differ by more than a batch effect can explain.

The mean of a batch's cells in a cluster is the cluster's centre, plus the batch's shift, plus the cluster's own
response to the batch. The embedding is asked only for the typical size of that response, so a few wrong matches do not
excuse themselves.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from .._states.clusters import cluster_cells, compact, find_metric
from .._states.components import Components
from .._states.markers import marker_cosines
from .._stats.regress import means_by
from .._stats.sample import members
from ._scores import nearest_among

_FEWEST_CLUSTERS, _MOST_CLUSTERS, _CLUSTERS_PER_ROOT = 4, 60, 0.5
_ROUNDS = 2
# In units of the variance of like cells: the least prior variance of a shift, and that of a cluster's own response.
_LEAST_SHIFT, _RESPONSE = 1e-3, 0.1
# A cluster's shape is pulled towards that of all by this many cells.
_SHAPE_PRIOR = 5
# The squared gap between the halves of one population, over their variance: 7 if it is Gaussian, and 12 if it is even.
_CUT = 12
# Clusters that were cut from noise are narrow along their gaps by choice, and narrower than the noise of leading axes.
_LEAST_VARIANCE = 1.5
# Types differ in how much they respond to a batch, so a squared response may be this many times the median one.
_TIMES_TYPICAL = 2
# Conditions differ along an axis if its mean square is this many times what their batches alone would give it.
_TIMES_BATCHES = 3
# From this cosine of their markers two clusters are likely one type, and its response may be larger by this factor.
_SAME_MARKERS, _TIMES_IF_ALIKE = 0.75, 5


@dataclass(frozen=True)
class Clusters:
    code: np.ndarray
    """(cells,)."""
    batch: np.ndarray
    condition: np.ndarray
    shift_variance: np.ndarray
    """(batches,) the prior of each one's shift."""

    @cached_property
    def counts(self) -> np.ndarray:
        """(clusters, batches)."""
        return csr_array((np.ones(len(self.code), int), (self.code, self.batch))).toarray()

    @cached_property
    def shares(self) -> np.ndarray:
        """(clusters, batches) of each cluster's cells."""
        return self.counts / self.counts.sum(axis=1, keepdims=True)

    @cached_property
    def piece(self) -> np.ndarray:
        """(cells,) a number for each batch's part of each cluster, in the order of `counts`."""
        return compact(self.code * len(self.shift_variance) + self.batch)

    def shifts(self, values: np.ndarray) -> np.ndarray:
        """(batches, columns) what each batch adds to cells of the same cluster and condition."""
        like = compact(self.code * (self.condition.max() + 1) + self.condition)
        keys = like * len(self.shift_variance) + self.batch
        _, first, group, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        like, batch, weight = like[first], self.batch[first], 1 / (1 / sizes + _RESPONSE)
        means, table = means_by(group, values), csr_array((weight, (like, batch))).toarray()
        sums = csr_array((weight, (batch, np.arange(len(batch))))) @ (means - means_by(like, means, weight)[like])
        precision = np.diag(table.sum(axis=0) + 1 / self.shift_variance) - table.T / table.sum(axis=1) @ table
        return np.linalg.solve(precision, sums)


def find_kinds(
    components: Components, batch: np.ndarray, condition: np.ndarray, embedded: np.ndarray
) -> tuple[Clusters, np.ndarray]:
    """The clusters from the largest down, and (clusters, clusters) whether two are of different kinds."""
    width = components.n_telling(len(batch))
    n_clusters = int(np.clip(_CLUSTERS_PER_ROOT * np.sqrt(len(batch)), _FEWEST_CLUSTERS, _MOST_CLUSTERS))
    points = components.points.astype(float)
    points = np.c_[points[:, :width], _between_conditions(points[:, width:], batch, condition)]
    metric, radius = find_metric(points, batch, n_clusters)
    points = points @ metric
    variance = np.maximum(np.diag(components.products) / radius, _LEAST_SHIFT)
    shifts = np.zeros((len(variance), points.shape[1]))
    for _ in range(_ROUNDS):
        shifts = Clusters(cluster_cells(points - shifts[batch], n_clusters), batch, condition, variance).shifts(points)
    points -= shifts[batch]
    code = cluster_cells(points, n_clusters)
    clusters = Clusters(np.argsort(np.argsort(-np.bincount(code), kind="stable"))[code], batch, condition, variance)
    responses = _responses(clusters, points, _matches(embedded, batch, condition), components.products / radius)
    genes = np.linalg.inv(metric)[:, :width] @ components.projection.loadings[:, :width].T
    marked_alike = marker_cosines(means_by(clusters.code, points), clusters.counts.T, genes) > _SAME_MARKERS
    return clusters, _differ(clusters, points, shifts, responses * np.where(marked_alike, _TIMES_IF_ALIKE, 1))


def _between_conditions(points: np.ndarray, batch: np.ndarray, condition: np.ndarray) -> np.ndarray:
    """(cells, axes) where conditions differ by more than their batches do. No axis within batches need show that."""
    part = compact(batch * (condition.max() + 1) + condition)
    means, level = means_by(part, points), compact(condition[np.unique(part, return_index=True)[1]])
    if not points.size or not 0 < level.max() < len(means) - 1:
        return points[:, :0]
    fitted = means_by(level, means)[level]
    _, sizes, axes = np.linalg.svd(fitted - means.mean(axis=0), full_matrices=False)
    noise = np.square(means - fitted).sum() / (len(means) - level.max() - 1)
    return points @ axes[sizes**2 > _TIMES_BATCHES * noise].T


def _matches(embedded: np.ndarray, batch: np.ndarray, condition: np.ndarray) -> np.ndarray:
    """(2, pairs) each cell with its nearest ones in the other batches of its condition."""
    pairs = [np.empty((2, 0), int)]
    for own in members(compact(batch * (condition.max() + 1) + condition)).values():
        if len(others := np.flatnonzero((batch != batch[own[0]]) & (condition == condition[own[0]]))):
            near = others[nearest_among(embedded[others], embedded[own])]
            pairs.append(np.array([np.repeat(own, near.shape[1]), near.ravel()]))
    return np.hstack(pairs)


def _responses(clusters: Clusters, points: np.ndarray, matches: np.ndarray, products: np.ndarray) -> np.ndarray:
    """(clusters, clusters) the typical squared gap of like cells in the batches that hold more of one or the other.

    Most matches join the batches that are most alike, such as plates. Between protocols the gap is larger, by about the
    root of how much further those lie apart outside the axes. Across conditions that distance holds biology too.
    """
    if not matches.size:
        return np.zeros((len(clusters.counts),) * 2)
    apart = np.maximum(np.diag(products)[:, None] + np.diag(products) - 2 * products, _LEAST_SHIFT)
    apart /= np.median(apart[*clusters.batch[matches]])
    held = csr_array((np.ones(len(points)), (clusters.batch, clusters.condition)))
    apart[(held @ held.T).toarray() == 0] = 1
    ratios = []
    for one in clusters.shares:
        more, less = np.maximum(one - clusters.shares, 0), np.maximum(clusters.shares - one, 0)
        ratios.append((more @ apart * less).sum(axis=1) / (np.square(more.sum(axis=1)) + 1e-12))
    return _median_response(clusters, points, matches) * np.sqrt(np.maximum(ratios, 1))


def _median_response(clusters: Clusters, points: np.ndarray, matches: np.ndarray) -> float:
    """The median squared gap, less sampling noise, between the parts of clusters that the embedding has matched."""
    means, sizes = means_by(clusters.piece, points), np.bincount(clusters.piece)
    one, other = clusters.piece[matches]
    squares = np.square(means[one] - means[other]).sum(axis=1) - points.shape[1] * (1 / sizes[one] + 1 / sizes[other])
    # Halfway between each cell and each cluster having the same say.
    weights = np.bincount(clusters.code)[clusters.code[matches[0]]] ** -0.5
    return max(float(np.quantile(squares, 0.5, weights=weights, method="inverted_cdf")), 0.0)


def _differ(clusters: Clusters, points: np.ndarray, shifts: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Whether a gap exceeds what cutting one population leaves, plus what unlike batches add to it."""
    sizes, centres = clusters.counts.sum(axis=1), means_by(clusters.code, points)
    residuals = points - centres[clusters.code]
    scatter = np.array([residuals[cells].T @ residuals[cells] for cells in members(clusters.code).values()])
    shapes = (scatter + _SHAPE_PRIOR * scatter.sum(axis=0) / len(points)) / (sizes + _SHAPE_PRIOR)[:, None, None]
    gaps = centres[:, None] - centres
    lengths = np.maximum(np.square(gaps).sum(axis=2), 1e-12)
    variance = (gaps @ shapes * gaps).sum(axis=2) / lengths
    variance = np.maximum((variance + variance.T) / 2, _LEAST_VARIANCE)
    noise = np.trace(shapes, axis1=1, axis2=2) / sizes

    shares = clusters.shares
    # 0 if the batches hold two clusters in the same proportions, and 1 if no batch holds both.
    unlike = np.array([np.abs(shares - one).sum(axis=1) / 2 for one in shares])
    # More or less of the batches' own shift is a response too, however large. A short shift has no clear direction.
    between = (shares @ shifts)[:, None] - shares @ shifts
    along = np.square((gaps * between).sum(axis=2)) / (lengths * (np.square(between).sum(axis=2) + 1))
    own = (lengths - noise - noise[:, None]) * (1 - np.sqrt(unlike) * along)
    return own > _CUT * variance + _TIMES_TYPICAL * unlike * responses
