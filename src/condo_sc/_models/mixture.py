"""The product of Gaussian mixtures: every stratum has a Gaussian of its own."""

import numpy as np

from .._design.design import Design
from .._stats.shrink import moderate
from .base import Model
from .conditional import PRIOR_DOF, Conditional


class Mixture(Model):
    """A combination of categories that the batch lacks gets the product of its categories' Gaussians (equation 23)."""

    def __init__(self, design: Design, batch: int) -> None:
        super().__init__(design, batch)
        self.unseen = np.setdiff1d(np.arange(len(self.strata)), self.own)
        if len(self.unseen):
            self.effects = design.strata.effects(additive=True)[self.strata]

    def __call__(self, observed: Conditional) -> Conditional:
        if not len(self.unseen):
            return observed
        members, experts = self.effects[self.own].T, self.effects[self.unseen]
        seen = members @ observed.seen
        mean = members @ observed.total / np.maximum(seen, 1)
        between = (observed.mean - mean[:, None]) ** 2 * observed.seen
        squares = members @ observed.residual + np.einsum("ek,ekg->eg", members, between)
        pooled = squares.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        variance = moderate(squares, np.maximum(seen - 1, 0), pooled, PRIOR_DOF)
        precision = (seen > 0) / np.where(variance > 0, variance, 1.0)
        total = experts @ precision
        known = experts @ (seen == 0) == 0
        result = observed.spread(self.own, len(self.strata))
        result.cells[self.unseen] = self.cells[self.unseen, None] * known
        result.mean[self.unseen] = experts @ (precision * mean) / np.where(known, total, np.inf)
        result.variance[self.unseen] = (pooled > 0) / np.where(known, total, np.inf)
        return result


def mixtures(design: Design) -> list[Model]:
    return [Mixture(design, batch) for batch in range(len(design.batches))]
