"""The regression that tells nuisances from biology: its groups of cells, and its columns. It reads no values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._design.design import Design
from ..._design.strata import combine
from ..._maps.nuisance import Nuisance
from ..._matrix.operation import Assignment
from ..._stats.regress import basis_of, indicators
from ..._utils.messages import listing, option, warn

N_KNOTS = 24
# Numeric columns are cut into bins so that there are about this many groups, with no fewer than the minimum in a batch.
_GROUP_BUDGET, _FEWEST_BINS = 2048, 4
MAX_ENTRIES = 5 * 10**7
# Each batch gets its own biology if that leaves this many cells to each of its parameters.
_CELLS_PER_PARAMETER = 4
_CONFOUNDER_KNOTS = 6
# Shares of a numeric column's variance within batches that the confounders may explain.
_MUCH, _NEARLY_ALL = 0.7, 0.97


@dataclass(frozen=True)
class Terms:
    blank: Nuisance
    """The map, with a table of no genes."""
    groups: np.ndarray
    """(cells,) -1 for cells that are left out."""
    sizes: np.ndarray
    """(groups,)."""
    basis: np.ndarray
    """(groups, rows of the map's table) the mean over each group's cells."""
    biology: np.ndarray
    """(groups, columns) of the batches and the confounders, which are protected."""


def lay_out_terms(design: Design, batch_key: str, cells: Assignment) -> Terms:
    columns = {name: values for name, values in cells.technical.items() if name != batch_key}
    numbers = [name for name, values in columns.items() if values.dtype.kind == "f"]
    known = {name: ~np.isnan(values) if name in numbers else values != "" for name, values in columns.items()}
    fitted = np.flatnonzero((design.cell_stratum >= 0) & np.all(list(known.values()), axis=0))
    batch, stratum = design.cell_batch[fitted], design.cell_stratum[fitted]
    if len(empty := np.setdiff1d(np.arange(len(design.batches)), batch)):
        raise ValueError(
            f"No fitted cell of batch {listing(np.array(design.batches)[empty])} has a value in all of "
            f"{listing(columns)}. Fill these in, or leave the column out of {option('remove')}."
        )
    factors = {name: np.unique(columns[name][fitted], return_inverse=True) for name in columns if name not in numbers}
    knots = [_knots(columns[name], design) for name in numbers]
    n_levels = sum(len(levels) for levels, _ in factors.values())
    blank = Nuisance(
        batch_key,
        np.array(design.batches),
        np.array([name for name, (levels, _) in factors.items() for _ in levels], str),
        np.array([level for levels, _ in factors.values() for level in levels], str),
        np.array(numbers, str),
        np.array(knots).reshape(len(numbers), len(design.batches), N_KNOTS),
        np.empty((len(design.batches) * (1 + len(numbers) * N_KNOTS) + n_levels, 0)),
        np.empty(0, bool),
        keep_zeros=False,
        nonnegative=False,
    )
    blank.check_cells(cells)

    group = combine([batch, stratum, *(codes for _, codes in factors.values())], len(fitted))
    n_bins = (
        len(fitted)
        if len(fitted) <= _GROUP_BUDGET
        else (_GROUP_BUDGET / (group.max() + 1)) ** (1 / max(len(numbers), 1))
    )
    ranks = (pd.Series(columns[name][fitted]).groupby(batch).rank(pct=True).to_numpy() for name in numbers)
    group = combine(
        [group, *(np.ceil(rank * max(int(n_bins), _FEWEST_BINS)).astype(int) for rank in ranks)], len(fitted)
    )
    _, first, sizes = np.unique(group, return_index=True, return_counts=True)
    if len(sizes) * (len(blank.table) + design.strata.level.max()) > MAX_ENTRIES:
        raise ValueError(
            f"With {listing(columns)} the cells fall into {len(sizes):,} groups and there are {len(blank.table):,} "
            f"effects to estimate, which is past the limit of {MAX_ENTRIES:,} for their product. Name fewer or coarser "
            f"columns in {option('remove')}."
        )
    each = blank.basis(cells[fitted]).tocoo()
    basis = np.zeros((len(sizes), len(blank.table)))
    np.add.at(basis, (group[each.row], each.col), each.data / sizes[group[each.row]])
    groups = np.full(len(design.cell_batch), -1)
    groups[fitted] = group

    effects = {name: indicators(codes[first]) for name, (_, codes) in factors.items()}
    effects |= {name: (np.bincount(group, columns[name][fitted]) / sizes)[:, None] for name in numbers}
    biology = _protect(design, batch[first], stratum[first], sizes, effects, numbers)
    return Terms(blank, groups, sizes.astype(float), basis, biology)


def _knots(values: np.ndarray, design: Design) -> np.ndarray:
    """(batches, knots) quantiles over all of a batch's cells, as those outside the fit are corrected too."""
    batches = (values[design.cell_batch == batch] for batch in range(len(design.batches)))
    return np.array([np.nanquantile(own, np.linspace(0, 1, N_KNOTS)) for own in batches])


def _protect(
    design: Design,
    batch: np.ndarray,
    stratum: np.ndarray,
    sizes: np.ndarray,
    effects: dict[str, np.ndarray],
    numbers: list[str],
) -> np.ndarray:
    """The columns of batch and biology: their products if the nuisances can be told from those, or else their sum."""
    batches, biology = indicators(batch), design.strata.effects(design.additive)[stratum]
    n_knots = int(np.clip(sizes.sum() // 20, 2, _CONFOUNDER_KNOTS))
    for axis in design.strata.position[stratum].T:
        knots = np.unique(np.quantile(axis, np.linspace(0, 1, n_knots)))
        biology = np.column_stack([biology, *(np.interp(axis, knots, row) for row in np.eye(len(knots)))])
    choices = [np.c_[batches, biology]]
    n_products = batches.shape[1] * biology.shape[1]
    if n_products * _CELLS_PER_PARAMETER <= sizes.sum() and n_products * len(sizes) <= MAX_ENTRIES:
        choices.insert(0, (batches[:, :, None] * biology[:, None]).reshape(len(batch), -1))

    for protected in choices:
        explained = {name: _explained(own, batches, protected, sizes) for name, own in effects.items()}
        lost = [name for name, share in explained.items() if share > (_NEARLY_ALL if name in numbers else 1 - 1e-9)]
        if not lost:
            break
    else:
        raise ValueError(
            f"{listing(lost)} cannot be told from the confounders ({listing(design.confounders)}), so removing it "
            f"would remove biology. Leave it out of {option('remove')}, or add samples that cross the two."
        )
    if close := [name for name in numbers if explained[name] > _MUCH]:
        warn(
            f"Within batches, {listing(close)} largely follows the confounders ({listing(design.confounders)}), so its "
            f"effect is hard to tell from theirs. Learn it from quality controls with {option('fit_on')} if you can."
        )
    return protected


def _explained(columns: np.ndarray, batches: np.ndarray, protected: np.ndarray, sizes: np.ndarray) -> float:
    """The largest share of any contrast of `columns` within batches that `protected` explains beyond chance."""
    root = np.sqrt(sizes)[:, None]
    coarse, fine = basis_of(root * batches), basis_of(root * protected)
    columns = root * (columns - columns[0])
    contrasts = basis_of(columns - coarse @ (coarse.T @ columns), np.linalg.norm(columns))
    if not contrasts.size:
        return 0.0
    if (dof := sizes.sum() - fine.shape[1]) < 1:
        return 1.0
    return 1 - (1 - np.linalg.norm(fine.T @ contrasts, 2) ** 2) * (sizes.sum() - coarse.shape[1]) / dof
