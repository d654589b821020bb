import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix, issparse

import condo_sc as cs


def dense(matrix):
    return matrix.toarray() if issparse(matrix) else matrix


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_the_recorded_map_gives_back_the_truth(sparse, seed):
    rng = np.random.default_rng(seed)
    n_cells, n_genes, n_batches, n_types = rng.integers([12, 1, 1, 1], [2500, 1500, 12, 9])
    adata = cs.datasets.simulate(
        n_cells, n_genes, n_batches=n_batches, n_types=n_types, age=seed % 2 == 0, sparse=sparse, rng=rng
    )
    observed, truth = dense(adata.X), dense(adata.layers["truth"])
    scale, shift = (adata.varm[key][list(adata.obs["batch"])].to_numpy().T for key in ("true_scale", "true_shift"))
    assert observed.dtype == truth.dtype == np.float32
    assert np.abs(np.where(observed == 0, 0, scale * observed + shift) - truth).max() < 1e-5
    reference = adata.obs["batch"] == "v1"
    assert np.array_equal(observed[reference], truth[reference])


@pytest.mark.parametrize("density", [0.005, 0.075, 0.6, 1])
def test_sparse_data_are_canonical_positive_and_as_dense_as_asked(density):
    adata = cs.datasets.simulate(3000, 800, density=density, effect=10)
    X, truth = adata.X, adata.layers["truth"]
    assert isinstance(X, csr_matrix)
    assert X.indices.dtype == X.indptr.dtype == np.int32
    assert X.has_canonical_format
    assert X.data.min() > 0
    assert X.nnz / np.prod(X.shape) == pytest.approx(density, rel=0.03)
    assert not np.shares_memory(X.indices, truth.indices)


@pytest.mark.parametrize("sparse", [True, False])
def test_batches_differ_in_composition_but_not_within_a_type(sparse):
    adata = cs.datasets.simulate(20000, 40, n_types=2, sparse=sparse)
    shares = pd.crosstab(adata.obs["batch"], adata.obs["cell_type"], normalize="index")
    np.testing.assert_allclose(shares, [[0.8, 0.2], [0.2, 0.8]], atol=0.02)

    def gap(values, cells):
        first, second = (dense(values)[cells & (adata.obs["batch"] == batch)].mean(0) for batch in ("v1", "v2"))
        return np.abs(first - second).mean()

    one_type = adata.obs["cell_type"] == "type1"
    assert gap(adata.layers["truth"], True) > 3 * gap(adata.layers["truth"], one_type)
    assert gap(adata.X, one_type) > 3 * gap(adata.layers["truth"], one_type)


@pytest.mark.parametrize("sparse", [True, False])
def test_age_differs_by_batch_and_moves_the_genes(sparse):
    adata = cs.datasets.simulate(6000, 40, n_batches=3, n_types=1, age=True, sparse=sparse)
    ranges = adata.obs.groupby("batch", observed=True)["age"].agg(["min", "max"])
    np.testing.assert_allclose(ranges, [[20, 60], [30, 70], [40, 80]], atol=0.3)
    truth = pd.DataFrame(dense(adata.layers["truth"]), index=adata.obs_names)
    correlations = truth.where(truth != 0).corrwith(adata.obs["age"])
    assert np.abs(correlations).max() > 0.3


@pytest.mark.parametrize("sparse", [True, False])
def test_the_seed_alone_decides_the_values(sparse):
    first, lean = cs.datasets.simulate(sparse=sparse), cs.datasets.simulate(sparse=sparse, truth=False)
    assert "truth" not in lean.layers
    assert np.array_equal(dense(first.X), dense(lean.X))
    assert not np.array_equal(dense(first.X), dense(cs.datasets.simulate(sparse=sparse, rng=1).X))
    assert np.array_equal(dense(first.layers["truth"]), dense(cs.datasets.simulate(sparse=sparse, effect=0).X))


def test_survives_h5ad(tmp_path):
    adata = cs.datasets.simulate(50, 10, age=True)
    adata.write_h5ad(tmp_path / "simulated.h5ad")
    again = anndata.read_h5ad(tmp_path / "simulated.h5ad")
    assert np.array_equal(again.varm["true_scale"]["v2"], adata.varm["true_scale"]["v2"])


@pytest.mark.parametrize(
    "options",
    [
        {"n_genes": 0},
        {"n_batches": 5000},
        {"density": 7.5},
        {"density": 0.1, "sparse": False},
        {"skew": 0},
        {"effect": -1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cs.datasets.simulate(**options)


def test_sizes_must_be_integers():
    with pytest.raises(TypeError, match="n_cells"):
        cs.datasets.simulate(1e3)
