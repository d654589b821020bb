"""The stored form of a correction, which a file and the record in an AnnData share."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from .._fit.method import METHODS
from .._fit.notes import Notes, Within
from .._maps import KINDS, class_of, kind_of
from .._maps.base import STATUS_NAMES, Map
from .._maps.floor import AboveFloor
from .._maps.scale_shift import ScaleShift
from .._utils.version import __version__
from .._values.values import Kind, Values
from .archive import NewerFormatError

FORMAT = "condo_sc.Correction"
SCHEMA_VERSION = 3
_OVERLAP_TYPES = {"batch": str, "level": str, "n_cells": np.int64, "weight": np.float64}
# Version 1 has no description of the map: its kind is the transform type, and these options are its other fields.
_VERSION_1 = {"location-scale": ("keep_zeros", "nonnegative"), "affine": ("nonnegative",)}
# A scale and a shift above a floor are stored as one set of arrays, in the units of the values as they were given.
_FLOORED = {"location-scale-above-floor": "location-scale", "lifting-above-floor": "lifting"}


def encode(correction: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A correction's fields but `genes`: a header of text, numbers and lists of them, and the map's arrays."""
    description, arrays = flatten(correction["_map"])
    notes = correction["_notes"]
    header = {
        "format": FORMAT,
        "schema_version": SCHEMA_VERSION,
        "package_version": __version__,
        "batch_key": correction["batch_key"],
        "confounder_keys": list(correction["confounder_keys"]),
        "sources": list(correction["sources"]),
        "target": correction["target"],
        "other_batches": list(correction["_bystanders"]),
        "embedding": correction["_embedding"],
        "options": dict(correction["options"]),
        "overlap": {name: correction["overlap"][name].tolist() for name in _OVERLAP_TYPES},
        "statuses": list(STATUS_NAMES),
        "map": _as_json(description),
        "values": encode_values(correction["_values"]),
        "notes": _as_json(vars(notes) | {"within": notes.within and vars(notes.within)}),
    }
    return header, arrays


