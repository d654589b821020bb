"""Awkward values and bad arguments."""

import io

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from studies import CONTAINERS, annotate, corrected, dense, fitted, rmse, skewed

import condo_sc as cs
from condo_sc._utils import messages


def statuses(adata, **options):
    return cs.get.parameters(fitted(adata, **options)).set_index("gene")["status"]


def test_the_main_job_then_pca():
    adata = cs.datasets.simulate(3000, 300, age=True)
    before = rmse(adata.X, adata.layers["truth"])
    assert cs.pp.correct(adata, "batch", ["cell_type", "age"], "v2", "v1") is None
    assert rmse(adata.X, adata.layers["truth"]) < 0.2 * before
    sc.pp.pca(adata, n_comps=5)
    assert np.isfinite(adata.obsm["X_pca"]).all()


@pytest.mark.parametrize("model", ["mixture", "linear", "gp"])
@pytest.mark.parametrize("shrink", [False, True])
def test_constant_genes_are_only_shifted(model, shrink):
    adata = skewed().adata
    adata.obs["age"] = np.random.default_rng(0).random(adata.n_obs)
    source = (adata.obs["batch"] == "s").to_numpy()
    adata.X[:, 0], adata.X[:, 1], adata.X[source, 2] = 0.1, np.where(source, 0.7, 0.3), 5.1
    options = {"confounders": ["type", "age"], "model": model, "shrink": shrink}
    assert statuses(adata, **options)[:4].tolist() == ["shift only"] * 3 + ["corrected"]
    np.testing.assert_allclose(corrected(adata, **options)[:, :2], np.full((adata.n_obs, 2), [0.1, 0.3]))


@pytest.mark.parametrize("keep_zeros", [False, True])
@pytest.mark.parametrize("value", [0, np.nan])
def test_a_gene_absent_from_one_batch_is_left_alone(value, keep_zeros):
    adata = skewed().adata
    source = (adata.obs["batch"] == "s").to_numpy()
    adata.X[source, 0] = adata.X[~source, 1] = adata.X[:, 2] = value
    assert statuses(adata, keep_zeros=keep_zeros)[:4].tolist() == ["absent"] * 3 + ["corrected"]
    np.testing.assert_array_equal(corrected(adata, keep_zeros=keep_zeros, nonnegative=True)[:, :3], adata.X[:, :3])


@pytest.mark.parametrize("kind", ["dense", "csr_matrix", "csc_matrix"])
def test_nan_is_as_if_the_cell_were_not_there(kind):
    adata = skewed().adata
    holes = np.arange(adata.n_obs) % 4 == 0
    expected = fitted(adata[~holes], shrink=False).scale.iloc[0, 0]
    adata.X[holes, 0] = np.nan
    adata.X = CONTAINERS[kind](adata.X)
    assert fitted(adata, shrink=False).scale.iloc[0, 0] == pytest.approx(expected)
    np.testing.assert_array_equal(np.isnan(dense(corrected(adata))), np.isnan(dense(adata.X)))


def test_a_single_gene():
    adata, truth, *_ = skewed(n_genes=1)
    assert rmse(corrected(adata), truth) < 0.2


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_duplicate_gene_names():
    adata = skewed().adata
    expected = corrected(adata)
    adata.var_names = ["same"] * adata.n_vars
    result = cs.pp.correct(adata, "batch", "type", "s", "t", copy=True)
    np.testing.assert_array_equal(result.X, expected)
    assert len(cs.get.parameters(result)) == adata.n_vars


@pytest.mark.parametrize("genes", [["g3", "g1"], np.isin(np.arange(30), [1, 3]), "chosen", pd.Index(["g1", "g3"])])
def test_other_genes_pass_through(genes):
    adata, truth, *_ = skewed()
    adata.var["chosen"] = chosen = adata.var_names.isin(["g1", "g3"])
    result = corrected(adata, genes=genes)
    np.testing.assert_array_equal(result[:, ~chosen], adata.X[:, ~chosen])
    assert rmse(result[:, chosen], truth[:, chosen]) < 0.2
    assert (statuses(adata, genes=genes)[~chosen] == "skipped").all()


def test_cells_with_no_batch_or_another_are_left_unchanged():
    adata = skewed().adata
    adata.obs.loc[adata.obs_names[-20:], "batch"] = [None] * 10 + ["other"] * 10
    with pytest.warns(UserWarning, match="10 cells have no batch") as caught:
        result = corrected(adata, source="s")
    assert caught[0].filename.endswith("studies.py")
    np.testing.assert_array_equal(result[-20:], adata.X[-20:])


