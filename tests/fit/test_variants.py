"""What every variant of the method must do alike."""

import re
from pathlib import Path

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from variants import batches, pair, rmse, sides

import condo_sc as cs

VARIANTS = {
    "forward": {"divergence": "forward-kl"},
    "mmd": {"divergence": "mmd"},
    "forest": {"divergence": "mmd", "model": "forest"},
    "affine": {"transform_type": "affine"},
    "affine-gp": {"transform_type": "affine", "model": "gp"},
    "affine-lasso": {"transform_type": "affine", "covariance": "graphical-lasso"},
    "affine-forward": {"transform_type": "affine", "divergence": "forward-kl"},
    "affine-mmd": {"transform_type": "affine", "divergence": "mmd"},
}


@pytest.fixture(params=VARIANTS)
def options(request):
    return VARIANTS[request.param]


@pytest.fixture
def mixing(options):
    return 0.2 if "transform_type" in options else 0.0


def corrected(adata, options, confounders="kind", **more):
    return cs.pp.correct(adata, "batch", confounders, target="t", out=True, **options, **more)


@pytest.mark.parametrize("prior", ["product", "source", "target", "sum"])
def test_recovers_the_truth_and_inverts(options, mixing, prior):
    adata = pair(mixing=mixing)
    source, *rest = sides(adata)
    adapter = cs.ConDoAdapter(**options, prior=prior).fit(source, *rest)
    assert rmse(adapter.transform(source), adata.layers["truth"][600:]) < 0.25
    np.testing.assert_allclose(adapter.inverse_transform(adapter.transform(source)), source, atol=1e-9)
    np.testing.assert_allclose(corrected(adata, options, prior=prior)[600:], adapter.transform(source), atol=0.15)


def test_a_chain_of_batches_in_any_order_and_under_any_names(options, mixing):
    shares = {"t": [1, 1, 1, 0], "u": [1, 2, 3, 3], "v": [0, 0, 0, 1], "w": [3, 1, 1, 2]}
    adata = batches(shares, mixing=mixing / 4)
    result = corrected(adata, options)
    np.testing.assert_array_equal(result[:600], adata.X[:600])
    assert rmse(result, adata.layers["truth"]) < 0.3
    adata.obs["batch"] = adata.obs["batch"].map({"t": "t", "u": "z", "v": "y", "w": "a"})
    np.testing.assert_allclose(corrected(adata, options, n_jobs=1), result, atol=1e-3)


def test_saved_and_recorded_maps_apply_to_new_cells(options, mixing, tmp_path):
    adata = pair(mixing=mixing)
    expected = corrected(adata, options)
    cs.pp.fit(adata, "batch", "kind", target="t", **options).save(tmp_path / "map.npz")
    cs.pp.correct(adata, "batch", "kind", target="t", key_added="fixed", **options)
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "cells.h5ad")
    recorded = cs.Correction.from_anndata(ad.read_h5ad(tmp_path / "cells.h5ad"))
    for correction in (cs.Correction.load(tmp_path / "map.npz"), recorded):
        result = cs.pp.apply(adata[700:705, ::-1].copy(), correction, source="s", out=True)
        np.testing.assert_allclose(result, expected[700:705, ::-1])


def test_lazy_input_gives_the_same(options, mixing):
    adata = pair(mixing=mixing)
    lazy = ad.AnnData(da.from_array(adata.X, chunks=(500, -1)), adata.obs)
    np.testing.assert_allclose(corrected(lazy, options).compute(), corrected(adata, options), atol=1e-3)


def test_genes_and_fit_on(options, mixing):
    adata = pair(mixing=mixing)
    expected = corrected(adata, options)
    noise = np.random.default_rng(0).normal(size=(1400, 4))
    wider = ad.AnnData(noise * [100, 0.01, 0.01, 0.01] + 100, ad.concat([adata, adata[::6]], index_unique="-").obs)
    wider.X[:1200, 1:], wider.X[5, 0] = adata.X, np.nan
    result = corrected(wider, options, genes=np.arange(4) > 0, fit_on=np.arange(1400) < 1200)
    np.testing.assert_array_equal(result[:, 0], wider.X[:, 0])
    np.testing.assert_allclose(result[:1200, 1:], expected, atol=0.1)


