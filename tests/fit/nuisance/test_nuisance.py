import runpy
from pathlib import Path

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from stored import load, save
from studies import corrected, dense, fitted, rmse, study

import condo_sc as cs
from condo_sc._cli import main

REMOVE = ["plate", "order"]


def disturbed(nested=False, seed=0):
    """Two batches in which plates and the run order go with the type, and each has an effect."""
    rng = np.random.default_rng(seed)
    adata, truth, *_ = study({"t": {"A": 200, "B": 100}, "s": {"A": 100, "B": 200}}, seed=seed)
    source, kind = (adata.obs["batch"] == "s").to_numpy(), (adata.obs["type"] == "B").to_numpy()
    plate = np.where(rng.random(600) < 0.5, kind, rng.integers(0, 3, 600)) + 3 * source * nested
    order = pd.Series(rng.random(600) + 0.3 * kind).groupby(source).rank().to_numpy() + 300 * source
    adata.obs["plate"], adata.obs["order"] = [f"p{i}" for i in plate], order
    drift = np.sin(order[:, None] / 50 + rng.uniform(0, 6, (2, 30))[source.astype(int)])
    effect = pd.DataFrame(rng.normal(size=(6, 30))[plate] + drift)
    clean = adata.copy()
    adata.X += (effect - effect.groupby(source).transform("mean")).to_numpy()
    return adata, clean, truth


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_factors_and_drift_go_and_biology_stays(nested, missing):
    adata, _, truth = disturbed(nested)
    gaps = np.random.default_rng(1).random(adata.shape) < missing
    adata.X[gaps] = np.nan
    result = corrected(adata, remove=REMOVE)
    assert rmse(result, truth) < 0.3 < rmse(corrected(adata), truth) / 2.5
    np.testing.assert_array_equal(np.isnan(result), gaps)


def test_a_factor_s_effects_are_those_of_least_squares():
    adata = disturbed()[0]
    groups, plates = (
        pd.get_dummies(adata.obs["batch"].astype(str) + adata.obs["type"]),
        pd.get_dummies(adata.obs["plate"]),
    )
    effect = plates.to_numpy(float) @ np.linalg.lstsq(np.c_[plates, groups].astype(float), adata.X)[0][:3]
    np.testing.assert_allclose(
        corrected(adata, remove="plate")[:300], (adata.X - effect + effect[:300].mean(axis=0))[:300]
    )


def test_drift_is_learned_from_the_controls_alone():
    adata, _, truth = disturbed()
    controls = (adata.obs["type"] == "A").to_numpy() & (np.arange(600) % 2 == 0)
    result = corrected(adata, [], remove=REMOVE, fit_on=controls)
    assert np.std(result - truth, axis=0).mean() < 0.55
    adata.X[~controls] += 1
    np.testing.assert_allclose(corrected(adata, [], remove=REMOVE, fit_on=controls)[controls], result[controls])


def test_a_column_without_effect_changes_little():
    clean = disturbed()[1]
    assert rmse(corrected(clean, remove="order"), corrected(clean)) < 0.03


def test_sparse_stays_sparse():
    adata, rng = cs.datasets.simulate(2000, 100, density=0.3), np.random.default_rng(0)
    adata.obs["plate"] = rng.choice(list("ab"), 2000)
    expected = corrected(adata, "cell_type", target="v1")
    rows = adata.X.tocoo().row
    adata.X.data += np.where(adata.obs["plate"] == "a", 0.5, 0).astype("f4")[rows]
    result = corrected(adata, "cell_type", target="v1", remove="plate")
    assert sp.issparse(result)
    assert not dense(result)[dense(adata.X) == 0].any()
    moved = np.ma.masked_equal(dense(result), 0) - dense(expected)
    assert abs(moved[adata.obs["plate"] == "a"].mean() - moved[adata.obs["plate"] == "b"].mean()) < 0.05


@pytest.mark.parametrize("column", ["by_type", "type_number"])
def test_what_cannot_be_told_from_biology_is_refused(column):
    adata = disturbed()[0]
    adata.obs["by_type"] = adata.obs["type"] + np.tile(list("12"), 300)
    adata.obs["type_number"] = (adata.obs["type"] == "A") + np.linspace(0, 0.01, 600)
    with pytest.raises(ValueError, match=f"'{column}' cannot be told from the confounders"):
        cs.pp.correct(adata, "batch", "type", target="t", remove=column)
    assert not adata.uns


def test_mistakes_point_to_remove():
    adata = disturbed()[0]
    with pytest.raises(TypeError, match=r"remove=\['plate'\]"):
        cs.pp.correct(adata, ["batch", "plate"], "type")
    with pytest.raises(ValueError, match="only once"):
        corrected(adata, remove="type")


def test_it_is_saved_recorded_and_applied(tmp_path):
    adata = disturbed()[0]
    cs.pp.correct(adata, "batch", "type", target="t", remove=REMOVE, key_added="condo")
    correction = cs.Correction.from_anndata(load(save(adata, tmp_path / "cells.h5ad")))
    correction.save(tmp_path / "saved.npz")
    correction, new = cs.Correction.load(tmp_path / "saved.npz"), adata[::7, ::-1].copy()
    del new.obs["type"]
    assert correction.remove == tuple(REMOVE)
    np.testing.assert_allclose(cs.pp.apply(new, correction, out=True), new.layers["condo"])
    with pytest.warns(UserWarning, match="beyond the range of 'order'"):
        cs.pp.apply(ad.AnnData(new.X, new.obs.assign(order=5000), new.var), correction)
    with pytest.raises(ValueError, match="no cell whose 'plate' is 'p9'"):
        cs.pp.apply(ad.AnnData(new.X, new.obs.assign(plate="p9"), new.var), correction)
    with pytest.raises(KeyError, match="'order' is not a column"):
        cs.pp.apply(ad.AnnData(new.X, new.obs.drop(columns="order"), new.var), correction)


@pytest.mark.parametrize("container", [np.asarray, sp.csc_matrix])
def test_files_and_dask_give_the_result_in_memory(tmp_path, container):
    adata = disturbed()[0]
    expected = corrected(adata, remove=REMOVE)
    lazy = ad.AnnData(da.from_array(adata.X, chunks=(100, -1)), adata.obs, adata.var)
    np.testing.assert_allclose(corrected(lazy, remove=REMOVE).compute(), expected, atol=1e-8)
    path = save(ad.AnnData(container(adata.X), adata.obs, adata.var), tmp_path / "in.h5ad")
    flags = "--batch-key batch --confounder-keys type --target t --remove plate order --quiet"
    assert main(["correct", str(path), str(tmp_path / "out.h5ad"), *flags.split()]) == 0
    np.testing.assert_allclose(load(tmp_path / "out.h5ad").X, expected, atol=1e-8)
    assert fitted(adata, remove=REMOVE).scale.shape == (30, 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_real_replicates_come_together(data_folder):
    spread = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "designs.py"))["drift"](data_folder)
    assert spread["shift and run order"] < spread["shift"] < spread["before"]
    assert spread["shift and run order, from the controls"] < spread["before"]
