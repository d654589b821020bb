import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from cell_types import make_cells
from embeddings import laid_on, pca, shifted, strewn_among

import condo_sc as cs

# Type 2 is in the first batch alone, and type 3 in the second.
SIZES = [[150, 60, 80, 0], [60, 150, 0, 80], [100, 100, 0, 0]]


def check(adata, points, batch_key="batch", **options):
    adata.obsm["X_any"] = points
    return cs.metrics.damage(adata, batch_key, after="obsm.X_any", **options)


def types(adata, result):
    """Each cluster's commonest true type."""
    return adata.obs["truth"].astype(str).groupby(result.cells["cluster"]).agg(lambda values: values.mode()[0])


def higher_in(adata, genes, these, those):
    values = adata[:, genes.split(", ")].to_df()
    return (values[these].mean() - values[those].mean() > 1).all()


@pytest.mark.parametrize("effect", [0, 0.4, 0.8])
@pytest.mark.parametrize("seed", range(3))
class TestKnownTruth:
    def test_a_right_correction_and_none_are_quiet(self, seed, effect):
        adata = make_cells(SIZES, seed, effect)
        assert not len(check(adata, shifted(adata)).fused)
        assert not len(check(adata, pca(adata)).fused)

    @pytest.mark.parametrize("other", ["t0", "t3"])
    def test_a_private_type_laid_on_another_is_named_with_its_genes(self, seed, effect, other):
        adata = make_cells(SIZES, seed, effect)
        result, truth = check(adata, laid_on(adata, "t2", other)), adata.obs["truth"]
        kind = types(adata, result)
        assert {frozenset(kind[[one, row["fused_with"]]]) for one, row in result.fused.iterrows()} == {
            frozenset(["t2", other])
        }
        # The two types may be in different batches, whose effect can hide a marker, so genes are judged without it.
        clean = make_cells(SIZES, seed, effect=0)
        for one, row in result.fused.iterrows():
            own, partner = truth == kind[one], truth == kind[row["fused_with"]]
            assert higher_in(clean, row["higher"], own, partner)
            assert higher_in(clean, row["lower"], partner, own)
            holders = set(result.moves.query(f"fused and cluster == {one}")["batch"])
            assert set() < holders <= set(adata.obs["batch"][own])


def test_an_embedding_that_drops_only_noise_is_seldom_flagged():
    flagged = 0
    for seed in range(10):
        adata = make_cells([[200, 200], [200, 200], [100, 100]], seed, effect=0)
        adata, others = adata[::2].copy(), adata.X[1::2].toarray()
        axes = np.linalg.svd(others - others.mean(axis=0), full_matrices=False)[2][:30]
        flagged += len(check(adata, adata.X @ axes.T).fused) > 0
    assert flagged <= 2


def with_relatives(sizes, seed):
    """Type 1 is type 0 with a few more genes on. Every other type responds to each batch by more than that."""
    adata = make_cells([[row[0] + row[1], *row[2:]] for row in sizes], seed, effect=0.2)
    rng, values, obs = np.random.default_rng(seed), adata.X.toarray(), adata.obs
    kind, batch = (obs[key].cat.codes.to_numpy() for key in ("truth", "batch"))
    second = (kind == 0) & (obs.groupby("batch", observed=True).cumcount() >= np.array(sizes)[batch, 0]).to_numpy()
    values[second, :12] += 1.2
    responses = rng.normal(0, 0.2, (len(sizes), kind.max() + 1, adata.n_vars))
    responses[:, 0] = 0
    adata.X = sp.csr_matrix(np.maximum(values + responses[batch, kind] * (values > 0), 0), dtype=np.float32)
    adata.obs["truth"] = pd.Categorical([f"t{one}" for one in kind + (kind > 0) + second])
    return adata


@pytest.mark.parametrize("seed", range(3))
def test_relatives_that_one_batch_tells_apart_are_seen_beside_larger_responses(seed):
    adata = with_relatives([[100, 100, 150, 150, 150], [100, 0, 150, 150, 150]], seed)
    assert not len(check(adata, shifted(adata)).fused)
    result = check(adata, laid_on(adata, "t1", "t0"))
    kind = types(adata, result)
    assert {frozenset(kind[list(pair)]) for pair in result.fused["fused_with"].items()} == {frozenset(["t0", "t1"])}
    for one, row in result.fused.iterrows():
        assert {int(gene) for gene in row["higher" if kind[one] == "t1" else "lower"].split(", ")} <= set(range(12))


