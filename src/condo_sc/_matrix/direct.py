"""Reading an uncompressed HDF5 array straight from its file.

h5py lets one thread at a time read or write, which makes it the slowest step of correcting a file. HDF5 says where
the bytes lie, and the system reads them for any number of threads, at under half the cost.
"""

import math
import os
from threading import Lock
from typing import Any

import h5py
import numpy as np

# Listing the chunks does not pay for a small read.
_FEWEST_VALUES = 2**18


def fastest(array: Any) -> Any:
    """Something that gives runs of the rows of an h5py or zarr array."""
    return _Direct(array) if isinstance(array, h5py.Dataset) and _is_plain(array) else array


def _is_plain(array: h5py.Dataset) -> bool:
    """Whether the file holds the rows as NumPy does, with nothing waiting to be written."""
    file, settings = array.file, array.id.get_create_plist()
    if not hasattr(os, "preadv") or (file.driver, file.mode, file.userblock_size) != ("sec2", "r", 0):
        return False
    if settings.get_nfilters() or array.id.get_type() != h5py.h5t.py_create(array.dtype):
        return False
    if array.chunks is None:
        return array.id.get_offset() is not None
    whole = array.chunks[1:] == array.shape[1:] and array.id.get_num_chunks() == -(-len(array) // array.chunks[0])
    return whole and hasattr(array.id, "chunk_iter")


class _Direct:
    def __init__(self, array: h5py.Dataset) -> None:
        self._array, self._shape, self._dtype = array, array.shape, array.dtype
        self._descriptor = array.file.id.get_vfd_handle()
        self._row_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        self._lock = Lock()
        self._runs: tuple[np.ndarray, np.ndarray] | None = None

    def __getitem__(self, rows: slice) -> np.ndarray:
        shape = (rows.stop - rows.start, *self._shape[1:])
        if math.prod(shape) < _FEWEST_VALUES:
            return self._array[rows]
        with self._lock:
            edges, offsets = self._runs = self._runs or self._find_runs()
        result = np.empty(shape, self._dtype)
        empty, position = result.reshape(-1).view(np.uint8), rows.start * self._row_bytes
        while len(empty):
            run = np.searchsorted(edges, position, "right") - 1
            offset = offsets[run] + position - edges[run]
            if not (size := os.preadv(self._descriptor, [empty[: edges[run + 1] - position]], offset)):
                raise OSError("The file ends before its data do. Copy or write it again.")
            empty, position = empty[size:], position + size
        return result

    def _find_runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges of the runs of the array's bytes that lie together in the file, and where each run starts there."""
        array, total = self._array, self._shape[0] * self._row_bytes
        if array.chunks is None:
            return np.array([0, total]), np.array([array.id.get_offset()])
        chunks: list[tuple[int, int]] = []
        array.id.chunk_iter(lambda chunk: chunks.append((chunk.chunk_offset[0], chunk.byte_offset)))
        starts, offsets = np.array(sorted(chunks)).T * [[self._row_bytes], [1]]
        apart = np.append(True, np.diff(offsets) != np.diff(starts))
        return np.append(starts[apart], total), offsets[apart]
