"""The lazy readers against NumPy, and the public functions on lazy data against the same call in memory."""

from contextlib import ExitStack

import anndata as ad
import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from dask.callbacks import Callback
from stored import LAYOUTS, as_anndata_07, assert_same, cells, contents, dense, save

import condo_sc as cs
from condo_sc._maps.affine import Affine
from condo_sc._maps.scale_shift import ScaleShift
from condo_sc._matrix import disk, lazy, lines, wrap
from condo_sc._matrix.operation import Assignment
from condo_sc._matrix.tally import merge, tally

DESIGN = ("batch", "cell_type", None, "v1")
layouts = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(disk, "_VALUES_PER_BLOCK", 900)
    monkeypatch.setattr(lines, "_VALUES_PER_GAP", 30)
    monkeypatch.setattr(disk, "_ENTRIES_PER_SLAB", 100)
    monkeypatch.setattr(lazy, "_VALUES_PER_DENSE_BLOCK", 4000)


def chunked(values, chunks):
    return da.from_array(values, chunks=chunks, asarray=False)


@pytest.fixture(params=["disk", (7, -1), (-1, 4), (60, 9), (-1, -1), ((0, 150, 0, 50), -1)], ids=str)
def reader(request, tmp_path):
    with ExitStack() as stack:

        def read(values):
            if request.param != "disk":
                return wrap(chunked(values, request.param), 2)
            with h5py.File(tmp_path / "matrix.h5", "w") as file:
                ad.io.write_elem(file, "X", values)
            file = stack.enter_context(h5py.File(tmp_path / "matrix.h5"))
            return wrap(ad.io.sparse_dataset(file["X"]) if sp.issparse(values) else file["X"], 2)

        yield read


def random_values(rng):
    return rng.normal(1, 1, (200, 23)) * (rng.random((200, 23)) < 0.4)


@layouts
def test_moments_match_numpy(reader, layout):
    rng = np.random.default_rng(1)
    values, groups = random_values(rng), rng.integers(-1, 9, 200)
    values[rng.random(values.shape) < 0.02] = np.nan
    groups[:30] = -1
    table = reader(LAYOUTS[layout](sp.csr_matrix(values))).moments(groups, 10)
    assert table.negative
    assert table.fractional
    for group in range(10):
        own = values[groups == group]
        seen = np.ma.masked_where((own == 0) | np.isnan(own), own)
        np.testing.assert_array_equal(table.nonzero[group], seen.count(axis=0))
        np.testing.assert_array_equal(table.missing[group], np.isnan(own).sum(axis=0))
        if len(own):
            np.testing.assert_allclose(table.mean[group], seen.mean(axis=0).filled(0), atol=1e-12)
            np.testing.assert_allclose(table.m2[group], (seen.anom(axis=0) ** 2).sum(axis=0).filled(0), atol=1e-12)


@layouts
def test_moments_of_some_genes_are_those_genes_moments(reader, layout):
    rng = np.random.default_rng(1)
    values, groups, columns = random_values(rng), rng.integers(-1, 9, 200), np.array([1, 2, 13, 22])
    matrix = reader(LAYOUTS[layout](sp.csr_matrix(values)))
    some, every = matrix.moments(groups, 10, columns), matrix.moments(groups, 10)
    np.testing.assert_allclose(some.arrays, every.take(columns).arrays, atol=1e-12)
    assert some.n_nonzero == np.count_nonzero(values[groups >= 0])


@layouts
def test_rows_come_in_the_order_asked(reader, layout):
    values = random_values(np.random.default_rng(2))
    matrix = reader(LAYOUTS[layout](sp.csr_matrix(values)))
    index, columns = np.array([199, 3, 77, 3, 0]), np.array([22, 1, 9])
    np.testing.assert_array_equal(matrix.rows(index), values[index])
    np.testing.assert_array_equal(matrix.rows(index, columns), values[np.ix_(index, columns)])
    assert matrix.rows(index[:0]).shape == (0, 23)


