"""Shrinkage, standard errors and the map that keeps zeros."""

from contextlib import nullcontext

import numpy as np
import pytest
from depth_studies import counts
from scipy.stats import mannwhitneyu
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.neighbors import NearestNeighbors
from studies import PAPER, annotate, corrected, dense, fitted, rmse, study

import condo_sc as cs


def test_shrinkage_helps_small_studies_and_fades_in_large_ones():
    def errors(n):
        adata, truth, *_ = study({"t": {"A": n, "B": n}, "s": {"A": n, "B": n}}, n_genes=400)
        shrunk, own = corrected(adata), corrected(adata, shrink=False)
        return rmse(shrunk, truth), rmse(own, truth), rmse(shrunk, own)

    shrunk, own, _ = errors(4)
    assert shrunk < 0.95 * own
    _, own, difference = errors(3000)
    assert difference < 0.3 * own


@pytest.mark.parametrize("n_genes", [1, 2, 5, 20])
def test_shrinkage_is_harmless_in_a_small_panel(n_genes):
    studies = [study({"t": {"A": 30, "B": 8}, "s": {"A": 8, "B": 30}}, n_genes, seed) for seed in range(15)]
    shrunk, own = (np.mean([rmse(corrected(s.adata, shrink=flag), s.truth) for s in studies]) for flag in (True, False))
    assert shrunk < 1.05 * own


def test_a_few_genes_with_a_real_effect_keep_it():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1000, 1000))
    values[500:, :5] = values[500:, :5] * 3 + 5
    result = corrected(annotate(values, batch=np.repeat(["t", "s"], 500)), [])
    np.testing.assert_allclose(result[500:, :5].mean(axis=0), 0, atol=0.25)
    np.testing.assert_allclose(result[500:, :5].std(axis=0), 1, atol=0.3)
    assert rmse(result[:, 5:], values[:, 5:]) < 0.02


@pytest.mark.parametrize("keep_zeros", [False, True])
def test_without_shrinkage_genes_do_not_see_each_other(keep_zeros):
    adata = counts(np.random.default_rng(0), 0.8)
    whole, part = (dense(corrected(data, shrink=False, keep_zeros=keep_zeros)) for data in (adata, adata[:, :7].copy()))
    np.testing.assert_allclose(whole[:, :7], part, rtol=1e-9)


@pytest.mark.parametrize("factor", [1e-6, 1e4])
def test_units_do_not_matter(factor):
    adata = study({"t": {"A": 30, "B": 8}, "s": {"A": 8, "B": 30}}, n_genes=500).adata
    expected = corrected(adata)
    adata.X = adata.X * factor
    np.testing.assert_allclose(corrected(adata) / factor, expected, atol=1e-4)


@pytest.mark.parametrize("shrink", [False, True])
@pytest.mark.parametrize(("sparse", "age"), [(False, False), (False, True), (True, False)])
def test_intervals_cover_the_truth(sparse, age, shrink):
    adata = cs.datasets.simulate(1000, 800, sparse=sparse, age=age)
    table = cs.get.parameters(fitted(adata, ["cell_type", "age"][: 1 + age], "v2", "v1", shrink=shrink))
    for name in ("scale", "shift"):
        covered = np.abs(table[name] - adata.varm[f"true_{name}"]["v2"].to_numpy()) < 1.96 * table[f"{name}_se"]
        assert (0.87 if sparse else 0.92) < covered[table["status"] == "corrected"].mean() < 0.99


def test_the_map_of_non_zero_values_is_recovered():
    adata = cs.datasets.simulate(8000, 400)
    result = corrected(adata, "cell_type", "v2", "v1")
    assert rmse(result.data, adata.layers["truth"].data) < 0.08 * rmse(adata.X.data, adata.layers["truth"].data)


def test_zeros_can_be_kept_among_signed_values():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(8000, 20)) * (rng.random((8000, 20)) < 0.3)
    values = np.where(truth != 0, 2 * truth + 1, 0)
    adata = annotate(np.vstack([truth[:4000], values[4000:]]), batch=np.repeat(["t", "s"], 4000))
    result = corrected(adata, [], keep_zeros=True)
    np.testing.assert_array_equal(result == 0, truth == 0)
    assert rmse(result, truth) < 0.03


