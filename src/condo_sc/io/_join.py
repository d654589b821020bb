"""Which column of the sheet names the samples, and which columns or rows of the table they are."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from .._utils.messages import listing, option, warn
from ._match import Family, families, fold, near_miss, split_pattern
from ._table import Table
from ._text import MISSING, resembles_number

# Labels that outnumber the samples by more than this are genes, and are not searched for names inside them.
_LABELS_PER_SAMPLE = 50
# Words in the names of columns that hold amounts, the most telling first, and in those that hold the evidence for them.
_AMOUNTS = ("lfq", "corrected", "intensit|abundance|quantity|area", "count|reads", r"[tc]pm|[fr]pkm|ibaq|^\*$")
_EVIDENCE = r"ms/ms|spectral|peptide|psm|\bratio|unique|razor|coverage|(intensity|abundances?)\W+count"


class Join(NamedTuple):
    genes_as_rows: bool
    key: int
    """The sheet's column of names."""
    found: list[Family]
    """The samples' family, and then any others."""


def join(table: Table, row_names: list[str], sheet: Table, cells: pd.DataFrame, pattern: str | None) -> Join:
    """The best match of any of the sheet's columns with the table's header or its row names."""
    scored = list(_candidates(table.header, row_names, sheet, cells))
    if not scored:
        names = list(cells[0 if sheet.header[0] else 1])
        raise ValueError(
            f"No column of {sheet.where()} ({listing(names, 3)}, for one) names the samples of {table.where()} once "
            f"each, in its header ({listing(table.header[1:], 3)}) or its first column ({listing(row_names, 3)}). "
            + (
                near_miss(table.header + row_names, names)
                or "Give the samples the same names in both. If the table's header is further down, pass "
                f"{table.form.option('skip_rows', table.header_line)}."
            )
        )
    top = max(score for score, _ in scored)
    best, *ties = (match for score, match in scored if score == top)
    for tie in ties:
        if tie.genes_as_rows != best.genes_as_rows:
            raise ValueError(
                f"The rows and the columns of {table.where()} match the samples of {sheet.where()} equally well, so "
                "genes cannot be told from samples. Give them different names."
            )
        if not (best.key == 0 and sheet.header[0]) and _rows(tie, cells) != _rows(best, cells):
            raise ValueError(
                f"Columns {sheet.header[best.key]!r} and {sheet.header[tie.key]!r} of {sheet.where()} both name the "
                "samples, in different orders. Make the right one the first column, with a name in the header."
            )
    chosen = _choose(table, best, pattern)
    labels = table.header if best.genes_as_rows else row_names
    renamed = [f"{labels[i]!r} as {name!r}" for i, name in chosen.samples.items() if labels[i] != name]
    if renamed and pattern is None:
        warn(f"Matched {len(renamed):,} samples of {table.where()} to the sheet, such as {' and '.join(renamed[:2])}.")
    return best._replace(found=[chosen, *(family for family in best.found if family is not chosen)])


def _candidates(
    header: list[str], row_names: list[str], sheet: Table, cells: pd.DataFrame
) -> Iterator[tuple[tuple[float, int], Join]]:
    axes = [(across, labels, set(map(fold, labels))) for across, labels in ((True, header), (False, row_names))]
    for key, title in enumerate(sheet.header):
        names = [name for name in dict.fromkeys(cells[key]) if name]
        # Row numbers and ages would be found inside any numbered labels.
        distinctive = (key == 0 and title != "") or not all(name.isdigit() or name in MISSING for name in names)
        for genes_as_rows, labels, folded in axes:
            inside = distinctive and len(labels) <= _LABELS_PER_SAMPLE * (len(names) + 5)
            found = families(labels, names, inside) if inside or folded & set(map(fold, names)) else []
            if not found and inside:  # The sheet may be the one that has the files' names.
                found = [
                    Family({labels.index(label): names[i] for i, label in family.samples.items()}, "*")
                    for family in families(names, [label for label in labels if not label.isdigit()], inside)
                ]
            if found:
                # Long names are better evidence than short ones. Genes with numbers for names may include every
                # numbered sample, so what is left unmatched counts against a match.
                shared = [min(len(name), len(labels[i])) for i, name in found[0].samples.items()]
                either = len(labels) - genes_as_rows + max(len(names) - len(shared), 0)
                exact = sum(name == labels[i] for i, name in found[0].samples.items())
                yield (sum(shared) / either, exact), Join(genes_as_rows, key, found)


def _rows(match: Join, cells: pd.DataFrame) -> dict[int, int]:
    """For each of the table's samples, its row in the sheet."""
    rows = {name: row for row, name in cells[match.key].drop_duplicates().items()}
    return {position: rows[name] for position, name in match.found[0].samples.items()}


def _choose(table: Table, match: Join, pattern: str | None) -> Family:
    found = match.found
    if pattern is not None:
        split_pattern(pattern)
        found = [family for family in found if family.pattern.casefold() == pattern.casefold()]
    elif len(found) > 1 and match.genes_as_rows:
        head = table.text([i for family in found for i in family.samples], slice(100)).map(resembles_number)
        found = [family for family in found if head[list(family.samples)].any(axis=None)] or found
    if len(found) != 1:
        patterns = [family.pattern for family in found or match.found]
        raise ValueError(
            f"{table.where()} names every sample as {listing(patterns)}. Say which of these hold the values, "
            f"as in {option('sample_pattern', max(patterns, key=_promise))}."
        )
    return found[0]


def _promise(pattern: str) -> list[int]:
    """How likely these columns are to hold the values, for the example in a message."""
    name = pattern.casefold()
    return [not re.search(_EVIDENCE, name), *(bool(re.search(words, name)) for words in _AMOUNTS), -len(name)]