@pytest.mark.parametrize("seed", range(3))
def test_a_slight_blur_of_every_type_counts_and_that_of_a_few_does_not(seed):
    adata = make_cells([[40] * 16] * 2, seed)
    kind, strays = adata.obs["truth"].cat.codes.to_numpy(), np.flatnonzero(np.arange(adata.n_obs) % 20 == 0)
    for blurred, flagged in [(16, True), (1, False)]:
        points, own = shifted(adata), strays[kind[strays] < blurred]
        points[own] = points[(own + 41) % adata.n_obs]
        result = check(adata, points)
        assert bool(len(result.fused)) == flagged
        assert (result.fused["foreign_after"] - result.fused["foreign_before"] > result.limit).all()


@pytest.mark.parametrize(("n_batches", "n_cells"), [(20, 20), (40, 12)])
@pytest.mark.parametrize("seed", range(3))
def test_one_batch_of_many_whose_type_is_laid_on_another_is_named(seed, n_batches, n_cells):
    adata = make_cells([[n_cells] * 6] * n_batches, seed, effect=0.2)
    points = shifted(adata)
    assert not len(check(adata, points).fused)
    result = check(adata, strewn_among(adata, "b3", "t0", "t1", points))
    kind = types(adata, result)
    assert {frozenset(kind[list(pair)]) for pair in result.fused["fused_with"].items()} == {frozenset(["t0", "t1"])}
    parts = result.moves[result.moves["fused"] & (result.moves["cluster"].map(kind) == "t0")]
    assert set(parts["batch"]) == {"b3"}
    assert set(parts["cluster"]) <= set(result.fused.index)
    assert parts["n_sampled"].sum() == n_cells


def test_a_few_strays_among_many_batches_are_no_fusion():
    adata = make_cells([[12] * 4] * 30, effect=0.2)
    points, strays = shifted(adata), np.arange(0, adata.n_obs - 12, 4 * 48 + 12)
    points[strays] = points[strays + 12]
    assert not len(check(adata, points).fused)


def test_windows_of_a_continuum_that_are_slid_over_each_other():
    rng, batch = np.random.default_rng(0), np.repeat(np.arange(3), 300)
    time = batch + rng.random(len(batch))
    values = rng.normal(size=(len(batch), 100)) + np.outer(10 * time, np.eye(100)[0])
    adata = ad.AnnData(values, obs=pd.DataFrame({"batch": batch.astype(str)}).rename(index=str))
    assert not len(check(adata, values[:, :30]).fused)
    slid = check(adata, values[:, :30] - np.outer(10 * batch, np.eye(30)[0])).fused
    assert len(slid)
    assert all("0" in (genes.split(", ")[0] for genes in sides) for sides in slid[["higher", "lower"]].to_numpy())


def test_fusing_two_private_types_leaves_each_batch_its_own_neighbours():
    adata = make_cells(SIZES)
    right, wrong = (check(adata, points) for points in (shifted(adata), laid_on(adata, "t2", "t3")))
    np.testing.assert_allclose(wrong.batches["neighbors_kept"], right.batches["neighbors_kept"], atol=0.01)
    assert wrong.batches["foreign_after"].idxmin() == "b2"
    assert types(adata, wrong)[wrong.moves.nlargest(1, "moved")["cluster"]].item() == "t2"


def test_a_batch_that_lost_its_neighbourhoods_stands_out():
    adata = make_cells(SIZES)
    points, own = shifted(adata), np.flatnonzero(adata.obs["batch"] == "b2")
    for cells in np.split(own, 2):
        points[cells] = np.random.default_rng(0).permutation(points[cells])
    result = check(adata, points)
    kept = result.batches["neighbors_kept"] / result.batches["kept_by_pca"]
    assert kept["b2"] < 0.5
    assert kept[["b0", "b1"]].min() > 0.9
    assert not len(result.fused)


