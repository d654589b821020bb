"""The only code that knows dense from sparse from lazy matrices."""

import sys
from typing import Any, Protocol

import h5py
import numpy as np
import zarr
from anndata.abc import CSCDataset, CSRDataset

from .disk import OnDisk
from .memory import InMemory
from .moments import Moments
from .operation import Assignment, Form, Operation


class Matrix(Protocol):
    """Cells by features, in any container."""

    shape: tuple[int, int]
    lazy: bool
    """Whether reading a few cells can cost as much as reading all."""
    form: Form

    def moments(self, groups: np.ndarray, n_groups: int, columns: np.ndarray | None = None) -> Moments:
        """Summarise some ascending `columns` by group in one pass; cells of group -1 are passed over."""

    def rows(self, index: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Some cells, as a new dense float64 array."""

    def transform(self, operation: Operation, cells: Assignment) -> Any:
        """The result as a new matrix, which is lazy unless this one is in memory."""

    def collect(self, operation: Operation, cells: Assignment) -> np.ndarray:
        """A narrow, dense result, computed at once."""


def wrap(values: Any, n_jobs: int | None) -> Matrix:
    """Choose the reader for a container."""
    if isinstance(values, h5py.Dataset | zarr.Array | CSRDataset | CSCDataset):
        return OnDisk(values, n_jobs)
    # dask is optional, and slow to import; whoever holds a dask array has imported it.
    if (dask_array := sys.modules.get("dask.array")) and isinstance(values, dask_array.Array):
        from .lazy import Lazy

        return Lazy(values, n_jobs)
    return InMemory(values, n_jobs)


def computes(matrix: Matrix) -> bool:
    """Whether it is a dask array, whose values are not there until they are computed."""
    return type(matrix).__name__ == "Lazy"