@layouts
def test_maps_match_their_formulas(reader, layout):
    rng = np.random.default_rng(3)
    values, sources = random_values(rng), rng.integers(-1, 3, 200)
    sources[:20], sources[20:40] = -1, 2
    matrix = reader(LAYOUTS[layout](sp.csr_matrix(values)))
    table, columns = rng.normal(size=(3, 23, 3)), np.array([20, 2, 11])
    mapped = np.maximum(values * table[sources, :, 0] + table[sources, :, 1], 0)
    linear, mixed = Affine(rng.normal(size=(3, 3, 3)), rng.normal(size=(3, 3)), columns, False), values.copy()
    mixed[:, columns] = np.einsum("nij,nj->ni", linear.matrix[sources], values[:, columns]) + linear.shift[sources]
    moving, keeping = (
        ScaleShift(*table.T[:2].swapaxes(1, 2), *np.zeros((3, 3, 23), np.int8), keep, True) for keep in (False, True)
    )
    cases = [(moving, mapped), (keeping, mapped * (values != 0)), (linear, mixed)]
    for operation, expected in cases:
        expected = np.where(sources[:, None] < 0, values, expected)
        result = matrix.transform(operation, Assignment(sources))
        assert result.numblocks[1] == 1
        assert type(result.blocks[0].compute()) is type(result._meta)
        np.testing.assert_allclose(dense(result), expected, atol=1e-12)
        if isinstance(matrix, disk.OnDisk):
            blocks = [dense(block) for _, block in matrix.transform_blocks(operation, Assignment(sources))]
            np.testing.assert_allclose(
                np.concatenate(blocks, axis=int(matrix.by_gene(operation))), expected, atol=1e-12
            )


def test_a_tally_of_scattered_cells_is_no_larger_than_they_are():
    block = sp.random(50, 1000, 0.02, "csr", random_state=0)
    parts = [tally(block, np.arange(50), np.arange(1000), last=False) for _ in range(2)]
    assert merge(parts, np.arange(1000), last=False).moments.mean.size == 0
    np.testing.assert_array_equal(merge(parts, np.arange(1000), last=True).moments.mean, block.toarray())


@layouts
@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
def test_read_lazy_gives_the_result_in_memory(tmp_path, layout, name):
    adata = cells(layout, age=True)
    adata.obs["label"] = adata.obs["cell_type"].where(np.arange(600) % 5 > 0)
    adata.obs["control"] = pd.array(np.where(np.arange(600) % 7 > 0, True, None), "boolean")
    adata.var["chosen"] = np.arange(40) > 4
    path = save(adata, tmp_path / name)
    before, on_disk = contents(path), ad.experimental.read_lazy(path)
    for data in (adata, on_disk):
        cs.pp.correct(data, "batch", ["label", "age"], target="v1", fit_on="control", genes="chosen")
    assert isinstance(on_disk.X, da.Array)
    assert_same(on_disk.X, adata.X)
    pd.testing.assert_frame_equal(cs.get.parameters(on_disk), cs.get.parameters(adata))
    assert contents(path) == before


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
def test_views_copies_and_embeddings_of_read_lazy(tmp_path, name):
    adata = cells()
    adata.obsm["array"] = np.random.default_rng(0).normal(size=(600, 3))
    adata.obsm["frame"] = pd.DataFrame(adata.obsm["array"], adata.obs_names, list("abc"))
    on_disk = ad.experimental.read_lazy(save(adata, tmp_path / name))
    assert_same(cs.pp.correct(on_disk, *DESIGN, copy=True).X, cs.pp.correct(adata, *DESIGN, out=True))
    view = on_disk[100:500, :30]
    cs.pp.correct(view, *DESIGN)
    assert_same(view.X, cs.pp.correct(adata[100:500, :30], *DESIGN, out=True))
    assert_same(on_disk.X, adata.X)
    for key in ("array", "frame"):
        cs.pp.correct(on_disk, *DESIGN, obsm=key)
        np.testing.assert_allclose(dense(on_disk.obsm[key]), cs.pp.correct(adata, *DESIGN, obsm="array", out=True))


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
def test_read_lazy_finds_a_saved_record_and_the_names_of_the_genes(tmp_path, name):
    adata = cells()
    cs.pp.correct(adata, *DESIGN)
    on_disk = ad.experimental.read_lazy(save(adata, tmp_path / name))
    pd.testing.assert_frame_equal(cs.get.parameters(on_disk), cs.get.parameters(adata))
    with pytest.warns(UserWarning, match="already corrected"):
        cs.pp.correct(on_disk, *DESIGN)
    numbered = ad.experimental.read_lazy(tmp_path / name, load_annotation_index=False)
    assert list(cs.pp.fit(numbered, *DESIGN).genes) == list(adata.var_names)


