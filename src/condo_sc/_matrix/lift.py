"""Giving values to a share of the zeros, which makes a sparse result store more than its input."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .memory import InMemory
from .rows import Rows, as_rows
from .threads import kernel, run, spans

_VALUES_PER_TASK = 2**22
# Cells that have this many zeros and this many other values hardly ever have them in the same genes.
_DISTINCT_FROM = 16
_WHOLE = 2**32
# Times a word with one flag set, its highest byte is that flag's place.
_PLACES = 0x0001020304050607


class Lifts(NamedTuple):
    """Tables of the genes whose zeros may be lifted. Each table belongs to one source."""

    keys: np.ndarray
    """(sources, genes) random numbers, which are zero for genes that do not tell one cell from another."""
    n_keys: np.ndarray
    """(sources,) how many are not zero."""
    starts: np.ndarray
    """(tables + 1,) where each table begins in the arrays below."""
    genes: np.ndarray
    factor: np.ndarray
    """A zero's draw is its cell's seed times this, modulo 2^32."""
    limit: np.ndarray
    """It is lifted if the draw is at most this, to ``lowest + step * draw``."""
    lowest: np.ndarray
    step: np.ndarray

    @classmethod
    def of(cls, key: np.ndarray, source: np.ndarray, share: np.ndarray, mean: np.ndarray, width: np.ndarray) -> "Lifts":
        """From the (sources, genes) keys, each table's source, and (tables, genes) uniform distributions."""
        tables, genes = at = np.nonzero(share * _WHOLE >= 1)
        limit = (share[at].astype(float) * _WHOLE).astype(np.uint64)
        return cls(
            keys=np.ascontiguousarray(np.maximum(key, 0), np.uint32),
            n_keys=(key > 0).sum(axis=1),
            starts=np.searchsorted(tables, np.arange(len(share) + 1)),
            genes=genes.astype(np.int32),
            factor=np.abs(key[source[tables], genes]).astype(np.uint32) * 2 + 1,
            limit=(limit - 1).astype(np.uint32),
            lowest=mean[at].astype(float) - width[at] / 2,
            step=width[at] / limit.astype(float),
        )


class Lifted(NamedTuple):
    """The zeros that get a value in a run of cells, by cell and then by gene."""

    starts: np.ndarray
    """(cells + 1,)."""
    genes: np.ndarray
    values: np.ndarray
    n_new: np.ndarray
    """(cells,) how many of them the input does not store."""


Plan = Callable[[Rows, np.ndarray, slice], tuple[Lifted, Callable[[Rows], bool]]]
"""For some rows of a matrix, which are this run of the block's cells: their lifts, and what maps their stored values.

That writes each row's values and genes where the row begins in the result, and says whether all is finite.
"""


