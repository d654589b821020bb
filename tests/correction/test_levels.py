import numpy as np
import pandas as pd
import pytest
from stored import load, save
from studies import corrected, dense, fitted, rmse, study

import condo_sc as cs
from condo_sc._cli import main


@pytest.fixture
def adata():
    """Four patients in two conditions; `donor` pairs them across the conditions."""
    adata = study({name: {"A": 60 + 20 * i, "B": 100 - 20 * i} for i, name in enumerate("abcd")}, n_genes=6).adata
    adata.obs["condition"] = np.where(adata.obs["batch"].isin(["a", "b"]), "well", "ill")
    adata.obs["donor"] = np.where(adata.obs["batch"].isin(["a", "c"]), "one", "two")
    adata.obs["plate"] = np.tile(list("xy"), adata.n_obs // 2)
    return adata


@pytest.mark.parametrize("options", [{}, {"transform_type": "affine"}, {"remove": "plate"}], ids=str)
def test_each_level_is_corrected_as_if_alone(adata, options, tmp_path):
    cs.pp.correct(adata, "batch", "type", target=["a", "c"], within="condition", key_added="condo", **options)
    for level, target in (("well", "a"), ("ill", "c")):
        part = adata[adata.obs["condition"] == level]
        np.testing.assert_allclose(part.layers["condo"], corrected(part.copy(), target=target, **options), atol=1e-9)
    correction = cs.Correction.from_anndata(load(save(adata, tmp_path / "cells.h5ad")))
    assert (correction.within, correction.sources) == ("condition", ("d", "b"))
    del adata.obs["condition"], adata.obs["type"]
    np.testing.assert_allclose(cs.pp.apply(adata, correction, out=True), adata.layers["condo"])


def test_a_batch_that_spans_the_levels_has_a_map_in_each(adata, tmp_path):
    expected = corrected(adata, target=["a", "c"], within="condition")
    path, saved, out = (str(tmp_path / name) for name in ("in.h5ad", "saved.npz", "out.h5ad"))
    save(adata, tmp_path / "in.h5ad")
    assert (
        main(
            [
                "fit",
                path,
                saved,
                *["--batch-key", "donor", "--confounder-keys", "type", "--within", "condition", "--target", "one"],
            ]
        )
        == 0
    )
    assert main(["apply", path, out, "--correction", saved]) == 0
    np.testing.assert_allclose(load(tmp_path / "out.h5ad").X, expected)
    assert set(cs.get.parameters(cs.Correction.load(saved))["source"]) == {"two | ill", "two | well"}


def test_the_difference_between_levels_teaches_nothing(adata):
    before = fitted(adata, target=["a", "c"], within="condition").scale
    adata.X[adata.obs["condition"] == "ill"] += 5
    pd.testing.assert_series_equal(fitted(adata, target=["a", "c"], within="condition").scale["b"], before["b"])


def test_designs_that_do_not_nest_are_explained(adata):
    with pytest.raises(ValueError, match="No level of 'batch' holds two batches"):
        cs.pp.fit(adata, "condition", "type", within="batch")
    with pytest.raises(ValueError, match="Name one in each"):
        fitted(adata, target=["a", "b"], within="condition")
    with pytest.raises(ValueError, match="within"):
        fitted(adata, ["type", "condition"], target="a")
    with pytest.warns(UserWarning, match="'ill' of 'condition' holds only one batch"):
        assert fitted(adata[adata.obs["batch"] != "d"], target="a", within="condition").sources == ("b",)


def test_a_paired_design_gets_one_donor_as_the_target_of_every_level(adata):
    correction = cs.pp.fit(adata[20:], "donor", "type", within="condition")
    assert correction.target == "two | ill, two | well"
    assert not correction._notes.warnings


def difference(adata, values):
    ill = (adata.obs["condition"] == "ill").to_numpy()
    return dense(values)[ill].mean(axis=0) - dense(values)[~ill].mean(axis=0)


@pytest.mark.parametrize(
    "options", [{}, {"transform_type": "shift"}, {"remove": "plate"}, {"divergence": "mmd"}], ids=str
)
def test_without_targets_the_batches_meet_and_the_levels_differ_as_they_did(options, tmp_path):
    adata = study(
        {name: {"A": 100 * n, "B": 100 * n} for name, n in zip("abcde", (1, 3, 2, 1, 1), strict=True)}, 8
    ).adata
    adata.obs["condition"] = np.where(adata.obs["batch"].isin(["a", "b"]), "well", "ill")
    adata.obs["plate"] = np.tile(list("xy"), adata.n_obs // 2)
    fitted(adata, target=None, within="condition", **options).save(tmp_path / "map.npz")
    result = cs.pp.apply(adata, cs.Correction.load(tmp_path / "map.npz"), out=True)
    np.testing.assert_allclose(difference(adata, result), difference(adata, adata.X), atol=0.1)
    means = pd.DataFrame(result).groupby(adata.obs["batch"].to_numpy()).mean()
    assert max(rmse(means.loc[a], means.loc[b]) for a, b in ("ab", "cd", "de")) < 0.1


@pytest.mark.parametrize("kind", ["logs", "floor", "counts"])
def test_sparse_cells_keep_the_difference_between_the_levels_too(kind):
    adata = cs.datasets.simulate(4000, 100, n_batches=4, skew=1, truth=False)
    adata.obs["condition"] = np.where(adata.obs["batch"].isin(["v1", "v2"]), "well", "ill")
    adata.X = {"logs": adata.X, "floor": dense(adata.X) + 1, "counts": np.rint(np.expm1(adata.X))}[kind]
    options = {"within": "condition", "transform_type": "counts" if kind == "counts" else "location-scale"}
    centred, anchored = (corrected(adata, "cell_type", target=target, **options) for target in (None, ["v1", "v3"]))
    before = difference(adata, adata.X)
    assert rmse(difference(adata, centred), before) < 0.25 * rmse(difference(adata, anchored), before)


def test_batches_that_moved_onto_their_mean_are_scored_and_reported(adata, tmp_path):
    cs.pp.correct(adata, "batch", "type", within="condition", key_added="condo")
    assert set(cs.get.parameters(adata)["source"]) == set("abcd")
    for cv in (None, 2):
        gap = cs.metrics.evaluate(adata, cv=cv).query("metric == 'gap'").iloc[0]
        assert gap["after"] < gap["before"] / 3
    cs.report(adata, tmp_path / "report.html")
    assert "onto their mean" in (tmp_path / "report.html").read_text()
