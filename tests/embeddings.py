"""Embeddings of the studies of `cell_types`, made right or wrong with the true types."""

import numpy as np
import pandas as pd


def _components(values):
    left, sizes, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    return (left * sizes)[:, :30]


def pca(adata):
    return _components(adata.X.toarray())


def shifted(adata):
    """Each type of each batch is moved onto the type's mean."""
    values, kind, batch = pd.DataFrame(adata.X.toarray(), adata.obs_names), adata.obs["truth"], adata.obs["batch"]
    own, common = (values.groupby(keys, observed=True).transform("mean") for keys in ([kind, batch], kind))
    return _components((values - own + common).to_numpy())


def laid_on(adata, kind, other, points=None):
    """An embedding, by default the right one, in which one type has been moved onto another."""
    points = shifted(adata) if points is None else points
    means = pd.DataFrame(points).groupby(adata.obs["truth"].to_numpy()).mean()
    return points + np.outer(adata.obs["truth"] == kind, means.loc[other] - means.loc[kind])


def strewn_among(adata, batch, kind, other, points):
    """An embedding in which one batch's cells of a type each lie beside some cell of another type."""
    rng, truth, points = np.random.default_rng(0), adata.obs["truth"].to_numpy(), points.copy()
    own, hosts = (truth == kind) & (adata.obs["batch"] == batch).to_numpy(), points[truth == other]
    points[own] = rng.normal(rng.permutation(hosts)[: own.sum()], 0.3 * hosts.std(axis=0))
    return points
