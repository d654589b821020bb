"""The other files in which an HDF5 array keeps its values.

Where a virtual array's source cannot be opened, or a file of raw values is too short, HDF5 reads zeros and says
nothing. So each is looked for here, in the places and the order in which HDF5 looks.
"""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py


def check_sources(element: Any) -> None:
    """Refuse an array, or a group of arrays, that has lost a source."""
    if isinstance(element, h5py.Group):
        for part in element.values():
            check_sources(part)
    elif isinstance(element, h5py.Dataset) and (element.is_virtual or element.external):
        source_files(element)


def source_files(array: h5py.Dataset) -> set[Path]:
    """Every file that its values come from, its own included. A source that is missing or cut short is refused."""
    with ExitStack() as stack:
        return {path.resolve() for path in _files(array, stack, ())}


def link_files(group: h5py.Group, name: str) -> Iterator[Path]:
    """The files that the way to an element leads through, if it has links to links."""
    group = group.file if name.startswith("/") else group
    for key in filter(None, name.split("/")):
        yield Path(group.file.filename).resolve()
        link = group.get(key, getlink=True)
        if isinstance(link, h5py.SoftLink):
            yield from link_files(group, link.path)
        elif isinstance(link, h5py.ExternalLink):
            prefixes = os.environ.get("HDF5_EXT_PREFIX", "").split(os.pathsep)
            with _open_beside(group, link.filename, prefixes) as file:
                yield from link_files(file, link.path)
        group = group[key]


def _files(array: h5py.Dataset, stack: ExitStack, readers: tuple[h5py.Dataset, ...]) -> Iterator[Path]:
    if array in readers:
        raise ValueError(f"{_named(array)} is virtual, and its sources lead back to it. Write the file again.")
    yield Path(array.file.filename)
    yield from _raw_files(array)
    for holder, name in _virtual_sources(array, stack) if array.is_virtual else ():
        yield from link_files(holder, name)
        yield from _files(holder[name], stack, (*readers, array))


def _raw_files(array: h5py.Dataset) -> Iterator[Path]:
    left = array.id.get_storage_size()
    for name, offset, size in array.external or ():
        path, needed = Path(os.fsdecode(array.id.get_access_plist().get_efile_prefix()), name), min(size, left)
        if needed and not (path.is_file() and path.stat().st_size >= offset + needed):
            raise ValueError(
                f"{_named(array)} keeps its values in {str(path.absolute())!r}, which is missing or cut short. Put "
                "the whole file there, or work in the folder that has it."
            )
        left -= needed
        yield path


def _virtual_sources(array: h5py.Dataset, stack: ExitStack) -> Iterator[tuple[h5py.File, str]]:
    """Each source's file and name. All stay open, as they must while HDF5 reads."""
    settings, prefixes = array.id.get_create_plist(), os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
    prefixes.append(os.fsdecode(array.id.get_access_plist().get_virtual_prefix()))
    for i in range(settings.get_virtual_count()):
        names = settings.get_virtual_filename(i), settings.get_virtual_dsetname(i)
        region = settings.get_virtual_vspace(i)
        if region.get_select_type() == h5py.h5s.SEL_NONE:
            continue
        for number in _numbers(array, names, region):
            file_name, name = (_spelled(pattern, number) for pattern in names)
            holder = array.file if file_name == "." else stack.enter_context(_open_beside(array, file_name, prefixes))
            source = holder.get(name)
            if not (
                isinstance(source, h5py.Dataset) and _fills(source, settings.get_virtual_srcspace(i), array, region)
            ):
                raise ValueError(
                    f"{_named(array)} takes values from {name!r} of {holder.filename!r}, which is missing or too "
                    "short. Put back the file from which it was made."
                )
            yield holder, name


def _spelled(pattern: str, number: int) -> str:
    return "%".join(part.replace("%b", str(number)) for part in pattern.split("%%"))


def _numbers(array: h5py.Dataset, names: tuple[str, str], region: Any) -> range:
    """A name with ``%b`` stands for a numbered source for each block of the region."""
    if not any("%b" in name.replace("%%", "") for name in names):
        return range(1)
    start, stride, count, _ = region.get_regular_hyperslab()
    axis = count.index(h5py.h5s.UNLIMITED)
    return range(max(len(range(start[axis], array.shape[axis], stride[axis])), 1))


def _fills(source: h5py.Dataset, taken: Any, array: h5py.Dataset, region: Any) -> bool:
    """Whether the source has all that is `taken` from it for a region of the virtual array."""
    if _is_endless(taken):
        return _count(taken, source.shape) >= _count(region, array.shape)
    if taken.get_select_type() == h5py.h5s.SEL_ALL:
        block = math.prod(region.get_regular_hyperslab()[3]) if _is_endless(region) else region.get_select_npoints()
        return bool(source.size >= block)
    last = taken.get_select_bounds()[1]
    return len(last) == source.ndim and all(end < length for end, length in zip(last, source.shape, strict=True))


def _is_endless(selection: Any) -> bool:
    regular = selection.get_select_type() == h5py.h5s.SEL_HYPERSLABS and selection.is_regular_hyperslab()
    return regular and any(h5py.h5s.UNLIMITED in part for part in selection.get_regular_hyperslab())


def _count(endless: Any, shape: tuple[int, ...]) -> int:
    """How many values of an array a selection without an end takes."""
    total = 1
    for length, start, stride, count, block in zip(shape, *endless.get_regular_hyperslab(), strict=True):
        strides, rest = divmod(length - start, stride)
        total *= min(length - start, count * block, strides * block + min(rest, block))
    return total


def _open_beside(element: h5py.HLObject, name: str, prefixes: list[str]) -> h5py.File:
    """The file that an element names, opened as its own file was."""
    path, own, handle = Path(name), Path(element.file.filename), element.file.id
    folders = [*(Path(prefix) for prefix in prefixes if prefix), own.parent, Path(), own.resolve().parent]
    places = [path] if path.is_absolute() else []
    places += [Path(folder, path.name if path.is_absolute() else path) for folder in folders]
    problem = "is not there"
    for place in filter(Path.is_file, places):
        try:
            return h5py.File(h5py.h5f.open(os.fsencode(place), handle.get_intent(), handle.get_access_plist()))
        except OSError as error:
            problem = f"cannot be opened ({error})"
    raise ValueError(f"{_named(element)} takes values from {name!r}, which {problem}. Put the whole file back.")


def _named(element: h5py.HLObject) -> str:
    return f"{element.name!r} of {element.file.filename!r}"
