import anndata as ad
import numpy as np
import pandas as pd
import pytest
from studies import rmse, skewed, study

import condo_sc as cs

ARGUMENTS = ("batch", "type", "s", "t")


def replay(original, adata, key=None, **slots):
    return cs.pp.apply(original, cs.Correction.from_anndata(adata, key), out=True, **slots)


def test_the_record_is_the_map():
    adata = skewed().adata
    original, source = adata.copy(), (adata.obs["batch"] == "s").to_numpy()
    cs.pp.correct(adata, *ARGUMENTS)
    expected = original.X[source] * adata.varm["condo_scale"].T + adata.varm["condo_shift"].T
    np.testing.assert_allclose(adata.X[source], expected)
    record = adata.uns["condo"]
    assert (record["sources"], record["target"]) == (["s"], "t")
    assert record["options"]["model"] == "mixture"
    assert record["overlap"]["n_cells"] == [300, 60, 60, 300]
    table = cs.get.parameters(adata)
    assert table.columns.tolist() == ["gene", "source", "scale", "shift", "scale_se", "shift_se", "status"]
    np.testing.assert_array_equal(table["scale"], adata.varm["condo_scale"][:, 0])


@pytest.mark.filterwarnings("ignore:Writing zarr v2 data", "ignore:Consolidated metadata", "ignore:zarr v3 autoshard")
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
@pytest.mark.parametrize("labels", [["lane/1", "lane/2"], [1, 2]])
@pytest.mark.parametrize(
    ("keys", "slots", "options"),
    [("type", {}, {}), ([], {"obsm": "X_pca"}, {}), ("type", {}, {"transform_type": "affine", "genes": ["g2", "g0"]})],
)
def test_the_record_survives_being_stored_twice(tmp_path, kind, labels, keys, slots, options):
    adata = skewed(n_genes=4).adata
    adata.obs["batch"] = np.where(adata.obs["batch"] == "t", *labels)
    adata.obsm["X_pca"] = adata.X[:, :3].copy()
    original = adata.copy()
    cs.pp.correct(adata, "batch", keys, labels[1], labels[0], **slots, **options)
    stored = adata
    for name in ("first", "second"):
        getattr(stored, f"write_{kind}")(tmp_path / f"{name}.{kind}")
        stored = getattr(ad, f"read_{kind}")(tmp_path / f"{name}.{kind}")
    np.testing.assert_array_equal(replay(original, stored, **slots), adata.obsm["X_pca"] if slots else adata.X)
    before, after = map(cs.Correction.from_anndata, (adata, stored))
    assert (before.options, before.sources) == (after.options, (str(labels[1]),))
    pd.testing.assert_frame_equal(before.overlap, after.overlap)


def test_the_record_follows_a_subset_of_genes():
    adata = skewed().adata
    original = adata.copy()
    cs.pp.correct(adata, *ARGUMENTS)
    genes = ["g7", "g2"]
    np.testing.assert_array_equal(replay(original[:, genes], adata[:, genes]), adata[:, genes].X)


def test_each_output_has_its_own_record():
    adata = skewed().adata
    adata.obsm["X_pca"] = adata.X[:, :3].copy()
    adata.uns["taken"] = {"by": "another tool"}
    original = adata.copy()
    cs.pp.correct(adata, "batch", [], "s", "t", key_added="blind")
    cs.pp.correct(adata, *ARGUMENTS, key_added="taken")
    with pytest.raises(KeyError, match="'blind', 'condo_taken'"):
        cs.get.parameters(adata)
    cs.pp.correct(adata, *ARGUMENTS)
    cs.pp.correct(adata, *ARGUMENTS, obsm="X_pca")
    assert {"blind_scale", "condo_scale"} < set(adata.varm)
    assert adata.uns["taken"] == {"by": "another tool"}
    for key, expected in ((None, adata.X), ("blind", adata.layers["blind"]), ("taken", adata.layers["taken"])):
        np.testing.assert_array_equal(replay(original, adata, key), expected)
    np.testing.assert_array_equal(replay(original, adata, "X_pca", obsm="X_pca"), adata.obsm["X_pca"])


def test_overwriting_an_output_leaves_nothing_stale():
    adata = skewed(n_genes=4).adata
    cs.pp.correct(adata, *ARGUMENTS, key_added="k")
    cs.pp.correct(adata, *ARGUMENTS, key_added="k", transform_type="affine")
    assert not adata.varm
    np.testing.assert_array_equal(replay(adata, adata), adata.layers["k"])


def test_sources_corrected_one_by_one_share_a_record():
    adata = study({batch: {"A": 50, "B": 50} for batch in "tuv"}).adata
    adata.X = np.abs(adata.X)
    original = adata.copy()
    for source in "vu":
        cs.pp.correct(adata, "batch", "type", source, "t")
    assert adata.uns["condo"]["sources"] == ["v", "u"]
    np.testing.assert_array_equal(replay(original, adata), adata.X)


def test_correcting_twice_records_the_two_maps_as_one():
    adata = skewed().adata
    original = adata.copy()
    cs.pp.correct(adata, "batch", [], "s", "t")
    adata = adata[::-1].copy()
    with pytest.warns(UserWarning, match="already corrected.*as one map"):
        cs.pp.correct(adata, *ARGUMENTS)
    assert rmse(replay(original[::-1], adata), adata.X) < 1e-12


def test_two_steps_that_are_not_one_map_cannot_be_replayed():
    adata = skewed().adata
    cs.pp.correct(adata, *ARGUMENTS)
    with pytest.warns(UserWarning, match="only this last step"):
        cs.pp.correct(adata, "batch", "type", "t", "s")
    with pytest.raises(ValueError, match="more than once"):
        cs.Correction.from_anndata(adata)


def test_restored_values_start_a_fresh_record():
    adata = skewed().adata
    original = adata.copy()
    cs.pp.correct(adata, "batch", [], "s", "t")
    adata.X = original.X.copy()
    cs.pp.correct(adata, *ARGUMENTS)
    np.testing.assert_array_equal(replay(original, adata), adata.X)


def test_a_missing_damaged_or_newer_record_is_explained():
    adata = skewed().adata
    with pytest.raises(KeyError, match="no record"):
        cs.get.parameters(adata)
    cs.pp.correct(adata, *ARGUMENTS)
    del adata.varm["condo_shift"]
    with pytest.raises(ValueError, match="incomplete"):
        cs.get.parameters(adata)
    adata.uns["condo"]["schema_version"] = 99
    with pytest.raises(ValueError, match="Upgrade"):
        cs.get.parameters(adata)
