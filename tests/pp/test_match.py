import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from cell_types import make_cells

import condo_sc as cs

SKEWED = [[120, 20, 60, 0, 40], [20, 120, 20, 40, 0]]


def impurity(adata):
    """The share of matched cells that are not of their state's commonest type."""
    table = pd.crosstab(adata.obs["condo_state"], adata.obs["truth"])
    return 1 - table.max(axis=1).sum() / table.to_numpy().sum()


@pytest.mark.parametrize("seed", range(3))
def test_shared_types_are_matched_and_private_ones_are_not(seed):
    adata = make_cells(SKEWED, seed)
    cs.pp.match(adata, "batch")
    matched, private = adata.obs["condo_state"].notna(), adata.obs["truth"].isin(["t3", "t4"])
    assert impurity(adata) == 0
    assert matched[~private].mean() > 0.9
    assert not matched[private].any()
    confidence = adata.obs["condo_state_confidence"]
    assert (confidence[~matched] == 0).all()
    assert confidence[matched].between(0.2, 1).all()
    assert adata.uns["condo_inferred"]["condo_state"]["label_key"] == ""


@pytest.mark.parametrize("n_types", [2, 7, 30])
def test_the_number_of_states_follows_the_data(n_types):
    rng = np.random.default_rng(n_types)
    kind, batch = rng.integers(0, n_types, 2000), rng.integers(0, 2, 2000)
    values = 3 * rng.normal(size=(n_types, 40))[kind] + rng.normal(size=(2, 40))[batch] + rng.normal(size=(2000, 40))
    adata = AnnData(values, obs=pd.DataFrame({"batch": batch, "truth": kind}).rename(index=str))
    cs.pp.match(adata, "batch")
    assert n_types <= adata.obs["condo_state"].nunique() <= n_types + 2
    assert impurity(adata) == 0


def test_batches_are_tied_through_one_that_shares_types_with_both():
    adata = make_cells([[60, 60, 0, 0], [0, 0, 55, 55], [25, 25, 25, 25]])
    cs.pp.match(adata, "batch")
    assert impurity(adata) == 0
    assert adata.obs["condo_state"].notna().groupby(adata.obs["batch"], observed=True).mean().min() > 0.9


def test_a_batch_of_one_type_finds_it():
    adata = make_cells([[60, 60, 60], [0, 70, 0], [50, 50, 50]])
    cs.pp.match(adata, "batch")
    assert impurity(adata) == 0
    assert adata.obs["condo_state"].notna().mean() > 0.9


@pytest.mark.parametrize("sizes", [[[80, 70, 0, 0], [0, 0, 60, 70]], [[60, 60, 60, 0, 0, 0], [0, 0, 0, 50, 50, 50]]])
@pytest.mark.parametrize("seed", range(2))
def test_batches_that_share_nothing_get_a_warning_and_no_states(sizes, seed):
    adata = make_cells(sizes, seed)
    with pytest.warns(UserWarning, match="'b1' seems to share no cell state with 'b0'"):
        cs.pp.match(adata, "batch")
    assert adata.obs["condo_state"].isna().all()


def test_a_batch_with_few_counterparts_is_named():
    with pytest.warns(UserWarning, match="Under 20% of the cells of batch 'b1'"):
        cs.pp.match(make_cells([[130, 130, 0], [15, 15, 170]]), "batch")


def test_the_order_of_cells_and_the_names_of_batches_do_not_matter():
    adata = make_cells([[50, 30, 20], [20, 50, 30], [30, 20, 50]])
    shuffled = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    shuffled.obs["batch"] = shuffled.obs["batch"].map({"b0": 9, "b1": 2, "b2": 5}).astype(int)
    for one in (adata, shuffled):
        cs.pp.match(one, "batch")
    keys = ["condo_state", "condo_state_confidence"]
    pd.testing.assert_frame_equal(shuffled.obs.loc[adata.obs_names, keys], adata.obs[keys])


def test_the_order_of_genes_does_not_matter():
    adata = cs.datasets.simulate(2000, 300)
    shuffled = adata[:, np.random.default_rng(0).permutation(adata.n_vars)].copy()
    for one in (adata, shuffled):
        cs.pp.integrate(one, "batch")
    np.testing.assert_allclose(shuffled.obsm["X_condo"], adata.obsm["X_condo"], atol=0.01)


