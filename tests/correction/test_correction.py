"""Applying a correction to new cells, and keeping it in a file."""

import json
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from studies import annotate, corrected, fitted, rmse, skewed

import condo_sc as cs

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture
def adata():
    return skewed().adata


@pytest.fixture
def correction(adata):
    return fitted(adata)


def test_fit_writes_nothing_and_apply_equals_correct(adata, correction):
    assert not adata.uns
    expected = corrected(adata)
    del adata.obs["type"]
    cs.pp.apply(adata, correction)
    np.testing.assert_array_equal(adata.X, expected)
    pd.testing.assert_frame_equal(cs.get.parameters(adata), cs.get.parameters(correction))


def test_one_cell_with_its_genes_in_any_order(adata, correction):
    order = np.random.default_rng(0).permutation(adata.n_vars)
    cell = ad.AnnData(adata.X[-1:, order], var=adata.var.iloc[order])
    cs.pp.apply(cell, correction, source="s")
    np.testing.assert_array_equal(cell.X, corrected(adata)[-1:, order])


def test_missing_and_extra_genes_are_reported(adata, correction):
    expected, new = corrected(adata), adata[:, 3:].copy()
    new.var_names = [*new.var_names[:-1], "novel"]
    with pytest.warns(UserWarning, match=r"4 of the correction's genes are missing.*1 extra.*'novel'"):
        cs.pp.apply(new, correction)
    np.testing.assert_array_equal(new.X, np.c_[expected[:, 3:-1], adata.X[:, -1]])


def test_hardly_any_matching_genes_are_refused(adata, correction):
    adata.var_names = ["g0", "g1", *(f"ENSG{i}" for i in range(28))]
    with pytest.raises(ValueError, match=r"Only 2 of.*symbols or Ensembl"):
        cs.pp.apply(adata, correction)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_repeated_names_match_only_in_the_fitted_order(adata):
    adata.var_names = ["twin", "twin", *adata.var_names[2:]]
    correction = fitted(adata)
    np.testing.assert_array_equal(cs.pp.apply(adata, correction, out=True), corrected(adata))
    with pytest.raises(ValueError, match="'twin' are repeated"):
        cs.pp.apply(adata[:, ::-1], correction, out=True)


def test_batches_must_be_known(adata, correction):
    adata.obs["run"] = adata.obs.pop("batch")
    with pytest.raises(KeyError, match=r"no column 'batch'.*source='s'"):
        cs.pp.apply(adata, correction)
    with pytest.raises(ValueError, match="does not know batch 'march'"):
        cs.pp.apply(adata, correction, source="march")
    with pytest.raises(ValueError, match="only one"):
        cs.pp.apply(adata, correction, source="s", batch_key="run")
    np.testing.assert_array_equal(cs.pp.apply(adata, correction, source="t", out=True), adata.X)
    adata.obs.loc["cell0", "run"] = "april"
    with pytest.raises(ValueError, match="does not know batch 'april'"):
        cs.pp.apply(adata, correction, batch_key="run")


def test_a_classifier_from_the_target_gets_more_new_cells_right():
    adata = cs.datasets.simulate(3000, 30, sparse=False, effect=3)
    target, new = (adata.obs["batch"] == "v1").to_numpy(), np.arange(3000) >= 2000
    classifier = LogisticRegression(max_iter=2000).fit(adata.X[target], adata.obs["cell_type"][target])
    unlabelled = ad.AnnData(adata.X[new], var=adata.var)
    before = classifier.score(unlabelled.X, adata.obs["cell_type"][new])
    cs.pp.apply(unlabelled, fitted(adata[~new], "cell_type", "v2", "v1"), source="v2")
    assert before < 0.85 < 0.95 < classifier.score(unlabelled.X, adata.obs["cell_type"][new])


@pytest.mark.parametrize("transform_type", ["location-scale", "affine"])
def test_a_saved_correction_comes_back_whole(adata, tmp_path, transform_type):
    adata.var_names = ["β/1", "001", "NA", *adata.var_names[3:]]
    correction = fitted(adata, transform_type=transform_type)
    correction.save(tmp_path / "map.condo")
    assert [path.name for path in tmp_path.iterdir()] == ["map.condo"]
    loaded = cs.Correction.load(tmp_path / "map.condo")
    np.testing.assert_array_equal(cs.pp.apply(adata, loaded, out=True), cs.pp.apply(adata, correction, out=True))
    assert (repr(loaded), loaded.options) == (repr(correction), correction.options)
    pd.testing.assert_frame_equal(loaded.overlap, correction.overlap)


