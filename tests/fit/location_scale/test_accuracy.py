"""The protocol of docs/accuracy.md on real data, and single genes that a biologist would look at."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pytest
from scipy.stats import false_discovery_control, mannwhitneyu

import condo_sc as cs

protocol = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "protocol.py")))
# Some of the cases are hard on purpose, and are warned of.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_the_eleven_cases(data_folder):
    means = protocol.measure(data_folder, {"default": protocol.condo}, seeds=range(2)).mean()
    assert means["left"] < 0.43
    assert means["mixing"] > 0.38
    assert means["purity"] > 0.95
    assert means["harm"] < 5


@pytest.mark.parametrize("case", ["Smart-seq2 to inDrop", "Deep to shallow", "inDrop to Smart-seq2"])
def test_a_hundred_cells_a_batch_beat_the_linear_model(data_folder, case):
    methods = {"default": protocol.condo, "linear": protocol.linear_model}
    table = protocol.measure(data_folder, methods, {case: protocol.CASES[case]}, small=True, neighbours=False).loc[case]
    assert (table.loc["default"] < table.loc["linear"]).all()


def test_monocyte_markers_stay_matched(data_folder):
    adata = ad.read_h5ad(data_folder / "pbmc_3chemistries.h5ad")
    adata.X = adata.layers.pop("lognorm")
    cs.pp.correct(adata, "batch", "cell_type", target="3pv2")
    monocytes = adata[adata.obs["cell_type"] == "Mono_CD14", ["LYZ", "S100A8"]]
    means = monocytes.to_df().groupby(monocytes.obs["batch"], observed=True).mean()
    assert (means.max() - means.min()).max() < 0.6


@pytest.mark.parametrize("case", ["Smart-seq2 to inDrop", "inDrop to Smart-seq2", "Shallow to deep"])
def test_no_gene_passes_the_whole_of_a_cells_counts(data_folder, case):
    adata = protocol.load_case(data_folder, protocol.CASES[case])
    assert cs.pp.correct(adata, "batch", "truth", target="target", out=True).max() <= np.log1p(1e4)


@pytest.mark.parametrize("case", ["Mouse ES cells", "inDrop to Smart-seq2", "PBMC 3' to 5'"])
def test_a_rank_test_finds_nothing_between_halves_of_a_batch(data_folder, case):
    adata = protocol.load_case(data_folder, protocol.CASES[case])
    adata = adata[adata.obs["batch"] == "target"].copy()
    half = np.random.default_rng(0).random(adata.n_obs) < 0.5
    adata.obs["batch"] = np.where(half, "source", "target")
    result = protocol.to_dense(cs.pp.correct(adata, "batch", "truth", target="target", out=True))
    p = np.nan_to_num(mannwhitneyu(result[half], result[~half]).pvalue, nan=1)
    assert np.mean(false_discovery_control(p) < 0.05) < 0.01
