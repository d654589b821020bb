"""Some cells of any matrix, held in memory as sparse as they were stored."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from . import wrap
from .disk import OnDisk
from .memory import InMemory
from .operation import Assignment, Form, Operation


class _Pick(Operation):
    """Keep the cells that have a source."""

    def result(self, given: Form) -> Form:
        return given

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        return block.values[np.flatnonzero(cells.source >= 0)]

    def for_genes(self, genes: slice) -> "_Pick":
        return self


def hold(values: Any, cells: np.ndarray) -> tuple[Any, np.ndarray]:
    """An array or CSR matrix in memory that has these ascending `cells`, and their rows in it.

    What is so already is not copied. Anything else is read once.
    """
    if isinstance(values, np.ndarray) or (sp.issparse(values) and values.format == "csr"):
        return values, cells
    matrix = wrap(values, None)
    if isinstance(matrix, OnDisk):
        wanted = np.full(matrix.shape[0], -1)
        wanted[cells] = 0
        parts = [part for _, part in matrix.transform_blocks(_Pick(), Assignment(wanted))]
        held = {"dense": np.vstack, "csr": sp.vstack, "csc": sp.hstack}[matrix.format](parts)
    else:
        held = matrix.values[cells] if isinstance(matrix, InMemory) else values[cells].compute()
    return held.tocsr() if sp.issparse(held) else held, np.arange(len(cells))
