import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from studies import CONTAINERS, annotate, corrected, dense, rmse, skewed

import condo_sc as cs
from condo_sc._matrix.memory import InMemory


@pytest.fixture(params=CONTAINERS)
def container(request):
    return CONTAINERS[request.param]


@pytest.fixture(scope="module")
def cells():
    return cs.datasets.simulate(600, 250, age=True, n_batches=3)


@pytest.mark.parametrize("seed", range(3))
def test_moments_are_those_of_pandas(container, seed, monkeypatch):
    monkeypatch.setattr("condo_sc._matrix.memory._ROWS_PER_TASK", 17)
    monkeypatch.setattr("condo_sc._matrix.memory._VALUES_PER_TASK", 100)
    rng = np.random.default_rng(seed)
    values = rng.choice([0, np.nan, 1], (200, 9), p=[0.5, 0.1, 0.4]) * rng.normal(3, 2, (200, 9))
    groups = rng.integers(-1, 4, 200)
    moments = InMemory(container(values), 2).moments(groups, 4)
    table = pd.DataFrame(values)[groups >= 0]
    nonzero = table.mask(table == 0).groupby(groups[groups >= 0])
    np.testing.assert_array_equal(moments.nonzero, nonzero.count())
    np.testing.assert_array_equal(moments.missing, table.isna().groupby(groups[groups >= 0]).sum())
    np.testing.assert_allclose(moments.mean, nonzero.mean())
    np.testing.assert_allclose(moments.m2, nonzero.var(ddof=0) * nonzero.count())
    assert moments.negative
    assert moments.fractional


@pytest.mark.parametrize(("dtype", "level"), [(np.float32, 1e3), (np.float64, 1e9)])
def test_a_large_mean_costs_no_precision(container, dtype, level):
    noise = np.random.default_rng(0).normal(0, 0.1, (4000, 3))
    values = (level + noise * np.repeat([1, 2], 2000)[:, None]).astype(dtype)
    result = dense(corrected(annotate(container(values), batch=np.repeat(["t", "s"], 2000)), []))
    assert rmse(result, level + noise) < 0.01


@pytest.mark.parametrize("keys", ["cell_type", ["cell_type", "age"]])
@pytest.mark.parametrize("keep_zeros", [None, False])
def test_containers_give_the_same_values(cells, container, keys, keep_zeros):
    adata = cells.copy()
    adata.X = container(dense(cells.X))
    result = corrected(adata, keys, target="v1", keep_zeros=keep_zeros)
    np.testing.assert_allclose(
        dense(result), dense(corrected(cells, keys, target="v1", keep_zeros=keep_zeros)), atol=1e-5
    )
    assert result.dtype == np.float32
    assert type(result) is (type(adata.X) if keep_zeros is None else np.ndarray)
    target = (adata.obs["batch"] == "v1").to_numpy()
    assert dense(result)[target].tobytes() == dense(cells.X)[target].tobytes()


def test_threads_never_change_a_bit(cells):
    one, many = (corrected(cells, ["cell_type", "age"], target="v1", n_jobs=n) for n in (1, 3))
    assert one.data.tobytes() == many.data.tobytes()


@pytest.mark.parametrize(("dtype", "promoted"), [("uint8", "f4"), ("int32", "f8"), ("int64", "f8"), ("uint32", "f8")])
@pytest.mark.parametrize("kind", ["dense", "csr_matrix"])
def test_counts_are_promoted_with_a_warning(kind, dtype, promoted):
    values = np.random.default_rng(0).poisson(np.repeat([0.4, 0.5], 200)[:, None], (400, 20))
    adata = annotate(CONTAINERS[kind](values.astype(dtype)), batch=np.repeat(["t", "s"], 200))
    with pytest.warns(UserWarning, match="raw counts"):
        cs.pp.correct(adata, "batch", [], "s", "t")
    assert adata.X.dtype == promoted
    np.testing.assert_array_equal(dense(adata.X)[:200], values[:200])
    assert (dense(adata.X)[200:] % 1).any()


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_matrix])
def test_repeated_unsorted_and_explicit_zero_entries_mean_what_scipy_says(cells, kind):
    clean = kind(cells.X)
    halves = np.c_[clean.data / 2, np.zeros(clean.nnz, "f4"), clean.data / 2].ravel()
    adata = cells.copy()
    adata.X = kind((halves, clean.indices.repeat(3), clean.indptr * 3), clean.shape)
    expected = corrected(cells, "cell_type", target="v1")
    assert rmse(corrected(adata, "cell_type", target="v1"), expected) < 1e-6
    assert adata.X.nnz == 3 * clean.nnz
    adata.X = kind(cells.X, copy=True)
    adata.X.data[::5] = 0
    result = corrected(adata, "cell_type", target="v1")
    np.testing.assert_array_equal(result.data[::5], 0)


@pytest.mark.filterwarnings("ignore:These cells have negative values")
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinities_are_refused_in_fit_and_in_apply(container, value):
    adata = skewed().adata
    correction = cs.pp.fit(adata, "batch", "type", "s", "t", keep_zeros=True, nonnegative=True)
    values = adata.X.copy()
    values[-1, 3] = value
    adata.X = container(values)
    for call in (lambda: cs.pp.correct(adata, "batch", "type", "s", "t"), lambda: cs.pp.apply(adata, correction)):
        with pytest.raises(ValueError, match="infinite"):
            call()
    np.testing.assert_array_equal(dense(adata.X), values)
    assert not adata.uns


def test_a_dense_result_that_cannot_fit_is_refused(monkeypatch):
    rng = np.random.default_rng(0)
    values = 5 * sp.random_array((20_000, 2000), density=0.001, format="csr", dtype=np.float32, rng=rng)
    adata = annotate(values, batch=np.tile(["s", "t"], 10_000))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1e8))
    with pytest.raises(MemoryError, match=r"0\.2 GB.*keep_zeros=True"):
        cs.pp.correct(adata, "batch", [], "s", "t", keep_zeros=False)
    assert adata.X is values
    assert not adata.uns


def test_kernels_compile_where_nothing_can_be_cached():
    script = "import numpy as np, condo_sc._matrix.rows as r; assert r.as_rows(np.eye(2))[2][-1] == 2"
    # The only place that this locator accepts is a folder named by a variable, which is left empty.
    environment = {**os.environ, "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
