"""Names: a column's labels as text and codes, so that 2, 2.0 and "2" all find the same batch, and those of genes."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._utils.messages import listing, option, warn

MISSING = ("", "nan", "<na>", "na", "n/a", "unknown")
"""What pandas, R and CELLxGENE write for a missing value, in lower case."""
UNLABELLED = (*MISSING, "none", "unassigned", "unlabelled", "unlabeled")
"""The same in a column of cell types. Elsewhere "none" can be a treatment."""
JOINED = " + "
"""Stands between the names of several batch columns, whose combinations are the batches."""
# In a genotype such as Aa or AaBB, case is meaning.
_ALLELES = re.compile(r"(([a-z])\2)+")


def as_label(value: object) -> str:
    # A column of whole numbers turns into floats as soon as one is missing.
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def as_list(values: Any) -> list[Any]:
    """One value or several, as a list."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def tidy(column: pd.Series, named: Collection[str] = (), missing: Collection[str] = MISSING) -> pd.Series:
    """The column with words for a missing value made missing, and with one spelling of each label.

    Labels that are `named`, by the user or by a saved fit, are taken at their word and decide the spelling.
    """
    if column.dtype.kind != "O" and not pd.api.types.is_string_dtype(column.dtype):
        return column
    try:
        codes, values = pd.factorize(column, sort=True)
    except TypeError:  # Objects that have no order or no hash, such as sets and arrays.
        return column
    sizes = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    texts = [value for value in values[np.argsort(-sizes, kind="stable")] if isinstance(value, str)]
    named = [name for name in named if name in texts or not name.isdecimal()]  # A 1 finds the label "1.0" as it is.
    usual = {_plain(text): text for text in reversed([*named, *texts])}
    blank = [text for text in texts if _plain(text) in missing and usual[_plain(text)] not in named]
    changes: dict[Any, Any] = {text: usual[_plain(text)] for text in texts if text not in named} | dict.fromkeys(blank)
    changes = {old: new for old, new in changes.items() if old != new}
    if not changes:
        return column
    if blank:
        warn(
            f"The text {listing(blank)} in {column.name!r} is taken to mean that a value is missing. If it is a label "
            "like any other, rename it."
        )
    if merged := [f"{old!r} as {new!r}" for old, new in changes.items() if new is not None]:
        warn(
            f"Labels of {column.name!r} that differ only in case, spaces or '.0' count as one: "
            f"{', '.join(merged[:6])}. If they mean different things, rename them."
        )
    kept, labels = pd.factorize(np.array([changes.get(value, value) for value in values], dtype=object))
    tidied = pd.Categorical.from_codes(np.append(kept, -1)[codes], pd.Index(labels, dtype=object))
    return pd.Series(tidied, column.index, name=column.name)


def _plain(text: str) -> str:
    words = " ".join(unicodedata.normalize("NFKC", text).split())
    words = re.sub(r"^(-?\d+)\.0$", r"\1", words)
    return words if _ALLELES.fullmatch(words.casefold()) else words.casefold()


@dataclass(frozen=True)
class Labels:
    """The batch, type or level of every cell."""

    key: str
    labels: tuple[str, ...]
    """Those that have cells."""
    codes: np.ndarray
    """(cells,) positions in `labels`; -1 for a cell with none."""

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
        """(cells,) where each cell's label stands in `labels`, or -1."""
        return np.append(pd.Index(list(labels)).get_indexer(pd.Index(self.labels)), -1)[self.codes]

    def among(self, labels: Iterable[str]) -> "Labels":
        """These labels alone, in this order."""
        kept = tuple(labels)
        return Labels(self.key, kept, self.positions(kept))

    def as_categorical(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, pd.Index(self.labels, dtype=object))


def find_genes(wanted: pd.Index, among: pd.Index) -> np.ndarray:
    """For each `wanted` name its place `among` the others, or -1."""
    if wanted.equals(among):
        return np.arange(len(wanted))
    repeated = wanted[wanted.duplicated()].union(among[among.duplicated()])
    if len(repeated := repeated[repeated.isin(wanted) & repeated.isin(among)]):
        raise ValueError(
            f"Gene names {listing(repeated, 5)} are repeated, so they cannot be matched. Give the genes in the same "
            "order on both sides, or call var_names_make_unique() on both."
        )
    first = np.flatnonzero(~among.duplicated())
    return np.append(first, -1)[among[first].get_indexer(wanted)]
