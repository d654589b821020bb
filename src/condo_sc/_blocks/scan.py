"""Kernels that read dense, CSR and CSC values into a table of moments.

Sums run in float64 about the first value seen, so that a large mean costs no precision and a constant gene has
exactly no variance. Each kernel returns whether it met a negative value, and whether it met a fraction.
"""

import numpy as np

from .threads import kernel, lean_kernel

Table = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@lean_kernel
def _add(sums: np.ndarray, slot: int, value: float) -> None:
    """Add to a row of (count, first value, sum, sum of squares), which share a cache line."""
    count = sums[slot, 0]
    if count == 0:
        sums[slot, 1] = value
    step = value - sums[slot, 1]
    sums[slot, 0] = count + 1
    sums[slot, 2] += step
    sums[slot, 3] += step * step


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
def _has_negative(values: np.ndarray) -> bool:
    found = False
    for i in range(len(values)):
        found |= values[i] < 0
    return found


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
        for i in range(len(values)):
            value = np.float64(values[i])
            if abs(value) > 0:
                _add(sums, np.uintp(genes[i]), value)
            elif value != 0:
                missing[group, genes[i]] += 1
        negative = negative or _has_negative(values)
        fractional = fractional or _has_fraction(values)
    _store(sums, nonzero[group], mean[group], m2[group])
    return negative, fractional


@kernel
def scan_dense(matrix: np.ndarray, rows: np.ndarray, table: Table, group: int) -> tuple[bool, bool]:
    """Summarise `rows` as one group."""
    nonzero, mean, m2, missing = table
    sums = np.zeros((mean.shape[1], 4))
    present = np.empty(mean.shape[1] + 1, np.uintp)
    negative = fractional = False
    for row in rows:
        values, n_present = matrix[row], 0
        # Listing the non-zero values first avoids a branch that scattered zeros would make unpredictable.
        for gene in range(len(values)):
            present[n_present] = gene
            n_present += values[gene] != 0
        for gene in present[:n_present]:
            value = np.float64(values[gene])
            if value == value:
                _add(sums, gene, value)
            else:
                missing[group, gene] += 1
        negative = negative or _has_negative(values)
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
                _add(sums, np.uintp(group), value)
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
