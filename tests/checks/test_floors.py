"""Undetected values at a constant other than zero. The truth is the correction of the same data with zeros."""

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from studies import dense

import condo_sc as cs

DESIGN = "batch", "cell_type", None, "v1"


@pytest.fixture(scope="module")
def cells():
    adata = cs.datasets.simulate(600, 60, n_batches=3, density=0.25)
    return ad.AnnData(dense(adata.X).astype(float), adata.obs, adata.var)


def moved(cells, floor, dtype=float):
    return ad.AnnData((cells.X + floor).astype(dtype), cells.obs, cells.var)


def floors(cells):
    rng, batch = np.random.default_rng(0), cells.obs["batch"].cat.codes.to_numpy()
    return {
        "pseudocount": np.full((3, 60), -1.0)[batch],
        "array": np.full((3, 60), 2.3)[batch],
        "centred": np.tile(-cells.X.mean(axis=0), (600, 1)),
        "by batch": np.array([[0.0], [-1.0], [2.0]])[batch] + np.zeros(60),
        "by batch and gene": rng.normal(size=(3, 60))[batch],
    }


@pytest.mark.parametrize("kind", ["pseudocount", "array", "centred", "by batch", "by batch and gene"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_floor_is_corrected_as_zero_would_be(cells, kind, dtype):
    floor = floors(cells)[kind]
    result = cs.pp.correct(moved(cells, floor, dtype), *DESIGN, out=True)
    expected = cs.pp.correct(cells, *DESIGN, out=True) + floor[0]
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, atol=2e-2 if kind == "by batch and gene" else 1e-3)
    np.testing.assert_array_equal(
        result[cells.X == 0], np.broadcast_to(floor[0], floor.shape).astype(dtype)[cells.X == 0]
    )


def test_the_record_is_still_a_scale_and_a_shift(cells, tmp_path):
    adata = moved(cells, floors(cells)["centred"])
    before = adata.X.copy()
    cs.pp.correct(adata, *DESIGN)
    own = (cells.obs["batch"] == "v2").to_numpy()
    line = np.maximum(adata.varm["condo_scale"][:, 0] * before[own] + adata.varm["condo_shift"][:, 0], before.min(0))
    np.testing.assert_allclose(adata.X[own][cells.X[own] > 0], line[cells.X[own] > 0], atol=1e-9)
    assert "condo_floor" in adata.varm

    adata.write_h5ad(tmp_path / "a.h5ad")
    cs.Correction.from_anndata(ad.read_h5ad(tmp_path / "a.h5ad")).save(tmp_path / "c.npz")
    order = np.arange(60)[::-1]
    again = ad.AnnData(before, cells.obs, cells.var)[:, order].copy()
    result = cs.pp.apply(again, cs.Correction.load(tmp_path / "c.npz"), out=True)
    np.testing.assert_allclose(result, adata.X[:, order], atol=1e-9)


def test_every_container_finds_the_same_floor(cells, tmp_path):
    adata = moved(cells, -1.0)
    expected = cs.pp.correct(adata, *DESIGN, out=True)
    adata.write_h5ad(tmp_path / "a.h5ad")
    others = [ad.AnnData(x, cells.obs, cells.var) for x in (sp.csc_matrix(adata.X), da.from_array(adata.X, (70, 25)))]
    for other in (*others, ad.read_h5ad(tmp_path / "a.h5ad", backed="r")):
        np.testing.assert_allclose(cs.pp.apply(adata, cs.pp.fit(other, *DESIGN), out=True), expected, atol=1e-9)
    np.testing.assert_allclose(cs.pp.correct(others[1], *DESIGN, out=True).compute(), expected, atol=1e-9)


def test_genes_and_values_that_are_left_alone_keep_every_bit(cells):
    adata = moved(cells, floors(cells)["centred"])
    adata.X[::7, 3] = np.nan
    result = cs.pp.correct(adata, *DESIGN, genes=list(adata.var_names[:40]), out=True)
    np.testing.assert_array_equal(result[:, 40:], adata.X[:, 40:])
    np.testing.assert_array_equal(result[:200], adata.X[:200])
    np.testing.assert_array_equal(np.isnan(result), np.isnan(adata.X))
    assert np.nanmax(np.abs(result - adata.X)) > 0.1


def test_a_local_map_keeps_the_floor_too(cells, tmp_path):
    cs.pp.fit(moved(cells, -1.0), *DESIGN, transform_type="local").save(tmp_path / "c.npz")
    result = cs.pp.apply(moved(cells, -1.0), cs.Correction.load(tmp_path / "c.npz"), out=True)
    np.testing.assert_allclose(result, cs.pp.correct(cells, *DESIGN, transform_type="local", out=True) - 1, atol=1e-3)


def test_the_adapter_maps_back_to_the_source_s_floor(cells):
    x, kind = cells.X + floors(cells)["by batch"], cells.obs["cell_type"].to_numpy()
    adapter = cs.ConDoAdapter().fit(x[200:400], x[:200], kind[200:400], kind[:200])
    forth = adapter.transform(x[200:400])
    np.testing.assert_allclose(adapter.inverse_transform(forth)[forth > 0], x[200:400][forth > 0], atol=1e-9)
    assert adapter.inverse_transform(forth).min() == -1


def test_noise_around_zero_is_zero(cells):
    noise = np.random.default_rng(0).normal(0, 1e-8, cells.shape)
    result = cs.pp.correct(moved(cells, noise), *DESIGN, out=True)
    np.testing.assert_allclose(result, cs.pp.correct(cells, *DESIGN, out=True), atol=1e-4)


@pytest.mark.parametrize("n_values", [1, 300])
def test_rounding_error_below_zero_leaves_sparse_data_sparse(cells, n_values):
    adata = ad.AnnData(sp.csr_matrix(cells.X), cells.obs, cells.var)
    adata.X.data[5 : 5 + 20 * n_values : 20] = -1e-7
    with pytest.warns(UserWarning, match="A few values are negative"):
        correction = cs.pp.fit(adata, *DESIGN)
    assert correction.options["keep_zeros"]
    assert correction.options["nonnegative"]
    assert cs.pp.apply(adata, correction, out=True).nnz == adata.X.nnz


@pytest.mark.parametrize("seed", range(6))
def test_rounded_values_and_repeated_samples_are_no_floor(seed):
    adata = cs.datasets.simulate(12 * (seed + 1) ** 2, 80, n_types=1, sparse=False, rng=seed)
    adata.X = adata.X.round(1)
    adata.X[1] = adata.X[0]
    cs.pp.correct(adata, *DESIGN)
    assert "condo_floor" not in adata.varm


def test_a_gene_stuck_at_an_array_s_floor_is_not_stretched():
    adata = cs.datasets.simulate(24, 40, n_types=1, sparse=False)
    adata.X[12:, 0] = 2 + 0.01 * (np.arange(12) % 2)
    assert cs.pp.fit(adata, *DESIGN).scale.iloc[0, 0] < 3
