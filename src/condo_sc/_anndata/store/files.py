"""h5ad files and zarr stores: reading all but the matrices, and writing a corrected copy block by block."""

import shutil
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset, write_elem

from ..._correction.records import records, varm_keys
from ..._matrix.disk import OnDisk
from ..._matrix.operation import Assignment, Operation
from ..._utils.atomic import atomic_path
from ..._utils.messages import listing
from ..slots import Slot
from ..workflow import Delivery

Group = Any
"""An h5py or zarr group; the two have nearly the same methods."""

_SPARSE = ("csr_matrix", "csc_matrix")
_VALUES_PER_CHUNK = 2**18
_VALUES_PER_COPY = 2**24


@contextmanager
def opened(path: Path) -> Iterator[Group]:
    if not ((path / "zarr.json").is_file() or (path / ".zgroup").is_file() or h5py.is_hdf5(path)):
        raise ValueError(
            f"{str(path)!r} is not an h5ad file or a zarr store. For a table, name its sheet with --samples."
        )
    with _open(path, "r", zarr_format=0 if not path.is_dir() else None) as root:
        if any(key not in root or _encoding(root[key]) != "dataframe" for key in ("obs", "var")):
            raise ValueError(
                f"{str(path)!r} does not hold an AnnData, or is from before anndata 0.7. Read it in Python, and save "
                "it again with write_h5ad."
            )
        yield root


@contextmanager
def _open(path: Path, mode: Any, zarr_format: Any) -> Iterator[Group]:
    """`zarr_format` is 0 for HDF5."""
    if zarr_format != 0:
        yield zarr.open_group(path, mode=mode, zarr_format=zarr_format, use_consolidated=False)
        return
    try:
        # Each chunk is visited once, so a cache would only add a copy.
        file = h5py.File(path, mode, rdcc_nbytes=0)
    except OSError as error:
        raise OSError(f"Cannot open {path.name!r}; it may be cut short, or open for writing: {error}") from error
    try:
        yield file
    except BaseException:
        with suppress(RuntimeError, OSError):  # On a full disk closing fails too, which would hide the cause.
            file.close()
        raise
    try:
        file.close()
    except RuntimeError as error:
        raise OSError(str(error)) from error


def outline(root: Group, slot: Slot) -> AnnData:
    """The annotations and the records of corrections in memory, with one matrix left on disk."""
    adata = AnnData(obs=read_elem(root["obs"]), var=read_elem(root["var"]))
    for name in _keys(root, "uns"):
        entry = root["uns"][name]
        adata.uns[name] = read_elem(entry) if _encoding(entry) == "dict" and "schema_version" in entry else None
    for key in {key for name in records(adata) for key in _varm_keys(adata, name)}.intersection(_keys(root, "varm")):
        adata.varm[key] = read_elem(root["varm"][key])
    if _path(slot) not in root or _encoding(root[_path(slot)]) == "null":
        raise KeyError(
            f"The input has no {str(slot)!r}. Its layers (--layer) are {listing(_keys(root, 'layers'))}, and its "
            f"embeddings (--obsm) {listing(_keys(root, 'obsm'))}."
        )
    element = root[_path(slot)]
    slot.write(adata, read_elem(element) if _encoding(element) == "dataframe" else _matrix(element))
    return adata


def write(
    root: Group, path: Path, as_zarr: bool, adata: AnnData, deliveries: Sequence[Delivery], also: Sequence[str]
) -> None:
    """Write a copy of `root` with the results and their records, and with the paths in `also` from its outline."""
    zarr_format = (root.metadata.zarr_format if isinstance(root, zarr.Group) else 2) if as_zarr else 0
    try:
        with atomic_path(path) as scratch, _open(scratch, "w", zarr_format) as out:
            for key in ("uns", "varm", "layers", "obsm"):
                write_elem(out, key, {})
            replaced, fresh = [], list(also)
            for delivery in deliveries:
                matrix, recorder, mapping = delivery.job.matrix, delivery.job.recorder, delivery.correction._map
                assert recorder is not None
                key, name = _path(recorder.written), recorder.name
                replaced += [key, *(f"varm/{part}" for part in _varm_keys(adata, name))]
                if isinstance(matrix, OnDisk):
                    _check_room(matrix, mapping, scratch)
                    _write_matrix(out, key, matrix, mapping, delivery.cells)
                    result = _matrix(out[key])
                else:
                    result = delivery.compute()
                    fresh.append(key)
                recorder.write(adata, result, delivery.correction, delivery.changed)
                fresh += [f"uns/{name}", *(f"varm/{part}" for part in _varm_keys(adata, name))]
            for attribute, _, key in (path.partition("/") for path in fresh):
                value = getattr(adata, attribute)
                write_elem(*((out[attribute], key, value[key]) if key else (out, attribute, value)))
            _copy_rest(root, out, [*replaced, *fresh])
            if zarr_format:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
                    zarr.consolidate_metadata(out.store)
    except OSError as error:
        raise OSError(f"{str(path)!r} was not written. Is the disk full, or the input damaged? {error}") from error


def _path(slot: Slot) -> str:
    return "X" if slot.key is None else f"{slot.attribute}/{slot.key}"


def _varm_keys(adata: AnnData, name: str) -> list[str]:
    return list(varm_keys(name, adata.uns[name]).values()) if name in adata.uns else []


def _keys(root: Group, name: str) -> list[str]:
    return sorted(root[name]) if name in root else []


def _encoding(element: Any) -> str:
    return element.attrs.get("encoding-type", "")


