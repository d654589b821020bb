import anndata
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData

import condo_sc as cs

PLAIN = {"shrink": False, "keep_zeros": False, "nonnegative": False}


def gaussian(n=100, n_genes=60, n_types=3, shift=2.0, seed=0):
    """Unit noise, `n` cells of each type in each batch, and every gene of batch b raised by `shift`."""
    rng = np.random.default_rng(seed)
    kind, batch = np.tile(np.repeat(np.arange(n_types), n), 2), np.repeat([0, 1], n * n_types)
    truth = rng.normal(size=(n_types, n_genes))[kind] + rng.normal(size=(len(kind), n_genes))
    obs = pd.DataFrame({"batch": np.array(["a", "b"])[batch], "type": [f"t{k}" for k in kind]})
    return AnnData(truth + shift * batch[:, None], obs=obs.rename(index=str), layers={"truth": truth})


def scores(adata, *args, **options):
    table = cs.metrics.evaluate(adata, *args, **options)
    return table.set_index((table["metric"] + " " + table["group"]).str.strip())


def test_known_shift_and_perfect_correction():
    adata = gaussian()
    table = scores(adata, "batch", "type", target="a", after="layers.truth")
    assert table.loc["gap", "before"] == pytest.approx(2 / adata.X[:300].var(axis=0).mean() ** 0.5, rel=0.02)
    assert table.loc["gap", "after"] < 0.04
    assert table.loc["mixing", ["before", "after"]].tolist() == pytest.approx([0, 1], abs=0.05)
    assert table.loc["purity", "after"] > 0.99
    assert table.loc["batch_gap b", "n_cells"] == 300


def test_shrinking_or_scrambling_the_values_does_not_score():
    adata = gaussian()
    adata.layers["small"] = adata.X / 100
    adata.obsm["noise"] = np.random.default_rng(1).normal(size=(adata.n_obs, 5))
    small = scores(adata, "batch", "type", target="a", after="layers.small")
    np.testing.assert_allclose(small["after"], small["before"], atol=1e-3)
    noise = scores(adata, "batch", "type", target="a", after="obsm.noise")["after"]
    assert noise["purity"] == pytest.approx(1 / 3, abs=0.04)
    assert noise["neighbors_kept"] == pytest.approx(10 / 299, abs=0.02)


def test_a_level_with_its_own_batch_effect_stands_out():
    adata = gaussian(n_types=5)
    adata.X[(adata.obs["batch"] == "b") & (adata.obs["type"] == "t3")] += np.resize([1.5, -1.5], adata.n_vars)
    cs.pp.correct(adata, "batch", "type", target="a", key_added="condo")
    gaps = scores(adata).query("metric == 'level_gap'")["after"]
    assert gaps["level_gap t3"] > 2 * gaps.drop("level_gap t3").max()


def test_cross_validation_finds_the_error_that_the_fit_hides():
    adata = gaussian(n=12, n_genes=3000, n_types=1)
    cs.pp.correct(adata, "batch", "type", target="a", key_added="condo", **PLAIN)
    assert scores(adata).loc["gap", "after"] == 0
    # Two means of six cells each are sqrt(2 / 6) apart, and the scale adds an error of its own.
    assert 0.55 < scores(adata, cv=2).loc["gap", "after"] < 0.8


def test_trial_record_and_kept_copies_agree():
    adata = gaussian(n=30)
    trial = cs.metrics.evaluate(adata, "batch", "type", target="a", **PLAIN)
    assert not adata.uns
    named = cs.pp.correct(adata, "batch", "type", target="a", key_added="condo", copy=True, **PLAIN)
    adata.layers["kept"] = adata.X.copy()
    replaced = cs.pp.correct(adata, "batch", "type", target="a", copy=True, **PLAIN)
    for data, where in [(named, {}), (replaced, {"before": adata}), (replaced, {"before": "layers.kept"})]:
        pd.testing.assert_frame_equal(cs.metrics.evaluate(data, **where), trial)
        folded = cs.metrics.evaluate(data, cv=2, **where)
        pd.testing.assert_frame_equal(folded, cs.metrics.evaluate(adata, "batch", "type", "b", "a", cv=2, **PLAIN))
    with pytest.raises(ValueError, match="key_added='condo'"):
        cs.metrics.evaluate(replaced)


def test_cross_validation_repeats_genes_and_asks_for_fit_on():
    adata = gaussian(n=30, n_genes=4)
    controls = adata.obs["type"] == "t0"
    cs.pp.correct(adata, "batch", "type", target="a", key_added="condo", genes=["0", "1"], fit_on=controls)
    gap = scores(adata, cv=2, fit_on=controls).loc["gap"]
    assert gap["after"] / gap["before"] == pytest.approx(0.5**0.5, abs=0.1)
    with pytest.raises(ValueError, match="Pass the same fit_on"):
        cs.metrics.evaluate(adata, cv=2)
    adata.obs["control"] = controls
    cs.pp.correct(adata, "batch", "type", target="a", key_added="condo", genes=["0", "1"], fit_on="control")
    assert scores(adata, cv=2).loc["gap", "after"] == gap["after"]


def test_sample_keeps_rare_levels_and_is_seeded():
    adata = gaussian(n=200, n_genes=10)
    adata = adata[(adata.obs["type"] != "t0") | (np.arange(adata.n_obs) % 40 == 0)]
    table, again = (scores(adata, "batch", "type", target="a", after="layers.truth", max_cells=90) for _ in range(2))
    assert table.loc[["gap", "level_gap t0", "level_gap t1"], "n_cells"].tolist() == [90, 10, 40]
    pd.testing.assert_frame_equal(table, again)


