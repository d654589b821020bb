"""Telling the columns that describe genes from samples that the sheet forgot."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from .._utils.messages import listing, option, warn
from ._match import Family, fits
from ._table import Table
from ._text import CODE, NO_VALUE, resembles_number, to_numbers

# A column whose name is made of these words alone describes the genes, even if it holds numbers.
_WORDS = r"""
    aa accession all aveexpr average base bp charge chr chrom chromosome coding content count coverage da eff
    effective end entrez exon exonic feature gc gene gi global hgnc ibaq id index intensity kda length locus m/z
    mass max mean median min mol ms mw mz n\W name ncbi num number of pep peptide percent percentage pg position
    precursor probability probe protein proteotypic psm q.?value razor retention row rt score seqname sequence size
    spot start stop strand sum taxon taxonomy time total transcript tx unique unnamed..0 weight width
"""
_ABOUT_GENES = re.compile(rf"(?:[\W_]*(?:{'|'.join(_WORDS.split())})s?)+[\W_]*", re.I)
_PROBED_ROWS = slice(2000)
# Samples' typical values lie within this factor of each other.
_SPREAD = 4
_SAME_ORDER = 0.8


def holds_numbers(cells: pd.Series) -> bool:
    """Whether most cells that are not missing are numbers."""
    filled = cells[~cells.isin(NO_VALUE)]
    return bool(2 * filled.map(resembles_number).to_numpy(bool).sum() > len(filled))


def forgotten_samples(table: Table, found: list[Family], others: list[int], values: np.ndarray) -> list[str]:
    """Those of the `others` columns that must be samples. The ones in doubt get a warning."""
    family, taken = found[0], {i for rival in found[1:] for i in rival.samples}
    shapes = {_shape(table.header[i]) for i in family.samples}
    affixed = family.pattern != "*"
    usual = np.array([_typical(column) for column in values[_PROBED_ROWS].T])
    fractional = (values[_PROBED_ROWS] % 1 > 0).any()
    forgotten, doubtful = [], []
    for i, cells in table.text(others, _PROBED_ROWS).items():
        label, numeric = table.header[i], holds_numbers(cells)
        if i in taken or not (numeric or cells.isin(NO_VALUE).all()):
            continue
        numbers = to_numbers(cells, table.decimal).to_numpy()
        typical = _typical(numbers)
        alike = (usual / _SPREAD <= typical).any() and (typical <= usual * _SPREAD).any()
        alike = alike and (not fractional or (numbers % 1 > 0).any())
        if _ABOUT_GENES.fullmatch(label):
            # ALL and GC are names of samples too.
            doubtful += [label] if alike and _follows(numbers, values[_PROBED_ROWS]) else []
        elif _shape(label) in shapes or (fits(label, family.pattern) if affixed else alike):
            forgotten.append(label)
        elif alike if affixed else numeric:
            doubtful.append(label)
    if doubtful and not forgotten:
        warn(
            f"The sheet does not list the columns {listing(doubtful)} of {table.where()}, so they are kept unchanged "
            "as annotation of the genes. If they are samples, add them to the sheet; if not, say so as in "
            f"{option('annotation', doubtful[0])}."
        )
    return forgotten


def samples_without_a_sheet(table: Table, columns: list[int], pattern: str | None) -> Family:
    """The columns that fit the pattern, or else all that hold numbers of one size and are not about genes."""
    head = table.text(columns, _PROBED_ROWS)
    numeric = [i for i in columns if holds_numbers(head[i]) or head[i].isin(NO_VALUE[1:]).all()]
    chosen = {i: table.header[i] for i in numeric if not _ABOUT_GENES.fullmatch(table.header[i])}
    chosen = {i: label for i, label in chosen.items() if fits(label, pattern or "*")}
    if not chosen:
        raise ValueError(f"{table.where()} has no column of numbers that is named like {pattern or 'a sample'!r}.")
    typical = pd.Series({name: _typical(to_numbers(head[i], table.decimal).to_numpy()) for i, name in chosen.items()})
    if pattern is None and typical.max() > _SPREAD * typical.min():
        raise ValueError(
            f"Columns {typical.idxmin()!r} and {typical.idxmax()!r} of {table.where()} hold numbers of very different "
            f"sizes, and no sheet says which are samples. Name those, as in {option('sample_pattern', 'LFQ *')} "
            f"('*' for all), or the others, as in {option('annotation', typical.idxmin())}."
        )
    return Family(chosen, pattern or "*")


def read_annotation(table: Table, columns: Collection[int], rows: slice) -> pd.DataFrame:
    """The columns as numbers where that loses nothing, and otherwise as they were typed."""
    read: dict[str, pd.Series] = {}
    for i, cells in table.text(columns, rows).items() if columns else ():
        if table.header[i] in read:
            raise ValueError(f"{table.where()} has more than one column named {table.header[i]!r}. Rename one.")
        filled = cells[~cells.isin(NO_VALUE)]
        numbers = to_numbers(filled, table.decimal)
        if filled.empty or numbers.isna().any() or filled.str.fullmatch(CODE).any():
            read[table.header[i]] = cells.astype("category")
        elif filled.str.fullmatch(r"-?\d+").all():
            read[table.header[i]] = numbers.astype("int64" if len(filled) == len(cells) else "Int64")
        else:
            read[table.header[i]] = numbers
    return pd.DataFrame(read)


def _shape(label: str) -> str:
    return re.sub(r"\d+", "0", label.casefold())


def _follows(numbers: np.ndarray, values: np.ndarray) -> bool:
    """Whether a column ranks the genes as the samples do."""
    both = pd.DataFrame({"column": numbers, "samples": pd.DataFrame(values).mean(axis=1)})
    return bool(both.corr("spearman").to_numpy()[0, 1] > _SAME_ORDER)


def _typical(numbers: np.ndarray) -> float:
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    return float(np.median(sizes)) if len(sizes) else np.nan
