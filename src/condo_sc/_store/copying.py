"""Copying elements into a new file, which has no links.

anndata writes the mappings, and whatever has to be decoded. Matrices are copied here, since its writers load a sparse
matrix or a zarr array whole, and compress again what can be copied as it is.
"""

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import zarr
from anndata.experimental import write_dispatched
from anndata.io import read_elem, write_elem

from .arrays import Growing
from .elements import (
    SPARSE,
    Element,
    attributes,
    children,
    is_group,
    is_indexed,
    is_numeric,
    kind,
    members,
    set_attributes,
)
from .opening import entries

Writer = Callable[[Element, str], None]
"""Writes one element into a group, under a key."""

ARRAY = {"encoding-type": "array", "encoding-version": "0.2.0"}
_VALUES_PER_COPY = 2**23


def copiers(mapping: Element | None) -> dict[str, Writer]:
    return {name: partial(copy, element) for name, element in members(mapping).items()}


def write_value(value: Any, like: Element | None, group: Element, key: str) -> None:
    """Write what is in memory, with its names listed apart if those of `like` are."""
    write_elem(group, key, value, **_compat(like))


def write_mapping(writers: Mapping[str, Writer], like: Element | None, group: Element, key: str) -> None:
    """anndata chooses the key of each member, which need not be its name."""

    def dispatch(write: Any, parent: Element, place: str, value: Any, *, dataset_kwargs: Any, iospec: Any) -> None:
        if isinstance(value, dict):
            write(parent, place, value, dataset_kwargs=dataset_kwargs)
        else:
            writers[value](parent, place.rpartition("/")[2])

    write_dispatched(group, key, {name: name for name in writers}, dispatch, **_compat(like))
    if like is not None:
        keep_attributes(like, group[key])


def keep_attributes(element: Element, out: Element) -> None:
    """Those that other programs added."""
    extra = {name: value for name, value in attributes(element).items() if not name.startswith(("encoding-", "dict:"))}
    set_attributes(out, extra)


def _compat(like: Element | None) -> dict[str, Any]:
    return {"compat": "0.14"} if like is not None and is_indexed(like) else {}


def copy(element: Element, group: Element, key: str) -> None:
    what, alike = kind(element), _is_zarr(element) == _is_zarr(group)
    if what == "raw":
        raw = group.create_group(key)
        raw.attrs.update({"encoding-type": "raw", "encoding-version": "0.1.0"})
        for name, write in copiers(element).items():
            write(raw, name)
    elif what == "dict":
        write_mapping(copiers(element), element, group, key)
    elif is_numeric(element):
        _copy_stored(element, group, key)
        group[key].attrs.update(ARRAY)
    elif what in (*SPARSE, "awkward-array") or (alike and what):
        _copy_stored(element, group, key)
    else:
        write_value(read_elem(element), element, group, key)


def _is_zarr(element: Element) -> bool:
    return isinstance(element, zarr.Group | zarr.Array)


def _copy_stored(element: Element, group: Element, key: str) -> None:
    """Within one kind of file, nothing is decoded."""
    if _is_zarr(element) and _is_zarr(group):
        _copy_folder(Path(element.store.root, element.path), Path(group.store.root, group.path, key))
    elif is_group(element):
        # Only a group that tracks order can list thousands of columns in an attribute.
        tracked = {"track_order": True} if not _is_zarr(group) and kind(element) == "dataframe" else {}
        out = group.create_group(key, **tracked)
        set_attributes(out, attributes(element))
        for name, child in children(element).items():
            _copy_stored(child, out, name)
    elif isinstance(element, h5py.Dataset) and not (_is_zarr(group) or element.is_virtual or element.external):
        try:
            group.copy(element, group, key)
        except RuntimeError as error:
            raise OSError(str(error)) from error
    elif is_numeric(element):
        array = Growing(group, key, element.shape, element.dtype, element)
        step = max(_VALUES_PER_COPY * element.shape[0] // max(element.size, 1), 1)
        if element.chunks and element.chunks[0] <= 8 * step:
            step = -(-step // element.chunks[0]) * element.chunks[0]
        for start in range(0, element.shape[0], step):
            array.append(element[start : start + step])
        set_attributes(array.finish(), attributes(element))
    else:
        write_elem(group, key, read_elem(element))


def _copy_folder(source: Path, out: Path) -> None:
    """Unlike ``copytree``, this does not make the copy of a read-only store read-only."""
    out.mkdir()
    for entry in entries(source):
        place = out / Path(entry).relative_to(source)
        if entry.is_dir():
            place.mkdir()
        else:
            shutil.copyfile(entry, place)
