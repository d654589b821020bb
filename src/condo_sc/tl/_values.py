"""How a test reads its values, and their summaries by sample, which one pass over the matrix yields."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from .._anndata.provenance import origin
from .._anndata.reader import Input
from .._anndata.slots import X
from .._checks.values import holes
from .._design.labels import Labels
from .._matrix import Matrix
from .._matrix.mapped import mapped
from .._matrix.memory import InMemory
from .._matrix.moments import BYTES_PER_ENTRY
from .._matrix.operation import Assignment, Form, Operation
from .._summary.summary import Summary, summarise_groups
from .._utils.memory import require_memory
from .._utils.messages import option
from .._values.recognise import LARGEST_LOG
from .._values.values import AMOUNTS, Kind, Values
from ._moderated import Rows


def read_values(source: Input, batches: Labels, log_base: float | None) -> tuple[Values, float]:
    """What the values of the cells in `batches` are, with a base for all but counts; and their unit.

    For counts the unit is a usual row's total. For cells after ``log1p`` it is about what one read adds before that.
    """
    stated = source.stated if log_base is None else replace(source.stated, kind=Kind.LOGS, base=log_base)
    _, rows, values = source.probe(batches, stated)
    check_testable(source, values, rows, log_base is not None)
    if values.kind is Kind.COUNTS:
        if log_base is not None:
            raise ValueError(f"{option('log_base')} is for logarithms, and the values are {values}. Leave it out.")
        return values, float(np.median(rows.sum(axis=1)))
    base = log_base or values.base or stated.base or _usual_base(source, values)
    if not is_log1p(values):
        return replace(values, base=base), 1.0
    # Most of a cell's non-zero values stand for one read, or a few.
    return replace(values, base=base), float(np.expm1(np.quantile(rows[rows > 0], 0.25) * np.log(base)))


def check_testable(source: Input, values: Values, rows: np.ndarray, said_to_be_logs: bool = False) -> None:
    if values.holes:
        raise ValueError(f"{holes()} {values.way_to_logs if values.kind in AMOUNTS else ''}".rstrip())
    source.require(values, (Kind.COUNTS, Kind.LOGS, Kind.OTHER), "A linear model takes raw counts or logarithms")
    if values.kind is Kind.OTHER and not said_to_be_logs and np.nanmedian(np.abs(rows)) > LARGEST_LOG:
        raise ValueError(f"The values are too large to be logarithms. {Values(Kind.UNLOGGED).way_to_logs}")


def is_log1p(values: Values) -> bool:
    return values.kind is Kind.LOGS and values.cells and values.floor == 0


def _usual_base(source: Input, values: Values) -> float:
    """Arrays and intensities are logged to base 2. Log1p is as often natural, and a layer may hold anything."""
    if origin(source.adata, source.slot) == X and values.floor != 0:
        return 2.0
    raise ValueError(
        f"Fold changes depend on the base of the logarithms in {str(source.slot)!r}, which neither the values nor "
        f"their annotations show. Give it as {option('log_base', 2)}, or as {option('log_base', 2.718281828)} after "
        "scanpy's log1p or Seurat's NormalizeData."
    )


def sums(matrix: Matrix, values: Values, unit: float, groups: np.ndarray) -> np.ndarray:
    """(groups, genes) summed counts. Values from log1p are summed without it, in units of about one read."""
    moments = _summarise(matrix, groups, _Unlog(np.log(values.base)) if values.base else None).moments
    if moments.missing.any() or (moments.mean < -1e-3).any():
        raise ValueError("Some cells have counts and others missing or negative values. Pass one kind of values.")
    totals = moments.nonzero * np.maximum(moments.mean, 0)
    return totals / unit if values.base else totals if moments.fractional else totals.round()


def logs(matrix: Matrix, values: Values, unit: float, groups: np.ndarray) -> Rows:
    """Each group's values, in log2."""
    summary = _summarise(matrix, groups, None if values.base else _Normalise(unit))
    spread, factor = summary.moments.with_zeros(summary.sizes.astype(int)), np.log2(values.base or np.e)
    return Rows(spread.mean * factor, spread.n, spread.squares * factor**2)


def _summarise(matrix: Matrix, groups: np.ndarray, operation: Operation | None) -> Summary:
    n_groups, advice = (
        int(groups.max()) + 1,
        f"Pool cells with {option('sample_key')}, or test one cell type at a time.",
    )
    require_memory(4.0 * BYTES_PER_ENTRY * n_groups * matrix.shape[1], f"Testing {n_groups:,} samples", advice)
    matrix = matrix if operation is None else mapped(matrix, operation, Assignment(groups))
    return summarise_groups(matrix, groups, n_groups, np.arange(matrix.shape[1]), advice)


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
