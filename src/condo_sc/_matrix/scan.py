"""Kernels that read dense, CSR and CSC values into a table of moments.

A row of `sums` is (count, largest value, sum, sum of squares), which share a cache line. The sums run in float64 about
the largest value so far, so that a large mean costs no precision and a constant gene has exactly no variance. The table
has a column for each of `genes`. Each scan returns, of all the values that it read, whether one is negative, whether
one is a fraction, and how many are non-zero and NaN.
"""

import numpy as np

from .threads import kernel

Table = tuple[np.ndarray, ...]
Seen = tuple[bool, bool, int, int]


@kernel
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


@kernel
def _plus(count: float, top: float, total: float, squares: float, value: float) -> tuple[float, float, float, float]:
    x = np.float64(value)
    return count + 1, x if x > top else top, total + x, squares + x * x


@kernel
def _add_positive(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> int:
    """Add rows to empty sums for as long as their values are positive, as an atlas's are. Returns how many it added.

    The squares of 32-bit values are exact in float64, so here the sums can run about zero and be moved at the end.
    """
    n_added = 0
    for row in rows:
        values, genes = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        positive = True
        for i in range(len(values)):
            positive &= values[i] > 0
        if not positive:
            break
        # Reading several rows before writing any spares the processor from waiting on each write. Past the end, the
        # last value is read and written again, to the same effect.
        last = len(values) - 1
        for i in range(0, len(values), 4):
            j, k, m = np.uintp(min(i + 1, last)), np.uintp(min(i + 2, last)), np.uintp(min(i + 3, last))
            a, b, c, d = np.uintp(genes[np.uintp(i)]), np.uintp(genes[j]), np.uintp(genes[k]), np.uintp(genes[m])
            first = _plus(sums[a, 0], sums[a, 1], sums[a, 2], sums[a, 3], values[np.uintp(i)])
            second = _plus(sums[b, 0], sums[b, 1], sums[b, 2], sums[b, 3], values[j])
            third = _plus(sums[c, 0], sums[c, 1], sums[c, 2], sums[c, 3], values[k])
            sums[d, 0], sums[d, 1], sums[d, 2], sums[d, 3] = _plus(
                sums[d, 0], sums[d, 1], sums[d, 2], sums[d, 3], values[m]
            )
            sums[a, 0], sums[a, 1], sums[a, 2], sums[a, 3] = first
            sums[b, 0], sums[b, 1], sums[b, 2], sums[b, 3] = second
            sums[c, 0], sums[c, 1], sums[c, 2], sums[c, 3] = third
        n_added += 1
    for gene in range(len(sums)):
        count, top, total = sums[gene, 0], sums[gene, 1], sums[gene, 2]
        sums[gene, 2] = total - count * top
        sums[gene, 3] = sums[gene, 3] - top * (total + sums[gene, 2]) if sums[gene, 2] else 0.0
    return n_added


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
    n_added = _add_positive(data, indices, indptr, rows, sums) if data.itemsize == 4 else 0
    negative = fractional = False
    for i, row in enumerate(rows):
        values = data[indptr[row] : indptr[row + 1]]
        if i >= n_added:
            found = _add(sums, absent, indices[indptr[row] : indptr[row + 1]], values)
            negative, fractional = negative | found[0], fractional | found[1]
        elif not fractional:
            for j in range(len(values)):
                fractional |= values[j] > np.floor(values[j])
    n_nonzero, n_missing = _store(sums, absent, genes, line)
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
        found = _add(sums, absent, places[:n_stored], stored[:n_stored])
        negative, fractional = negative | found[0], fractional | found[1]
    n_nonzero, n_missing = _store(sums, absent, genes, line)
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
    every, slots = np.arange(len(mean)), np.empty(len(groups), np.int32)
    negative = fractional = False
    n_nonzero = n_missing = 0
    for gene in range(start, stop):
        sums, absent = np.zeros((len(mean), 4)), np.zeros(len(mean), np.int32)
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
    falls = np.flatnonzero(stored[1:] <= stored[:-1]) + 1 + indptr[0]
    # Sorted positions fall only where a row begins.
    ascending = len(falls) < len(indptr) and np.isin(falls, indptr).all()
    return not ascending and _repeats(indices, indptr, np.full(width, -1))


@kernel
def _repeats(indices: np.ndarray, indptr: np.ndarray, last_line: np.ndarray) -> bool:
    for line in range(len(indptr) - 1):
        for stored in range(indptr[line], indptr[line + 1]):
            if last_line[indices[stored]] == line:
                return True
            last_line[indices[stored]] = line
    return False
