"""What a method is given."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._design.design import Design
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
    names: pd.Index | None = None
    """Of all the matrix's columns, for messages."""
    replicates: bool = False
    """Whether the cells in the fit are technical replicates, whose spreads tell of no scale."""
    onto_mean: bool = False
    """Whether the target only anchors the comparison, so that its rates of detection are nothing to reach."""
    limited: bool = False
    """Whether the values are logarithms of expression, so that a limit which the fit finds holds for new cells too."""

    @property
    def lifts_zeros(self) -> bool:
        """Whether the map corrects how often genes are detected, as well as how high they are."""
        automatic = self.requested.keep_zeros is None and self.requested.method.lifts_zeros
        sparse = bool(self.options.keep_zeros) and not self.summaries[0].moments.negative
        return automatic and sparse and not self.onto_mean

    def rows(self, cells: np.ndarray, genes: np.ndarray | None = None) -> np.ndarray:
        """Some cells' values of the study's genes, or of some of them, as a new dense float64 array."""
        if genes is None and len(self.columns) == self.matrix.shape[1]:
            return self.matrix.rows(cells)
        return self.matrix.rows(cells, self.columns if genes is None else self.columns[genes])

    def take(self, genes: np.ndarray) -> "Study":
        """The study of some of its genes."""
        return replace(self, summaries=[one.take(genes) for one in self.summaries], columns=self.columns[genes])