def draw(
    matrix: Rows, rows: np.ndarray, sources: np.ndarray, tables: np.ndarray, names: np.ndarray, lifts: Lifts
) -> Lifted:
    """Choose the zeros to lift in each row, by its table; a table of -1 lifts none."""
    most, width = int(np.append(np.diff(lifts.starts), 0)[tables].sum()) + 1, lifts.keys.shape[1]
    counts = np.zeros((2, len(rows) + 1), np.int64)
    found = Lifted(counts[0], np.empty(most, np.int32), np.empty(most, matrix[0].dtype), counts[1, 1:])
    if most > 1:
        cells = rows, sources.astype(np.int64), tables.astype(np.int64), np.array(names, np.uint64)
        words, busy = np.zeros(width // 8 + 1, np.uint64), np.empty(width // 8 + 2, np.uintp)
        state = np.full(width, -1, np.int32)
        _draw(matrix, cells, lifts, (state, words.view(np.uint8), words, busy), found)
    n = found.starts[-1]
    return found._replace(genes=found.genes[:n].copy(), values=found.values[:n].copy())


def map_and_lift(block: InMemory, plan: Plan) -> Any:
    """A new matrix in the block's format."""
    if block.format == "dense":
        return block.rewrite_dense(partial(_write_dense, plan), _VALUES_PER_TASK)
    matrix, n_cells = as_rows(block.values, block.dtype), block.shape[0]
    _, indices, indptr = matrix
    tasks = spans(n_cells, _VALUES_PER_TASK * n_cells // max(int(indptr[-1]), 1))
    plans = run(lambda span: plan(matrix, np.arange(span.start, span.stop), span), tasks, block.n_jobs, "Planning")
    ends = np.cumsum(np.concatenate([[0], *(lifted.n_new for lifted, _ in plans)])) + indptr
    index_type = np.promote_types(indices.dtype, sp.get_index_dtype(maxval=ends[-1]))
    out = np.empty(ends[-1], block.dtype), np.empty(ends[-1], index_type), ends.astype(index_type)

    def work(task: int) -> bool:
        lifted, write = plans[task]
        bounded = write(out)
        if len(lifted.genes):
            _insert(lifted, tasks[task].start, out)
        return bounded

    block.check_bounded(all(run(work, range(len(tasks)), block.n_jobs, "Correcting")))
    return block.sparse_from(*out)


def _write_dense(plan: Plan, values: np.ndarray, span: slice, out: np.ndarray) -> bool:
    matrix, rows = as_rows(values, out.dtype), np.arange(len(values))
    lifted, write = plan(matrix, rows, span)
    mapped = np.empty_like(matrix[0]), np.empty_like(matrix[1]), matrix[2]
    bounded = write(mapped)
    sp.csr_array(mapped, out.shape).toarray(out=out)
    out[np.repeat(rows, np.diff(lifted.starts)), lifted.genes] = lifted.values
    return bounded


@kernel
def _draw(matrix: Rows, cells: tuple[np.ndarray, ...], lifts: Lifts, room: tuple[np.ndarray, ...], out: Lifted) -> None:
    """`state` notes the last row that stored each gene: twice its place, plus one if the value was not zero."""
    data, indices, indptr = matrix
    rows, sources, tables, names = cells
    state, flags, words, busy = room
    factor, limit, eight, n_found = lifts.factor, lifts.limit, np.uintp(8), 0
    for place in range(len(rows)):
        row, source, table = rows[place], sources[place], tables[place]
        if table >= 0 and lifts.starts[table] < lifts.starts[table + 1]:
            stored = range(np.uintp(indptr[row]), np.uintp(indptr[row + 1]))
            keys, seed, n_detected = lifts.keys[source], np.uint64(1), 0
            for i in stored:
                gene, detected = np.uintp(indices[i]), data[i] != 0
                key, state[gene] = np.uint64(keys[gene]) * np.uint64(detected), 2 * place + detected
                seed, n_detected = seed + key, n_detected + (key != 0)
            if n_detected < _DISTINCT_FROM or lifts.n_keys[source] - n_detected < _DISTINCT_FROM:
                seed += names[place]
            for _ in range(3):
                seed = (seed ^ (seed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
            first, short = np.uintp(lifts.starts[table]), np.uint32(seed >> np.uint64(32))
            n_entries, n_busy, n_new = np.uintp(lifts.starts[table + 1]) - first, 0, 0
            # Few draws hit. So all are made by vector instructions, and their flags are searched eight at a time.
            words[n_entries // eight] = 0
            for i in range(n_entries):
                flags[i] = np.uint32(short * factor[first + i]) <= limit[first + i]
            for i in range(n_entries // eight + np.uintp(1)):
                busy[np.uintp(n_busy)] = i
                n_busy += words[i] != 0
            for i in range(n_busy):
                word = words[busy[i]]
                while word:
                    rest = word & (word - np.uint64(1))
                    entry = first + busy[i] * eight + ((word - rest) * np.uint64(_PLACES) >> np.uint64(56))
                    at, seen, word = np.uintp(n_found), state[np.uintp(lifts.genes[entry])], rest
                    out.genes[at] = lifts.genes[entry]
                    out.values[at] = lifts.lowest[entry] + lifts.step[entry] * np.uint32(short * factor[entry])
                    n_found, n_new = n_found + (seen != 2 * place + 1), n_new + (seen < 2 * place)
            out.n_new[place] = n_new
        out.starts[place + 1] = n_found


@kernel
def _insert(lifted: Lifted, first: int, out: Rows) -> None:
    """Merge the lifted values into rows that end in just enough free places. Sorted genes stay sorted."""
    data, indices, indptr = out
    for place in range(len(lifted.n_new)):
        start, new = indptr[first + place], indptr[first + place + 1]
        old, has_zeros = (
            new - lifted.n_new[place],
            lifted.starts[place + 1] - lifted.starts[place] > lifted.n_new[place],
        )
        for i in range(lifted.starts[place + 1] - 1, lifted.starts[place] - 1, -1):
            gene, at = lifted.genes[i], -1
            for stored in range(start, indptr[first + place + 1] if has_zeros else start):
                at = stored if indices[stored] == gene and (stored < old or stored >= new) else at
            if at < 0:
                while old > start and indices[np.uintp(old - 1)] > gene:
                    old, new = old - 1, new - 1
                    data[np.uintp(new)], indices[np.uintp(new)] = data[np.uintp(old)], indices[np.uintp(old)]
                at = new = new - 1
            data[at], indices[at] = lifted.values[i], gene
