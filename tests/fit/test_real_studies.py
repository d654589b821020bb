"""What must hold on real cells for either map. How accurate each is belongs to the benchmarks."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import false_discovery_control, mannwhitneyu
from studies import corrected, dense, rmse

# Some of these pairs are hard, and are warned of.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
either_map = pytest.mark.parametrize("kind", ["location-scale", "local"])


@pytest.fixture(scope="module")
def studies(data_folder):
    pbmc, pancreas = (ad.read_h5ad(data_folder / f"{name}.h5ad") for name in ("pbmc_3chemistries", "pancreas_donors"))
    pbmc.X = sp.csr_matrix(pbmc.layers.pop("lognorm"))
    pancreas.X = sp.csr_matrix(pancreas.X.multiply(1e4 / pancreas.X.sum(axis=1)), dtype=np.float32).log1p()
    return {"pbmc": pbmc, "pancreas": pancreas}


def type_means(values, obs):
    """Each batch's means of the types that have twenty cells in every batch."""
    common = pd.crosstab(obs["cell_type"], obs["batch"].astype(str)).min(axis=1).loc[lambda least: least >= 20].index
    means = pd.DataFrame(dense(values)).groupby([obs[key].to_numpy(str) for key in ("batch", "cell_type")]).mean()
    return {batch: means.loc[batch].loc[common].to_numpy() for batch in obs["batch"].unique()}


@either_map
@pytest.mark.parametrize("n_fitted", [100, 1000])
@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("pbmc", "3pv2", "5p"),
        ("pancreas", "segerstolpe_smartseq2", "baron_indrop"),
        ("pancreas", "baron_indrop", "segerstolpe_smartseq2"),
    ],
)
def test_cells_that_the_fit_never_saw_come_closer(studies, name, source, target, n_fitted, kind):
    adata = studies[name]
    adata = adata[adata.obs["batch"].isin([source, target])].copy()
    rank = adata.obs.sample(frac=1, random_state=0).groupby("batch", observed=True).cumcount()[adata.obs_names]
    held = (rank % 2 == 1).to_numpy()
    result = corrected(adata, "cell_type", source, target, fit_on=~held & (rank < 2 * n_fitted), transform_type=kind)
    before, after = (type_means(values[held], adata.obs[held]) for values in (adata.X, result))
    assert rmse(after[source], after[target]) < rmse(before[source], before[target])


@either_map
@pytest.mark.parametrize(
    ("name", "target"), [("pbmc", "3pv2"), ("pancreas", "baron_indrop"), ("pancreas", "segerstolpe_smartseq2")]
)
def test_no_gene_passes_the_whole_of_a_cells_counts(studies, name, target, kind):
    assert corrected(studies[name], "cell_type", target=target, transform_type=kind).max() <= np.log1p(1e4)


@either_map
def test_monocyte_markers_come_no_further_apart(studies, kind):
    adata = studies["pbmc"]
    result = corrected(adata, "cell_type", target="5p", transform_type=kind)
    cells, genes = (adata.obs["cell_type"] == "Mono_CD14").to_numpy(), adata.var_names.get_indexer(["LYZ", "S100A8"])
    before, after = (
        np.ptp(list(type_means(values[cells][:, genes], adata.obs[cells]).values()), axis=0).max()
        for values in (adata.X, result)
    )
    assert after <= before


@pytest.mark.parametrize(("target", "labels"), [("5p", "all"), ("3pv2", "all but B"), ("5p", "none"), ("3pv2", "none")])
def test_b_cells_gain_no_more_cd3d_than_the_target_s_show(studies, target, labels):
    adata = studies["pbmc"].copy()
    b_cells = (adata.obs["cell_type"] == "B").to_numpy()
    adata.obs["known"] = adata.obs["cell_type"].mask(b_cells & (labels == "all but B"))
    result = corrected(adata, None if labels == "none" else "known", target=target, transform_type="local")
    before, after = (dense(values[b_cells, adata.var_names.get_loc("CD3D")]) for values in (adata.X, result))
    theirs = (adata.obs["batch"][b_cells] == target).to_numpy()
    assert np.mean(after[~theirs] > 0) <= max(np.mean(before[~theirs] > 0), np.mean(before[theirs] > 0))


@either_map
@pytest.mark.parametrize(("name", "batch"), [("pbmc", "5p"), ("pancreas", "segerstolpe_smartseq2")])
def test_a_rank_test_finds_nothing_between_halves_of_a_batch(studies, name, batch, kind):
    adata = studies[name][studies[name].obs["batch"] == batch].copy()
    half = np.random.default_rng(0).random(adata.n_obs) < 0.5
    adata.obs["batch"] = np.where(half, "s", "t")
    result = dense(corrected(adata, "cell_type", transform_type=kind))
    p = mannwhitneyu(*(result[cells][:, result.any(axis=0)] for cells in (half, ~half))).pvalue
    assert np.mean(false_discovery_control(p) < 0.05) < 0.01
