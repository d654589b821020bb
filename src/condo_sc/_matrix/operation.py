"""What a matrix needs to know of a map in order to apply it, in memory or a block at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Assignment:
    """What a map may know of each cell. It never holds a confounder."""

    source: np.ndarray
    """(cells,) the position of the cell's batch among the map's sources; -1 for a cell of none."""
    technical: dict[str, np.ndarray] = field(default_factory=dict)
    """Further (cells,) columns, such as the run order."""

    def __getitem__(self, cells: slice | np.ndarray) -> "Assignment":
        return Assignment(self.source[cells], {name: column[cells] for name, column in self.technical.items()})


class Form(NamedTuple):
    """The kind of a matrix."""

    width: int
    dtype: np.dtype
    sparse: bool


class Operation(ABC):
    """A function of each cell alone, so that the result is the same however the cells are cut into blocks."""

    @abstractmethod
    def result(self, given: Form) -> Form:
        """What :meth:`apply` makes of such a matrix. A sparse result may store more values than its input."""

    @abstractmethod
    def apply(self, block: Any, cells: Assignment) -> Any:
        """From a matrix in memory to a new array, or a sparse matrix in the same format and container."""

    def for_genes(self, genes: slice) -> "Operation | None":
        """The operation on a run of columns alone; None if it needs whole cells."""
        return None
