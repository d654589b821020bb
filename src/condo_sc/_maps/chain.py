"""Several maps, applied in turn."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form
from .base import Map


@dataclass(frozen=True)
class Chain(Map):
    """Each source belongs to one step. A step with no sources acts on the cells' technical columns alone."""

    steps: tuple[Map, ...]
    sizes: np.ndarray
    """(steps,) their numbers of sources. The chain's sources are those of each step in turn."""

    @property
    def fitted_genes(self) -> np.ndarray:
        return reduce(np.union1d, (step.fitted_genes for step in self.steps))

    @property
    def needed_genes(self) -> np.ndarray:
        return reduce(np.union1d, (step.needed_genes for step in self.steps))

    @property
    def reads_names(self) -> bool:
        return any(step.reads_names for step in self.steps)

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        steps = zip(self.steps, self.sizes, strict=True)
        return self.sizes.sum() == n_sources and all(step.is_sound(size, n_genes) for step, size in steps)

    def reindex(self, genes: np.ndarray) -> "Chain":
        return replace(self, steps=tuple(step.reindex(genes) for step in self.steps))

    def result(self, given: Form) -> Form:
        return reduce(lambda form, step: step.result(form), self.steps, given)

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        values = block.values
        for step, own in self._split(cells):
            values = step.apply(InMemory(values, block.n_jobs), own)
        return values

    def changes(self, cells: Assignment) -> np.ndarray:
        return np.any([step.changes(own) for step, own in self._split(cells)], axis=0)

    def check_cells(self, cells: Assignment) -> None:
        for step, own in self._split(cells):
            step.check_cells(own)

    def parameters(self) -> dict[str, np.ndarray]:
        return _stacked([step.parameters() for step, size in zip(self.steps, self.sizes, strict=True) if size])

    def coefficients(self) -> dict[str, np.ndarray]:
        return _stacked([step.coefficients() for step, size in zip(self.steps, self.sizes, strict=True) if size])

    def by_state(self) -> dict[str, np.ndarray]:
        found = zip((step.by_state() for step in self.steps), np.cumsum(self.sizes) - self.sizes, strict=True)
        return _stacked([states | {"source": states["source"] + first} for states, first in found if states])

    def onto_mean(self, weights: np.ndarray) -> "Chain":
        """Of a chain whose last step has all the sources."""
        steps = (*self.steps[:-1], self.steps[-1].onto_mean(weights))
        return Chain(steps, np.append(self.sizes[:-1], len(weights)))

    def _split(self, cells: Assignment) -> list[tuple[Map, Assignment]]:
        """Each step, with the cells as it knows them."""
        ends, source = np.cumsum(self.sizes), cells.source
        return [
            (step, replace(cells, source=np.where((start <= source) & (source < end), source - start, -1)))
            for step, start, end in zip(self.steps, ends - self.sizes, ends, strict=True)
        ]


def side_by_side(maps: list[Map], sizes: list[int]) -> Map:
    """One map whose sources are those of all the `maps`. They are merged if they can be, which saves passes."""
    merged, n_sources = maps[0], sizes[0]
    for step, size in zip(maps[1:], sizes[1:], strict=True):
        if (both := merged.then(step, np.arange(n_sources), n_sources + np.arange(size))) is None:
            return Chain(tuple(maps), np.array(sizes))
        merged, n_sources = both, n_sources + size
    return merged


def _stacked(tables: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    names = [name for table in tables[:1] for name in table if all(name in other for other in tables)]
    return {name: np.concatenate([table[name] for table in tables]) for name in names}
