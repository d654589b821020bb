"""Time and memory of a whole local correction, as ratios to ``X.copy()`` in the same run.

Usage: python benchmarks/local_speed.py [CELLS]
"""

import sys

import anndata as ad
import numpy as np
import pandas as pd
from speed import THREADS, best_time, cells, peak_growth

import condo_sc as cs


def call(adata, batch_key, confounders, target):
    def work():
        fresh = ad.AnnData(adata.X, adata.obs, adata.var)
        cs.pp.correct(fresh, batch_key, confounders, target=target, transform_type="local", n_jobs=THREADS)
        return fresh.X.nnz

    return work


def main(n_cells=200_000):
    adata = cells(n_cells)
    part = np.random.default_rng(0).integers(4, size=n_cells).astype(str)
    adata.obs["fine"] = pd.Categorical(adata.obs["batch"].astype(str) + "-" + part)
    size, copy = (adata.X.data.nbytes + adata.X.indices.nbytes) / 1e9, best_time(adata.X.copy, 5)
    print(f"{n_cells:,} x {adata.n_vars:,}, {size:.2f} GB: X.copy() {copy:.2f} s")
    calls = {
        "2 batches, 12 types": call(adata, "batch", "cell_type", "v1"),
        "2 batches, 12 types and age": call(adata, "batch", ["cell_type", "age"], "v1"),
        "8 batches, 12 types": call(adata, "fine", "cell_type", "v1-0"),
    }
    for name, work in calls.items():
        growth, seconds = work() / adata.X.nnz, best_time(work, 2)
        print(
            f"{name}: {seconds:.2f} s = {seconds / copy:.1f} x; stored values {growth:.2f} x; "
            f"peak memory {peak_growth(work):+.2f} GB"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
