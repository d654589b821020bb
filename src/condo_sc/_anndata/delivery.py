"""A correction that is laid out for the cells and genes of one matrix, and only needs computing."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._correction.correction import Correction
from .._matrix.mapped import Narrowed
from .._matrix.operation import Assignment, Operation
from .._utils.messages import listing, option, warn
from .claims import Output
from .genes import own_columns
from .provenance import correction_in
from .reader import Input


@dataclass(frozen=True)
class Delivery:
    source: Input
    output: Output | None
    """None if the result is to be returned."""
    correction: Correction
    cells: Assignment
    batch_key: str
    """The column that told the cells' batches; empty if all are of one."""
    guard: Operation | None = None
    """The map with a check of each block, for values that could not be checked beforehand."""
    result: np.ndarray | None = None
    """If the fit has already made it."""

    def __post_init__(self) -> None:
        for name in self.correction.remove:
            values = self.cells.technical[name]
            if n_cells := int((np.isnan(values) if values.dtype.kind == "f" else values == "").sum()):
                warn(f"{n_cells:,} cells have no value of {name!r}, so its effect stays in them.")
        if self.output is None or self.output.slot != self.source.slot:
            entry = correction_in(self.source.adata, self.source.slot)
            same = entry and entry["batch_key"] == self.correction.batch_key
            if entry and same and set(entry["sources"]) & set(self.correction.sources):
                warn_of_repeat(str(self.source.slot), entry["sources"])

    @property
    def changed(self) -> np.ndarray:
        return self.correction._map.changes(self.cells)

    @cached_property
    def operation(self) -> Operation:
        mapping = self.guard or self.correction._map
        narrower = self.output is not None and not self.output.slot.embedding
        columns = own_columns(self.source) if narrower else None
        return mapping if columns is None else Narrowed(mapping, columns)

    def compute(self) -> Any:
        source = self.source
        result = source.matrix.transform(self.operation, self.cells) if self.result is None else self.result
        same_axes = source.slot.embedding and not self.correction._map.EMBEDS
        if same_axes and isinstance(values := source.slot.read(source.adata), pd.DataFrame):
            return pd.DataFrame(result, values.index, values.columns)
        return result


def warn_of_repeat(slot: str, sources: Any, note: str = "") -> None:
    warn(
        f"{slot!r} was already corrected (batch {listing(sources)}), and is now corrected on top of that.{note} To "
        f"try other options, start from the uncorrected values and write with {option('key_added')}."
    )
