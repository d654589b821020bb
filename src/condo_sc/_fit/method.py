"""What a method is given, and what the engine knows of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._design.design import Design
from .._maps.base import Map
from .._matrix import Matrix
from .._summary.summary import Summary
from .options import Options


@dataclass(frozen=True)
class Study:
    """The evidence for one fit. Its genes are those that were asked for."""

    design: Design
    summaries: list[Summary]
    """One for each of the design's batches, the target first."""
    options: Options
    """With every automatic choice settled."""
    requested: Options
    """As the user gave them."""
    matrix: Matrix
    """With all its columns, for a method that needs more than moments."""
    columns: np.ndarray
    """(genes,) their ascending positions in the matrix."""

    def rows(self, cells: np.ndarray, genes: np.ndarray | None = None) -> np.ndarray:
        """Some cells' values of the study's genes, or of some of them, as a new dense float64 array."""
        if genes is None and len(self.columns) == self.matrix.shape[1]:
            return self.matrix.rows(cells)
        return self.matrix.rows(cells, self.columns if genes is None else self.columns[genes])

    def take(self, genes: np.ndarray) -> "Study":
        """The study of some of its genes."""
        return replace(self, summaries=[one.take(genes) for one in self.summaries], columns=self.columns[genes])


@dataclass(frozen=True)
class Method:
    fit: Callable[[Study], Map]
    """The map for a matrix of the study's genes alone."""
    mixes_features: bool = False
    """If so it takes only a few hundred, and neither keeps zeros nor skips NaN."""
    has_covariance: bool = False
    draws_cells: bool = False
    """Whether its conditional models are samplers."""
    takes_counts: bool = False
    lifts_zeros: bool = False
    """Whether it may lift some zeros of sparse data unless told to keep them."""
    across: Callable[[Matrix, Matrix, Design, Options], Map] | None = None
    """The fit between a source and a target with different features, if it has one."""
