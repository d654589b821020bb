"""Finding the values from before and after a correction, for scores and plots alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import check_anndata, read_batches, read_confounders
from .._anndata.record import still_holds
from .._anndata.slots import Slot
from .._correction.correction import Correction, read_record
from .._correction.records import find_record, records
from .._design.batches import Batches
from .._matrix import Matrix, wrap
from .._utils.messages import listing, warn


@dataclass(frozen=True)
class Side:
    """One matrix of an AnnData."""

    adata: AnnData
    slot: Slot

    @property
    def matrix(self) -> Matrix:
        return wrap(self.slot.read(self.adata), None)

    def rows(self, cells: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        values = self.matrix.rows(cells, columns)
        if np.isinf(values).any():
            raise ValueError(f"{str(self.slot)!r} holds infinite values. Replace them with NaN, which is ignored.")
        return values


@dataclass(frozen=True)
class Pair:
    before: Side
    after: Side | None
    """None if nothing has been corrected yet."""
    batches: Batches
    confounders: pd.DataFrame
    correction: Correction | None
    """The recorded correction that made `after`."""


def find_pair(
    adata: AnnData,
    batch_key: str | None,
    confounder_keys: str | Sequence[str] | None,
    before: Any,
    after: Any,
    key: str | None,
) -> Pair:
    """Fill in from the record whatever the user left out."""
    check_anndata(adata)
    if key is not None and after is not None:
        raise ValueError("key and after both name the corrected values. Give only one of them.")
    late = None if after is None else Slot.parse(after, "after")
    early = None if before is None or isinstance(before, AnnData) else Slot.parse(before, "before")
    name = _record_name(adata, early, late, key)
    correction = None if name is None else read_record(adata, name)
    if name is not None:
        late = Slot.parse(adata.uns[name]["output"], "after")
        early = early or Slot.parse(adata.uns[name]["input"], "before")
    if isinstance(before, AnnData):
        if not before.obs_names.equals(adata.obs_names):
            raise ValueError("before must hold the same cells in the same order. Pass before[adata.obs_names].")
        late = late or Slot()
        first = Side(before, early or late)
    else:
        first = Side(adata, early or Slot())
        if first.slot == late:
            raise ValueError(
                f"{str(late)!r} holds the corrected values, and those from before are needed too. Correct with "
                "key_added='condo', which keeps both, or say where they are: before='layers.name', or before=an "
                "uncorrected AnnData."
            )
    if correction is not None:
        batch_key = correction.batch_key if batch_key is None else batch_key
        confounder_keys = correction.confounder_keys if confounder_keys is None else confounder_keys
    if batch_key is None:
        raise ValueError(
            "No recorded correction tells the batches and the confounders. Give batch_key and confounder_keys."
        )
    confounders = read_confounders(adata, confounder_keys, batch_key)
    second = None if late is None else Side(adata, late)
    pair = Pair(first, second, read_batches(adata, batch_key), confounders, correction)
    if before is None and name is not None:
        _warn_if_stale(adata, records(adata)[name])
    return pair


def _warn_if_stale(adata: AnnData, entry: Mapping[str, Any]) -> None:
    if any(still_holds(adata, entry, side) is False for side in ("input", "output")):
        warn(
            f"{entry['output']!r} is no longer the correction of {entry['input']!r}: one of them has changed since. "
            "Name the values to compare with before and after."
        )


def _record_name(adata: AnnData, before: Slot | None, after: Slot | None, key: str | None) -> str | None:
    found = records(adata)
    if key is not None:
        return find_record(adata, key)
    if after is not None:
        return next((name for name, entry in found.items() if entry["output"] == str(after)), None)
    if before is not None:
        made_from_it = [name for name, entry in found.items() if entry["input"] == str(before)]
        # A matrix that was replaced may have had its earlier values put aside under any name.
        replaced = [
            name
            for name, entry in found.items()
            if entry["input"] == entry["output"] and Slot.parse(entry["input"], "before").embedding == before.embedding
        ]
        found = {name: found[name] for name in made_from_it or replaced}
    if len(found) > 1:
        raise KeyError(f"Several corrections are recorded. Choose one of {listing(found)} with key.")
    return next(iter(found), None)


def ranks_within(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number the members of each group from zero, in a random order."""
    return pd.Series(rng.random(len(groups))).groupby(groups).rank(method="first").to_numpy(int) - 1


def subsample(groups: np.ndarray, max_cells: int | None, rng: np.random.Generator) -> np.ndarray:
    """Positions of at most `max_cells` cells. The largest groups are thinned first, and group -1 is left out."""
    if max_cells is not None and (not isinstance(max_cells, Integral) or max_cells < 2):
        raise ValueError(f"max_cells must be a whole number of 2 or more, or None for all cells, not {max_cells!r}.")
    cells = np.flatnonzero(groups >= 0)
    order = np.argsort(ranks_within(groups[cells], rng), kind="stable")
    return np.sort(cells[order[:max_cells]])