@layouts
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_backed_data_get_a_lazy_layer_and_their_file_stays(tmp_path, layout, mode):
    adata = cells(layout)
    path = save(adata, tmp_path / "cells.h5ad")
    before, backed = contents(path), ad.read_h5ad(path, backed=mode)
    for refused in ({}, {"copy": True}, {"copy": True, "key_added": "fixed"}):
        with pytest.raises(ValueError, match="is backed by"):
            cs.pp.correct(backed, *DESIGN, **refused)
    with pytest.raises(ValueError, match="view of backed data"):
        cs.pp.correct(backed[:400], *DESIGN, key_added="fixed")
    assert not backed.uns
    assert_same(cs.pp.correct(backed[:400], *DESIGN, out=True), cs.pp.correct(adata[:400], *DESIGN, out=True))

    cs.pp.apply(backed, cs.pp.fit(backed, *DESIGN), key_added="fixed")
    assert isinstance(backed.layers["fixed"], da.Array)
    expected = cs.pp.correct(adata, *DESIGN, out=True)
    assert_same(backed.layers["fixed"], expected)
    backed.write_h5ad(tmp_path / "new.h5ad")
    backed.file.close()
    assert_same(ad.read_h5ad(tmp_path / "new.h5ad").layers["fixed"], expected)
    assert contents(path) == before


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
def test_backed_dense_data_from_anndata_07(tmp_path):
    adata = cells("dense")
    backed = ad.read_h5ad(as_anndata_07(save(adata, tmp_path / "cells.h5ad")), backed="r")
    cs.pp.correct(backed, *DESIGN, key_added="fixed")
    assert_same(backed.layers["fixed"], cs.pp.correct(adata, *DESIGN, out=True))


def test_backed_csc_data_with_attributes_of_a_fixed_length(tmp_path):
    adata = cells("csc")
    with h5py.File(save(adata, tmp_path / "cells.h5ad"), "r+") as file:
        file["X"].attrs["encoding-type"] = np.bytes_("csc_matrix")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert_same(cs.pp.correct(backed, *DESIGN, out=True), cs.pp.correct(adata, *DESIGN, out=True))


def test_backed_data_without_x(tmp_path):
    adata = cells()
    bare = ad.AnnData(obs=adata.obs, var=adata.var, layers={"log": adata.X})
    backed = ad.read_h5ad(save(bare, tmp_path / "cells.h5ad"), backed="r")
    with pytest.raises(KeyError, match="Its layers are 'log'"):
        cs.pp.fit(backed, *DESIGN)
    cs.pp.correct(backed, *DESIGN, layer="log", key_added="fixed")
    assert_same(backed.layers["fixed"], cs.pp.correct(adata, *DESIGN, out=True))


def test_genes_and_cells_are_recorded_by_name_when_read_lazy_numbers_them(tmp_path):
    adata = cells()
    numbered = ad.experimental.read_lazy(save(adata, tmp_path / "cells.h5ad"), load_annotation_index=False)
    for data in (adata, numbered):
        cs.pp.correct(data, *DESIGN, genes=["gene3", "gene7"])
    pd.testing.assert_frame_equal(cs.get.parameters(numbered), cs.get.parameters(adata), check_index_type=False)
    assert numbered.uns["condo"]["witness"]["cells"] == adata.uns["condo"]["witness"]["cells"]


def test_the_users_callbacks_run():
    adata, finished = cells(), []
    adata.X = chunked(adata.X, (100, -1))
    with Callback(posttask=lambda key, *_: finished.append(key)):
        cs.pp.fit(adata, *DESIGN)
    assert len(finished) >= 6


