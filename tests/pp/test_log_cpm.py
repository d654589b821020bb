import anndata
import numpy as np
import oracles
import pytest
from scipy.sparse import csr_matrix

import condo_sc as cs


@pytest.mark.parametrize("container", [np.array, csr_matrix])
def test_agrees_with_edger(container):
    adata, expected = oracles.counts(), oracles.table("counts_results", "log_cpm.")
    raw = adata.X.copy()
    adata.X = container(raw)
    cs.pp.log_cpm(adata)
    np.testing.assert_allclose(adata.to_df().T.loc[expected.index, expected.columns], expected, atol=1e-3)
    np.testing.assert_array_equal(adata.to_df("counts"), raw)


def test_a_few_abundant_genes_do_not_move_the_others():
    counts = np.tile(np.arange(100.0, 300), (4, 1))
    counts[0, :5] *= 100
    counts[1] *= 3
    logged = cs.pp.log_cpm(anndata.AnnData(counts), copy=True).X[:, 5:]
    np.testing.assert_allclose(logged, logged[[2] * 4], atol=1e-9)


def test_the_filter_keeps_a_gene_that_only_one_group_has():
    counts = np.full((6, 5), 1000)
    counts[:, :3] = np.array([[0] * 6, [90, 0, 0, 0, 0, 0], [30, 30, 0, 0, 0, 0]]).T
    adata = anndata.AnnData(counts)
    for options, kept in (({}, "234"), ({"min_samples": 1}, "1234"), ({"min_count": 0}, "01234")):
        assert list(cs.pp.log_cpm(adata, copy=True, **options).var_names) == list(kept)
    assert adata.shape == (6, 5)


def test_a_view_leaves_its_parent_and_a_layer_may_hold_the_counts():
    parent = oracles.counts()
    parent.layers["raw"], parent.X = parent.X, np.zeros(parent.shape)
    view = parent[:]
    cs.pp.log_cpm(view, layer="raw")
    np.testing.assert_array_equal(view.X, cs.pp.log_cpm(oracles.counts(), copy=True).X)
    assert not parent.X.any()


@pytest.fixture(scope="module")
def fitted():
    return cs.pp.log_cpm(oracles.counts(), min_count=50, copy=True)


def test_a_new_sample_gets_nearly_the_values_that_it_would_have_had(fitted, tmp_path):
    cs.pp.fit(fitted, "batch", "group", target="a").save(tmp_path / "fit.npz")
    fitted.copy().write_h5ad(tmp_path / "fitted.h5ad")
    for like in (cs.Correction.load(tmp_path / "fit.npz"), anndata.read_h5ad(tmp_path / "fitted.h5ad")):
        new = cs.pp.log_cpm(oracles.counts()[[7], ::-1], like=like, copy=True)
        np.testing.assert_allclose(new.X[0, ::-1], fitted.X[7], atol=0.03)


def test_genes_that_new_samples_lack_do_not_change_the_scale(fitted):
    with pytest.warns(UserWarning, match="earlier data's genes are missing"):
        new = cs.pp.log_cpm(oracles.counts()[:, :350], like=fitted, copy=True)
    np.testing.assert_allclose(new.X, fitted[:, new.var_names].X, atol=0.15)
    with pytest.raises(ValueError, match="same annotation"):
        cs.pp.log_cpm(oracles.counts()[:, :20], like=fitted)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (np.log1p, {}, "logged already"),
        (np.negative, {}, "logged already"),
        (lambda x: np.where(x == x[3, 0], np.nan, x), {}, "cannot be missing"),
        (lambda x: x * (np.arange(10) != 4)[:, None], {}, "'s4' have no reads"),
        (np.array, {"min_count": 1e9}, "Lower min_count"),
        (np.array, {"min_samples": 11}, "from 1 to 10"),
        (np.array, {"like": anndata.AnnData()}, "like must be"),
    ],
)
def test_refusals_change_nothing(spoil, options, message):
    adata = oracles.counts()
    adata.X = before = spoil(adata.X)
    with pytest.raises(ValueError, match=message):
        cs.pp.log_cpm(adata, **options)
    np.testing.assert_array_equal(adata.X, before)
