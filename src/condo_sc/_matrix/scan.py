"""Kernels that read dense, CSR and CSC values into a table of moments.

Sums run in float64 about the largest value so far, so that a large mean costs no precision and a constant gene has
exactly no variance. The table has a column for each of `genes`. Each kernel returns, of all the values that it read,
whether one is negative, whether one is a fraction, and how many are non-zero and NaN.
"""

import numpy as np

from .threads import inlined, kernel

Table = tuple[np.ndarray, ...]
Seen = tuple[bool, bool, int, int]


@inlined
def _add(sums: np.ndarray, missing: np.ndarray, slot: int, value: float) -> None:
    """A row of `sums` is (count, largest value, sum, sum of squares), which share a cache line."""
    row = np.uintp(slot)
    count, step = sums[row, 0], value - sums[row, 1]
    if step <= 0 and value != 0 and count > 0:
        sums[row, 0], sums[row, 2], sums[row, 3] = count + 1, sums[row, 2] + step, sums[row, 3] + step * step
    elif abs(value) > 0:
        sums[row, 3] += step * (count * step - 2 * sums[row, 2])
        sums[row, 0], sums[row, 1], sums[row, 2] = count + 1, value, sums[row, 2] - count * step
    elif value != 0:
        missing[row] += 1


@kernel
def _add_cell(sums: np.ndarray, missing: np.ndarray, genes: np.ndarray, values: np.ndarray) -> bool:
    """Add a cell's values, and return whether one is negative."""
    negative = False
    for i in range(len(values)):
        negative |= values[i] < 0
    for i in range(len(values)):
        _add(sums, missing, genes[i], np.float64(values[i]))
    return negative


@kernel
def _store(sums: np.ndarray, absent: np.ndarray, slots: np.ndarray, table: Table) -> None:
    """Write the `slots` of `sums` and `absent` into one line of a table."""
    nonzero, mean, m2, missing, largest = table
    for i, slot in enumerate(slots):
        offset = sums[slot, 2] / max(sums[slot, 0], 1.0)
        nonzero[i], missing[i], largest[i] = sums[slot, 0], absent[slot], sums[slot, 1]
        mean[i] = sums[slot, 1] + offset
        m2[i] = abs(sums[slot, 3] - sums[slot, 2] * offset)


@kernel
def _count(sums: np.ndarray, absent: np.ndarray) -> tuple[int, int]:
    n_nonzero = n_missing = 0
    for slot in range(len(sums)):
        n_nonzero += int(sums[slot, 0])
        n_missing += absent[slot]
    return n_nonzero, n_missing


@kernel
def _has_fraction(values: np.ndarray) -> bool:
    for value in values:  # noqa: SIM110 (numba compiles no generators)
        if value > np.floor(value):
            return True
    return False


@kernel
def scan_csr(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    width: int,
    rows: np.ndarray,
    genes: np.ndarray,
    line: Table,
) -> Seen:
    """Summarise `rows` as one group."""
    sums, absent = np.zeros((width, 4)), np.zeros(width, np.int32)
    negative = fractional = False
    for row in rows:
        values = data[indptr[row] : indptr[row + 1]]
        negative |= _add_cell(sums, absent, indices[indptr[row] : indptr[row + 1]], values)
        fractional = fractional or _has_fraction(values)
    _store(sums, absent, genes, line)
    n_nonzero, n_missing = _count(sums, absent)
    return negative, fractional, n_nonzero, n_missing


@kernel
def scan_dense(matrix: np.ndarray, rows: np.ndarray, genes: np.ndarray, line: Table) -> Seen:
    """Summarise `rows` as one group."""
    width = matrix.shape[1]
    sums, absent = np.zeros((width, 4)), np.zeros(width, np.int32)
    places, stored = np.empty(width + 1, np.int32), np.empty(width + 1, matrix.dtype)
    negative = fractional = False
    for row in rows:
        values, n_stored = matrix[row], 0
        # Listing the non-zero values first avoids a branch that scattered zeros would make unpredictable.
        for gene in range(len(values)):
            places[n_stored], stored[n_stored] = gene, values[gene]
            n_stored += values[gene] != 0
        negative |= _add_cell(sums, absent, places[:n_stored], stored[:n_stored])
        fractional = fractional or _has_fraction(values)
    _store(sums, absent, genes, line)
    n_nonzero, n_missing = _count(sums, absent)
    return negative, fractional, n_nonzero, n_missing


@kernel
def scan_csc(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    groups: np.ndarray,
    places: np.ndarray,
    table: Table,
    start: int,
    stop: int,
) -> Seen:
    """Summarise the genes from `start` to `stop` in every group, into the columns at `places` (-1 for none)."""
    nonzero, mean, m2, missing, largest = table
    sums, absent, every = np.empty((len(mean), 4)), np.empty(len(mean), np.int32), np.arange(len(mean))
    negative = fractional = False
    n_nonzero = n_missing = 0
    for gene in range(start, stop):
        sums[:], absent[:] = 0, 0
        values, rows = data[indptr[gene] : indptr[gene + 1]], indices[indptr[gene] : indptr[gene + 1]]
        for i in range(len(values)):
            group, value = groups[np.uintp(rows[i])], np.float64(values[i])
            if group >= 0:
                _add(sums, absent, group, value)
                negative = negative or value < 0
                fractional = fractional or value > np.floor(value)
        more_nonzero, more_missing = _count(sums, absent)
        n_nonzero += more_nonzero
        n_missing += more_missing
        j = places[gene]
        if j >= 0:
            _store(sums, absent, every, (nonzero[:, j], mean[:, j], m2[:, j], missing[:, j], largest[:, j]))
    return negative, fractional, n_nonzero, n_missing


@kernel
def has_duplicates(indices: np.ndarray, indptr: np.ndarray, width: int, start: int, stop: int) -> bool:
    """Whether one of these rows (columns, for CSC) stores a position twice, which stands for the sum of both."""
    last_line = np.full(width, -1)
    for line in range(start, stop):
        positions = indices[indptr[line] : indptr[line + 1]]
        before, after, ascending = positions[:-1], positions[1:], True
        for i in range(len(after)):
            ascending &= before[i] < after[i]
        if not ascending:
            for position in positions:
                if last_line[position] == line:
                    return True
                last_line[position] = line
    return False
