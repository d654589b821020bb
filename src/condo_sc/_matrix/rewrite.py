"""Kernels that write ``scale * x + shift`` for dense, CSR and CSC values.

`sources` gives each cell's source, or -1 for a cell to copy as it is. NaN stays NaN. Each kernel returns whether all
that it computed is free of infinities.
"""

from typing import NamedTuple

import numpy as np

from .rows import Rows
from .threads import kernel, subroutine


class Table(NamedTuple):
    genes: np.ndarray
    """(sources, genes, 3) a scale, a shift and a floor."""
    ceiling: np.ndarray
    """(sources,) no value is raised above it."""


@subroutine
def _mapped(value: float, scale: float, shift: float, floor: float) -> float:
    result = scale * value + shift
    return floor if result < floor else result


@subroutine
def _held(value: float, result: float, ceiling: float, keep_zeros: bool) -> float:
    top = value if value > ceiling else ceiling
    result = top if result > top else result
    return value if keep_zeros & (value == 0) else result


@kernel
def rewrite_dense(matrix: np.ndarray, sources: np.ndarray, table: Table, keep_zeros: bool, out: np.ndarray) -> bool:
    bounded = True
    for row in range(len(matrix)):
        values, result = matrix[row], out[row]
        if sources[row] < 0:
            for gene in range(len(values)):
                result[gene] = values[gene]
            continue
        own, ceiling = table.genes[sources[row]], table.ceiling[sources[row]]
        for gene in range(len(values)):
            value = np.float64(values[gene])
            result[gene] = _held(value, _mapped(value, own[gene, 0], own[gene, 1], own[gene, 2]), ceiling, keep_zeros)
        for gene in range(len(values)):
            bounded &= (abs(values[gene]) != np.inf) & (abs(result[gene]) != np.inf)
    return bounded


@kernel
def rewrite_csr(matrix: Rows, rows: np.ndarray, sources: np.ndarray, table: Table, out: Rows) -> bool:
    """Write each of the `rows`, with its genes, where it begins in `out`. `sources` are those of the `rows`."""
    data, indices, indptr = matrix
    bounded = True
    for place in range(len(rows)):
        start, stop, new = indptr[rows[place]], indptr[rows[place] + 1], out[2][rows[place]]
        values, genes, result, new_genes = data[start:stop], indices[start:stop], out[0][new:], out[1][new:]
        for i in range(len(values)):
            new_genes[i] = genes[i]
        if sources[place] < 0:
            for i in range(len(values)):
                result[i] = values[i]
            continue
        own, ceiling = table.genes[sources[place]], table.ceiling[sources[place]]
        for i in range(len(values)):
            gene = np.uintp(genes[i])
            result[i] = _mapped(np.float64(values[i]), own[gene, 0], own[gene, 1], own[gene, 2])
        for i in range(len(values)):  # This loop looks up no gene, so it compiles to vector instructions.
            result[i] = _held(values[i], result[i], ceiling, True)
            bounded &= (abs(values[i]) != np.inf) & (abs(result[i]) != np.inf)
    return bounded


@kernel
def rewrite_csc(
    matrix: Rows, genes: np.ndarray, sources: np.ndarray, table: Table, by_source: np.ndarray, out: np.ndarray
) -> bool:
    """`by_source` is room for one gene's part of the table, after a first row for the cells of source -1."""
    data, indices, indptr = matrix
    bounded = True
    for gene in genes:
        for source in range(len(table.genes)):
            by_source[source + 1, 3] = table.ceiling[source]
            for part in range(3):
                by_source[source + 1, part] = table.genes[source, gene, part]
        start, stop = indptr[gene], indptr[gene + 1]
        values, rows, result = data[start:stop], indices[start:stop], out[start:stop]
        for i in range(len(values)):
            entry = np.uintp(sources[np.uintp(rows[i])] + 1)
            scale, shift, floor = by_source[entry, 0], by_source[entry, 1], by_source[entry, 2]
            value = np.float64(values[i])
            result[i] = _held(value, _mapped(value, scale, shift, floor), by_source[entry, 3], True)
            bounded &= (entry == 0) | (abs(values[i]) != np.inf) & (abs(result[i]) != np.inf)
    return bounded
