import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import condo_sc as cs


def design(counts):
    rows = [(batch, level) for batch, levels in counts.items() for level, n in levels.items() for _ in range(n)]
    obs = pd.DataFrame(rows, columns=["batch", "type"], index=[f"c{i}" for i in range(len(rows))])
    return AnnData(np.random.default_rng(0).normal(size=(len(obs), 3)), obs=obs)


def test_counts_and_product_weights():
    adata = design({"a": {"x": 90, "y": 10, "z": 7}, "b": {"x": 20, "y": 20}})
    table = cs.metrics.overlap(adata, "batch", "type", "b", "a").set_index(["batch", "level"])
    assert table["n_cells"].to_dict() == adata.obs.value_counts().to_dict()
    np.testing.assert_allclose(table.loc["b", "weight"], [0.75, 0.25])  # sqrt(90 * 20) : sqrt(10 * 20)
    assert table.loc[("a", "z"), "weight"] == 0
    by_source = cs.metrics.overlap(adata, "batch", "type", "b", "a", prior="source")
    np.testing.assert_allclose(by_source.query("batch == 'b'")["weight"], [0.5, 0.5])


def test_record_and_correction_give_the_table_of_the_design():
    adata = cs.datasets.simulate(300, 10, n_batches=3, age=True)
    arguments = ("batch", ["cell_type", "age"], None, "v1")
    expected = cs.metrics.overlap(adata, *arguments)
    pd.testing.assert_frame_equal(cs.metrics.overlap(cs.pp.fit(adata, *arguments)), expected, check_dtype=False)
    cs.pp.correct(adata, *arguments)
    pd.testing.assert_frame_equal(cs.metrics.overlap(adata), expected, check_dtype=False)
    with pytest.raises(ValueError, match="takes no description"):
        cs.metrics.overlap(adata, target="v2")


def test_design_that_cannot_be_corrected():
    adata = design({"a": {"x": 9}, "b": {"x": 9, "y": 9}, "c": {"y": 9}, "d": {"z": 9}, "e": {"z": 9}, "f": {None: 9}})
    table = cs.metrics.overlap(adata, "batch", "type", target="a")
    assert table.groupby("batch")["role"].first().tolist() == ["target", "source", "source", *["unlinked"] * 3]
    assert table.groupby("batch")["weight"].sum().tolist()[1:] == pytest.approx([1, 1, 0, 0, 0])
    assert table.query("batch == 'f'")["n_cells"].tolist() == [0]
    apart = cs.metrics.overlap(adata, "batch", "type", "d", "a")
    assert apart[["n_cells", "weight"]].to_numpy().tolist() == [[9, 0], [9, 0]]
    with pytest.raises(ValueError, match="target 'f'"):
        cs.metrics.overlap(adata, "batch", "type", target="f")


def test_fit_on_limits_the_counts():
    adata = design({"a": {"x": 6, "y": 9}, "b": {"x": 7, "y": 9}})
    table = cs.metrics.overlap(adata, "batch", "type", "b", "a", fit_on=adata.obs["type"] == "x")
    assert table[["level", "n_cells"]].to_numpy().tolist() == [["x", 6], ["x", 7]]
