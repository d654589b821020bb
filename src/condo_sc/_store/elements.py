"""What a group or an array of an h5ad file or a zarr store stands for."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anndata
import h5py
import numpy as np
import zarr
from anndata.experimental import read_dispatched
from anndata.io import sparse_dataset

Element = Any
"""An h5py or zarr group or array; the two libraries have nearly the same methods."""

SPARSE = ("csr_matrix", "csc_matrix")
_VERSIONS = {
    "": ("",),
    "dataframe": ("0.1.0", "0.2.0", "0.3.0"),
    "dict": ("0.1.0", "0.2.0"),
    **dict.fromkeys(("anndata", "raw", "null", "accessor", "awkward-array", *SPARSE), ("0.1.0",)),
    **dict.fromkeys(("nullable-integer", "nullable-boolean", "nullable-string-array"), ("0.1.0",)),
    **dict.fromkeys(("array", "string-array", "rec-array", "categorical"), ("0.2.0",)),
    **dict.fromkeys(("numeric-scalar", "string", "bytes"), ("0.2.0",)),
}


def attributes(element: Element) -> dict[str, Any]:
    """Attributes as plain values."""
    return {key: _plain(value) for key, value in element.attrs.items()}


def set_attributes(element: Element, values: dict[str, Any]) -> None:
    """zarr holds what JSON does, and HDF5 holds arrays of one type. What a file cannot hold becomes text."""
    if isinstance(element, h5py.HLObject):
        element.attrs.update({key: value if _is_array(value) else _json(value) for key, value in values.items()})
    elif values:
        element.attrs.update(json.loads(_json(values)))


def _json(value: Any) -> str:
    return json.dumps(value, default=str)


def _is_array(value: Any) -> bool:
    types = set(map(type, np.array(value, object).flat))
    return types <= {str} or (types <= {bool, int, float, complex} and np.array(value).dtype != object)


def _plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return [_plain(part) for part in value]
    # R and Julia write text of a fixed length, which h5py reads as bytes.
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def encoding(element: Element) -> tuple[str, str]:
    """The type and its version. Both are empty on what was added with h5py or zarr alone."""
    return _plain(element.attrs.get("encoding-type", "")), _plain(element.attrs.get("encoding-version", ""))


def kind(element: Element) -> str:
    return encoding(element)[0] or ("dict" if is_group(element) else "")


def is_group(element: Element) -> bool:
    return isinstance(element, h5py.Group | zarr.Group)


def is_known(element: Element) -> bool:
    name, version = encoding(element)
    return version in _VERSIONS.get(name, ())


def check_known(element: Element) -> None:
    """Refuse an encoding that this package or the installed anndata would misread."""
    described = f"{element.name!r} is stored as {' '.join(map(str, encoding(element)))!r}"
    if not is_known(element):
        raise ValueError(
            f"{described}, an encoding that condo_sc does not know. Update condo_sc, or read the file in Python and "
            "save it again without that element."
        )
    try:
        read_dispatched(element, lambda *_, **__: None)
    except Exception as error:  # anndata's own error for this is private.
        raise ValueError(f"{described}, which the installed anndata cannot read. Update anndata.") from error


def is_indexed(element: Element) -> bool:
    """Whether it numbers its children and lists their names apart, as ``compat="0.14"`` does."""
    return encoding(element) in (("dict", "0.2.0"), ("dataframe", "0.3.0"))


def is_numeric(element: Element) -> bool:
    return kind(element) in ("", "array") and bool(element.shape) and element.dtype.kind in "biuf"


def is_matrix(element: Element) -> bool:
    """Whether it holds numbers, of which there may be too many to load."""
    return kind(element) in SPARSE or is_numeric(element)


def on_disk(element: Element) -> Any:
    return sparse_dataset(element) if kind(element) in SPARSE else element


def children(group: Element) -> dict[str, Element]:
    """What a group holds, with links followed."""
    found = dict(group.members() if isinstance(group, zarr.Group) else group.items())
    for key, element in found.items():
        if element is None:
            link = group.get(key, getlink=True)
            raise ValueError(
                f"{group.name.rstrip('/') + '/' + key!r} is a link to {getattr(link, 'filename', link.path)!r}, which "
                "is not there. Put it back, or delete the link."
            )
    return found


def members(mapping: Element | None) -> dict[str, Element]:
    """What a mapping holds, under the names that a user sees."""
    if mapping is None or kind(mapping) == "null":
        return {}
    if not is_indexed(mapping):
        return children(mapping)
    check_known(mapping)
    found: Any = read_dispatched(mapping, lambda read, _, part, iospec: read(part) if part is mapping else part)
    return found


@contextmanager
def any_format() -> Iterator[None]:
    """Have anndata read unmarked elements without remark, and write back whatever it has read."""
    allowed = {"allow_write_nullable_strings": True, "disallow_forward_slash_in_h5ad": False}
    settings = {name: value for name, value in allowed.items() if hasattr(anndata.settings, name)}
    with warnings.catch_warnings(), anndata.settings.override(**settings):
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        warnings.filterwarnings("ignore", "Forward slashes|Consolidated metadata|Object at .* is not recognized")
        warnings.filterwarnings("ignore", "(?s)zarr v3 autosharding|.* does not have a Zarr V3 spec|The codec `vlen")
        yield
