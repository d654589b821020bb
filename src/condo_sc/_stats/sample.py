"""Taking some cells of each group, at even steps or at random. Group -1 is always left out."""

import math
from collections.abc import Collection
from numbers import Integral

import numpy as np
import pandas as pd

from .._matrix.memory import order_by_group


def members(groups: np.ndarray) -> dict[int, np.ndarray]:
    """The ascending cells of each group that has any, in the order of the groups."""
    parts = np.split(order_by_group(groups), np.cumsum(np.bincount(groups + 1))[:-1])[1:]
    return {group: cells for group, cells in enumerate(parts) if len(cells)}


def thin(values: np.ndarray, most: int) -> np.ndarray:
    """At most so many rows, at even steps."""
    return values if len(values) <= most else values[(2 * np.arange(most) + 1) * len(values) // (2 * most)]


def every_nth(values: np.ndarray, most: int) -> np.ndarray:
    """At most so many rows, at the shortest whole step from the first. That may leave little over half as many."""
    return values[:: math.ceil(len(values) / most)]


def quota(groups: Collection[np.ndarray], total: int) -> int:
    """The most cells that any one group may give, so that together they give about `total`."""
    sizes = np.sort([len(cells) for cells in groups])
    shares = (total - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    return int(max(shares.max(), 2))


def thin_groups(groups: Collection[np.ndarray], total: int) -> list[np.ndarray]:
    """About `total` cells: all those of small groups, and equally many of each large one."""
    most = quota(groups, total)
    return [thin(cells, most) for cells in groups]


def spread_over_batches(batch: np.ndarray, n_cells: int) -> np.ndarray:
    """Never more than `n_cells` ascending cells, at even steps from each batch's first."""
    groups = list(members(batch).values())
    # Batches take turns, so what a small one cannot supply comes from the others.
    turns = np.arange(n_cells)[:, None] < [len(cells) for cells in groups]
    counts = np.bincount(np.nonzero(turns)[1][:n_cells])
    parts = [cells[np.arange(n) * len(cells) // n] for cells, n in zip(groups, counts, strict=False)]
    return np.sort(np.concatenate([np.empty(0, int), *parts]))


def ranks_within(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number the members of each group from zero, in a random order."""
    return pd.Series(rng.random(len(groups))).groupby(groups).rank(method="first").to_numpy(int) - 1


def subsample(groups: np.ndarray, max_cells: int | None, rng: np.random.Generator) -> np.ndarray:
    """At most `max_cells` ascending cells, at random. The largest groups are thinned first."""
    if max_cells is not None and (not isinstance(max_cells, Integral) or max_cells < 2):
        raise ValueError(f"max_cells must be a whole number of 2 or more, or None for all cells, not {max_cells!r}.")
    cells = np.flatnonzero(groups >= 0)
    order = np.argsort(ranks_within(groups[cells], rng), kind="stable")
    return np.sort(cells[order[:max_cells]])
