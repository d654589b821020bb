"""A correction of drift in a single batch can be drawn, and whatever compares batches says why it cannot."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from studies import annotate

import condo_sc as cs
from condo_sc._cli import main


@pytest.fixture(params=["group", []])
def adata(request):
    rng, order = np.random.default_rng(0), np.arange(80.0)
    values = 15 + rng.normal(0, 0.2, (80, 60)) + np.outer(np.sin(order / 20), rng.normal(size=60))
    adata = annotate(values, order=order, group=list("ab") * 40, block=(order // 20).astype(str))
    cs.pp.correct(adata, None, request.param, remove="order", key_added="flat")
    return adata


def test_refusals(adata, tmp_path):
    for call in (
        lambda: cs.report(adata, tmp_path / "page.html"),
        lambda: cs.metrics.evaluate(adata),
        lambda: cs.metrics.evaluate(adata, cv=3),
        lambda: cs.metrics.compare(adata, ["layers.flat"]),
        lambda: cs.metrics.overlap(adata),
        lambda: cs.get.parameters(adata),
        lambda: cs.get.parameters(adata, by_state=True),
        lambda: cs.pl.overlap(adata),
        lambda: cs.pl.gene(adata, "g0", x="order"),
        lambda: cs.pl.parameters(adata),
        lambda: cs.pl.parameters(cs.Correction.from_anndata(adata)),
    ):
        with pytest.raises(ValueError, match="only removed 'order' from a single"):
            call()
    assert not list(tmp_path.iterdir())


def test_the_ways_out_work(adata):
    axes = cs.pl.pca(adata)
    assert axes.shape[1] == 2
    assert np.ptp(axes[0, 0].collections[1].get_array()) == 79
    assert cs.pl.gene(adata, "g0", "block", x="group").shape == (2,)
    plt.close("all")
    gap = cs.metrics.evaluate(adata, "block").set_index("metric").loc["gap"]
    assert gap["after"] < gap["before"] / 3
    with pytest.raises(ValueError, match="Pass cv=None"):
        cs.metrics.compare(adata, ["layers.flat"], "block")
    assert cs.metrics.compare(adata, ["layers.flat"], "block", cv=None).loc["flat", "gap_left"] < 0.3


def test_the_command_refuses_before_it_writes(adata, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    annotate(adata.X, **adata.obs).write_h5ad("in.h5ad")
    arguments = ["--confounder-keys", "group", "--remove", "order", "--report", "page.html"]
    assert main(["correct", "in.h5ad", "out.h5ad", *arguments]) == 1
    assert "--report needs batches" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["in.h5ad"]
