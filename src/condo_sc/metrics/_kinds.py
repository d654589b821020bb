"""Clusters of the uncorrected cells, and which of them differ by more than a batch effect can explain.

The mean of a batch's cells in a cluster is the cluster's centre, plus the batch's shift, plus the cluster's own
response to the batch. So a gap between two clusters is biology as far as the cells of one batch span it, or as far as
it exceeds a response. The embedding is asked only for the typical size of a response, so a few wrong matches do not
excuse themselves.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from .._states.clusters import cluster_cells, compact, find_metric
from .._states.components import Components
from .._states.markers import marker_odds
from .._stats.regress import means_by
from .._stats.sample import members
from ._scores import nearest_among

_FEWEST_CLUSTERS, _MOST_CLUSTERS, _CLUSTERS_PER_ROOT = 4, 60, 0.5
# Later axes hold more of the types' responses to a batch than of the types, and cut a type into its batches.
_FEWEST_AXES, _SHARE_OF_AXES = 10, 0.5
_ROUNDS = 2
# In units of the variance of like cells: the least prior variance of a shift, and that of a cluster's own response.
_LEAST_SHIFT, _RESPONSE = 1e-3, 0.1
# A cluster's shape is pulled towards that of all by this many cells.
_SHAPE_PRIOR = 5
# The squared gap between the halves of one population, over their variance: 7 if it is Gaussian, and 12 if it is even.
_CUT = 10
# Clusters that were cut from noise are narrower along their gaps than the noise of leading axes, which is about this.
_NOISE_OF_AXES = 2
# Types differ in how much they respond to a batch, so a squared response may be this many times the median one.
_TIMES_TYPICAL = 4
# Conditions differ along an axis if its mean square is this many times what their batches alone would give it.
_TIMES_BATCHES = 3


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
    most = components.n_telling(len(batch))
    width = min(max(int(_SHARE_OF_AXES * most), _FEWEST_AXES), most)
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
    response = _median_response(clusters, points, _matches(embedded, batch, condition))
    genes = np.linalg.inv(metric)[:, :width] @ components.projection.loadings[:, :width].T
    # The likelier their markers make it that two clusters are one type, the larger a response they are allowed.
    odds = np.exp(marker_odds(means_by(clusters.code, points), clusters.counts.T, genes))
    return clusters, _differ(clusters, points, shifts, _TIMES_TYPICAL * odds * response)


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


def _median_response(clusters: Clusters, points: np.ndarray, matches: np.ndarray) -> float:
    """The median squared gap, less sampling noise, between the parts of clusters that the embedding has matched."""
    if not matches.size:
        return 0.0
    means, sizes = means_by(clusters.piece, points), np.bincount(clusters.piece)
    one, other = clusters.piece[matches]
    squares = np.square(means[one] - means[other]).sum(axis=1) - points.shape[1] * (1 / sizes[one] + 1 / sizes[other])
    # Halfway between each cell and each cluster having the same say.
    weights = np.bincount(clusters.code)[clusters.code[matches[0]]] ** -0.5
    return max(float(np.quantile(squares, 0.5, weights=weights, method="inverted_cdf")), 0.0)


def _differ(clusters: Clusters, points: np.ndarray, shifts: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Whether the part of a gap that is no batch effect exceeds what cutting one population leaves."""
    sizes, centres = clusters.counts.sum(axis=1), means_by(clusters.code, points)
    residuals = points - centres[clusters.code]
    scatter = np.array([residuals[cells].T @ residuals[cells] for cells in members(clusters.code).values()])
    shapes = (scatter + _SHAPE_PRIOR * scatter.sum(axis=0) / len(points)) / (sizes + _SHAPE_PRIOR)[:, None, None]
    gaps = centres[:, None] - centres
    lengths = np.maximum(np.square(gaps).sum(axis=2), 1e-12)
    variance = (gaps @ shapes * gaps).sum(axis=2) / lengths
    # 0 if the batches hold two clusters in the same proportions, and 1 if no batch holds both.
    unlike = np.array([np.abs(clusters.shares - one).sum(axis=1) / 2 for one in clusters.shares])
    # Noise takes no account of batches, so the more unlike two clusters are, the less it was noise that parted them.
    variance = np.maximum((variance + variance.T) / 2, unlike + (1 - unlike) * _NOISE_OF_AXES)
    noise = np.trace(shapes, axis1=1, axis2=2) / sizes
    # More or less of the batches' own shift is a response, however large. A short shift has no clear direction.
    between = (clusters.shares @ shifts)[:, None] - clusters.shares @ shifts
    along = np.square((gaps * between).sum(axis=2)) / (lengths * (np.square(between).sum(axis=2) + 1))
    squares = (lengths - noise - noise[:, None]) * (1 - np.sqrt(unlike) * along)

    spanned = ((_nearest_parts(clusters, points, centres) - centres) * gaps).sum(axis=2) / lengths
    spanned = np.clip(np.maximum(spanned, spanned.T), 0, 1)
    # Its square gives the squared gap within batches. A response tilts which cells are nearest, so that gap is trusted
    # only as far as it is the whole one.
    within_batches = spanned**3 * squares
    beyond_response = squares - unlike * responses
    return np.maximum(within_batches, beyond_response) > _CUT * variance


def _nearest_parts(clusters: Clusters, points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(clusters, clusters, axes) the mean of the cells nearest to the first cluster, in the batches of the second.

    Those batches give as many cells as the smaller cluster has, in the second one's proportions. So the step from the
    second cluster to this mean holds no batch effect, and a few stray cells do not make it.
    """
    sizes, (cluster, batch) = clusters.counts.sum(axis=1), np.nonzero(clusters.counts)
    held, totals = clusters.counts[cluster, batch], clusters.counts.sum(axis=0)
    starts, means = (totals.cumsum() - totals)[batch], []
    for centre, size in zip(centres, sizes, strict=True):
        ordered = points[np.lexsort((np.square(points - centre).sum(axis=1), clusters.batch))]
        sums = np.vstack([np.zeros_like(centre), ordered.cumsum(axis=0)])
        taken = np.ceil(held * np.minimum(size / sizes[cluster], 1)).astype(int)
        means.append(means_by(cluster, (sums[starts + taken] - sums[starts]) / taken[:, None], held))
    return np.array(means)
