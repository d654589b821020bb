"""What the records of an AnnData say of a matrix or a column: which call made it, and what was done to its values.

Users copy, replace and subset matrices behind a record's back. So a record has a witness, the sums of a few of its
result's cells, and speaks only for a matrix that still agrees with it.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import issparse

from .._matrix import wrap
from .._stats.sample import thin
from .._store.format import decode_notes, decode_values
from .._store.records import INFERRED_KEY, NORMALISATION_KEY, cell_names, loaded, records
from .._values.normalisation import recipe_of
from .._values.values import Kind, Values
from .columns import column
from .slots import Slot, X

Entry = Mapping[str, Any]

_WITNESSES = 16


def make_witness(adata: AnnData, result: Any, changed: np.ndarray, given: Any = None) -> dict[str, Any]:
    """`changed` marks the cells that tell the result from the matrix that it was `given`, if that is kept."""
    # Cells from the whole length leave some in most subsets.
    cells = thin(np.flatnonzero(changed), _WITNESSES)
    witness: dict[str, Any] = {"cells": cell_names(adata)[cells].tolist()}
    for prefix, values in (("", result), ("input_", given)):
        if values is not None:
            witness |= {f"{prefix}digests": _digests(values, cells).tolist(), f"n_{prefix}features": values.shape[1]}
    return witness


def agrees(adata: AnnData, slot: Slot, witness: Entry | None, prefix: str = "") -> bool | None:
    """Whether a slot has the values that were witnessed; None if that cannot be told, as after a subset of genes."""
    if not slot.exists(adata):
        return False
    values, names = slot.read(adata), cell_names(adata)
    if not witness or values.shape[1:] != (witness.get(f"n_{prefix}features"),):
        return None
    first = np.flatnonzero(names.isin(list(witness["cells"])))
    first = first[~names[first].duplicated()]
    found = names[first].get_indexer(list(witness["cells"]))
    if not (found >= 0).any():
        return None
    recorded = np.asarray(witness[f"{prefix}digests"])[found >= 0]
    gaps = _digests(values, first[found[found >= 0]]) - recorded
    if np.isnan(gaps).any() or not recorded.any():
        return None
    return bool(np.mean(np.abs(gaps[recorded > 0]) <= 1e-6 * recorded[recorded > 0]) >= 0.5)


def _digests(values: Any, cells: np.ndarray) -> np.ndarray:
    """A number for each cell that changes when its values do; NaN where reading them would start a computation."""
    if issparse(values) and values.format in ("csr", "csc"):
        values, cells = values[cells], np.arange(len(cells))
    matrix = wrap(values, 1)
    if matrix.lazy:
        return np.full(len(cells), np.nan)
    rows = matrix.rows(cells)
    return np.abs(np.where(np.isfinite(rows), rows, 0)).sum(axis=1)


def still_holds(adata: AnnData, entry: Entry, side: str = "output") -> bool | None:
    """Whether a record's ``"output"`` or ``"input"`` has the values that it had then."""
    return agrees(adata, Slot.parse(entry[side], side), entry.get("witness"), "" if side == "output" else "input_")


def record_of(adata: AnnData, slot: Slot) -> str | None:
    """The name of the record that was written with a slot, whatever has become of the slot since."""
    return next((name for name, entry in records(adata).items() if entry["output"] == str(slot)), None)


def _describes(adata: AnnData, entry: Entry, slot: Slot) -> bool:
    """Whether the slot is the entry's result, or a copy of it."""
    output = Slot.parse(entry.get("output", "X"), "output")
    if slot == output:
        return agrees(adata, slot, entry.get("witness")) is not False
    return slot.embedding == output.embedding and agrees(adata, slot, entry.get("witness")) is True


def correction_in(adata: AnnData, slot: Slot) -> Entry | None:
    """The record of the correction whose result the slot holds now."""
    entries = sorted(records(adata).values(), key=lambda entry: entry["output"] != str(slot))
    telling = (entry for entry in entries if entry["output"] == str(slot) or _moved(entry))
    return next((entry for entry in telling if _describes(adata, entry, slot)), None)


def _moved(entry: Entry) -> bool:
    """Whether the witnesses tell the result from its input, which a map that changes nothing leaves alike."""
    witness = entry["witness"]
    return not np.array_equal(witness["digests"], witness.get("input_digests"))


def removed_from(adata: AnnData, slot: Slot) -> list[list[str]]:
    """The effects that corrections have taken out of a slot's values, each as the ``obs`` columns that define it."""
    if (entry := correction_in(adata, slot)) is None:
        note = loaded(adata.uns.get(NORMALISATION_KEY)) or {}
        follows = "removed" in note and (_describes(adata, note, slot) or note.get("counts") == str(slot))
        return json.loads(note["removed"]) if follows else []
    if "removed" in entry:
        return json.loads(entry["removed"])
    return decode_notes(entry).effects(str(entry["batch_key"]))


def origin(adata: AnnData, slot: Slot) -> Slot:
    """The slot that a correction read in order to make this one, or else itself."""
    entry = correction_in(adata, slot)
    return slot if entry is None else Slot.parse(entry["input"], "input")