def _matrix(element: Any) -> Any:
    return sparse_dataset(element) if _encoding(element) in _SPARSE else element


def _check_room(matrix: OnDisk, operation: Operation, path: Path) -> None:
    """Refuse at once a dense result that would fill the disk only after a long time."""
    if matrix.format == "dense" or (form := operation.result(matrix.form)).sparse:
        return
    size, free = matrix.shape[0] * form.width * form.dtype.itemsize, shutil.disk_usage(path.parent).free
    if size > free:
        raise ValueError(
            f"A dense result would take {size / 1e9:,.1f} GB before compression, and the disk has {free / 1e9:,.1f} GB "
            "free. Keep sparse data sparse with --keep-zeros, or correct an embedding with --obsm."
        )


def _write_matrix(out: Group, key: str, matrix: OnDisk, operation: Operation, cells: Assignment) -> None:
    like = matrix.element if matrix.format == "dense" else matrix.element["data"]
    form, by_gene = operation.result(matrix.form), matrix.by_gene(operation)
    shape, blocks = (matrix.shape[0], form.width), matrix.transform_blocks(operation, cells)
    if not form.sparse:
        first = (matrix.spans(dense=True) or [slice(0, 1)])[0]
        # Chunks are as long as the blocks, so that each is written once.
        chunks = (first.stop, min(max(_VALUES_PER_CHUNK // first.stop, 1), shape[not by_gene]))
        array = _create(out, key, shape, form.dtype, like, chunks[::-1] if by_gene else chunks)
        array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for place, block in blocks:
            array[place] = block
        return
    group = out.create_group(key)
    group.attrs.update({"encoding-type": _SPARSE[by_gene], "encoding-version": "0.1.0", "shape": list(shape)})
    size = (int(matrix.indptr[-1]),)
    data = _create(group, "data", size, form.dtype, like)
    indices = _create(group, "indices", size, matrix.element["indices"].dtype, like)
    indptr = np.zeros(shape[by_gene] + 1, np.int64)
    for place, block in blocks:
        span = place[by_gene]
        indptr[span.start + 1 : span.stop + 1] = indptr[span.start] + block.indptr[1:]
        stored = slice(int(indptr[span.start]), int(indptr[span.stop]))
        for array, values in ((data, block.data), (indices, block.indices)):
            if stored.stop > array.shape[0]:
                array.resize((stored.stop,))
            array[stored] = values
    for array in (data, indices):
        array.resize((int(indptr[-1]),))
    dtype = matrix.element["indptr"].dtype if indptr[-1] < 2**31 else np.int64
    _create(group, "indptr", indptr.shape, dtype, like)[:] = indptr


def _create(group: Group, key: str, shape: tuple[int, ...], dtype: Any, like: Any, chunks: Any = None) -> Any:
    """A new array, compressed as `like` is if that is in the same kind of file."""
    if len(shape) == 1:
        chunks = (max(min(shape[0], _VALUES_PER_CHUNK), 1),)
    if isinstance(group, zarr.Group):
        codecs: Any = like.compressors if isinstance(like, zarr.Array) else "auto"
        return group.create_array(key, shape=shape, dtype=dtype, chunks=chunks or "auto", compressors=codecs)
    filters = {}
    if isinstance(like, h5py.Dataset) and like.compression in ("gzip", "lzf"):
        filters = {name: getattr(like, name) for name in ("compression", "compression_opts", "shuffle")}
    if len(shape) == 1:
        return group.create_dataset(key, shape, dtype, chunks=chunks, maxshape=(None,), **filters)
    return group.create_dataset(key, shape, dtype, **({"chunks": chunks, **filters} if filters and all(shape) else {}))


def _attributes(element: Any) -> dict[str, Any]:
    """Attributes as plain values, which both kinds of file take."""
    return {
        key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for key, value in element.attrs.items()
    }


def _copy_rest(group: Group, out: Group, replaced: Collection[str] = ()) -> None:
    """Copy all but the `replaced` paths; within one kind of file, without decoding anything."""
    alike = isinstance(group, zarr.Group) == isinstance(out, zarr.Group)
    out.attrs.update(dict(group.attrs) if alike else _attributes(group))
    for key in group:
        element = group[key]
        if element.name.lstrip("/") in replaced:
            continue
        if key in out:
            _copy_rest(element, out[key], replaced)
        elif not alike:
            _convert(element, out, key)
        elif isinstance(out, zarr.Group):
            # Without the permissions, which would make the copy of a read-only store read-only.
            source, copy = Path(group.store.root, element.path), Path(out.store.root, out.path, key)  # type: ignore[attr-defined]
            for file in (path for path in source.rglob("*") if path.is_file()):
                (copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy / file.relative_to(source))
        else:
            try:
                group.copy(element, out, key)
            except RuntimeError as error:
                raise OSError(str(error)) from error


def _convert(element: Any, out: Group, key: str) -> None:
    """Copy between HDF5 and zarr: arrays of numbers in blocks, and what the two encode differently through anndata."""
    if _encoding(element) in ("dict", "raw", *_SPARSE):
        _copy_rest(element, out.create_group(key))
    elif getattr(element, "shape", None) and all(element.shape) and element.dtype.kind in "biuf":
        array = _create(out, key, element.shape, element.dtype, element)
        array.attrs.update(_attributes(element))
        step = max(_VALUES_PER_COPY * element.shape[0] // element.size, 1)
        for start in range(0, element.shape[0], step):
            array[start : start + step] = element[start : start + step]
    else:
        write_elem(out, key, read_elem(element))
