"""The one way in: a matrix of an AnnData, with its genes and what its values are."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks.new_values import OtherValuesError
from .._checks.values import find_mixture
from .._design.labels import Labels, find_genes
from .._fit.options import check_n_jobs
from .._matrix import Matrix, wrap
from .._stats.sample import spread_over_batches, thin
from .._utils.messages import option
from .._values.normalisation import holds_a_sample, pooled, recipe_of
from .._values.recognise import recognise
from .._values.values import Kind, Values
from .columns import check_anndata
from .provenance import stated_values
from .slots import RAW, Slot, X

# Enough rows to see how genes vary, and fewer of a matrix so wide that they would be slow to read.
_PROBED_VALUES, _FEWEST_PROBED, _MOST_PROBED = 2**21, 100, 200
_OF_A_BATCH = 6


class Probe(NamedTuple):
    """Some cells of a matrix, and what they show."""

    cells: np.ndarray
    rows: np.ndarray
    values: Values


@dataclass(frozen=True)
class Input:
    adata: AnnData
    slot: Slot
    matrix: Matrix
    genes: pd.Index

    @classmethod
    def read(cls, adata: AnnData, slot: Slot, n_jobs: int | None = None, *, needs_genes: bool = False) -> "Input":
        """This reads no value yet."""
        check_anndata(adata)
        check_n_jobs(n_jobs)
        if needs_genes and slot.embedding:
            raise ValueError(f"{str(slot)!r} is an embedding, and this needs genes. Name X, a layer or raw.")
        matrix, genes = wrap(slot.read(adata), n_jobs), slot.features(adata)
        if not len(genes):
            raise ValueError("The matrix has no features. Check the filtering of genes that came before.")
        return cls(adata, slot, matrix, genes)

    @property
    def var(self) -> Any:
        return self.slot.owner(self.adata).var

    @cached_property
    def stated(self) -> Values:
        """What the annotations say of the values. A fit, which reads them all anyway, takes it from here."""
        stated = stated_values(self.adata, self.slot)
        if not holds_a_sample(recipe := stated.normalisation):
            return stated
        columns = find_genes(pd.Index(recipe["genes"]), self.genes)
        kept, everyone = np.array(recipe["kept"], bool) & (columns >= 0), np.zeros(self.adata.n_obs, int)
        means = self.matrix.moments(everyone, 1).with_zeros(np.bincount(everyone)).mean[0]
        return replace(stated, normalisation=recipe_of(pooled(recipe, kept, means[columns[kept]])))

    def probe(self, batches: Labels | None = None, stated: Values | None = None) -> Probe:
        """Some cells of each batch, which must all hold one kind of values. An embedding may hold anything."""
        stated = stated or self.stated
        codes = np.zeros(self.matrix.shape[0], int) if batches is None else batches.codes
        n_cells = int(np.clip(_PROBED_VALUES // len(self.genes), _FEWEST_PROBED, _MOST_PROBED))
        cells = spread_over_batches(codes, n_cells)
        rows = self.matrix.rows(cells)
        if self.slot.embedding:
            return Probe(cells, rows, Values())
        if batches is not None and len(batches.labels) > 1:
            by_batch = {
                name: rows[thin(np.flatnonzero(codes[cells] == batch), _OF_A_BATCH)]
                for batch, name in enumerate(batches.labels)
            }
            if mixed := find_mixture(by_batch, stated):
                raise ValueError(mixed.message)
        return Probe(cells, rows, recognise(rows, stated))

    def require(self, values: Values, kinds: Collection[Kind], need: str, advice: str | None = None) -> None:
        """Refuse `values` of any other kind. `need` says why, as in "States are found in logarithms"."""
        if values.kind not in kinds:
            way_out = self.elsewhere(kinds) or advice or values.way_to_logs
            raise ValueError(f"{need}, and the values in {str(self.slot)!r} are {values}. {way_out}")

    @contextmanager
    def pointing_to(self, kinds: Collection[Kind]) -> Iterator[None]:
        """Add to a refusal of the values where the data have others that would do."""
        try:
            yield
        except OtherValuesError as error:
            raise ValueError(f"{error} {self.elsewhere(kinds)}".rstrip()) from None

    def elsewhere(self, kinds: Collection[Kind]) -> str:
        """Advice that names another matrix of the data with one of these kinds of values, if there is one."""
        layers = [Slot("layers", key) for key in self.adata.layers if key is not None]
        for slot in (RAW, X, *layers) if set(kinds) != {Kind.OTHER} else ():
            if slot != self.slot and slot.exists(self.adata):
                values = Input.read(self.adata, slot).probe().values
                if values.kind in kinds and values.kind is not Kind.OTHER:
                    return f"Those in {str(slot)!r} are {values}: read them with {option('use', str(slot))}."
        return ""
