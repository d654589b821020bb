"""A worksheet as lines with tabs, so that it is checked and read as any other table is."""

import csv
import re
import zipfile
import zlib
from contextlib import closing
from io import StringIO
from pathlib import Path
from typing import Any

from .._utils.messages import listing, warn
from ._format import Format

_CALCULATE_ON_OPENING = re.compile(rb'fullCalcOnLoad="(1|true)"')


def worksheet_lines(path: Path, form: Format) -> list[str]:
    name = repr(str(path))
    try:
        titles, rows = _cells(path, form.worksheet, computed=False)
        if formulas := [cell for row in rows[form.skip_rows :] for cell in row if cell.data_type == "f"]:
            rows = _cells(path, form.worksheet, computed=True)[1]
            _check_computed(path, [rows[cell.row - 1][cell.column - 1] for cell in formulas])
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, SyntaxError) as error:
        raise ValueError(f"{name} is not a whole xlsx workbook ({error}). Save it again as .xlsx.") from error
    if form.worksheet is None and len(titles) > 1:
        warn(f"Of {listing(titles)} in {name}, the first was read. Choose as in {form.option('worksheet', titles[1])}.")
    if errors := sum(cell.data_type == "e" for row in rows for cell in row):
        warn(f"{errors:,} cells of {name} hold errors such as #N/A or #DIV/0!, and are read as missing values.")
    typed = [[_typed(cell, form.decimal or ".") for cell in row] for row in rows]
    width, text = max((i + 1 for row in typed for i, cell in enumerate(row) if cell), default=0), StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows((row + [""] * width)[:width] for row in typed)
    return list(StringIO(text.getvalue()))


def _cells(path: Path, title: str | None, computed: bool) -> tuple[list[str], list[Any]]:
    """The titles of all worksheets and the rows of one, with the formulas or with what they were `computed` to be."""
    from openpyxl import load_workbook

    with path.open("rb") as file, closing(load_workbook(file, read_only=True, data_only=computed)) as book:
        titles = [sheet.title for sheet in book.worksheets]
        if title and title not in titles:
            raise ValueError(f"{str(path)!r} has no worksheet {title!r}. It has {listing(titles)}.")
        sheet = book[title or titles[0]]
        sheet.reset_dimensions()  # Some programs declare a single cell.
        return titles, list(sheet.rows)


def _check_computed(path: Path, results: list[Any]) -> None:
    """Libraries write formulas without computing them. They leave no result, or empty text or 0 for every one."""
    with zipfile.ZipFile(path) as archive:
        placeholders = (None, 0) if _CALCULATE_ON_OPENING.search(archive.read("xl/workbook.xml")) else (None,)
    blank = [cell for cell in results if cell.value is None and cell.data_type != "str"]
    if all(cell.value in placeholders for cell in results):
        blank = results
    if blank:
        places = listing((cell.coordinate for cell in blank), 3)
        raise ValueError(
            f"{str(path)!r} has formulas whose values were never computed, in {places}. Open it in a spreadsheet, "
            "recalculate and save it, or replace the formulas by their values."
        )


def _typed(cell: Any, decimal: str) -> str:
    """The cell as it would stand in a text file."""
    if cell.data_type == "e":
        return "NaN"
    if isinstance(cell.value, float):
        return str(int(cell.value)) if cell.value.is_integer() else str(cell.value).replace(".", decimal)
    return "" if cell.value is None else str(cell.value)
