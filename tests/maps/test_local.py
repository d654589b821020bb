"""Applying, storing and showing a local map."""

from dataclasses import replace

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from local_studies import fit_local, gaussian, local, sparse
from studies import CONTAINERS, dense, rmse

import condo_sc as cs
from condo_sc._cli import main
from condo_sc._maps.recognise import Classifier


@pytest.fixture(scope="module")
def study():
    adata = sparse()
    correction = fit_local(adata)
    return adata, correction, dense(applied(adata, correction))


def applied(adata, correction, values=None):
    """Without the labels."""
    blind = ad.AnnData(adata.X.copy() if values is None else values, adata.obs[["batch"]], adata.var)
    cs.pp.apply(blind, correction)
    return blind.X


@pytest.mark.parametrize("keep_zeros", [None, False])
def test_blends_as_the_formula_says(study, keep_zeros, monkeypatch):
    adata = study[0][(study[0].obs["batch"] == "s").to_numpy()].copy()
    mapping = (correction := fit_local(study[0], keep_zeros=keep_zeros))._map
    weights = np.random.default_rng(0).dirichlet([0.5] * 4, adata.n_obs)[:, :3]
    monkeypatch.setattr(Classifier, "weigh", lambda self, matrix, cells: weights[cells])
    values, shared = dense(adata.X).astype(float), mapping.shared
    plain = shared.scale * values + shared.shift
    blended = np.clip(
        plain + weights @ mapping.scale * values + weights @ mapping.shift, 0, np.maximum(plain, mapping.ceiling)
    )
    result = dense(applied(adata, correction))
    np.testing.assert_allclose(result[values > 0], blended[values > 0], atol=1e-5)
    rest = 1 - weights.sum(axis=1, keepdims=True)
    if keep_zeros is None:
        likeliest = np.c_[weights, rest].argmax(axis=1)
        share = np.vstack([mapping.lift_share, shared.lift_share])[likeliest][values == 0]
        assert not result[values == 0][share == 0].any()
        assert (result[values == 0] > 0).mean() == pytest.approx(share.mean(), rel=0.05)
    else:
        zeros = weights @ mapping.lift + rest * np.maximum(shared.shift, 0)
        np.testing.assert_allclose(result[values == 0], zeros[values == 0], atol=1e-5)


@pytest.mark.parametrize("container", ["dense", "csc_matrix", "csr_array"])
def test_every_container_gives_the_same(study, container):
    adata, _, expected = study
    adata = ad.AnnData(CONTAINERS[container](dense(adata.X)), adata.obs, adata.var)
    result = local(adata)
    assert type(result) is type(adata.X)
    assert result.dtype == np.float32
    np.testing.assert_allclose(dense(result), expected, atol=1e-5)
    if sp.issparse(result):
        result.check_format()
        assert result.has_canonical_format


def test_stored_zeros_and_unsorted_indices_change_nothing(study):
    adata, correction, expected = study
    genes = np.tile(np.arange(adata.n_vars)[::-1], adata.n_obs)
    values = sp.csr_matrix((dense(adata.X)[:, ::-1].ravel(), genes, np.arange(adata.n_obs + 1) * adata.n_vars))
    result = applied(adata, correction, values)
    assert result.nnz == values.nnz
    np.testing.assert_allclose(dense(result), expected, atol=1e-5)


def test_a_cell_depends_on_no_other(study):
    adata, correction, expected = study
    for cells in ([600], np.arange(500, 700, 7)):
        np.testing.assert_array_equal(dense(applied(adata[cells].copy(), correction)), expected[cells])


