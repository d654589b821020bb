"""Cells as the rows of a CSR matrix, which is how kernels that need whole cells read them."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .threads import kernel

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The data, indices and indptr of a CSR matrix."""


def as_rows(values: Any, dtype: np.dtype | None = None) -> Rows:
    """Some cells, dense or sparse, in the form that the kernels read."""
    if not sp.issparse(values):
        return _compress(np.ascontiguousarray(values, dtype))
    values = values.tocsr()
    return np.asarray(values.data, dtype), values.indices, values.indptr


@kernel
def _compress(matrix: np.ndarray) -> Rows:
    data, indices = np.empty(matrix.size + 1, matrix.dtype), np.empty(matrix.size + 1, np.int32)
    indptr, n_stored = np.zeros(len(matrix) + 1, np.int32), 0
    for row in range(len(matrix)):
        for gene in range(matrix.shape[1]):
            data[n_stored], indices[n_stored] = matrix[row, gene], gene
            n_stored += matrix[row, gene] != 0
        indptr[row + 1] = n_stored
    return data, indices, indptr
