"""Reading batches, labels, confounders and selections from ``obs``."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import infer_dtype, is_float_dtype, is_list_like

from .._design.labels import JOINED, UNLABELLED, Labels, as_label, as_list, tidy
from .._design.within import cross
from .._utils.messages import listing, option, warn

_FLAGS = dict.fromkeys(("true", "t", "yes", "1"), True) | dict.fromkeys(("false", "f", "no", "0"), False)


def check_anndata(adata: object) -> None:
    if isinstance(mod := getattr(adata, "mod", None), Mapping) and (modalities := list(mod)):
        raise TypeError(
            f"Correct a MuData one modality at a time ({listing(modalities)}). Hand it the parent's columns first: "
            f"mdata.push_obs(columns=['batch', 'cell_type']), then pass mdata[{modalities[0]!r}]."
        )
    if not isinstance(adata, AnnData):
        raise TypeError(f"adata must be an AnnData, not {type(adata).__name__}. For arrays, use cs.ConDoAdapter.")


def column(adata: AnnData, axis: str, name: str, argument: str) -> pd.Series:
    """One column of ``obs`` or ``var`` as it is stored, in memory."""
    table = getattr(adata, axis)
    if is_list_like(name):
        raise TypeError(f"{option(argument)} takes the name of one column, not a {type(name).__name__}.")
    if not isinstance(name, str | int) or name not in table.columns:
        # A modality does not know its parent.
        in_mudata = f" If it is in the parent MuData, run mdata.push_{axis}(columns=[{name!r}]) first."
        raise KeyError(
            f"{option(argument, name)} is not a column of adata.{axis}, which has {listing(table.columns, 30)}."
            + (in_mudata if "mudata" in sys.modules else "")
        )
    return table[name] if isinstance(table, pd.DataFrame) else table[[name]].to_memory()[name]


def read_labels(adata: AnnData, key: str, argument: str, named: Iterable[object] = ()) -> Labels:
    """Any column of groups. `named` are labels, or lists of them, that the user or a saved fit has spelled out."""
    spelled = [as_label(label) for some in named if some is not None for label in as_list(some)]
    return Labels.from_column(tidy(column(adata, "obs", key, argument), spelled))


def read_batches(adata: AnnData, batch_key: str, named: Iterable[object] = (), removes: bool = False) -> Labels:
    """`removes` says that the call takes further technical columns."""
    if isinstance(batch_key, list | tuple | set | pd.Index | np.ndarray):
        first, *others = map(str, batch_key) if len(batch_key) else ("batch",)
        raise TypeError(
            "batch_key is one column, not a list. "
            + (
                f"Give the main one, and the others in remove, as in batch_key={first!r}, remove={others!r}."
                if removes
                else f"Join them into one, as in adata.obs[{[first, *others]!r}].astype(str).agg('-'.join, axis=1)."
            )
        )
    keys = batch_columns(adata, batch_key)
    return replace(join_batches([read_labels(adata, key, "batch_key", named) for key in keys]), key=str(batch_key))


def join_batches(columns: Sequence[Labels]) -> Labels:
    """The combinations of some batch columns. A cell has no batch only if it lacks them all."""
    if len(columns) == 1:
        return columns[0]
    known = np.any([one.codes >= 0 for one in columns], axis=0)
    return reduce(cross, (replace(one, codes=np.where(known, one.codes, -1)) for one in map(with_unknown, columns)))


def with_unknown(levels: Labels) -> Labels:
    """Cells with no label are a level of their own."""
    return Labels(levels.key, (*levels.labels, ""), levels.codes % (len(levels.labels) + 1))


def batch_columns(adata: AnnData, batch_key: str) -> list[str]:
    """The column, or the several that an integration joined under this name."""
    joined = isinstance(batch_key, str) and batch_key not in adata.obs.columns
    return batch_key.split(JOINED) if joined else [batch_key]


def read_types(adata: AnnData, label_key: str, named: Sequence[str] = ()) -> Labels:
    """A column of cell types or the like, which some cells may lack."""
    values = column(adata, "obs", label_key, "label_key")
    if is_float_dtype(values) and (values.dropna() % 1).any():
        raise ValueError(f"{option('label_key', label_key)} holds fractions. Name a column of labels, such as types.")
    return Labels.from_column(tidy(values, named, UNLABELLED))


def warn_of_unassigned(batches: Labels, fate: str = "are left unchanged") -> None:
    if n_cells := int((batches.codes < 0).sum()):
        warn(f"{n_cells:,} cells have no batch in {batches.key!r} and {fate}.")


def read_confounders(
    adata: AnnData, confounder_keys: str | Sequence[str] | None, batch_key: str, verbatim: bool = False
) -> pd.DataFrame:
    """Text is kept `verbatim` for a kernel, to which it may be data and no label."""
    keys = [] if confounder_keys is None else list(dict.fromkeys(as_list(confounder_keys)))
    if batch_key in keys:
        raise ValueError(
            f"{batch_key!r} is both {option('batch_key')} and in {option('confounder_keys')}. Confounders are the "
            "biology to keep, such as the cell type; leave the batch out of them."
        )
    columns = {key: column(adata, "obs", key, "confounder_keys") for key in keys}
    arrays = {key: (values if verbatim else tidy(values)).array for key, values in columns.items()}
    return pd.DataFrame(arrays, index=adata.obs_names).infer_objects()


def select_cells(adata: AnnData, fit_on: Any) -> np.ndarray | None:
    """The cells to learn from, as a mask; None for all."""
    if fit_on is None:
        return None
    values = column(adata, "obs", fit_on, "fit_on") if isinstance(fit_on, str) else fit_on
    return as_mask(values, adata.obs_names, "fit_on", "cell", is_column=isinstance(fit_on, str))


def as_mask(values: Any, names: pd.Index, argument: str, noun: str, is_column: bool) -> np.ndarray:
    """R and spreadsheets store a column of flags as 0 and 1, or as text. In a list, numbers could be positions."""
    if isinstance(values, pd.Series) and values.index.is_unique and names.isin(values.index).all():
        values = values.reindex(names)
    values = pd.Series(np.asarray(as_list(values) if np.ndim(values) != 1 else values))
    if is_column and infer_dtype(values) != "boolean":
        flags = {value: _FLAGS.get(as_label(value).strip().casefold()) for value in values.dropna().unique()}
        values = values if None in flags.values() else values.map(flags)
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
