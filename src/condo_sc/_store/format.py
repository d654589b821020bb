"""The stored form of a correction, which a file and the record in an AnnData share."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from .._fit.method import METHODS
from .._maps import KINDS, class_of, kind_of
from .._maps.base import STATUS_NAMES, Map
from .._utils.version import __version__
from .archive import NewerFormatError

FORMAT = "condo_sc.Correction"
SCHEMA_VERSION = 2
_OVERLAP_TYPES = {"batch": str, "level": str, "n_cells": np.int64, "weight": np.float64}
# Version 1 has no description of the map: its kind is the transform type, and these options are its other fields.
_VERSION_1 = {"location-scale": ("keep_zeros", "nonnegative"), "affine": ("nonnegative",)}


def encode(correction: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A correction's fields but `genes`: a header of text, numbers and lists of them, and the map's arrays."""
    mapping, options = correction["_map"], correction["options"]
    description, arrays = flatten(mapping)
    header = {
        "format": FORMAT,
        "schema_version": 1,
        "package_version": __version__,
        "batch_key": correction["batch_key"],
        "confounder_keys": list(correction["confounder_keys"]),
        "sources": list(correction["sources"]),
        "target": correction["target"],
        "other_batches": list(correction["_bystanders"]),
        "embedding": correction["_embedding"],
        "options": dict(options),
        "overlap": {name: correction["overlap"][name].tolist() for name in _OVERLAP_TYPES},
        "statuses": list(STATUS_NAMES),
        "notes": json.dumps(correction["_notes"], default=lambda value: np.asarray(value).tolist()),
    }
    simple = options["transform_type"] in _VERSION_1 and "within" not in correction["_notes"]
    if not (simple and mapping.version == 1 and description == _implied(options)):
        header |= {"schema_version": SCHEMA_VERSION, "map": json.dumps(description)}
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
        "_notes": json.loads(header.get("notes", "{}")),
    }


def flatten(mapping: Map, prefix: str = "") -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A description that JSON takes, and the arrays. Those of inner maps have names such as ``shared.scale``."""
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
            settings[name] = [inner(part, f"{name}.{i}") for i, part in enumerate(value)]
        else:
            settings[name] = np.asarray(value).item()
    return {"kind": kind_of(mapping), "settings": settings}, arrays


def unflatten(description: Mapping[str, Any], arrays: Mapping[str, Any], origin: str, prefix: str = "") -> Map:
    if description["kind"] not in KINDS:
        raise NewerFormatError(origin, f"a map of the unknown kind {description['kind']!r}")
    kind, values = class_of(description["kind"]), dict(description["settings"])
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    for name, value in values.items():
        if isinstance(value, dict):
            values[name] = unflatten(value, arrays, origin, f"{prefix}{name}.")
        elif isinstance(value, list):
            values[name] = tuple(unflatten(one, arrays, origin, f"{prefix}{name}.{i}.") for i, one in enumerate(value))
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