@pytest.mark.parametrize(
    ("zeros", "sign", "expected"),
    [(0.2, 1, ("auto", True)), (0, 1, (False, True)), (0.4, -1, (False, False)), (0.2, -1, (False, False))],
)
@pytest.mark.parametrize("kind", ["dense", "csr_matrix"])
def test_defaults_follow_the_values(kind, zeros, sign, expected):
    rng = np.random.default_rng(0)
    values = rng.gamma(2, size=(200, 30)) * (rng.random((200, 30)) > zeros)
    values[0, 0] = sign
    options = fitted(annotate(CONTAINERS[kind](values), batch=np.tile(["s", "t"], 100)), []).options
    assert (options["keep_zeros"], options["nonnegative"]) == expected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(150))
def test_finite_in_finite_out(seed):
    rng = np.random.default_rng(seed)
    n_batches, n_genes = rng.integers(2, 5), rng.choice([1, 4, 60, 250])
    n_cells = n_batches * rng.choice([1, 2, 5, 40])
    values = rng.choice([rng.gamma(0.5, size=(n_cells, n_genes)), rng.normal(size=(n_cells, n_genes))])
    values *= (rng.random(values.shape) < rng.random(n_genes) ** rng.choice([0, 0.3, 3])) * 10 ** rng.uniform(
        -3, 3, n_genes
    )
    values[:, rng.random(n_genes) < 0.1] = 2.5
    values[rng.random(values.shape) < rng.choice([0, 0.3])] = np.nan
    # Every batch starts with the same cell, so that all are linked.
    age, kind = rng.random(n_cells).round(rng.choice([0, 5])), rng.integers(3, size=n_cells).astype(str)
    age[:n_batches], kind[:n_batches] = 0.5, "0"
    adata = annotate(values, batch=np.arange(n_cells) % n_batches, age=age, type=kind)
    choices = {
        "confounders": [[], ["type"], ["age"], ["type", "age"]],
        "model": ["auto", "gp", "linear", "mixture"],
        "prior": ["product", "sum"],
        "divergence": ["reverse-kl", "forward-kl"],
        "shrink": [True, True, False],
        "keep_zeros": [None, True, False],
    }
    options = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    try:
        correction = fitted(adata, target=0, **options)
    except ValueError as error:
        # Only a target without any value may be refused.
        if "No gene can be corrected" in str(error) and not np.nan_to_num(values[::n_batches]).any():
            return
        raise
    assert (correction.scale >= 0).all(axis=None)
    np.testing.assert_array_equal(np.isfinite(cs.pp.apply(adata, correction, out=True)), np.isfinite(values))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"batch_key": "lane"}, KeyError, "'lane'.*'batch', 'type'"),
        ({"confounder_keys": ["type", "age"]}, KeyError, "'age'.*'batch', 'type'"),
        ({"confounder_keys": "batch"}, ValueError, "both batch_key and in confounder_keys"),
        ({"source": "x"}, ValueError, "source='x'.*'s', 't'"),
        ({"target": 7}, ValueError, "target=7.*'s', 't'"),
        ({"source": "t"}, ValueError, "both source and target"),
        ({"source": []}, ValueError, "source is empty"),
        ({"source": ["s", "t"], "target": None}, ValueError, "none to be the target"),
        ({"model": "GP"}, ValueError, "'gp', 'linear', 'mixture'"),
        ({"model": "forest"}, ValueError, "does not go with"),
        ({"shrink": "no"}, TypeError, "True or False"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"genes": ["g1", "CD4"]}, KeyError, "'CD4'"),
        ({"genes": [0, 1]}, ValueError, "True or False for each of the 30 genes"),
        ({"fit_on": "type"}, ValueError, "True or False for each of the 720 cells"),
        ({"fit_on": np.zeros(720, bool)}, ValueError, "selects no cell"),
        ({"fit_on": np.arange(720) < 100}, ValueError, "nothing to learn from in batch 's'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(change, error, message):
    adata = skewed().adata
    before = adata.X.copy()
    arguments = {"batch_key": "batch", "confounder_keys": "type", "source": "s", "target": "t"}
    with pytest.raises(error, match=message):
        cs.pp.correct(adata, **arguments | change)
    np.testing.assert_array_equal(adata.X, before)
    assert not adata.uns
    assert not adata.varm


def test_long_work_shows_progress_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(messages, "_PATIENCE", 0)
    monkeypatch.setattr("sys.stderr", screen := Terminal())
    corrected(skewed().adata)
    assert "Reading" in screen.getvalue()
