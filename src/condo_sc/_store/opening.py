"""Opening h5ad files and zarr stores, and following their links."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  It teaches HDF5 zstd and other codecs.
import zarr

from .._matrix.sources import link_files, source_files
from .elements import Element, any_format, check_known, children, is_group, kind


@contextmanager
def opened(path: Path) -> Iterator[Element]:
    """An AnnData's file, for reading."""
    if not ((path / "zarr.json").is_file() or (path / ".zgroup").is_file() or h5py.is_hdf5(path)):
        raise ValueError(
            f"{str(path)!r} is not an h5ad file or a zarr store. For a table, name its sheet with --samples."
        )
    # zarr reads the chunks behind a broken link as zeros.
    for entry in entries(path) if path.is_dir() else ():
        if entry.is_symlink() and not os.path.exists(entry):
            raise ValueError(
                f"{entry.path!r} is a link to {os.readlink(entry)!r}, which is not there or leads in a circle. Put it "
                "back, or delete the link."
            )
    with open_root(path, "r", zarr_format=None if path.is_dir() else 0) as root:
        if kind(root) == "MuData":
            raise ValueError(
                f"{str(path)!r} holds several modalities. Save the one to correct, as in "
                "mdata['rna'].write_h5ad('rna.h5ad'), or correct it in Python."
            )
        with any_format():
            found = children(root)
        if "tables" in found and "obs" not in found:
            raise ValueError(f"{str(path)!r} holds several tables. Name one, as in {str(path / 'tables' / 'table')!r}.")
        if any(key not in found or kind(found[key]) != "dataframe" for key in ("obs", "var")):
            raise ValueError(
                f"{str(path)!r} does not hold an AnnData, or holds a very old one. Read it in Python, and save it "
                "again with write_h5ad."
            )
        check_known(root)
        yield root


@contextmanager
def open_root(path: Path, mode: Any, zarr_format: Any) -> Iterator[Element]:
    """`zarr_format` is 0 for HDF5."""
    if zarr_format != 0:
        yield zarr.open_group(path, mode=mode, zarr_format=zarr_format, use_consolidated=False)
        return
    try:
        # Each chunk is visited once, so a cache would only add a copy.
        file = _create(path) if mode == "w" else h5py.File(path, rdcc_nbytes=0)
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


def _create(path: Path) -> h5py.File:
    """A file that holds no values back. If they do not fit on the disk when an array closes, HDF5 crashes."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_cache(0, 1, 0, 1)
    access.set_sieve_buf_size(0)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    return h5py.File(h5py.h5f.create(os.fsencode(path), fapl=access))


def entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """The files and folders under a folder, parents first, with links followed."""
    for entry in list(os.scandir(folder)):
        yield entry
        if entry.is_dir():
            yield from entries(entry.path)


def descendants(group: Element, parents: tuple[Element, ...] = ()) -> Iterator[Element]:
    if isinstance(group, h5py.Group) and group in parents:
        raise ValueError("The input's links lead in a circle. Delete the link that points to its parent.")
    for element in children(group).values():
        yield element
        if is_group(element):
            yield from descendants(element, (*parents, group))


def linked_paths(root: Element) -> set[Path]:
    """The files and folders that hold a part of it. A part that is missing is refused."""
    if isinstance(root, zarr.Group):
        store: Any = root.store
        return {Path(entry).resolve() for entry in entries(store.root) if entry.is_symlink()}
    paths: set[Path] = set()
    for element in (root, *descendants(root)):
        if is_group(element):
            paths.update(path for key in element for path in link_files(element, key))
        elif isinstance(element, h5py.Dataset):
            paths |= source_files(element)
    return paths
