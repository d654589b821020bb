"""Finding the values from before and after a correction, for scores and plots alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData, Raw
from scipy.sparse import issparse

from .._anndata.assignment import assign, known_batches
from .._anndata.columns import check_anndata, read_batches, read_confounders
from .._anndata.provenance import still_holds
from .._anndata.slots import Slot, X
from .._correction.correction import Correction, read_record
from .._design.labels import Labels, find_genes
from .._matrix import wrap
from .._matrix.sample import hold
from .._store.records import find_record, records
from .._utils.messages import either, listing, warn
from ._sample import Sample

_CHECKED_CELLS = 8


@dataclass(frozen=True)
class Side:
    """One matrix of an AnnData."""

    adata: AnnData
    slot: Slot
    genes: np.ndarray | None = None
    """The columns that match those of the other side, where they differ."""
    counts: bool = False
    """Whether it is scored as log counts per million."""

    @classmethod
    def beside(cls, adata: AnnData, holder: AnnData, slot: Slot) -> "Side":
        """A matrix of `holder`, on the genes of `adata`."""
        slot.read(holder)
        if slot.embedding or (own := slot.features(holder)).equals(wanted := X.features(adata)):
            return cls(holder, slot)
        if ((genes := find_genes(wanted, own)) < 0).any():
            raise ValueError(
                f"before lacks the genes {listing(wanted[genes < 0], 5)}. Subset adata to the genes that both have."
            )
        return cls(holder, slot, genes)

    @property
    def features(self) -> pd.Index:
        names = self.slot.features(self.adata)
        return names if self.genes is None else names[self.genes]

    def sample(self, cells: np.ndarray) -> Sample:
        """Some ascending cells."""
        values, rows = hold(self.slot.read(self.adata), cells)
        return Sample(str(self.slot), values, rows, None, None, self.genes, self.counts, self.slot.embedding)

    def column(self, position: int) -> np.ndarray:
        """(cells, 1) one feature as it is stored."""
        columns = np.array([position if self.genes is None else self.genes[position]])
        values = wrap(self.slot.read(self.adata), None).rows(np.arange(self.adata.n_obs), columns)
        if np.isinf(values).any():
            raise ValueError(f"{str(self.slot)!r} holds infinite values. Replace them with NaN, which is ignored.")
        return values


@dataclass(frozen=True)
class Pair:
    before: Side
    after: Side | None
    """None if nothing has been corrected yet, or if the correction is to be applied as the cells are read."""
    batches: Labels
    confounders: pd.DataFrame
    correction: Correction | None
    """The recorded correction that made `after`."""
    adata: AnnData
    """Whose ``obs`` and ``uns`` describe the cells."""

    @property
    def parts(self) -> Labels:
        """The batches as the correction names them, which `within` may have split."""
        own = self.correction is not None and self.batches.key == self.correction.batch_key
        return known_batches(self.adata, self.correction, self.batches) if self.correction and own else self.batches

    def samples(self, cells: np.ndarray) -> list[Sample]:
        """Some ascending cells before, and after if there is a correction."""
        before = self.before.sample(cells)
        if self.after is not None:
            return [before, self.after.sample(cells)]
        if self.correction is None:
            return [before]
        return [before, before.mapped(self.correction._map, assign(self.adata, self.correction)[cells])]


class NoBeforeError(ValueError):
    """The values to compare with are not at hand: the input was replaced, or the target is a saved reference."""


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
    if isinstance(before, Raw):
        before = "raw" if before is adata.raw else before.to_adata()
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
        first = Side.beside(adata, before, early or (late if late.exists(before) else X))
    else:
        first = Side.beside(adata, adata, early or X)
        if first.slot == late:
            raise NoBeforeError(
                f"{str(late)!r} holds the corrected values, and those from before are needed too. Correct with "
                "key_added='condo', which keeps both, or say where they are: before='layers.name', before='raw', or "
                "before=an uncorrected AnnData."
            )
    if correction is not None:
        if batch_key is None and correction._notes.reference:
            raise NoBeforeError(
                "These cells were mapped onto a reference, whose cells are not here to compare them with. Give the "
                "reference's data a layer 'condo' that is its X, join the two with anndata.concat(..., "
                "label='origin'), and call cs.metrics.evaluate(both, 'origin', labels, after='layers.condo')."
            )
        batch_key = correction.batch_key if batch_key is None else batch_key
        if confounder_keys is None and not lacking_confounders(adata, correction):
            confounder_keys = correction.confounder_keys
    if batch_key is None:
        raise ValueError(
            "No recorded correction tells the batches and the confounders. Give batch_key and confounder_keys."
        )
    confounders = read_confounders(adata, confounder_keys, batch_key)
    counts = maps_counts(correction)
    second = None if late is None else replace(Side.beside(adata, adata, late), counts=counts)
    if correction is not None and batch_key == correction.batch_key == "":
        batches = known_batches(adata, correction)
    else:
        batches = read_batches(adata, batch_key, correction._batches if correction else ())
    pair = Pair(
        replace(first, counts=counts),
        second,
        batches,
        confounders,
        correction,
        adata,
    )
    if name is not None and before is None:
        _warn_if_stale(adata, records(adata)[name])
    elif name is not None and not adata.uns[name]["stacked"] and _leads_to(pair) is False:
        warn(
            f"The recorded correction does not turn the values given as before into {str(late)!r}, so the comparison "
            "also shows whatever else was done to either. Both must be normalised alike, and neither scaled since."
        )
    return pair


def lacking_confounders(adata: AnnData, correction: Correction | None) -> list[str]:
    """Those of the fit that these cells do not have. A map is applied without them."""
    return [key for key in correction.confounder_keys if key not in adata.obs.columns] if correction else []


def require_batches(correction: Correction | None, what: str) -> None:
    """Refuse a correction that only took technical effects out of a single batch."""
    if correction is not None and not correction.sources:
        way = either(
            "To see its effect, draw cs.pl.pca(adata), which colours by what was removed. For scores, cut that into a "
            "column of a few blocks and call cs.metrics.evaluate(adata, 'block').",
            "Leave it out.",
        )
        raise ValueError(
            f"{what} needs batches, and this correction only removed {listing(correction.remove)} from a single one. "
            f"{way}"
        )


def maps_counts(correction: Correction | None) -> bool:
    return correction is not None and correction.options.get("transform_type") == "counts"


def _leads_to(pair: Pair) -> bool | None:
    """Whether the record's map turns a few cells from before into those after; None if that cannot be told."""
    correction, before, after = pair.correction, pair.before, pair.after
    if correction is None or after is None:
        return None
    sides = [side.slot.read(side.adata) for side in (before, after)]
    on_hand = all(isinstance(values, np.ndarray) or issparse(values) for values in sides)
    if not on_hand or not before.features.equals(correction.genes) or pair.batches.key != correction.batch_key:
        return None
    known = assign(pair.adata, correction)
    cells = np.flatnonzero(correction._map.changes(known))[:_CHECKED_CELLS]
    given = replace(before, counts=False).sample(cells)
    if not len(cells) or np.isnan(values := given.dense()).all():
        return None
    try:
        expected = wrap(values, 1).transform(correction._map, known[cells])
    except ValueError:  # The map refuses such values, so they were not its input.
        return False
    found = replace(after, counts=False).sample(cells).dense()
    return expected.shape == found.shape and bool(np.nansum(abs(expected - found)) <= 0.01 * np.nansum(abs(found)))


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
