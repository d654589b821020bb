import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from studies import annotate, corrected, distort, fitted, rmse, skewed, study

import condo_sc as cs


def test_controls_teach_and_treated_cells_keep_their_response():
    adata, truth, *_ = study({"t": {"control": 300, "drug1": 300}, "s": {"control": 300, "drug2": 300}})
    adata.obs["control"] = adata.obs["type"] == "control"
    result = corrected(adata, [], fit_on="control")
    assert rmse(result, truth) < 0.15 < 1 < rmse(corrected(adata, []), truth)
    np.testing.assert_array_equal(result, corrected(adata, [], fit_on=adata.obs["control"].to_numpy()))
    np.testing.assert_array_equal(result, corrected(adata, [], fit_on=adata.obs["control"].iloc[::-1]))


@pytest.mark.parametrize("model", ["auto", "linear", "gp"])
@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_samples_measured_once_in_each_batch(model, noise):
    rng = np.random.default_rng(0)
    truth = np.tile(rng.normal(size=(40, 200)), (2, 1)) + noise * rng.normal(size=(80, 200))
    adata, _, scale, _ = distort(truth, rng, batch=np.repeat(["t", "s"], 40), id=np.tile(np.arange(40), 2).astype(str))
    table = cs.get.parameters(fitted(adata, "id", model=model))
    error = np.log(table["scale"] / scale["s"].to_numpy())
    assert abs(error.mean()) <= 0.03 * noise + 1e-4
    assert error.std() <= 0.25 * noise + 1e-4
    assert not noise or np.mean(np.abs(error) < 2 * table["scale_se"] / table["scale"]) > 0.88


def factorial(cells, rng):
    rows = [(batch, *levels) for batch, table in cells.items() for levels, n in table.items() for _ in range(n)]
    obs = pd.DataFrame(rows).add_prefix("c").rename(columns={"c0": "batch"})
    effects = pd.get_dummies(obs.iloc[:, 1:]).to_numpy(float)
    truth = effects @ (2 * rng.normal(size=(effects.shape[1], 40))) + rng.normal(size=(len(obs), 40))
    return distort(truth, rng, **obs)


def test_combinations_that_overlap_in_part():
    cells = {"t": {"ax": 200, "ay": 200, "bx": 200}, "s": {"ay": 200, "bx": 200, "by": 200}}
    adata, truth, *_ = factorial(cells, np.random.default_rng(0))
    for model in ("auto", "linear", "gp"):
        assert rmse(corrected(adata, ["c1", "c2"], model=model), truth) < 0.12
    weights = fitted(adata, ["c1", "c2"]).overlap.query("batch == 's'").set_index("level")["weight"]
    assert weights.to_dict() == pytest.approx({"a, y": 0.5, "b, x": 0.5, "b, y": 0})


def test_effects_add_up_when_no_combination_is_shared():
    cells = {"t": {}, "s": {}}
    for levels in itertools.product("ab", "mn", "xy"):
        cells["ts"[sum(level in "bny" for level in levels) % 2]]["".join(levels)] = 100
    adata, truth, *_ = factorial(cells, np.random.default_rng(0))
    assert fitted(adata, ["c1", "c2", "c3"]).options["model"] == "linear"
    assert rmse(corrected(adata, ["c1", "c2", "c3"]), truth) < 0.12


def test_a_type_in_one_batch_weighs_nothing_and_is_corrected():
    adata, truth, *_ = study({"t": {"A": 400, "only t": 300}, "s": {"A": 400, "only s": 300}})
    shared = adata[adata.obs["type"] == "A"]
    for prior in ("product", "sum"):
        np.testing.assert_allclose(fitted(adata, prior=prior).shift, fitted(shared, prior=prior).shift, atol=1e-9)
    assert rmse(corrected(adata), truth) < 0.15


