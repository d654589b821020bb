"""Further columns and embeddings of an atlas, kept as means of small groups of cells and handed on to a query."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from .._anndata.claims import check_key
from .._anndata.columns import column, read_types
from .._anndata.provenance import correction_in
from .._anndata.slots import Slot
from .._matrix import wrap
from .._matrix.threads import serial_blas, spans
from .._stats.gaussians import chances, log_densities
from .._stats.sample import members
from .._summary.summary import FEWEST_STORED
from .._utils.messages import listing, option, warn

_INTEGRATED = Slot("obsm", "X_condo")
# A label's cells are halved while both halves keep this many, or more if that would give too many anchors.
_CELLS_PER_ANCHOR, _MOST_ANCHORS = 10, 2000
_MOST_VALUES, _CELLS_AT_ONCE, _RIDGE = 2000, 2**11, 0.01


class Field(NamedTuple):
    key: str
    kind: str
    """``"labels"`` or ``"number"`` of ``obs``, ``"embedding"`` of ``obsm``, or ``"space"`` for the integrated atlas."""
    categories: list[str]
    values: np.ndarray
    """(anchors, values) means, or shares of the categories. NaN where too few cells have a value."""

    def slot(self, name: str) -> Slot:
        if self.kind == "space":
            return Slot("obsm", f"X_{name}")
        if self.kind == "embedding":
            return Slot("obsm", f"X_{name}_{self.key.removeprefix('X_')}")
        return Slot("obs", f"{name}_{self.key}")


@dataclass(frozen=True)
class Anchors:
    """Groups of like cells of one label. Every labelled cell is in one, so no difference of means leaves a few."""

    labels: np.ndarray
    centres: np.ndarray
    """(anchors, axes)."""
    variance: float
    """Of cells around their anchor, on an axis."""
    fields: list[Field]

    @classmethod
    def learn(cls, points: np.ndarray, labels: np.ndarray, columns: Sequence[Field]) -> "Anchors":
        """The `columns` have a row for each cell. Cells of label -1 are left out."""
        fewest = max(_CELLS_PER_ANCHOR, int(np.sum(labels >= 0)) // _MOST_ANCHORS)
        with serial_blas():
            groups = [part for cells in members(labels).values() for part in _halves(points, cells, fewest)]
        variance = np.mean([points[cells].var(axis=0).mean() for cells in groups]) + 1e-6 * points.var(axis=0).mean()
        centres = np.array([points[cells].mean(axis=0) for cells in groups])
        fields = [one._replace(values=np.array([_mean(one, cells) for cells in groups])) for one in columns]
        return cls(labels[[cells[0] for cells in groups]], centres, float(variance), fields)

    def encode(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its entry in a file's header, and its arrays."""
        fields = [{"key": one.key, "kind": one.kind, "categories": one.categories} for one in self.fields]
        arrays = {f"anchors_values_{number}": one.values for number, one in enumerate(self.fields)}
        arrays |= {"anchors_labels": self.labels, "anchors_centres": self.centres}
        return {"variance": self.variance, "fields": fields}, arrays

    @classmethod
    def decode(cls, entry: Mapping[str, Any], arrays: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> "Anchors":
        """`shape` is the reference's (labels, axes)."""
        labels, centres = arrays["anchors_labels"], arrays["anchors_centres"]
        fields = [Field(**one, values=arrays[f"anchors_values_{n}"]) for n, one in enumerate(entry["fields"])]
        sound = np.array_equal(np.unique(labels), np.arange(shape[0])) and centres.shape == (len(labels), shape[1])
        for one in fields:
            width = {"labels": len(one.categories), "number": 1, "embedding": None, "space": None}[one.kind]
            sound &= one.values.shape == (len(labels), width or one.values.shape[1])
        if not (sound and np.isfinite(centres).all() and entry["variance"] > 0):
            raise ValueError("its anchors do not fit together")
        return cls(labels, centres, float(entry["variance"]), fields)

    def transfer(self, points: np.ndarray, labels: np.ndarray, name: str) -> dict[Slot, Any]:
        """Each field's mean over the near anchors of a cell's label. A cell of no label gets only the embeddings."""
        with serial_blas():
            return {one.slot(name): self._transfer(one, points, labels) for one in self.fields}

    def _transfer(self, field: Field, points: np.ndarray, labels: np.ndarray) -> Any:
        values, known, placed = (
            field.values,
            np.isfinite(field.values).all(axis=1),
            field.kind in ("embedding", "space"),
        )
        found = np.full((len(points), values.shape[1] if placed else 1), np.nan, np.float32 if placed else float)
        # Means of anchors alone would lose how cells vary around them, so a linear map carries that.
        slope = self._slope(values, known) if field.kind == "space" else None
        for label, cells in members(labels + 1).items():
            near = known & (self.labels == label - 1)
            if not (near := known if placed and not near.any() else near).any():
                continue
            for part in (cells[span] for span in spans(len(cells), _CELLS_AT_ONCE)):
                own, centres = points[part].astype(float), self.centres[near]
                weights = chances(log_densities(own, centres, np.zeros(len(centres)), self.variance))
                mean = weights @ values[near]
                if slope is not None:
                    mean += (own - weights @ centres) @ slope
                found[part] = mean.argmax(axis=1)[:, None] if field.kind == "labels" else mean
        if field.kind == "labels":
            return pd.Categorical.from_codes(np.nan_to_num(found[:, 0], nan=-1).astype(int), pd.Index(field.categories))
        return found if placed else found[:, 0]

    def _slope(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        centres = self.centres[known] - self.centres[known].mean(axis=0)
        ridge = _RIDGE * self.variance * np.eye(centres.shape[1])
        return np.linalg.solve(centres.T @ centres + ridge, centres.T @ values[known])


def read_fields(adata: AnnData, keys: Sequence[str], labelled: np.ndarray) -> list[Field]:
    """The `keys` and the embedding of an integration, with a row for each cell. Labels are codes, or -1."""
    fields = [_read(adata, key, labelled) for key in dict.fromkeys(keys)]
    if _INTEGRATED.exists(adata) and (record := correction_in(adata, _INTEGRATED)) and "n_comps" in record["options"]:
        fields.append(_read(adata, "X_condo", labelled)._replace(kind="space"))
    slots = [Slot("obs", "condo_label"), Slot("obs", "condo_confidence"), *(one.slot("condo") for one in fields)]
    if taken := [str(slot) for slot in slots if slots.count(slot) > 1]:
        raise ValueError(f"Two results would be written to {taken[0]!r}. Rename that one of {option('transfer_keys')}.")
    return fields


def _read(adata: AnnData, key: str, labelled: np.ndarray) -> Field:
    check_key(key, "transfer_keys")
    if key in adata.obsm:
        values = wrap(Slot("obsm", key).read(adata), 1).rows(np.arange(adata.n_obs))
        field = Field(key, "embedding", [], values)
    elif key not in adata.obs.columns:
        raise KeyError(
            f"{key!r} of {option('transfer_keys')} is neither in obs ({listing(adata.obs.columns)}) nor in obsm "
            f"({listing(adata.obsm.keys())})."
        )
    elif is_numeric_dtype(numbers := column(adata, "obs", key, "transfer_keys")) and not is_bool_dtype(numbers):
        field = Field(key, "number", [], numbers.to_numpy(float, na_value=np.nan)[:, None])
    else:
        return _read_labels(adata, key, labelled)
    if np.isfinite(field.values[labelled]).all(axis=1).sum() < FEWEST_STORED or not field.values.size:
        raise ValueError(f"{key!r} of {option('transfer_keys')} has no values for the labelled cells. Leave it out.")
    return field


def _read_labels(adata: AnnData, key: str, labelled: np.ndarray) -> Field:
    labels = read_types(adata, key)
    sizes = np.bincount(labels.codes[labelled] + 1, minlength=len(labels.labels) + 1)[1:]
    common = labels.among(np.array(labels.labels)[sizes >= FEWEST_STORED].tolist())
    if not 0 < len(common.labels) <= _MOST_VALUES:
        raise ValueError(
            f"{key!r} of {option('transfer_keys')} has {len(common.labels):,} labels of {FEWEST_STORED} cells or more, "
            f"and a reference takes from 1 to {_MOST_VALUES:,}. Name a coarser column."
        )
    if len(rare := np.array(labels.labels)[(sizes > 0) & (sizes < FEWEST_STORED)]):
        warn(
            f"Label {listing(rare)} of {key!r} has fewer than {FEWEST_STORED} cells, and is left out of the reference."
        )
    return Field(key, "labels", list(common.labels), common.codes)


def _mean(field: Field, cells: np.ndarray) -> np.ndarray:
    rows = field.values[cells]
    if field.kind == "labels":
        rows = rows[rows >= 0, None] == np.arange(len(field.categories))
    rows = rows[np.isfinite(rows).all(axis=1)]
    return rows.mean(axis=0) if len(rows) >= FEWEST_STORED else np.full(rows.shape[1], np.nan)


def _halves(points: np.ndarray, cells: np.ndarray, fewest: int) -> Iterator[np.ndarray]:
    """Cut the cells at the mean of their leading axis, again and again, into parts of at least `fewest`."""
    waiting = [cells]
    while waiting:
        if len(part := waiting.pop()) < 2 * fewest:
            yield part
            continue
        centred = points[part] - points[part].mean(axis=0)
        along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
        cut = np.clip(np.sum(along < 0), fewest, len(part) - fewest)
        waiting += np.split(part[np.argsort(along, kind="stable")], [cut])
