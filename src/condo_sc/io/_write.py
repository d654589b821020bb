"""An expression table, in the layout in which it was read."""

import gzip
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import issparse

from .._anndata.slots import RAW, Slot, resolve_input
from .._utils.atomic import atomic_path
from ._table import check_marks
from ._text import guard_formula

LAYOUT_KEY = "condo_table"
_USUAL: dict[str, Any] = {"genes_as_rows": True, "corner": "", "short_header": False, "sep": "\t", "decimal": "."}
_USUAL |= {"samples": (), "labels": (), "annotation": (), "values_before": ()}
_BLOCK_ENTRIES = 2**21
_WORKSHEET_SHAPE = (2**20, 2**14)


def write_table(
    adata: AnnData,
    path: str | os.PathLike[str],
    *,
    layer: str | None = None,
    use: Any = None,
    sep: str | None = None,
    decimal: str | None = None,
) -> None:
    """Write the expression values as a table, in UTF-8 or as a workbook.

    Data from :func:`read_table` keep their orientation, their header and their annotation columns; otherwise genes
    are rows. In text, numbers keep every digit and missing values are ``NA``. A name that starts with ``=``, ``+``,
    ``-`` or ``@`` gets an apostrophe in front, so that no spreadsheet runs it; :func:`read_table` takes that off
    again. A workbook marks its text as text, and needs no apostrophe.

    Parameters
    ----------
    adata
        Data in memory, dense or sparse.
    path
        A name that ends in ``.csv``, ``.tsv``, ``.tab``, ``.txt`` or ``.gct``, with ``.gz`` added to compress, or in
        ``.xlsx``. A file already there is replaced once the new one is whole.
    layer, use
        What to write instead of ``X``: a layer's name, or ``use="raw"``.
    sep
        Separator. By default a tab for ``.tsv`` and ``.tab``; a comma for ``.csv``, or a semicolon if the table had
        them; and for ``.txt`` whatever the table had.
    decimal
        Decimal mark. By default the one that was read, but a point where commas separate the cells.
    """
    slot = resolve_input(layer, None, use)
    path, matrix, preamble = Path(path), _matrix(adata, slot), ""
    if slot == RAW:
        adata = AnnData(obs=adata.obs, var=slot.owner(adata).var, uns=adata.uns)
    layout = _USUAL | dict(adata.uns.get(LAYOUT_KEY) or {})
    if _suffix(path) == ".gct":
        about = [name for name in layout["annotation"] if name in adata.var]
        layout |= {"genes_as_rows": True, "short_header": False, "decimal": "."}
        layout |= {"annotation": about, "values_before": [0] * len(about)}
        size = f"{adata.n_vars}\t{adata.n_obs}"
        preamble = f"#1.2\n{size}\n" if len(about) == 1 else f"#1.3\n{size}\t{len(about)}\t0\n"
    _write(_blocks(adata, matrix, layout), path, layout, check_marks(sep, decimal), decimal, preamble)


def write_frame(frame: pd.DataFrame, path: Path, layout: Mapping[str, Any]) -> None:
    """Write any results as :func:`write_table` would, with the separator and decimal mark of a table's layout."""
    _write([frame], path, _USUAL | dict(layout) | {"corner": frame.index.name, "short_header": False})


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _write(
    blocks: Iterable[pd.DataFrame],
    path: Path,
    layout: dict[str, Any],
    sep: str | None = None,
    decimal: str | None = None,
    preamble: str = "",
) -> None:
    if path.suffix.lower() == ".xlsx":
        _write_workbook(pd.concat(blocks), str(layout["corner"]), path)
        return
    read = str(layout["sep"])
    by_suffix = {".csv": ";" if read == ";" else ",", ".tsv": "\t", ".tab": "\t", ".gct": "\t", ".txt": read}
    if _suffix(path) not in by_suffix:
        raise ValueError(
            f"Cannot write a table to {str(path)!r}. End the name in .csv, .tsv, .tab, .txt or .gct, with .gz added "
            "to compress, or in .xlsx."
        )
    sep = sep or by_suffix[_suffix(path)]
    decimal = decimal or ("." if sep == "," else str(layout["decimal"]))
    corner = False if layout["short_header"] else guard_formula(str(layout["corner"]))
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with atomic_path(path) as scratch, opener(scratch, "wt", encoding="utf-8", newline="") as file:
        file.write(preamble)
        for i, block in enumerate(blocks):
            _guarded(block).to_csv(file, sep=sep, decimal=decimal, na_rep="NA", header=i == 0, index_label=corner)


def _guarded(frame: pd.DataFrame) -> pd.DataFrame:
    def guard(cell: object) -> str:
        return guard_formula(str(cell))

    frame = frame.rename(index=guard, columns=guard)
    for i in np.flatnonzero([dtype.kind not in "biuf" for dtype in frame.dtypes]):
        frame.isetitem(i, frame.iloc[:, i].astype(object).map(guard, na_action="ignore").to_numpy())
    return frame


def _write_workbook(frame: pd.DataFrame, corner: str, path: Path) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    if np.greater_equal(frame.shape, _WORKSHEET_SHAPE).any():
        rows, columns = frame.shape
        raise ValueError(f"{rows:,} rows by {columns:,} columns is more than a worksheet holds. Write .csv or .tsv.")
    with atomic_path(path) as scratch, scratch.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        try:
            frame.to_excel(book, index_label=corner or None)
        except IllegalCharacterError as error:
            raise ValueError(f"A workbook cannot hold control characters ({error!r}). Write .csv or .tsv.") from error
        for row in book.book.active.iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):  # Text that openpyxl took for a formula or an error code.
                    cell.data_type = "s"


def _blocks(adata: AnnData, matrix: Any, layout: dict[str, Any]) -> Iterator[pd.DataFrame]:
    """The table with its annotation, some rows at a time."""
    labels = dict(zip(layout["samples"], layout["labels"], strict=True))
    rows, columns = [labels.get(name, name) for name in adata.obs_names], list(adata.var_names)
    about: Any = adata.var if layout["genes_as_rows"] else adata.obs
    if layout["genes_as_rows"]:
        matrix, rows, columns = matrix.T, columns, rows
    if issparse(matrix):
        matrix = matrix.tocsr()
    places = {name: at for name, at in zip(layout["annotation"], layout["values_before"], strict=True) if name in about}
    order = np.argsort([*places.values(), *range(len(columns))], kind="stable")
    step = max(1, _BLOCK_ENTRIES // len(columns))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        values = pd.DataFrame(matrix[part].toarray() if issparse(matrix) else matrix[part], rows[part], columns)
        yield pd.concat([about[list(places)].iloc[part].set_axis(values.index), values], axis=1).iloc[:, order]


def _matrix(adata: AnnData, slot: Slot) -> Any:
    if slot.embedding or 0 in adata.shape or (slot.key is None and not slot.exists(adata)):
        raise ValueError("There are no values to write. Pass data that have samples and genes, in X or a named layer.")
    matrix = slot.read(adata)
    if not (isinstance(matrix, np.ndarray) or issparse(matrix)):
        raise TypeError(f"Tables are written from memory, not from a {type(matrix).__name__}. Use adata.to_memory().")
    return matrix