def test_a_stratum_of_one_cell():
    adata, truth, *_ = study({"t": {"A": 300, "B": 1, "C": 50}, "s": {"A": 300, "B": 1, "C": 1}})
    assert rmse(corrected(adata), truth) < 0.15


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_unlabelled_cells_are_left_out_and_still_corrected(dtype):
    adata, truth, *_ = skewed()
    labelled = np.arange(adata.n_obs) % 3 > 0
    adata.obs["type"] = adata.obs["type"].where(labelled).astype(dtype)
    np.testing.assert_allclose(fitted(adata).scale, fitted(adata[labelled]).scale)
    assert rmse(corrected(adata)[~labelled], truth[~labelled]) < 0.15


def test_unused_categories_change_nothing():
    adata = skewed().adata
    expected = corrected(adata)
    adata.obs["batch"] = pd.Categorical(adata.obs["batch"], ["z", "t", "unused", "s"])
    adata.obs["type"] = pd.Categorical(adata.obs["type"], ["none", "B", "A"])
    np.testing.assert_allclose(corrected(adata), expected)


@pytest.mark.parametrize(("labels", "source", "target"), [([1, 2], "2", 1), (["1", "2"], 2, 1.0), ([1.0, 2.0], 2, "1")])
def test_numbers_and_text_find_the_same_batch(labels, source, target):
    adata = skewed().adata
    expected = corrected(adata)
    adata.obs["batch"] = np.where(adata.obs["batch"] == "t", *labels)
    np.testing.assert_array_equal(corrected(adata, source=source, target=target), expected)


@pytest.mark.parametrize("model", ["gp", "linear", "mixture"])
@pytest.mark.parametrize("n_cells", [20, 3001])
def test_ranges_that_do_not_meet_are_refused(model, n_cells):
    rng = np.random.default_rng(0)
    age = np.r_[rng.uniform(20, 40, n_cells), rng.uniform(40.01, 60, n_cells + 7)]
    adata = annotate(rng.normal(size=(len(age), 3)), batch=np.where(age < 40, "t", "s"), age=age)
    with pytest.raises(ValueError, match=r"'s' and 't' share no range of 'age'"):
        corrected(adata, "age", model=model, prior="sum")


@pytest.mark.filterwarnings("ignore:The design is very unbalanced")
def test_a_thin_overlap_warns():
    with pytest.warns(UserWarning, match=r"Thin overlap.*'s' \(6 of 306"):
        corrected(study({"t": {"A": 300, "B": 6}, "s": {"B": 6, "C": 300}}).adata)


def test_a_barcode_is_refused_before_the_matrix_is_read(monkeypatch):
    n_cells = 60_000
    adata = annotate(sp.csr_matrix((n_cells, 20_000)), batch=np.tile(["s", "t"], n_cells // 2))
    adata.obs["barcode"] = adata.obs_names
    monkeypatch.delattr("condo_sc._matrix.memory.InMemory.moments")
    with pytest.raises(ValueError, match=r"past the limit.*'barcode' has 60,000 levels"):
        corrected(adata, "barcode")
    with pytest.raises(ValueError, match=r"share no level.*identifies cells"):
        corrected(adata[:500, :5].copy(), "barcode")


def test_one_far_cell_makes_no_overlap():
    rng = np.random.default_rng(0)
    age = np.r_[rng.uniform(20, 40, 199), 95, rng.uniform(60, 80, 200)]
    with pytest.raises(ValueError, match="share no values of 'age'"):
        corrected(annotate(rng.normal(size=(400, 3)), batch=np.repeat(["t", "s"], 200), age=age), "age")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("age", -999, "has the value -999"),
        ("type", "nan", "text 'nan' in 'type' is taken to mean"),
        ("type", "Cd4 ", "only in case"),
    ],
)
def test_suspicious_confounder_values_warn(key, value, message):
    adata = study({"t": {"CD4": 50, "B": 50}, "s": {"CD4": 50, "B": 50}}).adata
    adata.obs["age"] = np.random.default_rng(0).uniform(20, 60, 200)
    adata.obs.loc["cell0", key] = value
    with pytest.warns(UserWarning, match=message):
        corrected(adata, key)
