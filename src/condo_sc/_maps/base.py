"""What every kind of map can be asked."""

from abc import abstractmethod
from enum import IntEnum
from typing import ClassVar

import numpy as np

from .._matrix.operation import Assignment, Operation

NAMES = "<names>"
"""The technical column with a 64-bit hash of each cell's name, for a map that reads them."""


class Status(IntEnum):
    """What became of a gene in one source. The numbers are stored, so they never change."""

    CORRECTED = 0
    SHIFT_ONLY = 1
    """The scale is one, because the gene is constant or the batch is tiny."""
    ABSENT = 2
    """Left alone: the source or the target has nothing but zeros and NaN."""
    UNOBSERVED = 3
    """Left alone: the cells that could be compared do not show the gene."""
    SKIPPED = 4
    """Left alone: not among the genes asked for."""


STATUS_NAMES = tuple(status.name.lower().replace("_", " ") for status in Status)


class Map(Operation):
    """A learned correction, as a frozen dataclass.

    Its fields are what is stored: NumPy arrays, plain numbers, text and booleans, other maps, and tuples of those.
    A field that a later release adds needs a default.
    """

    GENE_ARRAYS: ClassVar[tuple[str, ...]] = ()
    """If all its arrays are (sources, genes), their names. A record then keeps them in ``varm``."""
    EMBEDS: ClassVar[bool] = False
    """Whether it turns genes into an embedding."""

    @abstractmethod
    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        """Whether the arrays of a map that was read from a file are finite and have the right shapes."""

    @abstractmethod
    def reindex(self, genes: np.ndarray) -> "Map":
        """The map for a matrix whose column i is gene ``genes[i]``; a column of -1 passes through."""

    @property
    @abstractmethod
    def fitted_genes(self) -> np.ndarray:
        """Positions of the genes that the fit was asked to correct."""

    @property
    def needed_genes(self) -> np.ndarray:
        """Positions of the genes without which it cannot be applied."""
        return np.empty(0, int)

    @property
    def reads_names(self) -> bool:
        return False

    def changes(self, cells: Assignment) -> np.ndarray:
        """(cells,) which of them it may change."""
        return cells.source >= 0

    def check_cells(self, cells: Assignment) -> None:
        """Refuse or warn of cells whose technical columns the fit never saw."""

    def parameters(self) -> dict[str, np.ndarray]:
        """(sources, genes) arrays for people to read, with `status` among them; none if it mixes the features."""
        return {}

    def by_state(self) -> dict[str, np.ndarray]:
        """If it has a map for each cell state: their (states,) `source` and `state`, and (states, genes) arrays."""
        return {}

    def coefficients(self) -> dict[str, np.ndarray]:
        """Whichever it has of `scale`, `shift` and `matrix`, with a first axis of sources."""
        return {name: values for name, values in self.parameters().items() if name in ("scale", "shift")}

    def then(self, other: "Map", own: np.ndarray, theirs: np.ndarray) -> "Map | None":
        """One map that does this and then `other`, if there is one. Their sources go to `own` and `theirs`."""
        return None

    def onto_mean(self, weights: np.ndarray) -> "Map":
        """The map of each source, and last of the target, onto their mean by these weights."""
        raise NotImplementedError

    def inverse(self) -> "Map":
        """The map from the target back to each source."""
        raise ValueError("This kind of map has no inverse. Fit another with the source and the target swapped.")


def take_genes(values: np.ndarray, genes: np.ndarray, fill: float) -> np.ndarray:
    """Reindex the last axis, with `fill` for a gene of -1."""
    return np.where(genes >= 0, values.take(genes, axis=-1), fill).astype(values.dtype)
