"""Data with a known affine or location-scale effect, for the tests of the method's variants."""

import anndata as ad
import numpy as np
import pandas as pd

MEANS = np.array([[0, 0, 0], [5, 0, 1], [0, 6, -1], [2, -2, 6.0]])


def rmse(values, truth):
    return np.sqrt(np.mean((np.asarray(values) - truth) ** 2))


def draw(rng, n_cells, shares):
    """Three features of four types, each with its own spread, and the types' names."""
    kind = rng.choice(4, n_cells, p=np.divide(shares, sum(shares)))
    return MEANS[kind] + rng.normal(size=(n_cells, 3)) * (0.7 + 0.2 * kind[:, None]), np.array(list("abcd"))[kind]


def batches(shares, *, mixing, n_cells=600, seed=0):
    """An AnnData with a batch for each entry of `shares`, of which the first is true, and `layers["truth"]`."""
    rng, parts = np.random.default_rng(seed), []
    for name, share in shares.items():
        truth, kind = draw(rng, n_cells, share)
        matrix = np.diag(rng.uniform(0.5, 2, 3)) + mixing * rng.normal(size=(3, 3))
        values = truth @ matrix.T + rng.normal(0, 3, 3) if parts else truth.copy()
        obs = pd.DataFrame({"batch": name, "kind": kind}, index=[f"{name}{i}" for i in range(n_cells)])
        parts.append(ad.AnnData(values, obs, layers={"truth": truth}))
    return ad.concat(parts)


def pair(*, mixing, **options):
    return batches({"t": [4, 3, 2, 1], "s": [1, 2, 3, 4]}, mixing=mixing, **options)


def sides(adata):
    """The arguments of ConDoAdapter.fit."""
    source, target = (adata[adata.obs["batch"] == name] for name in "st")
    return np.array(source.X), np.array(target.X), source.obs["kind"].to_numpy(str), target.obs["kind"].to_numpy(str)