@pytest.mark.parametrize("options", [{}, {"keep_zeros": False}, {"shrink": False}, {"model": "gp"}])
def test_silent_and_rare_genes_do_not_explode(options):
    adata = counts(np.random.default_rng(1), 0.7, n_cells=300)
    result = dense(corrected(adata, **options))
    assert 0 <= result.min() <= result.max() < 2 * adata.X.max()


def test_the_papers_map_has_no_floor():
    adata = counts(np.random.default_rng(1), 0.7)
    correction, source = fitted(adata, **PAPER), (adata.obs["batch"] == "s").to_numpy()
    expected = dense(adata.X)[source] * correction.scale["s"].to_numpy() + correction.shift["s"].to_numpy()
    np.testing.assert_allclose(corrected(adata, **PAPER)[source], expected)
    assert expected.min() < 0


@pytest.mark.filterwarnings("ignore:The target 't' detects")
@pytest.mark.parametrize("depth", [0.15, 6])
def test_a_wide_gap_in_depth_warns_and_does_not_blur_types(depth):
    adata = counts(np.random.default_rng(2), depth)
    with pytest.warns(UserWarning, match="keep_zeros=False.*dot plot.*rank test") if depth < 1 else nullcontext():
        result = dense(corrected(adata, keep_zeros=True))

    def alike(values, key):
        neighbours = NearestNeighbors(n_neighbors=10).fit(PCA(10, random_state=0).fit_transform(values)).kneighbors()[1]
        labels = adata.obs[key].to_numpy(str)
        return np.mean(labels[neighbours.T] == labels)

    assert alike(result, "type") >= alike(dense(adata.X), "type")
    assert alike(result, "batch") < alike(dense(adata.X), "batch") - 0.1


@pytest.mark.parametrize("keep_zeros", [True, False])
def test_halves_of_one_batch_are_left_nearly_alone(keep_zeros):
    rng = np.random.default_rng(3)
    adata = counts(rng, 1)
    assert rmse(corrected(adata, keep_zeros=keep_zeros), adata.X) < 0.03 * dense(adata.X).std()
    adata.obs["batch"] = rng.permutation(adata.obs["batch"])
    result, source = dense(corrected(adata, keep_zeros=keep_zeros)), (adata.obs["batch"] == "s").to_numpy()
    assert np.mean(mannwhitneyu(result[source], result[~source]).pvalue < 0.001) <= 0.01


def test_bladderbatch_mixes_and_keeps_its_cancer_signal():
    adata = cs.datasets.bladderbatch()
    adata = adata[adata.obs["batch"].isin(["2", "5"])].copy()
    adata.obs["tumour"] = adata.obs["cancer"] == "Cancer"
    result = corrected(adata, "tumour", 2, 5)
    assert silhouette_score(result, adata.obs["batch"]) < 0 < silhouette_score(adata.X, adata.obs["batch"])
    assert silhouette_score(result, adata.obs["tumour"]) > silhouette_score(adata.X, adata.obs["tumour"])


@pytest.mark.filterwarnings("ignore:.*(not logged|normalised otherwise)")
@pytest.mark.parametrize("genes", [slice(None), slice(1)])
@pytest.mark.parametrize("factor", [1e-3, 1e3])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_source_in_other_units(sparse, factor, genes):
    adata = cs.datasets.simulate(2000, 200, sparse=sparse, effect=0, density=0.4 if sparse else None)
    truth = dense(adata.X)
    adata.X = truth.copy()
    adata.X[1000:, genes] *= factor
    assert rmse(corrected(adata, "cell_type", "v2", "v1")[1000:, genes], truth[1000:, genes]) < 0.1


@pytest.mark.parametrize("slope", [0, 0.3])
@pytest.mark.parametrize("model", ["gp", "linear", "mixture"])
@pytest.mark.parametrize(("n_target", "n_source"), [(20, 20), (200, 30), (12, 200)])
def test_a_confounder_that_hardly_matters_does_not_bias_the_scale(n_target, n_source, model, slope):
    rng = np.random.default_rng(0)
    age = rng.normal(size=n_target + n_source)
    values = rng.normal(size=(len(age), 600)) + np.outer(age, slope * rng.normal(size=600))
    adata = annotate(values, batch=np.repeat(["t", "s"], [n_target, n_source]), age=age)
    assert fitted(adata, "age", model=model).scale["s"].median() == pytest.approx(1, abs=0.06)
