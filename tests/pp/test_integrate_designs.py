"""What integration must keep, and the ways to tell it of a study's design."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from cell_types import make_cells
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

import condo_sc as cs

pytestmark = pytest.mark.filterwarnings("ignore:.*(counterpart|share no cell state|only one cell state)")


def study(rng, logs, **obs):
    rates = np.exp(logs + rng.normal(0, 0.8, logs.shape[1]))
    counts = rng.poisson(1500 * rates / rates.sum(axis=1, keepdims=True))
    values = np.log1p(1e3 * counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
    return ad.AnnData(values, obs=pd.DataFrame(obs).rename(index=str))


def programmes(rng, n, size, share=1.0):
    return rng.normal(0, size, (n, 300)) * (rng.random((n, 300)) < share)


def neighbours(adata):
    points = adata.obsm["X_condo"]
    return np.argsort(cdist(points, points), axis=1)[:, 1:11]


def alike(adata, key):
    values = adata.obs[key].to_numpy()
    return (values[neighbours(adata)] == values[:, None]).mean(axis=1)


def treated(seed, effect, crossed=False):
    """Six donors and three types. The treatment changes the first type alone."""
    rng, donor = np.random.default_rng(seed), np.repeat(np.arange(6), 130)
    kind, group = rng.integers(3, size=780), rng.integers(2, size=780) if crossed else donor % 2
    logs = programmes(rng, 3, 1.5, 0.2)[kind] + programmes(rng, 6, 0.2)[donor]
    logs += np.outer(group * (kind == 0), programmes(rng, 1, effect))
    return study(rng, logs, donor=donor, kind=kind, group=group)


@pytest.mark.parametrize("seed", range(3))
def test_batches_that_follow_each_other_in_time_are_not_folded(seed):
    rng, batch = np.random.default_rng(seed), np.repeat(np.arange(3), 250)
    time = (batch + rng.uniform(0, 0.9, 750)) / 3
    logs = programmes(rng, 1, 2, 0.5) * np.tanh(5 * (time[:, None] - rng.random(300))) / 2
    adata = cs.pp.integrate(study(rng, logs + programmes(rng, 3, 0.05)[batch], batch=batch), "batch", copy=True)
    assert np.abs(time[neighbours(adata)] - time[:, None]).mean() < 0.1  # Folded, it is 0.3.


def test_short_noisy_windows_of_time_keep_their_order():
    errors = []
    for seed in range(6):
        rng, batch = np.random.default_rng(seed), np.repeat(np.arange(4), 200)
        time = (batch + rng.uniform(0, 0.8, 800)) / 4
        logs = programmes(rng, 1, 1.5, 0.5) * np.tanh(5 * (time[:, None] - rng.random(300))) / 2
        adata = cs.pp.integrate(study(rng, logs + programmes(rng, 4, 0.05)[batch], batch=batch), "batch", copy=True)
        after = np.abs(time[neighbours(adata)] - time[:, None]).mean()
        adata.obsm["X_condo"] = PCA(30, random_state=0).fit_transform(adata.X)
        errors.append(after / np.abs(time[neighbours(adata)] - time[:, None]).mean())
    assert np.mean(errors) < 1.05


@pytest.mark.parametrize("keys", ["sample", ["chemistry", "sample"]])
@pytest.mark.parametrize("seed", range(2))
def test_close_replicates_do_not_hide_how_far_chemistries_lie_apart(keys, seed):
    rng, sample = np.random.default_rng(seed), np.repeat(np.arange(8), 120)
    kind, chemistry = rng.integers(4, size=960), sample // 4
    logs = programmes(rng, 4, 1.5, 0.2)[kind] + programmes(rng, 2, 0.4)[chemistry]
    logs += programmes(rng, 8, 0.5)[2 * kind + chemistry]
    adata = study(rng, logs, sample=sample, chemistry=chemistry, kind=kind)
    cs.pp.integrate(adata, keys)
    assert alike(adata, "chemistry").mean() < 0.6
    assert alike(adata, "kind").mean() > 0.98


def test_a_cycle_is_mixed_and_keeps_its_phase():
    rng = np.random.default_rng(0)
    batch, phase = rng.integers(3, size=600), rng.uniform(0, 2 * np.pi, 600)
    logs = programmes(rng, 1, 1, 0.3) * np.cos(phase[:, None] - rng.uniform(0, 7, 300)) + programmes(rng, 3, 0.3)[batch]
    adata = cs.pp.integrate(study(rng, logs, batch=batch), "batch", copy=True)
    assert alike(adata, "batch").mean() < 0.45
    assert np.cos(phase[neighbours(adata)] - phase[:, None]).mean() > 0.9


@pytest.mark.parametrize("seed", range(2))
def test_each_patient_s_own_cells_stay_apart_and_have_no_state(seed):
    rng, batch = np.random.default_rng(seed), np.repeat(np.arange(3), 250)
    kind = rng.choice(4, 750, p=[0.2, 0.2, 0.2, 0.4])
    logs = programmes(rng, 4, 1.3, 0.25)[kind] + programmes(rng, 3, 0.15)[batch]
    logs += programmes(rng, 3, 1.1, 0.2)[batch] * (own := kind == 3)[:, None]
    adata = cs.pp.integrate(study(rng, logs, batch=batch), "batch", copy=True)
    assert alike(adata, "batch")[own].mean() > 0.95 > 0.45 > alike(adata, "batch")[~own].mean()
    assert adata.obs["condo_state"].isna().eq(own).mean() > 0.98


@pytest.mark.parametrize("crossed", [False, True])
def test_a_condition_is_kept_where_it_acts_and_donors_mix(crossed):
    adata = cs.pp.integrate(treated(0, 0.35, crossed), "donor", confounder_keys="group", copy=True)
    acts = (adata.obs["kind"] == 0).to_numpy()
    assert alike(adata, "group")[acts].mean() > 0.9
    assert alike(adata, "donor").mean() < 0.35
    again = cs.pp.apply(
        ad.AnnData(adata.X, adata.obs[["donor"]], adata.var), cs.Correction.from_anndata(adata), out=True
    )
    np.testing.assert_allclose(again, adata.obsm["X_condo"], atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_condition_with_no_effect_is_given_none(seed):
    adata = cs.pp.integrate(treated(seed, 0), "donor", confounder_keys="group", copy=True)
    assert alike(adata, "group").mean() < 0.55


@pytest.mark.parametrize(("values", "message"), [("donor", "cannot be told apart"), ("number", "into 780 parts")])
def test_conditions_that_cannot_be_kept_are_refused(values, message):
    adata = treated(0, 0)
    adata.obs["kept"] = adata.obs.assign(number=np.linspace(0, 1, 780))[values]
    with pytest.raises(ValueError, match=message):
        cs.pp.integrate(adata, "donor", confounder_keys="kept")


def test_crossed_columns_are_both_removed_and_the_record_is_scored_again():
    rng = np.random.default_rng(0)
    site, donor, kind = rng.integers(2, size=800), rng.integers(4, size=800), rng.integers(3, size=800)
    logs = programmes(rng, 3, 1.5, 0.2)[kind] + programmes(rng, 2, 0.4)[site] + programmes(rng, 4, 0.3)[donor]
    adata = study(rng, logs, site=site, donor=donor, kind=kind.astype(str))
    cs.pp.integrate(adata, ["site", "donor"])
    assert alike(adata, "site").mean() < 0.6
    assert alike(adata, "donor").mean() < 0.35
    assert alike(adata, "kind").mean() > 0.99
    assert len(cs.metrics.evaluate(adata, confounder_keys="kind", cv=2))


def test_at_no_strength_each_batch_moves_as_a_whole():
    adata = make_cells([[80, 60, 70], [60, 80, 70]], effect=0.6)
    misfit = []
    for strength in (0, 1):
        mapping = cs.Correction.from_anndata(cs.pp.integrate(adata, "batch", strength=strength, copy=True))._map
        misfit.append(np.ptp(mapping.offsets, axis=1).max())
    assert misfit[0] < 1e-3 < 0.1 < misfit[1]


def test_an_embedding_of_the_user_s_own_is_integrated_in_any_units():
    adata = make_cells([[80, 20, 50], [20, 80, 50]])
    centred = adata.X.toarray() - adata.X.toarray().mean(axis=0)
    adata.obsm["X_own"] = centred @ np.linalg.svd(centred, full_matrices=False)[2][:20].T
    adata.obsm["X_small"], adata.X = adata.obsm["X_own"] / 1024, None
    found = [cs.pp.integrate(adata, "batch", obsm=key, copy=True) for key in ("X_own", "X_small")]
    np.testing.assert_allclose(*(one.obsm["X_condo"] for one in found), atol=1e-3)
    assert alike(found[0], "truth").mean() > 0.99
    assert alike(found[0], "batch")[adata.obs["truth"] == "t2"].mean() < 0.65


def test_the_zeros_of_an_outer_join_give_the_result_of_an_inner_one():
    adata = make_cells([[80, 60, 70], [60, 70, 70]])
    sides = [adata[adata.obs["batch"] == "b0"], adata[adata.obs["batch"] == "b1", :200]]
    outer, inner = (cs.pp.integrate(ad.concat(sides, join=join), "batch", copy=True) for join in ("outer", "inner"))
    assert outer.obs["condo_state"].notna().all()
    assert alike(outer, "batch").mean() == pytest.approx(alike(inner, "batch").mean(), abs=0.05)


def test_the_seed_has_no_say():
    found = [cs.pp.integrate(treated(0, 0), "donor", rng=seed, copy=True) for seed in (1, 2)]
    np.testing.assert_array_equal(*(one.obsm["X_condo"] for one in found))
    assert cs.Correction.from_anndata(found[0]).options["converged"]


@pytest.mark.parametrize("apart", [False, True])
def test_conditions_that_share_a_batch_differ_in_its_genes_no_more_than_before(apart):
    """No batch holds every condition. Two further batches may hold one of their own."""
    adata = make_cells([[60, 60]] * (5 if apart else 3), effect=0.5)
    batch, half = adata.obs["batch"].cat.codes.to_numpy(), np.arange(adata.n_obs) % 2
    adata.obs["condition"] = pd.Categorical(np.where(batch < 3, (batch + half) % 3, 3))
    cs.pp.integrate(adata, "batch", confounder_keys="condition", layer_added="fixed")

    def gap(values, first, second):
        return np.square(values[first].mean(axis=0) - values[second].mean(axis=0)).mean()

    before, after = adata.X.toarray(), adata.layers["fixed"].toarray()
    for one in range(3):
        halves = (batch == one) & (half == 0), (batch == one) & (half == 1)
        assert gap(after, *halves) < 1.5 * gap(before, *halves)
    for first, second in [(0, 1), (1, 2), (3, 4)][: 2 + apart]:
        assert gap(after, batch == first, batch == second) < gap(before, batch == first, batch == second) / 3
