"""Values on the wrong scale, failed samples, and fits that learn nothing."""

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from studies import annotate, dense

import condo_sc as cs

DESIGN = "batch", "cell_type", None, "v1"


def counts(seed=0, n_cells=400, n_genes=300):
    """Two cell types that differ in depth, with a mild batch effect."""
    rng = np.random.default_rng(seed)
    batch, kind = np.arange(n_cells) * 2 // n_cells, np.arange(n_cells) % 2
    rates = np.exp(rng.normal(-1, 1.6, n_genes) + rng.normal(0, 0.5, (2, n_genes))[kind] + kind[:, None])
    values = rng.poisson(rates * np.exp(rng.normal(0, 0.1, (2, n_genes)))[batch]).astype(float)
    return annotate(values, batch=np.array(["v1", "v2"])[batch], cell_type=np.array(["a", "b"])[kind])


def logged(values, total=1e4):
    return np.log1p(values / values.sum(axis=1, keepdims=True) * total)


def holding(adata, values):
    return ad.AnnData(values, adata.obs, adata.var)


def arrays(n_cells=16, n_genes=60, seed=0):
    return cs.datasets.simulate(n_cells, n_genes, n_types=2, skew=1, sparse=False, rng=seed)


OTHERWISE = {
    "counts": (lambda x: x, "whole numbers"),
    "unlogged": (lambda x: np.expm1(logged(x)), "not logged"),
    "per million": (lambda x: logged(x, 1e6), "normalised otherwise"),
    "median size": (lambda x: logged(x, 5e3), "normalised otherwise"),
    "base 2": (lambda x: logged(x) / np.log(2), "normalised otherwise"),
    "base 10": (lambda x: logged(x) / np.log(10), "normalised otherwise"),
}


@pytest.mark.parametrize("form", OTHERWISE)
@pytest.mark.parametrize("odd", ["v1", "v2"])
def test_one_batch_normalised_otherwise(form, odd):
    adata, (change, words) = counts(), OTHERWISE[form]
    mixed = np.where((adata.obs["batch"] == odd).to_numpy()[:, None], change(adata.X), logged(adata.X))
    # A scale and a shift can roughly undo another size or base, but cannot take a logarithm.
    with pytest.raises(ValueError, match=words) if form in ("counts", "unlogged") else pytest.warns(match=words):
        cs.pp.fit(holding(adata, sp.csr_matrix(mixed)), *DESIGN)


@pytest.mark.parametrize("form", OTHERWISE)
def test_new_cells_normalised_otherwise(form, tmp_path):
    adata, (change, words) = counts(), OTHERWISE[form]
    cs.pp.fit(holding(adata, logged(adata.X)), *DESIGN).save(tmp_path / "c.npz")
    correction, new = cs.Correction.load(tmp_path / "c.npz"), holding(adata, change(adata.X))
    with pytest.raises(ValueError, match=words):
        cs.pp.apply(new[:, ::-1].copy(), correction)
    if form != "median size":  # Only whole cells show so small a factor.
        with pytest.warns(UserWarning, match="missing from the data"), pytest.raises(ValueError, match=words):
            cs.pp.apply(new[:, ::3].copy(), correction)


def test_new_cells_of_one_type_or_one_alone_pass():
    adata = counts()
    adata.X = logged(adata.X)
    correction = cs.pp.fit(adata, *DESIGN)
    for cells in (slice(200, None, 2), slice(201, None, 2), [250], [251]):
        assert not np.array_equal(cs.pp.apply(adata[cells].copy(), correction, out=True), adata.X[cells])


@pytest.mark.parametrize("change", [lambda x: x * np.log(2), lambda x: x + 6, lambda x: x - x.mean(axis=0)])
def test_new_arrays_on_another_scale(change):
    adata = arrays(40)
    with pytest.warns(UserWarning, match="normalised"):
        cs.pp.apply(holding(adata, change(adata.X)), cs.pp.fit(adata, *DESIGN))


def test_arrays_without_their_logarithm_beside_ones_with_it():
    adata = arrays(40)
    with pytest.raises(ValueError, match="not logged"):
        cs.pp.apply(holding(adata, np.exp2(adata.X)), cs.pp.fit(adata, *DESIGN))
    with pytest.warns(UserWarning, match="'v2'.* are not logged"):
        cs.pp.fit(holding(adata, np.vstack([adata.X[:20], np.exp2(adata.X[20:])])), *DESIGN)


def test_new_cells_that_were_centred_on_their_own():
    adata = counts()
    x = logged(adata.X)
    correction = cs.pp.fit(holding(adata, x - x.mean(axis=0)), *DESIGN)
    with pytest.warns(UserWarning, match="not at the floor"):
        cs.pp.apply(holding(adata[200:], x[200:] - x[200:].mean(axis=0)), correction)


