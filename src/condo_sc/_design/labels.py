"""Batch labels as text, so that 2, 2.0 and "2" all find the same batch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._utils.messages import listing, option


def as_label(value: object) -> str:
    # A column of whole numbers turns into floats as soon as one is missing.
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def as_list(values: Any) -> list[Any]:
    """One value or several, as a list."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


@dataclass(frozen=True)
class Labels:
    """The batch of every cell."""

    key: str
    labels: tuple[str, ...]
    """The batches that have cells."""
    codes: np.ndarray
    """(cells,) positions in `labels`; -1 for a cell with no batch."""

    @classmethod
    def from_column(cls, column: pd.Series) -> "Labels":
        codes, values = pd.factorize(column, sort=True)
        merged, labels = pd.factorize(np.array([as_label(value) for value in values], dtype=object))
        return cls(str(column.name), tuple(labels), np.append(merged, -1)[codes])

    def find(self, label: object, argument: str) -> int:
        for text in (as_label(label), str(label), f"{as_label(label)}.0"):
            if text in self.labels:
                return self.labels.index(text)
        raise ValueError(
            f"{option(argument, label)} is not a batch in {self.key!r}, which has {listing(self.labels, 30)}."
        )

    def positions(self, labels: Iterable[str]) -> np.ndarray:
        """(cells,) where each cell's batch stands in `labels`, or -1."""
        return np.append(pd.Index(list(labels)).get_indexer(pd.Index(self.labels)), -1)[self.codes]
