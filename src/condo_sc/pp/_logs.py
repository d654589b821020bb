"""What the ways from bulk measurements to logarithms share: where the result goes, and what is noted of it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from .._anndata.claims import claim, spare_counts
from .._anndata.provenance import make_witness, removed_from
from .._anndata.reader import Input
from .._anndata.slots import Slot, X
from .._anndata.writer import Result
from .._correction.correction import Correction
from .._matrix import wrap
from .._reference.reference import Reference
from .._store.records import NORMALISATION_KEY, loaded
from .._utils.memory import require_memory
from .._utils.messages import either, flag, option
from .._values.normalisation import recipe_of

Fitted = AnnData | Correction | Reference
_MOST_SAMPLES = 50_000


def normalisation_of(fitted: Fitted) -> Mapping[str, Any]:
    """How this package normalised some data, or those that something was learned from; empty if it did not."""
    if isinstance(fitted, Correction | Reference):
        return fitted._values.normalisation
    return recipe_of(loaded(getattr(fitted, "uns", {}).get(NORMALISATION_KEY)) or {})


def recipe_like(fitted: Fitted, method: str) -> Mapping[str, Any]:
    if (recipe := normalisation_of(fitted)).get("method") != method:
        raise ValueError(f"like must be data that {method} has normalised, or a correction or reference of such data.")
    return recipe


def read_samples(source: Input, call: str) -> np.ndarray:
    """All the values of a bulk study, dense."""
    advice = "It is for bulk samples: normalise cells with scanpy's normalize_total and log1p."
    if source.adata.n_obs > _MOST_SAMPLES:
        raise ValueError(f"{either(call, flag(call))} takes up to {_MOST_SAMPLES:,} samples. {advice}")
    require_memory(32 * np.prod(source.matrix.shape, dtype=float), "The logarithms, which are dense,", advice)
    return source.matrix.rows(np.arange(source.adata.n_obs))


class Destination:
    """Where the logarithms go, and the layer `keep` for the values that they replace in X."""

    def __init__(self, source: Input, key_added: str | None, call: str, keep: str) -> None:
        if source.adata.isbacked:
            raise ValueError(f"{call} needs the data in memory. Load them with adata.to_memory().")
        self.source, self.slot = source, X if key_added is None else Slot("layers", key_added)
        claim(source.adata, [self.slot], call, named=True)
        spare_counts(source, self.slot, "key_added")
        self.keep = Slot("layers", keep) if source.slot == self.slot == X else None
        self.removed = removed_from(source.adata, source.slot)

    def check_room(self, values: np.ndarray) -> None:
        if self.keep is None or not self.keep.exists(self.source.adata):
            return
        there = wrap(self.keep.read(self.source.adata), 1).rows(np.arange(len(values)))
        if not np.array_equal(there, values, equal_nan=True):
            raise ValueError(
                f"The values in X would move to layers[{self.keep.key!r}], which holds other values. Write the "
                f"logarithms to a layer, as with {option('key_added', 'logs')}, and add "
                f"{option('layer', self.keep.key)} if it is those that you mean; or rename the layer."
            )

    def write(self, adata: AnnData, logs: np.ndarray, recipe: Mapping[str, Any], columns: Mapping[Slot, Any]) -> None:
        """`adata` is the input or its copy."""
        note = {**recipe, "output": str(self.slot), "counts": str(self.keep or "")}
        note |= {"genes": np.array(recipe["genes"], object)} if "genes" in recipe else {}
        note["removed"] = json.dumps(self.removed)
        note["witness"] = make_witness(adata, logs, np.ones(adata.n_obs, bool))
        arrays = ({self.keep: adata.X} if self.keep else {}) | {self.slot: logs, **columns}
        notes = {NORMALISATION_KEY: note} | ({"log1p": {"base": 2}} if self.slot == X else {})
        Result(arrays=arrays, notes=notes).deliver(adata)
