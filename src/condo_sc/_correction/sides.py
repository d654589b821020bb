"""Lining up the features and the confounders of a source and a target that come as separate arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._design.strata import is_continuous
from .._utils.messages import listing


@dataclass(frozen=True, eq=False)
class Features:
    """The columns of one side."""

    names: pd.Index | None
    order: np.ndarray
    """The side's column for each of the map's."""

    @property
    def count(self) -> int:
        return len(self.order)

    def read(self, values: Any, argument: str) -> Any:
        """A dense or sparse matrix whose columns are in the map's order."""
        order = self.order
        if isinstance(values, pd.DataFrame) and self.names is not None and not values.columns.equals(self.names):
            if not _is_permutation(values.columns, self.names):
                raise ValueError(
                    f"{argument} must have the columns of the fit, once each. It lacks "
                    f"{listing(self.names.difference(values.columns, sort=False), 5)} and adds "
                    f"{listing(values.columns.difference(self.names, sort=False), 5)}."
                )
            order = values.columns.get_indexer(self.names)[order]
        matrix = _as_matrix(values, argument)
        if matrix.shape[1] != self.count:
            raise ValueError(f"{argument} has {matrix.shape[1]} features, but the adapter expects {self.count}.")
        return _take_columns(matrix, order)

    def restore(self, matrix: Any) -> Any:
        """Put the map's columns back in the side's order."""
        return _take_columns(matrix, np.argsort(self.order))


def match_features(source: Any, target: Any) -> tuple[Features, Features]:
    """Pair the columns by name where both sides have the same names, and otherwise by position."""
    inputs, outputs = (side.columns if isinstance(side, pd.DataFrame) else None for side in (source, target))
    n_inputs, n_outputs = _width(source, "X_source"), _width(target, "X_target")
    order = np.arange(n_inputs)
    if n_inputs == n_outputs and outputs is None:
        outputs = inputs
    elif n_inputs == n_outputs and inputs is not None and outputs is not None and not inputs.equals(outputs):
        if _is_permutation(inputs, outputs):
            order = inputs.get_indexer(outputs)
        elif len(inputs.intersection(outputs)):
            raise ValueError(
                "X_source and X_target share some column names but not all "
                f"({listing(inputs.symmetric_difference(outputs, sort=False), 5)} differ, or names repeat). Keep the "
                "shared columns, or pass arrays to pair the columns by position."
            )
    return Features(inputs, order), Features(outputs, np.arange(n_outputs))


def stack_confounders(source: Any, target: Any, sizes: tuple[int, int]) -> pd.DataFrame:
    """The source's rows, then the target's."""
    first, second = _as_table(source, sizes[0], "Z_source"), _as_table(target, sizes[1], "Z_target")
    if first.shape[1] != second.shape[1]:
        raise ValueError(
            f"Z_source has {first.shape[1]} confounders and Z_target {second.shape[1]}. Give both sides the same ones."
        )
    if isinstance(source, pd.DataFrame) and isinstance(target, pd.DataFrame):
        if not _is_permutation(first.columns, second.columns):
            raise ValueError(
                f"Z_source has columns {listing(first)} and Z_target {listing(second)}. Give both the same names."
            )
    else:
        first.columns = second.columns = (second if isinstance(target, pd.DataFrame) else first).columns
    columns = {}
    for name in first:
        sides = first[name], second[name]
        kinds = {is_continuous(side) for side in sides if side.notna().any()}
        if len(kinds) > 1:
            raise TypeError(
                f"Confounder {name!r} is a number on one side and a category on the other ({sides[0].dtype} against "
                f"{sides[1].dtype}). Give both the same type."
            )
        # Categoricals of numbers would turn into numbers if their categories differed.
        kind = first[name].dtype if first[name].dtype.kind in "mM" else float if kinds == {True} else object
        columns[name] = pd.concat([side.astype(kind) for side in sides], ignore_index=True)
    return pd.DataFrame(columns, index=pd.RangeIndex(sum(sizes)))


def _as_table(values: Any, n_samples: int, argument: str) -> pd.DataFrame:
    if values is None or (hasattr(values, "__len__") and not len(values)):
        return pd.DataFrame(index=range(n_samples))
    if isinstance(values, pd.DataFrame):
        table = values.reset_index(drop=True).rename(columns=str)
    elif isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        name = getattr(values, "name", None)
        table = pd.DataFrame({"z" if name is None else str(name): pd.Series(values).array})
    else:
        # A list of mixed rows must not become an array of strings.
        array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
        if array.ndim not in (1, 2):
            raise ValueError(f"{argument} must have one row for each sample, but its shape is {array.shape}.")
        table = pd.DataFrame({"z": array}) if array.ndim == 1 else pd.DataFrame(array).add_prefix("z")
    if len(table) != n_samples:
        raise ValueError(f"{argument} has {len(table):,} rows for {n_samples:,} samples. Give one for each sample.")
    return table.infer_objects()


def _as_matrix(values: Any, argument: str) -> Any:
    _width(values, argument)
    if sp.issparse(values):
        return values if values.format in ("csr", "csc") else values.tocsr()
    matrix = np.asarray(values)
    if matrix.dtype.kind in "biuf":
        return matrix
    try:
        return np.where(pd.isna(matrix), np.nan, matrix).astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} must hold only numbers ({error}). Labels belong among the confounders.") from None


def _width(values: Any, argument: str) -> int:
    if len(shape := np.shape(values)) != 2:
        raise ValueError(
            f"{argument} must be a matrix of samples by features, but its shape is {shape}. "
            "For a single feature use reshape(-1, 1), and for a single sample reshape(1, -1)."
        )
    return shape[1]


def _is_permutation(first: pd.Index, second: pd.Index) -> bool:
    return len(first) == len(second) and first.is_unique and bool(first.isin(second).all())


def _take_columns(matrix: Any, order: np.ndarray) -> Any:
    return matrix if (order == np.arange(len(order))).all() else matrix[:, order]
