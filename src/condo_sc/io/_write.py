"""An expression table, in the layout in which it was read."""

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import issparse

from .._utils.atomic import atomic_path
from ._table import check_marks
from ._text import guard_formula, listing

LAYOUT_KEY = "condo_table"
_USUAL_LAYOUT = {"genes_as_rows": True, "corner": "", "short_header": False, "sep": "\t", "decimal": "."}
_BLOCK_ENTRIES = 2**21


def write_table(
    adata: AnnData,
    path: str | os.PathLike[str],
    *,
    layer: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
) -> None:
    """Write the expression values as a table in UTF-8.

    Data from :func:`read_table` keep their orientation and their header's first cell; otherwise genes are rows.
    Numbers keep every digit, and missing values are ``NA``. A name that starts with ``=``, ``+``, ``-`` or ``@``
    gets an apostrophe in front, so that no spreadsheet runs it; :func:`read_table` takes that off again.

    Parameters
    ----------
    adata
        Data in memory, dense or sparse.
    path
        A name that ends in ``.csv``, ``.tsv``, ``.tab`` or ``.txt``, with ``.gz`` added to compress. A file already
        there is replaced once the new one is whole.
    layer
        Write this layer instead of ``X``.
    sep
        Separator. By default a tab for ``.tsv`` and ``.tab``; a comma for ``.csv``, or a semicolon if the table had
        them; and for ``.txt`` whatever the table had.
    decimal
        Decimal mark. By default the one that was read, but a point where commas separate the cells.
    """
    path = Path(path)
    layout = _USUAL_LAYOUT | dict(adata.uns.get(LAYOUT_KEY, {}))
    usual_sep = _separator(path, str(layout["sep"]))
    sep = check_marks(sep, decimal) or usual_sep
    decimal = decimal or ("." if sep == "," else str(layout["decimal"]))
    matrix = _matrix(adata, layer)
    rows, columns = ([guard_formula(str(name)) for name in names] for names in (adata.obs_names, adata.var_names))
    if layout["genes_as_rows"]:
        matrix, rows, columns = matrix.T, columns, rows
    if issparse(matrix):
        matrix = matrix.tocsr()
    corner = False if layout["short_header"] else guard_formula(str(layout["corner"]))

    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    step = max(1, _BLOCK_ENTRIES // len(columns))
    with atomic_path(path) as scratch, opener(scratch, "wt", encoding="utf-8", newline="") as file:
        for start in range(0, len(rows), step):
            block = matrix[start : start + step]
            frame = pd.DataFrame(block.toarray() if issparse(block) else block, rows[start : start + step], columns)
            frame.to_csv(file, sep=sep, decimal=decimal, na_rep="NA", header=start == 0, index_label=corner)


def _separator(path: Path, read: str) -> str:
    by_suffix = {".csv": ";" if read == ";" else ",", ".tsv": "\t", ".tab": "\t", ".txt": read}
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in by_suffix:
        raise ValueError(
            f"Cannot write a table to {str(path)!r}. End the name in .csv, .tsv, .tab or .txt, and add .gz to compress."
        )
    return by_suffix[suffix]


def _matrix(adata: AnnData, layer: str | None) -> Any:
    if layer is not None and layer not in adata.layers:
        known = listing(name for name in adata.layers if name is not None)
        raise KeyError(f"There is no layer {layer!r}. The layers are: {known or 'none'}.")
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None or 0 in adata.shape:
        raise ValueError("There are no values to write. Pass data that have samples and genes, in X or a named layer.")
    if not (isinstance(matrix, np.ndarray) or issparse(matrix)):
        raise TypeError(f"Tables are written from memory, not from a {type(matrix).__name__}. Use adata.to_memory().")
    return matrix
