"""A test gives the true fold change of any values that it takes, and refuses the others."""

import anndata as ad
import numpy as np
import pytest
from reads import UP, cells, from_seurat, logged, per, samples, scaled
from studies import annotate, dense

import condo_sc as cs


def compare(adata, **options):
    return cs.tl.differential_expression(adata, "group", "case", "ctrl", **options)


def fold(adata, **options):
    """That of the raised genes over the others, which is 2 in log2."""
    change = compare(adata, **options)["logfoldchange"]
    return change.iloc[UP].mean() - change.iloc[UP.stop :].median()


def noisy(counts):
    return dense(counts) * np.random.default_rng(0).uniform(0.85, 1, counts.shape)


@pytest.mark.parametrize("log", [np.log, np.log2, np.log10])
@pytest.mark.parametrize("normalise", [np.asarray, per])
@pytest.mark.parametrize("slot", ["X", "layers.logs", "raw"])
def test_the_values_show_their_base_whatever_the_note_on_x_says(log, normalise, slot):
    adata = samples()
    logs = log(normalise(adata.X * 100) + 1)
    adata.raw, adata.layers["logs"] = ad.AnnData(logs, adata.obs, adata.var), logs
    adata.X, adata.uns["log1p"] = logs if slot == "X" else np.log1p(adata.X), {"base": None}
    assert fold(adata, use=slot) == pytest.approx(2, abs=0.2)


def test_a_base_that_nothing_shows_is_asked_for():
    adata = samples(depth=3)
    adata.layers["vst"] = np.log2(noisy(adata.X) + 4)
    adata.X = np.log1p(noisy(adata.X))
    for options in ({}, {"layer": "vst"}):
        with pytest.raises(ValueError, match="log_base=2"):
            compare(adata, **options)
    assert fold(adata, layer="vst", log_base=2) == pytest.approx(2, abs=0.2)
    adata.uns["log1p"] = {"base": None}
    assert fold(adata) == pytest.approx(2, abs=0.2)
    with pytest.raises(ValueError, match="log_base=2"):
        compare(adata, layer="vst")


@pytest.mark.parametrize("n_genes", [None, 300])
def test_values_that_were_normalised_again_after_log_cpm(n_genes):
    adata = cs.pp.log_cpm(samples(), copy=True)[:, :n_genes].copy()
    adata.X, adata.uns["log1p"] = np.log1p(noisy(adata.layers["counts"])), {"base": None}
    assert fold(adata) == pytest.approx(2, abs=0.2)


def test_a_corrected_layer_has_the_base_of_what_it_came_from():
    adata = samples()
    adata.X = np.log10(adata.X + 1)
    cs.pp.correct(adata, "batch", "group", target="b0", key_added="condo")
    assert fold(adata, layer="condo", batch_key="batch") == pytest.approx(2, abs=0.2)


def test_estimated_counts_of_samples_and_of_cells():
    for adata, options in ((samples(), {}), (cells(), {"sample_key": "donor"})):
        whole = fold(adata, **options)
        adata.X = noisy(adata.X)
        assert fold(adata, **options) == pytest.approx(whole, abs=0.05)
        with pytest.raises(ValueError, match=r"log_base.*counts"):
            compare(samples(), log_base=2)


def test_many_shallow_samples_are_tested_as_few_are():
    adata = samples(120, depth=2)
    adata.X[:, 400:] = 0
    result = compare(adata, batch_key="batch")
    assert (result["fdr"].iloc[UP] < 0.05).all()
    assert (result["fdr"].iloc[UP.stop :] < 0.05).mean() < 0.1


def test_few_cells_are_pooled_as_many_are():
    assert fold(logged(cells(64)), sample_key="donor") == pytest.approx(fold(cells(64), sample_key="donor"), abs=0.3)


def areas(holes):
    rng = np.random.default_rng(0)
    return 2 ** (rng.normal(15, 2, 500) + rng.normal(0, 0.3, (12, 500))) * np.where(
        rng.random((12, 500)) < 0.1, holes, 1
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (areas(0).round(), "mean missing"),
        (np.log2(areas(0) + 1), "mean missing"),
        (areas(np.nan), "not logged"),
        (per(samples().X, 1e6), "not logged"),
        (per(samples().X, 1), "relative abundances"),
        (scaled(np.log1p(samples().X)), "scaled"),
    ],
)
def test_values_that_have_no_fold_change_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        compare(ad.AnnData(values, samples().obs))


def test_scaled_cells_point_to_raw():
    with pytest.raises(ValueError, match=r"scaled.*use='raw'"):
        compare(from_seurat(logged(cells())), sample_key="donor")


@pytest.fixture
def null():
    rng, group = np.random.default_rng(0), np.arange(40) % 2
    plate = np.where(rng.random(40) < 0.8, group, 1 - group)
    values = 8 + rng.normal(size=(40, 300)) + np.outer(plate, rng.normal(size=300))
    columns = {
        "group": np.array(["case", "ctrl"])[group],
        "plate": plate.astype(str),
        "batch": np.repeat(["x", "y"], 20),
    }
    return annotate(values, **columns)


@pytest.mark.parametrize("place", ["X", "layer", "copy", "raw", "subset", "twice"])
def test_corrected_values_need_all_that_was_removed_in_the_model(null, place):
    cs.pp.correct(null, "batch", "group", target="x", remove="plate", key_added=None if place == "X" else "condo")
    use = {"layer": "layers.condo", "subset": "layers.condo", "raw": "raw", "twice": "layers.again"}.get(place, "X")
    if place == "copy":
        null.X = null.layers["condo"].copy()
    elif place == "raw":
        null.raw = ad.AnnData(null.layers["condo"], null.obs, null.var)
    elif place == "subset":
        null = null[4:, 10:].copy()
    elif place == "twice":
        null.obs["day"] = np.tile(["a", "a", "b", "b"], 10)
        cs.pp.correct(null, "day", "group", target="a", layer="condo", key_added="again")
    with pytest.raises(ValueError, match="corrected for 'plate'"):
        compare(null, batch_key="batch", use=use, log_base=2)
    covariates = ["plate", "day"] if place == "twice" else "plate"
    assert (compare(null, batch_key="batch", covariate_keys=covariates, use=use, log_base=2)["fdr"] < 0.05).sum() < 3


def test_values_that_were_put_back_are_not_taken_for_corrected(null):
    before, expected = null.X.copy(), compare(null)
    cs.pp.correct(null, "batch", "group", target="x")
    null.X = before
    assert compare(null).equals(expected)


@pytest.mark.parametrize("within", [None, "group"])
def test_donors_that_were_corrected_are_no_replicates(within):
    adata = logged(cells())
    cs.pp.correct(adata, "donor", "type", within=within, key_added="condo")
    with pytest.raises(ValueError, match=r"corrected for 'donor'.*use='X'"):
        compare(adata, sample_key="donor", layer="condo")
    paired = cs.tl.differential_expression(adata, "type", "B", "NK", sample_key="donor", layer="condo")
    assert (paired["fdr"] < 0.05).any()
