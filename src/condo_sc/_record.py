"""The record of a correction in ``uns`` and ``varm``, which always describes the matrix beside it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import issparse

from ._blocks import wrap
from ._core.maps import ScaleShift, Status
from ._correction import Correction
from ._format import FORMAT, SCHEMA_VERSION, describe, map_arrays, newer_format, rebuild
from ._report import listing, warn
from ._slots import Slot, check_backed

DEFAULT_NAME = "condo"
_WITNESSES = 8


def records(adata: AnnData) -> dict[str, Mapping[str, Any]]:
    entries = adata.uns.items()
    return {name: _loaded(entry) for name, entry in entries if isinstance(entry, Mapping) and _is_record(entry)}


def _loaded(value: Any) -> Any:
    """``read_lazy`` leaves even the small arrays of ``uns`` on disk."""
    if isinstance(value, Mapping):
        return {key: _loaded(part) for key, part in value.items()}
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
        raise KeyError(f"key={key!r} does not pick one of the recorded corrections. Choose from {listing(found)}.")
    return matches[0]


def read_record(adata: AnnData, name: str) -> Correction:
    """The correction that the latest run recorded under `name`."""
    entry = records(adata)[name]
    if entry["schema_version"] > SCHEMA_VERSION:
        raise newer_format(entry, f"The record in uns[{name!r}]")
    try:
        if "parameters" in entry:
            return rebuild(entry, entry["genes"], entry["parameters"])
        arrays = {part: np.asarray(adata.varm[f"{name}_{part}"]).T for part in ScaleShift.ARRAYS}
        return rebuild(entry, adata.var_names, arrays)
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"The record in uns[{name!r}] is incomplete ({error}). Its parameters are in varm, which anndata.concat "
            "drops unless merge='same'. Correct the original data again, or load a saved Correction."
        ) from error


def read_correction(adata: AnnData, key: str | None) -> Correction:
    """The whole map from the uncorrected values to the recorded matrix."""
    name = find_record(adata, key)
    correction = read_record(adata, name)
    if adata.uns[name]["stacked"]:
        raise ValueError(
            f"{adata.uns[name]['output']!r} was corrected more than once, and uns[{name!r}] holds only the last step, "
            "which would be wrong for uncorrected cells. Correct the original values once, or use cs.pp.fit."
        )
    return correction


@dataclass(frozen=True)
class Recorder:
    """Writes a result with its record. Making one checks that both can be written."""

    read: Slot
    written: Slot
    name: str

    @classmethod
    def plan(cls, adata: AnnData, read: Slot, written: Slot | None, copy: bool = False) -> "Recorder | None":
        if written is None:
            return None
        check_backed(adata, written, copy)
        found = records(adata)
        own = [name for name, entry in found.items() if entry["output"] == str(written)]
        label = (written.key or "X").replace("/", "_")
        wanted = label if written != read and written.key else DEFAULT_NAME
        # Whatever else `uns` holds under a name, another matrix's record included, stays.
        for name in (*own, wanted, f"{DEFAULT_NAME}_{label}", f"{DEFAULT_NAME}_{written.attribute}_{label}"):
            if name in own or name not in adata.uns:
                return cls(read, written, name)
        raise ValueError(f"uns[{name!r}] is taken, so the record has no place. Delete it, or choose another key_added.")

    def write(self, adata: AnnData, result: Any, correction: Correction, changed: np.ndarray) -> None:
        """`changed` marks the cells that were mapped."""
        stacked = False
        if self.written == self.read and self.name in adata.uns:
            correction, stacked = self._follow(adata, correction, changed)
        entry = {**describe(correction), "input": str(self.read), "output": str(self.written), "stacked": stacked}
        cells = np.flatnonzero(changed)[:_WITNESSES]
        entry["witness"] = {"cells": adata.obs_names[cells].tolist(), "n_features": result.shape[1]}
        entry["witness"]["digests"] = _digests(result, cells)

        self.written.write(adata, result)
        for part in ScaleShift.ARRAYS:
            adata.varm.pop(f"{self.name}_{part}", None)
        if isinstance(correction._map, ScaleShift) and not correction._embedding:
            adata.varm.update(
                {f"{self.name}_{part}": values.T.copy() for part, values in correction._map.arrays.items()}
            )
        else:
            entry["genes"] = correction.genes.tolist()
            entry["parameters"] = {part: values.copy() for part, values in map_arrays(correction._map).items()}
        adata.uns[self.name] = entry

    def _follow(self, adata: AnnData, correction: Correction, changed: np.ndarray) -> tuple[Correction, bool]:
        """What to record when the matrix being replaced has a record, and whether that leaves a step out."""
        entry = records(adata)[self.name]
        holds = _still_holds(adata, self.read, entry["witness"])
        if holds is False:
            return correction, False
        earlier = read_record(adata, self.name) if holds and not entry["stacked"] else None
        composed = _compose(earlier, correction) if earlier else None
        if composed is None or set(entry["sources"]) & set(correction.sources):
            warn(
                f"{str(self.read)!r} was already corrected (batch {listing(entry['sources'])}), and is now corrected "
                f"on top of that. uns[{self.name!r}] describes "
                f"{'both steps as one map' if composed else 'only this last step'}. To try other options, start from "
                "the uncorrected values and write with key_added."
            )
        return composed or correction, composed is None


def _digests(values: Any, cells: np.ndarray) -> np.ndarray:
    """A number for each cell that changes when its values do; NaN where reading them would start a computation."""
    if issparse(values):
        values, cells = values[cells], np.arange(len(cells))
    matrix = wrap(values, 1)
    if matrix.lazy:
        return np.full(len(cells), np.nan)
    rows = matrix.rows(cells)
    return np.abs(np.where(np.isfinite(rows), rows, 0)).sum(axis=1)


def _still_holds(adata: AnnData, slot: Slot, witness: Mapping[str, Any]) -> bool | None:
    """Whether the slot still has the values that its record describes; None if that cannot be told."""
    values = slot.read(adata)
    first = np.flatnonzero(~adata.obs_names.duplicated())
    found = adata.obs_names[first].get_indexer(list(witness["cells"]))
    if values.shape[1] != witness["n_features"] or not (found >= 0).any():
        return None
    gaps = _digests(values, first[found[found >= 0]]) - witness["digests"][found >= 0]
    return None if np.isnan(gaps).any() else bool((np.abs(gaps) <= 1e-9 * witness["digests"][found >= 0]).any())


def _compose(first: Correction, second: Correction) -> Correction | None:
    """One correction that does what the two do in turn, where there is one."""
    a, b = first._map, second._map
    if not (isinstance(a, ScaleShift) and isinstance(b, ScaleShift)):
        return None
    settings = [(c.batch_key, c.target, c._map.keep_zeros, c._map.nonnegative) for c in (first, second)]
    sources = pd.Index(list(dict.fromkeys(first.sources + second.sources)))
    early, late = (ScaleShift.identity(len(sources), len(second.genes), b.keep_zeros, b.nonnegative) for _ in "ab")
    for padded, correction, mapping in ((early, first, a), (late, second, b)):
        for part, values in mapping.arrays.items():
            padded.arrays[part][sources.get_indexer(list(correction.sources))] = values
    twice = (early.status <= Status.SHIFT_ONLY) & (late.status <= Status.SHIFT_ONLY)
    if settings[0] != settings[1] or (b.nonnegative and twice.any()):  # A floor between two maps is not a map.
        return None
    mapping = replace(
        late,
        scale=late.scale * early.scale,
        shift=late.scale * early.shift + late.shift,
        scale_se=np.where(twice, np.nan, early.scale_se + late.scale_se),
        shift_se=np.where(twice, np.nan, early.shift_se + late.shift_se),
        status=np.minimum(early.status, late.status),
    )
    kept = first.overlap[~first.overlap["batch"].isin(second.overlap["batch"])]
    return replace(
        second,
        sources=tuple(sources),
        overlap=pd.concat([second.overlap, kept], ignore_index=True),
        _map=mapping,
        _bystanders=tuple(batch for batch in second._bystanders if batch not in sources),
    )
