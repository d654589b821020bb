"""What a fit learned."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._maps.base import Map
from .._store.archive import read_archive, write_archive
from .._store.format import FORMAT, decode, encode
from .._store.records import find_record, read_fields
from .._utils.messages import listing, option, warn

# With fewer names in common than this share of the shorter list, the two lists are taken to be of different kinds.
_FEWEST_MATCHES = 0.2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Correction:
    """A learned map from each source batch onto the target, which applies to cells without their confounders.

    Get one from :func:`condo_sc.pp.fit`, :meth:`load` or :meth:`from_anndata`, never from the constructor, and use it
    with :func:`condo_sc.pp.apply`.
    """

    batch_key: str
    """The ``obs`` column that held the batches."""
    confounder_keys: tuple[str, ...]
    """The ``obs`` columns that held the confounders."""
    sources: tuple[str, ...]
    """The batches that the correction changes."""
    target: str
    """The reference batch."""
    genes: pd.Index
    """Names of the features; for an embedding, their positions as text."""
    options: dict[str, Any]
    """The method's options, with every automatic choice filled in."""
    overlap: pd.DataFrame
    """The cells and weight of each batch at each level of the confounders."""
    _map: Map
    _embedding: bool
    _bystanders: tuple[str, ...]
    """Batches of the fitted data that were neither source nor target."""
    _notes: dict[str, Any] = field(default_factory=dict)
    """What else the fit remembers, such as its warnings, as values that JSON takes."""

    @property
    def within(self) -> str | None:
        """The ``obs`` column inside whose levels the batches were corrected. `target` then lists each level's."""
        return self._notes.get("within", {}).get("key")

    @property
    def remove(self) -> tuple[str, ...]:
        """The further technical ``obs`` columns, whose effects are subtracted before `scale` and `shift` apply."""
        return tuple(self._notes.get("remove", ()))

    @property
    def _references(self) -> dict[str, str]:
        """The batch that each source is mapped onto."""
        return self._notes["within"]["references"] if self.within else dict.fromkeys(self.sources, self.target)

    @property
    def scale(self) -> pd.DataFrame:
        """Genes by sources, for a map that has one. Of a local map, it is that of the map which all states share."""
        return pd.DataFrame(self._coefficient("scale").T, self.genes, list(self.sources))

    @property
    def shift(self) -> pd.DataFrame:
        """Genes by sources. An affine map lists only the features that it changes."""
        shift = self._coefficient("shift")
        genes = self.genes if self._map.parameters() else self.genes[self._map.fitted_genes]
        return pd.DataFrame(shift.T, genes, list(self.sources))

    @property
    def matrix(self) -> np.ndarray:
        """Sources by features by features, for an affine map. A cell ``x`` becomes ``matrix[i] @ x + shift``."""
        return self._coefficient("matrix")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file that holds no pickle. It replaces `path` whole, or not at all."""
        header, arrays = encode(vars(self))
        write_archive(path, {**header, "genes": self.genes.tolist()}, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Correction":
        """Read a file that :meth:`save` wrote, with this release or an earlier one."""
        advice = "Copy it again, or write a new one with Correction.save. For an h5ad, use Correction.from_anndata."
        with read_archive(path, FORMAT, "correction", advice) as (header, arrays):
            return cls(**decode(header, header.get("genes"), arrays, repr(os.fspath(path))))

    @classmethod
    def from_anndata(cls, adata: AnnData, key: str | None = None) -> "Correction":
        """Recover the correction that was recorded in `adata`.

        `key` names the record or the output it describes, and is needed only where there are several.
        """
        name = find_record(adata, key)
        correction = cls(**read_fields(adata, name))
        if adata.uns[name]["stacked"]:
            raise ValueError(
                f"{adata.uns[name]['output']!r} was corrected more than once, and uns[{name!r}] holds only the last "
                "step, which would be wrong for uncorrected cells. Correct the original values once, or use cs.pp.fit."
            )
        return correction

    def __repr__(self) -> str:
        return (
            f"<Correction of {listing(self.sources)} onto {self.target!r} in {self.batch_key!r}, given "
            f"{listing(self.confounder_keys)}: {self.options['transform_type']}, model {self.options['model']!r}, "
            f"{len(self.genes):,} {'dimensions' if self._embedding else 'genes'}>"
        )

    def _coefficient(self, name: str) -> np.ndarray:
        return coefficient(self._map, name, f"A correction of the kind {self.options['transform_type']!r}")

    def _for_features(self, names: pd.Index, embedding: bool) -> "Correction":
        """This correction, laid out for a matrix with these columns."""
        if embedding != self._embedding:
            raise ValueError(
                f"This correction was learned on an embedding. Name it, as in {option('obsm', 'X_pca')}."
                if self._embedding
                else "This correction was learned on genes, so it applies to X or a layer and not to an embedding."
            )
        if names.equals(self.genes):
            return self
        if embedding:
            raise ValueError(
                f"The correction has {len(self.genes)} dimensions and the embedding {len(names)}. Project the new "
                "cells onto the axes that the correction was learned in."
            )
        return replace(self, genes=names, _map=self._map.reindex(self._match(names)))

    def _match(self, names: pd.Index) -> np.ndarray:
        """For each name its place among the correction's genes, or -1."""
        missing, extra = self.genes.difference(names, sort=False), names.difference(self.genes, sort=False)
        shared = names.intersection(self.genes)
        if len(shared) < max(_FEWEST_MATCHES * min(names.nunique(), self.genes.nunique()), 1):
            raise ValueError(
                f"Only {len(shared):,} of the data's {len(names):,} genes match the correction's {len(self.genes):,} "
                f"by name ({listing(extra, 3)} against {listing(missing, 3)}). Set var_names to the same kind of "
                "identifier, symbols or Ensembl IDs, as the correction was learned with."
            )
        repeated = names[names.duplicated()].union(self.genes[self.genes.duplicated()]).intersection(shared)
        if len(repeated):
            raise ValueError(
                f"Gene names {listing(repeated, 5)} are repeated, so they cannot be matched. Give the genes in the "
                "order of the fit, or call var_names_make_unique() before both fit and apply."
            )
        if len(needed := self.genes[self._map.needed_genes].intersection(missing)):
            raise ValueError(
                f"This map mixes genes, so it needs every gene that it was learned on, and the data lack "
                f"{listing(needed, 5)}. Add them, or fit again on the genes that both have."
            )
        notes = []
        if len(missing):
            notes.append(
                f"{len(missing):,} of the correction's genes are missing from the data ({listing(missing, 5)})."
            )
        if len(extra):
            notes.append(
                f"{len(extra):,} extra genes are not in the correction and stay as they are ({listing(extra, 5)})."
            )
        if notes:
            warn(" ".join(notes))
        first = np.flatnonzero(~self.genes.duplicated())
        return np.append(first, -1)[self.genes[first].get_indexer(names)]


def coefficient(mapping: Map, name: str, owner: str, suffix: str = "") -> np.ndarray:
    """A copy of a map's `scale`, `shift` or `matrix`, for an attribute of that name and `suffix`."""
    if name not in (known := mapping.coefficients()):
        instead = "".join(f"a `{other}{suffix}` and " for other in known if other != "shift")
        raise AttributeError(f"{owner} has {instead}no `{name}{suffix}`.")
    return known[name].copy()


def read_record(adata: AnnData | Correction, key: str | None) -> Correction:
    """The latest step that is recorded under `key`, even if others came before it. A correction stands for itself."""
    return adata if isinstance(adata, Correction) else Correction(**read_fields(adata, find_record(adata, key)))
