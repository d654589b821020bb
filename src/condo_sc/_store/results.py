"""Mapping a matrix from one file into another, a block at a time."""

import shutil
from pathlib import Path

import numpy as np

from .._matrix.disk import OnDisk
from .._matrix.operation import Assignment, Operation
from .arrays import Growing
from .copying import ARRAY
from .elements import SPARSE, Element


def check_room(matrix: OnDisk, operation: Operation, folder: Path) -> None:
    """Refuse at once a dense result that would fill the disk only after a long time."""
    if matrix.format == "dense" or (form := operation.result(matrix.form)).sparse:
        return
    size, free = matrix.shape[0] * form.width * form.dtype.itemsize, shutil.disk_usage(folder).free
    if size > free:
        raise ValueError(
            f"A dense result would take {size / 1e9:,.1f} GB before compression, and the disk has {free / 1e9:,.1f} GB "
            "free. Keep sparse data sparse with --keep-zeros, or correct an embedding with --obsm."
        )


def write_result(matrix: OnDisk, operation: Operation, cells: Assignment, group: Element, key: str) -> Element:
    like = matrix.element if matrix.format == "dense" else matrix.element["data"]
    form, axis = operation.result(matrix.form), int(matrix.by_gene(operation))
    shape, blocks = (matrix.shape[0], form.width), matrix.transform_blocks(operation, cells)
    if not form.sparse:
        array = Growing(group, key, shape, form.dtype, like, axis)
        for _, block in blocks:
            array.append(block)
        array.finish().attrs.update(ARRAY)
        return group[key]

    out = group.create_group(key)
    out.attrs.update({"encoding-type": SPARSE[axis], "encoding-version": "0.1.0", "shape": list(shape)})
    old_indices, old_indptr = matrix.element["indices"], matrix.element["indptr"]
    data = Growing(out, "data", like.shape, form.dtype, like)
    indices = Growing(out, "indices", like.shape, _holding(shape[1 - axis], old_indices.dtype), old_indices)
    indptr = np.zeros(shape[axis] + 1, np.int64)
    for place, block in blocks:
        span, size = place[axis], block.indptr[-1]
        indptr[span.start + 1 : span.stop + 1] = indptr[span.start] + block.indptr[1:]
        data.append(block.data[:size])
        indices.append(block.indices[:size])
    starts = Growing(out, "indptr", indptr.shape, _holding(indptr[-1], old_indptr.dtype), old_indptr)
    starts.append(indptr)
    for part in (data, indices, starts):
        part.finish()
    return group[key]


def _holding(largest: int, dtype: np.dtype) -> np.dtype:
    """The input's type of index, if it is wide enough."""
    return np.dtype(
        next(t for t in (dtype, np.int32, np.int64) if np.dtype(t).kind in "iu" and np.iinfo(t).max >= largest)
    )
