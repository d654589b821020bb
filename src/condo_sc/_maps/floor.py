"""Maps of data whose undetected values sit at a floor other than zero, as after a pseudocount or scaling.

The floor takes the place of zero: `keep_zeros` keeps values at the floor, and `nonnegative` lets none fall below it.
"""

from dataclasses import dataclass

import numpy as np

from .._matrix.floor import lower, restore
from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form
from .base import Map, take_genes

_VALUES_PER_TASK = 2**19


@dataclass(frozen=True)
class AboveFloor(Map):
    """``inner(x - floor) + new_floor``; both are (sources, genes), and the new floor is the target's."""

    inner: Map
    floor: np.ndarray
    new_floor: np.ndarray
    tolerance: float
    """A value this near to the floor is at it."""

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        floors = self.floor, self.new_floor
        fits = all(part.shape == (n_sources, n_genes) and np.isfinite(part).all() for part in floors)
        return fits and self.inner.is_sound(n_sources, n_genes)

    def reindex(self, genes: np.ndarray) -> "AboveFloor":
        floor, new_floor = (take_genes(part, genes, 0) for part in (self.floor, self.new_floor))
        return AboveFloor(self.inner.reindex(genes), floor, new_floor, self.tolerance)

    @property
    def fitted_genes(self) -> np.ndarray:
        return self.inner.fitted_genes

    @property
    def needed_genes(self) -> np.ndarray:
        return self.inner.needed_genes

    @property
    def reads_names(self) -> bool:
        return self.inner.reads_names

    def changes(self, cells: Assignment) -> np.ndarray:
        return self.inner.changes(cells)

    def parameters(self) -> dict[str, np.ndarray]:
        return self._in_given_units(self.inner.parameters(), slice(None))

    def by_state(self) -> dict[str, np.ndarray]:
        states = self.inner.by_state()
        return self._in_given_units(states, states["source"]) if states else {}

    def _in_given_units(self, arrays: dict[str, np.ndarray], sources: slice | np.ndarray) -> dict[str, np.ndarray]:
        shift = arrays["shift"] + self.new_floor[sources] - arrays.get("scale", 1) * self.floor[sources]
        lift = {"lift": arrays["lift"] + self.new_floor[sources]} if "lift_share" in arrays else {}
        return arrays | {"shift": shift} | lift

    def result(self, given: Form) -> Form:
        return given._replace(sparse=False)

    def apply(self, block: InMemory, cells: Assignment) -> np.ndarray:
        def write(values: np.ndarray, span: slice, out: np.ndarray) -> bool:
            sources = cells.source[span]
            lowered = lower(values, sources, self.floor, self.tolerance)
            mapped = self.inner.apply(InMemory(lowered), cells[span])
            return restore(values, lowered, mapped, sources, self.floor, self.new_floor, out)

        return block.rewrite_dense(write, _VALUES_PER_TASK)

    def onto_mean(self, weights: np.ndarray) -> "AboveFloor":
        floor = np.vstack([self.floor, self.new_floor[0]])
        mean = np.repeat([floor[-1] + weights @ (floor - floor[-1])], len(floor), axis=0)
        return AboveFloor(self.inner.onto_mean(weights), floor, mean, self.tolerance)

    def inverse(self) -> "AboveFloor":
        return AboveFloor(self.inner.inverse(), self.new_floor, self.floor, self.tolerance)
