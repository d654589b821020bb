import anndata as ad
import numpy as np
import pandas as pd
import pytest
from studies import corrected, dense, rmse, skewed

import condo_sc as cs

ARGUMENTS = ("batch", "type", "s", "t")


@pytest.fixture
def adata():
    adata = skewed().adata
    adata.layers["a.b"] = adata.X.copy()
    adata.obsm["X_pca"] = adata.X.copy()
    return adata


def matrices(adata):
    layers = {f"layers.{key}": value for key, value in adata.layers.items() if key is not None}
    return {"X": adata.X, **layers, **{f"obsm.{key}": value for key, value in adata.obsm.items()}}


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ({}, "X"),
        ({"layer": "a.b"}, "layers.a.b"),
        ({"use": "layers.a.b"}, "layers.a.b"),
        ({"use": "layers.a.b", "layer": "a.b", "out": "X"}, "X"),
        ({"key_added": "new"}, "layers.new"),
        ({"out": "layers.new"}, "layers.new"),
        ({"obsm": "X_pca"}, "obsm.X_pca"),
        ({"obsm": "X_pca", "key_added": "new"}, "obsm.new"),
        ({"use": "obsm.X_pca", "out": "obsm.new"}, "obsm.new"),
    ],
)
def test_only_the_chosen_slot_changes(adata, arguments, written):
    before, expected = adata.X.copy(), corrected(adata)
    assert cs.pp.correct(adata, *ARGUMENTS, **arguments) is None
    assert written in matrices(adata)
    for name, values in matrices(adata).items():
        np.testing.assert_array_equal(values, expected if name == written else before)


def test_accessors(adata):
    accessor = pytest.importorskip("anndata.acc", reason="accessors came with anndata 0.13").A
    expected = corrected(adata)
    cs.pp.correct(adata, *ARGUMENTS, use=accessor.X, out=accessor.layers["new"])
    cs.pp.correct(adata, *ARGUMENTS, use=accessor.obsm["X_pca"])
    np.testing.assert_array_equal(adata.layers["new"], expected)
    np.testing.assert_array_equal(adata.obsm["X_pca"], expected)


def test_copy_and_out_write_nothing(adata):
    before = adata.X.copy()
    np.testing.assert_array_equal(cs.pp.correct(adata, *ARGUMENTS, copy=True).X, corrected(adata))
    np.testing.assert_array_equal(adata.X, before)
    assert not adata.uns
    assert not adata.varm


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": "a.b", "obsm": "X_pca"}, "different matrices to read"),
        ({"layer": "a.b", "use": "X"}, "different matrices to read"),
        ({"key_added": "k", "out": "X"}, "different matrices to write"),
        ({"key_added": "k", "out": True}, "writes nothing"),
        ({"copy": True, "out": True}, "writes nothing"),
        ({"obsm": "X_pca", "out": "X"}, "cannot be written"),
        ({"use": "obsp.graph"}, "names no matrix"),
        ({"key_added": "a/b"}, "could not be saved"),
        ({"layer": "counts"}, "layers are 'a.b', and"),
    ],
)
def test_a_contradiction_is_refused(adata, arguments, message):
    with pytest.raises((ValueError, KeyError), match=message):
        cs.pp.correct(adata, *ARGUMENTS, **arguments)


def test_an_embedding_stays_a_table(adata):
    adata.obsm["table"] = pd.DataFrame(adata.X[:, :2], adata.obs_names, ["a", "b"])
    cs.pp.correct(adata, *ARGUMENTS, obsm="table")
    assert adata.obsm["table"].columns.tolist() == ["a", "b"]


@pytest.mark.parametrize("sparse", [False, True])
def test_a_views_parent_is_not_touched(sparse):
    parent = cs.datasets.simulate(400, 50, sparse=sparse)
    before, view = parent.X.copy(), parent[::2]
    expected = corrected(view.copy(), "cell_type", target="v1")
    cs.pp.correct(view, "batch", "cell_type", target="v1")
    assert rmse(view.X, expected) == rmse(parent.X, before) == 0
    assert "condo" not in parent.uns
    assert "condo_scale" not in parent.varm


@pytest.mark.filterwarnings("ignore:X is corrected, but")
def test_matrices_that_shared_memory_are_not_touched():
    adata = cs.datasets.simulate(400, 50)
    original, before = adata.X, dense(adata.X)
    adata.layers["same"] = original
    adata.raw = ad.AnnData(original)
    cs.pp.correct(adata, "batch", "cell_type", target="v1")
    adata.X.data[::2] = 0
    adata.X.eliminate_zeros()
    for matrix in (original, adata.layers["same"], adata.raw.X):
        np.testing.assert_array_equal(dense(matrix), before)
