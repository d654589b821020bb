"""What can be done to the cells of a matrix, as plain arrays that are cheap to send to a worker."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Elementwise:
    """``max(scale * x + shift, floor)`` for each gene."""

    table: np.ndarray
    """(sources, genes, 3): scale, shift and floor."""
    keep_zeros: bool


@dataclass(frozen=True)
class Linear:
    """``max(matrix @ x + shift, floor)`` on some columns; the others pass through."""

    matrix: np.ndarray
    """(sources, columns, columns)."""
    shift: np.ndarray
    """(sources, columns)."""
    floor: float
    columns: np.ndarray


Operation = Elementwise | Linear
