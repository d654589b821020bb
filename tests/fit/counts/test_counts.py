import runpy
from pathlib import Path

import anndata as ad
import dask.array as da
import numpy as np
import pytest
from stored import load, save
from studies import CONTAINERS, annotate, corrected, dense, fitted

import condo_sc as cs
from condo_sc._cli import main

COUNTS = {"transform_type": "counts"}


def counted(cells, n_genes=200, depth=3000, seed=0):
    """Poisson counts from ``{batch: {type: cells}}``, with each batch's true factors; the first is the reference."""
    rng = np.random.default_rng(seed)
    batch, kind = np.array([(b, t) for b, row in cells.items() for t, n in row.items() for _ in range(n)]).T
    base = rng.lognormal(0, 1, n_genes)
    profile = {t: base * rng.lognormal(0, 0.7, n_genes) for t in sorted(set(kind))}
    factor = {b: rng.lognormal(0, 0.5 * (i > 0), n_genes) for i, b in enumerate(cells)}
    mean = np.array([profile[t] / factor[b] for b, t in zip(batch, kind, strict=True)])
    library = depth * rng.lognormal(0, 0.4, (len(batch), 1))
    return annotate(rng.poisson(library * mean / mean.sum(axis=1, keepdims=True)), batch=batch, type=kind), factor


@pytest.fixture(scope="module")
def study():
    return counted({"t": {"A": 200, "B": 40}, "s": {"A": 40, "B": 200}}, depth=500)


def test_the_true_factors_are_found_whatever_the_composition(study):
    adata, factor = study
    errors = [np.log(fitted(adata, keys, **COUNTS).scale["s"] / factor["s"]).std() for keys in ("type", [])]
    assert errors[0] < 0.5 / 3  # The true factors' deviation is 0.5.
    assert errors[1] > 3 * errors[0]


def test_a_batch_reaches_the_target_through_another():
    adata, factor = counted({"t": {"A": 100}, "m": {"A": 100, "B": 100}, "s": {"B": 100}})
    assert np.log(fitted(adata, **COUNTS).scale["s"] / factor["s"]).std() < 0.1


def test_rounding_keeps_the_mean_of_low_counts(study):
    adata = study[0]
    source, scale = (adata.obs["batch"] == "s").to_numpy(), fitted(adata, **COUNTS).scale["s"].to_numpy()
    error = (corrected(adata, **COUNTS) - adata.X * scale)[source]
    assert np.abs(error).max() < 1
    assert np.abs(error.mean(axis=0)).max() < 4.5 * 0.5 / source.sum() ** 0.5


@pytest.fixture(scope="module")
def shallow():
    """Most counts are zero or one, so many cells agree in any few genes."""
    halves = {"A": 3000, "B": 3000}
    return counted({"t": halves, "s": halves}, n_genes=40, depth=12)[0]


def assert_unbiased(result, before, scale):
    error = dense(result) - before * scale
    fraction = (before * scale) % 1
    assert fraction.any()
    assert (np.abs(error.sum(axis=0)) <= 4 * np.sqrt((fraction * (1 - fraction)).sum(axis=0))).all()


@pytest.mark.filterwarnings("ignore:.*genes are missing from the data")
@pytest.mark.parametrize("n_genes", [1, 2, 5, 40])
def test_rounding_keeps_the_mean_however_few_genes_are_corrected_or_present(shallow, n_genes):
    genes, source = list(shallow.var_names[:n_genes]), shallow[(shallow.obs["batch"] == "s").to_numpy()].copy()
    for options, given in (({"genes": genes}, source), ({}, source[:, genes].copy())):
        correction = fitted(shallow, **options, **COUNTS)
        result = cs.pp.apply(given, correction, out=True)
        assert_unbiased(result[:, :n_genes], source.X[:, :n_genes], correction.scale["s"].to_numpy()[:n_genes])


