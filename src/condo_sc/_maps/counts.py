"""A factor for each gene's raw counts, rounded so that they stay whole."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._matrix.memory import InMemory
from .._matrix.nonzero import rewrite_nonzero
from .._matrix.operation import Assignment, Form
from .._stats.hashing import mix
from .._utils.messages import option
from .base import NAMES, Map, Status, take_genes

_DTYPE = np.dtype(np.int32)
# Cells that detect this many corrected genes hardly ever have the same counts in all of them.
_DISTINCT_FROM = 16


@dataclass(frozen=True)
class Counts(Map):
    """``scale * x``, rounded up as often as its fraction says, so that low counts keep their mean too.

    The arrays are (sources, genes). The rounding is decided by a hash of the cell's own counts and the gene's factor,
    so it depends on neither the order of cells and genes nor the blocks. Cells with the same few counts would all
    round the same way, so the name of a cell that detects few corrected genes is hashed too.
    """

    scale: np.ndarray
    status: np.ndarray
    by_name: bool = False
    """Whether names are hashed. A map that was saved without this field rounds by the counts alone."""
    GENE_ARRAYS = ("scale", "status")

    @property
    def reads_names(self) -> bool:
        return self.by_name

    @property
    def fitted_genes(self) -> np.ndarray:
        return np.flatnonzero((self.status != Status.SKIPPED).any(axis=0))

    def parameters(self) -> dict[str, np.ndarray]:
        shift, unknown = np.zeros_like(self.scale), np.full_like(self.scale, np.nan)
        return {
            "scale": self.scale,
            "shift": shift,
            "scale_se": unknown,
            "shift_se": unknown,
            "status": self.status,
        }

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        fits = all(part.shape == (n_sources, n_genes) for part in (self.scale, self.status))
        return bool(fits and (np.isfinite(self.scale) & (self.scale > 0)).all())

    def reindex(self, genes: np.ndarray) -> "Counts":
        scale, status = take_genes(self.scale, genes, 1.0), take_genes(self.status, genes, Status.SKIPPED)
        return replace(self, scale=scale, status=status)

    def onto_mean(self, weights: np.ndarray) -> "Counts":
        scale = np.vstack([self.scale, np.ones_like(self.scale[0])])
        status = np.vstack([self.status, self.status.min(axis=0)])
        moved = status <= Status.SHIFT_ONLY
        back = weights @ (moved / scale) / np.maximum(weights @ moved, 1e-300)
        return replace(self, scale=np.where(moved, scale * back, 1), status=status)

    def result(self, given: Form) -> Form:
        return given._replace(dtype=_DTYPE)

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        factors = np.vstack([self.scale, np.ones(self.scale.shape[1])])  # The last row serves source -1.
        # Single precision leaves out the last digits, in which fits on different blocks may differ.
        keys = mix(factors.astype(np.float32).view(np.uint32).astype(np.uint64)) * (factors != 1)

        def rewrite(values: np.ndarray, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
            place = cells.source[rows], genes
            scaled = values * factors[place]
            if not ((values > 0) & (values == np.floor(values)) & (scaled < np.iinfo(_DTYPE).max)).all():
                raise not_counts()
            key, starts = keys[place], np.flatnonzero(np.diff(rows, prepend=-1))
            cell = np.add.reduceat(mix(key * values.astype(np.uint64)), starts)
            if self.by_name:
                few = np.add.reduceat(key != 0, starts) < _DISTINCT_FROM
                cell[few] += cells.technical[NAMES][rows[starts[few]]]
            chance = mix(np.repeat(cell, np.diff(starts, append=len(rows))) ^ key) >> np.uint64(44)
            return np.floor(scaled + chance / 2**20)

        return rewrite_nonzero(block, rewrite, _DTYPE)


def not_counts() -> ValueError:
    return ValueError(
        f"{option('transform_type', 'counts')} takes raw counts: whole numbers from 0 to 2 billion, without NaN. Name "
        f"their {option('layer')}, and round estimated counts. For logged values, leave {option('transform_type')} out."
    )
