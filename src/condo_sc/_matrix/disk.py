"""Dense, CSR and CSC matrices in an HDF5 file or a zarr store, read a block at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec
from itertools import chain, islice, pairwise
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from .._utils.memory import free_memory
from .._utils.messages import progress
from .lines import Lines
from .memory import InMemory, result_dtype
from .moments import Moments
from .operation import Assignment, Form, Operation
from .tally import absorb_genes, columns_within
from .threads import count_threads, spans

T = TypeVar("T")
R = TypeVar("R")

# Small enough for the allocator to reuse a block's memory, and large enough to outweigh merging its moments.
_VALUES_PER_BLOCK = 2**21
_LARGEST_ALIGNED_BLOCK = 2**26
_VALUES_PER_TRANSPOSE = 2**27
_BYTES_TO_TRANSPOSE = 64
_ENTRIES_PER_SLAB = 2**21
# More blocks in flight would add memory and little speed, as one thread writes or merges them.
_MOST_READERS = 4


class OnDisk:
    """An h5py or zarr array, or anndata's sparse dataset. Blocks are runs of cells, or of genes for CSC."""

    def __init__(self, values: Any, n_jobs: int | None) -> None:
        if len(values.shape) != 2:
            raise ValueError(f"Expected a matrix of cells by features, but the shape is {values.shape}.")
        self.n_jobs = n_jobs
        self.shape: tuple[int, int] = values.shape
        self.dtype = result_dtype(values.dtype)
        self.format: str = getattr(values, "format", "dense")
        self.form = Form(self.shape[1], self.dtype, self.format != "dense")
        self.lazy = self.format == "csc"
        self.element = values if self.format == "dense" else values.group
        self._lines = Lines(self.element, self.format, self.shape)

    def moments(self, groups: np.ndarray, n_groups: int, columns: np.ndarray | None = None) -> Moments:
        """Summarise some ascending `columns` by group in one pass; cells of group -1 are passed over."""
        kept = np.arange(self.shape[1]) if columns is None else columns
        table = Moments.empty(n_groups, len(kept))
        wanted = [span for span in self.spans() if self.format == "csc" or (groups[span] >= 0).any()]

        def work(span: slice) -> Iterable[tuple[np.ndarray, Moments]]:
            cells, genes = self.place(span)
            slabs = _summarise(InMemory(self._read(span)), groups[cells], columns_within(kept, genes)[1], self.n_jobs)
            # The first slab, usually the only one, is done on the reader's thread.
            return chain(list(islice(slabs, 1)), slabs)

        for span, slabs in self._stream(work, wanted, "Reading"):
            for present, part in slabs:
                absorb_genes(table, part, present, columns_within(kept, self.place(span)[1])[0])
        return table

    def rows(self, index: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Some cells, as a new dense float64 array."""
        every, columns = columns is None, np.arange(self.shape[1]) if columns is None else columns
        result = np.empty((len(index), len(columns)))
        along = columns if self.format == "csc" else index
        order, blocks = np.argsort(along, kind="stable"), self.spans()
        parts = np.split(order, np.searchsorted(along[order], [span.stop for span in blocks]))

        def work(part: np.ndarray) -> None:
            runs = self._lines.runs(along[part])
            read = np.concatenate([np.arange(run.start, run.stop) for run in runs])
            block, found = InMemory(self._read(*runs)), np.searchsorted(read, along[part])
            if self.format == "csc":
                result[:, part] = block.rows(index, found)
            else:
                result[part] = block.rows(found, None if every else columns)

        deque(self._stream(work, [part for part in parts if len(part)], "Reading"), 0)
        return result

    def transform(self, operation: Operation, cells: Assignment) -> Any:
        """The result as a dask array."""
        if find_spec("dask") is None:
            raise ImportError(
                "The result for data on disk is a dask array. Install dask with `pip install 'condo-sc[dask]'`, or "
                "write a corrected file with the command `condo-sc correct`, which needs no dask."
            )
        from .lazy import Lazy, from_disk

        return Lazy(from_disk(self._lines, self.spans()), self.n_jobs).transform(operation, cells)

    def collect(self, operation: Operation, cells: Assignment) -> np.ndarray:
        """A narrow, dense result, computed at once."""
        form = operation.result(self.form)
        result = np.empty((self.shape[0], form.width), form.dtype)
        for place, block in self.transform_blocks(operation, cells):
            result[place] = block
        return result

    def by_gene(self, operation: Operation) -> bool:
        """Whether the result's blocks are runs of genes."""
        return self.format == "csc" and operation.for_genes(slice(0, 0)) is not None

    def transform_blocks(self, operation: Operation, cells: Assignment) -> Iterable[tuple[tuple[slice, slice], Any]]:
        """The result in order, a block at a time, each with its cells and genes."""
        dense = not operation.result(self.form).sparse
        if self.format == "csc" and not self.by_gene(operation):
            return (
                ((span, slice(None)), InMemory(block, self.n_jobs).transform(operation, cells[span]))
                for span, block in self._by_cell(dense)
            )

        def work(span: slice) -> Any:
            own = operation.for_genes(span) if self.format == "csc" else operation
            assert own is not None
            return InMemory(self._read(span)).transform(own, cells[self.place(span)[0]])

        return ((self.place(span), block) for span, block in self._stream(work, self.spans(dense), "Correcting"))

    def place(self, span: slice) -> tuple[slice, slice]:
        """The cells and genes of a block."""
        return (slice(None), span) if self.format == "csc" else (span, slice(None))

    def spans(self, dense: bool = False) -> list[slice]:
        """Blocks of about equal size, as stored or once they are `dense`."""
        length, width = self.shape[::-1] if self.format == "csc" else self.shape
        if self.format != "dense" and not dense:
            indptr = self._lines.indptr
            cuts = np.searchsorted(indptr, np.arange(_VALUES_PER_BLOCK, indptr[-1], _VALUES_PER_BLOCK))
            return [slice(start, stop) for start, stop in pairwise(np.unique([0, *cuts, length]).tolist())]
        step = _VALUES_PER_BLOCK // max(width, 1)
        if self.format == "dense" and self.element.chunks:
            # A block that ends inside a chunk has that chunk decompressed twice.
            height = self.element.chunks[0]
            step = min(max(step // height, 1) * height, _LARGEST_ALIGNED_BLOCK // max(width, 1))
        return spans(length, step)

    def _by_cell(self, dense: bool) -> Iterator[tuple[slice, Any]]:
        """CSC as CSR blocks of whole cells. Each part of the cells that is held at once takes a pass over the file."""
        n_cells, n_values = self.shape[0], max(int(self._lines.indptr[-1]), 1)
        step = _VALUES_PER_BLOCK // max(self.shape[1], 1) if dense else _VALUES_PER_BLOCK * n_cells // n_values
        room = min(free_memory() // _BYTES_TO_TRANSPOSE, _VALUES_PER_TRANSPOSE)
        for part in spans(n_cells, max(room, _VALUES_PER_BLOCK) * n_cells // n_values):
            held = sp.hstack([block[part] for _, block in self._stream(self._read, self.spans(), "Reading")]).tocsr()
            for span in spans(held.shape[0], step):
                yield slice(part.start + span.start, part.start + span.stop), held[span]

    def _read(self, *runs: slice) -> Any:
        return self._lines.read(runs)

    def _stream(self, work: Callable[[T], R], tasks: Sequence[T], label: str) -> Iterable[tuple[T, R]]:
        readers = min(count_threads(self.n_jobs), _MOST_READERS)
        results = map(work, tasks) if readers == 1 else _ahead(work, tasks, readers)
        return progress(zip(tasks, results, strict=True), len(tasks), label)


def _summarise(
    block: InMemory, groups: np.ndarray, columns: np.ndarray, n_jobs: int | None
) -> Iterator[tuple[np.ndarray, Moments]]:
    """A block's groups and their moments, a slab at a time: shuffled cells would need a second table of full size."""
    present = np.flatnonzero(np.bincount(groups + 1)[1:])
    for slab in spans(len(present), _ENTRIES_PER_SLAB // max(len(columns), 1)):
        position = np.full(present[-1] + 2, -1)
        position[present[slab]] = np.arange(slab.stop - slab.start)
        yield present[slab], block.moments(position[groups], slab.stop - slab.start, columns)
        block.n_jobs = n_jobs


def _ahead(work: Callable[[T], R], tasks: Sequence[T], threads: int) -> Iterator[R]:
    """Results in order. Unlike ``Executor.map``, it runs only a few tasks ahead of whoever takes them."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
