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
        values = np.ascontiguousarray(values, dtype)
        data, indices = np.empty(values.size + 1, values.dtype), np.empty(values.size + 1, np.int32)
        _compress(values, matrix := (data, indices, np.zeros(len(values) + 1, np.int32)))
        return matrix
    values = values.tocsr()
    return np.asarray(values.data, dtype), values.indices, values.indptr


@kernel
def _compress(matrix: np.ndarray, out: Rows) -> None:
    (data, indices, indptr), n_stored = out, 0
    for row in range(len(matrix)):
        for gene in range(matrix.shape[1]):
            data[n_stored], indices[n_stored] = matrix[row, gene], gene
            n_stored += matrix[row, gene] != 0
        indptr[row + 1] = n_stored