@pytest.mark.parametrize("chunks", [(170, -1), (400, 110)])
def test_dask(study, chunks):
    adata, _, expected = study
    result = local(ad.AnnData(da.from_array(adata.X, chunks), adata.obs, adata.var)).compute()
    assert sp.issparse(result)
    np.testing.assert_allclose(dense(result), expected, atol=1e-5)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_on_disk_and_from_the_command(study, layout, tmp_path):
    adata, _, expected = study
    given, out = tmp_path / "in.h5ad", tmp_path / "out.h5ad"
    ad.AnnData(adata.X.asformat(layout), adata.obs.copy(), adata.var).write_h5ad(given)
    backed = ad.read_h5ad(given, backed="r")
    np.testing.assert_allclose(dense(local(backed).compute()), expected, atol=1e-5)
    backed.file.close()
    flags = ["--batch-key", "batch", "--confounder-keys", "type", "--target", "t", "--transform-type", "local"]
    assert not main(["correct", str(given), str(out), *flags])
    np.testing.assert_allclose(dense(ad.read_h5ad(out).X), expected, atol=1e-5)
    np.testing.assert_allclose(
        dense(applied(adata, cs.Correction.from_anndata(ad.read_h5ad(out)))), expected, atol=1e-5
    )


def test_a_saved_correction_gives_the_same(study, tmp_path):
    adata, correction, expected = study
    correction.save(tmp_path / "local.npz")
    np.testing.assert_array_equal(dense(applied(adata, cs.Correction.load(tmp_path / "local.npz"))), expected)


def test_damaged_arrays_are_not_sound(study):
    mapping = study[1]._map
    assert mapping.is_sound(1, 300)
    for change in ({"lift": mapping.lift[:, 1:]}, {"shift": mapping.shift * np.nan}, {"source": mapping.source + 1}):
        assert not replace(mapping, **change).is_sound(1, 300)


@pytest.mark.filterwarnings("ignore:.*genes:UserWarning")
def test_reordered_and_extra_genes_change_nothing(study):
    adata, correction, expected = study
    extra = ad.AnnData(sp.csr_matrix(np.full((adata.n_obs, 1), 2.5, np.float32)), adata.obs)
    wider = ad.concat([extra, adata[:, ::-1]], axis=1, merge="same")
    result = dense(applied(wider, correction))
    np.testing.assert_allclose(result[:, :0:-1], expected, atol=1e-5)
    assert (result[:, 0] == 2.5).all()


@pytest.mark.filterwarnings("ignore:.*genes:UserWarning")
def test_the_remaining_genes_stand_in_for_missing_ones(study):
    adata, correction, expected = study
    genes = np.arange(adata.n_vars) % 3 > 0
    result, detected = dense(applied(adata[:, genes].copy(), correction)), dense(adata.X)[:, genes] > 0
    assert rmse(result[detected], expected[:, genes][detected]) < 0.06
    assert np.count_nonzero(result) == pytest.approx(np.count_nonzero(expected[:, genes]), rel=0.01)


def test_without_the_markers_cells_get_the_shared_map_and_a_warning(study):
    adata, correction, _ = study
    with pytest.warns(UserWarning) as caught:  # noqa: PT030 (the missing genes are warned of too)
        result = applied(adata[:, 45:].copy(), correction)
    assert any("tells cell states apart" in str(warning.message) for warning in caught)
    values, never = dense(adata.X)[:, 45:], cs.get.parameters(correction)["lift_share"][45:].to_numpy() == 0
    assert not dense(result)[(values == 0) & never].any()


def test_infinite_values_are_refused(study):
    adata, correction, _ = study
    values = adata.X.copy()
    values.data[-1] = np.inf
    with pytest.raises(ValueError, match="infinite"):
        applied(adata, correction, values)


def test_an_embedding_and_the_adapter():
    adata, truth = gaussian(n_genes=10)
    adata.obsm["X_pca"] = adata.X
    assert rmse(local(adata, obsm="X_pca"), truth) < 0.2
    source, kind = (adata.obs["batch"] == "s").to_numpy(), adata.obs[["type"]].to_numpy()
    adapter = cs.ConDoAdapter(transform_type="local").fit(
        adata.X[source], adata.X[~source], kind[source], kind[~source]
    )
    assert rmse(adapter.transform(adata.X[source]), truth[source]) < 0.25
