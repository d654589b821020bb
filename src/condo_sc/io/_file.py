"""The lines of a text file or a worksheet, and which of them hold the table."""

import csv
import gzip
import re
import zipfile
import zlib
from dataclasses import dataclass
from io import StringIO
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from .._utils.messages import listing, option, warn

_GEO_MARKER = re.compile(r'"?!\w+_table_(begin|end)\b')
_GCT_VERSION = re.compile(r"#1\.[23]\s*$")


@dataclass(frozen=True)
class Format:
    """What the user said about a file. `prefix` begins the names of the options that say it."""

    sep: str | None
    decimal: str | None
    skip_rows: int
    encoding: str
    worksheet: str | None
    prefix: str = ""

    def option(self, name: str, value: str | int) -> str:
        return option(self.prefix + name, value)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods")


def read_lines(path: Path, form: Format) -> list[str]:
    """The file's lines. Those that are known to be no part of the table are emptied, so that all keep their number."""
    if not isinstance(form.skip_rows, Integral) or form.skip_rows < 0:
        raise ValueError(f"{form.prefix}skip_rows is a number of lines, 0 or more, not {form.skip_rows!r}.")
    lines = _worksheet(path, form) if is_workbook(path) else _text(path, form)
    kept = range(form.skip_rows, len(lines))
    markers = [i for i in kept if _GEO_MARKER.match(lines[i])]
    if len(markers) > 2:
        raise ValueError(f"{str(path)!r} holds several of GEO's tables. Use the series matrix or the data set (GDS).")
    for i in markers:
        kept = range(i + 1, kept.stop) if "_begin" in lines[i] else range(kept.start, i)
    if len(lines) > 2 and _GCT_VERSION.match(lines[0]):
        # The second line counts genes, samples, columns about genes and rows about samples.
        about_samples = int([*re.findall(r"\d+", lines[1]), *"0000"][3])
        lines = ["\n" if i < 3 + about_samples and i != 2 else line for i, line in enumerate(lines)]
    return [_double_quotes(line) if i in kept else "\n" for i, line in enumerate(lines)]


def _double_quotes(line: str) -> str:
    r"""R writes a quotation mark in a cell as \". If that would leave one unpaired, a Windows path ends there."""
    escaped = line.count('\\"')
    return line.replace('\\"', '""') if escaped and (line.count('"') - escaped) % 2 == 0 else line


def _text(path: Path, form: Format) -> list[str]:
    name = repr(str(path))
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=form.encoding) as file:
            lines = list(file)
    except UnicodeError as error:
        raise ValueError(
            f"{name} is not {form.encoding} text. Save it as 'CSV UTF-8', or name its encoding: "
            f"{form.option('encoding', 'cp1252')} for Excel's plain CSV, 'utf-16' for its Unicode text. "
            "The name of a gzipped file must end in .gz, and that of a workbook in .xlsx."
        ) from error
    except LookupError as error:
        raise ValueError(f"{form.prefix}encoding {form.encoding!r} is unknown. Try 'utf-8' or 'cp1252'.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"{name} is not a whole gzip file ({error}). Copy it again, or drop .gz if it is plain text."
        ) from error
    if any("\0" in line for line in lines[form.skip_rows :]):
        raise ValueError(
            f"{name} holds zero bytes, so it is damaged or not {form.encoding} text. "
            f"Save it as 'CSV UTF-8', or name its encoding, as in {form.option('encoding', 'utf-16-le')}."
        )
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    return lines


def _worksheet(path: Path, form: Format) -> list[str]:
    """A worksheet as lines with tabs, so that it is checked and read as any other table is."""
    name = repr(str(path))
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            titles = [str(title) for title in book.sheet_names]
            title = form.worksheet or titles[0]
            if title not in titles:
                raise ValueError(f"{name} has no worksheet {title!r}. It has {listing(titles)}.")
            cells = pd.read_excel(book, title, header=None, dtype=object, na_filter=False)
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise ValueError(f"{name} is not a whole xlsx workbook ({error}). Save it again as .xlsx.") from error
    if form.worksheet is None and len(titles) > 1:
        warn(f"Of {listing(titles)} in {name}, the first was read. Choose as in {form.option('worksheet', titles[1])}.")
    if errors := int(cells.isna().to_numpy().sum()):
        warn(f"{errors:,} cells of {name} hold errors such as #N/A or #DIV/0!, and are read as missing values.")
    text = StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [str(cell).replace(".", form.decimal or ".") if isinstance(cell, float) else cell for cell in row]
        for row in cells.to_numpy()
    )
    return list(StringIO(text.getvalue()))
