"""Scores of a dense matrix whose cells have a batch and a level. Batch 0 is the target."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from .._matrix.threads import spans

N_NEIGHBORS = 10
N_COMPONENTS = 15
_PCA_GENES = 2000
_ROWS_AT_ONCE = 32


def members(groups: np.ndarray) -> dict[int, np.ndarray]:
    """The positions of each group's cells."""
    return pd.Series(groups).groupby(groups).indices


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's count, mean and sum of squared deviations, without its NaN."""
    seen = ~np.isnan(values)
    count = seen.sum(axis=0)
    mean = values.sum(axis=0, where=seen) / np.maximum(count, 1)
    squares = np.zeros(len(mean))
    for rows in spans(len(values), _ROWS_AT_ONCE):
        deviations = np.where(seen[rows], values[rows] - mean, 0)
        squares += np.einsum("ij,ij->j", deviations, deviations)
    return count, mean, squares


def principal_components(values: np.ndarray, n_components: int) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates from the most variable columns, with NaN at its column's mean, and each axis's share of variance."""
    _, mean, squares = _moments(values)
    points, shares = np.zeros((len(values), n_components)), np.zeros(n_components)
    if squares.any():
        columns = np.argsort(-squares, kind="stable")[:_PCA_GENES]
        centred = np.nan_to_num(values[:, columns] - mean[columns])
        n = min(n_components, *centred.shape)
        pca = PCA(n, random_state=0)
        points[:, :n], shares[:n] = pca.fit_transform(centred), pca.explained_variance_ratio_
    return points, shares


def squared_gaps(values: np.ndarray, batch: np.ndarray, level: np.ndarray) -> pd.DataFrame:
    """For each batch and level, the mean over genes of the squared distance to the level's reference batch.

    Sampling noise is subtracted, so an entry may be negative. The unit is the variance of the target's cells.
    """
    count, _, squares = _moments(values[batch == 0])
    unit = squares.sum() / max(np.maximum(count - 1, 0).sum(), 1) or 1.0
    groups = {
        name: {b: cells[own] for b, own in members(batch[cells]).items()} for name, cells in members(level).items()
    }
    # A group of one cell has no variance of its own, and takes that of the other groups.
    dof, total = np.zeros((2, values.shape[1]))
    for cells in (cells for by_batch in groups.values() for cells in by_batch.values() if len(cells) > 1):
        count, _, squares = _moments(values[cells])
        dof, total = dof + np.maximum(count - 1, 0), total + squares
    pooled = total / np.maximum(dof, 1)

    def mean_and_noise(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count, mean, squares = _moments(values[cells])
        variance = np.where(count > 1, squares / np.maximum(count - 1, 1), pooled)
        return np.where(count > 0, mean, np.nan), variance / np.maximum(count, 1)

    rows = []
    for name, by_batch in groups.items():
        reference = 0 if 0 in by_batch else max(by_batch, key=lambda b: len(by_batch[b]))
        others = by_batch.pop(reference)
        centre, doubt = mean_and_noise(others)
        for b, cells in by_batch.items():
            mean, noise = mean_and_noise(cells)
            squares = (mean - centre) ** 2 - noise - doubt
            if not np.isnan(squares).all():
                weight = 1 / (1 / len(cells) + 1 / len(others))
                rows.append((b, name, weight, np.nanmean(squares) / unit))
    return pd.DataFrame(rows, columns=["batch", "level", "weight", "square"])


def _nearest(points: np.ndarray) -> np.ndarray:
    """(cells, neighbours) positions, nearest first."""
    return NearestNeighbors(n_neighbors=min(N_NEIGHBORS, len(points) - 1)).fit(points).kneighbors(return_distance=False)


def _peers(groups: np.ndarray) -> np.ndarray:
    """How many other cells each cell's group has."""
    return np.bincount(groups)[groups] - 1


def _alike(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The share of neighbours from a cell's own group. No more are counted than the group could supply."""
    near, peers = _nearest(points), _peers(groups)
    counted = np.arange(near.shape[1]) < peers[:, None]
    return ((groups[near] == groups[:, None]) & counted).sum(axis=1)[peers > 0] / counted.sum(axis=1)[peers > 0]


def mixing(points: np.ndarray, batch: np.ndarray, level: np.ndarray) -> float:
    """Within each level, the neighbours from other batches over the number that chance would give."""
    found = expected = 0.0
    for cells in members(level).values():
        if len(cells) > 2:
            peers = _peers(batch[cells])
            found += (1 - _alike(points[cells], batch[cells])).sum()
            expected += (1 - peers[peers > 0] / (len(cells) - 1)).sum()
    return found / expected if expected else np.nan


def purity(points: np.ndarray, level: np.ndarray) -> float:
    """The share of neighbours that are of a cell's own level."""
    return float(_alike(points, level).mean()) if 1 < len(np.unique(level)) < len(level) else np.nan


def neighbors_kept(before: np.ndarray, after: np.ndarray, batch: np.ndarray) -> float:
    """The share of a source cell's neighbours within its own batch that it still has afterwards."""
    shares = []
    for name, cells in members(batch).items():
        if name and len(cells) > 2:
            early, late = (_nearest(points[cells])[:, : len(cells) // 3] for points in (before, after))
            shares.append((early[:, :, None] == late[:, None]).any(axis=2).mean(axis=1))
    return float(np.concatenate(shares).mean()) if shares else np.nan
