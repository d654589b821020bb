import anndata as ad
import numpy as np
import pytest
from studies import corrected, fitted, rmse, study

import condo_sc as cs

pytestmark = pytest.mark.filterwarnings("ignore:The design is very unbalanced")  # Batches of one type each.

CHAIN = {"t": {"A": 200}, "u": {"A": 200, "B": 200}, "v": {"B": 200, "C": 200}, "w": {"C": 200}}


def test_a_chain_of_batches_reaches_the_target():
    adata, truth, *_ = study(CHAIN)
    assert rmse(corrected(adata), truth) < 0.3 < 1 < rmse(adata.X, truth)


def test_standard_errors_grow_along_the_chain_and_cover():
    adata, _, scale, shift = study(CHAIN, n_genes=400)
    table = cs.get.parameters(fitted(adata, shrink=False))
    for name, true in (("scale", scale), ("shift", shift)):
        covered = np.abs(table[name] - true.iloc[:, 1:].to_numpy().ravel("F")) < 1.96 * table[f"{name}_se"]
        assert (covered.groupby(table["source"]).mean() > 0.85).all()
    assert table.groupby("source")["shift_se"].median().is_monotonic_increasing


def test_other_batches_add_their_evidence():
    """The source shares three cells with the target, and hundreds with a batch that is well tied to it."""
    adata, truth, *_ = study({"t": {"A": 300, "B": 3}, "u": {"A": 300, "B": 300}, "s": {"B": 300}}, n_genes=100)
    cells = (adata.obs["batch"] == "s").to_numpy()
    with pytest.warns(UserWarning, match="Thin overlap"):
        alone = corrected(adata, source="s")
    assert rmse(corrected(adata)[cells], truth[cells]) < 0.4 * rmse(alone[cells], truth[cells])


@pytest.mark.parametrize("age", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_neither_order_nor_names_matter(seed, age):
    adata = cs.datasets.simulate(1500, 250, n_batches=5, age=age, sparse=seed > 0, rng=seed)
    keys = ["cell_type", "age"][: 1 + age]
    rng = np.random.default_rng(seed)
    other = adata[rng.permutation(adata.n_obs)].copy()
    other.obs["batch"] = (
        other.obs["batch"].astype(str).map(dict(zip(["v1", "v2", "v3", "v4", "v5"], "qzamb", strict=True)))
    )
    for data in (adata, other):
        cs.pp.correct(data, "batch", keys)
    assert rmse(other[adata.obs_names].X, adata.X) < 1e-6


def test_the_target_is_the_batch_that_covers_the_others(caplog):
    adata = study({"big": {"A": 500}, "broad": {"A": 30, "B": 30}, "other": {"B": 300}}).adata
    assert fitted(adata, target=None).target == "broad"
    assert "'broad' as the target" in caplog.text
    assert fitted(adata, source="broad", target=None).sources == ("broad",)


def test_an_unlinked_batch_is_named():
    adata = study({**CHAIN, "island": {"D": 50}}).adata
    with pytest.raises(ValueError, match=r"'island'.*share no level of 'type'"):
        corrected(adata)


def test_a_tiny_batch_is_shifted_and_costs_the_others_nothing():
    adata, _, scale, _ = study({"t": {"A": 200, "B": 200}, "s": {"A": 200, "B": 200}, "tiny": {"A": 2}})
    with pytest.warns(UserWarning, match="only a shift corrects batch 'tiny'"):
        table = cs.get.parameters(fitted(adata)).set_index("source")
    assert (table.loc["tiny", "status"] == "shift only").all()
    assert (table.loc["tiny", "scale"] == 1).all()
    assert (table.loc["s", "status"] == "corrected").all()
    np.testing.assert_allclose(table.loc["s", "scale"], scale["s"], rtol=0.15)


def test_a_gene_that_the_link_lacks_is_not_invented():
    adata = study(CHAIN).adata
    adata.X[adata.obs["batch"] == "u", 0] = 0
    assert cs.get.parameters(fitted(adata)).query("gene == 'g0'")["status"].tolist() == ["absent", *["unobserved"] * 2]
    np.testing.assert_array_equal(corrected(adata)[:, 0], adata.X[:, 0])


def test_bladderbatch_normals_reach_batch_five_through_batch_two():
    adata = cs.datasets.bladderbatch()
    with pytest.raises(ValueError, match="Batches '3' and '5' share no level of 'cancer'"):
        corrected(adata, "cancer", 3, 5)
    with pytest.warns(UserWarning, match="only a shift"):
        result = corrected(adata, "cancer", target=5)
    normals = [((adata.obs["batch"] == batch) & (adata.obs["cancer"] == "Normal")).to_numpy() for batch in "23"]
    before, after = (rmse(*(x[cells].mean(axis=0) for cells in normals)) for x in (adata.X, result))
    assert after < 0.5 * before


@pytest.mark.parametrize(
    ("name", "label"), [("emb_cell_lines", "cell_type"), ("batchqc_signature", "condition"), ("proteomics_bxd", "Diet")]
)
@pytest.mark.filterwarnings("ignore:Only one side detects")
def test_real_batches_come_together(data_folder, name, label):
    adata = ad.read_h5ad(data_folder / f"{name}.h5ad")
    adata.obs[label] = adata.obs[label].astype(str)
    if name == "proteomics_bxd":
        adata.X = np.log1p(adata.X)
    result = corrected(adata, label, target=None)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(adata.X))

    def spread(values):
        means = ad.AnnData(values).to_df().groupby([adata.obs[key].to_numpy() for key in (label, "batch")]).mean()
        return np.nanmean(means.groupby(level=0).var()) ** 0.5

    assert spread(result) < 0.65 * spread(adata.X)
