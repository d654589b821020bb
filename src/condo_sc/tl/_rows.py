"""Which cells a test uses, and the rows of the model that they fall into."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import column, read_labels
from .._utils.messages import listing, warn

# A pool is too noisy to use with fewer cells than this, unless the others are hardly larger.
_FEWEST_CELLS, _SHARE_OF_USUAL = 10, 0.25


def read_variables(
    adata: AnnData, variables: Mapping[str, str], categorical: Mapping[str, Sequence[Any]]
) -> pd.DataFrame:
    """Numbers as floats, and all else as categories of text. `variables` has the argument that names each."""
    table = pd.DataFrame(index=pd.RangeIndex(adata.n_obs))
    for name, argument in variables.items():
        values = column(adata, "obs", name, argument)
        if values.dtype.kind in "iuf" and name not in categorical:
            numbers = values.to_numpy(float, na_value=np.nan)
            table[name] = np.where(np.isinf(numbers), np.nan, numbers)
        else:
            table[name] = read_labels(adata, name, argument, categorical.get(name, ())).as_categorical()
    return table


def complete_rows(table: pd.DataFrame, quiet: Sequence[str] = ()) -> pd.Index:
    """The rows that have every variable. Those without one of the `quiet` ones were not meant to take part."""
    lacking = table.dropna(subset=list(quiet)).isna()
    complete = lacking.index[~lacking.any(axis=1)]
    text = f"{len(lacking) - len(complete):,} of {len(lacking):,} rows lack {listing(lacking.columns[lacking.any()])}"
    if not len(complete):
        raise ValueError(f"{text}. Fill that in, or leave it out.")
    if len(complete) < len(lacking):
        warn(f"{text}, and are left out.")
    return complete


def number_rows(table: pd.DataFrame) -> np.ndarray:
    """A code from 0 for each distinct row."""
    if not table.shape[1]:
        return np.zeros(len(table), int)
    return table.groupby(list(table.columns), observed=True).ngroup().to_numpy()


def without_small_pools(cells: pd.DataFrame) -> pd.DataFrame:
    sizes = cells.groupby(["level", "group", "sample"], observed=True).size()
    usual = sizes.groupby("level", observed=True).transform("median")
    small = sizes.index[sizes < np.minimum(_FEWEST_CELLS, _SHARE_OF_USUAL * usual)]
    if len(small):
        names = dict.fromkeys(f"{sample} in {level}" if level else sample for level, _, sample in small)
        warn(f"{len(small):,} of {len(sizes):,} pools have too few cells, and are left out: {listing(names, 5)}.")
    return cells[~pd.MultiIndex.from_frame(cells[["level", "group", "sample"]]).isin(small)].copy()
