"""Reading runs of the lines of a stored matrix: its cells, or its genes if it is CSC."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  It teaches HDF5 zstd and other codecs, for whoever reads a file.
import numpy as np
import scipy.sparse as sp

from .memory import result_dtype
from .sources import check_sources

# Reading through a gap this long costs about as much as starting another read.
_VALUES_PER_GAP = 2**14


class Lines:
    def __init__(self, element: Any, format: str, shape: tuple[int, int], span: slice | None = None) -> None:
        """With a `span`, only those lines of a sparse matrix can be read, and they are numbered from 0."""
        self.element, self.format, self.shape = element, format, shape
        length, self.width = shape[::-1] if format == "csc" else shape
        self._parts = [element] if format == "dense" else [element["data"], element["indices"]]
        self._values = self._parts[0]
        check_sources(element)
        self._dtype = result_dtype(self._values.dtype)
        if format != "dense":
            pointers = element["indptr"]
            self.indptr = pointers[slice(span.start, span.stop + 1) if span else ...].astype(np.int64)
            self._check(
                pointers.shape == (length + 1,)
                and (np.diff(self.indptr, prepend=0) >= 0).all()
                and self.indptr[-1] <= min(part.shape[0] for part in self._parts)
            )

    @property
    def address(self) -> "Address":
        return Address(self.element, self.format, self.shape)

    def runs(self, lines: np.ndarray) -> list[slice]:
        """The runs in which some ascending lines are cheapest to read."""
        starts, stops = (
            part * self.width if self.format == "dense" else self.indptr[part] for part in (lines, lines + 1)
        )
        # A chunk is decoded whole, so two runs should not share one.
        chunk = self._values.chunks[0] * (self.width if self.format == "dense" else 1) if self._values.chunks else 0
        if isinstance(self._values, h5py.Dataset) and not self._values.id.get_create_plist().get_nfilters():
            chunk = 0
        cuts = np.flatnonzero(starts[1:] - stops[:-1] > max(chunk, _VALUES_PER_GAP)) + 1
        return [slice(int(run[0]), int(run[-1]) + 1) for run in np.split(lines, cuts)]

    def read(self, runs: Sequence[slice]) -> Any:
        """The runs as one block."""
        if self.format == "dense":
            return _joined(self._parts[0], runs)
        stored = [slice(int(self.indptr[run.start]), int(self.indptr[run.stop])) for run in runs]
        data, indices = (_joined(part, stored) for part in self._parts)
        if indices.dtype not in (np.int32, np.int64):
            indices = indices.astype(np.int32 if indices.itemsize < 4 else np.int64)
        # The kernels check no bounds. Read as unsigned, a negative index is too large as well.
        self._check(not len(indices) or indices.view(f"u{indices.itemsize}").max() < self.width)
        sizes = np.concatenate([[0], *(np.diff(self.indptr[run.start : run.stop + 1]) for run in runs)])
        length = len(sizes) - 1
        # zarr reads a lost chunk as zeros, and a line has the index 0 only once.
        self._check(isinstance(self.element, h5py.Group) or len(indices) - np.count_nonzero(indices) <= length)
        # Assigning the parts spares the constructor's pass over 64-bit indices, and its copy of them.
        block = sp.csr_matrix((length, self.width)) if self.format == "csr" else sp.csc_matrix((self.width, length))
        block.data, block.indices = data.astype(self._dtype, copy=False), indices
        block.indptr = np.cumsum(sizes, dtype=indices.dtype)
        return block

    def _check(self, sound: object) -> None:
        if not sound:
            raise ValueError(
                f"The sparse matrix {self.element.name!r} is damaged: its indices do not fit its shape {self.shape}. "
                "Copy or write the file again."
            )


class Address:
    """Where a matrix is. An HDF5 file is opened again once it has been closed, or in another process."""

    def __init__(self, element: Any, format: str, shape: tuple[int, int]) -> None:
        self.element, self.format, self.shape = element, format, shape
        self.file: Path | None = None
        if isinstance(element, h5py.HLObject):
            file = element.file
            self.file, self.name = Path(file.filename).absolute(), element.name
            # HDF5 refuses to open a file that the process has open in another way.
            locks, best_effort = file.id.get_access_plist().get_file_locking()
            self.options = {"locking": bool(locks) and ("best-effort" if best_effort else True), "swmr": file.swmr_mode}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"element": None} if self.file else vars(self)

    def read(self, span: slice) -> Any:
        if self.file is None or self.element:
            return self._read(self.element, span)
        with h5py.File(self.file, **self.options) as file:
            return self._read(file[self.name], span)

    def _read(self, element: Any, span: slice) -> Any:
        lines = Lines(element, self.format, self.shape, span)
        return lines.read([span if self.format == "dense" else slice(0, span.stop - span.start)])


def _joined(array: Any, runs: Sequence[slice]) -> np.ndarray:
    try:
        return array[runs[0]] if len(runs) == 1 else np.concatenate([array[run] for run in runs])
    except (RuntimeError, ValueError) as error:  # What zarr's codecs raise.
        raise OSError(f"A part of the matrix is damaged ({error}). Copy or write the file again.") from error
