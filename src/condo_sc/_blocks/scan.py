"""Kernels that read dense, CSR and CSC values into a table of moments.

Sums run in float64 about the first value seen, so that a large mean costs no precision and a constant gene has
exactly no variance. Each kernel returns whether it met a negative value, and whether it met a fraction.
"""

import numpy as np

from .threads import kernel, lean_kernel

Table = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Entry = tuple[np.uintp, float, float, float]


@lean_kernel
def _added(sums: np.ndarray, slot: int, value: float) -> Entry:
    """A row of `sums` is (count, first value, sum, sum of squares), which share a cache line."""
    row = np.uintp(slot)
    if sums[row, 0] == 0:
        sums[row, 1] = value
    step = value - sums[row, 1]
    return row, sums[row, 0] + 1, sums[row, 2] + step, sums[row, 3] + step * step


@lean_kernel
def _put(sums: np.ndarray, entry: Entry) -> None:
    sums[entry[0], 0], sums[entry[0], 2], sums[entry[0], 3] = entry[1], entry[2], entry[3]


@lean_kernel
def _add_cell(sums: np.ndarray, missing: np.ndarray, genes: np.ndarray, values: np.ndarray) -> bool:
    """Add the values of distinct genes, and return whether one is negative."""
    plain, negative = True, False
    for i in range(len(values)):
        plain &= abs(values[i]) > 0
        negative |= values[i] < 0
    n_fours = len(values) // 4 if plain else 0
    # Reading four rows before writing any spares the processor from waiting on each write, which halves the time.
    for four in range(n_fours):
        i = 4 * four
        a, b = _added(sums, genes[i], values[i]), _added(sums, genes[i + 1], values[i + 1])
        c, d = _added(sums, genes[i + 2], values[i + 2]), _added(sums, genes[i + 3], values[i + 3])
        for entry in (a, b, c, d):
            _put(sums, entry)
    for i in range(4 * n_fours, len(values)):
        if abs(values[i]) > 0:
            _put(sums, _added(sums, genes[i], values[i]))
        elif values[i] != 0:
            missing[genes[i]] += 1
    return negative


@kernel
def _store(sums: np.ndarray, nonzero: np.ndarray, mean: np.ndarray, m2: np.ndarray) -> None:
    for slot in range(len(sums)):
        offset = sums[slot, 2] / max(sums[slot, 0], 1.0)
        nonzero[slot] = sums[slot, 0]
        mean[slot] = sums[slot, 1] + offset
        m2[slot] = abs(sums[slot, 3] - sums[slot, 2] * offset)


@kernel
def _has_fraction(values: np.ndarray) -> bool:
    for value in values:  # noqa: SIM110 (numba compiles no generators)
        if value > np.floor(value):
            return True
    return False


@kernel
def scan_csr(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, rows: np.ndarray, table: Table, group: int
) -> tuple[bool, bool]:
    """Summarise `rows` as one group."""
    nonzero, mean, m2, missing = table
    sums = np.zeros((mean.shape[1], 4))
    negative = fractional = False
    for row in rows:
        values, genes = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        negative |= _add_cell(sums, missing[group], genes, values)
        fractional = fractional or _has_fraction(values)
    _store(sums, nonzero[group], mean[group], m2[group])
    return negative, fractional


@kernel
def scan_dense(matrix: np.ndarray, rows: np.ndarray, table: Table, group: int) -> tuple[bool, bool]:
    """Summarise `rows` as one group."""
    nonzero, mean, m2, missing = table
    sums = np.zeros((mean.shape[1], 4))
    genes, stored = np.empty(mean.shape[1] + 1, np.int32), np.empty(mean.shape[1] + 1, matrix.dtype)
    negative = fractional = False
    for row in rows:
        values, n_stored = matrix[row], 0
        # Listing the non-zero values first avoids a branch that scattered zeros would make unpredictable.
        for gene in range(len(values)):
            genes[n_stored], stored[n_stored] = gene, values[gene]
            n_stored += values[gene] != 0
        negative |= _add_cell(sums, missing[group], genes[:n_stored], stored[:n_stored])
        fractional = fractional or _has_fraction(values)
    _store(sums, nonzero[group], mean[group], m2[group])
    return negative, fractional


@kernel
def scan_csc(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, groups: np.ndarray, table: Table, start: int, stop: int
) -> tuple[bool, bool]:
    """Summarise the genes from `start` to `stop` in every group; cells of group -1 are passed over."""
    nonzero, mean, m2, missing = table
    sums = np.empty((mean.shape[0], 4))
    negative = fractional = False
    for gene in range(start, stop):
        sums[:] = 0
        values, rows = data[indptr[gene] : indptr[gene + 1]], indices[indptr[gene] : indptr[gene + 1]]
        for i in range(len(values)):
            group, value = groups[np.uintp(rows[i])], np.float64(values[i])
            if group < 0:
                continue
            if abs(value) > 0:
                _put(sums, _added(sums, group, value))
                negative = negative or values[i] < 0
                fractional = fractional or values[i] > np.floor(value)
            elif value != 0:
                missing[group, gene] += 1
        _store(sums, nonzero[:, gene], mean[:, gene], m2[:, gene])
    return negative, fractional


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
