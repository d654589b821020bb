"""What a local map learns, against known truths."""

import numpy as np
import pytest
import scipy.sparse as sp
from local_studies import INDUCED, MARKERS, SKEWED, cells_of, fit_local, gap, gaussian, local, sparse
from scipy.stats import mannwhitneyu
from studies import annotate, corrected, dense, rmse

import condo_sc as cs


def test_recovers_each_types_scale_and_shift():
    adata, truth = gaussian()
    source = (adata.obs["batch"] == "s").to_numpy()
    assert rmse(local(adata)[source], truth[source]) < 0.2
    assert rmse(corrected(adata)[source], truth[source]) > 0.7
    np.testing.assert_array_equal(local(adata)[~source], adata.X[~source])


@pytest.mark.parametrize("n", [4, 15, 200])
def test_costs_little_where_one_map_is_right(n):
    errors = []
    for seed in range(3):
        adata, truth = gaussian({batch: dict.fromkeys("ABC", n) for batch in "ts"}, 200, specific=0, seed=seed)
        errors.append([rmse(local(adata), truth), rmse(corrected(adata), truth)])
    own, shared = np.mean(errors, axis=0)
    assert own < 1.05 * shared


def test_without_shrinkage_each_states_means_match():
    adata, _ = gaussian()
    assert gap(adata, local(adata, shrink=False)) < 0.01


def test_lifts_zeros_only_where_the_target_detects_more():
    adata = sparse()
    result = local(adata)
    assert sp.issparse(result)
    assert gap(adata, result) < 0.25 * gap(adata, adata.X)
    before, after = dense(adata.X), dense(result)
    means = [after[cells_of(adata, batch, "A"), INDUCED].mean(axis=0) for batch in "st"]
    np.testing.assert_allclose(*means, atol=0.3)
    for genes in (INDUCED, MARKERS["A"], MARKERS["C"]):
        others = cells_of(adata, "s", "B")
        assert ((after[others, genes] > 0) & (before[others, genes] == 0)).mean() < 0.01


def test_without_confounders_no_type_gains_anothers_markers():
    adata, rng = sparse({batch: dict.fromkeys("AB", 200) for batch in "ts"}), np.random.default_rng(0)
    values, source = dense(adata.X), (adata.obs["batch"] == "s").to_numpy()
    values[source] *= rng.random(values[source].shape) < 0.4
    adata.X = sp.csr_matrix(values)
    assert (dense(local(adata, None))[cells_of(adata, "s", "B"), MARKERS["A"]] > 0).mean() < 0.02


def test_the_parameters_name_the_lifted_genes():
    adata = sparse()
    before = dense(adata.X)
    cs.pp.correct(adata, "batch", "type", "s", "t", transform_type="local")
    gained = ((dense(adata.X) > 0) & (before == 0)).any(axis=0)
    assert cs.get.parameters(adata)["lifted"][gained].all()
    table = cs.get.parameters(adata, by_state=True)
    induced = table[table["gene"].isin(adata.var_names[INDUCED])]
    assert ((induced["lift_share"] > 0.5) == (induced["state"] == "A")).all()


def test_keep_zeros_lifts_none_and_its_opposite_is_dense():
    adata = sparse()
    kept = local(adata, keep_zeros=True)
    assert kept.nnz == adata.X.nnz
    assert not dense(kept)[dense(adata.X) == 0].any()
    moved = local(adata, keep_zeros=False)
    assert isinstance(moved, np.ndarray)
    assert moved.min() == 0
    assert gap(adata, moved) < 0.25 * gap(adata, adata.X)


