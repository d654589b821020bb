"""Small studies whose true correction is known."""

from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

import condo_sc as cs

CONTAINERS = {
    "dense": np.asarray,
    "fortran": np.asfortranarray,
    "csr_matrix": sp.csr_matrix,
    "csc_matrix": sp.csc_matrix,
    "csr_array": sp.csr_array,
    "csc_array": sp.csc_array,
}
PAPER = {"shrink": False, "keep_zeros": False, "nonnegative": False}


class Study(NamedTuple):
    adata: ad.AnnData
    truth: np.ndarray
    scale: pd.DataFrame
    shift: pd.DataFrame


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def rmse(a, b):
    return np.sqrt(np.nanmean((dense(a).astype(float) - dense(b)) ** 2))


def annotate(values, **columns):
    obs = pd.DataFrame(columns)
    obs.index = [f"cell{i}" for i in range(len(obs))]
    return ad.AnnData(values, obs, pd.DataFrame(index=[f"g{i}" for i in range(values.shape[1])]))


def distort(truth, rng, **columns):
    """Give every batch but the first a scale and shift of each gene."""
    codes, names = pd.factorize(np.asarray(columns["batch"]))
    scale = np.exp(0.3 * rng.normal(size=(len(names), truth.shape[1])))
    shift = rng.normal(size=scale.shape)
    scale[0], shift[0] = 1, 0
    adata = annotate((truth - shift[codes]) / scale[codes], **columns)
    return Study(adata, truth, *(pd.DataFrame(part.T, adata.var_names, names) for part in (scale, shift)))


def study(cells, n_genes=30, seed=0):
    """Gaussian data from ``{batch: {type: number of cells}}``, whose first batch is the reference."""
    rng = np.random.default_rng(seed)
    batch, kind = zip(*((b, t) for b, row in cells.items() for t, n in row.items() for _ in range(n)), strict=True)
    codes, kinds = pd.factorize(np.array(kind))
    truth = 2 * rng.normal(size=(len(kinds), n_genes))[codes] + rng.normal(size=(len(codes), n_genes))
    return distort(truth, rng, batch=batch, type=kind)


def skewed(n_genes=30, seed=0):
    return study({"t": {"A": 300, "B": 60}, "s": {"A": 60, "B": 300}}, n_genes, seed)


def corrected(adata, confounders="type", source=None, target="t", **options):
    return cs.pp.correct(adata, "batch", confounders, source, target, out=True, **options)


def fitted(adata, confounders="type", source=None, target="t", **options):
    return cs.pp.fit(adata, "batch", confounders, source, target, **options)
