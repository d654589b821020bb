"""Simulated reads of bulk samples and of cells, in which the first twenty genes are four times as high in the cases."""

import numpy as np
import scipy.sparse as sp
from studies import annotate, dense

UP = slice(20)


def samples(n=12, n_genes=500, seed=0, depth=5.0):
    rng, case, batch = np.random.default_rng(seed), np.arange(n) < n // 2, np.arange(n) % 2
    logs = rng.normal(depth, 1.5, n_genes) + rng.normal(0, 0.2, (n, n_genes)) + rng.normal(0, 0.3, (2, n_genes))[batch]
    logs[:, UP] += 6 - logs[:, UP].mean(axis=0) + np.log(4) * case[:, None]
    groups = {"batch": np.array(["b0", "b1"])[batch], "group": np.where(case, "case", "ctrl")}
    return annotate(rng.poisson(np.exp(logs)).astype(float), **groups)


def cells(n=480, n_genes=300, seed=0, n_donors=8):
    rng, donor, kind = np.random.default_rng(seed), np.arange(n) * n_donors // n, np.arange(n) % 3
    logs = rng.normal(-1.2, 1.4, n_genes) + (rng.normal(0, 1.5, (3, n_genes)) * (rng.random((3, n_genes)) < 0.2))[kind]
    logs[:, UP] = np.log(np.where(donor < n_donors // 2, 2, 0.5))[:, None]
    logs += rng.normal(0, 0.1, (n_donors, n_genes))[donor] + rng.normal(0, 0.3, (n, 1))
    return annotate(
        sp.csr_matrix(rng.poisson(np.exp(logs)).astype(np.float32)),
        donor=[f"d{one}" for one in donor],
        batch=[f"b{one % 2}" for one in donor],
        group=np.where(donor < n_donors // 2, "case", "ctrl"),
        type=np.array(["B", "T cell", "NK"])[kind],
    )


def per(counts, total=1e4):
    counts = dense(counts)
    return counts / counts.sum(axis=1, keepdims=True) * total


def scaled(logs):
    logs = dense(logs)
    return np.minimum((logs - logs.mean(axis=0)) / (logs.std(axis=0) + 1e-12), 10)


def logged(adata, total=1e4):
    adata = adata.copy()
    adata.X = sp.csr_matrix(np.log1p(per(adata.X, total)), dtype=np.float32)
    return adata


def from_seurat(adata, n_genes=100):
    """Some genes scaled in X, and the logarithms of all in raw."""
    result = adata[:, :n_genes].copy()
    result.X, result.raw = scaled(result.X), adata
    return result


def halves(adata):
    return [adata[adata.obs["batch"] == name].copy() for name in ("b0", "b1")]
