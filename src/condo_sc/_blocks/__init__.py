"""The only code that knows dense from sparse from lazy matrices."""

from typing import Any, Protocol

import numpy as np

from .memory import InMemory
from .moments import Moments
from .operations import Operation


class Matrix(Protocol):
    """Cells by features, in any container."""

    shape: tuple[int, int]
    lazy: bool
    """Whether reading values means computing or loading them."""

    def moments(self, groups: np.ndarray, n_groups: int) -> Moments:
        """Summarise the cells by group in one pass; those of group -1 are passed over."""

    def rows(self, index: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Some cells, as a new dense float64 array."""

    def transform(self, operation: Operation, sources: np.ndarray) -> Any:
        """A new matrix in which each cell is mapped as its source is; cells of source -1 are copied."""


def wrap(values: Any, n_jobs: int | None) -> Matrix:
    """Choose the reader for a container."""
    return InMemory(values, n_jobs)
