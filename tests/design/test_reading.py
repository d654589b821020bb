"""How confounders are read, and what is said of the design."""

import logging

import numpy as np
import pandas as pd
import pytest
from studies import fitted, study

import condo_sc as cs
from condo_sc._design.reading import inflation


@pytest.fixture
def adata():
    return cs.datasets.simulate(400, 20, sparse=False)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", np.arange(400) % 12),
        ("x", np.where(np.arange(400) == 5, np.nan, 1 + np.arange(400) % 4)),
        ("seurat_clusters", np.arange(400.0) % 5),
        ("donor_id", 1000 + 7 * (np.arange(400) % 6)),
    ],
)
def test_codes_that_are_read_as_a_continuum(adata, name, values):
    adata.obs[name] = values
    with pytest.warns(UserWarning, match=f"'{name}' holds .* make them categories"):
        cs.pp.fit(adata, "batch", name, target="v1")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("day", np.arange(400) % 8),
        ("x", 20 + np.arange(400) % 50),
        ("x", np.arange(400) % 2),
        ("x", np.arange(400.0) % 8),
    ],
)
def test_quantities_pass_and_the_log_says_how_they_were_read(adata, name, values, caplog):
    adata.obs[name] = values
    with caplog.at_level(logging.INFO, "condo_sc"):
        cs.pp.fit(adata, "batch", ["cell_type", name], target="v1")
    assert f"'cell_type' as 4 categories, '{name}' as a number from {values.min():g} to {values.max():g}" in caplog.text


@pytest.mark.parametrize(("first", "second"), [((27, 3), (3, 27)), ((180, 20), (3, 27)), ((900, 100), (100, 900))])
def test_a_design_of_90_to_10_warns_about_testing(first, second):
    adata = study({"t": dict(zip("AB", first, strict=True)), "s": dict(zip("AB", second, strict=True))}).adata
    with pytest.warns(UserWarning, match=r"unbalanced.*'type'.*differential_expression"):
        fitted(adata)


def test_milder_designs_and_skewed_cell_types_do_not():
    assert fitted(study({"t": {"A": 16, "B": 4}, "s": {"A": 4, "B": 16}}).adata).sources == ("s",)
    assert cs.pp.fit(cs.datasets.simulate(2000, 40, skew=100), "batch", "cell_type", target="v1").sources == ("v2",)


def test_the_refusal_of_a_nested_design_points_to_within():
    adata = study({"t": {"A": 9}, "u": {"A": 9}, "s": {"B": 9}, "v": {"B": 9}}).adata
    with pytest.raises(ValueError, match="within='type'"):
        fitted(adata)


def test_a_batch_that_a_sheet_spelled_as_a_decimal(adata):
    adata.obs["batch"] = adata.obs["batch"].map({"v1": "1.0", "v2": "2.0"})
    assert cs.pp.fit(adata, "batch", "cell_type", target=1).target == "1.0"


def cases(first, second, n=40):
    return study({"t": {"A": first, "B": n - first}, "s": {"A": second, "B": n - second}}, 200).adata


def test_five_of_forty_against_thirty_five_is_unbalanced():
    with pytest.warns(UserWarning, match="unbalanced"):
        fitted(cases(5, 35))


@pytest.mark.parametrize("continuous", [False, True])
def test_the_inflation_is_that_of_least_squares(continuous):
    rng = np.random.default_rng(0)
    batch = rng.integers(3, size=90)
    x = batch + rng.normal(size=90) if continuous else (rng.random(90) < 0.1 + 0.4 * batch).astype(float)
    with_batch, without = np.column_stack([x, np.eye(3)[batch]]), np.column_stack([x, np.ones(90)])
    variances = [np.linalg.inv(model.T @ model)[0, 0] for model in (with_batch, without)]
    assert inflation(batch, pd.Series(x), continuous) == pytest.approx(variances[0] / variances[1])


def test_an_embedding_of_cells_is_not_judged():
    adata = cases(150, 1350, n=1500)
    with pytest.warns(UserWarning, match="unbalanced"):
        fitted(adata)
    adata.obsm["X_pca"] = adata.X[:, :20]
    assert fitted(adata, obsm="X_pca").sources == fitted(adata[:, :20].copy()).sources == ("s",)
