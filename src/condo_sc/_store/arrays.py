"""New arrays in a file, stored as the input's are, and filled a block at a time."""

import math
from typing import Any

import h5py
import numpy as np
import zarr

from .elements import Element

_VALUES_PER_CHUNK = 2**18
# A shard is written whole, so a band of shards across the array is held in memory.
_VALUES_PER_BAND = 2**26
_VALUES_PER_NEW_BAND = 2**23
# Blosc, LZ4 and zstd. Other plugins lose precision, or store options that cannot be passed back to them.
_KEPT_PLUGINS = (32001, 32004, 32015)


class Growing:
    """A new array that is filled in order along one axis. One of one dimension may end at another length."""

    def __init__(self, group: Element, key: str, shape: tuple[int, ...], dtype: Any, like: Element, axis: int = 0):
        self.axis, self._written = axis, 0
        self._waiting: list[np.ndarray] = []
        if isinstance(group, zarr.Group):
            codecs: Any = like.compressors if isinstance(like, zarr.Array) else "auto"
            chunks, shards = _grid(shape, axis, like)
            self.array = group.create_array(
                key, shape=shape, dtype=dtype, chunks=chunks, shards=shards, compressors=codecs
            )
            self._step = (shards or chunks)[axis]
            return
        options = _filters(like) if all(shape) else {}
        if options or len(shape) == 1:
            options["chunks"] = _grid(shape, axis, None)[0]
        self._step = options["chunks"][axis] if len(shape) > 1 and options else 1
        self.array = group.create_dataset(key, shape, dtype, maxshape=(None,) if len(shape) == 1 else None, **options)

    def append(self, block: np.ndarray) -> None:
        self._waiting.append(block)
        length = sum(part.shape[self.axis] for part in self._waiting)
        # A chunk or shard that is written in pieces is read and compressed again for each.
        self._write(length - length % self._step)

    def finish(self) -> Element:
        self._write(sum(part.shape[self.axis] for part in self._waiting))
        if self.array.ndim == 1:
            self.array.resize((self._written,))
        return self.array

    def _write(self, length: int) -> None:
        if not length:
            return
        joined = np.concatenate(self._waiting, self.axis) if len(self._waiting) > 1 else self._waiting[0]
        ready, rest = np.split(joined, [length], self.axis)
        start, self._written = self._written, self._written + length
        self._waiting = [rest.copy()] if rest.size else []
        if self._written > self.array.shape[self.axis]:
            self.array.resize((self._written,))
        self.array[(slice(None),) * self.axis + (slice(start, self._written),)] = ready


def _grid(shape: tuple[int, ...], axis: int, like: Element) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """The shape of the chunks, and of the shards if `like` has them."""
    sizes = [max(size, 1) for size in shape]
    across, sharded = math.prod(sizes) // sizes[axis], getattr(like, "shards", None) is not None
    if sharded and like.shape == shape:
        chunks, shards, most = list(like.chunks), list(like.shards), max(_VALUES_PER_BAND // across, 1)
        chunks[axis] = min(chunks[axis], most)
        shards[axis] = min(shards[axis], most) // chunks[axis] * chunks[axis]
        return tuple(chunks), tuple(shards)
    chunks, band = sizes.copy(), max(_VALUES_PER_NEW_BAND // across, 1)
    chunks[axis] = min(sizes[axis], band, max(_VALUES_PER_CHUNK // across, math.isqrt(_VALUES_PER_CHUNK)))
    if len(shape) == 2:
        chunks[1 - axis] = min(across, _VALUES_PER_CHUNK // chunks[axis])
    shards = [-(-size // chunk) * chunk for size, chunk in zip(sizes, chunks, strict=True)]
    shards[axis] = min(shards[axis], band // chunks[axis] * chunks[axis])
    return tuple(chunks), tuple(shards) if sharded else None


def _filters(like: Element) -> dict[str, Any]:
    """The options that compress an HDF5 array as `like` is."""
    if not isinstance(like, h5py.Dataset):
        return {}
    if like.compression in ("gzip", "lzf"):
        return {name: getattr(like, name) for name in ("compression", "compression_opts", "shuffle")}
    settings = like.id.get_create_plist()
    for number, _, options, _ in map(settings.get_filter, range(settings.get_nfilters())):
        if number in _KEPT_PLUGINS:
            return {"compression": number, "compression_opts": options, "shuffle": like.shuffle}
        if number not in (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32):
            return {"compression": "gzip"}
    return {}
