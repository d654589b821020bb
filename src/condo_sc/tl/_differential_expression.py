"""Which genes differ between groups, or follow a trait, with the batch in the model."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._design.labels import Labels, as_label, as_list
from .._utils.messages import inform, listing, option, warn
from .._values.values import Kind
from ._comparison import Comparison
from ._dependence import check_independent, check_modelled
from ._hypothesis import Hypothesis, TwoGroups
from ._rows import complete_rows, number_rows, read_variables, without_small_pools
from ._values import is_log1p, logs, read_values, sums

_MOST_DESCRIBED = 200


def differential_expression(
    adata: AnnData,
    key: str | None = None,
    group: Any = None,
    reference: Any = None,
    *,
    design: str | None = None,
    term: str | None = None,
    contrast: Mapping[str, float] | Sequence[Mapping[str, float]] | None = None,
    batch_key: str | None = None,
    sample_key: str | None = None,
    by: str | None = None,
    layer: str | None = None,
    use: Any = None,
    covariate_keys: str | Sequence[str] = (),
    log_base: float | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Test each gene in a linear model: two groups against each other, or any term or contrast of a design.

    Variances come from all the samples and are moderated across genes, so two samples against two can be tested. Each
    gene is fitted to the values that it has, and needs no imputation. Raw counts are filtered, normalised and weighted
    by their precision. `adata` is not changed.

    Parameters
    ----------
    adata
        Raw counts, whole or estimated, or log values: dense, sparse, backed or dask. They need no batch correction,
        and corrected ones are refused unless what was corrected is in the model.
    key, group, reference
        An ``obs`` column and two of its values, in the model ``~ covariates + batch + key``. A positive fold change is
        higher in `group`.
    design
        Instead of those: a formula over ``obs``, such as ``"~ batch + genotype * drug"``. Numbers are continuous
        unless written as ``C(plate)``, and a factor's first category is its baseline.
    term
        The term of `design` to test, such as ``"genotype:drug"``, or one of its columns.
    contrast
        Instead of `term`: weights of the design's columns, such as ``{"stage[c]": 1, "stage[b]": -1}``. A list of
        them is tested together.
    batch_key, covariate_keys
        With `key`: the ``obs`` column of the batches, within which the groups are compared, and further ones to adjust
        for. Those may be categories such as sex, or numbers such as age, which enter linearly.
    sample_key
        The ``obs`` column of the replicates, such as donors. Each one's cells are pooled first, and single cells get
        a warning without it. Samples that have cells in several of the tested groups are paired.
    by
        An ``obs`` column, such as the cell type, in each of whose levels the test is repeated.
    layer, use
        What to test instead of ``X``: a layer's name, or ``use="raw"``.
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

        ``logfoldchange``, ``se``, ``t``
            Of one column or contrast: its effect in log2, the moderated standard error and the t-statistic.
        ``F``
            Of several: the moderated F-statistic, after a column with each one's effect in log2.
        ``mean``, ``sd``
            The mean log2 value, of counts per million for counts and pooled cells, and the residuals' deviation.
        ``p``, ``fdr``
            The p-value, and Benjamini and Hochberg's adjustment of it within each level of `by`.
        ``n_group``, ``n_reference``; or with `design`, ``n``
            The replicates that had a value.
        ``absent_from``
            If some values are missing: the groups that wholly lack a gene that another group has in most samples.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.bladderbatch()
    >>> result = cs.tl.differential_expression(adata, "cancer", "Cancer", "Normal", batch_key="batch")
    >>> best = result.sort_values("p").head()
    >>> any_difference = cs.tl.differential_expression(adata, design="~ batch + cancer", term="cancer")
    """
    source = Input.read(adata, resolve_input(layer, None, use), n_jobs, needs_genes=True)
    if not (log_base is None or (isinstance(log_base, Real) and 1 < log_base < np.inf)):
        raise ValueError(f"{option('log_base', log_base)} must be a number above 1, such as 2 or 10.")
    covariates = as_list(() if covariate_keys is None else covariate_keys)
    question = ask((key, group, reference, batch_key, covariates), (design, term, contrast))
    sides = (as_label(group), as_label(reference)) if design is None else None
    hypothesis, table, cells = _lay_out(adata, question, sample_key, by)

    batches = "" if batch_key is None else table[batch_key].to_numpy()[cells["pattern"]]
    tested = Labels.from_column(pd.Series(batches, cells.index).reindex(range(adata.n_obs)))
    values, unit = read_values(source, tested, log_base)
    pooled, counts = sample_key is not None, values.kind is Kind.COUNTS
    as_counts = (counts or is_log1p(values)) if pooled else counts and not values.cells
    cells = without_small_pools(cells) if pooled else cells
    check_modelled(source, hypothesis, table, cells, pooled)
    check_independent(source, values, hypothesis.tested_variables, pooled)

    # Log values with the same design need only their mean and their sum of squares, however many they are.
    within = cells["sample"] if pooled else cells.index if as_counts else cells["pattern"]
    cells["row"] = cells.groupby(["level", "group", within], observed=True).ngroup()
    rows = cells["row"].reindex(range(adata.n_obs), fill_value=-1).to_numpy()
    summaries = (sums if as_counts else logs)(source.matrix, values, unit, rows)
    if isinstance(summaries, np.ndarray) and (empty := ~summaries.any(axis=1)[cells["row"]]).any():
        names = cells["sample"][empty].unique() if pooled else adata.obs_names[cells.index[empty]]
        warn(f"The samples {listing(names)} have no reads, and are left out.")
        cells = cells[~empty]
    # The variance of logged bulk counts falls as their mean rises.
    trend = values.normalisation.get("method") == "log_cpm"
    result = _each_level(
        Comparison(hypothesis, table, sides, summaries, pooled, values.cells, trend), cells, source.genes, by
    )

    read_as = "raw counts" if counts else f"logarithms to base {values.base:.3g}"
    result.attrs = dict(zip(("group", "reference"), sides or (), strict=False)) | {
        "by": by,
        "values": read_as,
        "sample_key": sample_key,
        "weighted": bool(as_counts),
        "design": hypothesis.formula,
        "tested": list(hypothesis.contrasts.index),
        "samples": _describe(table, cells.drop_duplicates(["sample", "pattern"]) if pooled else cells),
    }
    inform(f"Tested {result['p'].count():,} genes, read as {read_as}.")
    return result


