"""Intensities, against known loadings and against limma."""

import anndata as ad
import numpy as np
import oracles
import pytest
from studies import annotate

import condo_sc as cs


def study(seed=0):
    """Samples of unequal loading, which lose their weakest proteins; and their logarithms at equal loading."""
    rng = np.random.default_rng(seed)
    clean = rng.normal(20, 2, 600) + rng.normal(0, 0.2, (12, 600))
    logs = clean + np.linspace(-2, 2, 12)[:, None]
    return annotate(np.where(logs > 18, 2**logs, 0), batch=list("ab") * 6), clean


@pytest.mark.parametrize("seed", range(3))
def test_loadings_go_although_weak_proteins_are_missing(seed):
    adata, clean = study(seed)
    cs.pp.log_intensities(adata)
    np.testing.assert_array_equal(np.isnan(adata.X), adata.layers["intensities"] == 0)
    np.testing.assert_allclose(np.nanmean(adata.X - clean, axis=1), 0, atol=0.05)


def test_quantiles_agree_with_limma():
    adata, expected = oracles.counts(), oracles.table("quantiles")
    adata.X = adata.X * (np.add.outer(np.arange(adata.n_obs), np.arange(adata.n_vars)) % 7 > 0)
    cs.pp.log_intensities(adata, normalise="quantile")
    np.testing.assert_allclose(adata.to_df().T.loc[expected.index], expected, atol=1e-5)


@pytest.mark.parametrize("normalise", ["median", "quantile", None])
def test_a_new_sample_joins_the_scale_of_a_saved_fit(normalise, tmp_path):
    adata = study()[0]
    new = adata[[3], ::-1].copy()
    cs.pp.log_intensities(adata, normalise=normalise)
    adata.write_h5ad(tmp_path / "old.h5ad")
    cs.pp.fit(ad.read_h5ad(tmp_path / "old.h5ad"), "batch", []).save(tmp_path / "fit.npz")
    cs.pp.log_intensities(new, like=cs.Correction.load(tmp_path / "fit.npz"))
    np.testing.assert_allclose(new.X[0, ::-1], adata.X[3])


def test_the_recipe_holds_no_value_of_one_sample():
    adata = study()[0]
    adata.X[1:, 0], adata.X[0, 0] = 0, 1e9
    cs.pp.log_intensities(adata)
    assert adata.uns["condo_normalisation"]["reference"][0] == 0


def test_a_layer_leaves_x_alone_and_a_second_run_is_refused():
    adata = study()[0]
    before = adata.X.copy()
    cs.pp.log_intensities(adata, key_added="logs")
    np.testing.assert_array_equal(adata.X, before)
    cs.pp.log_intensities(adata)
    np.testing.assert_array_equal(adata.X, adata.layers["logs"])
    with pytest.raises(ValueError, match="logged already"):
        cs.pp.log_intensities(adata)


def test_bad_input():
    adata = study()[0]
    with pytest.raises(ValueError, match="'median', 'quantile' or None"):
        cs.pp.log_intensities(adata, normalise="mean")
    with pytest.warns(UserWarning, match="normalise=None"):
        cs.pp.log_intensities(adata[:, adata.X.all(axis=0)][:, :5].copy())
    adata.X[0, 0] = -1
    with pytest.raises(ValueError, match="negative"):
        cs.pp.log_intensities(adata)
    assert "intensities" not in adata.layers
