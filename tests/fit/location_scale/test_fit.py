"""Shifts alone, genes that a batch lacks, the range of the result, and the absence of cliffs."""

import numpy as np
import pytest
from depth_studies import counts, type_gaps
from scipy.stats import mannwhitneyu
from studies import annotate, corrected, dense, fitted, rmse, skewed, study

import condo_sc as cs

pytestmark = pytest.mark.filterwarnings("ignore:Genes are detected|The target 't' detects")


def test_a_shift_is_the_linear_models_in_a_balanced_design():
    adata = study({"t": {"A": 40, "B": 40}, "s": {"A": 40, "B": 40}}).adata
    table = cs.get.parameters(fitted(adata, transform_type="shift", model="linear", shrink=False))
    design = np.c_[adata.obs["type"] == "A", adata.obs["type"] == "B", adata.obs["batch"] == "s"].astype(float)
    np.testing.assert_allclose(table["shift"], -np.linalg.lstsq(design, adata.X, rcond=None)[0][-1])
    assert (table["scale"] == 1).all()
    assert (table["status"] == "shift only").all()
    assert table["scale_se"].isna().all()


@pytest.mark.parametrize("keep_zeros", [True, False])
def test_a_shift_of_counts_keeps_its_scale_and_narrows_the_gap(keep_zeros):
    adata = counts(np.random.default_rng(0), 3, n_genes=200)
    correction = fitted(adata, transform_type="shift", keep_zeros=keep_zeros)
    assert (correction.scale["s"] == 1).all()
    assert rmse(type_gaps(adata, cs.pp.apply(adata, correction, out=True)), 0) < 0.6 * rmse(
        type_gaps(adata, adata.X), 0
    )


def test_no_error_is_given_for_a_scale_that_was_not_fitted():
    adata = skewed().adata
    source = (adata.obs["batch"] == "s").to_numpy()
    adata.X[source, 0], adata.X[source, 1] = 3, np.nan
    table = cs.get.parameters(fitted(adata))
    assert table["status"][:3].tolist() == ["shift only", "absent", "corrected"]
    np.testing.assert_array_equal(table["scale_se"].isna(), table["status"] != "corrected")


@pytest.mark.parametrize("options", [{}, {"shrink": False}, {"transform_type": "shift"}, {"divergence": "mmd"}])
@pytest.mark.parametrize("n_target", [10, 400])
@pytest.mark.parametrize("value", [np.nan, 0])
def test_a_gene_that_the_target_lacks_is_mapped_onto_the_largest_batch(value, n_target, options):
    sizes = {"t": {"A": n_target, "B": n_target}, "u": {"A": 40, "B": 20}, "big": {"A": 30, "B": 60}}
    adata = study(sizes, n_genes=12).adata
    t, u, big = ((adata.obs["batch"] == batch).to_numpy() for batch in sizes)
    adata.X[u, 0] += 5
    adata.X[t, 0] = value
    result = corrected(adata, **options)[:, 0]
    np.testing.assert_array_equal(result[~u], adata.X[~u, 0])
    first = (adata.obs["type"] == "A").to_numpy()
    assert abs(result[u & first].mean() - result[big & first].mean()) < 0.6


def test_a_gene_that_few_shallow_cells_missed_is_still_corrected():
    adata = counts(np.random.default_rng(0), 10, n_cells=80)
    values = dense(adata.X)
    missed = ~values[:40].any(axis=0) & values[40:].any(axis=0)
    assert dense(corrected(adata))[40:, missed].mean() < 0.8 * values[40:, missed].mean()


def test_a_marker_that_matches_is_not_raised_for_its_traces_in_other_types():
    rng = np.random.default_rng(0)
    adata = counts(rng, 0.7, n_genes=200)
    adata.X = dense(adata.X)
    marked, target = (adata.obs["type"] == "1").to_numpy(), (adata.obs["batch"] == "t").to_numpy()
    traces = rng.normal(1.5, 0.2, adata.n_obs) * (rng.random(adata.n_obs) < np.where(target, 0.5, 0.02))
    adata.X[:, 0] = np.where(marked, rng.normal(4.5, 0.5, adata.n_obs), traces)
    assert abs(type_gaps(adata, corrected(adata))[1, 0]) < 0.2