def ask(two_groups: tuple[Any, ...], formula: tuple[Any, ...]) -> Any:
    """The question of whichever set of arguments was given."""
    key, group, reference, batch_key, covariates = two_groups
    if formula[0] is not None:
        if covariates or any(value is not None for value in two_groups[:4]):
            raise ValueError(
                f"{option('design')} is the whole model, so write the groups, the batch and the covariates into it, as "
                f"in '~ batch + age + group', and name what to test in {option('term')}."
            )
        from ._formula import Formula

        return Formula(*formula)
    if any(value is None for value in (key, group, reference)) or any(value is not None for value in formula):
        raise ValueError(
            f"Give {option('key')}, {option('group')} and {option('reference')} to compare two groups, or else "
            f"{option('design')} with {option('term')} or {option('contrast')}."
        )
    if key in (batch_key, *covariates):
        raise ValueError(f"{key!r} holds the groups, so it cannot also be the batch or a covariate.")
    return TwoGroups(*two_groups)


def _lay_out(
    adata: AnnData, question: Any, sample_key: str | None, by: str | None
) -> tuple[Hypothesis, pd.DataFrame, pd.DataFrame]:
    """The hypothesis; the distinct rows of its variables; and each cell's `pattern` among those, and its groups."""
    table = read_variables(adata, question.variables, question.categorical)
    question.check(table)
    named = {name: argument for name, argument in ((by, "by"), (sample_key, "sample_key")) if name is not None}
    groups = read_variables(adata, named, dict.fromkeys(named, ()))
    everything = pd.concat([table, groups.drop(columns=table.columns, errors="ignore")], axis=1)
    two_groups = isinstance(question, TwoGroups)
    table = table.loc[complete_rows(everything, [question.key] if two_groups else [])]
    if not two_groups:
        table = table.apply(lambda one: one if one.dtype.kind == "f" else one.cat.remove_unused_categories())
    cells = pd.DataFrame({"pattern": number_rows(table)}, table.index)
    table = table.iloc[np.unique(cells["pattern"], return_index=True)[1]].reset_index(drop=True)
    hypothesis = question.build(table)
    if twice := [name for name in hypothesis.tested_variables if name in named]:
        raise ValueError(f"{twice[0]!r} holds the groups, so it cannot also be {option(named[twice[0]])}.")
    parts = [table[name].astype(str) for name in hypothesis.tested_variables if table[name].dtype.kind != "f"]
    names = (
        parts[0].str.cat(parts[1:], sep=", ") if len(parts) > 1 else parts[0] if parts else pd.Series("", table.index)
    )
    cells["group"] = pd.Categorical(names)[cells["pattern"].to_numpy()]
    sides = [as_label(question.group), as_label(question.reference)] if two_groups else names
    cells["compared"] = cells["group"].isin(sides)
    cells["level"], cells["sample"] = ("" if name is None else groups[name] for name in (by, sample_key))
    return hypothesis, table, cells


def _each_level(comparison: Comparison, cells: pd.DataFrame, genes: pd.Index, by: str | None) -> pd.DataFrame:
    results, failures = [], {}
    for level, own in cells.groupby("level", observed=True):
        try:
            table = pd.DataFrame(comparison.run(own), genes)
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
    if "absent_from" in result:
        result["absent_from"] = result["absent_from"].fillna("")
        if len(absent := result.index[(result["absent_from"] != "") & result["p"].isna()].unique()):
            warn(
                f"One group wholly lacks {listing(absent, 6)}, which another has in most samples. That may be the "
                "largest difference of all, but it has no fold change or p-value. See the column 'absent_from'."
            )
    return result


def _describe(table: pd.DataFrame, replicates: pd.DataFrame) -> list[dict[str, Any]]:
    """The number of replicates with each combination of the design's few-valued factors, as plain values."""
    factors = [name for name, values in table.items() if values.dtype.kind != "f"]
    rows = table.iloc[replicates["pattern"]]
    while factors and rows.groupby(factors, observed=True).ngroups > _MOST_DESCRIBED:
        factors.remove(max(factors, key=lambda name: rows[name].nunique()))
    if not factors:
        return [{"levels": {}, "n": len(rows)}]
    sizes = rows[factors].astype(str).value_counts(sort=False)
    return [{"levels": dict(zip(map(str, factors), labels, strict=True)), "n": int(n)} for labels, n in sizes.items()]
