"""What all conditional models share."""

from abc import ABC, abstractmethod

import numpy as np

from .._design.design import Design
from .conditional import Conditional

# Far from a batch's cells its mean is an extrapolation, which counts as this share of the usual evidence.
_EXTRAPOLATION = 0.05


class Model(ABC):
    """Estimates one batch's conditional distributions. Work that all genes share belongs in the constructor."""

    unsmoothed = 1.0
    """Share of a stratum's sampling noise that is left in its mean."""

    def __init__(self, design: Design, batch: int) -> None:
        self.strata = np.flatnonzero(design.support[batch])
        """The strata at which the model answers."""
        self.own = np.flatnonzero(design.sizes[batch, self.strata])
        """Which of those have cells of the batch."""
        self.sizes = design.sizes[batch, self.strata[self.own]]
        typical = design.sizes.sum(axis=0)[self.strata] * self.sizes.sum() / design.sizes.sum()
        self.cells = np.maximum(design.cover[batch, self.strata], _EXTRAPOLATION * typical)

    @abstractmethod
    def __call__(self, observed: Conditional) -> Conditional:
        """Go from the batch's own strata to all that it supports, for a block of genes."""


def choose_model(design: Design, draws_cells: bool) -> str:
    """What ``model="auto"`` means for a design."""
    if draws_cells:
        return "kernel"
    if design.strata.position.size or design.strata.gram is not None:
        return "gp"
    return "linear" if design.additive else "mixture"
