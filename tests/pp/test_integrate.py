import runpy
import warnings
from pathlib import Path

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from cell_types import make_cells, neighbour_shares

import condo_sc as cs
from condo_sc._states import components, match

SIZES = [[100, 20, 50, 40], [20, 100, 50, 0], [40, 40, 50, 0]]


@pytest.fixture(scope="module")
def integrated():
    return cs.pp.integrate(make_cells(SIZES), "batch", n_comps=12, copy=True)


def test_batches_mix_and_types_stay_apart(integrated):
    adata, private = integrated, integrated.obs["truth"] == "t3"
    pure, foreign = neighbour_shares(adata, adata.obsm["X_condo"])
    assert adata.obsm["X_condo"].shape == (510, 12)
    assert pure.mean() > 0.99
    assert foreign[adata.obs["truth"] == "t2"].mean() > 0.6  # Chance gives two thirds.
    assert foreign[private].mean() == 0
    assert neighbour_shares(adata, adata.X.toarray())[1].mean() < 0.1
    assert (make_cells(SIZES).X != adata.X).nnz == 0


def test_what_it_learned_embeds_more_cells_after_saving(integrated, tmp_path):
    integrated.write_h5ad(tmp_path / "all.h5ad")
    cs.Correction.from_anndata(anndata.read_h5ad(tmp_path / "all.h5ad"), "X_condo").save(tmp_path / "map.npz")
    new = make_cells(SIZES)[::7, ::-1].copy()
    cs.pp.apply(new, cs.Correction.load(tmp_path / "map.npz"))
    np.testing.assert_allclose(new.obsm["X_condo"], integrated.obsm["X_condo"][::7], atol=1e-4)


@pytest.mark.parametrize("kind", ["dense", "csc", "backed", "dask", "view"])
def test_every_container_gives_the_same_result(integrated, kind, tmp_path):
    adata = make_cells(SIZES)
    if kind == "backed":
        adata.write_h5ad(tmp_path / "cells.h5ad")
        adata = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    elif kind == "view":
        adata = adata[::-1]
    else:
        adata.X = {"dense": adata.X.toarray(), "csc": adata.X.tocsc(), "dask": da.from_array(adata.X, (99, -1))}[kind]
    with warnings.catch_warnings(action="ignore", category=anndata.ImplicitModificationWarning):
        cs.pp.integrate(adata, "batch", n_comps=12, n_jobs=2)
    order = adata.obs_names.get_indexer(integrated.obs_names)
    assert isinstance(adata.obsm["X_condo"], np.ndarray)
    np.testing.assert_allclose(adata.obsm["X_condo"][order], integrated.obsm["X_condo"], atol=1e-4)
    pd.testing.assert_series_equal(adata.obs["condo_state"].iloc[order], integrated.obs["condo_state"])


def test_cells_outside_the_sample_are_matched_and_mixed_too(monkeypatch):
    monkeypatch.setattr(components, "_SAMPLED_CELLS", 300)
    monkeypatch.setattr(match, "_SAMPLED_CELLS", 300)
    monkeypatch.setattr(match, "_SAMPLED_OF_A_BATCH", 100)
    adata = make_cells([[300, 100, 200], [100, 300, 200]])
    cs.pp.integrate(adata, "batch", n_comps=10)
    pure, foreign = neighbour_shares(adata, adata.obsm["X_condo"])
    assert adata.obs["condo_state"].notna().mean() > 0.95
    assert pure.mean() > 0.99
    assert foreign[adata.obs["truth"] == "t2"].mean() > 0.4


def test_only_the_marked_genes_are_read():
    adata = make_cells(SIZES)
    adata.var["highly_variable"] = np.arange(300) % 3 > 0
    few = adata[:, adata.var["highly_variable"]].copy()
    for one in (adata, few):
        cs.pp.integrate(one, "batch", n_comps=5)
    np.testing.assert_allclose(adata.obsm["X_condo"], few.obsm["X_condo"], atol=1e-4)


