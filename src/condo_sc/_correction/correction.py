"""What a fit learned."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._fit.notes import Notes
from .._fit.request import Fitted
from .._maps.base import Map
from .._store.archive import read_archive, write_archive
from .._store.format import FORMAT, decode, encode
from .._store.records import find_record, read_fields
from .._utils.messages import listing
from .._values.normalisation import holds_a_sample
from .._values.values import Values


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Correction:
    """A learned map from each source batch onto the target, which applies to cells without their confounders.

    Get one from :func:`condo_sc.pp.fit`, :meth:`load` or :meth:`from_anndata`, never from the constructor, and use it
    with :func:`condo_sc.pp.apply`.
    """

    batch_key: str
    """The ``obs`` column that held the batches; empty if all cells were of one."""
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
    _values: Values
    """What the fitted values were."""
    _notes: Notes

    @classmethod
    def _from_fit(
        cls, fitted: Fitted, genes: pd.Index, embedding: bool, warnings: Sequence[str], **asked: Any
    ) -> "Correction":
        """`asked` are the arguments of the call that shape the result, and are none of the method's options."""
        said = list(dict.fromkeys([*warnings, *(fitted.notes.warnings or ())]))
        return cls(
            batch_key=fitted.batch_key,
            confounder_keys=fitted.confounder_keys,
            sources=fitted.sources,
            target=fitted.target,
            genes=genes.copy(),
            options=fitted.stored_options | {"fit_on": ""} | asked,
            overlap=fitted.overlap,
            _map=fitted.map,
            _embedding=embedding,
            _bystanders=fitted.bystanders,
            _values=fitted.values,
            _notes=replace(fitted.notes, warnings=said),
        )

    @property
    def within(self) -> str | None:
        """The ``obs`` column inside whose levels the batches were corrected. `target` then lists one of each."""
        return self._notes.within.key if self._notes.within else None

    @property
    def remove(self) -> tuple[str, ...]:
        """The further technical ``obs`` columns, whose effects are subtracted before `scale` and `shift` apply."""
        return tuple(self._notes.remove)

    @property
    def _centred(self) -> bool:
        """Whether the batches of each level of `within` moved onto their mean."""
        return bool(self._notes.within and self._notes.within.centred)

    @property
    def _references(self) -> dict[str, str]:
        """The batch that each source is mapped onto."""
        return self._notes.within.references if self._notes.within else dict.fromkeys(self.sources, self.target)

    @property
    def _batches(self) -> tuple[str, ...]:
        """All that the fit saw."""
        return (*self.sources, *(self._references.values() or [self.target]), *self._bystanders)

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
        """Write a versioned file that holds no pickle and no sample. It replaces `path` whole, or not at all.

        A map from which a sample could be read back, such as that of a batch of one, is refused.
        """
        self._check_shareable()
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
        batches = f"{listing(self.sources)} onto {self.target!r} in {self.batch_key!r}"
        return (
            f"<Correction of {batches if self.sources else listing(self.remove)}, given "
            f"{listing(self.confounder_keys)}: {self.options['transform_type']}, model {self.options['model']!r}, "
            f"{len(self.genes):,} {'dimensions' if self._embedding else 'genes'}>"
        )

    def _check_shareable(self) -> None:
        old = "The release that made it kept one sample's counts. Run log_cpm and fit again."
        if why := self._notes.exposes or (old if holds_a_sample(self._values.normalisation) else ""):
            raise ValueError(f"The correction is not saved, as samples could be read back from it. {why}")

    def _coefficient(self, name: str) -> np.ndarray:
        return coefficient(self._map, name, f"A correction of the kind {self.options['transform_type']!r}")


def coefficient(mapping: Map, name: str, owner: str, suffix: str = "") -> np.ndarray:
    """A copy of a map's `scale`, `shift` or `matrix`, for an attribute of that name and `suffix`."""
    if name not in (known := mapping.coefficients()):
        instead = "".join(f"a `{other}{suffix}` and " for other in known if other != "shift")
        raise AttributeError(f"{owner} has {instead}no `{name}{suffix}`.")
    return known[name].copy()


def read_record(adata: AnnData | Correction, key: str | None) -> Correction:
    """The latest step that is recorded under `key`, even if others came before it. A correction stands for itself."""
    return adata if isinstance(adata, Correction) else Correction(**read_fields(adata, find_record(adata, key)))
