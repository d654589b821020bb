"""Which genes differ between two groups, with the batch in the model."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import column, read_labels
from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._design.labels import Labels, as_label, as_list
from .._utils.messages import inform, listing, option, warn
from .._values.values import Kind
from ._dependence import check_independent, check_modelled
from ._model import build_model, is_paired
from ._moderated import Rows, count_test, moderated_test
from ._values import is_log1p, logs, read_values, sums

# A pool is too noisy to use with fewer cells than this, unless the others are hardly larger.
_FEWEST_CELLS, _SHARE_OF_USUAL = 10, 0.25


def differential_expression(
    adata: AnnData,
    key: str,
    group: Any,
    reference: Any,
    *,
    batch_key: str | None = None,
    sample_key: str | None = None,
    by: str | None = None,
    layer: str | None = None,
    use: Any = None,
    covariate_keys: str | Sequence[str] = (),
    log_base: float | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Test each gene for a difference between two groups, in the linear model ``~ batch + covariates + group``.

    Variances are moderated across genes, so two samples against two can be tested. Each gene is fitted to the values
    that it has, and needs no imputation. Raw counts are filtered, normalised and weighted by their precision. Only
    the samples of the two groups are used, and `adata` is not changed.

    Parameters
    ----------
    adata
        Raw counts, whole or estimated, or log values: dense, sparse, backed or dask. They need no batch correction,
        and corrected ones are refused unless what was corrected is in the model.
    key
        The ``obs`` column of the groups.
    group, reference
        Two of its values. A positive fold change is higher in `group`.
    batch_key
        The ``obs`` column of the batches. Groups are compared within each.
    sample_key
        The ``obs`` column of the replicates, such as donors. Each one's cells are pooled first, and single cells get
        a warning without it. Samples that have cells in both groups are paired.
    by
        An ``obs`` column, such as the cell type, in each of whose levels the test is repeated.
    layer, use
        What to test instead of ``X``: a layer's name, or ``use="raw"``.
    covariate_keys
        Further ``obs`` columns to adjust for: categories such as sex, or numbers such as age, which enter linearly.
    log_base
        The base of the values' logarithm. By default the one that they show, or that ``uns["log1p"]`` gives for ``X``.
        Failing those it is 2 for an ``X`` without a floor of zeros, as of arrays and intensities, and must be given for
        anything else.
    n_jobs
        Number of threads that read the matrix; by default one for each core.

    Returns
    -------
    DataFrame
        A row for each gene, in the order of ``var_names``. With `by` the genes repeat for each level, which a first
        column of that name gives. A gene with too few reads or values to be tested has NaN.

        ``logfoldchange``, ``se``
            `group` less `reference` in log2, and its moderated standard error.
        ``mean``
            The mean log2 value; of counts per million, for counts and pooled cells.
        ``t``, ``p``
            The moderated t-statistic and its two-sided p-value.
        ``fdr``
            Benjamini and Hochberg's adjusted p-value, within each level of `by`.
        ``n_group``, ``n_reference``
            The replicates that had a value.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.bladderbatch()
    >>> result = cs.tl.differential_expression(adata, "cancer", "Cancer", "Normal", batch_key="batch")
    >>> best = result.sort_values("p").head()
    """
    source = Input.read(adata, resolve_input(layer, None, use), n_jobs, needs_genes=True)
    if not (log_base is None or (isinstance(log_base, Real) and 1 < log_base < np.inf)):
        raise ValueError(f"{option('log_base', log_base)} must be a number above 1, such as 2 or 10.")
    genes = source.genes
    cells, terms = _read_design(
        adata, key, (group, reference), batch_key, sample_key, by, as_list(covariate_keys or ())
    )
    batch = pd.Series("" if batch_key is None else terms[batch_key], cells.index).reindex(range(adata.n_obs))
    kind, unit = read_values(source, Labels.from_column(batch), log_base)
    pooled, counts = sample_key is not None, kind.kind is Kind.COUNTS
    as_counts = (counts or is_log1p(kind)) if pooled else counts and not kind.cells
    if pooled:
        cells = _without_small_pools(cells)
    pools = cells.drop_duplicates().groupby("level", observed=True)["sample"]
    blocks = [cells["sample"]] if pooled and all(is_paired(own.to_numpy()) for _, own in pools) else []
    check_modelled(source, terms.loc[cells.index], blocks, cells["level"])
    check_independent(source, kind, key, pooled)
    # Log values with the same design need only their mean and their sum of squares, however many they are.
    within = [cells["sample"]] if pooled else [cells.index] if as_counts else [terms[name] for name in terms]
    cells["row"] = cells.groupby(["level", "group", *within], observed=True).ngroup()
    rows = cells["row"].reindex(range(adata.n_obs), fill_value=-1).to_numpy()
    values = (sums if as_counts else logs)(source.matrix, kind, unit, rows)
    if isinstance(values, np.ndarray) and (empty := ~values.any(axis=1)[cells["row"]]).any():
        names = cells["sample"][empty].unique() if pooled else adata.obs_names[cells.index[empty]]
        warn(f"The samples {listing(names)} have no reads, and are left out.")
        cells = cells[~empty]

    # The variance of logged bulk counts falls as their mean rises.
    results, failures, trend = [], {}, kind.normalisation.get("method") == "log_cpm"
    for level, own in cells.groupby("level", observed=True):
        try:
            table = pd.DataFrame(_compare(values, own, terms.loc[own.index], pooled, trend), genes)
        except ValueError as error:
            if by is None:
                raise
            failures[level] = str(error)
            continue
        results.append(table if by is None else pd.concat([pd.Series(level, genes, name=by), table], axis=1))
    if failures or not results:
        causes = {cause: listing(k for k, v in failures.items() if v == cause) for cause in failures.values()}
        text = " ".join(f"{levels} could not be tested. {cause}" for cause, levels in causes.items())
        if not results:
            raise ValueError(text or "No sample has any reads.")
        warn(text)
    result = pd.concat(results).rename_axis("gene")
    read_as = "raw counts" if counts else f"logarithms to base {kind.base:.3g}"
    result.attrs = {"group": as_label(group), "reference": as_label(reference), "by": by, "values": read_as}
    inform(f"Tested {result['p'].count():,} genes, read as {read_as}.")
    return result


