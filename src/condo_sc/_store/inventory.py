"""What anndata finds in a file, in a form that can be compared and that loads no matrix."""

from collections.abc import Iterator
from typing import Any

import h5py
from anndata.experimental import read_dispatched
from anndata.io import read_elem, sparse_dataset

from .elements import SPARSE, Element, any_format, check_known, children, encoding, is_numeric, kind
from .opening import descendants

Place = tuple[str, ...]
"""The names that lead to an element, such as ``("layers", "counts")``."""


@any_format()
def check_readable(root: Element) -> None:
    """Refuse a file with a part that could not be copied faithfully."""
    for element in descendants(root):
        check_known(element)
        if encoding(element) == ("dataframe", "0.1.0"):
            raise ValueError(
                "The input is in the format of anndata 0.7, as SeuratDisk also writes it, and cannot be copied. Save "
                "it again first, as in anndata.read_h5ad('old.h5ad').write_h5ad('new.h5ad')."
            )


def inventory(root: Element) -> dict[Place, Element]:
    """Every element that is not a mapping, and every empty one, under the names that anndata gives them."""

    def visit(read: Any, _: str, element: Element, *, iospec: Any) -> Any:
        if kind(element) in ("anndata", "raw") or element is root:
            return {name: read_dispatched(child, visit) for name, child in children(element).items()}
        return read(element) or element if kind(element) == "dict" else element

    return dict(_flat(read_dispatched(root, visit), ()))


def _flat(tree: Any, place: Place) -> Iterator[tuple[Place, Element]]:
    if isinstance(tree, dict):
        for name, branch in tree.items():
            yield from _flat(branch, (*place, name))
    elif len(place) > 1 or kind(tree) not in ("dict", "null"):
        yield place, tree


def describe(element: Element) -> tuple[tuple[int, ...], Any]:
    """Its shape, and some of its values. A copy has the same, whichever kind of file it is in."""
    if kind(element) in SPARSE:
        parts = [describe(element[name]) for name in ("data", "indices", "indptr")]
        return tuple(sparse_dataset(element).shape), (kind(element), parts)
    if is_numeric(element):
        return element.shape, (element.dtype.name, repr(_sample(element, element.shape).tolist()))
    if kind(element) == "awkward-array":  # Reading one needs a library that may be absent.
        return (), {name: describe(part) for name, part in children(element).items()}
    if kind(element) == "dataframe":
        return _describe_frame(element)
    return getattr(read_elem(element), "shape", ()), None


def _describe_frame(group: Element) -> tuple[tuple[int, ...], str]:
    """Text is read only at the sampled rows, since a million names take a second to decode."""
    lengths = set()

    def visit(read: Any, _: str, element: Element, *, iospec: Any) -> Any:
        if element is group or kind(element) == "nullable-string-array":
            return read(element)
        if kind(element) == "string-array":
            column, shape = element.asstr() if isinstance(element, h5py.Dataset) else element, element.shape
            lengths.add(shape[0])
            return _sample(column, shape).astype(object)
        values: Any = read_elem(element)
        lengths.add(len(values))
        return _sample(values, values.shape)

    frame: Any = read_dispatched(group, visit)
    return (*lengths, frame.shape[1]), frame.to_csv()


def _sample(array: Any, shape: tuple[int, ...]) -> Any:
    """The ends and the middle of each axis, since zarr reads a missing chunk as zeros and says nothing."""
    return array[tuple(slice(None, None, max((length - 1) // 2, 1)) for length in shape)]