def test_the_adapter_keeps_the_mean_of_a_narrow_array(shallow):
    target, source = np.split(shallow.X[:, :3], 2)
    adapter = cs.ConDoAdapter(**COUNTS).fit(source, target)
    assert_unbiased(adapter.transform(source), source, adapter.scale_)


@pytest.mark.parametrize("within", [None, "type"])
def test_a_few_genes_round_alike_in_any_order_and_blocks(shallow, tmp_path, within):
    options = {"genes": list(shallow.var_names[:2]), "within": within, **COUNTS}
    expected = corrected(shallow, [], **options)
    fitted(shallow, [], **options).save(tmp_path / "saved.npz")
    cells = np.random.default_rng(0).permutation(shallow.n_obs)[:900]
    lazy = ad.AnnData(da.from_array(shallow.X[cells], chunks=(250, 15)), shallow.obs.iloc[cells], shallow.var)
    result = cs.pp.apply(lazy, cs.Correction.load(tmp_path / "saved.npz"), out=True)
    np.testing.assert_array_equal(result.compute(), expected[cells])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("dtype", ["f4", "i8", "u2"])
def test_any_container_gives_the_same_whole_counts(study, container, dtype):
    adata = study[0]
    other = ad.AnnData(CONTAINERS[container](adata.X.astype(dtype)), adata.obs, adata.var)
    result = corrected(other, n_jobs=3, **COUNTS)
    assert (type(result), result.dtype) == (type(other.X), np.int32)
    np.testing.assert_array_equal(dense(result), corrected(adata, **COUNTS))
    np.testing.assert_array_equal(dense(result)[:240], adata.X[:240])


def test_neither_blocks_nor_order_change_a_count(study, tmp_path):
    adata, rng = study[0], np.random.default_rng(0)
    expected = corrected(adata, **COUNTS)
    lazy = ad.AnnData(da.from_array(adata.X, chunks=(37, 50)), adata.obs, adata.var)
    np.testing.assert_array_equal(corrected(lazy, **COUNTS).compute(), expected)
    fitted(adata, **COUNTS).save(tmp_path / "saved.npz")
    cells, genes = rng.permutation(adata.n_obs)[:100], rng.permutation(adata.n_vars)
    result = cs.pp.apply(adata[cells, genes], cs.Correction.load(tmp_path / "saved.npz"), out=True)
    np.testing.assert_array_equal(result, expected[np.ix_(cells, genes)])


@pytest.mark.parametrize("container", ["dense", "csr_matrix", "csc_matrix"])
def test_the_command_writes_the_same_counts(shallow, tmp_path, container):
    adata = shallow
    path = save(ad.AnnData(CONTAINERS[container](adata.X), adata.obs, adata.var), tmp_path / "in.h5ad")
    flags = "--batch-key batch --confounder-keys type --target t --transform-type counts --quiet"
    assert main(["correct", str(path), str(tmp_path / "out.h5ad"), *flags.split()]) == 0
    result = load(tmp_path / "out.h5ad")
    np.testing.assert_array_equal(dense(result.X), corrected(adata, **COUNTS))
    assert cs.Correction.from_anndata(result).options["transform_type"] == "counts"


@pytest.mark.parametrize("spoil", [np.log1p, np.negative, lambda x: np.where(x == 3, np.nan, x)])
def test_other_values_are_refused_in_fit_and_in_apply(study, spoil):
    adata = study[0]
    other = ad.AnnData(spoil(adata.X), adata.obs, adata.var)
    for call in (lambda: fitted(other, **COUNTS), lambda: cs.pp.apply(other, fitted(adata, **COUNTS))):
        with pytest.raises(ValueError, match="takes raw counts"):
            call()


def test_a_real_study_loses_its_batches_and_keeps_its_strains(data_folder):
    table = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "designs.py"))["counts"](data_folder)
    left = table.drop("before") / table.loc["before"]
    assert (left["batch"] < 0.25).all()
    np.testing.assert_allclose(left["type"], 1, atol=0.25)
