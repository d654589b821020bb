import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import condo_sc as cs

CHANGED = 10


def cells(paired=False, n_donors=8, n_cells=60, seed=0):
    """Counts of donors who differ, in which the first genes are four times as high in the cases."""
    rng = np.random.default_rng(seed)
    donor = np.repeat(np.arange(n_donors), n_cells)
    case = rng.random(len(donor)) < 0.5 if paired else donor % 2 == 0
    rate = rng.lognormal(-1, 0.5, 150) * rng.lognormal(0, 0.8 if paired else 0.15, (n_donors, 150))[donor]
    rate[case, :CHANGED] *= 4
    obs = {"donor": donor, "group": np.where(case, "case", "control"), "type": rng.choice(["B", "T"], len(donor))}
    return anndata.AnnData(sparse.csr_matrix(rng.poisson(rate)), obs=pd.DataFrame(obs).rename(index=str))


def logged(adata):
    x = adata.X.toarray()
    return anndata.AnnData(sparse.csr_matrix(np.log1p(x / x.sum(axis=1, keepdims=True) * 1000)), obs=adata.obs)


def compare(adata, **options):
    return cs.tl.differential_expression(adata, "group", "case", "control", **{"sample_key": "donor"} | options)


def test_pooling_is_summing():
    adata = cells()
    pools = anndata.AnnData(adata.to_df().groupby(adata.obs["donor"].astype(str)).sum())
    pools.obs["group"] = ["case", "control"] * 4
    pd.testing.assert_frame_equal(compare(adata), compare(pools, sample_key=None))


@pytest.mark.parametrize("form", [lambda adata: adata, logged], ids=["counts", "logs"])
@pytest.mark.parametrize(("paired", "n_donors"), [(False, 4), (True, 8)])
def test_a_known_fold_change_is_found(form, paired, n_donors):
    result = compare(form(cells(paired, n_donors, 150)))
    assert (result["fdr"][:CHANGED] < 0.05).all()
    assert (result["fdr"][CHANGED:] < 0.05).sum() <= 2
    assert result["logfoldchange"][:CHANGED].mean() == pytest.approx(2, abs=0.15)
    assert set(result["n_group"]) == {n_donors if paired else n_donors // 2}


@pytest.mark.parametrize("form", [lambda adata: adata, logged], ids=["counts", "logs"])
@pytest.mark.parametrize("sample_key", ["donor", None])
@pytest.mark.filterwarnings("ignore:These look like single cells")
def test_every_container_gives_the_same(form, sample_key, tmp_path):
    adata = form(cells())
    adata.obs.loc[adata.obs_names[::5], "group"] = "other"
    expected, x = compare(adata, sample_key=sample_key), adata.X
    for values in (x.toarray(), da.from_array(x.toarray(), (100, -1)), x.tocsc(), x):
        other = anndata.AnnData(values, obs=adata.obs.copy())
        pd.testing.assert_frame_equal(compare(other, sample_key=sample_key), expected)
        if sparse.issparse(values):
            other.write_h5ad(tmp_path / "cells.h5ad")
            backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
            pd.testing.assert_frame_equal(compare(backed, sample_key=sample_key), expected)
            backed.file.close()


@pytest.mark.parametrize("base", [2, 10])
def test_the_base_of_cells_is_found(base):
    adata = logged(cells())
    expected = compare(adata)
    adata.X = adata.X / np.log(base)
    np.testing.assert_allclose(compare(adata)["logfoldchange"], expected["logfoldchange"], atol=0.01)


def test_unpooled_cells_get_a_warning_and_the_t_test():
    adata = logged(cells())
    with pytest.warns(UserWarning, match="single cells.*sample_key"):
        result = compare(adata, sample_key=None)
    x, case = adata.X.toarray(), adata.obs["group"] == "case"
    np.testing.assert_allclose(result["t"], stats.ttest_ind(x[case], x[~case]).statistic, rtol=0.1)
    np.testing.assert_allclose(result["logfoldchange"] * np.log(2), x[case].mean(axis=0) - x[~case].mean(axis=0))


def test_by_repeats_the_test_and_names_what_it_cannot():
    adata = cells()
    adata.obs.loc[adata.obs_names[:20], "type"] = "rare"
    with pytest.warns(UserWarning, match="'rare' could not be tested. One of the two groups"):
        result = compare(adata, by="type")
    assert list(result["type"].unique()) == ["B", "T"]
    alone = compare(adata[adata.obs["type"] == "T"])
    pd.testing.assert_frame_equal(result[result["type"] == "T"].drop(columns="type"), alone)


def test_a_pool_of_a_few_cells_is_left_out():
    adata = cells()
    with pytest.warns(UserWarning, match="1 of 8 pools .* '0'"):
        pd.testing.assert_frame_equal(compare(adata[57:]), compare(adata[60:]))


def test_a_donor_in_two_batches_is_one_replicate():
    adata = cells(n_cells=200)
    second = np.arange(adata.n_obs) % 200 < np.array([180, 20, 150, 100, 60, 40, 190, 120])[adata.obs["donor"]]
    adata.obs["batch"], x = second, adata.X.toarray()
    x[second, -20:] *= 2
    adata.X = x
    result = compare(adata, batch_key="batch")
    assert set(result["n_group"]) == {4}
    assert abs(result["logfoldchange"][-20:].mean()) < 0.15 < compare(adata)["logfoldchange"][-20:].mean()


def test_donors_split_at_random_give_no_genes(data_folder):
    adata, rng = anndata.read_h5ad(data_folder / "onek1k.h5ad"), np.random.default_rng(0)
    calls = []
    for _ in range(10):
        cases = rng.permutation(list(adata.obs["donor"].unique()))[:20]
        adata.obs["group"] = np.where(adata.obs["donor"].isin(cases), "case", "control")
        calls.append((compare(adata)["fdr"] < 0.05).sum())
    assert np.mean(calls) <= 1
