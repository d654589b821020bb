import pickle

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import condo_sc as cs

NAMES = ["a", "b", "c"]


@pytest.fixture
def sides():
    """Source, target, their labels, and the source as the target would have measured it."""
    rng = np.random.default_rng(0)
    labels = [rng.choice(["x", "y"], 600, p=[share, 1 - share]) for share in (0.2, 0.8)]
    truth, target = (rng.normal(size=(600, 3)) + np.outer(z == "x", [4, -3, 0]) for z in labels)
    return truth * [2, 0.5, 1.5] + [5, 1, -2], target, *labels, truth


def error(result, truth):
    return np.sqrt(np.mean((np.asarray(result) - truth) ** 2))


def test_recovers_the_map_and_inverts_it(sides):
    source, *rest, truth = sides
    adapter = cs.ConDoAdapter().fit(source, *rest)
    result = adapter.transform(source)
    assert error(result, truth) < 0.15
    np.testing.assert_allclose(result, adapter.scale_ * source + adapter.shift_)
    np.testing.assert_allclose(adapter.inverse_transform(result), source)
    np.testing.assert_array_equal(cs.ConDoAdapter().fit_transform(source, *rest), result)
    assert adapter.options_["model"] == "mixture"
    assert adapter.overlap_["n_cells"].sum() == 1200
    assert not hasattr(adapter, "matrix_")
    assert not hasattr(adapter, "feature_names_in_")


def test_agrees_with_pp(sides):
    source, target, z_source, z_target, _ = sides
    obs = pd.DataFrame({"batch": np.repeat(["s", "t"], 600), "z": np.r_[z_source, z_target]}).rename(index=str)
    expected = cs.pp.correct(ad.AnnData(np.vstack([source, target]), obs), "batch", "z", "s", "t", out=True)
    np.testing.assert_allclose(cs.ConDoAdapter().fit_transform(*sides[:4]), expected[:600])


@pytest.mark.parametrize(
    "form",
    [
        list,
        pd.Series,
        pd.Categorical,
        lambda z: z[:, None],
        lambda z: z == "x",
        lambda z: pd.DataFrame({"kind": z}, index=np.arange(600)[::-1]),
        lambda z: pd.Categorical((z == "x") * 7, categories=[0, 7, int((z == "x").sum())]),
        lambda z: [[label, 1.5] for label in z],
    ],
)
def test_confounders_come_in_many_forms(sides, form):
    source, target, z_source, z_target, _ = sides
    adapter = cs.ConDoAdapter().fit(source, target, form(z_source), form(z_target))
    assert adapter.options_["model"] == "mixture"
    np.testing.assert_allclose(adapter.scale_, cs.ConDoAdapter().fit(*sides[:4]).scale_)


def test_mixed_confounders_keep_their_numbers(sides):
    source, target, *labels, truth = sides
    mixed = [np.array([z, np.linspace(0, 1, 600)], dtype=object).T for z in labels]
    adapter = cs.ConDoAdapter().fit(source, target, *mixed)
    assert adapter.options_["model"] == "gp"
    assert error(adapter.transform(source), truth) < 0.15


@pytest.mark.parametrize("nothing", [None, [], np.empty((600, 0)), pd.DataFrame()])
def test_no_confounder_matches_the_moments(sides, nothing):
    source, target, *_ = sides
    result = cs.ConDoAdapter(shrink=False).fit_transform(source, target, nothing, nothing)
    np.testing.assert_allclose(result.mean(axis=0), target.mean(axis=0))
    np.testing.assert_allclose(result.std(axis=0), target.std(axis=0))


def test_tables_are_matched_by_name(sides):
    source, target, *labels, _ = sides
    table = pd.DataFrame(source, np.arange(600) + 7, NAMES)[["c", "a", "b"]]
    adapter = cs.ConDoAdapter().fit(table, pd.DataFrame(target, columns=NAMES), *labels)
    expected = pd.DataFrame(cs.ConDoAdapter().fit_transform(*sides[:4]), table.index, NAMES)
    pd.testing.assert_frame_equal(adapter.transform(table), expected)
    pd.testing.assert_frame_equal(adapter.transform(table[["b", "a", "c"]]), expected)
    pd.testing.assert_frame_equal(adapter.inverse_transform(expected), table)
    np.testing.assert_allclose(adapter.transform(table.to_numpy()), expected)
    assert list(adapter.feature_names_in_) == ["c", "a", "b"]
    assert list(adapter.get_feature_names_out()) == NAMES
    with pytest.raises(ValueError, match="lacks 'a' and adds 'd'"):
        adapter.transform(table.rename(columns={"a": "d"}))
    with pytest.raises(ValueError, match="some column names but not all"):
        adapter.fit(table, table.rename(columns={"a": "d"}))


def test_sparse_stays_sparse(sides):
    source, target = (sp.csr_matrix(np.abs(x) * (np.arange(1800).reshape(-1, 3) % 4 == 0)) for x in sides[:2])
    result = cs.ConDoAdapter().fit_transform(source, target, *sides[2:4])
    assert sp.issparse(result)
    np.testing.assert_allclose(
        result.toarray(), cs.ConDoAdapter().fit_transform(source.toarray(), target.toarray(), *sides[2:4])
    )


def test_clones_and_pickles(sides):
    adapter = cs.ConDoAdapter(prior="sum").fit(*sides[:4])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(adapter)).transform(sides[0]), adapter.transform(sides[0]))
    assert clone(adapter).get_params() == adapter.get_params()
    with pytest.raises(NotFittedError):
        clone(adapter).transform(sides[0])


def test_frozen_in_front_of_an_existing_model(sides):
    source, target, z_source, z_target, _ = sides
    source, target = pd.DataFrame(source, columns=NAMES), pd.DataFrame(target, columns=NAMES)
    model = LogisticRegression().fit(target, z_target)
    adapter = cs.ConDoAdapter().fit(source, target, z_source, z_target)
    pipeline = make_pipeline(FrozenEstimator(adapter), FrozenEstimator(model)).fit(source, z_source)
    assert pipeline.score(source, z_source) > 0.97 > 0.7 > model.score(source, z_source)
    with pytest.raises(ValueError, match="FrozenEstimator"):
        make_pipeline(cs.ConDoAdapter(), LogisticRegression()).fit(source, z_source)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s, t, y, z: (s[:, 0], t[:, 0], y, z), "reshape"),
        (lambda s, t, y, z: (s[:0], t, None, None), "need samples"),
        (lambda s, t, y, z: (s, t[:, :2], y, z), "3 features and the target 2"),
        (lambda s, t, y, z: (s, t, y[:5], z), "5 rows for 600"),
        (lambda s, t, y, z: (s, t, y, None), "same ones"),
        (lambda s, t, y, z: (s, t, y, t[:, 0]), "number on one side"),
        (lambda s, t, y, z: (s, t, pd.DataFrame({"p": y}), pd.DataFrame({"q": z})), "same names"),
        (lambda s, t, y, z: (s, t, y, np.char.add(z, "2")), "share no level"),
        (lambda s, t, y, z: (np.c_[s[:, :2], y], t, y, z), "only numbers"),
    ],
)
def test_bad_input_is_explained(sides, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cs.ConDoAdapter().fit(*change(*sides[:4]))
