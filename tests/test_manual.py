"""The examples in the manual run, and its recipe for differential expression does what the page says."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(ROOT / "benchmarks" / "differential_expression.py"))


@pytest.mark.parametrize("page", ["index", "checking", "confounders", "coming-from", "differential-expression"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.S)
    exec("\n".join(blocks), namespace := {})
    plt.close("all")
    assert "condo" in namespace["adata"].layers


def test_recipe_is_the_partial_correlation_test(benchmark):
    adata = benchmark["study"](20, 0.8, False, 30, 10, 0)
    result = benchmark["load_recipe"]()(adata, "group", "case", "control", "batch")
    table = adata.to_df().astype(float).assign(case=adata.obs["group"] == "case")
    centred = table - table.groupby(adata.obs["batch"], observed=True).transform("mean")
    lines = [stats.linregress(centred["case"], centred[gene]) for gene in adata.var_names]
    np.testing.assert_allclose(result["difference"], [line.slope for line in lines], atol=1e-9)
    t = np.array([line.slope / line.stderr for line in lines]) * (37 / 38) ** 0.5  # The batch costs one more degree.
    np.testing.assert_allclose(result["p"], 2 * stats.t.sf(np.abs(t), 37), rtol=1e-6)
    with pytest.raises(ValueError, match="No batch holds both"):
        benchmark["load_recipe"]()(adata, "batch", "v1", "v2", "batch")


def test_batch_in_the_model_prevents_the_false_discoveries(benchmark):
    table = benchmark["measure"]("bulk, unbalanced", 1000, range(3))
    assert table.loc["corrected, t-test", "null calls"] > 10
    recipe = table.loc[["uncorrected, batch in the model", "corrected, batch in the model"]]
    assert (recipe["null calls"] <= 1).all()
    assert (recipe["false share"] < 0.12).all()
    assert (recipe["power"] > 0.2).all()
