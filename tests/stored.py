"""Small data in each layout, written to disk, for the tests of lazy input and of the command."""

import warnings

import anndata as ad
import numpy as np
import scipy.sparse as sp

import condo_sc as cs

LAYOUTS = {"dense": lambda X: X.toarray(), "csr": sp.csr_matrix, "csc": sp.csc_matrix}


def cells(layout="csr", n_cells=600, n_genes=40, **options):
    """Three shuffled batches."""
    adata = cs.datasets.simulate(n_cells, n_genes, n_batches=3, density=0.3, truth=False, **options)
    order = np.random.default_rng(0).permutation(n_cells)
    return ad.AnnData(LAYOUTS[layout](adata.X[order]), adata.obs.iloc[order], adata.var)


def save(adata, path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anndata and zarr announce coming changes of their defaults.
        (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path, **options)
    return path


def load(path):
    return ad.read_zarr(path) if path.suffix == ".zarr" else ad.read_h5ad(path)


def dense(values):
    values = values.compute() if hasattr(values, "compute") else values
    return values.toarray() if sp.issparse(values) else np.asarray(values)


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(dense(actual), dense(expected), rtol=1e-6, atol=1e-6)


def contents(path):
    return {file: file.read_bytes() for file in (path, *path.rglob("*")) if file.is_file()}
