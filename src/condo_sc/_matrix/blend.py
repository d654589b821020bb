"""Writing a blend of several states' maps, which may store values where the input had none."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .memory import InMemory
from .rewrite import is_bounded
from .rows import Rows, as_rows
from .threads import kernel, run, spans

_VALUES_PER_TASK = 2**22


class Tables(NamedTuple):
    """One source's maps."""

    shared: np.ndarray
    """(genes, 3) scale, shift and floor."""
    change: np.ndarray
    """(states, genes, 2) what each state adds to the scale and the shift."""
    ceiling: float
    """The states take no value above this, unless the shared map does."""
    lift: np.ndarray
    """(states, genes) what a zero becomes."""
    counted: np.ndarray
    """(genes,) those whose non-zero values each allow the cell one lifted zero."""
    starts: np.ndarray
    """(states + 1,) where each state's lifted genes begin in the next two."""
    ascending: np.ndarray
    largest_first: np.ndarray

    @classmethod
    def of(
        cls, shared: np.ndarray, change: np.ndarray, ceiling: float, lift: np.ndarray, counted: np.ndarray
    ) -> "Tables":
        states, genes = np.nonzero(lift > 0)
        starts, order = np.searchsorted(states, np.arange(len(lift) + 1)), np.lexsort((-lift[states, genes], states))
        return cls(shared, change, ceiling, lift, counted, starts, genes.copy(), genes[order])


Source = tuple[Callable[[Rows, np.ndarray], np.ndarray] | None, Tables]
"""What gives some cells their (cells, states) weights, if the source has states, and its maps."""
Group = tuple[np.ndarray, np.ndarray, Tables]
"""Some cells of one source, their (cells, states) weights, and its maps."""


def blend(block: InMemory, sources: np.ndarray, maps: Sequence[Source], move_zeros: bool) -> Any:
    """Map each cell by its source's states. Cells of source -1 are copied."""
    if block.format != "dense" and not move_zeros:
        return _blend_stored(block, sources, maps)

    def write(values: np.ndarray, span: slice, out: np.ndarray) -> bool:
        matrix, bounded = as_rows(values), True
        out[:] = values
        for cells, weights, tables in _groups(matrix, np.arange(len(values)), sources[span], maps):
            bounded &= _write_dense(matrix, cells, weights, tables, move_zeros, out)
        return bounded

    return block.rewrite_dense(write, _VALUES_PER_TASK)


def _groups(matrix: Rows, cells: np.ndarray, sources: np.ndarray, maps: Sequence[Source]) -> Iterator[Group]:
    for source in np.unique(sources[sources >= 0]):
        own, (weigh, tables) = cells[sources == source], maps[source]
        if weigh is None:
            yield own, np.zeros((len(own), 0)), tables
        else:
            weights = weigh(matrix, own)
            # Cells of one state follow each other, so that its table stays in the cache.
            order = np.argsort(weights.argmax(axis=1), kind="stable")
            yield own[order], weights[order], tables


