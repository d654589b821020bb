"""Simulated cells whose types have marker genes, from protocols that differ in depth and in each gene's yield."""

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

TYPES = ["B", "CD4 T", "CD8 T", "Mono", "NK"]


def tissue(sizes, batch="atlas", *, seed=0, depth=1.0, bias=0.0, n_genes=300):
    """Log-normalised cells. `sizes` has a number for each of `TYPES`, and `bias` is the spread of the log yields."""
    biology, rng = np.random.default_rng(0), np.random.default_rng([seed, *batch.encode()])
    rates = np.tile(np.exp(biology.normal(-1.2, 1, n_genes)), (len(TYPES), 1))
    for kind, genes in enumerate(biology.permutation(n_genes)[:75].reshape(5, 15)):
        rates[:, genes] = 0.05
        rates[kind, genes] = biology.uniform(2, 8, 15)
    kinds = rng.permutation(np.repeat(np.arange(len(TYPES)), sizes))
    yields = np.exp(bias * rng.normal(size=n_genes)) * depth * rng.lognormal(0, 0.25, (len(kinds), 1))
    counts = rng.poisson(rates[kinds] * yields)
    values = np.log1p(300 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    obs = pd.DataFrame({"batch": batch, "type": np.array(TYPES)[kinds]}, [f"{batch}-{i}" for i in range(len(kinds))])
    var = pd.DataFrame(index=[f"g{i}" for i in range(n_genes)])
    return ad.AnnData(sp.csr_matrix(values, dtype=np.float32), obs=obs.astype("category"), var=var)
