"""The moments of some of the cells, in a form that is cheap to send between workers and to merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from .memory import InMemory
from .moments import BYTES_PER_ENTRY, Moments


@dataclass(frozen=True)
class Tally:
    """A group's cells are carried along as they are until they take more room than its moments would.

    So a tally is never larger than the blocks that it stands for, even if each of their cells is in another group.
    """

    groups: np.ndarray
    """The group of each row of `moments`."""
    moments: Moments
    cells: Any
    cell_groups: np.ndarray


def tally(block: Any, groups: np.ndarray, columns: np.ndarray, last: bool) -> Tally:
    """Summarise a block, whose cells of group -1 are passed over. The `last` tally carries no cells along."""
    matrix = InMemory(block)
    values = matrix.values
    cell_bytes = (values.nbytes if matrix.format == "dense" else 2 * values.data.nbytes) / max(len(groups), 1)
    present, position, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    full = (present >= 0) & (last | (sizes * cell_bytes >= BYTES_PER_ENTRY * len(columns)))
    moments = matrix.moments(np.where(full, np.cumsum(full) - 1, -1)[position], int(full.sum()), columns)
    rest = np.flatnonzero((groups >= 0) & ~full[position])
    return Tally(present[full], moments, values[rest], groups[rest])


def merge(parts: Sequence[Tally], columns: np.ndarray, last: bool) -> Tally:
    """One tally for all. The parts stay as they are, since a cluster that loses a worker may use them again."""
    cells = [part.cells for part in parts]
    sparse = any(map(sp.issparse, cells))
    stacked = sp.vstack([sp.csr_array(part) for part in cells]) if sparse else np.concatenate(cells)
    rest = tally(stacked, np.concatenate([part.cell_groups for part in parts]), columns, last)
    groups = np.unique(np.concatenate([part.groups for part in (*parts, rest)]))
    moments = Moments.empty(len(groups), len(columns))
    for part in (*parts, rest):
        moments.absorb(part.moments, np.searchsorted(groups, part.groups))
    return Tally(groups, moments, rest.cells, rest.cell_groups)


def absorb_genes(table: Moments, part: Moments, groups: np.ndarray, genes: slice) -> None:
    """Merge into `table` the moments of a run of its genes."""
    table[:, genes].absorb(part, groups)
    table.note(*part.seen)


def columns_within(columns: np.ndarray, genes: slice) -> tuple[slice, np.ndarray]:
    """Which run of the ascending `columns` lies among a run of genes, and their positions there."""
    start, stop = np.searchsorted(columns, (genes.start or 0, np.inf if genes.stop is None else genes.stop))
    return slice(start, stop), columns[start:stop] - (genes.start or 0)
