"""A scale and a shift for each gene's detected values, and a share of its zeros that get a value too."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from .._matrix.lift import Lifted, Lifts, draw, map_and_lift
from .._matrix.memory import InMemory, order_by_group
from .._matrix.operation import Assignment
from .._matrix.rewrite import rewrite_csr
from .._matrix.rows import Rows
from .base import NAMES, Map
from .scale_shift import ScaleShift

LIFT_ARRAYS = ("lift_share", "lift", "lift_width")


@dataclass(frozen=True)
class Lifting(ScaleShift):
    """The arrays are (sources, genes).

    A hash of which genes a cell detects decides which of its zeros are lifted, and to what. So the result depends on
    neither the order of cells and genes, nor the blocks, nor the precision. Cells with few zeros or few other values
    would often share a hash, so their names are hashed too.
    """

    lift_share: np.ndarray
    lift: np.ndarray
    lift_width: np.ndarray
    """The share of zeros that are lifted, and the middle and width of the range that their values fill evenly."""
    key: np.ndarray
    """Each gene's part in the hash. It counts only if positive: if the source has both zeros and other values."""
    one_sided: np.ndarray
    """Whether only the source or only the target detects the gene, beyond chance."""
    GENE_ARRAYS: ClassVar[tuple[str, ...]] = (*ScaleShift.GENE_ARRAYS, *LIFT_ARRAYS, "key", "one_sided")

    @classmethod
    def of(cls, plain: ScaleShift) -> "Lifting":
        """The same map, which lifts nothing yet."""
        shape = plain.scale.shape
        return cls(
            **plain.arrays,
            **{name: np.zeros(shape, np.float32) for name in LIFT_ARRAYS},
            keep_zeros=True,
            nonnegative=plain.nonnegative,
            ceilings=plain.ceilings,
            key=np.zeros(shape, np.int32),
            one_sided=np.zeros(shape, bool),
        )

    def blank(self, n_sources: int, n_genes: int) -> "Lifting":
        return Lifting.of(super().blank(n_sources, n_genes))

    def parameters(self) -> dict[str, np.ndarray]:
        lifts = {"lifted": self.lift_share > 0, "lift_share": self.lift_share, "lift": self.lift}
        return super().parameters() | lifts | {"one_sided": self.one_sided}

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        return super().is_sound(n_sources, n_genes) and are_lifts(self.lift_share, self.lift, self.lift_width)

    @property
    def reads_names(self) -> bool:
        return len(self._lifts.genes) > 0

    def for_genes(self, genes: slice) -> ScaleShift | None:
        return None if self.reads_names else super().for_genes(genes)

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        if not self.reads_names:
            return super().apply(block, cells)

        def plan(matrix: Rows, rows: np.ndarray, span: slice) -> tuple[Lifted, Any]:
            sources, names = cells.source[span].astype(np.int64), cells.technical[NAMES][span]
            lifted, order = draw(matrix, rows, sources, sources, names, self._lifts), order_by_group(sources)
            return lifted, partial(rewrite_csr, matrix, rows[order], sources[order], self._table)

        return map_and_lift(block, plan)

    @cached_property
    def _lifts(self) -> Lifts:
        return Lifts.of(self.key, np.arange(len(self.key)), self.lift_share, self.lift, self.lift_width)

    def then(self, other: Map, own: np.ndarray, theirs: np.ndarray) -> ScaleShift | None:
        if np.isin(own, theirs).any() and (self.reads_names or other.reads_names):
            return None  # Each step hashes the cells by genes of its own.
        return super().then(other, own, theirs)

    def inverse(self) -> ScaleShift:
        """Of the scale and the shift. A lifted zero cannot be told from a value, and a silenced gene stays zero."""
        plain = {name: getattr(self, name) for name in ScaleShift.GENE_ARRAYS}
        mapping = ScaleShift(**plain, keep_zeros=True, nonnegative=self.nonnegative)
        return replace(mapping, scale=np.where(self.scale == 0, 1, self.scale)).inverse()


def are_lifts(share: np.ndarray, mean: np.ndarray, width: np.ndarray) -> bool:
    return bool(((share >= 0) & (share <= 1) & np.isfinite(mean) & np.isfinite(width)).all())
