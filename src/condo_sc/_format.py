"""The stored form of a correction, which a file and the record in an AnnData share."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from . import __version__
from ._atomic import atomic_path
from ._core.maps import STATUS_NAMES, Affine, Map, ScaleShift
from ._correction import Correction

FORMAT = "condo_sc.Correction"
SCHEMA_VERSION = 1
_OVERLAP_TYPES = {"batch": str, "level": str, "n_cells": np.int64, "weight": np.float64}


def describe(correction: Correction) -> dict[str, Any]:
    """Everything but the genes and the map's arrays, as text, numbers and lists of them."""
    return {
        "format": FORMAT,
        "schema_version": SCHEMA_VERSION,
        "package_version": __version__,
        "batch_key": correction.batch_key,
        "confounder_keys": list(correction.confounder_keys),
        "sources": list(correction.sources),
        "target": correction.target,
        "other_batches": list(correction._bystanders),
        "embedding": correction._embedding,
        "options": dict(correction.options),
        "overlap": {name: correction.overlap[name].tolist() for name in _OVERLAP_TYPES},
        "statuses": list(STATUS_NAMES),
    }


def map_arrays(mapping: Map) -> dict[str, np.ndarray]:
    if isinstance(mapping, Affine):
        return {"matrix": mapping.matrix, "shift": mapping.shift, "columns": mapping.columns}
    return mapping.arrays


def newer_format(header: Mapping[str, Any], origin: str) -> ValueError:
    return ValueError(
        f"{origin} has format version {header['schema_version']}, which is newer than the {SCHEMA_VERSION} that "
        f"condo_sc {__version__} reads. Upgrade condo_sc."
    )


def rebuild(header: Mapping[str, Any], genes: Any, arrays: Mapping[str, np.ndarray]) -> Correction:
    """The inverse of :func:`describe` and :func:`map_arrays`."""
    options = {name: np.asarray(value).item() for name, value in header["options"].items()}
    sources, genes = _texts(header["sources"]), pd.Index(_texts(genes))
    overlap = pd.DataFrame({name: list(header["overlap"][name]) for name in _OVERLAP_TYPES}).astype(_OVERLAP_TYPES)
    mapping: Map
    fits: bool | np.bool_
    if options["transform_type"] == "affine":
        matrix, shift, columns = (np.array(arrays[name]) for name in ("matrix", "shift", "columns"))
        mapping = Affine(matrix, shift, columns, options["nonnegative"])
        shape, slope = (len(sources), len(columns)), matrix
        fits = shift.shape == shape and matrix.shape == (*shape, shape[1]) and np.isin(columns, range(len(genes))).all()
    else:
        parts = {name: np.array(arrays[name], order="C") for name in ScaleShift.ARRAYS}
        mapping = ScaleShift(**parts, keep_zeros=options["keep_zeros"], nonnegative=options["nonnegative"])
        fits, slope = all(part.shape == (len(sources), len(genes)) for part in parts.values()), mapping.scale
    if not (fits and np.isfinite(slope).all() and np.isfinite(mapping.shift).all()):
        raise ValueError("its parameters are not one finite value for each gene and source")
    return Correction(
        batch_key=str(header["batch_key"]),
        confounder_keys=_texts(header["confounder_keys"]),
        sources=sources,
        target=str(header["target"]),
        genes=genes,
        options=options,
        overlap=overlap,
        _map=mapping,
        _embedding=bool(header["embedding"]),
        _bystanders=_texts(header["other_batches"]),
    )


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(map(str, values))


def write_file(correction: Correction, path: str | os.PathLike[str]) -> None:
    header = json.dumps({**describe(correction), "genes": correction.genes.tolist()})
    contents: dict[str, Any] = {"header": np.frombuffer(header.encode(), np.uint8), **map_arrays(correction._map)}
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **contents)
        file.flush()
        os.fsync(file.fileno())


def read_file(path: str | os.PathLike[str]) -> Correction:
    name = repr(os.fspath(path))
    damage = (ValueError, KeyError, TypeError, AttributeError, EOFError, OSError, RuntimeError)
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                if header["schema_version"] <= SCHEMA_VERSION:
                    return rebuild(header, header["genes"], archive)
        except (*damage, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(
                f"{name} is not a saved condo_sc correction, or it is truncated or damaged ({error}). Copy it again, "
                "or write a new one with Correction.save. For a corrected h5ad, use Correction.from_anndata."
            ) from error
    raise newer_format(header, name)
