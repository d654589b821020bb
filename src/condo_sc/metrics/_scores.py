"""Scores from the neighbours of cells that have a batch and a level. Batch 0 is the target."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_samples
from sklearn.neighbors import NearestNeighbors

from .._stats.sample import members
from ._sample import Sample

N_NEIGHBORS = 10
N_COMPONENTS = 15
_PCA_GENES = 2000
_FEW_CELLS = 200
_PERPLEXITY = 30
_SILHOUETTE_CELLS = 4000


def principal_components(sample: Sample, n_components: int) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates from the most variable columns, with NaN at its column's mean, and each axis's share of variance."""
    _, mean, squares = sample.spread()
    points, shares = np.zeros((len(sample), n_components)), np.zeros(n_components)
    if squares.any():
        columns = np.argsort(-squares, kind="stable")[:_PCA_GENES]
        centred = sample.dense(columns)
        centred -= mean[columns]
        n = min(n_components, *centred.shape)
        pca = PCA(n, copy=False, random_state=0)
        points[:, :n], shares[:n] = pca.fit_transform(np.nan_to_num(centred, copy=False)), pca.explained_variance_ratio_
    return points, shares


def coordinates(sample: Sample) -> np.ndarray:
    """Where to look for neighbours."""
    return principal_components(sample, sample.width if sample.embedding else N_COMPONENTS)[0]


def nearest(points: np.ndarray) -> np.ndarray:
    """(cells, neighbours) positions, nearest first."""
    k = min(N_NEIGHBORS, len(points) - 1)
    if len(points) > _FEW_CELLS:
        return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(points).kneighbors(return_distance=False)
    # With many small groups, scikit-learn's checks would take longer than the search.
    distances = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1, kind="stable")[:, :k]


def nearest_among(points: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """(asked, neighbours) positions in `points`, nearest first."""
    search = NearestNeighbors(n_neighbors=min(N_NEIGHBORS, len(points)), algorithm="brute")
    return search.fit(points).kneighbors(asked, return_distance=False)


def _peers(groups: np.ndarray) -> np.ndarray:
    """How many other cells each cell's group has."""
    return np.bincount(groups)[groups] - 1


def _alike(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The share of neighbours from a cell's own group. No more are counted than the group could supply."""
    near, peers = nearest(points), _peers(groups)
    counted = np.arange(near.shape[1]) < peers[:, None]
    return ((groups[near] == groups[:, None]) & counted).sum(axis=1)[peers > 0] / counted.sum(axis=1)[peers > 0]


def strangers(points: np.ndarray, batch: np.ndarray, level: np.ndarray) -> pd.DataFrame:
    """For each level, the neighbours from other batches that are `found`, and those `expected` by chance."""
    rows = {}
    for name, cells in members(level).items():
        if len(cells) > 2:
            peers = _peers(batch[cells])
            found = (1 - _alike(points[cells], batch[cells])).sum()
            rows[name] = found, (1 - peers[peers > 0] / (len(cells) - 1)).sum()
    table = pd.DataFrame(list(rows.values()), list(rows), ["found", "expected"], dtype=float)
    return table[table["expected"] > 0]


def purity(points: np.ndarray, level: np.ndarray) -> pd.Series:
    """The share of neighbours that are of a cell's own level, for each cell that has a peer, indexed by level."""
    if not 1 < len(np.unique(level)) < len(level):
        return pd.Series(dtype=float)
    return pd.Series(_alike(points, level), level[_peers(level) > 0])


def ilisi(points: np.ndarray, batch: np.ndarray) -> float:
    """The median effective number of batches around a cell (Korsunsky et al. 2019), scaled from 0 to 1."""
    n_batches, k = len(np.unique(batch)), min(3 * _PERPLEXITY, len(points) - 1)
    if n_batches < 2 or k < 6:
        return np.nan
    distances, near = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(points).kneighbors()
    distances = distances - distances[:, :1]
    distances /= np.maximum(distances[:, -1:], 1e-300)
    # Bisect for each cell's rate of decay, in logarithms, until its weights have the perplexity.
    log_rate = np.zeros((len(points), 1))
    for step in 8 * 0.5 ** np.arange(20):
        weights = np.exp(-np.exp(log_rate) * distances)
        total = weights.sum(axis=1, keepdims=True)
        entropy = np.log(total) + np.exp(log_rate) * (weights * distances).sum(axis=1, keepdims=True) / total
        log_rate += np.where(entropy > np.log(k / 3), step, -step)
    rows = np.repeat(np.arange(len(points)), k)
    shares = csr_array(((weights / total).ravel(), (rows, batch[near].ravel())))
    return float((np.median(1 / shares.power(2).sum(axis=1)) - 1) / (n_batches - 1))


def label_silhouette(points: np.ndarray, level: np.ndarray) -> float:
    """The mean silhouette width of the levels, scaled from 0 to 1 (Luecken et al. 2022)."""
    return float((_silhouettes(points, level).mean() + 1) / 2)


def batch_silhouette(points: np.ndarray, batch: np.ndarray, level: np.ndarray) -> float:
    """One less the absolute silhouette width of the batches, averaged within each level and then over levels."""
    means = [1 - np.abs(_silhouettes(points[own], batch[own])).mean() for own in members(level).values()]
    return float(pd.Series(means).mean())


def _silhouettes(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    # The work grows with the square of the cells.
    cells = np.random.default_rng(0).permutation(len(points))[:_SILHOUETTE_CELLS]
    if not 1 < len(np.unique(groups[cells])) < len(cells):
        return np.array([np.nan])
    with config_context(working_memory=32):
        return silhouette_samples(points[cells], groups[cells])


def neighbors_kept(before: np.ndarray, after: np.ndarray, batch: np.ndarray) -> float:
    """The share of a source cell's neighbours within its own batch that it still has afterwards."""
    shares = []
    for name, cells in members(batch).items():
        if name and len(cells) > 2 and before is after:
            shares.append(np.ones(len(cells)))
        elif name and len(cells) > 2:
            shares.append(same_neighbors(before[cells], after[cells]))
    return float(np.concatenate(shares).mean()) if shares else np.nan


def same_neighbors(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The share of its neighbours that each of three or more cells keeps. No more than a third are neighbours."""
    early, late = (nearest(points)[:, : len(points) // 3] for points in (before, after))
    return (early[:, :, None] == late[:, None]).any(axis=2).mean(axis=1)