def test_a_backed_fit_needs_no_dask_and_a_lazy_layer_says_that_it_does(tmp_path, monkeypatch):
    backed = ad.read_h5ad(save(cells(), tmp_path / "cells.h5ad"), backed="r")
    monkeypatch.setattr(disk, "find_spec", lambda name: None)
    correction = cs.pp.fit(backed, *DESIGN)
    with pytest.raises(ImportError, match=r"condo-sc\[dask\]"):
        cs.pp.apply(backed, correction, key_added="fixed")


@pytest.mark.parametrize(("layout", "chunks"), [("csr", (100, -1)), ("csc", (-1, 7)), ("dense", (100, 7))])
@pytest.mark.parametrize("keep_zeros", [True, False])
def test_scanpy_takes_the_lazy_result_for_pca(layout, chunks, keep_zeros):
    adata = cells(layout)
    blocks = ad.AnnData(chunked(adata.X, chunks), adata.obs, adata.var)
    for data in (adata, blocks):
        cs.pp.correct(data, *DESIGN, keep_zeros=keep_zeros)
    sc.pp.pca(blocks, n_comps=3, svd_solver="covariance_eigh")
    variances = np.linalg.eigvalsh(np.cov(dense(adata.X).T))[::-1]
    np.testing.assert_allclose(blocks.uns["pca"]["variance"], variances[:3], rtol=5e-3)


def test_a_fit_computes_each_block_once_and_applying_computes_none():
    adata, calls = cells(), []
    values = chunked(adata.X, (100, -1))
    adata.X = values.map_blocks(lambda block: calls.append(1) or block, meta=values._meta)
    correction = cs.pp.fit(adata, *DESIGN)
    assert len(calls) == 6
    cs.pp.apply(adata, correction)
    assert len(calls) == 6


def test_the_number_of_threads_changes_no_bit():
    adata = cells(age=True)
    adata.X = chunked(adata.X, (23, -1))
    fits = [cs.pp.fit(adata, "batch", ["cell_type", "age"], target="v1", n_jobs=n) for n in (1, 3)]
    with dask.config.set(scheduler="synchronous"):
        fits.append(cs.pp.fit(adata, "batch", ["cell_type", "age"], target="v1"))
    assert all(fit.scale.equals(fits[0].scale) and fit.shift.equals(fits[0].shift) for fit in fits)


def test_all_blocks_share_one_copy_of_the_map():
    mapping = ScaleShift.identity(50, 4, False, False)
    result = wrap(da.ones((100, 4), chunks=(2, 4)), 1).transform(mapping, Assignment(np.arange(100) // 2))
    assert sum("ScaleShift" in str(key) for key in result.dask) == 1


@pytest.mark.filterwarnings("ignore:The values are all whole numbers")
def test_integers_are_promoted_and_infinities_refused():
    adata = cells("dense")
    counts = ad.AnnData(adata.X.round().astype(np.uint8), adata.obs, adata.var)
    with pytest.warns(UserWarning, match="counts"):
        correction = cs.pp.fit(counts, *DESIGN)
    expected = cs.pp.apply(counts, correction, out=True)
    counts.X = chunked(counts.X, (100, -1))
    assert_same(cs.pp.apply(counts, correction, out=True), expected)
    adata.X[5, 5] = np.inf
    adata.X = chunked(adata.X, (7, -1))
    with pytest.raises(ValueError, match="infinite"):
        cs.pp.fit(adata, *DESIGN)


def test_a_barcode_as_confounder_is_refused_before_anything_is_read():
    def unreadable(block):
        raise AssertionError

    obs = pd.DataFrame({"batch": np.arange(100_000) % 2}, index=np.arange(100_000).astype(str))
    values = da.zeros((100_000, 20_000), chunks=(50_000, -1)).map_blocks(unreadable, meta=np.empty((0, 0)))
    with pytest.raises(ValueError, match="'barcode' has 100,000 levels"):
        cs.pp.fit(ad.AnnData(values, obs.assign(barcode=obs.index)), "batch", "barcode")
