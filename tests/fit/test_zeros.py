"""What becomes of zeros: the rate of detection, and genes that only one side detects."""

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from studies import CONTAINERS, annotate, corrected, dense, fitted, rmse

import condo_sc as cs

pytestmark = pytest.mark.filterwarnings("ignore:The target")
MAPS = ["location-scale", "local"]
ONE_SIDED = "Only one side detects"


def tissue(batches="ts", n=600, seed=0):
    """Dense log counts of three types with ten markers each, and no batch effect."""
    rng = np.random.default_rng(seed)
    batch, kind = np.repeat(list(batches), n), np.tile(list("ABC"), len(batches) * n // 3)
    rates = np.tile(np.exp(rng.normal(-1, 1.3, 200)), (len(batch), 1))
    rates[:, 170:] = np.where(kind[:, None] == np.repeat(list("ABC"), 10), 5, 0.005)
    return annotate(np.log1p(5 * rng.poisson(rates)).astype(np.float32), batch=batch, type=kind)


def plant(adata, gene, rates, level=3.0):
    """Give a gene a rate of detection for each batch, or for a batch and type, as in ``{"t": 0.9, "tA": 0}``."""
    rng, rate = np.random.default_rng(gene), np.zeros(adata.n_obs)
    for name, value in rates.items():
        rate[among(adata, name)] = value
    adata.X[:, gene] = rng.normal(level, 0.3, adata.n_obs) * (rng.random(adata.n_obs) < rate)
    return adata


def among(adata, name):
    return (adata.obs["batch"].astype(str) + adata.obs["type"].astype(str)).str.startswith(name).to_numpy()


@pytest.fixture(scope="module")
def shallow():
    """A source that misses half of the detections of its first 100 genes, and its correction."""
    adata = tissue()
    adata.X[600:, :100] *= np.random.default_rng(0).random((600, 100)) < 0.5
    correction = fitted(adata)
    return adata, correction, cs.pp.apply(adata, correction, out=True)


@pytest.mark.parametrize("kind", MAPS)
@pytest.mark.parametrize(("source", "target"), [(0.07, 0.9), (0.3, 0.6), (0.7, 1)])
def test_the_rate_and_the_level_become_the_target_s(kind, source, target):
    adata = plant(tissue(), 0, {"s": source, "t": target})
    result = corrected(adata, transform_type=kind)[:, 0]
    own, theirs = result[600:], result[:600]
    assert np.mean(own > 0) == pytest.approx(target, abs=0.08)
    assert own.mean() == pytest.approx(theirs.mean(), abs=0.2)
    lifted = own[(own > 0) & (adata.X[600:, 0] == 0)]
    assert len(np.unique(lifted)) > 0.9 * len(lifted)
    assert 1.5 < lifted.min() < lifted.max() < theirs.max()


def test_a_sparse_result_stores_about_what_the_target_does(shallow):
    adata = shallow[0].copy()
    adata.X = sp.csr_matrix(adata.X)
    result = corrected(adata)
    assert result.has_canonical_format
    assert adata.X[600:].nnz < 0.8 * result[:600].nnz
    assert result[600:].nnz == pytest.approx(result[:600].nnz, rel=0.07)


@pytest.mark.parametrize("kind", MAPS)
def test_no_marker_spreads_to_a_type_in_which_the_target_lacks_it(kind):
    adata = plant(tissue(), 0, {"t": 0.9, "s": 0.2, "tC": 0, "sC": 0})
    result = corrected(adata, transform_type=kind)[:, 0]
    assert not result[among(adata, "sC")].any()
    assert np.mean(result[among(adata, "sA")] > 0) == pytest.approx(0.9 if kind == "local" else 0.2, abs=0.1)


def test_a_type_that_only_the_target_has_bounds_the_lift_too():
    adata = plant(tissue(), 0, {"t": 0.9, "s": 0.2, "tC": 0})
    adata = adata[~among(adata, "sC")].copy()
    np.testing.assert_array_equal(corrected(adata)[:, 0] > 0, adata.X[:, 0] > 0)


def test_lifted_values_do_not_pass_a_marker_s_background():
    adata = plant(tissue(), 0, {"t": 1, "s": 0.1, "sA": 1}, level=1.5)
    adata.X[adata.obs["type"] == "A", 0] += 4
    result = corrected(adata)[:, 0]
    assert result[among(adata, "sB")].mean() == pytest.approx(1.5, abs=0.3)


def test_the_states_means_say_how_high_the_missed_values_are():
    """Half of the target's values are traces, which are just those that the source misses."""
    adata, rng = tissue(n=3000), np.random.default_rng(0)
    high = rng.random(6000) < adata.obs["type"].map({"A": 0.7, "B": 0.4, "C": 0.1}).to_numpy(float)
    adata.X[:, 0] = np.where(high, rng.normal(4, 0.3, 6000), 0.8 * among(adata, "t") * rng.uniform(0.9, 1.1, 6000))
    result = corrected(adata)[:, 0]
    assert result[3000:][~high[3000:]].mean() == pytest.approx(0.8, abs=0.12)
    assert result[3000:][high[3000:]].mean() == pytest.approx(4, abs=0.15)


@pytest.mark.filterwarnings("ignore:Genes are detected")
@pytest.mark.parametrize("confounders", [None, "coin"])
def test_confounders_that_hide_the_types_spread_no_marker(confounders):
    adata, rng = tissue(), np.random.default_rng(0)
    adata.obs["coin"] = rng.random(adata.n_obs) < 0.5
    adata.X[600:] *= rng.random((600, 200)) < 0.4
    result = corrected(adata, confounders)
    assert np.mean(result[among(adata, "sB"), 170:180] > 0) < 0.02


@pytest.mark.parametrize("kind", MAPS)
@pytest.mark.parametrize("n", [30, 600])
def test_without_a_batch_effect_next_to_nothing_is_lifted(kind, n):
    for seed in range(3):
        adata = tissue(n=n, seed=seed)
        gained = (corrected(adata, transform_type=kind) > 0) & (adata.X == 0)
        assert gained.sum() < 0.01 * np.count_nonzero(adata.X[n:])


def test_a_rare_gene_that_one_side_never_detects_is_marked_without_a_warning():
    adata = plant(tissue(n=3000), 0, {"s": 0.1})
    assert cs.get.parameters(fitted(adata)).query("one_sided")["gene"].tolist() == ["g0"]


def test_the_marker_of_one_type_is_not_wiped_without_a_warning():
    adata = plant(plant(tissue(n=3000), 0, {"s": 0.1}), 1, {"sA": 0.6})
    with pytest.warns(UserWarning, match=f"{ONE_SIDED} 2 genes. Genes 'g1'.*'g0'"):
        fitted(adata)


def test_mmd_lifts_zeros_too():
    adata = plant(tissue(n=150)[:, :40].copy(), 0, {"s": 0.2, "t": 0.9})
    result = corrected(adata, divergence="mmd")[:, 0]
    assert np.mean(result[150:] > 0) == pytest.approx(0.9, abs=0.12)


@pytest.mark.filterwarnings("ignore:.*of the values are zero")
def test_among_signed_values_zeros_move_however_many_there_are():
    rng, batch = np.random.default_rng(0), np.repeat(["t", "s"], 500)
    for share in (0.1, 0.45, 0.55, 0.9):
        values = rng.normal(np.where(batch == "t", 1, -1)[:, None], 2, (1000, 20)) * (rng.random((1000, 20)) > share)
        result = corrected(annotate(values, batch=batch), [])
        assert result[500:].all()
        assert result[500:].mean() == pytest.approx(result[:500].mean(), abs=0.05)
    with pytest.warns(UserWarning, match="90% of the values are zero.*keep_zeros=True"):
        fitted(annotate(values, batch=batch), [])


@pytest.mark.parametrize("kind", MAPS)
def test_genes_that_one_side_never_detects_meet_and_are_named(kind):
    adata = plant(plant(plant(tissue(), 0, {"s": 0.9}), 1, {"t": 0.9}), 2, {"t": 0.9})
    adata.X[600:, 2] = np.nan
    with pytest.warns(UserWarning, match=f"{ONE_SIDED}.*'g0'.*zero.*'g1'.*outer join"):
        cs.pp.correct(adata, "batch", "type", target="t", transform_type=kind)
    assert not adata.X[:, 0].any()
    assert np.mean(adata.X[600:, 1] > 0) == pytest.approx(0.9, abs=0.08)
    assert np.isnan(adata.X[600:, 2]).all()
    assert cs.get.parameters(adata).query("one_sided")["gene"].tolist() == ["g0", "g1"]


@pytest.mark.parametrize("options", [{"keep_zeros": True}, {"genes": [f"g{i}" for i in range(2, 200)]}])
def test_two_ways_to_leave_them_alone(options):
    adata = plant(plant(tissue(), 0, {"s": 0.9}), 1, {"t": 0.9})
    np.testing.assert_array_equal(corrected(adata, **options)[:, :2], adata.X[:, :2])


def test_a_gene_that_the_target_alone_lacks_is_not_wiped():
    adata = plant(tissue("tsu"), 0, {"s": 0.9, "u": 0.9})
    adata.X[1200:, 0] *= 1.5
    with pytest.warns(UserWarning, match="'g0'.*keep their values"):
        result = corrected(adata)[:, 0]
    assert result[600:1200].mean() == pytest.approx(result[1200:].mean(), abs=0.3)
    assert result[600:].mean() > 2.5


@pytest.mark.filterwarnings(f"ignore:{ONE_SIDED}")
@pytest.mark.parametrize("stray", [0, 0.2])
@pytest.mark.parametrize("labelled", [True, False])
def test_the_marker_of_a_type_that_the_target_lacks_is_not_wiped(stray, labelled):
    adata = plant(tissue(), 0, {"s": stray, "sC": 1})
    adata = adata[~among(adata, "tC")].copy()
    private = among(adata, "sC")
    if not labelled:
        adata.obs.loc[private, "type"] = None
    assert (corrected(adata)[private, 0] > 0).mean() > 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n", [3, 6, 12])
def test_zeros_that_few_cells_explain_silence_no_gene(n):
    for seed in range(5):
        assert (fitted(tissue(n=n, seed=seed), None).scale > 0).all(axis=None)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_same_cells_are_lifted_in_any_container_and_order(shallow, container, dtype):
    (adata, correction, expected), rng = shallow, np.random.default_rng(0)
    cells, genes = rng.permutation(adata.n_obs)[:500], rng.permutation(adata.n_vars)
    values = adata.X[cells][:, genes].astype(dtype) * dtype(1 + 2e-7)
    other = annotate(CONTAINERS[container](values), batch=adata.obs["batch"].to_numpy()[cells])
    other.var_names = adata.var_names[genes]
    np.testing.assert_allclose(dense(cs.pp.apply(other, correction, out=True)), expected[cells][:, genes], atol=1e-5)


def test_stored_zeros_and_unsorted_genes_change_nothing(shallow):
    adata, correction, expected = shallow
    stored = (adata.X != 0) | (np.random.default_rng(0).random(adata.shape) < 0.3)
    cells, genes = np.nonzero(stored[:, ::-1])
    values = sp.csr_matrix((adata.X[cells, 199 - genes], 199 - genes, np.searchsorted(cells, np.arange(1201))))
    result = cs.pp.apply(ad.AnnData(values, adata.obs, adata.var), correction, out=True)
    assert result.nnz == np.count_nonzero(stored | (expected != 0))
    np.testing.assert_array_equal(dense(result), expected)


def test_blocks_files_and_records_agree(shallow, tmp_path):
    adata, correction, expected = shallow
    lazy = ad.AnnData(da.from_array(sp.csr_matrix(adata.X), (170, 70)), adata.obs, adata.var)
    np.testing.assert_allclose(dense(corrected(lazy).compute()), expected, atol=1e-5)
    correction.save(tmp_path / "map.npz")
    done = cs.pp.correct(adata, "batch", "type", target="t", copy=True)
    done.write_h5ad(tmp_path / "done.h5ad")
    for again in (
        cs.Correction.load(tmp_path / "map.npz"),
        cs.Correction.from_anndata(ad.read_h5ad(tmp_path / "done.h5ad")),
    ):
        np.testing.assert_array_equal(cs.pp.apply(adata, again, out=True), expected)


def test_a_floor_takes_the_place_of_zero(shallow, tmp_path):
    adata = shallow[0].copy()
    adata.X = adata.X.astype(float) + 2
    fitted(adata).save(tmp_path / "map.npz")
    result = cs.pp.apply(adata, cs.Correction.load(tmp_path / "map.npz"), out=True)
    np.testing.assert_allclose(result - 2, shallow[2], atol=1e-4)


def test_cells_that_look_the_same_do_not_all_go_one_way():
    adata = plant(tissue()[:, :3].copy(), 0, {"s": 0.5, "t": 0.97})
    adata.X[:, 1:] += 1
    assert np.mean(corrected(adata)[600:, 0] > 0) == pytest.approx(0.95, abs=0.04)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_lift_shows_the_values_of_one_or_two_cells():
    adata = plant(tissue(n=3), 0, {"tA": 1, "tB": 1})
    adata.X[:, 1:] += 1
    assert cs.get.parameters(fitted(adata, None, shrink=False))["lift"][0] == 0


def test_the_share_of_zeros_in_other_genes_is_no_cliff():
    adata = tissue()
    adata.X[600:] *= np.random.default_rng(0).random((600, 200)) < 0.8
    markers = np.arange(200) >= 170
    adata = adata[:, np.argsort((adata.X == 0).mean(axis=0) - markers)].copy()
    shares = np.cumsum((adata.X == 0).mean(axis=0)) / np.arange(1, 201)
    ends = (70 + np.argmax(shares[70:] > share) for share in (0, 0.52, 0.58))
    parts = [adata[:, :end].copy() for end in ends]
    assert np.mean(parts[0].X == 0) < 0.5 < np.mean(parts[1].X == 0)
    tables = [cs.get.parameters(fitted(part))[30:70] for part in parts]
    for name in ("shift", "lift_share"):
        assert rmse(tables[0][name], tables[1][name]) < 0.1
        assert rmse(tables[1][name], tables[2][name]) < 0.1