def _blend_stored(block: InMemory, sources: np.ndarray, maps: Sequence[Source]) -> Any:
    matrix, n_cells = as_rows(block.values), block.shape[0]
    _, indices, indptr = matrix
    tasks, sizes = spans(n_cells, _VALUES_PER_TASK * n_cells // max(int(indptr[-1]), 1)), np.diff(indptr)

    def plan(span: slice) -> list[Group]:
        groups = list(_groups(matrix, np.arange(span.start, span.stop), sources[span], maps))
        for group in groups:
            _count_lifts(matrix, *group, sizes)
        return groups

    plans = run(plan, tasks, block.n_jobs, "Finding states")
    n_stored = int(sizes.sum(dtype=np.int64))
    index_type = np.promote_types(indices.dtype, sp.get_index_dtype(maxval=n_stored))
    out = np.empty(n_stored, block.dtype), np.empty(n_stored, index_type), np.zeros(n_cells + 1, index_type)
    np.cumsum(sizes, out=out[2][1:], dtype=index_type)

    def write(task: tuple[slice, list[Group]]) -> bool:
        span, groups = task
        _copy(matrix, span.start + np.flatnonzero(sources[span] < 0), out)
        return all(_write_stored(matrix, *group, out) for group in groups)

    block.check_bounded(all(run(write, list(zip(tasks, plans, strict=True)), block.n_jobs, "Correcting")))
    return block.sparse_from(*out)


@kernel
def _map_values(values: np.ndarray, genes: np.ndarray, weights: np.ndarray, tables: Tables, out: np.ndarray) -> bool:
    """Map one cell's non-zero values, and return whether all is finite. NaN stays NaN."""
    shared, ceiling, bounded = tables.shared, tables.ceiling, True
    for n in range(len(values)):
        out[n] = 0
        bounded &= abs(values[n]) != np.inf
    for state in range(len(weights)):
        if weights[state]:
            change, weight = tables.change[state], weights[state]
            for n in range(len(values)):
                gene = np.uintp(genes[n])
                out[n] += weight * (change[gene, 0] * np.float64(values[n]) + change[gene, 1])
    for n in range(len(values)):
        gene, value = np.uintp(genes[n]), np.float64(values[n])
        plain = shared[gene, 0] * value + shared[gene, 1]
        result, top, floor = plain + out[n], plain if plain > ceiling else ceiling, shared[gene, 2]
        result = top if result > top else result
        result = floor if result < floor else result
        out[n] = result if value != 0 else 0.0
    return bounded


@kernel
def _choose_lifts(
    values: np.ndarray, genes: np.ndarray, weights: np.ndarray, tables: Tables, lifted: np.ndarray
) -> np.ndarray:
    """Write into `lifted`, which is all zero, what one cell's zeros become; return the genes that may be among them.

    A gene is lifted only if states that hold most of the cell's weight lift it, so that a B cell with a faint
    likeness to T cells gains none of their genes.
    """
    first, last, heaviest = 0, 0, 0.0
    for state in range(len(weights)):
        if weights[state] > heaviest:
            first, last, heaviest = tables.starts[state], tables.starts[state + 1], weights[state]
    if first == last:
        return tables.ascending[:0]
    budget, lift, counted = 0, tables.lift, tables.counted
    for n in range(len(values)):
        gene = np.uintp(genes[n])
        lifted[gene] = -1.0 * (values[n] != 0)
        budget += counted[gene] & (abs(values[n]) > 0)
    for n in range(first, last):
        gene = np.uintp(tables.largest_first[n])
        if budget == 0:
            break
        if lifted[gene] == 0:
            value = support = 0.0
            for state in range(len(weights)):
                if weights[state]:
                    value += weights[state] * lift[state, gene]
                    support += weights[state] * (lift[state, gene] > 0)
            if support > 0.5:
                lifted[gene], budget = value, budget - 1
    for n in range(len(values)):
        gene = np.uintp(genes[n])
        lifted[gene] = max(lifted[gene], 0.0)
    return tables.ascending[first:last]


@kernel
def _move_zeros(weights: np.ndarray, tables: Tables, out: np.ndarray) -> None:
    """Add to `out` what a zero of each gene becomes in one cell, where all zeros move."""
    rest = 1.0
    for state in range(len(weights)):
        rest -= weights[state]
        for gene in range(len(out) if weights[state] else 0):
            out[gene] += weights[state] * tables.lift[state, gene]
    # What rounding leaves of the shared map's weight must not lift a zero.
    for gene in range(len(out) if rest > 1e-9 else 0):
        out[gene] += rest * max(tables.shared[gene, 1], tables.shared[gene, 2])


@kernel
def _count_lifts(matrix: Rows, cells: np.ndarray, weights: np.ndarray, tables: Tables, sizes: np.ndarray) -> None:
    """Add to `sizes` the values that each cell will newly store."""
    data, indices, indptr = matrix
    lifted = np.zeros(len(tables.shared))
    for place, cell in enumerate(cells):
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        candidates = _choose_lifts(values, genes, weights[place], tables, lifted)
        if len(candidates) > 0:
            for gene in genes:  # A zero that is stored has its place already.
                lifted[np.uintp(gene)] = 0
            for gene in candidates:
                sizes[cell] += lifted[gene] > 0
                lifted[gene] = 0


@kernel
def _write_stored(matrix: Rows, cells: np.ndarray, weights: np.ndarray, tables: Tables, out: Rows) -> bool:
    data, indices, indptr = matrix
    lifted, mapped, bounded = np.zeros(len(tables.shared)), np.empty(len(tables.shared)), True
    for place, cell in enumerate(cells):
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        new_values, new_genes = out[0][out[2][cell] : out[2][cell + 1]], out[1][out[2][cell] : out[2][cell + 1]]
        bounded &= _map_values(values, genes, weights[place], tables, mapped)
        candidates = _choose_lifts(values, genes, weights[place], tables, lifted)
        for n in range(len(values) if len(candidates) else 0):
            gene = np.uintp(genes[n])
            mapped[n], lifted[gene] = mapped[n] + lifted[gene], 0.0
        # Merging keeps sorted indices sorted.
        old = new = 0
        for gene in candidates:
            if lifted[gene] > 0:
                while old < len(genes) and genes[old] < gene:
                    new_values[new], new_genes[new], old, new = mapped[old], genes[old], old + 1, new + 1
                new_values[new], new_genes[new], lifted[gene], new = lifted[gene], gene, 0.0, new + 1
        _copy_run(mapped[old:], genes[old:], new_values[new:], new_genes[new:])
        bounded &= is_bounded(new_values)
    return bounded


@kernel
def _write_dense(
    matrix: Rows, cells: np.ndarray, weights: np.ndarray, tables: Tables, move_zeros: bool, out: np.ndarray
) -> bool:
    data, indices, indptr = matrix
    zeros, mapped, bounded = np.empty(len(tables.shared)), np.empty(len(tables.shared)), True
    for place, cell in enumerate(cells):
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        bounded &= _map_values(values, genes, weights[place], tables, mapped)
        for gene in range(len(zeros)):
            zeros[gene] = 0
        if len(values) < len(zeros):
            if move_zeros:
                _move_zeros(weights[place], tables, zeros)
            else:
                _choose_lifts(values, genes, weights[place], tables, zeros)
        for n in range(len(values)):
            zeros[np.uintp(genes[n])] = mapped[n]
        for gene in range(len(zeros)):
            out[cell, gene] = zeros[gene]
        bounded &= is_bounded(out[cell])
    return bounded


@kernel
def _copy(matrix: Rows, cells: np.ndarray, out: Rows) -> None:
    data, indices, indptr = matrix
    for cell in cells:
        old, new = slice(indptr[cell], indptr[cell + 1]), out[2][cell]
        _copy_run(data[old], indices[old], out[0][new:], out[1][new:])


@kernel
def _copy_run(values: np.ndarray, genes: np.ndarray, new_values: np.ndarray, new_genes: np.ndarray) -> None:
    for n in range(len(genes)):
        new_values[n], new_genes[n] = values[n], genes[n]
