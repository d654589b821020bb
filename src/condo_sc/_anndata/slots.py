"""The places of an AnnData that are read and written, in both of scanpy's spellings."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from anndata import AnnData
from anndata.experimental.backed import Dataset2D

from .._matrix.sources import check_sources
from .._store.records import gene_names
from .._utils.messages import listing, option


@dataclass(frozen=True)
class Slot:
    attribute: str = "X"
    """``"X"``, ``"raw"``, ``"layers"`` or ``"obsm"``; and for a result, ``"obs"`` too."""
    key: str | None = None

    def __str__(self) -> str:
        return self.attribute if self.key is None else f"{self.attribute}.{self.key}"

    @property
    def embedding(self) -> bool:
        return self.attribute == "obsm"

    @classmethod
    def parse(cls, spelling: Any, argument: str) -> "Slot":
        """Read ``"X"``, ``"raw"``, ``"layers.k"``, ``"obsm.k"`` or an ``anndata.acc`` accessor."""
        kind = type(spelling).__name__
        if kind == "LayerAcc":
            return cls() if spelling.k is None else cls("layers", spelling.k)
        if kind == "MultiAcc" and spelling.dim == "obs":
            return cls("obsm", spelling.k)
        if isinstance(spelling, str):
            attribute, _, key = spelling.partition(".")
            if spelling in ("X", "raw", "raw.X"):
                return cls(attribute)
            if attribute in ("layers", "obsm") and key:
                return cls(attribute, key)
        raise ValueError(
            f"{option(argument, spelling)} names no matrix. Use 'X', 'raw', 'layers.name', 'obsm.name' or their "
            "anndata.acc forms."
        )

    def exists(self, adata: AnnData) -> bool:
        if self == RAW:
            return adata.raw is not None
        if self.key is None:
            # Asking a view of backed data for X would load it.
            return "X" in adata.file if adata.isbacked else adata.X is not None
        return self.key in (adata.obs.columns if self.attribute == "obs" else getattr(adata, self.attribute))

    def read(self, adata: AnnData) -> Any:
        if not self.exists(adata):
            layers, embeddings = (key for key in adata.layers if key is not None), adata.obsm.keys()
            raise KeyError(
                f"adata has no {str(self)!r}. Its layers are {listing(layers)}, and its obsm {listing(embeddings)}."
                + (f" {option('use', 'raw')} reads its raw values." if RAW.exists(adata) else "")
            )
        if adata.isbacked and adata.file.is_open and (name := str(self).replace(".", "/", 1)) in adata.file:
            check_sources(adata.file[name])  # anndata loads layers and views itself, with zeros for what is missing.
        if self.key is None:
            return self.owner(adata).X
        values = getattr(adata, self.attribute)[self.key]
        return values.to_memory() if isinstance(values, Dataset2D) else values

    def features(self, adata: AnnData) -> pd.Index:
        if self.embedding:
            return pd.RangeIndex(self.read(adata).shape[-1]).astype(str)
        return gene_names(self.owner(adata))

    def owner(self, adata: AnnData) -> Any:
        """Whose ``var`` describes its genes."""
        return adata.raw if self == RAW else adata

    def write(self, adata: AnnData, values: Any) -> None:
        """None empties the slot. `adata` must not be a view."""
        if self.key is None:
            adata.X = values
        elif values is not None:
            getattr(adata, self.attribute)[self.key] = values
        elif self.attribute == "obs" and isinstance(adata.obs, Dataset2D):  # Which cannot delete a column.
            adata.obs = adata.obs[[name for name in adata.obs.columns if name != self.key]]
        elif self.exists(adata):
            del getattr(adata, self.attribute)[self.key]


X, RAW = Slot(), Slot("raw")


def resolve_input(layer: str | None = None, obsm: str | None = None, use: Any = None) -> Slot:
    named = {
        option("layer", layer): None if layer is None else Slot("layers", layer),
        option("obsm", obsm): None if obsm is None else Slot("obsm", obsm),
        option("use", use): None if use is None else Slot.parse(use, "use"),
    }
    return _agreed(named, "read") or X


def resolve_output(key_added: str | None, out: Any, embedding: bool) -> Slot | None:
    """The slot that the user named for a result, if any."""
    added = None if key_added is None else Slot("obsm" if embedding else "layers", key_added)
    named = None if out is False or out is None else Slot.parse(out, "out")
    return _agreed({option("key_added", key_added): added, option("out", out): named}, "write")


def _agreed(named: dict[str, Slot | None], verb: str) -> Slot | None:
    given = {argument: slot for argument, slot in named.items() if slot is not None}
    if len(set(given.values())) > 1:
        raise ValueError(f"{' and '.join(given)} name different matrices to {verb}. Give only one of them.")
    return next(iter(given.values()), None)
