"""Studies of distinct cell types, whose batches hold given numbers of each."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from scipy.spatial.distance import cdist


def make_cells(sizes, seed=0, effect=0.4, n_genes=300):
    """Log-normalised counts. `sizes` is batches by types, and each batch multiplies each gene by its own factor."""
    rng, sizes = np.random.default_rng(seed), np.array(sizes)
    batch, kind = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), sizes.shape[1])
    markers = 2.5 * (rng.random((sizes.shape[1], n_genes)) < 0.08)
    rates = np.exp(rng.normal(0, 0.7, n_genes) + markers[kind] + rng.normal(0, effect, (len(sizes), n_genes))[batch])
    counts = rng.poisson(rates * rng.uniform(0.6, 1.2, (len(batch), 1)))
    values = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e3)
    obs = pd.DataFrame({"batch": [f"b{one}" for one in batch], "truth": [f"t{one}" for one in kind]}, dtype="category")
    return AnnData(sp.csr_matrix(values, dtype=np.float32), obs=obs.rename(index="cell{}".format))


def neighbour_shares(adata, points):
    """The shares of each cell's ten neighbours that are of its type, and that are from another batch."""
    near = np.argsort(cdist(points, points), axis=1)[:, 1:11]
    kind, batch = (adata.obs[key].to_numpy(str) for key in ("truth", "batch"))
    return (kind[near] == kind[:, None]).mean(axis=1), (batch[near] != batch[:, None]).mean(axis=1)
