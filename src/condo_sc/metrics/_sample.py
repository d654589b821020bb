"""The values of some cells, read a few at a time so that no width of matrix is ever made dense whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._maps.base import Map
from .._matrix.memory import InMemory
from .._matrix.moments import Moments, Spread
from .._matrix.operation import Assignment, Form
from .._matrix.threads import spans

_VALUES_PER_BLOCK = 2**21
_VALUES_KEPT = 2**24


@dataclass(frozen=True)
class Sample:
    """Some rows of an array or CSR matrix in memory. The other fields are applied in order as they are read."""

    name: str
    values: Any
    rows: np.ndarray
    mapping: Map | None = None
    known: Assignment | None = None
    """What `mapping` needs of each of the cells."""
    genes: np.ndarray | None = None
    """The columns to keep."""
    counts: bool = False
    """Whether to turn counts into log2(1 + counts per million)."""
    embedding: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, cells: Any) -> "Sample":
        return replace(self, rows=self.rows[cells], known=None if self.known is None else self.known[cells])

    @property
    def width(self) -> int:
        return self._form.width if self.genes is None else len(self.genes)

    def mapped(self, mapping: Map, known: Assignment) -> "Sample":
        """These cells after a map. A small result is computed once, and a large one whenever it is read."""
        result = replace(self, mapping=mapping, known=known, embedding=self.embedding or mapping.EMBEDS)
        if mapping.EMBEDS:
            result = replace(result, name="obsm.X_condo", genes=None)
        if result._values_per_cell * len(self) > _VALUES_KEPT or not len(self):
            return result
        blocks = list(result._stored())
        values = sp.vstack(blocks, "csr") if sp.issparse(blocks[0]) else np.vstack(blocks)
        return replace(result, values=values, rows=np.arange(len(self)), mapping=None, known=None)

    def spread(self) -> Spread:
        """Of each column."""
        table, only = Moments.empty(1, self.width), np.zeros(1, int)
        for block in self._blocks():
            table.absorb(InMemory(block).moments(np.zeros(block.shape[0], int), 1), only)
        return Spread(*(part[0] for part in table.with_zeros(np.array([len(self)]))))

    def dense(self, columns: np.ndarray | None = None) -> np.ndarray:
        """(cells, columns) as a new array."""
        result, start = np.empty((len(self), self.width if columns is None else len(columns))), 0
        for block in self._blocks():
            block = block if columns is None else block[:, columns]
            result[start : start + block.shape[0]] = block.toarray() if sp.issparse(block) else block
            start += block.shape[0]
        return result

    @property
    def _form(self) -> Form:
        given = Form(self.values.shape[1], np.dtype(float), sp.issparse(self.values))
        return given if self.mapping is None else self.mapping.result(given)

    @property
    def _values_per_cell(self) -> int:
        stored = self.values.nnz // self.values.shape[0] if sp.issparse(self.values) else self.values.shape[1]
        return max(stored, 1 if self._form.sparse else self._form.width)

    def _stored(self) -> Iterator[Any]:
        for span in spans(len(self), _VALUES_PER_BLOCK // self._values_per_cell):
            block = self.values[self.rows[span]]
            if self.mapping is not None and self.known is not None:
                block = InMemory(block).transform(self.mapping, self.known[span])
            yield block

    def _blocks(self) -> Iterator[Any]:
        """New float64 arrays or CSR matrices."""
        for block in self._stored():
            block = block if self.genes is None else block[:, self.genes]
            if sparse := sp.issparse(block):
                block.sum_duplicates()
                block.data = values = block.data.astype(float)
            else:
                block = values = np.array(block, float)
            if np.isinf(values).any():
                raise ValueError(f"{self.name!r} holds infinite values. Replace them with NaN, which is ignored.")
            if self.counts:
                totals = np.maximum(np.asarray(block.sum(axis=1)).ravel() if sparse else np.nansum(block, axis=1), 1)
                values *= 1e6 / (np.repeat(totals, np.diff(block.indptr)) if sparse else totals[:, None])
                np.log2(1 + values, out=values)
            yield block