def test_a_batch_that_shares_nothing_is_embedded_and_stays_apart():
    adata = make_cells([[60, 60, 0, 0], [50, 50, 0, 0], [0, 0, 40, 40]])
    with pytest.warns(UserWarning, match="Batch 'b2' seems to share no cell state"):
        cs.pp.integrate(adata, "batch", n_comps=8)
    apart = (adata.obs["batch"] == "b2").to_numpy()
    pure, foreign = neighbour_shares(adata, adata.obsm["X_condo"])
    assert (pure[apart] == 1).all()
    assert (foreign[apart] == 0).all()
    assert neighbour_shares(adata, adata.obsm["X_condo"])[1][~apart].mean() > 0.4


def test_cells_without_a_batch_and_a_tiny_batch_give_finite_points():
    adata = make_cells([[60, 60], [50, 50], [1, 1]])
    adata.obs.loc[["cell0", "cell130"], "batch"] = np.nan
    with pytest.warns(UserWarning, match="no batch|'b2'") as heard:
        cs.pp.integrate(adata, "batch", n_comps=8)
    assert any("fewer than 10 cells" in str(one.message) for one in heard)
    assert np.isfinite(adata.obsm["X_condo"]).all()
    assert adata.obs["condo_state"][["cell0", "cell130"]].isna().all()


def test_few_features_give_fewer_components():
    adata = make_cells([[60, 60, 60], [50, 50, 50]])
    adata = anndata.AnnData(adata.X.toarray() @ np.random.default_rng(0).normal(size=(300, 12)), obs=adata.obs)
    with pytest.warns(UserWarning, match="12 components, not 30"):
        cs.pp.integrate(adata, "batch")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_comps": 0}, "whole number"),
        ({"layer_added": "a/b"}, "cannot be named"),
        ({"strength": -1}, "from 0 to"),
        ({"strength": np.nan}, "from 0 to"),
        ({"confounder_keys": "batch"}, "is both"),
    ],
)
def test_mistakes_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        cs.pp.integrate(make_cells(SIZES), "batch", **arguments)


def test_corrected_genes_close_the_gaps_within_types():
    adata = make_cells(SIZES)
    cs.pp.integrate(adata, "batch", n_comps=12, layer_added="fixed")
    means = [
        pd.DataFrame(values.toarray(), adata.obs_names).groupby([adata.obs["truth"], adata.obs["batch"]], observed=True)
        for values in (adata.X, adata.layers["fixed"])
    ]
    before, after = (one.mean().loc["t2"].var().mean() for one in means)
    assert after < 0.25 * before
    assert cs.Correction.from_anndata(adata, "fixed").options["transform_type"] == "local"


def test_a_dask_cluster_gives_the_same_result(integrated):
    distributed = pytest.importorskip("distributed")
    adata = make_cells(SIZES)
    adata.X = da.from_array(adata.X, (150, -1))
    with distributed.Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None):
        cs.pp.integrate(adata, "batch", n_comps=12)
    np.testing.assert_array_equal(adata.obsm["X_condo"], integrated.obsm["X_condo"])


def test_labels_that_are_swapped_in_one_batch_get_a_warning():
    adata = make_cells([[50, 50, 50, 50], [40, 40, 40, 40]])
    truth = adata.obs["truth"].astype(str)
    adata.obs["label"] = truth.where(adata.obs["batch"] == "b0", truth.replace({"t0": "t1", "t1": "t0"}))
    with pytest.warns(UserWarning, match="seem to differ in meaning"):
        cs.pp.integrate(adata, "batch", "label", n_comps=12)


def test_real_batches_mix_and_stay_pure(data_folder):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "integration.py"))
    adata = benchmark["read"](data_folder, "pbmc_3chemistries")
    before, after = (benchmark["neighbourhoods"](adata, benchmark[name](adata)) for name in ("uncorrected", "condo"))
    assert 1 - after["mixing"] < (1 - before["mixing"]) / 2
    assert after["purity"] > before["purity"]


def test_corrected_genes_keep_the_response_to_a_condition():
    adata = cs.datasets.simulate(3000, 200, n_batches=6, skew=1, sparse=False, effect=0.5)
    treated = adata.obs["batch"].isin(["v4", "v5", "v6"]).to_numpy()
    adata.obs["treated"] = treated
    adata.X[treated, :10] += 2
    cs.pp.integrate(adata, "batch", confounder_keys="treated", layer_added="fixed")
    before, after = (
        pd.DataFrame(x).groupby(adata.obs["batch"].to_numpy()).mean() for x in (adata.X, adata.layers["fixed"])
    )
    np.testing.assert_allclose(after[3:].mean() - after[:3].mean(), before[3:].mean() - before[:3].mean(), atol=0.1)
    assert after[3:].std().mean() < before[3:].std().mean() / 3


