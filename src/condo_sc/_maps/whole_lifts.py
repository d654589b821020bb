"""How a local map that release 0.2 saved lifts zeros: all those of a gene in a state, to one value."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from .._matrix.blend import Group
from .._matrix.lift import Lifted
from .._matrix.rows import Rows


def lift_whole(
    matrix: Rows, rows: np.ndarray, groups: Sequence[Group], lifts: Sequence[np.ndarray], counted: np.ndarray
) -> Lifted:
    """`lifts` are each source's (states, genes) values, and the `rows` follow each other.

    A cell takes the genes of its likeliest state, largest lift first, that states with over half of its weight lift.
    It gains at most one value for each that it has among the (sources, genes) `counted`.
    """
    data, indices, indptr = matrix
    shape, span = (len(rows), counted.shape[1]), slice(indptr[rows[0]], indptr[rows[-1] + 1])
    places = indices[span], indptr[rows[0] : rows[-1] + 2] - span.start
    # 1 stands for a stored zero, 2 for NaN and 3 for any other value.
    kinds = sp.csr_array(((1 + (data[span] != 0) + (np.abs(data[span]) > 0)).astype(np.int8), *places), shape)
    found = [(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0, bool))]
    for source, cells, weights, _ in groups:
        lift = lifts[source]
        for state in np.flatnonzero((lift > 0).any(axis=1)):
            own = (weights.argmax(axis=1) == state) & (weights[:, state] > 0)
            genes = np.argsort(-lift[state], kind="stable")[: (lift[state] > 0).sum()]
            part = kinds[cells[own]]
            kind, allowed = part[:, genes].toarray(), (part == 3) @ counted[source].astype(int)
            chosen = (kind < 2) & (weights[own] @ (lift[:, genes] > 0) > 0.5)
            i, j = np.nonzero(chosen & (chosen.cumsum(axis=1) <= allowed[:, None]))
            found.append((cells[own][i], genes[j], (weights[own] @ lift[:, genes])[i, j], kind[i, j] == 0))
    cell, gene, value, new = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((gene, cell))
    starts, n_new = np.searchsorted(cell[order], np.arange(len(rows) + 1)), np.bincount(cell[new], minlength=len(rows))
    return Lifted(starts, gene[order].astype(np.int32), value[order].astype(data.dtype), n_new)
