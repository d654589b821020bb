"""Writing a copy of a file with results in it, which moves into place only once it has been read back."""

from collections.abc import Collection, Sequence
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
from .._store.records import varm_keys
from .._store.results import check_room, write_result
from .._utils.atomic import atomic_path
from .._utils.messages import listing
from .outline import read_records
from .record import Recorder
from .slots import Slot
from .workflow import Delivery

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


def write(
    root: Element, path: Path, as_zarr: bool, adata: AnnData, deliveries: Sequence[Delivery], also: Sequence[str]
) -> None:
    """Write a copy of `root` with the results and their records, and with the paths in `also` from its outline."""
    zarr_format = (root.metadata.zarr_format if isinstance(root, zarr.Group) else 2) if as_zarr else 0
    for delivery in deliveries:
        _recorder(delivery).warn_of_raw("raw" in root and kind(root["raw"]) != "null")
        if isinstance(delivery.job.matrix, OnDisk):
            check_room(delivery.job.matrix, delivery.correction._map, path.parent)
    with atomic_path(path) as scratch, any_format():
        try:
            with open_root(scratch, "w", zarr_format) as out:
                changes = _fill(root, out, adata, deliveries, [tuple(name.split("/", 1)) for name in also])
                shapes = {place: getattr(_value(adata, place), "shape", ()) for place in changes if changes[place]}
                if zarr_format:
                    zarr.consolidate_metadata(out.store)
        except OSError as error:
            raise OSError(f"{str(path)!r} was not written. Is the disk full, or the input damaged? {error}") from error
        try:
            _verify(root, scratch, changes, shapes, [_recorder(delivery).name for delivery in deliveries])
        except Exception as error:
            raise OSError(
                f"{str(path)!r} was not written, since it did not read back as it should ({error}). Read the input in "
                "Python and save it again; if that does not help, please report it."
            ) from error


def _fill(
    root: Element, out: Element, adata: AnnData, deliveries: Sequence[Delivery], also: Sequence[Place]
) -> Changes:
    results: dict[Slot, Any] = {}

    def deliver(delivery: Delivery, group: Element, key: str) -> None:
        matrix, slot = delivery.job.matrix, _recorder(delivery).written
        if isinstance(matrix, OnDisk):
            results[slot] = on_disk(write_result(matrix, delivery.correction._map, delivery.cells, group, key))
        else:
            results[slot] = delivery.compute()
            write_value(results[slot], root["obs"], group, key)

    def from_outline(place: Place, group: Element, key: str) -> None:
        write_value(_value(adata, place), root["obs"], group, key)

    out.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    keep_attributes(root, out)
    changes: Changes = {place: partial(from_outline, place) for place in also}
    changes |= {_place(_recorder(delivery).written): partial(deliver, delivery) for delivery in deliveries}
    # A record holds a digest of its result, so the matrices come first.
    _write_parts(root, out, _MATRICES, changes)
    for delivery in deliveries:
        recorder = _recorder(delivery)
        changes |= dict.fromkeys(_places_of_record(adata, recorder.name))
        recorder.write(adata, results[recorder.written], delivery.correction, delivery.changed)
        changes |= {place: partial(from_outline, place) for place in _places_of_record(adata, recorder.name)}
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


def _recorder(delivery: Delivery) -> Recorder:
    assert delivery.job.recorder is not None
    return delivery.job.recorder


def _place(slot: Slot) -> Place:
    return ("X",) if slot.key is None else (slot.attribute, slot.key)


def _places_of_record(adata: AnnData, name: str) -> list[Place]:
    if name not in adata.uns:
        return []
    return [("uns", name), *(("varm", key) for key in varm_keys(name, adata.uns[name]).values())]
