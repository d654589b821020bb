"""Strata: the distinct confounder values, or fine bins of them, at which batches are compared."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from .._stats.regress import indicators
from .._stats.sample import ranks_within
from .kernels import gram_matrix
from .layout import Layout

# Bins are as fine as this many (batch, stratum) groups allow, but no coarser than the minimum along an axis.
_GROUP_BUDGET = 512
_FEWEST_BINS = 6
# Up to this many groups, values are not binned at all.
_EXACT_GROUPS = 1024
# Where bins fail, each cell is its own stratum and the fit reads a sample of this size.
_SAMPLED_CELLS = 4096
_SAMPLED_PER_BATCH = 64


@dataclass(frozen=True)
class Strata:
    values: pd.DataFrame
    """(strata, confounders) the categories of each stratum, and the mean of each continuous confounder."""
    continuous: tuple[str, ...]
    codes: np.ndarray
    """(strata, categorical confounders)."""
    level: np.ndarray
    """(strata,) the combination of categories, numbered from zero."""
    position: np.ndarray
    """(strata, continuous confounders that vary), standardised."""
    gram: np.ndarray | None = None
    """(strata, strata) the user's kernel."""

    def __len__(self) -> int:
        return len(self.level)

    def effects(self, additive: bool) -> np.ndarray:
        """(strata, effects) indicators of each category, or of each combination of categories."""
        columns = self.codes.T if additive and self.codes.size else [self.level]
        return np.hstack([indicators(column) for column in columns])


def is_continuous(column: pd.Series) -> bool:
    return is_numeric_dtype(column.dtype) and not is_bool_dtype(column.dtype)


def combine(columns: list[np.ndarray], n_rows: int) -> np.ndarray:
    """Number the distinct rows of some columns of codes, in sorted order."""
    combined = np.zeros(n_rows, np.int64)
    for column in columns:
        combined = pd.factorize(combined * (column.max() + 1) + column, sort=True)[0]
    return combined


def stratify(confounders: pd.DataFrame, batch: np.ndarray, layout: Layout) -> tuple[Strata, np.ndarray]:
    """Find the strata of cells that have every confounder, and each cell's stratum (-1 if it was not sampled)."""
    n_cells = len(confounders)
    continuous = [name for name in confounders if is_continuous(confounders[name])]
    codes = [_category_codes(confounders[name]) for name in confounders if name not in continuous]
    numbers = confounders[continuous].to_numpy(float)
    for name, column in zip(continuous, numbers.T, strict=True):
        if np.isinf(column).any():
            raise ValueError(f"Confounder {name!r} has infinite values. Set them to NaN to leave those cells out.")
    varying = numbers[:, np.ptp(numbers, axis=0) > 0]
    position = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    level = combine(codes, n_cells)
    stratum = combine([level, *_bins(position, level, batch, layout.needs.smooths)], n_cells)

    chosen = np.arange(n_cells)
    smoothed = layout.kernel is not None or (position.shape[1] > 2 and layout.needs.smooths)
    if smoothed and stratum.max() >= _SAMPLED_CELLS:
        most = max(_SAMPLED_CELLS // len(np.unique(batch)), _SAMPLED_PER_BATCH)
        chosen = np.flatnonzero(ranks_within(batch, np.random.default_rng(layout.rng)) < most)
    kept, first, inverse, sizes = np.unique(stratum[chosen], return_index=True, return_inverse=True, return_counts=True)
    first = chosen[first]

    def means(columns: np.ndarray) -> np.ndarray:
        result = columns[first]
        for mean, column in zip(result.T, columns.T, strict=True):
            mean += np.bincount(inverse, column[chosen] - mean[inverse]) / sizes
        return result

    values = confounders.iloc[first].reset_index(drop=True)
    values[continuous] = means(numbers)
    strata = Strata(
        values=values,
        continuous=tuple(continuous),
        codes=np.array([column[first] for column in codes], np.int64).reshape(len(codes), len(kept)).T,
        level=np.unique(level[first], return_inverse=True)[1],
        position=means(position),
    )
    if layout.kernel is not None:
        strata = replace(strata, gram=gram_matrix(layout.kernel, values))
    cell_stratum = np.full(n_cells, -1)
    cell_stratum[chosen] = inverse
    return strata, cell_stratum


def _category_codes(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "mM":
        raise TypeError(
            f"Confounder {column.name!r} holds dates or durations. Convert it to a number of days, or to categories."
        )
    try:
        return pd.factorize(column, sort=True)[0]
    except TypeError:  # Objects that have no order or no hash, such as sets and arrays.
        return pd.factorize(column.map(lambda value: repr(np.asarray(value).tolist())), sort=True)[0]


def _bins(position: np.ndarray, level: np.ndarray, batch: np.ndarray, smooths: bool) -> list[np.ndarray]:
    """Columns of codes that split the cells along the continuous confounders."""
    n_cells, n_axes = position.shape
    if not n_axes:
        return []
    exact = [pd.factorize(axis, sort=True)[0] for axis in position.T]
    pairs = np.bincount(combine([batch, level], n_cells))
    room = _GROUP_BUDGET / len(pairs)
    if not smooths:
        room = max(min(room, np.exp(np.log(pairs).mean() / 2)), 2)
        if combine(exact, n_cells).max() < room:
            return exact
        return _quantile_bins(position, batch, round(room)) if n_axes == 1 else [_clusters(position, round(room))]
    n_bins = int(room ** (1 / n_axes))
    if combine([batch, level, *exact], n_cells).max() < _EXACT_GROUPS or (n_axes > 2 and n_bins < _FEWEST_BINS):
        return exact
    return _quantile_bins(position, batch, max(n_bins, _FEWEST_BINS))


def _quantile_bins(position: np.ndarray, batch: np.ndarray, n_bins: int) -> list[np.ndarray]:
    bins: list[np.ndarray] = []
    for axis in position.T:
        edges = np.unique(axis)
        if len(edges) > n_bins:
            # No bin spans a gap between the batches' ranges, or it would pass for an overlap.
            ranges = pd.Series(axis).groupby(batch).agg(["min", "max"]).sort_values("min")
            after_gap = ranges["min"][ranges["min"] > ranges["max"].cummax().shift()]
            edges = np.union1d(np.quantile(axis, np.arange(1, n_bins) / n_bins, method="lower"), after_gap)
        bins.append(np.digitize(axis, edges))
    return bins


def _clusters(position: np.ndarray, n_clusters: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    distinct = np.unique(position, axis=0)
    sample = distinct[:: len(distinct) // _SAMPLED_CELLS + 1]
    return KMeans(n_clusters, n_init=1, random_state=0).fit(sample).predict(position).astype(np.int64)