def stated_values(adata: AnnData, slot: Slot) -> Values:
    """What the annotations say of a slot. ``uns["log1p"]`` and ``var["std"]`` describe X alone."""
    if slot.embedding:
        return Values()
    if (entry := correction_in(adata, slot)) is not None:
        if (values := decode_values(entry)).base or values.normalisation:
            return replace(values, kind=Kind.LOGS)
        slot = Slot.parse(entry["input"], "input")
    logged = loaded(adata.uns.get("log1p")) if slot == X else None
    base = None if logged is None else float(logged.get("base") or math.e)
    note = loaded(adata.uns.get(NORMALISATION_KEY))
    if note and base in (None, 2) and _describes(adata, note, slot):
        return Values(Kind.LOGS, base=2.0, normalisation=recipe_of(note))
    if slot == X and "std" in adata.var.columns:
        return Values(Kind.SCALED, base=base)
    return Values() if base is None else Values(Kind.LOGS, base=base, floor=0.0)


def inferred(adata: AnnData) -> dict[str, Entry]:
    """The ``obs`` columns whose labels were inferred from the values. `label_key` names those that were given."""
    found = {}
    # Release 0.2.0 did not record the labels of a query, nor which call had found some states.
    calls = {_call_of(entry) for entry in records(adata).values() if entry["schema_version"] < 3}
    if "map_query" in calls:
        found["condo_label"] = {"label_key": "", "call": "map_query", "with": ["obs.condo_confidence", "obsm.X_condo"]}
    for key, entry in (loaded(adata.uns.get(INFERRED_KEY)) or {}).items():
        call = "integrate" if key == "condo_state" and "integrate" in calls else "match"
        found[key] = {"call": call, "with": [f"obs.{key}_confidence"], **entry}
    return {key: entry for key, entry in found.items() if key in adata.obs.columns}


def maker(adata: AnnData, slot: Slot) -> str | None:
    """The call whose result a slot holds; None if it is the user's, or the user has changed it."""
    if slot.attribute != "obs" and (name := record_of(adata, slot)) is not None:
        entry = records(adata)[name]
        return None if still_holds(adata, entry) is False else _call_of(entry)
    entries, key = inferred(adata), str(slot.key)
    if slot.attribute == "obs" and key in entries:
        return (
            None if _relabelled(adata, column(adata, "obs", key, "key_added"), entries[key]) else entries[key]["call"]
        )
    for entry in entries.values():
        if str(slot) in list(entry["with"]):
            witness = entry.get(witness_key(list(entry["with"]).index(str(slot))))
            edited = (
                agrees(adata, slot, witness) is False if slot.embedding else _renumbered(adata, key, entry, witness)
            )
            return None if edited else entry["call"]
    return None


def companions(adata: AnnData, labels: Slot) -> list[Slot]:
    """The results that came with a column of inferred labels, and that are still as they were written."""
    if (entry := inferred(adata).get(str(labels.key))) is None:
        return []
    slots = [Slot(*str(name).split(".", 1)) for name in entry["with"]]
    return [slot for slot in slots if slot.exists(adata) and maker(adata, slot) == entry["call"]]


def witness_key(position: int) -> str:
    """Of one of the results that came with some labels: their confidence, the embedding, and any more."""
    return "witness" if position < 2 else f"witness_{position}"


def name_hashes(adata: AnnData) -> np.ndarray:
    return pd.util.hash_array(cell_names(adata).to_numpy(object), categorize=False)


def number_hashes(adata: AnnData, values: Any) -> np.ndarray:
    """Of each cell's name together with its value in a column of numbers."""
    numbers = np.asarray(values, float)
    return name_hashes(adata) + pd.util.hash_array(np.where(np.isnan(numbers), np.inf, numbers))


def _renumbered(adata: AnnData, key: str, entry: Entry, witness: Entry | None) -> bool:
    """Whether a cell has another number in a column than it was given."""
    if not witness or "hashes" not in witness:
        return False
    if (values := column(adata, "obs", key, "key_added")).dtype.kind != "f":
        return True
    same = pd.Index(number_hashes(adata, values)).isin(np.asarray(witness["hashes"]))
    return bool((~same & pd.Index(name_hashes(adata)).isin(np.asarray(entry["cells"]))).any())


def _relabelled(adata: AnnData, labels: pd.Series, entry: Entry) -> bool:
    """Whether a cell has another label than it was given. Cells that have been added or renamed show only new ones."""
    if "labels" not in entry:
        return False
    names, codes = name_hashes(adata), pd.Index(entry["labels"]).get_indexer(labels.astype(object))
    cells, given = np.asarray(entry["cells"]), np.asarray(entry["codes"])
    same = pd.Index(names + codes.astype(np.uint64)).isin(cells + given.astype(np.uint64))
    return bool((~same & pd.Index(names).isin(cells)).any() or (labels.notna() & (codes < 0)).any())


def _call_of(entry: Entry) -> str:
    if decode_notes(entry).reference:
        return "map_query"
    return "integrate" if "n_comps" in entry["options"] else "correct"
