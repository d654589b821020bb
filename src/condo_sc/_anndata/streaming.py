"""Writing a copy of a file with results in it, which moves into place only once it has been read back."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import zarr
from anndata import AnnData
from anndata.io import read_elem

from .._correction.correction import read_record
from .._matrix.disk import OnDisk
from .._store.copying import Writer, copiers, keep_attributes, write_mapping, write_value
from .._store.elements import Element, any_format, children, kind, on_disk
from .._store.inventory import Place, check_readable, describe, inventory
from .._store.opening import descendants, open_root, opened
from .._store.results import check_room, write_result
from .._utils.atomic import atomic_path
from .._utils.messages import listing
from .delivery import Delivery
from .outline import read_records
from .slots import Slot
from .writer import Result

Changes = dict[Place, Writer | None]
"""What differs from the input. None stands for a deletion."""

_MAPPINGS = ("layers", "obsm", "obsp", "uns", "varm", "varp")
_MATRICES = ("X", "layers", "obsm")


@any_format()
def check_copyable(root: Element, path: Path, as_zarr: bool) -> None:
    """Refuse before the fit what could not be written after it."""
    check_readable(root)
    frames = [element for element in descendants(root) if kind(element) == "dataframe"] if as_zarr else []
    if slashed := [name for frame in frames for name in frame.attrs.get("column-order", ()) if "/" in str(name)]:
        raise ValueError(
            f"A zarr store cannot hold the columns {listing(slashed)}. Rename them, or write an h5ad file."
        )


def write(root: Element, path: Path, as_zarr: bool, adata: AnnData, result: Result) -> None:
    """Write a copy of `root` with a result in it. `adata` is its outline, and takes the result too."""
    zarr_format = (root.metadata.zarr_format if isinstance(root, zarr.Group) else 2) if as_zarr else 0
    result.warn_of_raw(adata)
    for delivery in result.deliveries:
        if isinstance(delivery.source.matrix, OnDisk) and delivery.result is None:
            check_room(delivery.source.matrix, delivery.operation, path.parent)
    with atomic_path(path) as scratch, any_format():
        try:
            with open_root(scratch, "w", zarr_format) as out:
                changes = _fill(root, out, adata, result)
                shapes = {place: getattr(_value(adata, place), "shape", ()) for place in changes if changes[place]}
                if zarr_format:
                    zarr.consolidate_metadata(out.store)
        except OSError as error:
            raise OSError(f"{str(path)!r} was not written. Is the disk full, or the input damaged? {error}") from error
        try:
            _verify(root, scratch, changes, shapes, [output.name for output in result.outputs])
        except Exception as error:
            raise OSError(
                f"{str(path)!r} was not written, since it did not read back as it should ({error}). Read the input in "
                "Python and save it again; if that does not help, please report it."
            ) from error


def _fill(root: Element, out: Element, adata: AnnData, result: Result) -> Changes:
    matrices: dict[Slot, Any] = {}

    def deliver(delivery: Delivery, slot: Slot, group: Element, key: str) -> None:
        if isinstance(matrix := delivery.source.matrix, OnDisk) and delivery.result is None:
            matrices[slot] = on_disk(write_result(matrix, delivery.operation, delivery.cells, group, key))
        else:
            matrices[slot] = delivery.compute()
            write_value(matrices[slot], root["obs"], group, key)

    def writer(value: Any) -> Writer:
        return partial(write_value, value, root["obs"])

    out.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    keep_attributes(root, out)
    slots = [output.slot for output in result.outputs]
    changes: Changes = {_place(slot): writer(values) for slot, values in result.arrays.items() if slot.embedding}
    changes |= {_place(slot): None for slot in result.outdated if slot.embedding}
    for delivery, slot in zip(result.deliveries, slots, strict=True):
        changes[_place(slot)] = partial(deliver, delivery, slot)
    # A record holds a digest of its result, so the matrices come first.
    _write_parts(root, out, _MATRICES, changes)
    before = {name: dict(getattr(adata, name)) for name in ("uns", "varm")}
    result.write(adata, [matrices[slot] for slot in slots])
    for name, old in before.items():
        new = getattr(adata, name)
        changes |= {(name, key): None for key in old if key not in new}
        changes |= {(name, key): writer(new[key]) for key in new if new[key] is not old.get(key)}
    if any(slot.attribute == "obs" for slot in result.arrays):
        changes["obs",] = writer(adata.obs)
    _write_parts(root, out, {*children(root), *_MAPPINGS}.difference(_MATRICES), changes)
    return changes


def _write_parts(root: Element, out: Element, names: Collection[str], changes: Changes) -> None:
    whole = copiers(root)
    for name in sorted(names):
        if name in _MAPPINGS:
            writers = copiers(root.get(name)) | {
                place[1]: new for place, new in changes.items() if place[:-1] == (name,)
            }
            write_mapping({key: writer for key, writer in writers.items() if writer}, root.get(name), out, name)
        elif writer := changes.get((name,), whole.get(name)):
            writer(out, name)


def _verify(root: Element, path: Path, changes: Changes, shapes: dict[Place, Any], record_names: list[str]) -> None:
    """Check that anndata finds the changes in these `shapes`, and all else that the input had."""
    with opened(path) as out:
        found, recorded = inventory(out), AnnData(var=read_elem(out["var"]))
        read_records(out, recorded)
        for name in record_names:
            read_record(recorded, name)
        expected = {place: describe(element) for place, element in inventory(root).items() if place[:2] not in changes}
        wrong = [place for place in expected if place not in found or describe(found[place]) != expected[place]]
        present = {place[:2] for place in found}
        for place, shape in shapes.items():
            if place not in present or (shape and describe(found[place])[0] != tuple(shape)):
                wrong.append(place)
        if wrong:
            raise ValueError(f"missing or changed: {listing(map('/'.join, wrong))}")


def _value(adata: AnnData, place: Place) -> Any:
    value = getattr(adata, place[0])
    return value[place[1]] if place[1:] else value


def _place(slot: Slot) -> Place:
    return ("X",) if slot.key is None else (slot.attribute, slot.key)
