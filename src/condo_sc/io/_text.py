"""How names, numbers and missing values are spelled in a table."""

import re
from collections.abc import Iterable

import pandas as pd

# Narrower than pandas' list, where "None" and "null" would swallow a treatment and a genotype.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"]
NO_VALUE = [*MISSING, "null", "NULL"]  # Among numbers, as GEO writes it.
# 01 is a label, and so is a barcode with more digits than a float holds.
CODE = r"0\d+|\d{16,}"

# A name that already has the guarding apostrophe gets one more, so that reading undoes writing exactly. Signs
# and digits alone, as in a strand, are nothing to run.
_FORMULA = re.compile(r"'*\s*(?![+\-;]+$|-[\d.,;]+$)[=+\-@]")
_DOTTED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_ANY_NUMBER = re.compile(r"[+\-\u2212]?(\d+|(?=[.,]\d)|\d{1,3}([.,'\u2019\s]\d{3})+)([.,]\d+)?([eE][+-]?\d+)?")


def guard_formula(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would otherwise run."""
    return f"'{name}" if _FORMULA.match(name) else name


def read_name(cell: str) -> str:
    """The name in a cell, without padding or the apostrophe of `guard_formula`."""
    name = cell.strip()
    return name[1:] if name.startswith("'") and _FORMULA.match(name) else name


def to_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """Floats from text, with NaN wherever a cell is not a number written with this decimal mark."""
    plain = cells.str.replace("\N{MINUS SIGN}", "-")
    if decimal == ",":
        plain = plain.str.translate(str.maketrans(",.", ".,"))
    # to_numeric finds the numbers, but can miss their last digit.
    return plain.where(pd.to_numeric(plain, errors="coerce").notna()).astype(float)


def resembles_number(cell: str) -> bool:
    """Whether this is a number under some convention for decimals and thousands."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def possible_thousands(cells: Iterable[str]) -> str | None:
    """A cell such as 1.234, if every point in `cells` could as well be separating thousands."""
    example = None
    for cell in cells:
        if "." in cell:
            if not _DOTTED_THOUSANDS.fullmatch(cell.strip()):
                return None
            example = example or cell
    return example
