"""Batches that nobody recorded."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._design.labels import as_list
from .._stats.regress import basis_of, indicators
from .._utils.messages import inform, listing, option
from .._values.values import Kind
from ._counts import log_counts
from ._factors import hidden_factors
from ._rows import complete_rows, number_rows, read_variables
from ._values import check_testable

_MOST_SAMPLES, _FEWEST_GENES = 5000, 30
# A number with no more values than this, all of them repeated, may be the code of a group.
_MOST_CODES = 10


def surrogate_variables(
    adata: AnnData,
    confounder_keys: str | Sequence[str],
    *,
    n: int | None = None,
    batch_key: str | None = None,
    layer: str | None = None,
    use: Any = None,
) -> pd.DataFrame:
    """Find factors that nobody recorded and that move many genes at once, such as a day of processing.

    Join them to ``obs``, and name them in a test's design or in `remove`. They may be correlated with the confounders,
    as long as most genes do not respond to those. Biology that is not named looks like any other factor. `adata` is
    not changed.

    Parameters
    ----------
    adata
        Raw counts or log values of bulk or pooled samples, up to 5,000. Genes that most samples lack are not used.
    confounder_keys
        The ``obs`` columns of the biology to protect. Each combination of categories has its own mean, so their
        interactions are protected too. A continuous trait enters linearly.
    n
        How many to return. By default those that noise would give in fewer than one study of a hundred.
    batch_key
        The ``obs`` column of known batches, or of the subjects of a paired design, which need not be found again.
    layer, use
        What to read instead of ``X``: a layer's name, or ``use="raw"``.

    Returns
    -------
    DataFrame
        A row for each sample, and the columns ``sv1``, ``sv2``, ..., the strongest first, each with mean 0 and
        deviation 1. It has no column if nothing was found. A sample that lacks a label has NaN.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate(40, 1000, n_types=1, sparse=False)
    >>> adata.obs["group"] = ["case", "ctrl"] * 20
    >>> found = cs.tl.surrogate_variables(adata, "group")
    >>> adata.obs = adata.obs.join(found)
    >>> result = cs.tl.differential_expression(adata, "group", "case", "ctrl", covariate_keys=list(found))
    """
    source = Input.read(adata, resolve_input(layer, None, use), needs_genes=True)
    keys, batches = as_list(() if confounder_keys is None else confounder_keys), as_list(batch_key or ())
    variables = dict.fromkeys(keys, "confounder_keys") | dict.fromkeys(batches, "batch_key")
    table = read_variables(adata, variables, dict.fromkeys(batches, ()))
    table = table.loc[complete_rows(table)]
    known = np.column_stack([np.ones(len(table)), *(indicators(number_rows(table[[name]])) for name in batches)])
    values = _read_logs(source, table.index.to_numpy())
    protected = _protected(table[list(dict.fromkeys(keys))])
    most = len(table) - basis_of(np.column_stack([known, protected])).shape[1] - 1
    if most < 1:
        raise ValueError(
            f"{len(table)} samples leave no room for a hidden factor once {listing(variables)} have their means. Name "
            f"fewer columns, and the subjects of a paired design as {option('batch_key')}."
        )
    if not (n is None or (isinstance(n, Integral) and 0 <= n <= most)):
        raise ValueError(f"{option('n', n)} must be a whole number from 0 to {most}, which the samples have room for.")
    factors = hidden_factors(values, known, protected, n)
    factors = (factors - factors.mean(axis=0)) / factors.std(axis=0)
    factors *= np.sign(factors[np.abs(factors).argmax(axis=0), np.arange(factors.shape[1])])
    inform(f"Found {factors.shape[1]} surrogate variables.")
    found = pd.DataFrame(factors, table.index, [f"sv{i + 1}" for i in range(factors.shape[1])])
    return found.reindex(range(adata.n_obs)).set_axis(adata.obs_names)


def _read_logs(source: Input, samples: np.ndarray) -> np.ndarray:
    _, rows, kind = source.probe()
    if len(samples) > _MOST_SAMPLES:
        raise ValueError(
            f"Surrogate variables are for up to {_MOST_SAMPLES:,} bulk samples. Pool single cells by sample first, "
            "with sc.get.aggregate(adata, 'sample', 'sum')."
        )
    check_testable(source, kind, rows)
    values = source.matrix.rows(samples)
    values = log_counts(values)[1] if kind.kind is Kind.COUNTS else np.where(np.isinf(values), np.nan, values)
    values = values[:, np.isnan(values).mean(axis=0) < 0.5]
    values = values[:, np.nanmax(values, axis=0) > np.nanmin(values, axis=0)]
    if values.shape[1] < _FEWEST_GENES:
        raise ValueError(f"Only {values.shape[1]} genes vary, and a hidden factor needs {_FEWEST_GENES} to show in.")
    return values


def _protected(table: pd.DataFrame) -> np.ndarray:
    traits = [name for name, values in table.items() if values.dtype.kind == "f" and not _may_be_codes(values)]
    numbers = table[traits].to_numpy(float)
    groups = indicators(number_rows(table.drop(columns=traits)))
    return np.column_stack([groups, (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)])


def _may_be_codes(values: pd.Series) -> bool:
    sizes = values.value_counts()
    return len(sizes) <= _MOST_CODES and sizes.min() > 1
