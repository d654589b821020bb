import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import condo_sc as cs


@pytest.fixture
def result():
    columns = {"logfoldchange": [2, -1, 0.1, np.nan, 3], "p": [0, 1e-3, 0.1, np.nan, 1e-4]}
    table = pd.DataFrame(columns, ["$\\bad$", "down", "flat", "untested", "up"])
    table["fdr"], table.attrs = 2 * table["p"], {"group": "$\\x$", "reference": "b", "by": "type"}
    yield table
    plt.close("all")


def test_points_counts_and_names(result):
    ax = cs.pl.volcano(result, n_labels=2)
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:3], [[0.1, 1], [-1, 3], [3, 4]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["up (2)", "down (1)", "not significant (1)"]
    assert [text.get_text() for text in ax.texts] == ["down", "$\\bad$"]
    assert [text.get_text() for text in cs.pl.volcano(result, genes="flat").texts] == ["flat"]
    assert not cs.pl.volcano(result[2:4]).texts


def test_refusals(result):
    with pytest.raises(KeyError, match="'untested' were not tested"):
        cs.pl.volcano(result, genes=["untested"])
    with pytest.raises(ValueError, match="one test at a time"):
        cs.pl.volcano(result.assign(type=list("BBTTT")))
    with pytest.raises(TypeError, match="differential_expression"):
        cs.pl.volcano(result[["p"]])
