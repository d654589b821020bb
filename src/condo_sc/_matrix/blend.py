"""Writing a blend of several states' maps."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .memory import InMemory
from .rows import Rows, as_rows
from .threads import kernel

_VALUES_PER_TASK = 2**22


class Tables(NamedTuple):
    """One source's maps."""

    shared: np.ndarray
    """(genes, 3) scale, shift and floor."""
    change: np.ndarray
    """(states, genes, 2) what each state adds to the scale and the shift."""
    ceiling: float
    """The states take no value above this, unless the shared map does."""
    shared_ceiling: float
    """The shared map raises no value above this."""


class Group(NamedTuple):
    """Some cells of one source."""

    source: int
    places: np.ndarray
    """Their positions among the rows that were weighed."""
    weights: np.ndarray
    """(cells, states)."""
    tables: Tables


Source = tuple[Callable[[Rows, np.ndarray], np.ndarray] | None, Tables]
"""What gives some rows their (cells, states) weights, if the source has states, and its maps."""


def weigh(matrix: Rows, rows: np.ndarray, sources: np.ndarray, maps: Sequence[Source]) -> Iterator[Group]:
    """The cells of each source among some rows."""
    for source in np.unique(sources[sources >= 0]):
        places, (recognise, tables) = np.flatnonzero(sources == source), maps[source]
        if recognise is None:
            yield Group(source, places, np.zeros((len(places), 0)), tables)
        else:
            weights = recognise(matrix, rows[places])
            # Cells of one state follow each other, so that its table stays in the cache.
            order = np.argsort(weights.argmax(axis=1), kind="stable")
            yield Group(source, places[order], weights[order], tables)


def blend_stored(matrix: Rows, rows: np.ndarray, groups: Sequence[Group], out: Rows) -> bool:
    """Write the rows' stored values where each row begins in `out`. Cells of no group are copied."""
    bounded, copied = True, np.ones(len(rows), bool)
    for _, places, weights, tables in groups:
        bounded &= _blend(matrix, rows[places], weights, tables, np.empty((3, len(tables.shared))), out)
        copied[places] = False
    nothing = Tables(
        np.empty((0, 3)), np.empty((0, 0, 2), groups[0].tables.change.dtype if groups else out[0].dtype), 0.0, 0.0
    )
    _blend(matrix, rows[copied], np.empty((0, 0)), nothing, np.empty((3, 0)), out)
    return bounded


def blend_all(block: InMemory, sources: np.ndarray, maps: Sequence[Source], zeros: Sequence[np.ndarray]) -> np.ndarray:
    """A dense result in which zeros move too, to each source's (states, genes) values."""

    def write(values: np.ndarray, span: slice, out: np.ndarray) -> bool:
        matrix, rows = as_rows(values, out.dtype), np.arange(len(values))
        groups, stored = list(weigh(matrix, rows, sources[span], maps)), values != 0
        mapped = np.empty_like(matrix[0]), np.empty_like(matrix[1]), matrix[2]
        bounded = blend_stored(matrix, rows, groups, mapped)
        out[sources[span] < 0] = 0
        for source, places, weights, tables in groups:
            rest = 1 - weights.sum(axis=1, keepdims=True)
            # What rounding leaves of the shared map's weight must not lift a zero.
            out[places] = weights @ zeros[source] + rest * (rest > 1e-9) * tables.shared[:, 1:].max(axis=1)
        out[stored] = mapped[0][: matrix[2][-1]]
        return bounded

    return block.rewrite_dense(write, _VALUES_PER_TASK)


@kernel
def _blend(matrix: Rows, rows: np.ndarray, weights: np.ndarray, tables: Tables, room: np.ndarray, out: Rows) -> bool:
    """Map some rows' non-zero values, and return whether all is finite. NaN stays NaN. Empty tables only copy."""
    data, indices, indptr = matrix
    shared, ceiling, bounded = tables.shared, tables.ceiling, True
    plain, blended, floor = room[0], room[1], room[2]
    for place in range(len(rows)):
        start, stop, new = indptr[rows[place]], indptr[rows[place] + 1], out[2][rows[place]]
        values, genes, new_values, new_genes = data[start:stop], indices[start:stop], out[0][new:], out[1][new:]
        if not len(shared):
            for n in range(len(values)):
                new_values[n], new_genes[n] = values[n], genes[n]
            continue
        for n in range(len(values)):
            new_genes[n], gene = genes[n], np.uintp(genes[n])
            plain[n] = blended[n] = shared[gene, 0] * np.float64(values[n]) + shared[gene, 1]
            floor[n] = shared[gene, 2]
        for state in range(weights.shape[1]):
            if weights[place, state]:
                change, weight = tables.change[state], weights[place, state]
                for n in range(len(values)):
                    gene = np.uintp(genes[n])
                    blended[n] += weight * (change[gene, 0] * np.float64(values[n]) + change[gene, 1])
        for n in range(len(values)):
            top = max(ceiling, min(plain[n], max(np.float64(values[n]), tables.shared_ceiling)))
            result = top if blended[n] > top else blended[n]
            result = floor[n] if result < floor[n] else result
            new_values[n] = result if values[n] != 0 else 0.0
            bounded &= (abs(values[n]) != np.inf) & (abs(new_values[n]) != np.inf)
    return bounded
