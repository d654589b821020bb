"""The maps that a fit produces. They never read a confounder."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from .._blocks.operations import Elementwise, Linear


class Status(IntEnum):
    """What became of a gene in one source. The numbers are stored, so they never change."""

    CORRECTED = 0
    SHIFT_ONLY = 1
    """The scale is one, because the gene is constant or the batch is tiny."""
    ABSENT = 2
    """Left alone: the source or the target has nothing but zeros and NaN."""
    UNOBSERVED = 3
    """Left alone: the cells that could be compared do not show the gene."""
    SKIPPED = 4
    """Left alone: not among the genes asked for."""


STATUS_NAMES = tuple(status.name.lower().replace("_", " ") for status in Status)


@dataclass(frozen=True)
class ScaleShift:
    """``scale * x + shift``; the arrays are (sources, genes), and a standard error that is unknown is NaN."""

    scale: np.ndarray
    shift: np.ndarray
    scale_se: np.ndarray
    shift_se: np.ndarray
    status: np.ndarray
    keep_zeros: bool
    nonnegative: bool
    ARRAYS = ("scale", "shift", "scale_se", "shift_se", "status")

    @classmethod
    def identity(cls, n_sources: int, n_genes: int, keep_zeros: bool, nonnegative: bool) -> "ScaleShift":
        shape = (n_sources, n_genes)
        status = np.full(shape, Status.SKIPPED, np.int8)
        return cls(np.ones(shape), np.zeros(shape), np.zeros(shape), np.zeros(shape), status, keep_zeros, nonnegative)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.ARRAYS}

    def reindex(self, genes: np.ndarray) -> "ScaleShift":
        """The map for a matrix whose column i is gene ``genes[i]``; a column of -1 passes through."""
        result = ScaleShift.identity(len(self.scale), len(genes), self.keep_zeros, self.nonnegative)
        for name, values in self.arrays.items():
            np.copyto(result.arrays[name], values.take(genes, axis=1), where=genes >= 0)
        return result

    def operation(self) -> Elementwise:
        floor = np.where(self.nonnegative & (self.status <= Status.SHIFT_ONLY), 0.0, -np.inf)
        return Elementwise(np.stack([self.scale, self.shift, floor], axis=-1), self.keep_zeros)

    def inverse(self) -> "ScaleShift":
        """The map from the target back to each source, without standard errors."""
        unknown = np.full_like(self.scale, np.nan)
        return replace(self, scale=1 / self.scale, shift=-self.shift / self.scale, scale_se=unknown, shift_se=unknown)


@dataclass(frozen=True)
class Affine:
    """``matrix @ x + shift`` on the features at `columns`; the others pass through."""

    matrix: np.ndarray
    """(sources, columns, columns)."""
    shift: np.ndarray
    """(sources, columns)."""
    columns: np.ndarray
    nonnegative: bool
    keep_zeros = False

    def reindex(self, genes: np.ndarray) -> "Affine":
        """The map for a matrix whose column i is feature ``genes[i]``, which must include all that the map reads."""
        order = np.argsort(genes)
        return replace(self, columns=order[np.searchsorted(genes[order], self.columns)])

    def operation(self) -> Linear:
        return Linear(self.matrix, self.shift, 0.0 if self.nonnegative else -np.inf, self.columns)

    def inverse(self) -> "Affine":
        """The map from the target back to each source."""
        _, n_outputs, n_inputs = self.matrix.shape
        if n_outputs != n_inputs or (np.linalg.slogdet(self.matrix).sign == 0).any():
            raise ValueError(
                f"This map from {n_inputs} features to {n_outputs} has no inverse. To go the other way, fit another "
                "with the source and the target swapped."
            )
        matrix = np.linalg.inv(self.matrix)
        return replace(self, matrix=matrix, shift=-np.einsum("sij,sj->si", matrix, self.shift))

    def project(self, cells: np.ndarray) -> np.ndarray:
        """Map cells of the only source, which may have another number of features than the target."""
        if not np.isfinite(cells).all():
            raise ValueError("An affine map mixes features, so every value must be finite. Impute those that are not.")
        return np.maximum(cells @ self.matrix[0].T + self.shift[0], 0.0 if self.nonnegative else -np.inf)


Map = ScaleShift | Affine