def with_zeros(x, share, value=0):
    return np.where(np.random.default_rng(0).random(x.shape) < share, value, x + 14)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (np.exp2, "not logged"),
        (lambda x: np.exp2(x) - 30, "not logged"),
        (lambda x: np.vstack([x[:20], x[20:] * np.log(2)]), "base of the logarithm"),
        (lambda x: 1 / (1 + np.exp(8 - x)), "M-values"),
        (lambda x: 100 / (1 + np.exp(8 - x)), "M-values"),
        (lambda x: np.exp2(x) / np.exp2(x).sum(axis=1, keepdims=True), "relative abundances"),
        (lambda x: with_zeros(x, 0.02), "mean missing"),
        (lambda x: with_zeros(x, 0.6), "mean missing"),
        (lambda x: with_zeros(x, 0.1, -999), "mean missing"),
    ],
)
def test_arrays_on_the_wrong_scale(change, words):
    adata = arrays(40)
    with pytest.warns(UserWarning, match=words):
        cs.pp.fit(holding(adata, change(adata.X)), *DESIGN)


def test_scales_that_carry_genes_out_of_range():
    adata = arrays(400)
    adata.X = adata.X - adata.X.mean(axis=0)
    adata.X[200:, :5] /= 4
    adata.X[399, :5] = adata.X.max()
    adata.X[:200, :5] *= 1.5
    with pytest.warns(UserWarning, match="far beyond the range"):
        cs.pp.fit(adata, *DESIGN)


def test_an_embedding_may_have_any_scale():
    adata = arrays(40)
    adata.obsm["X_topics"] = 1 / (1 + np.exp(8 - adata.X))
    assert cs.pp.fit(adata, *DESIGN, obsm="X_topics").sources == ("v2",)


@pytest.mark.parametrize(
    ("n_cells", "failed", "change"),
    [
        (2000, [3], lambda x: -999),
        (2000, [3, 1500, 1501], np.exp2),
        (2000, range(1200, 1260), lambda x: -999),
        (16, [2], lambda x: 0),
        (16, [12], lambda x: x - 5),
        (16, [12], lambda x: np.where(np.arange(60) == 7, -999, x)),
    ],
)
def test_failed_samples_are_named_and_have_no_say(n_cells, failed, change):
    adata, failed = arrays(n_cells), list(failed)
    expected = cs.pp.fit(adata[np.delete(np.arange(n_cells), failed)].copy(), *DESIGN)
    adata.X[failed] = change(adata.X[failed])
    for values in (adata.X, da.from_array(adata.X, (300, -1))):
        with pytest.warns(UserWarning, match=f"Outlying samples '{adata.obs_names[failed[0]]}'"):
            correction = cs.pp.fit(holding(adata, values), *DESIGN)
        np.testing.assert_allclose(correction.shift, expected.shift, atol=1e-6)


def test_a_failed_cell_leaves_sparse_data_sparse():
    adata = cs.datasets.simulate(1000, 60)
    adata.X.data[adata.X.indptr[7] : adata.X.indptr[8]] = -999
    with pytest.warns(UserWarning, match="Outlying samples 'cell8'"):
        assert sp.issparse(cs.pp.correct(adata, *DESIGN, out=True))


def test_the_adapter_leaves_out_a_failed_sample():
    values = arrays(40).X
    expected = cs.ConDoAdapter().fit(values[21:], values[:20]).shift_
    values[20] = -999
    with pytest.warns(UserWarning, match="Outlying samples '0'"):
        np.testing.assert_allclose(cs.ConDoAdapter().fit(values[20:], values[:20]).shift_, expected, atol=1e-6)


def test_a_lone_sample_of_another_tissue_has_not_failed():
    rng = np.random.default_rng(0)
    kind = np.tile([0, 0, 0, 0, 0, 1], 2)
    values = 8 + rng.normal(0, 2, (2, 50))[kind] + rng.normal(0, 0.1, (12, 50))
    values[6:] += rng.normal(0, 2, 50)
    adata = annotate(values, batch=np.repeat(["v1", "v2"], 6), cell_type=kind.astype(str))
    assert cs.pp.fit(adata, *DESIGN).overlap["n_cells"].sum() == 12


@pytest.mark.parametrize("seed", range(8))
def test_ordinary_data_raise_no_warning(seed):
    raw = counts(seed, n_cells=40 * (seed + 1))
    forms = [logged(raw.X), logged(raw.X, 1e6), logged(raw.X, 1e6)[:, raw.X.mean(axis=0) > 1], np.log2(raw.X + 0.5)]
    for adata in (*(ad.AnnData(x, raw.obs) for x in forms), arrays(16 + 4 * seed, 8 * (seed + 1), seed)):
        assert np.isfinite(dense(cs.pp.apply(adata, cs.pp.fit(adata, *DESIGN), out=True))).all()


def test_controls_that_are_all_nan():
    adata = cs.datasets.simulate(90, 30, n_batches=3, n_types=1, sparse=False)
    adata.obs["control"] = np.arange(90) % 3 == 0
    adata.X[(adata.obs["control"] & (adata.obs["batch"] == "v3")).to_numpy()] = np.nan
    with pytest.warns(UserWarning, match=r"Batch 'v3' comes back unchanged.*NaN"):
        cs.pp.fit(adata, *DESIGN, fit_on="control")
    with pytest.raises(ValueError, match=r"batch 'v3' would come back unchanged.*NaN"):
        cs.pp.fit(adata, "batch", "cell_type", "v3", "v1", fit_on="control")
