"""Where in an AnnData a matrix is read and written, in both of scanpy's spellings."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from anndata import AnnData
from anndata.experimental.backed import Dataset2D

from .._store.records import gene_names
from .._utils.messages import listing, option

# Names that HDF5 or zarr would take for a path or for their own metadata.
_UNSTORABLE = ("", ".", "..", ".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json")


@dataclass(frozen=True)
class Slot:
    attribute: str = "X"
    """``"X"``, ``"layers"`` or ``"obsm"``."""
    key: str | None = None

    def __str__(self) -> str:
        return "X" if self.key is None else f"{self.attribute}.{self.key}"

    @property
    def embedding(self) -> bool:
        return self.attribute == "obsm"

    @classmethod
    def parse(cls, spelling: Any, argument: str) -> "Slot":
        """Read ``"X"``, ``"layers.k"``, ``"obsm.k"`` or an ``anndata.acc`` accessor."""
        kind = type(spelling).__name__
        if kind == "LayerAcc":
            return cls() if spelling.k is None else cls("layers", spelling.k)
        if kind == "MultiAcc" and spelling.dim == "obs":
            return cls("obsm", spelling.k)
        if isinstance(spelling, str):
            attribute, _, key = spelling.partition(".")
            if spelling == "X" or (attribute in ("layers", "obsm") and key):
                return cls(attribute, key or None)
        raise ValueError(
            f"{argument}={spelling!r} names no matrix. Use 'X', 'layers.name', 'obsm.name' or their anndata.acc forms."
        )

    def exists(self, adata: AnnData) -> bool:
        if self.key is None:
            # Asking a view of backed data for X would load it.
            return "X" in adata.file if adata.isbacked else adata.X is not None
        return self.key in getattr(adata, self.attribute)

    def read(self, adata: AnnData) -> Any:
        if not self.exists(adata):
            layers, embeddings = (key for key in adata.layers if key is not None), adata.obsm.keys()
            raise KeyError(
                f"adata has no {str(self)!r}. Its layers are {listing(layers)}, and its obsm {listing(embeddings)}."
            )
        values = adata.X if self.key is None else getattr(adata, self.attribute)[self.key]
        return values.to_memory() if isinstance(values, Dataset2D) else values

    def features(self, adata: AnnData) -> pd.Index:
        if self.embedding:
            return pd.RangeIndex(self.read(adata).shape[-1]).astype(str)
        return gene_names(adata)

    def write(self, adata: AnnData, values: Any) -> None:
        """None empties the slot."""
        if adata.is_view:
            adata.uns = dict(adata.uns)  # Makes the view actual, so that its parent is not written through.
        if self.key is None:
            adata.X = values
        elif values is None:
            getattr(adata, self.attribute).pop(self.key, None)
        else:
            getattr(adata, self.attribute)[self.key] = values


def resolve_input(layer: str | None, obsm: str | None, use: Any) -> Slot:
    named = {
        f"layer={layer!r}": None if layer is None else Slot("layers", layer),
        f"obsm={obsm!r}": None if obsm is None else Slot("obsm", obsm),
        f"use={use!r}": None if use is None else Slot.parse(use, "use"),
    }
    return _agreed(named, "read") or Slot()


def resolve_output(read: Slot, key_added: str | None, out: Any, copy: bool, embeds: bool = False) -> Slot | None:
    """The slot to write, or None if the matrix is to be returned. A map that `embeds` turns genes into an embedding."""
    embedding = read.embedding or embeds
    if out is True:
        if key_added is not None or copy:
            raise ValueError("out=True returns the matrix and writes nothing, so leave out key_added and copy.")
        return None
    named = {
        f"key_added={key_added!r}": None if key_added is None else Slot("obsm" if embedding else "layers", key_added),
        f"out={out!r}": None if out is False or out is None else Slot.parse(out, "out"),
    }
    slot = _agreed(named, "write") or (Slot("obsm", "X_condo") if embeds else read)
    if slot != read and slot.key is not None:
        check_key(slot.key)
    if embedding != slot.embedding:
        kind = "obsm" if embedding else "X or a layer"
        raise ValueError(f"What is read from {str(read)!r} cannot be written to {str(slot)!r}. Write it to {kind}.")
    return slot


def check_key(key: object) -> None:
    """Refuse a name under which a result could not be saved."""
    if not isinstance(key, str) or key in _UNSTORABLE or any(character in key for character in "/\\\0"):
        raise ValueError(
            f"The output cannot be named {key!r}, as it could not be saved. Give {option('key_added')} a word "
            "without slashes."
        )


def check_backed(adata: AnnData, written: Slot, copy: bool = False) -> None:
    """Refuse to write what anndata would put in the user's file, or could only hold by loading X."""
    if not adata.isbacked:
        return
    if adata.is_view:
        raise ValueError(
            "A view of backed data cannot take a result. Correct the whole and choose cells with source or fit_on, "
            "get the matrix with out=True, or load the view with adata.to_memory()."
        )
    if copy or written == Slot():
        raise ValueError(
            f"adata is backed by {str(adata.filename)!r}, so {'it cannot be copied' if copy else 'X is not replaced'}. "
            "Ask for a lazy layer with key_added='corrected' (and no copy), load the data with adata.to_memory(), or "
            "write a corrected file with the command `condo-sc correct`."
        )


def _agreed(named: dict[str, Slot | None], verb: str) -> Slot | None:
    given = {argument: slot for argument, slot in named.items() if slot is not None}
    if len(set(given.values())) > 1:
        raise ValueError(f"{' and '.join(given)} name different matrices to {verb}. Give only one of them.")
    return next(iter(given.values()), None)
