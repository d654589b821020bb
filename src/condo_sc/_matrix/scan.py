"""Kernels that read dense, CSR and CSC values into a table of moments.

A row of `sums` is (count, largest value, sum, sum of squares), which share a cache line. The sums run in float64 about
the largest value so far, so that a large mean costs no precision and a constant gene has exactly no variance. The table
has a column for each of `genes`. Each scan returns, of all the values that it read, whether one is negative, whether
one is a fraction, and how many are non-zero and NaN.
"""

import numpy as np

from .rows import Rows
from .threads import kernel, subroutine

Table = tuple[np.ndarray, ...]
Seen = tuple[bool, bool, int, int]


@subroutine
def _add(sums: np.ndarray, missing: np.ndarray, slots: np.ndarray, values: np.ndarray) -> tuple[bool, bool]:
    """Add values to their slots, but for those of slot -1. Returns whether one is negative, and one a fraction."""
    negative = fractional = False
    for i in range(len(values)):
        if slots[i] < 0:
            continue
        row, value = np.uintp(slots[i]), np.float64(values[i])
        count, step = sums[row, 0], value - sums[row, 1]
        negative |= values[i] < 0
        fractional |= values[i] > np.floor(value)
        if step <= 0 and value != 0 and count > 0:
            sums[row, 0], sums[row, 2], sums[row, 3] = count + 1, sums[row, 2] + step, sums[row, 3] + step * step
        elif abs(value) > 0:
            sums[row, 3] += step * (count * step - 2 * sums[row, 2])
            sums[row, 0], sums[row, 1], sums[row, 2] = count + 1, value, sums[row, 2] - count * step
        elif value != 0:
            missing[row] += 1
    return negative, fractional


@kernel
def _store(sums: np.ndarray, absent: np.ndarray, slots: np.ndarray, table: Table) -> tuple[int, int]:
    """Write the `slots` of `sums` and `absent` into one line of a table, and count the non-zero and NaN of all."""
    nonzero, mean, m2, missing, largest = table
    for i in range(len(slots)):
        slot = np.uintp(slots[i])
        offset = sums[slot, 2] / (sums[slot, 0] + (sums[slot, 0] == 0))
        nonzero[i], largest[i], mean[i] = sums[slot, 0], sums[slot, 1], sums[slot, 1] + offset
        m2[i] = abs(sums[slot, 3] - sums[slot, 2] * offset)
        if absent[slot]:  # Pages of zeros that are never written take no memory.
            missing[i] = absent[slot]
    n_nonzero = n_missing = 0
    for row in range(len(sums)):
        n_nonzero += int(sums[row, 0])
        n_missing += absent[row]
    return n_nonzero, n_missing


