"""Log-normalised counts whose batches differ in depth, and how far apart their types' means lie."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from studies import annotate, dense


def counts(rng, depth, n_cells=1200, n_genes=600):
    """Log-normalised counts of three types, the source sequenced at `depth` times the target's."""
    batch = np.repeat(["t", "s"], n_cells // 2)
    kind = np.r_[rng.choice(3, n_cells // 2, p=[0.6, 0.3, 0.1]), rng.choice(3, n_cells // 2, p=[0.1, 0.3, 0.6])]
    rates = np.exp(rng.normal(-1.5, 1.5, n_genes) + rng.normal(0, 0.6, (3, n_genes))) * (rng.random((3, n_genes)) > 0.1)
    raw = rng.poisson(rates[kind] * rng.gamma(3, 1 / 3, (n_cells, n_genes)) * np.where(batch == "s", depth, 1)[:, None])
    values = np.log1p(1e3 * raw / raw.sum(axis=1, keepdims=True))
    return annotate(sp.csr_matrix(values), batch=batch, type=kind.astype(str))


def type_gaps(adata, values):
    """(types, genes) the source's means less the target's."""
    means = pd.DataFrame(dense(values)).groupby([adata.obs[key].to_numpy(str) for key in ("batch", "type")]).mean()
    return (means.loc["s"] - means.loc["t"]).to_numpy()
