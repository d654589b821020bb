"""What anndata finds in a file, in a form that can be compared and that loads no matrix."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from anndata.experimental import read_dispatched
from anndata.io import read_elem, sparse_dataset

from .elements import SPARSE, Element, any_format, check_known, children, is_numeric, kind
from .opening import descendants

Place = tuple[str, ...]
"""The names that lead to an element, such as ``("layers", "counts")``."""


@any_format()
def check_readable(root: Element) -> None:
    """Refuse a file with a part that could not be copied faithfully."""
    try:
        for element in descendants(root):
            check_known(element)
    except RecursionError as error:
        raise ValueError("The input's links lead in a circle. Delete the link that points to its parent.") from error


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


def describe(element: Element) -> Any:
    """Its shape, and some of its values or names. A copy has the same, whichever kind of file it is in."""
    if kind(element) in SPARSE:
        parts = [_samples(element[name]) for name in ("data", "indices", "indptr")]
        return kind(element), tuple(sparse_dataset(element).shape), parts
    if is_numeric(element):
        return _samples(element)
    if kind(element) == "awkward-array":  # Reading one needs a library that may be absent.
        return {name: _samples(part) for name, part in children(element).items()}
    value: Any = read_elem(element)
    if isinstance(value, pd.DataFrame):
        return describe_frame(value)
    return getattr(value, "shape", ())


def describe_frame(frame: pd.DataFrame) -> Any:
    return len(frame), frame.iloc[:: max((len(frame) - 1) // 2, 1)].to_csv()


def _samples(array: Element) -> Any:
    """The ends and the middle of each axis, since zarr reads a missing chunk as zeros and says nothing."""
    values = array[tuple(slice(None, None, max((length - 1) // 2, 1)) for length in array.shape)]
    return array.shape, array.dtype.name, repr(values.tolist())
