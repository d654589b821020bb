"""The linear Gaussian model: category effects add up, and continuous confounders enter through a ridge regression."""

from .._design.design import Design
from .base import Model
from .regression import Regression


def linear_models(design: Design) -> list[Model]:
    effects, position = design.strata.effects(additive=True), design.strata.position
    candidates = [position] if position.size else []
    if position.shape[1] > 1:  # Only one of the confounders may matter to a gene.
        candidates += [axis[:, None] for axis in position.T]
    return [Regression(design, batch, effects, candidates) for batch in range(len(design.batches))]
