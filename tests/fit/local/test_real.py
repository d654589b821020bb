"""The local map on real data: the accuracy protocol, single markers, and halves of one batch."""

import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.stats import false_discovery_control, mannwhitneyu
from studies import dense

import condo_sc as cs

protocol = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "protocol.py")))
LOCAL = {"local": partial(protocol.condo, transform_type="local")}


@pytest.fixture
def pbmc(data_folder):
    adata = ad.read_h5ad(data_folder / "pbmc_3chemistries.h5ad")
    return ad.AnnData(sp.csr_matrix(adata.layers["lognorm"]), adata.obs, adata.var)


def test_the_protocols_scores(data_folder):
    scores = protocol.measure(data_folder, LOCAL, seeds=[0]).mean()
    assert scores["left"] < 0.35
    assert scores["mixing"] > 0.49
    assert scores["purity"] > 0.955
    assert scores["harm"] < 3


def test_beats_the_linear_model_with_a_hundred_cells_a_batch(data_folder):
    cases = {name: case for name, case in protocol.CASES.items() if case.file == "pancreas_donors"}
    methods = LOCAL | {"linear": protocol.linear_model}
    left = protocol.measure(data_folder, methods, cases, small=True, neighbours=False)["left"].unstack()
    assert (left["local"] < left["linear"]).all()


@pytest.mark.parametrize("target", ["5p", "3pv2"])
@pytest.mark.parametrize("labels", ["all", "all but B", "none"])
def test_b_cells_gain_no_cd3d(pbmc, target, labels):
    b_cells = (pbmc.obs["cell_type"] == "B").to_numpy()
    pbmc.obs["known"] = pbmc.obs["cell_type"].mask(b_cells & (labels == "all but B"))
    confounders = None if labels == "none" else "known"
    result = cs.pp.correct(pbmc, "batch", confounders, target=target, transform_type="local", out=True)
    before, after = (dense(values)[b_cells, pbmc.var_names.get_loc("CD3D")] for values in (pbmc.X, result))
    assert not after[before == 0].any()
    assert result.max() < np.log1p(1e4)


def test_lyz_comes_to_match_in_monocytes_and_in_t_cells(pbmc):
    cs.pp.correct(pbmc, "batch", "cell_type", target="5p", transform_type="local")
    means = pbmc.obs.assign(lyz=dense(pbmc[:, "LYZ"].X)).groupby(["cell_type", "batch"], observed=True)["lyz"].mean()
    assert np.ptp(means["Mono_CD14"]) < 0.15
    assert np.ptp(means["T_CD4"]) < 0.15


def test_a_rank_test_finds_nothing_between_halves_of_a_batch(pbmc):
    adata = pbmc[pbmc.obs["batch"] == "5p"].copy()
    for seed in range(3):
        half = adata.obs["half"] = np.random.default_rng(seed).random(adata.n_obs) < 0.5
        result = dense(cs.pp.correct(adata, "half", "cell_type", target=True, transform_type="local", out=True))
        p = mannwhitneyu(*(result[cells][:, result.any(axis=0)] for cells in (half, ~half))).pvalue
        assert np.mean(false_discovery_control(p) < 0.05) < 0.01
