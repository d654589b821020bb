"""The lines of a text file or a worksheet, and which of them hold the table."""

import gzip
import re
import zlib
from numbers import Integral
from pathlib import Path
from typing import Any

from ._format import Format
from ._workbook import worksheet_lines

_GEO_MARKER = re.compile(r'"?!\w+_table_(begin|end)\b')
_GEO_START = re.compile(r'"?(!Series_|\^(DATABASE|DATASET|SERIES) =)')
_GCT_VERSION = re.compile(r'"?#1\.[23][\s",;]*$')
# Where its header has this field, a gzip file is a row of blocks that are each whole, and the last is an empty one.
_BGZIP_FIELD = b"\x06\x00BC\x02\x00"
_BGZIP_END = _BGZIP_FIELD + b"\x1b\x00\x03" + bytes(9)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods")


def read_lines(path: Path, form: Format) -> list[str]:
    """The file's lines. Those that are known to be no part of the table are emptied, so that all keep their number."""
    if not isinstance(form.skip_rows, Integral) or form.skip_rows < 0:
        raise ValueError(f"{form.prefix}skip_rows is a number of lines, 0 or more, not {form.skip_rows!r}.")
    lines = worksheet_lines(path, form) if is_workbook(path) else _text(path, form)
    _check_whole(path, lines)
    kept = range(form.skip_rows, len(lines))
    markers = [i for i in kept if _GEO_MARKER.match(lines[i])]
    if len(markers) > 2:
        raise ValueError(f"{str(path)!r} holds several of GEO's tables. Use the series matrix or the data set (GDS).")
    for i in markers:
        kept = range(i + 1, kept.stop) if "_begin" in lines[i] else range(kept.start, i)
    if sizes := _gct_sizes(lines):
        lines = ["\n" if i < 3 + sizes[1] and i != 2 else line for i, line in enumerate(lines)]
    return [_double_quotes(line) if i in kept else "\n" for i, line in enumerate(lines)]


def _gct_sizes(lines: list[str]) -> tuple[int, int] | None:
    """How many rows of genes and how many rows about samples a GCT file declares."""
    if len(lines) < 2 or not _GCT_VERSION.match(lines[0]):
        return None
    # The second line counts genes, samples, columns about genes and rows about samples.
    counts = [*map(int, re.findall(r"\d+", lines[1])), 0, 0, 0, 0]
    return counts[0], counts[3]


def _check_whole(path: Path, lines: list[str]) -> None:
    """Refuse a file that stops before the end that it declares."""
    name, filled = repr(str(path)), [line for line in lines if line.strip(' \t\n,;"')]
    markers = [match[1] for line in filled if (match := _GEO_MARKER.match(line))]
    only_preamble = filled and _GEO_START.match(filled[0]) and filled[-1].lstrip('"')[0] in "!^#" and not markers
    if only_preamble or markers[-1:] == ["begin"]:
        raise ValueError(f"{name} is cut short: it lacks the line with which GEO ends a table. Download it again.")
    if (sizes := _gct_sizes(lines)) and (found := max(len(filled) - 3 - sizes[1], 0)) < sizes[0]:
        raise ValueError(
            f"{name} is cut short: its second line declares {sizes[0]:,} rows of genes, and it has {found:,}. Copy it "
            "again or, if rows were removed on purpose, correct that line."
        )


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
        if (
            opener is gzip.open
            and (packed := path.read_bytes())[10:16] == _BGZIP_FIELD
            and not packed.endswith(_BGZIP_END)
        ):
            raise EOFError("it ends before bgzip's last block")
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