@pytest.mark.parametrize("chemistries", ["aaababbb", "aaaaaabb"])
def test_a_chemistry_that_one_condition_used_more_makes_no_difference_in_the_genes(chemistries):
    adata = cs.datasets.simulate(4000, 200, n_batches=2, skew=1, sparse=False)
    rng, first = np.random.default_rng(0), (adata.obs["batch"] == "v1").to_numpy()
    of_a, of_b = (np.flatnonzero(np.array(list(chemistries)) == name) for name in "ab")
    sample = np.where(first, rng.choice(of_a, 4000), rng.choice(of_b, 4000))
    adata.obs["sample"], adata.obs["treated"] = sample, (treated := sample >= 4)
    cs.pp.integrate(adata, ["batch", "sample"], confounder_keys="treated", layer_added="fixed")
    before, after = (x[treated].mean(axis=0) - x[~treated].mean(axis=0) for x in (adata.X, adata.layers["fixed"]))
    assert np.linalg.norm(after) < np.linalg.norm(before) / 3


@pytest.mark.filterwarnings("ignore:.*(never detect|only zeros there|not detected)")
def test_a_panel_among_whole_batches_is_named_and_is_not_the_target():
    adata = cs.datasets.simulate(3000, 400, n_batches=3, sparse=False)
    adata.X[(adata.obs["batch"] == "v1").to_numpy(), 100:] = 0
    with pytest.warns(UserWarning, match="Batch 'v1' has only zeros"):
        cs.pp.integrate(adata, "batch", layer_added="fixed")
    assert cs.Correction.from_anndata(adata, "fixed").target != "v1"


def test_a_cell_that_lacks_one_batch_column_keeps_the_other():
    adata = make_cells([[150, 100, 80], [80, 150, 100]])
    first = adata.obs["batch"] == "b0"
    adata.obs["donor"] = pd.Series(np.arange(660) % 2, adata.obs_names).astype(str).where(first)
    cs.pp.integrate(adata, ["batch", "donor"])
    assert adata.obs["condo_state"].notna().mean() > 0.95
    fitted = adata.obsm.pop("X_condo")
    cs.pp.apply(adata, cs.Correction.from_anndata(adata, "X_condo"), key_added="X_again")
    np.testing.assert_allclose(adata.obsm["X_again"], fitted, atol=1e-3)


def test_a_batch_column_that_equals_the_condition_is_refused():
    adata = cs.datasets.simulate(600, 100)
    adata.obs["treated"], adata.obs["lane"] = adata.obs["batch"] == "v1", np.arange(600) % 3
    with pytest.raises(ValueError, match="'batch' follows from 'treated'"):
        cs.pp.integrate(adata, ["batch", "lane"], confounder_keys="treated")


def test_the_warning_says_what_becomes_of_cells_with_no_batch():
    adata = make_cells(SIZES)
    adata.obs.loc[adata.obs_names[-5:], "batch"] = np.nan
    with pytest.warns(UserWarning, match="5 cells have no batch.*get no state\\.$"):
        cs.pp.match(adata, "batch", key_added="state")
    with pytest.warns(UserWarning, match="5 cells have no batch.*placed as those of 'b0'"):
        cs.pp.integrate(adata, "batch")
    correction, last = cs.Correction.from_anndata(adata), adata[-5:].copy()
    with pytest.warns(UserWarning, match="5 cells have no batch.*placed as those of 'b0'"):
        cs.pp.apply(adata, correction, key_added="X_again")
    placed = cs.pp.apply(last, correction, source="b0", out=True)
    for key in ("X_condo", "X_again"):
        np.testing.assert_allclose(adata.obsm[key][-5:], placed, atol=1e-4)


def test_a_list_in_place_of_the_label_key_is_explained():
    adata = make_cells(SIZES)
    with pytest.raises(TypeError, match=r"third argument.*label_key='truth'.*confounder_keys"):
        cs.pp.integrate(adata, "batch", ["truth"])
    with pytest.raises(TypeError, match=r"label_key takes the name of one column, not a list"):
        cs.pp.match(adata, "batch", ["truth"])
