"""What kind of values a test is given, and their summaries by sample, which one pass over the matrix yields."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData
from scipy.sparse import issparse

from .._matrix import Matrix, wrap
from .._matrix.disk import OnDisk
from .._matrix.memory import InMemory
from .._matrix.moments import BYTES_PER_ENTRY, Moments
from .._matrix.operation import Assignment, Form, Operation
from .._utils.memory import require_memory
from .._utils.messages import either, option, warn
from ..pp._log_cpm import LARGEST_LOG, normalisation_of
from ._moderated import Rows

_PROBED_ROWS = 200
# Rows are taken to be cells from this many on if they are sparse, or shallow and rich in zeros; from that many always.
_CELLS_IF_SPARSE, _CELLS_ANYWAY = 100, 2000
_BULK_READS = 2e6
_LARGEST_LOG1P = 10  # scanpy's usual 10,000 counts a cell give at most 9.2.


@dataclass(frozen=True)
class Kind:
    counts: bool
    cells: bool
    log1p: bool
    base: float
    """Of the logarithm that the values are, or that single cells' counts are given."""
    trend: bool
    """Whether they are logs of bulk counts, whose variance falls as their mean rises."""
    unit: float
    """For counts, a usual row's total. For `log1p` values, about what one read adds before the logarithm."""


def kind_of(adata: AnnData, matrix: Matrix, rows: np.ndarray, base: float | None) -> Kind:
    """Judge by `uns`, and by some of the `rows`."""
    probe = matrix.rows(rows[:: -(-len(rows) // _PROBED_ROWS)])
    values = probe[np.isfinite(probe)]
    positive, signed = values[values > 0], bool((values < -1e-6).any())
    zeros, largest = (values == 0).sum() / max(values.size, 1), values.max(initial=0)
    plain = not signed and values.size == probe.size and len(positive) > 0
    counts = plain and base is None and not (positive % 1).any()
    total = float(np.median(probe.sum(axis=1))) if counts else 0.0
    sparse = matrix.form.sparse or (zeros > 0.1 and total < _BULK_READS)
    cells = adata.n_obs >= (_CELLS_IF_SPARSE if sparse else _CELLS_ANYWAY)

    ours = normalisation_of(adata).get("method")
    declared = "log1p" in adata.uns and ours is None
    shaped = plain and ours is None and zeros > 0.1 and cells
    if base is None:
        usual = np.median(positive) if len(positive) else 0
        if usual > 1e5 if counts else not signed and largest > max(LARGEST_LOG, 3 * usual):
            warn(
                f"Values up to {largest:.3g} look neither logged nor like raw counts, so fold changes would mean "
                f"little. Pass estimated counts through {either('cs.pp.log_cpm', '--log-cpm')}, and take "
                f"{either('log2 of intensities, with NaN for zeros', 'intensities with --log-intensities')}."
            )
        elif declared and signed:
            warn(f"These log1p values go below zero. If they were scaled, test the unscaled {option('layer')} instead.")
        stated = (adata.uns["log1p"] or {}).get("base") if declared and not counts else None
        base = stated or (np.e if counts or declared else _base_of_cells(probe) if shaped else 2)
    log1p = not counts and (shaped or (plain and declared))
    # Most of a cell's non-zero values stand for one read, or a few.
    unit = float(np.expm1(np.quantile(positive, 0.25) * np.log(base))) if log1p else total
    return Kind(counts, cells, log1p, float(base), ours == "log_cpm", unit)


def _base_of_cells(probe: np.ndarray) -> float:
    """A cell's two smallest values mostly stand for one read and two, which only the right base gives back."""
    smallest = np.array([own[:2] for cell in probe if len(own := np.unique(cell[cell > 0])) > 1]).reshape(-1, 2)
    for base in (np.e, 2, 10):
        one, two = np.expm1(np.minimum(smallest, LARGEST_LOG) * np.log(base)).T
        if 2 * np.isclose(two, 2 * one, rtol=1e-4).sum() > len(probe):
            return base
    return np.e if probe.max() < _LARGEST_LOG1P else 2


def sums(matrix: Matrix, kind: Kind, groups: np.ndarray) -> np.ndarray:
    """(groups, genes) summed counts. Values from log1p are summed without it, in units of about one read."""
    moments = _moments(matrix, groups, _Unlog(np.log(kind.base)) if kind.log1p else None)
    if moments.missing.any() or (moments.mean < -1e-3).any():
        raise ValueError("Some cells have counts and others missing or negative values. Pass one kind of values.")
    totals = moments.nonzero * np.maximum(moments.mean, 0)
    return totals / kind.unit if kind.log1p else totals.round()


def logs(matrix: Matrix, kind: Kind, groups: np.ndarray) -> Rows:
    """Each group's values, in log2."""
    moments = _moments(matrix, groups, _Normalise(kind.unit) if kind.counts else None)
    n = np.bincount(groups[groups >= 0])[:, None] - moments.missing
    mean = moments.mean * (moments.nonzero / np.maximum(n, 1))
    squares = moments.m2 + moments.nonzero * (moments.mean - mean) ** 2 + (n - moments.nonzero) * mean**2
    return Rows(mean * np.log2(kind.base), n, squares * np.log2(kind.base) ** 2)


def _moments(matrix: Matrix, groups: np.ndarray, operation: Operation | None) -> Moments:
    n_groups, cells = int(groups.max()) + 1, Assignment(groups)
    require_memory(
        4.0 * BYTES_PER_ENTRY * n_groups * matrix.shape[1],
        f"Testing {n_groups:,} samples",
        f"Pool cells with {option('sample_key')}, or test one cell type at a time.",
    )
    if operation is None:
        moments = matrix.moments(groups, n_groups)
    elif isinstance(matrix, OnDisk):  # Its `transform` needs dask, which is optional.
        moments = Moments.empty(n_groups, matrix.shape[1])
        for (span, _), block in matrix.transform_blocks(operation, cells):
            present, place = np.unique(groups[span], return_inverse=True)
            skipped = int(present[0] < 0)
            moments.absorb(InMemory(block).moments(place - skipped, len(present) - skipped), present[skipped:])
    else:
        moments = wrap(matrix.transform(operation, cells), None).moments(groups, n_groups)
    if not np.isfinite(moments.mean).all():
        raise ValueError("The values hold infinities, which often come from log(0). Replace them with NaN.")
    return moments


class _KeepsZeros(Operation):
    def result(self, given: Form) -> Form:
        return given

    @staticmethod
    def _each(values: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        if not issparse(values):
            return function(values)
        return type(values)((function(values.data), values.indices, values.indptr), values.shape)


@dataclass(frozen=True)
class _Unlog(_KeepsZeros):
    log_base: float

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        return self._each(block.values, lambda x: np.expm1(x * block.dtype.type(self.log_base)))


@dataclass(frozen=True)
class _Normalise(_KeepsZeros):
    total: float

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        values = block.values
        factors = self.total / np.maximum(np.asarray(values.sum(axis=1)).reshape(-1, 1), 1)
        scaled = values.multiply(factors).asformat(block.format) if issparse(values) else values * factors
        return self._each(scaled, lambda x: np.log1p(x, dtype=block.dtype))