def test_constant_absent_and_repeated_features(options, mixing):
    adata = pair(mixing=mixing)
    source = (adata.obs["batch"] == "s").to_numpy()
    absent = adata.X[:, 0] * source
    odd = ad.AnnData(np.c_[adata.X, 2.5 + source, absent, 0 * absent, adata.X[:, 1]], adata.obs)
    result = corrected(odd, options)
    assert rmse(result[:, [0, 1, 2, 6]], adata.layers["truth"][:, [0, 1, 2, 1]]) < 0.25
    np.testing.assert_allclose(result[:, 3], 2.5)
    np.testing.assert_array_equal(result[:, 4:6], odd.X[:, 4:6])


def test_a_batch_of_two_cells_is_only_shifted(options, mixing):
    adata = batches({"t": [1] * 4, "s": [1] * 4, "u": [1] * 4}, mixing=mixing)[:1202].copy()
    with pytest.warns(UserWarning, match="only a shift"):
        moved = (corrected(adata, options) - adata.X)[1200:]
    np.testing.assert_allclose(moved[0], moved[1])
    assert np.abs(moved).min() > 0


def test_paired_samples_without_replicates(options, mixing):
    rng = np.random.default_rng(0)
    truth, subject = rng.normal(size=(80, 3)), np.arange(80).astype(str)
    source = (truth + rng.normal(0, 0.02, truth.shape)) @ (2 * np.eye(3) + mixing * np.tri(3)) + 1
    assert rmse(cs.ConDoAdapter(**options).fit_transform(source, truth, subject, subject), truth) < 0.06


def test_a_continuous_confounder(options):
    rng = np.random.default_rng(0)
    ages = rng.uniform(3, 8, 700), rng.uniform(0, 8, 700)
    truth, target = (np.outer(age, [2, -1]) + rng.normal(size=(700, 2)) for age in ages)
    assert rmse(cs.ConDoAdapter(**options).fit_transform(2 * truth + 5, target, *ages), truth) < 0.2


def test_sparse_input_and_the_floor(options):
    adata = pair(mixing=0)
    adata.X = np.maximum(adata.X - np.quantile(adata.X[600:], 0.1, axis=0), 0) * (np.arange(1200) % 3 > 0)[:, None]
    dense, free = (
        corrected(adata, options, keep_zeros=False),
        corrected(adata, options, keep_zeros=False, nonnegative=False),
    )
    adata.X = sp.csr_matrix(adata.X)
    np.testing.assert_allclose(corrected(adata, options, keep_zeros=False), dense, atol=1e-6)
    assert dense.min() == 0 > free.min()


@pytest.mark.parametrize("seed", range(6))
def test_small_awkward_data_give_finite_maps(options, seed, recwarn):
    rng = np.random.default_rng(seed)
    width, sizes = rng.integers(1, 12), rng.integers(3, 30, 2)
    unit = 10.0 ** rng.integers(-6, 6, width)
    source, target = (rng.standard_t(2, (n, width)) * (rng.random((n, width)) < 0.7) * unit for n in sizes)
    labels = [np.arange(n) % 3 + (rng.random(n) if seed % 2 else 0) for n in sizes]
    result = cs.ConDoAdapter(**options).fit_transform(source, target, *(z if seed % 2 else z > 0 for z in labels))
    assert (np.abs(result) < 1e3 * unit.max()).all()
    assert all(warning.category is UserWarning for warning in recwarn)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"divergence": "mmd", "model": "gp"}, "does not go with"),
        ({"model": "forest"}, "does not go with"),
        ({"divergence": "mmd", "model": "forest", "kernel": max}, "cannot use a kernel"),
        ({"model": "mixture", "kernel": max}, "cannot use a kernel"),
        ({"transform_type": "affine", "keep_zeros": True}, "cannot keep zeros"),
        ({"covariance": "graphical-lasso"}, "used only by"),
        ({"transform_type": "affine", "divergence": "mmd", "covariance": "shrinkage"}, "used only by"),
        ({"transform_type": "affine", "covariance": "shrinkage", "shrink": False}, "contradicts"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_an_error(options, message):
    with pytest.raises(ValueError, match=message):
        corrected(pair(mixing=0), options)


def test_the_examples_in_the_manual_run():
    page = (Path(__file__).parents[2] / "docs" / "variants.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names := {})
    assert np.mean(names["predicted"] == names["new"].obs["cell_type"]) > 0.9
    assert names["adapter"].matrix_.shape == (19, 10)