def _read_design(
    adata: AnnData,
    key: str,
    sides: tuple[Any, Any],
    batch_key: str | None,
    sample_key: str | None,
    by: str | None,
    covariates: list[str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The level, group and sample of the cells to test, and their terms, in which only numbers are floats."""

    def labels(name: str, argument: str, named: Sequence[Any] = ()) -> pd.Series:
        return pd.Series(read_labels(adata, name, argument, named).as_categorical())

    if key in (batch_key, sample_key, by, *covariates):
        raise ValueError(
            f"{key!r} holds the groups, so it cannot also be the batch, the sample, {option('by')} or a covariate."
        )
    groups, (group, reference) = labels(key, "key", sides), map(as_label, sides)
    for argument, label in (("group", group), ("reference", reference)):
        if label not in groups.cat.categories:
            raise ValueError(
                f"{option(argument, label)} is not in {key!r}, which has {listing(groups.cat.categories, 30)}."
            )
    if group == reference:
        raise ValueError(f"{option('group')} and {option('reference')} are both {group!r}. Name two groups.")

    terms = pd.DataFrame(index=groups.index)
    for name in covariates:
        values = column(adata, "obs", name, "covariate_keys")
        numbers = values.to_numpy(float, na_value=np.nan) if values.dtype.kind in "iuf" else None
        terms[name] = (
            labels(name, "covariate_keys") if numbers is None else np.where(np.isinf(numbers), np.nan, numbers)
        )
    if batch_key is not None:
        terms[batch_key] = labels(batch_key, "batch_key")
    cells = pd.DataFrame({"group": groups == group})
    cells["level"] = "" if by is None else labels(by, "by")
    cells["sample"] = "" if sample_key is None else labels(sample_key, "sample_key")

    chosen = groups.isin([group, reference])
    lacking = pd.concat([terms, cells[["level", "sample"]].set_axis([by, sample_key], axis=1)], axis=1)[chosen].isna()
    complete = lacking.index[~lacking.any(axis=1)]
    if len(complete) < len(lacking):
        text = (
            f"{len(lacking) - len(complete):,} of {len(lacking):,} rows lack {listing(lacking.columns[lacking.any()])}"
        )
        if not len(complete):
            raise ValueError(f"{text}. Fill that in, or leave it out of the test.")
        warn(f"{text}, and are left out of the test.")
    return cells.loc[complete], terms.loc[complete]


def _without_small_pools(cells: pd.DataFrame) -> pd.DataFrame:
    sizes = cells.groupby(["level", "group", "sample"], observed=True).size()
    usual = sizes.groupby("level", observed=True).transform("median")
    small = sizes.index[sizes < np.minimum(_FEWEST_CELLS, _SHARE_OF_USUAL * usual)]
    if len(small):
        names = dict.fromkeys(f"{sample} in {level}" if level else sample for level, _, sample in small)
        warn(f"{len(small):,} of {len(sizes):,} pools have too few cells, and are left out: {listing(names, 5)}.")
    return cells[~pd.MultiIndex.from_frame(cells[["level", "group", "sample"]]).isin(small)].copy()


def _compare(
    values: np.ndarray | Rows, cells: pd.DataFrame, terms: pd.DataFrame, pooled: bool, trend: bool
) -> dict[str, np.ndarray]:
    if cells["group"].nunique() < 2:
        raise ValueError("One of the two groups has no samples.")
    rows, place = np.unique(cells["row"], return_inverse=True)
    samples = cells["sample"].cat.codes.to_numpy() if pooled else None
    model = build_model(place, cells["group"].to_numpy(), terms, samples, len(rows if pooled else cells))
    if isinstance(values, np.ndarray):
        return count_test(values[rows], model)
    mean, n = values.mean[rows], values.n[rows]
    own = Rows(mean, np.minimum(n, 1)) if pooled else Rows(mean, n, np.asarray(values.squares)[rows])
    return moderated_test(own, model, trend)
