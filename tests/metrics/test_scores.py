"""The scores against their definitions, and what evaluate does with each kind of record."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from studies import CONTAINERS, annotate, study

import condo_sc as cs
from condo_sc.metrics import _sample

SIZES = {"t": {"A": 40, "B": 30}, "s": {"A": 25, "B": 45}}


def overall(adata, *args, **options):
    table = cs.metrics.evaluate(adata, *args, **options)
    return table[table["group"] == ""].set_index("metric")


def test_harm_counts_markers_that_are_pulled_apart_while_the_gap_falls():
    adata, truth, *_ = study(SIZES, 100)
    markers = np.ix_((adata.obs["batch"] == "s") & (adata.obs["type"] == "A"), [3, 50])
    adata.X[markers] = truth[markers]
    adata.layers["result"] = truth.copy()
    adata.layers["result"][markers] += 2
    table = overall(adata, "batch", "type", target="t", after="layers.result")
    assert table.loc["gap", "after"] < 0.3 * table.loc["gap", "before"]
    assert table.loc["harm", ["before", "after"]].tolist() == [0, 20]


def test_ilisi_and_silhouettes_follow_their_definitions():
    adata = study(SIZES, 4).adata
    adata.obsm["points"] = points = adata.X
    batch, kind = (pd.factorize(adata.obs[name])[0] for name in ("batch", "type"))
    distances = cdist(points, points)

    def lisi(cell):
        near = np.argsort(distances[cell])[1:91]
        rate = brentq(lambda rate: entropy(np.exp(-rate * distances[cell, near])) - np.log(30), 1e-3, 50)
        weights = np.bincount(batch[near], np.exp(-rate * distances[cell, near]))
        return weights.sum() ** 2 / (weights**2).sum()

    def widths(groups, inside):
        own = (groups[:, None] == groups) & inside
        a = (distances * own).sum(axis=1) / (own.sum(axis=1) - 1)
        b = (distances * (inside & ~own)).sum(axis=1) / (inside & ~own).sum(axis=1)
        return ((b - a) / np.maximum(a, b))[inside]

    found = overall(adata, "batch", "type", target="t", after="obsm.points")["after"]
    assert found["ilisi"] == pytest.approx(np.median([lisi(cell) for cell in range(140)]) - 1, abs=1e-4)
    assert found["silhouette_label"] == pytest.approx((widths(kind, kind >= 0).mean() + 1) / 2)
    assert found["silhouette_batch"] == pytest.approx(
        np.mean([1 - abs(widths(batch, kind == k)).mean() for k in (0, 1)])
    )
    assert np.isnan(found["harm"])


@pytest.mark.parametrize("container", ["dense", "csc_array"])
def test_reading_in_small_blocks_changes_nothing(container, monkeypatch):
    adata = cs.datasets.simulate(120, 20, n_types=2, truth=False)
    adata.X = CONTAINERS[container](adata.X.toarray())
    whole = cs.metrics.evaluate(adata, "batch", "cell_type", target="v1", keep_zeros=False)
    monkeypatch.setattr(_sample, "_VALUES_PER_BLOCK", 500)
    monkeypatch.setattr(_sample, "_VALUES_KEPT", 0)
    pieces = cs.metrics.evaluate(adata, "batch", "cell_type", target="v1", keep_zeros=False)
    pd.testing.assert_frame_equal(pieces, whole, atol=1e-6)


def test_a_wide_sparse_matrix_is_never_made_dense():
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(400), 50), rng.integers(0, 100_000, 20_000)
    values = sp.csr_matrix((rng.random(20_000), places), (400, 100_000))
    adata = annotate(values, batch=np.resize(["s", "t"], 400), type=np.repeat(["A", "B"], 200))
    adata.layers["result"], evaluate = 2 * values, cs.metrics.evaluate
    tracemalloc.start()
    evaluate(adata, "batch", "type", after="layers.result")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * 8 * 400 * 100_000


@pytest.mark.parametrize("layout", [np.asarray, sp.csc_matrix])
def test_other_layouts_on_disk(layout, tmp_path):
    adata, truth, *_ = study(SIZES)
    adata.layers["truth"] = truth
    expected = overall(adata, "batch", "type", after="layers.truth", max_cells=60)
    adata.X = layout(adata.X)
    adata.write_h5ad(tmp_path / "data.h5ad")
    backed = anndata.read_h5ad(tmp_path / "data.h5ad", backed="r")
    pd.testing.assert_frame_equal(overall(backed, "batch", "type", after="layers.truth", max_cells=60), expected)
    backed.file.close()


def test_raw_with_more_genes_serves_as_the_before():
    adata = study(SIZES).adata
    adata.raw = adata
    adata = adata[:, adata.var_names[::-2]].copy()
    named = cs.pp.correct(adata, "batch", "type", target="t", key_added="condo", copy=True)
    with pytest.warns(UserWarning, match="raw is not"):
        cs.pp.correct(adata, "batch", "type", target="t")
    for before, cv in (("raw", None), (adata.raw, None), ("raw", 2)):
        pd.testing.assert_frame_equal(overall(adata, before=before, cv=cv), overall(named, cv=cv), atol=1e-6)
    adata.raw = anndata.AnnData(np.exp(named.X), obs=named.obs, var=named.var)
    with pytest.warns(UserWarning, match="does not turn the values given as before"):
        overall(adata, before="raw")
    adata.raw = named[:, 1:].copy()
    with pytest.raises(ValueError, match="before lacks the genes 'g29'"):
        overall(adata, before="raw")


def test_coverage_leaves_out_unlabelled_cells_and_private_levels():
    adata = study({"t": {"A": 40, "B": 30}, "s": {"A": 30, "C": 20}}).adata
    assert overall(adata, "batch", "type").loc["coverage"].tolist() == ["", 70, 70 / 120, 70 / 120]
    adata.obs.loc[adata.obs_names[:25], "type"] = None
    with pytest.warns(UserWarning, match="speak for 45 of the 120 cells"):
        overall(adata, "batch", "type")


def test_inferred_states_are_never_the_truth():
    adata = study(SIZES).adata
    adata.obs["state"] = np.resize(["x", "y"], adata.n_obs)
    adata.uns["condo_inferred"] = {"state": {"label_key": ""}}
    cs.pp.correct(adata, "batch", "state", target="t", key_added="condo")
    for keys in (None, "state"):
        with pytest.warns(UserWarning, match="circular"):
            table = cs.metrics.evaluate(adata, confounder_keys=keys).dropna()
        assert table["metric"].tolist() == ["neighbors_kept", "ilisi", "coverage"]
        assert table["after"].iloc[-1] == 0
    adata.uns["condo_inferred"]["state"]["label_key"] = "type"
    pd.testing.assert_frame_equal(overall(adata), overall(adata, confounder_keys="type"))


def test_counts_are_scored_as_log_counts_per_million():
    rng = np.random.default_rng(0)
    means = rng.lognormal(4, 1, 200) * rng.lognormal(0, 0.5, (2, 200))[np.repeat([0, 1], 12)]
    counts = rng.poisson(means * rng.uniform(0.3, 3, (24, 1)))
    adata = annotate(counts, batch=np.repeat(["t", "s"], 12), type=np.resize(["A", "B"], 24))
    cs.pp.correct(adata, "batch", "type", target="t", transform_type="counts", key_added="condo")
    logs = [np.log2(1 + 1e6 * x / x.sum(axis=1, keepdims=True)) for x in (counts, adata.layers["condo"])]
    logged = anndata.AnnData(logs[0], adata.obs, layers={"result": logs[1]})
    pd.testing.assert_frame_equal(overall(adata), overall(logged, "batch", "type", target="t", after="layers.result"))
    gap = overall(adata, cv=2).loc["gap"]
    assert gap["after"] < 0.3 * gap["before"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("crossed", [False, True])
def test_levels_of_within_are_never_compared(crossed):
    adata = study({batch: {"A": 40, "B": 40} for batch in "abcd"}).adata
    adata.obs["arm"] = np.where(adata.obs["batch"].isin(["a", "b"]), "control", "treated")
    adata.X[adata.obs["arm"] == "treated"] += 3
    if crossed:
        adata.obs["batch"] = adata.obs["batch"].map({"a": "p", "b": "q", "c": "p", "d": "q"})
    cs.pp.correct(adata, "batch", "type", within="arm", key_added="condo")
    for cv in (None, 2):
        table = cs.metrics.evaluate(adata, cv=cv)
        assert table["after"][0] < 0.25 * table["before"][0]
        assert "treated, B" in table["group"].tolist()
        assert table.query("metric == 'batch_gap'")["after"].notna().sum() == 2


def test_methods_are_compared_on_the_same_folds():
    adata, truth, *_ = study(SIZES)
    cs.pp.correct(adata, "batch", "type", target="t", key_added="condo")
    adata.layers["nothing"], adata.obsm["truth"] = adata.X.copy(), truth[:, :10]
    table = cs.metrics.compare(adata, ["layers.nothing", "layers.condo", "obsm.truth"], cv=2)
    assert table["cross_validated"].to_dict() == {"uncorrected": False, "nothing": False, "condo": True, "truth": False}
    pd.testing.assert_series_equal(table.loc["nothing"], table.loc["uncorrected"], check_names=False)
    own = overall(adata, cv=2)
    table = cs.metrics.compare(adata, "layers.condo", cv=2)
    assert table.loc["condo", "gap_left"] == pytest.approx(own.loc["gap", "after"] / own.loc["gap", "before"])
    assert table.loc["condo", "mixing"] == pytest.approx(own.loc["mixing", "after"])
    assert not cs.metrics.compare(adata, {"ours": "layers.condo"}, cv=None)["cross_validated"].any()
    with pytest.raises(ValueError, match="one result or more"):
        cs.metrics.compare(adata, [])
