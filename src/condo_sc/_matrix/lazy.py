"""dask arrays of dense, CSR or CSC blocks, on whichever scheduler is active.

Each pass is one graph, so that steps which all blocks depend on, such as a median, are computed once. Tasks change
none of their inputs, and are given only their own cells' labels; a map goes to each worker once.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import dask.threaded
import numpy as np
import scipy.sparse as sp
from dask.base import get_scheduler
from dask.callbacks import Callback

from .._utils.messages import progress
from .lines import Address, Lines
from .memory import InMemory, result_dtype
from .moments import Moments
from .operation import Assignment, Form, Operation
from .tally import Tally, absorb_genes, columns_within, merge, tally
from .threads import count_threads, spans

_FAN_IN = 4
_VALUES_PER_DENSE_BLOCK = 2**25


class Lazy:
    """A dask array, which is computed only to fit."""

    lazy = True

    def __init__(self, values: da.Array, n_jobs: int | None) -> None:
        if values.ndim != 2 or np.isnan(values.shape).any():
            raise ValueError(
                f"Expected a matrix of cells by features, but the shape is {values.shape}. If a size is unknown, call "
                "compute_chunk_sizes() first."
            )
        self.values, self.n_jobs = values, n_jobs
        self.shape: tuple[int, int] = values.shape
        self.dtype = result_dtype(values.dtype)
        self.form = Form(self.shape[1], self.dtype, sp.issparse(values._meta))

    def moments(self, groups: np.ndarray, n_groups: int, columns: np.ndarray | None = None) -> Moments:
        """Summarise some ascending `columns` by group in one pass; cells of group -1 are passed over."""
        columns = np.arange(self.shape[1]) if columns is None else columns
        table = Moments.empty(n_groups, len(columns))
        wanted = [i for i, cells in _blocks(self.values, 0) if (groups[cells] >= 0).any()]
        if not wanted:
            return table
        kept = np.isin(np.arange(self.shape[1]), columns)
        tallies = da.map_blocks(
            _tally,
            self.values.blocks[wanted] if len(wanted) < self.values.numblocks[0] else self.values,
            _by_block(groups.astype(np.int32), self.values).blocks[wanted],
            da.from_array(kept[None], (1, self.values.chunks[1]), name=False),
            chunks=(1, 1),
            meta=np.empty((0, 0), object),
            name=_name("tally"),
        )
        # The tree is fixed by the chunks, so that the number of workers never changes a sum.
        merged = da.reduction(
            tallies,
            chunk=_unchanged,
            combine=partial(_merge, last=False),
            aggregate=partial(_merge, last=True),
            axis=0,
            keepdims=True,
            split_every=_FAN_IN,
            dtype=object,
            meta=tallies._meta,
            name="condo-moments",
        )
        for (part, _), (_, genes) in zip(self._compute(merged)[0][0], _blocks(self.values, 1, True), strict=True):
            absorb_genes(table, part.moments, part.groups, columns_within(columns, genes)[0])
        return table

    def rows(self, index: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Some cells, as a new dense float64 array."""
        columns = np.arange(self.shape[1]) if columns is None else columns
        blocks, parts, places = self.values.to_delayed(optimize_graph=False), [], []
        for j, across, genes in _locate(columns, self.values, 1):
            for i, down, cells in _locate(index, self.values, 0):
                parts.append(dask.delayed(_pick)(blocks[i, j], cells, genes))
                places.append(np.ix_(down, across))
        result = np.empty((len(index), len(columns)))
        for place, part in zip(places, self._compute(*parts), strict=True):
            result[place] = part
        return result

    def transform(self, operation: Operation, cells: Assignment) -> da.Array:
        """The result in dense or CSR blocks of whole cells, which is the layout that scanpy's PCA takes."""
        form = operation.result(self.form)
        values = self._by_cell(form.sparse or form.width < self.shape[1])
        labels = [_by_block(column, values) for column in (cells.source, *cells.technical.values())]
        container = sp.csr_matrix if sp.isspmatrix(self.values._meta) else sp.csr_array
        return da.map_blocks(
            _correct,
            values,
            dask.delayed(operation, traverse=False),
            *labels,
            names=list(cells.technical),
            sparse=form.sparse,
            chunks=(values.chunks[0], (form.width,)),
            meta=container((0, 0), dtype=form.dtype) if form.sparse else np.empty((0, 0), form.dtype),
            name=_name("correct"),
        )

    def collect(self, operation: Operation, cells: Assignment) -> np.ndarray:
        """A narrow, dense result, computed at once."""
        return self._compute(self.transform(operation, cells))[0]

    def _by_cell(self, sparse: bool) -> da.Array:
        """The input in blocks of whole cells, few enough to fit in memory once corrected."""
        values, (n_cells, n_genes) = self.values, self.shape
        whole = values.numblocks[1] == 1
        if whole and (sparse or not sp.issparse(values._meta)):
            return values
        step = max(_VALUES_PER_DENSE_BLOCK // max(n_genes, 1), 1)
        if sparse:
            step = max(step, n_cells // values.npartitions)
        heights = tuple(span.stop - span.start for height in values.chunks[0] for span in spans(height, step))
        if sp.issparse(values._meta):
            container = sp.csr_matrix if sp.isspmatrix(values._meta) else sp.csr_array
            values = values.map_blocks(container, meta=container((0, 0), dtype=values.dtype))
        return values.rechunk((heights or (0,), -1), method="tasks")

    def _compute(self, *parts: Any) -> tuple[Any, ...]:
        if get_scheduler(collections=parts) is not dask.threaded.get:
            return dask.compute(*parts)
        bar: Iterator[int] = iter(())

        def start(_: Any, state: dict[str, Any]) -> None:
            nonlocal bar
            n_tasks = len(state["ready"]) + len(state["waiting"])
            bar = iter(progress(range(n_tasks), n_tasks, "Reading"))
            next(bar, None)

        # Callbacks that are passed replace those that the user has registered.
        callbacks = [*Callback.active, (None, start, None, lambda *_: next(bar, None), None)]
        # dask's shared pool ignores n_jobs, and hangs in a forked child, where its threads are gone.
        with ThreadPoolExecutor(count_threads(self.n_jobs or dask.config.get("num_workers", None))) as pool:
            return dask.compute(*parts, pool=pool, callbacks=callbacks)


def from_disk(lines: Lines, blocks: list[slice]) -> da.Array:
    """anndata's own lazy reader takes neither the arrays of its older files nor attributes of a fixed length."""
    sizes, width = tuple(span.stop - span.start for span in blocks) or (0,), (lines.width,)
    chunks, meta = (width, sizes) if lines.format == "csc" else (sizes, width), lines.read([slice(0, 0)])[:0, :0]
    return da.map_blocks(partial(_read, lines.address), chunks=chunks, meta=meta, name=_name("read"))


def _read(address: Address, block_info: Any) -> Any:
    return address.read(slice(*block_info[None]["array-location"][address.format == "csc"]))


def _name(step: str) -> str:
    return f"condo-{step}-{uuid4().hex}"


def _by_block(labels: np.ndarray, values: da.Array) -> da.Array:
    """A label for each cell, as a column that is cut as `values` is."""
    return da.from_array(labels[:, None], (values.chunks[0], 1), name=False)


def _blocks(values: da.Array, axis: int, empty: bool = False) -> list[tuple[int, slice]]:
    """The number and span of each block along an axis."""
    edges = pairwise(np.cumsum([0, *values.chunks[axis]]).tolist())
    return [(i, slice(start, stop)) for i, (start, stop) in enumerate(edges) if empty or stop > start]


def _locate(index: np.ndarray, values: da.Array, axis: int) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """For each block that `index` touches: its number, the places in `index`, and the places in the block."""
    order = np.argsort(index, kind="stable")
    ordered, found = index[order], []
    for i, span in _blocks(values, axis):
        start, stop = np.searchsorted(ordered, (span.start, span.stop))
        if stop > start:
            found.append((i, order[start:stop], ordered[start:stop] - span.start))
    return found


def _boxed(part: Tally, columns: np.ndarray) -> np.ndarray:
    box = np.empty((1, 1), object)
    box[0, 0] = part, columns
    return box


def _tally(block: Any, groups: np.ndarray, kept: np.ndarray) -> np.ndarray:
    columns = np.flatnonzero(kept)
    return _boxed(tally(block, groups[:, 0], columns, last=False), columns)


def _unchanged(box: np.ndarray, **_: Any) -> np.ndarray:
    return box


def _merge(boxes: np.ndarray, last: bool, **_: Any) -> np.ndarray:
    if not boxes.size:  # dask tries the function on an empty array.
        return boxes
    parts, columns = zip(*boxes[:, 0], strict=True)
    return _boxed(merge(parts, columns[0], last), columns[0])


def _pick(block: Any, cells: np.ndarray, genes: np.ndarray) -> np.ndarray:
    return InMemory(block).rows(cells, genes)


def _correct(block: Any, operation: Operation, *labels: np.ndarray, names: list[str], sparse: bool) -> Any:
    source, *technical = (column[:, 0] for column in labels)
    # The result must be of the kind that was announced, even if the input's blocks are not.
    if sparse:
        block = block.tocsr() if sp.issparse(block) else sp.csr_matrix(block)
    result = InMemory(block).transform(operation, Assignment(source, dict(zip(names, technical, strict=True))))
    return result.toarray() if sp.issparse(result) and not sparse else result