def test_a_move_is_in_radii_beyond_the_batch_whatever_the_axes():
    adata = make_cells([[100, 100, 100]] * 3, effect=0)
    points, obs = pca(adata), adata.obs
    radius = np.sqrt(pd.DataFrame(points).groupby(obs["truth"].to_numpy()).var().sum(axis=1).mean())
    points[obs["batch"] == "b0", 5] += 10 * radius
    points[(obs["batch"] == "b1") & (obs["truth"] == "t2"), 7] += 2 * radius
    result = check(adata, 100 * points @ np.linalg.qr(np.random.default_rng(0).normal(size=(30, 30)))[0])
    moves = result.moves.dropna(subset="moved")
    pushed = (moves["batch"] == "b1") & (moves["cluster"].map(types(adata, result)) == "t2")
    np.testing.assert_allclose(moves["moved"], 2 * pushed, atol=0.4)


def test_a_condition_that_is_named_is_no_batch_effect():
    adata = make_cells([[80, 0, 80, 0]] * 2 + [[0, 80, 0, 80]] * 2, effect=0.1)
    adata.obs["day"] = adata.obs["batch"].cat.codes // 2
    points = laid_on(adata, "t2", "t3", laid_on(adata, "t0", "t1", pca(adata)))
    result = check(adata, points, confounder_keys="day")
    assert set(types(adata, result)[result.fused.index]) == {"t0", "t1", "t2", "t3"}
    assert not len(check(adata, pca(adata), confounder_keys="day").fused)


@pytest.mark.parametrize("change", [0, 2])
def test_time_points_that_were_folded_are_seen_only_if_they_differed(change):
    adata = cs.datasets.simulate(900, 200, n_batches=6, n_types=3, sparse=False, effect=0.3)
    adata.obs["day"] = adata.obs["batch"].cat.codes // 2
    adata.X[:, :30] += change * adata.obs[["day"]].to_numpy()
    cs.pp.integrate(adata, "batch", key_added="X_folded")
    cs.pp.integrate(adata, "batch", confounder_keys="day", key_added="X_kept")
    assert not len(cs.metrics.damage(adata, key="X_kept").fused)
    fused = cs.metrics.damage(adata, confounder_keys="day", key="X_folded").fused
    assert bool(len(fused)) == bool(change)
    for sides in fused[["higher", "lower"]].to_numpy():
        assert any(set(genes.split(", ")) <= set(adata.var_names[:30]) for genes in sides)
    with pytest.raises(KeyError, match="Choose one of 'X_folded', 'X_kept'"):
        cs.metrics.damage(adata)


