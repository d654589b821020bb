"""Rewriting the non-zero values of a matrix in memory with NumPy, whatever its container."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from .memory import InMemory
from .threads import run, spans

_VALUES_PER_TASK = 2**18

Rewrite = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From the values of some whole cells, their ascending rows and their columns, to new values."""


def rewrite_nonzero(block: InMemory, rewrite: Rewrite, dtype: np.dtype) -> Any:
    """A new matrix in the block's format, whose zeros are still zero."""
    cells = sp.csr_array(block.values)
    data = np.zeros(len(cells.data), dtype)

    def work(span: slice) -> None:
        start, stop = cells.indptr[span.start], cells.indptr[span.stop]
        rows = np.repeat(np.arange(span.start, span.stop), np.diff(cells.indptr[span.start : span.stop + 1]))
        kept = np.flatnonzero(cells.data[start:stop])
        data[start + kept] = rewrite(cells.data[start + kept].astype(float), rows[kept], cells.indices[start + kept])

    n_cells = block.shape[0]
    run(work, spans(n_cells, _VALUES_PER_TASK * n_cells // max(cells.nnz, 1)), block.n_jobs, "Correcting")
    result = block.sparse_from(data, cells.indices.copy(), cells.indptr.copy())
    if block.format != "dense":
        result.eliminate_zeros()
    return result