def describe_map(header: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """The description of the map in a header of any version. One that this release cannot read is refused."""
    if (version := header["schema_version"]) > SCHEMA_VERSION:
        raise NewerFormatError(origin, f"format version {version}")
    transform_type = header["options"]["transform_type"]
    if transform_type not in (_VERSION_1 if version == 1 else METHODS):
        raise NewerFormatError(origin, f"a map of the unknown kind {transform_type!r}")
    return _implied(header["options"]) if version == 1 else json.loads(header["map"])


def decode(header: Mapping[str, Any], genes: Any, arrays: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """The inverse of :func:`encode`."""
    mapping = unflatten(describe_map(header, origin), arrays, origin)
    sources, genes = _texts(header["sources"]), pd.Index(_texts(genes))
    if not mapping.is_sound(len(sources), len(genes)):
        raise ValueError("its parameters are not one finite value for each gene and source")
    overlap = pd.DataFrame({name: list(header["overlap"][name]) for name in _OVERLAP_TYPES})
    return {
        "batch_key": str(header["batch_key"]),
        "confounder_keys": _texts(header["confounder_keys"]),
        "sources": sources,
        "target": str(header["target"]),
        "genes": genes,
        "options": {name: np.asarray(value).item() for name, value in header["options"].items()},
        "overlap": overlap.astype(_OVERLAP_TYPES),
        "_map": mapping,
        "_embedding": bool(header["embedding"]),
        "_bystanders": _texts(header["other_batches"]),
        "_values": decode_values(header),
        "_notes": decode_notes(header),
    }


def encode_values(values: Values) -> str:
    return _as_json(vars(values))


def decode_values(header: Mapping[str, Any]) -> Values:
    if "values" in header:
        found = json.loads(header["values"])
        return Values(**found | {"kind": Kind(found["kind"])})
    # Versions 1 and 2 tell only how this package had normalised the values, and each source's total before log1p.
    notes = json.loads(header.get("notes", "{}"))
    if header["options"]["transform_type"] == "counts":
        return Values(Kind.COUNTS, whole=True)
    if normalisation := notes.get("normalisation"):
        return Values(Kind.LOGS, base=2.0, normalisation=normalisation)
    totals = {entry["total"] for profile in notes.get("profile", ()) for entry in profile["sources"].values()}
    return Values(Kind.LOGS, base=math.e, size=max(totals), floor=0.0) if len(totals) == 1 and max(totals) else Values()


def decode_notes(header: Mapping[str, Any]) -> Notes:
    found = json.loads(header.get("notes", "{}"))
    notes = {field.name: found[field.name] for field in fields(Notes) if field.name in found}
    return replace(Notes(**notes), within=Within(**found["within"]) if found.get("within") else None)


def _as_json(value: Any) -> str:
    return json.dumps(value, default=lambda array: np.asarray(array).tolist())


def gene_arrays(kind: str) -> tuple[str, ...]:
    """If all the arrays of a kind of map are (sources, genes), their names."""
    if kind in _FLOORED:
        return (*gene_arrays(_FLOORED[kind]), "floor", "new_floor")
    return class_of(kind).GENE_ARRAYS if kind in KINDS else ()


def flatten(mapping: Map, prefix: str = "") -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A description that JSON takes, and the arrays. Those of inner maps have names such as ``shared.scale``."""
    if isinstance(mapping, AboveFloor) and isinstance(plain := mapping.inner, ScaleShift):
        parts = plain.arrays | {"shift": mapping.parameters()["shift"]}
        parts |= {"floor": mapping.floor, "new_floor": mapping.new_floor}
        flags = {"keep_zeros": plain.keep_zeros, "nonnegative": plain.nonnegative, "ceilings": plain.ceilings}
        flags |= {"tolerance": mapping.tolerance}
        description = {"kind": f"{kind_of(plain)}-above-floor", "settings": flags}
        return description, {prefix + name: _plain(part) for name, part in parts.items()}
    settings: dict[str, Any] = {}
    arrays: dict[str, np.ndarray] = {}

    def inner(part: Map, name: str) -> dict[str, Any]:
        description, found = flatten(part, f"{prefix}{name}.")
        arrays.update(found)
        return description

    for name in (field.name for field in fields(mapping)):  # type: ignore[arg-type]
        value = getattr(mapping, name)
        if isinstance(value, np.ndarray):
            arrays[prefix + name] = _plain(value)
        elif isinstance(value, Map):
            settings[name] = inner(value, name)
        elif isinstance(value, tuple):
            settings[name] = [inner(one, f"{name}.{i}") if isinstance(one, Map) else one for i, one in enumerate(value)]
        else:
            settings[name] = np.asarray(value).item()
    return {"kind": kind_of(mapping), "settings": settings}, arrays


def unflatten(description: Mapping[str, Any], arrays: Mapping[str, Any], origin: str, prefix: str = "") -> Map:
    if description["kind"] in _FLOORED:
        parts: dict[str, Any] = {name: _plain(arrays[prefix + name]) for name in gene_arrays(description["kind"])}
        parts |= description["settings"]
        parts["ceilings"] = tuple(parts.get("ceilings", ()))
        floor, new_floor, tolerance = (parts.pop(name) for name in ("floor", "new_floor", "tolerance"))
        parts["shift"] = parts["shift"] - (new_floor - parts["scale"] * floor)
        return AboveFloor(class_of(_FLOORED[description["kind"]])(**parts), floor, new_floor, tolerance)
    if description["kind"] not in KINDS:
        raise NewerFormatError(origin, f"a map of the unknown kind {description['kind']!r}")
    kind, values = class_of(description["kind"]), dict(description["settings"])
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    for name, value in values.items():
        if isinstance(value, dict):
            values[name] = unflatten(value, arrays, origin, f"{prefix}{name}.")
        elif isinstance(value, list):
            values[name] = tuple(
                unflatten(one, arrays, origin, f"{prefix}{name}.{i}.") if isinstance(one, dict) else float(one)
                for i, one in enumerate(value)
            )
    return kind(**values, **{name: _plain(arrays[prefix + name]) for name in names if prefix + name in arrays})


def _implied(options: Mapping[str, Any]) -> dict[str, Any]:
    kind = options["transform_type"]
    return {"kind": kind, "settings": {name: bool(options[name]) for name in _VERSION_1[kind]}}


def _plain(values: Any) -> np.ndarray:
    """A copy, with text as fixed-width strings, which need no pickle."""
    array = np.array(values, order="C")
    return np.array(array.tolist(), str).reshape(array.shape) if array.dtype.kind in "OT" else array


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(map(str, values))