class TestAnIntegration:
    def test_cells_with_no_counterpart_come_with_their_markers(self):
        adata = make_cells([[150, 100, 80], [100, 150, 0]])
        cs.pp.integrate(adata, "batch", layer_added="genes")
        result, private = cs.metrics.damage(adata), adata.obs["truth"] == "t2"
        lone = adata.obs["condo_state"].isna().groupby(adata.obs["batch"], observed=True).sum()
        assert result.batches["n_unmatched"].to_dict() == lone.to_dict()
        assert f"none of {len(result.clusters)} clusters fused; {lone.sum()} of 580" in repr(result)
        assert set(types(adata, result)[result.unmatched["cluster"]]) == {"t2"}
        assert set(result.unmatched["batches"]) == {"b0"}
        assert all(higher_in(adata, genes, private, ~private) for genes in result.unmatched["markers"])

    def test_it_is_the_stored_embedding_that_is_judged(self):
        adata = make_cells(SIZES)
        cs.pp.integrate(adata, "batch")
        adata.obsm["X_condo"] = laid_on(adata, "t2", "t3", adata.obsm["X_condo"])
        assert len(fused := cs.metrics.damage(adata).fused)
        adata.var_names = "renamed" + adata.var_names
        assert list(cs.metrics.damage(adata).fused.index) == list(fused.index)

    def test_several_columns_a_condition_and_an_embedding_as_input(self):
        adata = make_cells([[60, 40], [40, 60], [50, 50], [60, 30]])
        code = adata.obs["batch"].cat.codes
        adata.obs = adata.obs.assign(site=code // 2, donor=code % 2, group=np.arange(adata.n_obs) % 2)
        adata.obs.loc[adata.obs_names[:7], ["site", "donor"]] = np.nan
        adata.obsm["X_lsi"] = pca(adata)
        with pytest.warns(UserWarning, match="no batch"):
            cs.pp.integrate(adata, ["site", "donor"], confounder_keys="group", obsm="X_lsi")
        result = cs.metrics.damage(adata)
        assert len(result.batches) == 4
        assert list(result.cells.index) == list(adata.obs_names[7:])
        assert not len(result.fused)
        assert (result.clusters["markers"] == "").all()
        assert (cs.metrics.damage(adata, before="X").clusters["markers"] != "").all()
        named = check(adata, adata.obsm["X_condo"], ["site", "donor"], confounder_keys="group", before="obsm.X_lsi")
        pd.testing.assert_frame_equal(named.cells, result.cells)
        assert named.batches["n_unmatched"].isna().all()


@pytest.mark.parametrize("form", ["shuffled", "dense", "csc", "dask", "backed"])
def test_the_sample_and_the_result_depend_on_the_values_alone(form, tmp_path):
    adata = make_cells(SIZES)
    expected = check(adata, laid_on(adata, "t2", "t3"), max_cells=450)
    assert list(expected.batches["n_sampled"]) == [150] * 3
    if form == "shuffled":
        adata = adata[np.random.default_rng(0).permutation(adata.n_obs)]
    elif form == "backed":
        adata.write_h5ad(tmp_path / "in.h5ad")
        adata = ad.read_h5ad(tmp_path / "in.h5ad", backed="r")
    elif form == "dask":
        adata.X, adata.obsm["X_any"] = (da.from_array(one, (100, -1)) for one in (adata.X, adata.obsm["X_any"]))
    else:
        adata.X = adata.X.toarray() if form == "dense" else adata.X.tocsc()
    found = cs.metrics.damage(adata, "batch", after="obsm.X_any", max_cells=450)
    for name in ("clusters", "batches", "moves"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name), atol=1e-4)
    pd.testing.assert_frame_equal(found.cells, expected.cells, check_like=True)


def test_unmeasured_genes_are_left_out():
    adata = make_cells(SIZES)
    points, adata.X = laid_on(adata, "t2", "t3"), adata.X.toarray()
    adata.X[adata.obs["batch"] == "b0", :30] = np.nan
    adata.X[adata.obs["batch"] == "b1", 30:90] = 0
    result = check(adata, points)
    assert set(types(adata, result)[result.fused.index]) == {"t2", "t3"}
    assert min(int(gene) for gene in ", ".join(result.clusters["markers"]).split(", ") if gene) >= 90


@pytest.mark.parametrize("sizes", [[[3, 2], [2, 3]], [[60, 60], [1, 0]], [[2, 1]] * 50])
@pytest.mark.parametrize("width", [1, 5])
def test_tiny_batches_and_narrow_embeddings(sizes, width):
    adata = make_cells(sizes)
    result = check(adata, pca(adata)[:, :width])
    assert result.moves["n_sampled"].sum() == adata.n_obs
    assert np.isfinite(result.cells[["foreign_before", "foreign_after"]]).all(axis=None)


def test_an_embedding_of_one_point_fuses_everything():
    adata = make_cells(SIZES)
    result = check(adata, np.zeros((adata.n_obs, 2)))
    assert len(result.fused) > len(result.clusters) / 2


def test_bad_requests_name_a_way_out():
    adata = make_cells([[40, 40], [40, 40]])
    adata.obsm["X_any"], adata.obsm["X_holes"] = pca(adata), np.full((adata.n_obs, 3), np.nan)
    adata.layers["counts"] = adata.X.expm1().rint()
    adata.obs = adata.obs.assign(one="a", copy=adata.obs["batch"])
    given = {"batch_key": "batch", "after": "obsm.X_any"}
    for options, message in [
        ({}, "No integration is recorded.*'X_any'"),
        ({"after": "obsm.X_any"}, "Give batch_key"),
        (given | {"after": "layers.counts"}, "checks an embedding"),
        (given | {"after": "obsm.X_holes"}, "holds NaN"),
        (given | {"before": "layers.counts"}, "log-normalised.*before="),
        (given | {"batch_key": "one"}, "has only 'a'"),
        (given | {"confounder_keys": "copy"}, "No level of 'copy' has two batches"),
        (given | {"max_cells": 5}, "max_cells must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            cs.metrics.damage(adata, **options)