@pytest.mark.filterwarnings("ignore:Only one side detects")
def test_each_type_s_rate_of_detection_becomes_the_target_s():
    adata = sparse()
    values, rng = dense(adata.X), np.random.default_rng(0)
    for kind, kept in zip("ABC", (0.3, 0.6, 1), strict=True):
        own = cells_of(adata, "s", kind)
        values[own] *= rng.random(values[own].shape) < kept
    adata.X = sp.csr_matrix(values)
    result = dense(local(adata))
    assert gap(adata, result > 0) < 0.4 * gap(adata, values > 0)
    for kind in "ABC":
        own, theirs = ((result[cells_of(adata, batch, kind)] > 0).mean(axis=0) for batch in "st")
        assert (own - np.maximum(theirs, (values[cells_of(adata, "s", kind)] > 0).mean(axis=0))).max() < 0.2


@pytest.mark.parametrize("keep_zeros", [None, False])
def test_a_rank_test_finds_nothing_without_a_batch_effect(keep_zeros):
    adata = sparse(effect=0, n_genes=600)
    result = dense(local(adata, keep_zeros=keep_zeros))
    for kind in "ABC":
        p = mannwhitneyu(result[cells_of(adata, "s", kind)], result[cells_of(adata, "t", kind)]).pvalue
        assert np.mean(p < 1e-3) < 0.01


@pytest.mark.filterwarnings("ignore:The target")
@pytest.mark.parametrize("labelled", [False, True])
def test_a_type_that_only_the_source_has_gets_the_shared_map(labelled):
    adata = sparse({"t": SKEWED["t"], "s": SKEWED["s"] | {"D": 60}})
    private = cells_of(adata, "s", "D")
    if not labelled:
        adata.obs.loc[private, "type"] = None
    shared, values = fit_local(adata), dense(adata.X)[private]
    expected = np.maximum(shared.scale["s"].to_numpy() * values + shared.shift["s"].to_numpy(), 0)
    np.testing.assert_allclose(dense(local(adata))[private][values > 0], expected[values > 0], atol=1e-3)


def test_unlabelled_cells_get_their_types_map():
    adata, truth = gaussian()
    hidden = np.arange(adata.n_obs) % 2 == 0
    adata.obs.loc[hidden, "type"] = None
    assert rmse(local(adata)[hidden], truth[hidden]) < 0.2


def test_sources_meet_in_a_type_that_the_target_lacks():
    every = dict.fromkeys("ABC", 100)
    adata, truth = gaussian({"t": {"A": 100, "B": 100}, "s": every, "u": every})
    result, known = local(adata), (adata.obs["type"] != "C").to_numpy()
    assert rmse(result[known], truth[known]) < 0.2
    assert gap(adata, result, "C", "su") < 0.2 * gap(adata, corrected(adata), "C", "su")


def test_a_source_that_shares_no_type_with_the_target_is_reached_through_another():
    adata, truth = gaussian({"t": {"A": 200}, "s": {"A": 200, "B": 200}, "u": {"B": 200}}, specific=0)
    assert rmse(local(adata), truth) < 1.2 * rmse(corrected(adata), truth)


@pytest.mark.parametrize("varies", [False, True])
def test_follows_a_continuous_confounder(varies):
    rng = np.random.default_rng(0)
    source = np.arange(1200) >= 600
    time = np.where(source, rng.beta(2, 1.2, 1200), rng.beta(1.2, 2, 1200))[:, None]
    truth = 4 * np.sin(3 * time + rng.uniform(0, 6, 40)) + rng.normal(size=(1200, 40))
    effect = rng.normal(size=40) + varies * 3 * (time - 0.5) * rng.normal(size=40)
    adata = annotate(truth + source[:, None] * effect, batch=np.where(source, "s", "t"), time=time[:, 0])
    own, shared = rmse(local(adata, "time"), truth), rmse(corrected(adata, "time"), truth)
    assert own < (0.5 if varies else 1.3) * shared


@pytest.mark.filterwarnings("ignore:Only one side detects")
def test_without_confounders_there_is_one_state():
    adata = sparse({"t": {"A": 200}, "s": {"A": 200}})
    assert set(cs.get.parameters(fit_local(adata, None), by_state=True)["state"]) == {"all"}
    assert gap(adata, local(adata, None), "A") < 0.3 * gap(adata, adata.X, "A")


