"""An affine correction of an embedding in ten batches, timed beside harmonypy."""

import argparse
from timeit import repeat

import anndata as ad
import harmonypy
import numpy as np
import pandas as pd

import condo_sc as cs


def simulate(n_cells, width=50, n_batches=10, n_types=20):
    """Cell types of unlike shape, in unlike proportions. Every batch but the first has an affine effect."""
    rng = np.random.default_rng(0)
    batch, kind = np.arange(n_cells) % n_batches, np.empty(n_cells, int)
    for index in range(n_batches):
        kind[batch == index] = rng.choice(n_types, (batch == index).sum(), p=rng.dirichlet(np.full(n_types, 2)))

    def move(values, groups, indices, mixing, shift):
        for index in indices:
            matrix = np.eye(width) + rng.normal(0, mixing / width**0.5, (width, width))
            values[groups == index] = values[groups == index] @ matrix + rng.normal(0, shift, width)
        return values

    truth = move(rng.normal(size=(n_cells, width)), kind, range(n_types), 0.4, 8 / np.sqrt(np.arange(width) + 1))
    obs = pd.DataFrame({"batch": batch, "cell_type": kind}).astype(str).astype("category").rename(index=str)
    points = move(truth.copy(), batch, range(1, n_batches), 0.2, 1)
    return ad.AnnData(obs=obs, obsm={"X_pca": points.astype(np.float32)}), truth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=200_000)
    adata, truth = simulate(parser.parse_args().cells)

    def correct():
        return cs.pp.correct(adata, "batch", "cell_type", target="0", obsm="X_pca", transform_type="affine", out=True)

    def harmony():
        return harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, "batch", verbose=False)

    errors = [np.sqrt(np.mean((points - truth) ** 2)) for points in (adata.obsm["X_pca"], correct())]
    print("rMSE from the truth: {:.2f} before, {:.2f} after".format(*errors))
    ours, theirs = min(repeat(correct, number=1, repeat=3)), min(repeat(harmony, number=1, repeat=2))
    print(f"condo_sc {ours:.2f} s, harmonypy {theirs:.2f} s: {theirs / ours:.1f} times faster")
