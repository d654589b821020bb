"""No sample can be read back from a saved file."""

import json
from pathlib import Path

import numpy as np
import pytest
from reads import cells, halves, logged, samples

import condo_sc as cs


def contents(thing, path, n_genes):
    """The file's text, and every vector in it that has a number for each gene."""
    thing.save(path)
    with np.load(path) as file:
        text, arrays = file["header"].tobytes().decode(), [file[name] for name in file.files if name != "header"]
    normalisation = json.loads(json.loads(text)["values"])["normalisation"]
    if normalisation:
        arrays.append(np.array(normalisation["reference"])[normalisation["kept"]])
    vectors = [np.moveaxis(a, a.shape.index(n_genes), -1).reshape(-1, n_genes) for a in arrays if n_genes in a.shape]
    return text, np.nan_to_num(np.vstack(vectors).astype(float))


def unexplained(vectors, adata, key):
    """The share of each sample's deviation from its label's mean that no combination of the vectors gives."""
    frame = adata.to_df()
    own = (frame - frame.groupby(adata.obs[key]).transform("mean")).to_numpy().T
    left = own - vectors.T @ np.linalg.lstsq(vectors.T, own, rcond=None)[0]
    return (left**2).sum(axis=0) / (own**2).sum(axis=0)


@pytest.mark.parametrize("n", [8, 12, 30, 60])
@pytest.mark.parametrize("n_comps", [30, 200])
def test_a_reference_does_not_span_its_samples(tmp_path, n, n_comps):
    adata = cs.pp.log_cpm(samples(n, seed=n), copy=True)
    text, vectors = contents(cs.Reference.from_anndata(adata, "group", n_comps=n_comps), tmp_path / "r", adata.n_vars)
    assert unexplained(vectors, adata, "group").min() > 0.25
    assert "cell1" not in text


def test_an_outlier_gets_no_axis_of_its_own(tmp_path):
    adata = cs.pp.log_cpm(samples(300), copy=True)
    adata.X[7] += np.random.default_rng(0).normal(0, 1, adata.n_vars)
    _, vectors = contents(cs.Reference.from_anndata(adata, "group"), tmp_path / "r", adata.n_vars)
    assert unexplained(vectors, adata, "group")[7] > 0.5


def test_a_bulk_reference_still_labels_a_new_site():
    study, site = halves(samples(24))
    cs.pp.log_cpm(study)
    reference = cs.Reference.from_anndata(study, "group")
    cs.pp.log_cpm(site, like=reference)
    cs.pp.map_query(site, reference)
    assert list(site.obs["condo_label"]) == list(site.obs["group"])


@pytest.mark.parametrize("n", [1, 2])
def test_a_label_of_one_or_two_cells_is_left_out(n):
    adata = logged(cells(120))
    adata.obs["type"] = np.where(np.arange(120) < n, "rare", adata.obs["type"])
    with pytest.warns(UserWarning, match="'rare' has fewer than 3"):
        assert "rare" not in cs.Reference.from_anndata(adata, "type").labels


@pytest.mark.parametrize("from_an_earlier_release", [False, True])
def test_a_correction_holds_no_sample_s_counts_or_name(tmp_path, from_an_earlier_release):
    adata = samples(24)
    adata.X[3] = np.random.default_rng(0).permutation(adata.X[3])
    cs.pp.log_cpm(adata, min_count=0)
    if from_an_earlier_release:
        note = adata.uns["condo_normalisation"]
        adata.uns = {"condo_normalisation": {name: note[name] for name in ("method", "genes", "kept", "prior")}}
        adata.uns["condo_normalisation"] |= {"reference": adata.layers["counts"][5], "centre": 1.0}
    with pytest.warns(UserWarning, match="'cell3'"):
        correction = cs.pp.fit(adata, "batch", "group", target="b0")
    text, vectors = contents(correction, tmp_path / "c", adata.n_vars)
    assert "cell3" not in text
    assert not np.isclose(vectors[:, None], adata.layers["counts"], rtol=0.01).mean(axis=2).max() > 0.2
    again = cs.pp.log_cpm(samples(24)[4:].copy(), like=correction, copy=True)
    np.testing.assert_allclose(again.X, adata.X[4:], atol=0.1)


@pytest.mark.filterwarnings("ignore:Too few|Thin|The embedding has|.*states|Batch")
def test_a_map_that_would_give_samples_away_is_not_saved(tmp_path):
    adata = cs.pp.log_cpm(samples(24, 40), copy=True)
    adata.obs["site"] = np.where(np.arange(24) == 0, "alone", adata.obs["batch"])
    adata.obs["plate"] = np.where(np.arange(24) == 0, "alone", np.array(["p", "q"])[np.arange(24) // 2 % 2])
    integrated = cs.pp.integrate(adata, "batch", "group", n_comps=20, copy=True)
    for correction in (
        cs.pp.fit(adata, "site", "group", target="b0"),
        cs.pp.fit(adata, "batch", "group", target="b0", remove="plate"),
        cs.pp.fit(adata, "batch", "group", target="b0", transform_type="affine"),
        cs.Correction.from_anndata(integrated),
    ):
        with pytest.raises(ValueError, match="could be read back"):
            correction.save(tmp_path / "c.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:Too few|Thin")
def test_a_batch_of_two_leaves_no_profile(tmp_path):
    adata = cs.pp.log_cpm(samples(14), copy=True)[[0, 1, 2, 4, 6, 8, 9, 10, 12]].copy()
    text, _ = contents(cs.pp.fit(adata, "batch", "group", target="b0"), tmp_path / "c", adata.n_vars)
    (profile,) = json.loads(json.loads(text)["notes"])["profile"]
    assert not np.any(profile["sources"]["b1"]["mean"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_batch_with_one_comparable_sample_is_not_saved(tmp_path):
    adata = cs.pp.log_cpm(samples(), copy=True)
    adata.obs["group"] = np.where((adata.obs["batch"] == "b1") & (np.arange(12) > 1), "other", adata.obs["group"])
    with pytest.raises(ValueError, match="one sample that can be compared"):
        cs.pp.fit(adata, "batch", "group", target="b0").save(tmp_path / "fit.npz")


def test_a_protein_that_few_samples_have_is_not_stored(tmp_path):
    adata = cs.pp.log_cpm(samples(), copy=True)
    adata.X[1:6, 0], adata.X[2:6, 1] = np.nan, np.nan
    cs.Reference.from_anndata(adata, "group").save(tmp_path / "r.npz")
    with np.load(tmp_path / "r.npz") as file:
        assert not file["mean"][0, :2].any()
        assert file["mean"][1, :2].all()


@pytest.mark.parametrize(("kind", "name"), [(cs.Correction, "v2-log_cpm"), (cs.Reference, "reference-v1-bulk")])
def test_an_old_file_that_holds_samples_opens_and_is_not_saved_again(tmp_path, kind, name):
    old = kind.load(Path(__file__).parents[1] / "formats" / f"{name}.npz")
    new = cs.pp.log_cpm(samples(n_genes=60), like=old if kind is cs.Correction else None, copy=True)
    assert list(new.var_names) == list(old.genes)
    with pytest.raises(ValueError, match="not saved"):
        old.save(tmp_path / "again.npz")