def test_one_batch_s_labels_are_kept_and_extended_but_not_to_strangers():
    adata = make_cells([[80, 20, 40, 0, 0], [20, 80, 20, 40, 0], [30, 30, 30, 30, 40]])
    obs = adata.obs
    obs["label"] = obs["truth"].where(obs["batch"] == "b0")
    cs.pp.match(adata, "batch", "label", key_added="kind")
    known = obs["truth"].isin(["t0", "t1", "t2"])
    assert (obs["kind"].astype(str) == obs["truth"].astype(str))[known].mean() > 0.97
    assert (obs["kind_confidence"][obs["batch"] == "b0"] == 1).all()
    assert obs["kind"][obs["truth"] == "t3"].astype(str).str.startswith("state ").mean() > 0.9
    assert obs["kind"][obs["truth"] == "t4"].isna().all()
    assert adata.uns["condo_inferred"]["kind"]["label_key"] == "label"


def test_a_few_labels_anywhere_name_all_cells_even_of_a_private_type():
    adata = make_cells(SKEWED)
    obs = adata.obs
    obs["label"] = obs["truth"].where(np.arange(adata.n_obs) % 15 == 0)
    cs.pp.match(adata, "batch", "label")
    assert (obs["condo_state"].astype(str) == obs["truth"].astype(str)).mean() > 0.95


def test_labels_overrule_expression():
    adata = make_cells([[80, 70, 0, 0], [0, 0, 60, 70]])
    label = adata.obs["truth"].astype(str).map({"t0": "A", "t1": "B", "t2": "B", "t3": "A"})
    adata.obs["label"] = label.where(np.arange(adata.n_obs) % 10 == 0)
    cs.pp.match(adata, "batch", "label")
    assert (adata.obs["condo_state"].astype(str) == label).mean() > 0.95


def test_missing_labels_that_became_text_are_no_label():
    adata = make_cells([[50, 50], [40, 40]])
    adata.obs["label"] = np.where(adata.obs["batch"] == "b0", adata.obs["truth"], "nan")
    with pytest.warns(UserWarning, match="'nan' in 'label' is taken to mean"):
        cs.pp.match(adata, "batch", "label")
    assert list(adata.obs["condo_state"].cat.categories) == ["t0", "t1"]


def test_an_embedding_can_be_matched_in_a_copy():
    adata = make_cells([[50, 50], [40, 40]])
    adata.obsm["few"] = adata.X.toarray() @ np.random.default_rng(0).normal(size=(300, 60))
    adata.X = None
    assert impurity(cs.pp.match(adata, "batch", obsm="few", copy=True)) == 0
    assert "condo_state" not in adata.obs


def test_a_batch_that_was_left_as_counts_is_named():
    adata = make_cells([[50, 50], [40, 40]])
    adata.X = np.where((adata.obs["batch"] == "b1").to_numpy()[:, None], adata.X.rint().toarray(), adata.X.toarray())
    with pytest.raises(ValueError, match="batch 'b1' are whole numbers"):
        cs.pp.match(adata, "batch")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_key": "one"}, "two batches or more"),
        ({"batch_key": "number"}, "180 batches for 180 cells"),
        ({"label_key": "batch"}, "holds the batches"),
        ({"key_added": "batch"}, "holds the batches"),
        ({"label_key": "none"}, "no label for any cell"),
        ({"label_key": "number"}, "180 labels for 180 cells"),
        ({"label_key": "fraction"}, "holds fractions"),
        ({"layer": "flat"}, "all alike"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(arguments, message):
    adata = make_cells([[50, 50], [40, 40]])
    adata.obs = adata.obs.assign(one="a", number=range(180), none=np.nan, fraction=0.5)
    adata.layers["flat"] = np.full(adata.shape, 0.5)
    with pytest.raises(ValueError, match=message):
        cs.pp.match(adata, **{"batch_key": "batch"} | arguments)
    assert "condo_state" not in adata.obs
    assert not adata.uns


@pytest.mark.parametrize("seed", range(3))
def test_types_whose_markers_change_in_height_are_matched(seed):
    rng = np.random.default_rng(seed)
    sizes = np.array([[150, 25, 120, 30, 100, 0], [25, 150, 30, 120, 0, 100]])
    batch, kind = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), 6)
    heights = (rng.integers(0, 12, 360) == np.arange(6)[:, None]) * rng.uniform(1.2, 3.2, (2, 6, 360))
    values = heights[batch, kind] + rng.normal(0, 0.3, (2, 360))[batch] + rng.normal(size=(len(kind), 360))
    adata = AnnData(values, obs=pd.DataFrame({"batch": batch, "truth": kind}).rename(index=str))
    cs.pp.match(adata, "batch")
    matched = adata.obs["condo_state"].notna()
    assert impurity(adata) < 0.01
    assert matched[kind < 4].mean() > 0.9
    assert not matched[kind >= 4].any()