@pytest.mark.parametrize("options", [{}, {"keep_zeros": False}, {"transform_type": "shift"}])
@pytest.mark.parametrize("depth", [0.1, 8])
def test_no_value_passes_the_largest_of_the_data(depth, options):
    adata = counts(np.random.default_rng(0), depth, n_genes=300)
    assert dense(corrected(adata, **options)).max() <= 1.004 * adata.X.max()


def test_cells_outside_the_fit_have_no_say():
    adata = counts(np.random.default_rng(0), 0.5, n_cells=300)
    chosen = np.arange(300) % 3 == 0
    whole, part = fitted(adata, fit_on=chosen), fitted(adata[chosen].copy())
    np.testing.assert_allclose(np.c_[whole.scale, whole.shift], np.c_[part.scale, part.shift], atol=1e-9)


@pytest.mark.parametrize("side", ["s", "t"])
@pytest.mark.parametrize("n_genes", [2, 3, 40])
def test_a_gene_that_hardly_varies_on_one_side_keeps_its_scale(n_genes, side):
    values, batch = np.random.default_rng(0).normal(8, 1, (40, n_genes)), np.repeat(["t", "s"], 20)
    values[batch == side, 0] = 2 + values[batch == side, 0] / 50
    assert cs.get.parameters(fitted(annotate(values, batch=batch), []))["scale"][0] == 1


@pytest.mark.parametrize("sparse", [False, True])
def test_no_number_of_genes_is_a_cliff(sparse):
    adata = counts(np.random.default_rng(0), 0.6, n_genes=203) if sparse else skewed(203).adata

    def first_scales(n_genes):
        return np.log(fitted(adata[:, :n_genes].copy(), keep_zeros=sparse).scale["s"][:40].to_numpy())

    for n_genes in (49, 50, 99, 100, 199, 200):
        assert np.median(np.abs(first_scales(n_genes + 1) - first_scales(n_genes))) < 0.01


def test_tied_levels_are_no_cliff():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 400))
    values[30:] = 1.3 * values[30:] + rng.normal(0, 0.3, 400)
    values += 5 - values.mean(axis=0)
    adata = annotate(values, batch=np.repeat(["t", "s"], 30))
    nudged = annotate(values + 1e-9 * rng.normal(size=400), batch=adata.obs["batch"].to_numpy())
    assert rmse(corrected(adata, []), corrected(nudged, [])) < 1e-5


def test_keeping_zeros_or_not_hardly_matters_where_the_target_detects_less():
    adata = counts(np.random.default_rng(0), 2, n_genes=300)
    kept, moved = (dense(corrected(adata, keep_zeros=flag)) for flag in (True, False))
    assert rmse(type_gaps(adata, kept), type_gaps(adata, moved)) < 0.3 * rmse(type_gaps(adata, adata.X), 0)
    assert np.mean(moved[dense(adata.X) == 0] > 0) < 0.02


def test_zeros_are_lifted_where_the_target_clearly_detects_more():
    adata = counts(np.random.default_rng(0), 0.1, n_genes=300)
    kept, moved = (rmse(type_gaps(adata, corrected(adata, keep_zeros=flag)), 0) for flag in (True, False))
    assert moved < kept


@pytest.mark.parametrize("options", [{}, {"keep_zeros": False}, {"keep_zeros": False, "transform_type": "shift"}])
def test_a_rank_test_finds_nothing_between_halves_of_cells_that_vary_in_depth(options):
    rng = np.random.default_rng(0)
    raw = rng.poisson(np.exp(rng.normal(0, 1.5, 400) + rng.normal(0, 0.5, (600, 1))))
    adata = annotate(np.log1p(1e4 * raw / raw.sum(axis=1, keepdims=True)), batch=np.repeat(["t", "s"], 300))
    result = corrected(adata, [], **options)
    assert np.mean(mannwhitneyu(result[:300], result[300:]).pvalue < 0.001) < 0.01
