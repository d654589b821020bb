"""Small data in each layout, written to disk, for the tests of lazy input and of the command."""

import warnings

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp

import condo_sc as cs

DESIGN = "--batch-key batch --confounder-keys cell_type --target v1"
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


def in_memory(adata, **options):
    return cs.pp.correct(adata, "batch", "cell_type", target="v1", copy=True, **options)


def furnished(layout="csr"):
    adata = cells(layout)
    adata.obs["count"] = pd.array([None, *range(599)], "Int64")
    adata.var["chosen"] = np.arange(40) % 2 == 0
    adata.layers["counts"] = sp.csc_matrix(adata.X * 2)
    adata.obsm["X_pca"] = np.random.default_rng(0).normal(size=(600, 5))
    adata.obsm["frame"] = pd.DataFrame(adata.obsm["X_pca"], adata.obs_names, list("abcde"))
    adata.varm["loadings"] = np.ones((40, 2))
    adata.obsp["graph"] = sp.eye(600, format="csr")
    adata.uns["notes"] = {"who": "é", "n": 3, "names": np.array(["a", "b"], object), "none": np.empty(0)}
    adata.raw = adata
    return adata


def assert_rest_kept(result, adata, X=True):
    """`result` has all that `furnished` data had. Text may come back in another of pandas' types."""
    frames = [(a.obs, a.var, a.raw.var, a.obsm["frame"]) for a in (result, adata)]
    for found, expected in zip(*frames, strict=True):
        pd.testing.assert_frame_equal(
            found, expected, check_index_type=False, check_column_type=False, check_categorical=False
        )
        assert list(map(str, found.dtypes)) == list(map(str, expected.dtypes))
    for slot in ("layers", "obsm", "varm", "obsp"):
        for key in set(getattr(adata, slot)) - {None, "frame"}:
            assert_same(getattr(result, slot)[key], getattr(adata, slot)[key])
    assert_same(result.raw.X, adata.raw.X)
    np.testing.assert_equal(result.uns["notes"], adata.uns["notes"])
    if X:
        assert_same(result.X, adata.X)


def as_anndata_07(path):
    """Rewrite an h5ad file in place. Only data frames and sparse matrices had an encoding, and categories sat apart."""

    def strip(element):
        kind = element.attrs.get("encoding-type")
        if kind == "dataframe":
            frame = ad.io.read_elem(element)
            element.attrs["encoding-version"] = "0.1.0"
            element.clear()
            for name, column in [(element.attrs["_index"], frame.index.to_series()), *frame.items()]:
                if column.dtype != "category":
                    element[name] = column.to_numpy()
                    continue
                levels = element.create_dataset(f"__categories/{name}", data=list(column.cat.categories))
                levels.attrs["ordered"] = column.cat.ordered
                element.create_dataset(name, data=column.cat.codes).attrs["categories"] = levels.ref
        elif kind not in ("csr_matrix", "csc_matrix"):
            element.attrs.clear()
            for child in element.values() if isinstance(element, h5py.Group) else ():
                strip(child)

    with h5py.File(path, "r+") as file:
        strip(file)
    return path