def test_pairs_stay_together_in_folds():
    adata = gaussian(n=1, n_types=30)
    table = scores(adata, "batch", "type", target="a", cv=3)
    assert table.loc["gap", "after"] < 0.7 * table.loc["gap", "before"]
    assert np.isnan(table.loc["mixing", "after"])


def test_missing_values_labels_and_unshared_levels():
    adata = gaussian(n=40)
    adata.X[np.random.default_rng(0).random(adata.shape) < 0.2] = np.nan
    adata.X[:, 0] = np.nan
    adata.obs.iloc[:40, 1] = None
    table = scores(adata, "batch", "type", target="a")
    assert table.loc["gap", "n_cells"] == 200
    assert table["after"].isna().loc[lambda missing: missing].index.tolist() == ["level_gap t0"]
    assert table.loc["gap", "after"] < 0.1 * table.loc["gap", "before"]


@pytest.mark.parametrize("confounders", ["age", ["cell_type", "age"], []])
def test_other_designs_and_containers(confounders):
    adata = cs.datasets.simulate(600, 60, n_batches=3, age=True, skew=1, effect=3)
    table = scores(adata, "batch", confounders, target="v1")
    assert table.loc["gap", "after"] < table.loc["gap", "before"]
    for container in (sp.csc_matrix, lambda x: x.toarray()):
        other = AnnData(container(adata.X), obs=adata.obs)
        pd.testing.assert_frame_equal(scores(other, "batch", confounders, target="v1"), table, atol=1e-3)


def test_changed_input_is_noticed():
    adata = gaussian(n=20)
    cs.pp.correct(adata, "batch", "type", target="a", key_added="condo")
    adata.X = adata.layers["condo"]
    with pytest.warns(UserWarning, match="no longer the correction of 'X'"):
        cs.metrics.evaluate(adata)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, KeyError, "Several corrections"),
        ({"key": "one", "cv": 1}, ValueError, "number of folds"),
        ({"key": "one", "max_cells": 0}, ValueError, "max_cells"),
        ({"key": "one", "layer": "truth"}, TypeError, "before='layers.name'"),
        ({"key": "one", "shrink": False}, ValueError, "Add cv"),
        ({"key": "one", "after": "layers.two"}, ValueError, "only one"),
        ({"after": "layers.truth"}, ValueError, "Give batch_key"),
        ({"after": "layers.truth", "batch_key": "batch", "cv": 2}, ValueError, "no record tells"),
        ({"key": "one", "before": gaussian(n=5)}, ValueError, "same cells"),
    ],
)
def test_bad_requests(options, error, message):
    adata = gaussian(n=10)
    for name in ("one", "two"):
        cs.pp.correct(adata, "batch", "type", target="a", key_added=name)
    with pytest.raises(error, match=message):
        cs.metrics.evaluate(adata, **options)


@pytest.mark.filterwarnings("ignore:Only one side detects")
def test_monocytes_answer_interferon_in_their_own_way(data_folder):
    adata = anndata.read_h5ad(data_folder / "kang_ifnb.h5ad")
    counts = adata.X.toarray()
    adata.X = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e3)
    gaps = scores(adata, "batch", "cell_type", target="ctrl", cv=3).query("metric == 'level_gap'")["after"]
    assert gaps.idxmax() == "level_gap CD14+ Monocytes"
    assert gaps.max() > 1.5 * gaps.min()


@pytest.mark.parametrize("container", ["backed", "dask"])
def test_data_that_are_not_in_memory(container, tmp_path):
    adata = cs.datasets.simulate(300, 30, truth=False)
    expected = cs.pp.correct(adata, "batch", "cell_type", target="v1", key_added="condo", copy=True)
    if container == "backed":
        expected.write_h5ad(tmp_path / "data.h5ad")
        adata = anndata.read_h5ad(tmp_path / "data.h5ad", backed="r")
    else:
        adata.X = da.from_array(adata.X, chunks=(70, -1), asarray=False)
        cs.pp.correct(adata, "batch", "cell_type", target="v1", key_added="condo")
    for cv in (None, 2):
        pd.testing.assert_frame_equal(scores(adata, cv=cv), scores(expected, cv=cv), atol=1e-4)
    subset = np.arange(300) % 3 > 0
    pd.testing.assert_frame_equal(scores(adata[subset]), scores(expected[subset]), atol=1e-4)
    for plot in (cs.pl.pca, lambda data: cs.pl.gene(data, "gene3")):
        drawn = [
            np.vstack([dots.get_offsets() for dots in plot(data).flat[1].collections]) for data in (adata, expected)
        ]
        np.testing.assert_allclose(*drawn, atol=1e-3)
    plt.close("all")
    adata.file.close()


def test_affine_map_of_an_embedding():
    adata = gaussian(n=60, n_genes=4, n_types=5)
    adata.obsm["low"] = adata.X.copy()
    cs.pp.correct(adata, "batch", "type", target="a", obsm="low", transform_type="affine", key_added="moved")
    table = scores(adata, cv=2)
    assert table.loc["gap", "after"] < 0.2 * table.loc["gap", "before"]
    assert table.loc["mixing", "after"] > 0.9
