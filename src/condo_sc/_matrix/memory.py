"""Dense, CSR and CSC matrices that are held in memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._utils.memory import require_memory
from .._utils.messages import either, option
from . import rewrite, scan
from .moments import Moments
from .operation import Assignment, Form, Operation
from .threads import run, serial_blas, spans

# Tasks are cut by the data alone, so that the number of threads never changes a sum.
_ROWS_PER_TASK = 8192
_VALUES_PER_TASK = 2**23


def result_dtype(dtype: np.dtype) -> np.dtype:
    """Floats keep their precision, and integers get one that holds them exactly."""
    if dtype.kind not in "biuf":
        raise TypeError(f"The matrix holds {dtype} values. Convert it to numbers, for example with `.astype(float)`.")
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def order_by_group(groups: np.ndarray) -> np.ndarray:
    """A stable order of codes from -1 up. NumPy sorts narrow integers by radix, in linear time."""
    return np.argsort(groups.astype(np.min_scalar_type(-int(groups.max(initial=0)) - 1)), kind="stable")


class InMemory:
    """A NumPy array or SciPy sparse matrix, which is only ever read."""

    lazy = False

    def __init__(self, values: Any, n_jobs: int | None = 1) -> None:
        if not sp.issparse(values):
            values = np.asarray(values)
        if values.ndim != 2:
            raise ValueError(f"Expected a matrix of cells by features, but the shape is {values.shape}.")
        self.n_jobs = n_jobs
        self.shape: tuple[int, int] = values.shape
        self.dtype = result_dtype(values.dtype)
        self.format: str = "dense" if not sp.issparse(values) else "csc" if values.format == "csc" else "csr"
        self.form = Form(self.shape[1], self.dtype, self.format != "dense")
        self.values: Any = values if self.format == "dense" else values.asformat(self.format)
        if values.dtype not in (np.float32, np.float64, np.int32, np.int64):
            self.values = self.values.astype(self.dtype)
        if self.format != "dense" and self._has_duplicates():
            self.values = self.values.copy()
            self.values.sum_duplicates()

    def rows(self, index: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Some cells, as a new dense float64 array."""
        part = self.values[index] if columns is None else self.values[np.ix_(index, columns)]
        return np.asarray(part if self.format == "dense" else part.toarray(), dtype=np.float64)

    def moments(self, groups: np.ndarray, n_groups: int, columns: np.ndarray | None = None) -> Moments:
        """Summarise some ascending `columns` by group; cells of group -1 are passed over."""
        columns = np.arange(self.shape[1]) if columns is None else columns
        if self.format == "csc":
            table, places = Moments.empty(n_groups, len(columns)), np.full(self.shape[1], -1)
            places[columns] = np.arange(len(columns))
            flags = self._run(partial(scan.scan_csc, self._parts, groups, places, table.arrays), "Reading")
        else:
            table, flags = self._scan_rows(groups, n_groups, columns)
        for seen in flags:
            table.note(*seen)
        return table

    def transform(self, operation: Operation, cells: Assignment) -> Any:
        return operation.apply(self, cells)

    collect = transform

    def scale_and_shift(self, table: rewrite.Table, keep_zeros: bool, sources: np.ndarray) -> Any:
        """``scale * x + shift``, between the floor and the ceiling. Cells of source -1 are copied."""
        if self.format != "dense" and keep_zeros:
            return self._rewrite_stored(table, sources)
        return self.rewrite_dense(
            lambda values, span, out: rewrite.rewrite_dense(values, sources[span], table, keep_zeros, out)
        )

    def rewrite_dense(
        self, write: Callable[[np.ndarray, slice, np.ndarray], bool], values_per_task: int | None = None
    ) -> np.ndarray:
        """A dense result, which ``write(values, cells, out)`` fills for runs of cells, saying whether all is finite.

        `values` are dense, and may be the same memory as `out`.
        """
        n_cells, n_genes = self.shape
        require_memory(
            n_cells * n_genes * self.dtype.itemsize,
            f"A dense result of {n_cells:,} x {n_genes:,}",
            f"Keep sparse data sparse with {option('keep_zeros', True)}, subset the genes, or correct an embedding "
            f"with {option('obsm', 'X_pca')}.{either(' The result for a dask array is computed block by block.', '')}",
        )
        if self.format == "dense":
            values, result = self.values, np.empty(self.shape, self.dtype)
        else:
            values = result = self.values.astype(self.dtype, copy=False).toarray(order="C")
        tasks = spans(n_cells, (values_per_task or _VALUES_PER_TASK) // max(n_genes, 1))
        with serial_blas():
            bounded = run(lambda span: write(values[span], span, result[span]), tasks, self.n_jobs, "Correcting")
        self.check_bounded(all(bounded))
        return result

    def sparse_from(self, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, layout: str = "csr") -> Any:
        """A matrix of this one's shape, format and container, from the parts of one in `layout`."""
        # Assigning the parts spares the constructor's pass over 64-bit indices, and its copy of them.
        container = {"csr": (sp.csr_array, sp.csr_matrix), "csc": (sp.csc_array, sp.csc_matrix)}[layout]
        result = container[sp.isspmatrix(self.values)](self.shape, dtype=data.dtype)
        result.data, result.indices, result.indptr = data, indices, indptr
        return result.toarray() if self.format == "dense" else result.asformat(self.format)

    def check_bounded(self, bounded: bool) -> None:
        if not bounded:
            raise ValueError(
                f"The cells to correct hold infinite values, or values that overflow {self.dtype} once corrected. "
                "Replace infinities with NaN, which is left in place; they often come from log(0)."
            )

    @property
    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.values.data, self.values.indices, self.values.indptr

    def _run(self, work: Any, label: str) -> list[Any]:
        """Run `work` on slices of the compressed axis of a sparse matrix."""
        n_lines = len(self.values.indptr) - 1
        return run(work, spans(n_lines, _VALUES_PER_TASK * n_lines // max(self.values.nnz, 1)), self.n_jobs, label)

    def _has_duplicates(self) -> bool:
        _, indices, indptr = self._parts
        width = self.shape[self.format == "csr"]
        return any(self._run(lambda s: scan.has_duplicates(indices, indptr[s.start : s.stop + 1], width), "Checking"))

    def _scan_rows(self, groups: np.ndarray, n_groups: int, columns: np.ndarray) -> tuple[Moments, list[scan.Seen]]:
        """Read one group at a time, so that its sums stay in the cache; a large group is read in pieces."""
        order = order_by_group(groups)
        edges = np.searchsorted(groups[order], np.arange(n_groups + 1))
        tasks: list[tuple[np.ndarray, int]] = []
        continued: list[int] = []
        for group in range(n_groups):
            rows = order[edges[group] : edges[group + 1]]
            for span in spans(len(rows), _ROWS_PER_TASK):
                tasks.append((rows[span], n_groups + len(continued) if span.start else group))
                if span.start:
                    continued.append(group)
        table = Moments.empty(n_groups + len(continued), len(columns))

        def read(task: tuple[np.ndarray, int]) -> scan.Seen:
            rows, slot = task
            line = tuple(array[slot] for array in table.arrays)
            if self.format == "dense":
                return scan.scan_dense(self.values, rows, columns, line)
            return scan.scan_csr(self._parts, self.shape[1], rows, columns, line)

        flags = run(read, tasks, self.n_jobs, "Reading")
        if continued:
            table[:n_groups].absorb(table[n_groups:], np.array(continued))
        return table[:n_groups], flags

    def _rewrite_stored(self, table: rewrite.Table, sources: np.ndarray) -> Any:
        _, indices, indptr = self._parts
        # The result gets its own indices: sorting or pruning either matrix must not rewrite the other.
        out = np.empty(indptr[-1], self.dtype), np.empty(indptr[-1], indices.dtype), indptr.copy()

        def write(span: slice) -> bool:
            if self.format == "csc":
                stored = slice(indptr[span.start], indptr[span.stop])
                out[1][stored] = indices[stored]
                # Entry 0 stays the identity, so that cells of source -1 need no branch.
                by_source = np.tile([1, 0, -np.inf, np.inf], (len(table.genes) + 1, 1))
                genes = np.arange(span.start, span.stop)
                return rewrite.rewrite_csc(self._parts, genes, sources, table, by_source, out[0])
            rows = span.start + order_by_group(sources[span])
            return rewrite.rewrite_csr(self._parts, rows, sources[rows].astype(np.int64), table, out)

        self.check_bounded(all(self._run(write, "Correcting")))
        return self.sparse_from(*out, self.format)
