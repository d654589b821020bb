"""Reading batches, confounders and selections from ``obs`` and ``var``."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import infer_dtype

from .._design.labels import Labels, as_list
from .._utils.messages import listing, option, warn


def check_anndata(adata: object) -> None:
    if isinstance(mod := getattr(adata, "mod", None), Mapping) and (modalities := list(mod)):
        raise TypeError(
            f"Correct a MuData one modality at a time ({listing(modalities)}). Hand it the parent's columns first: "
            f"mdata.push_obs(columns=['batch', 'cell_type']), then pass mdata[{modalities[0]!r}]."
        )
    if not isinstance(adata, AnnData):
        raise TypeError(f"adata must be an AnnData, not {type(adata).__name__}. For arrays, use cs.ConDoAdapter.")


def column(adata: AnnData, axis: str, name: str, argument: str) -> pd.Series:
    """One column of ``obs`` or ``var``, in memory."""
    table = getattr(adata, axis)
    if not isinstance(name, str | int) or name not in table.columns:
        # A modality does not know its parent.
        in_mudata = f" If it is in the parent MuData, run mdata.push_{axis}(columns=[{name!r}]) first."
        raise KeyError(
            f"{option(argument, name)} is not a column of adata.{axis}, which has {listing(table.columns, 30)}."
            + (in_mudata if "mudata" in sys.modules else "")
        )
    return table[name] if isinstance(table, pd.DataFrame) else table[[name]].to_memory()[name]


def read_batches(adata: AnnData, batch_key: str) -> Labels:
    if isinstance(batch_key, list | tuple | set | pd.Index | np.ndarray):
        first, *others = map(str, batch_key) if len(batch_key) else ("batch",)
        raise TypeError(
            f"batch_key is one column, not a list. Give the main one, and further technical factors in remove, as in "
            f"batch_key={first!r}, remove={others!r}."
        )
    return Labels.from_column(column(adata, "obs", batch_key, "batch_key"))


def warn_of_unassigned(batches: Labels) -> None:
    if n_cells := int((batches.codes < 0).sum()):
        warn(f"{n_cells:,} cells have no batch in {batches.key!r} and are left unchanged.")


def read_confounders(adata: AnnData, confounder_keys: str | Sequence[str] | None, batch_key: str) -> pd.DataFrame:
    keys = [] if confounder_keys is None else list(dict.fromkeys(as_list(confounder_keys)))
    if batch_key in keys:
        raise ValueError(
            f"{batch_key!r} is both {option('batch_key')} and in {option('confounder_keys')}. Confounders are the "
            "biology to keep, such as the cell type; leave the batch out of them."
        )
    columns = {key: column(adata, "obs", key, "confounder_keys").array for key in keys}
    return pd.DataFrame(columns, index=adata.obs_names).infer_objects()


def select_cells(adata: AnnData, fit_on: Any) -> np.ndarray | None:
    """The cells to learn from, as a mask; None for all."""
    if fit_on is None:
        return None
    values = column(adata, "obs", fit_on, "fit_on") if isinstance(fit_on, str) else fit_on
    return _mask(values, adata.obs_names, "fit_on", "cell")


def select_features(adata: AnnData, genes: Any, features: pd.Index, embedding: bool) -> np.ndarray:
    """The features to correct, as a mask."""
    if not len(features):
        raise ValueError("The matrix has no features to correct. Check the filtering of genes that came before.")
    if genes is None:
        return np.ones(len(features), bool)
    if embedding:
        raise ValueError(f"{option('genes')} selects among genes, but an embedding is being corrected. Leave it out.")
    if isinstance(genes, str) and (genes in adata.var.columns or genes not in features):
        return _mask(column(adata, "var", genes, "genes"), features, "genes", "gene")
    names = as_list(genes)
    if infer_dtype(names) != "string":
        return _mask(genes, features, "genes", "gene")
    if len(unknown := pd.Index(names).difference(features, sort=False)):
        raise KeyError(f"genes {listing(unknown, 5)} are not in adata.var_names, which start {listing(features[:3])}.")
    return features.isin(names)


def _mask(values: Any, names: pd.Index, argument: str, noun: str) -> np.ndarray:
    if isinstance(values, pd.Series) and values.index.is_unique and names.isin(values.index).all():
        values = values.reindex(names)
    values = pd.Series(np.asarray(as_list(values) if np.ndim(values) != 1 else values))
    if infer_dtype(values) != "boolean" or len(values) != len(names):
        raise ValueError(
            f"{option(argument)} must be True or False for each of the {len(names):,} {noun}s, but it has "
            f"{len(values):,} values such as {listing(values[:3])}. Make a mask with a comparison, such as "
            "`column == 'control'`."
        )
    mask = values.astype("boolean").to_numpy(bool, na_value=False)
    if not mask.any():
        raise ValueError(f"{option(argument)} selects no {noun}. Select some, or leave it out to use all.")
    return mask