def test_a_failed_save_leaves_the_old_file(correction, tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    (path := tmp_path / "map.npz").write_bytes(b"old")
    monkeypatch.setattr(np, "savez_compressed", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        correction.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_truncated_or_damaged_file_never_loads_wrongly(correction, tmp_path):
    correction.save(path := tmp_path / "map.npz")
    whole = path.read_bytes()
    for place in range(0, len(whole), 29):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="truncated or damaged"):
            cs.Correction.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :])
        try:
            loaded = cs.Correction.load(path)
        except ValueError:
            continue
        pd.testing.assert_frame_equal(cs.get.parameters(loaded), cs.get.parameters(correction))


def test_foreign_and_newer_files_are_refused(adata, correction, tmp_path):
    np.savez(tmp_path / "arrays.npz", x=[1])
    np.savez(tmp_path / "pickle.npz", header=np.array([{}], dtype=object))
    adata.write_h5ad(tmp_path / "data.h5ad")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a saved condo_sc correction"):
            cs.Correction.load(path)
    header = json.dumps({"format": "condo_sc.Correction", "schema_version": 99})
    np.savez(tmp_path / "newer.npz", header=np.frombuffer(header.encode(), np.uint8))
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        cs.Correction.load(tmp_path / "newer.npz")


@pytest.mark.parametrize(("name", "slots"), [("genes", {}), ("embedding", {"obsm": "X_pca"})])
def test_format_version_1_opens_whole(name, slots):
    adata = ad.read_h5ad(FORMATS / "v1.h5ad")
    expected = (adata.obsm if slots else adata.layers)[name]
    for correction in (cs.Correction.load(FORMATS / f"v1-{name}.npz"), cs.Correction.from_anndata(adata, name)):
        assert rmse(cs.pp.apply(adata, correction, out=True, **slots), expected) < 1e-6
        assert (correction.sources, correction.target) == (("2", "lane/3"), "1")
        assert (correction.confounder_keys, correction.overlap["n_cells"].sum()) == (("cell_type",), 180)
    assert cs.get.parameters(adata, "genes")["status"].value_counts()["skipped"] == 2


@pytest.mark.parametrize("name", ["shift", "local", "counts", "floor", "localfloor", "within", "remove", "X_condo"])
def test_format_version_2_opens_whole(name):
    adata = ad.read_h5ad(FORMATS / "v2.h5ad")
    expected = (adata.obsm if name in adata.obsm else adata.layers)[name]
    for correction in (cs.Correction.load(FORMATS / f"v2-{name}.npz"), cs.Correction.from_anndata(adata, name)):
        assert rmse(cs.pp.apply(adata, correction, use=adata.uns[name]["input"], out=True), expected) < 1e-6
    assert adata.uns[name]["schema_version"] == 2


@pytest.mark.parametrize("name", ["lifting", "local", "within", "drift", "X_condo"])
def test_format_version_3_opens_whole(name):
    adata = ad.read_h5ad(FORMATS / "v3.h5ad")
    expected = (adata.obsm if name in adata.obsm else adata.layers)[name]
    for correction in (cs.Correction.load(FORMATS / f"v3-{name}.npz"), cs.Correction.from_anndata(adata, name)):
        assert rmse(cs.pp.apply(adata, correction, out=True), expected) < 1e-5
    assert adata.uns[name]["schema_version"] == 3


def test_an_embeddings_correction_is_not_applied_to_genes():
    adata = annotate(np.zeros((720, 3)), **skewed().adata.obs)
    adata.obsm["X_pca"] = skewed(n_genes=3).adata.X
    with pytest.raises(ValueError, match="learned on an embedding"):
        cs.pp.apply(adata, fitted(adata, obsm="X_pca"))


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda x: np.rint(np.expm1(x)), "raw counts"), (lambda x: x - 1, "undetected values are -1")],
)
def test_new_cells_that_are_normalised_otherwise_are_refused(change, message):
    adata = cs.datasets.simulate(400, 50)
    correction = fitted(adata, "cell_type", "v2", "v1")
    adata.X = change(adata.X.toarray())
    with pytest.raises(ValueError, match=message):
        cs.pp.apply(adata, correction)
