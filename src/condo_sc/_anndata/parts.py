"""The groups of cells that the model of states tells apart: each batch's part in each condition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
from anndata import AnnData

from .._design.labels import JOINED, Labels, as_list
from .._design.within import cross
from .._states.checks import check_batches, check_columns, check_conditions
from .._states.conditions import condition_design
from .._utils.messages import listing, option
from .columns import join_batches, read_batches, read_labels, with_unknown


@dataclass(frozen=True)
class Parts:
    batches: Labels
    codes: np.ndarray
    """(cells,) each one's part, or -1."""
    technical: tuple[Labels, ...]
    """The batch columns."""
    conditions: tuple[Labels, ...]

    @classmethod
    def read(
        cls, adata: AnnData, batch_key: str | Sequence[str], confounder_keys: str | Sequence[str] | None
    ) -> "Parts":
        keys, kept = (list(dict.fromkeys([] if k is None else as_list(k))) for k in (batch_key, confounder_keys))
        if not keys:
            raise ValueError(f"{option('batch_key')} names no column. Name that of the batches.")
        if twice := [key for key in kept if key in keys]:
            raise ValueError(f"{listing(twice)} is both {option('batch_key')} and in {option('confounder_keys')}.")
        technical = tuple(read_batches(adata, key) for key in keys)
        name = JOINED.join(map(str, keys))
        if len(keys) > 1 and (name in adata.obs.columns or name.split(JOINED) != keys):
            raise ValueError(f"The batches would be recorded as {name!r}, which is ambiguous. Rename a column.")
        check_batches(batches := replace(join_batches(technical), key=name))
        conditions = tuple(with_unknown(read_labels(adata, key, "confounder_keys")) for key in kept)
        conditions = tuple(one for one in conditions if len(np.unique(one.codes[batches.codes >= 0])) > 1)
        parts = cls(batches, reduce(cross, conditions, batches).codes, technical, conditions)
        if conditions:
            check_conditions(batches, parts.codes, kept, lambda: parts.design)
            check_columns(technical, [parts.of(column) for column in technical], kept, parts.design)
        return parts

    def ranked(self, ranking: np.ndarray) -> "Parts":
        """With the parts in this order, and the batches from the largest down."""
        parts = replace(self, codes=np.append(np.argsort(ranking), -1)[self.codes])
        order, sizes = pd.unique(parts.of(self.batches)), np.bincount(self.batches.codes + 1)[1:]
        order = order[np.argsort(-sizes[order], kind="stable")]
        return replace(parts, batches=self.batches.among(self.batches.labels[one] for one in order))

    def of(self, column: Labels) -> np.ndarray:
        """(parts,) each one's code in a column."""
        found = np.empty(self.codes.max() + 2, int)
        found[self.codes] = column.codes
        return found[:-1]

    @property
    def design(self) -> np.ndarray:
        """(parts, terms) of the conditions."""
        return condition_design([self.of(column) for column in self.conditions])