def test_pairs_have_no_states():
    adata, _ = gaussian({batch: dict.fromkeys("ABCDEFGH", 1) for batch in "ts"}, specific=0)
    with pytest.warns(UserWarning, match="no states to tell apart"):
        result = local(adata)
    np.testing.assert_allclose(result, corrected(adata))


def test_nan_is_ignored_and_stays():
    adata, truth = gaussian()
    missing = np.random.default_rng(1).random(truth.shape) < 0.2
    missing[cells_of(adata, "t", "A"), 0] = missing[cells_of(adata, "s", "B"), 1] = True
    adata.X[missing] = np.nan
    result = local(adata)
    np.testing.assert_array_equal(np.isnan(result), missing)
    assert rmse(result[:, 2:], truth[:, 2:]) < 0.2


def test_a_large_mean_costs_no_precision():
    adata, truth = gaussian()
    adata.X = (1000 + adata.X / 10).astype(np.float32)
    assert rmse(local(adata), 1000 + truth / 10) < 0.02


def test_other_genes_are_left_alone():
    adata = sparse()
    result = dense(local(adata, genes=adata.var_names[:100]))
    np.testing.assert_array_equal(result[:, 100:], dense(adata.X)[:, 100:])
    assert result[cells_of(adata, "s", "A"), INDUCED].mean() > 1.5


def test_a_marker_that_the_source_never_detects_is_lifted_in_its_type():
    adata = sparse()
    values, marker = dense(adata.X), MARKERS["A"].start
    values[(adata.obs["batch"] == "s").to_numpy(), marker] = 0
    adata.X = sp.csr_matrix(values)
    with pytest.warns(UserWarning, match="Only one side detects"):
        result = dense(local(adata))[:, marker]
    assert result[cells_of(adata, "s", "A")].mean() == pytest.approx(result[cells_of(adata, "t", "A")].mean(), rel=0.15)
    own, theirs = ((result[cells_of(adata, batch, "B")] > 0).mean() for batch in "st")
    assert own < theirs + 0.03


def test_no_value_passes_the_range_of_the_data():
    adata = sparse(effect=3)
    assert local(adata).max() < 1.01 * adata.X.max()


def test_the_order_of_cells_and_genes_does_not_matter():
    adata, rng = sparse(), np.random.default_rng(0)
    cells, genes = rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)
    shuffled = local(adata[cells, genes].copy())
    np.testing.assert_allclose(dense(shuffled), dense(local(adata))[cells][:, genes], atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(30))
def test_odd_small_studies_stay_finite(seed):
    rng = np.random.default_rng(seed)
    n_cells, n_genes = rng.integers(24, 60), rng.choice([1, 2, 5, 30])
    values = rng.normal(size=(n_cells, n_genes)) * 10.0 ** rng.integers(-6, 7, n_genes)
    values = np.abs(values) if seed % 2 else values
    values *= rng.random(values.shape) < rng.choice([0.05, 0.5, 1], n_genes)
    values[:, rng.random(n_genes) < 0.2] = rng.choice([0, 2.5])
    values[rng.random(values.shape) < rng.choice([0, 0.3])] = np.nan
    batch, kind = np.array(list("tsu"))[np.arange(n_cells) % 3], rng.choice(list("AB"), n_cells)
    adata = annotate(values.astype(rng.choice(["f4", "f8"])), batch=batch, type=kind, age=rng.random(n_cells))
    options = {name: rng.choice([None, True, False]) for name in ("keep_zeros", "nonnegative")}
    confounders = ["type", None, "age", ["type", "age"]][rng.integers(4)]
    result = local(adata, confounders, shrink=bool(rng.integers(2)), **options)
    np.testing.assert_array_equal(np.isfinite(result), ~np.isnan(values))
