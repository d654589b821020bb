"""The choice of the target."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from studies import annotate, dense

import condo_sc as cs

# The estimator's own remark on the same cause.
pytestmark = pytest.mark.filterwarnings("ignore:Genes are detected")


def stimulated(names=("on", "off"), sizes=(400, 200), seed=0):
    """Every batch but the last expresses 40 genes that the last lacks. The labels favour the first."""
    rng = np.random.default_rng(seed)
    batch, kind = np.repeat(np.arange(len(sizes)), sizes), np.arange(sum(sizes)) % 2
    rates = np.exp(rng.normal(-2, 1, (2, 300)))[kind]
    rates[:, :40] = np.where(batch < len(sizes) - 1, 1.2, 0.02)[:, None]
    values = sp.csr_matrix(np.log1p(5.5 * rng.poisson(rates)))
    return annotate(values, batch=np.array(names)[batch], type=kind.astype(str))


def gap(adata, correction):
    means = pd.DataFrame(dense(cs.pp.apply(adata, correction, out=True))).groupby(adata.obs["batch"].to_numpy()).mean()
    return np.linalg.norm(means.iloc[0] - means.iloc[1])


def test_the_target_is_the_batch_that_the_others_can_reach(caplog):
    adata = stimulated()
    chosen = cs.pp.fit(adata, "batch", "type")
    assert "'off' as the target, as the others can reach it best" in caplog.text
    with pytest.warns(UserWarning, match="target='off'"):
        other = cs.pp.fit(adata, "batch", "type", target="on")
    assert gap(adata, chosen) < gap(adata, other)


@pytest.mark.parametrize("names", [("a", "b", "c"), ("c", "b", "a"), ("b", "c", "a")])
def test_names_and_order_have_no_say_and_the_fit_is_that_of_the_named_target(names):
    adata = stimulated(names, (300, 200, 150))
    adata = adata[np.random.default_rng(ord(names[0])).permutation(adata.n_obs)].copy()
    chosen, named = (cs.pp.fit(adata, "batch", "type", target=target) for target in (None, names[2]))
    assert chosen.target == names[2]
    pd.testing.assert_frame_equal(chosen.shift, named.shift)
    pd.testing.assert_frame_equal(chosen.overlap, named.overlap)
    assert cs.pp.fit(adata, "batch", "type", source=names[1]).target == names[2]


def test_the_choice_costs_no_second_pass():
    adata, calls = stimulated(), []
    values = da.from_array(dense(adata.X), (100, -1))
    adata.X = values.map_blocks(lambda block: calls.append(1) or block, meta=values._meta)
    assert cs.pp.fit(adata, "batch", "type").target == "off"
    assert len(calls) == 6


@pytest.mark.parametrize("seed", range(4))
def test_without_a_reason_in_the_values_the_labels_decide(seed):
    adata = cs.datasets.simulate(300, 100, n_batches=3, rng=seed)
    by_labels = cs.pp.fit(adata, "batch", "cell_type", keep_zeros=False).target
    assert cs.pp.fit(adata, "batch", "cell_type").target == by_labels


# file: its labels, and its library sizes if it holds a part of the genes
REAL = {
    "cellbench_3cl_2protocols": ("cell_line", None),
    "cellbench_3cl_3protocols": ("cell_line", "total_count_per_cell"),
    "cellbench_rnamix": ("mixture", None),
    "cellbench_5cl": ("cell_type", "size"),
    "pbmc_3chemistries": ("cell_type", "nUMI"),
    "emb_cell_lines": ("cell_type", None),
    "microbiome_sponge": ("tissue", None),
    "proteomics_bxd": ("Diet", None),
    "batchqc_signature": ("condition", None),
} | dict.fromkeys(
    [
        *("mesc_2batches", "kang_ifnb", "kang_full", "pancreas_donors", "pancreas_shallow", "onek1k"),
        *("asap_pbmc_protein", "bulk_bottomly", "metab_arabidopsis1"),
    ],
    ("cell_type", None),
)


def real(folder, name):
    adata, size = ad.read_h5ad(folder / f"{name}.h5ad"), REAL[name][1]
    if name == "bulk_bottomly":
        cs.pp.log_cpm(adata)
    elif name == "proteomics_bxd":
        adata.X = np.log2(adata.X)
    elif sp.issparse(adata.X):
        sizes = adata.obs[size].to_numpy(float) if size else np.asarray(adata.X.sum(axis=1)).ravel()
        adata.X = sp.csr_matrix(sp.diags(1e4 / np.maximum(sizes, 1)) @ adata.X, dtype=np.float32).log1p()
    return adata


@pytest.mark.filterwarnings("ignore:Only one side detects")
@pytest.mark.parametrize("name", REAL)
def test_real_data_raise_no_warning_and_all_but_the_target_move(data_folder, name):
    adata = real(data_folder, name)
    correction = cs.pp.fit(adata, "batch", REAL[name][0])
    change = abs(cs.pp.apply(adata, correction, out=True) - adata.X)
    moved = np.ravel((change > 0).sum(axis=1)) > 0
    batch = adata.obs["batch"].astype(str)
    assert set(batch[moved]) == set(batch) - {str(correction.target)}


@pytest.mark.filterwarnings("ignore:Only one side detects")
def test_resting_cells_are_the_target_of_stimulated_ones(data_folder):
    assert cs.pp.fit(real(data_folder, "kang_full"), "batch", "cell_type").target == "CTRL"
