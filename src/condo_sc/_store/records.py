"""Finding and reading the records of corrections in an AnnData's ``uns`` and ``varm``."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData, Raw

from .._utils.messages import listing
from .archive import NewerFormatError
from .format import FORMAT, decode, describe_map, gene_arrays

DEFAULT_NAME, INFERRED_KEY, NORMALISATION_KEY = "condo", "condo_inferred", "condo_normalisation"


def records(adata: AnnData) -> dict[str, Mapping[str, Any]]:
    entries = adata.uns.items()
    return {name: loaded(entry) for name, entry in entries if isinstance(entry, Mapping) and _is_record(entry)}


def loaded(value: Any) -> Any:
    """``read_lazy`` leaves even the small arrays of ``uns`` on disk."""
    if isinstance(value, Mapping):
        return {key: loaded(part) for key, part in value.items()}
    return np.asarray(value[:]) if getattr(value, "shape", ()) else value


def _is_record(entry: Mapping[str, Any]) -> bool:
    return isinstance(entry.get("format"), str) and entry["format"] == FORMAT


def find_record(adata: AnnData, key: str | None) -> str:
    """The name of the record that `key` means: its own name, or that of the matrix it describes."""
    found = records(adata)
    if not found:
        raise KeyError("adata holds no record of a correction. Run cs.pp.correct first; out=True records nothing.")
    if (DEFAULT_NAME if key is None else key) in found:
        return DEFAULT_NAME if key is None else key
    matches = [
        name for name, entry in found.items() if key in (None, entry["output"], entry["output"].partition(".")[2])
    ]
    if len(matches) != 1:
        problem = "Several corrections are recorded" if key is None else f"key={key!r} does not pick one correction"
        raise KeyError(f"{problem}. Choose from {listing(found)} with key.")
    return matches[0]


def lone_integration(adata: AnnData) -> str | None:
    """The name of an integration's record, if the only other is that of the genes that the same call corrected."""
    found = records(adata)
    for name, entry in found.items():
        others = [(other["output"], list(other["confounder_keys"])) for other in found.values() if other is not entry]
        layer = entry["options"].get("layer_added")
        if layer and others == [(f"layers.{layer}", list(entry["confounder_keys"]))]:
            return name
    return None


def varm_keys(name: str, entry: Mapping[str, Any]) -> dict[str, str]:
    """For each array that the record keeps in ``varm``, its key there."""
    if "parameters" in entry:
        return {}
    kind = describe_map(entry, f"The record in uns[{name!r}]")["kind"]
    return {part: f"{name}_{part}" for part in gene_arrays(kind)}


def read_fields(adata: AnnData, name: str) -> dict[str, Any]:
    """The fields of the correction that the latest run recorded under `name`."""
    entry, origin = records(adata)[name], f"The record in uns[{name!r}]"
    try:
        describe_map(entry, origin)
        if "parameters" in entry:
            arrays = {
                part: np.empty(*json.loads(values)) if isinstance(values, str) else values
                for part, values in entry["parameters"].items()
            }
            return decode(entry, entry["genes"], arrays, origin)
        arrays = {part: np.asarray(adata.varm[key]).T for part, key in varm_keys(name, entry).items()}
        return decode(entry, gene_names(adata), arrays, origin)
    except NewerFormatError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{origin} is incomplete ({error}). Its parameters are in varm, which anndata.concat drops unless "
            "merge='same'. Correct the original data again, or load a saved Correction."
        ) from error


def storable(value: Any) -> Any:
    """Empty lists and arrays as text, since some versions of ``read_lazy`` cannot open a file that has one."""
    if isinstance(value, Mapping):
        return {key: storable(part) for key, part in value.items()}
    if isinstance(value, np.ndarray) and not value.size:
        return json.dumps([value.shape, value.dtype.str])
    return "" if isinstance(value, list) and not value else value


def gene_names(adata: AnnData | Raw) -> Any:
    # read_lazy can leave the names on disk, and number the genes instead.
    return getattr(adata.var, "true_index", adata.var_names)


def cell_names(adata: AnnData) -> Any:
    return getattr(adata.obs, "true_index", adata.obs_names)
