"""Hidden batches, against known ones and against R's sva."""

import numpy as np
import oracles
import pandas as pd
import pytest
from studies import annotate

import condo_sc as cs

find = cs.tl.surrogate_variables


def study(seed, n=40, responding=200, purity=0.0):
    """The hidden batch agrees with the group in three samples of four."""
    rng, group = np.random.default_rng(seed), np.arange(n) % 2
    hidden = np.where(np.arange(n) % 8 < 6, group, 1 - group)
    x = rng.normal(8, 0.5, (n, 1500)) + np.outer(hidden, rng.normal(0, 0.8, 1500) * (rng.random(1500) < 0.5))
    x[:, :responding] += np.outer(group * rng.normal(1, purity, n), rng.choice([-1.2, 1.2], responding))
    return annotate(x, group=np.array(["a", "b"])[group], hidden=hidden)


def explained(factors, labels):
    wanted, factors = pd.get_dummies(labels).to_numpy(float), np.c_[factors, np.ones(len(labels))]
    return 1 - (wanted - factors @ np.linalg.lstsq(factors, wanted)[0]).var(axis=0).sum() / wanted.var(axis=0).sum()


def called(adata, found):
    adata.obs = adata.obs.join(found)
    return cs.tl.differential_expression(adata, "group", "a", "b", covariate_keys=list(found))["fdr"].to_numpy() < 0.05


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", ["logs", "missing", "counts"])
def test_a_batch_that_goes_with_the_biology(seed, form):
    adata, rng = study(seed), np.random.default_rng(seed)
    if form == "missing":
        adata.X[rng.random(adata.shape) < 0.15] = np.nan
    elif form == "counts":
        adata.X = rng.poisson(2**adata.X * rng.lognormal(0, 0.5, (40, 1))).astype(float)
    found = find(adata, "group")
    assert explained(found, adata.obs["hidden"]) > 0.95
    calls = called(adata, found)
    assert calls[:200].mean() > 0.9
    assert calls[200:].sum() < 0.15 * calls.sum()


@pytest.mark.filterwarnings("ignore:Most genes respond")
@pytest.mark.parametrize("responding", [200, 900])
def test_a_response_of_varying_strength_is_no_batch(responding):
    adata = study(0, responding=responding, purity=0.3)
    assert called(adata, find(adata, "group"))[:responding].mean() > 0.9


@pytest.mark.parametrize("n", [6, 40])
def test_noisy_genes_and_samples_are_no_factor(n):
    def noise(rng):
        return 8 + rng.normal(size=(n, 500)) * rng.lognormal(-1, 0.5, 500) * rng.lognormal(0, 0.4, (n, 1))

    studies = [annotate(noise(np.random.default_rng(seed)), group=list("ab") * (n // 2)) for seed in range(20)]
    assert sum(find(adata, "group").shape[1] for adata in studies) <= 1


def test_known_batches_interactions_and_coded_groups_are_not_found_again():
    adata, rng = study(0), np.random.default_rng(1)
    adata.obs["dose"] = np.arange(40) // 14
    adata.X += np.outer((adata.obs["dose"] == 1) & (adata.obs["group"] == "a"), rng.normal(size=1500))
    assert find(adata, ["group", "dose"], batch_key="hidden").shape == (40, 0)


def test_bladder_batches_are_found_as_by_sva_and_the_cancer_stays():
    adata, theirs = cs.datasets.bladderbatch(), oracles.table("bladderbatch_sva")
    with pytest.warns(UserWarning, match="Most genes respond"):
        ours = find(adata, "cancer", n=theirs.shape[1])
    assert explained(ours, adata.obs["batch"]) > 0.95 * explained(theirs, adata.obs["batch"])
    assert explained(ours, adata.obs["cancer"]) < explained(theirs, adata.obs["cancer"])


def test_the_columns_can_be_removed():
    adata = study(0, n=80)
    adata.obs = adata.obs.join(found := find(adata, "group"))
    cs.pp.correct(adata, None, "group", remove=list(found))
    assert adata.X[:, 200:].std(axis=0).mean() < 0.51


def test_samples_without_a_label_and_refusals():
    adata = study(0)
    adata.obs["pair"] = [f"p{i // 2}" for i in range(40)]
    with pytest.raises(ValueError, match="paired design as batch_key"):
        find(adata, ["group", "pair"])
    with pytest.raises(ValueError, match="from 0 to 37"):
        find(adata, "group", n=38)
    adata.obs.loc[adata.obs_names[0], "group"] = np.nan
    with pytest.warns(UserWarning, match="1 of 40"):
        assert list(find(adata, "group")["sv1"].isna()) == [True] + [False] * 39
