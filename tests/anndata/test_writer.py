"""No call replaces what is not its own, and no record outlives its result."""

from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from reads import cells, halves, logged, samples
from stored import assert_same, load, save

import condo_sc as cs


@pytest.fixture(scope="module")
def reference():
    return cs.Reference.from_anndata(logged(cells(240)), "type", n_comps=5)


@pytest.fixture
def calls(reference):
    return {
        "match": lambda a, **o: cs.pp.match(a, "batch", **o),
        "integrate": lambda a, **o: cs.pp.integrate(a, "batch", n_comps=5, **o),
        "map_query": lambda a, **o: cs.pp.map_query(a, reference, "batch", **o),
        "correct": lambda a, **o: cs.pp.correct(a, "batch", "type", target="b0", **{"key_added": "condo"} | o),
    }


@pytest.fixture
def adata():
    return logged(cells(240))


def names(adata):
    return {
        attribute: set(getattr(adata, attribute)) - {None} for attribute in ("obs", "obsm", "layers", "uns", "varm")
    }


@pytest.mark.parametrize(
    ("first", "second"),
    [("integrate", "map_query"), ("map_query", "integrate"), ("correct", "map_query"), ("match", "integrate")],
)
def test_another_call_s_result_stays_and_a_name_is_the_way_out(adata, calls, first, second):
    calls[first](adata)
    before = adata.copy()
    with pytest.raises(ValueError, match=rf"result of {first}.*key_added"):
        calls[second](adata)
    assert names(adata) == names(before)
    calls[second](adata, key_added="new")
    for attribute in ("obsm", "layers"):
        for key in names(before)[attribute]:
            assert_same(getattr(adata, attribute)[key], getattr(before, attribute)[key])
    assert adata.obs[before.obs.columns].equals(before.obs)


@pytest.mark.parametrize(
    ("call", "attribute", "key"),
    [
        ("match", "obs", "condo_state"),
        ("match", "obs", "condo_state_confidence"),
        ("integrate", "obsm", "X_condo"),
        ("map_query", "obs", "condo_label"),
        ("map_query", "obsm", "X_condo"),
        ("map_query", "layers", "condo"),
    ],
)
@pytest.mark.parametrize("after_a_run", [False, True])
def test_what_the_user_made_or_changed_stays(adata, calls, call, attribute, key, after_a_run):
    if after_a_run and not key.endswith("confidence"):
        calls[call](adata)
    getattr(adata, attribute)[key] = {"obs": "mine", "obsm": np.ones((240, 5)), "layers": adata.X * 2}[attribute]
    with pytest.raises(ValueError, match="yours"):
        calls[call](adata)


@pytest.mark.parametrize("call", ["match", "integrate", "map_query"])
def test_a_call_replaces_its_own_result_even_in_a_saved_subset(adata, calls, call, tmp_path):
    calls[call](adata)
    again = load(save(adata[100:].copy(), tmp_path / "a.h5ad"))
    calls[call](again)
    assert names(again) == names(adata)


def test_the_integration_of_an_earlier_release_is_a_call_s_own():
    adata = ad.read_h5ad(Path(__file__).parents[1] / "formats" / "v2.h5ad")
    cs.pp.integrate(adata, "batch", n_comps=4)
    assert adata.obsm["X_condo"].shape[1] == 4


def test_a_named_place_is_replaced_and_its_record_with_it(adata, calls):
    calls["integrate"](adata)
    adata.obsm["X_pca"] = adata.obsm["X_condo"][:, :3]
    calls["correct"](adata, obsm="X_pca", key_added="X_condo")
    correction = cs.Correction.from_anndata(adata)
    assert_same(cs.pp.apply(adata, correction, obsm="X_pca", out=True), adata.obsm["X_condo"])


def test_log_cpm_keeps_a_layer_of_counts_and_a_column_of_sizes():
    adata = samples()
    adata.layers["counts"], adata.obs["library_size"] = adata.X * 2, 7
    with pytest.raises(ValueError, match="holds other values"):
        cs.pp.log_cpm(adata)
    for _ in range(2):
        cs.pp.log_cpm(adata, key_added="logs")
    expected = cs.pp.log_cpm(samples(), copy=True)
    np.testing.assert_array_equal(adata.layers["logs"], expected.X)
    np.testing.assert_array_equal(adata.layers["counts"], 2 * adata.X)
    assert set(adata.obs["library_size"]) == {7}
    assert list(adata.obs["condo_library_size"]) == list(expected.obs["library_size"])
    assert ("log1p" in adata.uns, expected.uns["log1p"]) == (False, {"base": 2})


def test_log_cpm_removes_the_record_of_the_counts_that_it_replaces():
    adata = samples()
    cs.pp.correct(adata, "batch", "group", target="b0", transform_type="counts")
    cs.pp.log_cpm(adata)
    with pytest.raises(ValueError, match="corrected for 'batch'"):
        cs.tl.differential_expression(adata, "group", "case", "ctrl")
    assert not len(adata.varm)


def test_a_query_s_labels_are_not_scored_as_truth(adata, calls):
    calls["map_query"](adata, key_added="atlas")
    with pytest.warns(UserWarning, match="inferred"), pytest.warns(UserWarning, match="target 'reference'"):
        scores = cs.metrics.evaluate(adata, "batch", "atlas_label")
    assert scores.set_index("metric").loc["purity", ["before", "after"]].isna().all()
    with pytest.warns(UserWarning, match="inferred from the values, by map_query"):
        cs.tl.differential_expression(adata, "atlas_label", "B", "NK", sample_key="donor")


def test_the_names_of_batches_do_not_choose_the_target_within_levels():
    adata, results = cs.pp.log_cpm(samples(24), copy=True), []
    adata.obs["tissue"] = np.tile(np.repeat(["s", "t"], 3), 4)
    for order in ("abc", "cba", "bca"):
        adata.obs["site"] = np.array(list(order))[np.arange(24) % 3]
        results.append(cs.pp.correct(adata, "site", "group", within="tissue", transform_type="shift", out=True))
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-9)


def test_a_correction_of_counts_is_not_taken_for_one_of_their_logarithms():
    normalised = cs.pp.log_cpm(samples(), min_count=0, copy=True)
    correction = cs.pp.fit(normalised, "batch", "group", target="b0", layer="counts", transform_type="counts")
    with pytest.raises(ValueError, match="like must be"):
        cs.pp.log_cpm(halves(samples())[1], like=correction)


@pytest.mark.parametrize(("call", "column"), [("map_query", "condo_label"), ("integrate", "condo_state")])
def test_one_curated_label_stops_a_rerun_and_a_subset_does_not(adata, calls, call, column):
    calls[call](adata)
    calls[call](adata := adata[::-2].copy())
    labels = adata.obs[column]
    adata.obs.loc[adata.obs_names[5], column] = next(one for one in labels.dropna() if one != labels.iloc[5])
    with pytest.raises(ValueError, match="you have changed it"):
        calls[call](adata)


@pytest.mark.parametrize(
    ("call", "column"), [("map_query", "atlas_label"), ("integrate", "atlas_state"), ("match", "atlas_confidence")]
)
def test_a_name_made_from_the_given_one_replaces_nothing(adata, calls, call, column):
    adata.obs[column] = "mine"
    with pytest.raises(ValueError, match=f"{column}' is yours"):
        calls[call](adata, key_added="atlas")
