"""An expression table with its sample sheet, which the command holds in memory."""

import warnings
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from .._correction.correction import Correction
from .._utils.atomic import atomic_path
from .._utils.messages import listing, warn
from ..io import read_table, write_table
from .flags.tables import TABLE_OPTIONS
from .paths import is_table, names_zarr

_FLAGS = {"true": True, "t": True, "yes": True, "1": True, "false": False, "f": False, "no": False, "0": False}


def wanted(args: Namespace) -> bool:
    """Whether the input is read whole, by :func:`read`."""
    return args.samples is not None


def read(args: Namespace, labels: list[str], used: list[str], correction: Correction | None = None) -> AnnData:
    """`used` are all the columns that the command needs, and `labels` those among them that hold groups."""
    given = {name: getattr(args, name) for name in TABLE_OPTIONS if getattr(args, name) is not None}
    return read_table(args.input, args.samples, categorical=labels, used_columns=used, **given)


def flags(adata: AnnData, name: str) -> np.ndarray:
    """A column of the sheet as a mask, in which a missing value is false."""
    cells = adata.obs[name]
    if unknown := [label for label in cells.cat.categories if label.casefold() not in _FLAGS]:
        raise ValueError(f"--fit-on needs TRUE or FALSE for each sample, but {name!r} has {listing(unknown, 3)}.")
    return cells.isin([label for label in cells.cat.categories if _FLAGS[label.casefold()]]).to_numpy()


def write(adata: AnnData, path: Path, layer: str | None) -> None:
    if is_table(path):
        write_table(adata, path, layer=layer)
        return
    _rename_unstorable(adata)
    with atomic_path(path) as scratch, warnings.catch_warnings():
        # Notices about versions of the zarr format, on which a user of the command cannot act.
        warnings.filterwarnings("ignore", "(?is).*zarr")
        (adata.write_zarr if names_zarr(path) else adata.write_h5ad)(scratch)


def _rename_unstorable(adata: AnnData) -> None:
    """Columns are stored under their names, which must therefore be fit for a path."""
    renamed: dict[str, str] = {}
    for name in adata.obs.columns:
        if "/" in name or name in ("", ".", "..", "_index"):
            stored = name.replace("/", "_") if "/" in name else f"{name}_"
            while stored in adata.obs.columns or stored in renamed.values():
                stored += "_"
            renamed[name] = stored
    if renamed:
        warn(f"AnnData files cannot hold the columns {listing(renamed)}, so they became {listing(renamed.values())}.")
        adata.obs = pd.DataFrame(adata.obs).rename(columns=renamed)
