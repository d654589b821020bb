import numpy as np
import pandas as pd
import pytest
from stored import load, save
from studies import corrected, fitted, study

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