def _empty_sums(width: int) -> tuple[np.ndarray, np.ndarray]:
    """Sums of which no row lies across two cache lines, and counts of NaN."""
    room = np.zeros(4 * width + 3)
    return room[-room.ctypes.data % 32 // 8 :][: 4 * width].reshape(width, 4), np.zeros(width, np.int32)


def scan_csr(matrix: Rows, width: int, rows: np.ndarray, genes: np.ndarray, line: Table) -> Seen:
    """Summarise `rows` as one group."""
    sums, absent = _empty_sums(width)
    positive = negative = fractional = False
    if matrix[0].itemsize == 4:
        positive, fractional = _add_positive(matrix, rows, sums)
    if not positive:
        sums[:] = 0
        negative, fractional = _add_sparse(matrix, rows, sums, absent)
    return negative, fractional, *_store(sums, absent, genes, line)


@kernel
def _add_positive(matrix: Rows, rows: np.ndarray, sums: np.ndarray) -> tuple[bool, bool]:
    """Fill empty sums if all values are positive, as an atlas's are. Returns whether they are, and one a fraction.

    The squares of 32-bit values are exact in float64, so here the sums can run about zero and be moved at the end.
    """
    data, indices, indptr = matrix
    positive, fractional = True, False
    for place in range(len(rows)):
        start, stop = np.uintp(indptr[rows[place]]), np.uintp(indptr[rows[place] + 1])
        for i in range(start, stop):
            gene, value = np.uintp(indices[i]), np.float64(data[i])
            top = sums[gene, 1]
            sums[gene, 0] += 1
            sums[gene, 1] = value if value > top else top
            sums[gene, 2] += value
            sums[gene, 3] += value * value
        # Checking afterwards finds the row in the cache.
        for i in range(start, stop):
            positive &= data[i] > 0
        if not positive:
            return False, False
        if not fractional:
            for i in range(start, stop):
                fractional |= data[i] > np.floor(data[i])
    for row in range(len(sums)):
        top, total = sums[row, 1], sums[row, 2]
        moved = total - sums[row, 0] * top
        squares = sums[row, 3] - top * (total + moved)
        sums[row, 2], sums[row, 3] = moved, squares if moved != 0 else 0.0
    return True, fractional


@kernel
def _add_sparse(matrix: Rows, rows: np.ndarray, sums: np.ndarray, absent: np.ndarray) -> tuple[bool, bool]:
    data, indices, indptr = matrix
    negative = fractional = False
    for place in range(len(rows)):
        start, stop = indptr[rows[place]], indptr[rows[place] + 1]
        found = _add(sums, absent, indices[start:stop], data[start:stop])
        negative, fractional = negative | found[0], fractional | found[1]
    return negative, fractional


def scan_dense(matrix: np.ndarray, rows: np.ndarray, genes: np.ndarray, line: Table) -> Seen:
    """Summarise `rows` as one group."""
    width = matrix.shape[1]
    sums, absent = _empty_sums(width)
    flags = _add_dense(matrix, rows, sums, absent, np.empty(width + 1, np.int32), np.empty(width + 1, matrix.dtype))
    return *flags, *_store(sums, absent, genes, line)


@kernel
def _add_dense(
    matrix: np.ndarray, rows: np.ndarray, sums: np.ndarray, absent: np.ndarray, places: np.ndarray, stored: np.ndarray
) -> tuple[bool, bool]:
    negative = fractional = False
    for place in range(len(rows)):
        values, n_stored = matrix[rows[place]], 0
        # Listing the non-zero values first avoids a branch that scattered zeros would make unpredictable.
        for gene in range(len(values)):
            places[np.uintp(n_stored)], stored[np.uintp(n_stored)] = gene, values[gene]
            n_stored += values[gene] != 0
        found = _add(sums, absent, places[:n_stored], stored[:n_stored])
        negative, fractional = negative | found[0], fractional | found[1]
    return negative, fractional


def scan_csc(matrix: Rows, groups: np.ndarray, places: np.ndarray, table: Table, genes: slice) -> Seen:
    """Summarise a run of genes in every group, into the columns at `places` (-1 for none)."""
    n_groups, slots = len(table[0]), np.empty(len(groups), np.int32)
    room = np.empty((n_groups, 4)), np.empty(n_groups, np.int32), np.arange(n_groups), slots
    return _scan_columns(matrix, groups, places, table, genes.start, genes.stop, room)


@kernel
def _scan_columns(
    matrix: Rows, groups: np.ndarray, places: np.ndarray, table: Table, start: int, stop: int, room: Table
) -> Seen:
    data, indices, indptr = matrix
    nonzero, mean, m2, missing, largest = table
    sums, absent, every, slots = room
    negative = fractional = False
    n_nonzero = n_missing = 0
    for gene in range(start, stop):
        for group in range(len(sums)):
            sums[group, 0] = sums[group, 1] = sums[group, 2] = sums[group, 3] = absent[group] = 0
        values, rows = data[indptr[gene] : indptr[gene + 1]], indices[indptr[gene] : indptr[gene + 1]]
        for i in range(len(rows)):
            slots[i] = groups[np.uintp(rows[i])]
        found = _add(sums, absent, slots, values)
        negative, fractional = negative | found[0], fractional | found[1]
        j = places[gene]
        line = nonzero[:, j], mean[:, j], m2[:, j], missing[:, j], largest[:, j]
        counts = _store(sums, absent, every[: len(every) if j >= 0 else 0], line)
        n_nonzero, n_missing = n_nonzero + counts[0], n_missing + counts[1]
    return negative, fractional, n_nonzero, n_missing


def has_duplicates(indices: np.ndarray, indptr: np.ndarray, width: int) -> bool:
    """Whether a row (column, for CSC) of a run stores a position twice, which stands for the sum of both."""
    stored = indices[indptr[0] : indptr[-1]]
    falls, starts = stored[1:] <= stored[:-1], indptr - indptr[0]
    # Sorted positions fall only where a row begins.
    falls[starts[(starts > 0) & (starts < len(stored))] - 1] = False
    return bool(falls.any()) and _repeats(indices, indptr, np.full(width, -1))


@kernel
def _repeats(indices: np.ndarray, indptr: np.ndarray, last_line: np.ndarray) -> bool:
    for line in range(len(indptr) - 1):
        for stored in range(indptr[line], indptr[line + 1]):
            if last_line[indices[stored]] == line:
                return True
            last_line[indices[stored]] = line
    return False
