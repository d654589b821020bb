import anndata
import numpy as np
import oracles
import pandas as pd
import pytest

import condo_sc as cs

GROUPS = "group", "case", "control"
DESIGN = {"batch_key": "batch", "covariate_keys": "age"}


def compare(adata, *groups, **options):
    return cs.tl.differential_expression(adata, *(groups or GROUPS), **options)


@pytest.mark.parametrize("case", ["complete", "missing"])
def test_arrays_agree_with_limma(case):
    adata, expected = cs.datasets.bladderbatch(), oracles.table("bladderbatch", f"{case}.")
    if case == "missing":
        adata.X[np.add.outer(3 * np.arange(adata.n_obs), np.arange(adata.n_vars)) % 7 == 0] = np.nan
    result = compare(adata, "cancer", "Cancer", "Normal", batch_key="batch")
    np.testing.assert_allclose(result.loc[expected.index, expected.columns], expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["voom", "trend"])
def test_counts_agree_with_limma(method):
    adata, expected = oracles.counts(), oracles.table("counts_results", f"{method}.")
    result = compare(adata if method == "voom" else cs.pp.log_cpm(adata, copy=True), **DESIGN).loc[expected.index]
    np.testing.assert_allclose(result[expected.columns], expected, rtol=1e-5)


def study(n=12, n_genes=200):
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"group": np.resize(GROUPS[1:], n), "batch": np.repeat([1, 2], n // 2)}).rename(index=str)
    x = rng.normal(8, rng.uniform(0.1, 0.4, n_genes), (n, n_genes)) + obs[["batch"]].to_numpy()
    x[::2, :10] += 3
    return anndata.AnnData(x, obs=obs)


def test_genes_with_few_values():
    adata = study()
    adata.X[0, 0] = adata.X[::2, 1] = adata.X[:, 2] = adata.X[2:, 3] = np.nan
    adata.X[[0, 2, 4, 7, 9, 11], 4] = np.nan  # Each batch is left with one group.
    adata.X[:, 5] = 7.3
    with pytest.warns(UserWarning, match="wholly lacks '1'"):
        result = compare(adata, batch_key="batch")[:6]
    assert list(result["absent_from"]) == ["", "case", "", "", "", ""]
    assert list(result["n_group"]) == [5, 0, 0, 1, 3, 6]
    assert list(result["fdr"].isna()) == [False, True, True, False, True, False]
    assert result["p"].iloc[0] < 1e-6
    assert (result["logfoldchange"].iloc[5], result["p"].iloc[5]) == (0, 1)


def test_two_against_two_finds_strong_effects():
    called = compare(study(4))["fdr"] < 0.05
    assert not called[10:].any()
    assert compare(study(4), batch_key="batch")["fdr"][:10].max() < 0.05


def test_one_gene_gets_the_plain_t_test():
    from scipy.stats import ttest_ind

    adata = study()[:, [20]]
    assert compare(adata)["p"].iloc[0] == pytest.approx(ttest_ind(adata.X[::2, 0], adata.X[1::2, 0]).pvalue)


def test_fold_changes_are_in_log2():
    adata = study()
    expected = compare(adata)["logfoldchange"]
    adata.X = adata.X * np.log(2)
    np.testing.assert_allclose(compare(adata, log_base=np.e)["logfoldchange"], expected)
    adata.uns["log1p"] = {"base": None}
    np.testing.assert_allclose(compare(adata)["logfoldchange"], expected)


def test_technical_replicates_add_no_evidence():
    adata = study()
    twice = anndata.concat([adata, adata], index_unique="-")
    twice.obs["sample"] = [*adata.obs_names] * 2
    pd.testing.assert_frame_equal(compare(twice, sample_key="sample"), compare(adata))


def test_counts_without_reads():
    adata = oracles.counts()
    adata.X[:, 0] = adata.X[1] = 0
    with pytest.warns(UserWarning, match="'s1' have no reads"):
        result = compare(adata)
    assert list(result["p"].isna()[:2]) == [True, False]
    assert set(result["n_group"]) == {4}


def test_rows_that_lack_a_covariate_are_left_out():
    adata = study()
    adata.obs["age"] = [np.nan, *range(11)]
    with pytest.warns(UserWarning, match="1 of 12 rows lack 'age'"):
        pd.testing.assert_frame_equal(compare(adata, **DESIGN), compare(adata[1:], **DESIGN))


@pytest.mark.parametrize(
    ("rows", "groups", "options", "message"),
    [
        ([0, 2, 7, 9], GROUPS, {"batch_key": "batch"}, "'batch' is '1' in the group and '2' in the reference"),
        ([0, 1], GROUPS, {}, "needs replicates"),
        (slice(None), ("group", "ill", "control"), {}, "group='ill' is not in 'group', which has 'case'"),
        (slice(None), ("batch", 1, 1.0), {}, "both '1'"),
        (slice(None), GROUPS, {"by": "group"}, "holds the groups"),
        (slice(None), GROUPS, {"log_base": 1}, "above 1"),
    ],
)
def test_refusals(rows, groups, options, message):
    with pytest.raises(ValueError, match=message):
        compare(study()[rows], *groups, **options)


def test_infinities_are_refused():
    adata = study()
    adata.X[0, 0] = -np.inf
    with pytest.raises(ValueError, match="infinite"):
        compare(adata)
