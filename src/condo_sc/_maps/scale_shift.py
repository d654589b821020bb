"""A scale and a shift for each gene."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form
from .._matrix.rewrite import Table
from .base import Map, Status, take_genes


@dataclass(frozen=True)
class ScaleShift(Map):
    """``scale * x + shift``; the arrays are (sources, genes), and a standard error that is unknown is NaN."""

    scale: np.ndarray
    shift: np.ndarray
    scale_se: np.ndarray
    shift_se: np.ndarray
    status: np.ndarray
    keep_zeros: bool
    nonnegative: bool
    ceilings: tuple[float, ...] = field(default=(), kw_only=True)
    """If there are any, each source's. No value is raised above it."""
    GENE_ARRAYS: ClassVar[tuple[str, ...]] = ("scale", "shift", "scale_se", "shift_se", "status")

    @classmethod
    def identity(cls, n_sources: int, n_genes: int, keep_zeros: bool, nonnegative: bool) -> "ScaleShift":
        shape = (n_sources, n_genes)
        status = np.full(shape, Status.SKIPPED, np.int8)
        unknown = np.full(shape, np.nan)
        return cls(np.ones(shape), np.zeros(shape), unknown, np.zeros(shape), status, keep_zeros, nonnegative)

    def blank(self, n_sources: int, n_genes: int) -> "ScaleShift":
        """A map of this kind that changes nothing."""
        return ScaleShift.identity(n_sources, n_genes, self.keep_zeros, self.nonnegative)

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.GENE_ARRAYS}

    def parameters(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ScaleShift.GENE_ARRAYS}

    def reindex(self, genes: np.ndarray) -> Self:
        blank = self.blank(1, 1).arrays
        taken: dict[str, Any] = {name: take_genes(getattr(self, name), genes, blank[name].item()) for name in blank}
        return replace(self, **taken)

    def for_genes(self, genes: slice) -> "ScaleShift | None":
        return self.reindex(np.arange(self.scale.shape[1])[genes])

    @property
    def fitted_genes(self) -> np.ndarray:
        return np.flatnonzero((self.status != Status.SKIPPED).any(axis=0))

    def changes(self, cells: Assignment) -> np.ndarray:
        return np.append((self.status <= Status.SHIFT_ONLY).any(axis=1), False)[cells.source]

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        fits = all(part.shape == (n_sources, n_genes) for part in self.arrays.values())
        fits &= len(self.ceilings) in (0, n_sources) and all(ceiling >= 0 for ceiling in self.ceilings)
        return bool(fits and np.isfinite(self.scale).all() and np.isfinite(self.shift).all())

    def result(self, given: Form) -> Form:
        return given._replace(sparse=given.sparse and self.keep_zeros)

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        return block.scale_and_shift(self._table, self.keep_zeros, cells.source)

    @cached_property
    def _table(self) -> Table:
        floor = np.where(self.nonnegative & (self.status <= Status.SHIFT_ONLY), 0.0, -np.inf)
        ceilings = np.array(self.ceilings or [np.inf] * len(floor), float)
        return Table(np.stack([self.scale, self.shift, floor], axis=-1), ceilings)

    def then(self, other: Map, own: np.ndarray, theirs: np.ndarray) -> "ScaleShift | None":
        settings = self.keep_zeros, self.nonnegative
        if type(other) is not type(self) or (other.keep_zeros, other.nonnegative) != settings:
            return None
        if bool(self.ceilings) != bool(other.ceilings):
            return None
        n_sources = max(own.max(), theirs.max()) + 1
        early, late = (self.blank(n_sources, self.scale.shape[1]) for _ in range(2))
        for padded, mapping, sources in ((early, self, own), (late, other, theirs)):
            for name, values in mapping.arrays.items():
                getattr(padded, name)[sources] = values
        twice = (early.status <= Status.SHIFT_ONLY) & (late.status <= Status.SHIFT_ONLY)
        if (self.nonnegative or self.ceilings) and twice.any():  # A floor or a ceiling between two maps is not a map.
            return None
        ceilings = np.zeros(n_sources if self.ceilings else 0)
        if self.ceilings:
            np.maximum.at(ceilings, np.append(own, theirs), self.ceilings + other.ceilings)
        further = (name for name in self.GENE_ARRAYS if name not in ScaleShift.GENE_ARRAYS)
        return replace(
            late,
            **{name: getattr(early, name) + getattr(late, name) for name in further},
            scale=late.scale * early.scale,
            shift=late.scale * early.shift + late.shift,
            scale_se=np.where(twice, np.nan, np.where(early.status == Status.CORRECTED, early.scale_se, late.scale_se)),
            shift_se=np.where(twice, np.nan, early.shift_se + late.shift_se),
            status=np.minimum(early.status, late.status),
            ceilings=tuple(ceilings.tolist()),
        )

    def onto_mean(self, weights: np.ndarray) -> "ScaleShift":
        """Each map is followed by the mean of the inverses. A batch has no say in a gene that it leaves alone."""
        target = self.blank(1, self.scale.shape[1])
        target.status[:] = self.status.min(axis=0)
        arrays: dict[str, Any] = {name: np.vstack([own, target.arrays[name]]) for name, own in self.arrays.items()}
        whole = replace(self, **arrays, ceilings=self.ceilings + self.ceilings[:1])
        moved = whole.status <= Status.SHIFT_ONLY
        shares = weights[:, None] * moved / np.maximum(weights @ moved, 1e-300)
        scale = np.where(moved, (shares / whole.scale).sum(axis=0), 1)
        shift = scale * whole.shift - moved * (shares * whole.shift / whole.scale).sum(axis=0)
        unknown = np.full_like(scale, np.nan)
        return replace(whole, scale=scale * whole.scale, shift=shift, scale_se=unknown, shift_se=unknown.copy())

    def inverse(self) -> "ScaleShift":
        """The map from the target back to each source, without standard errors."""
        unknown = np.full_like(self.scale, np.nan)
        scale, shift = 1 / self.scale, -self.shift / self.scale
        return replace(self, scale=scale, shift=shift, scale_se=unknown, shift_se=unknown, ceilings=())
