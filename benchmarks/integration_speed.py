"""Time `integrate` beside scanpy's PCA and Harmony, and as the cells and the batches grow tenfold.

With --on-disk N, run the command on a file of N cells instead, and give its peak memory.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp

import condo_sc as cs

N_GENES, N_TYPES, BLOCK = 2000, 12, 5000


def simulate(n_cells, n_batches):
    """Log counts, a tenth of them not zero. Each batch has its own composition, and its own factor for each gene."""
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(-3.2, 1.2, N_GENES) + 2.5 * (rng.random((N_TYPES, N_GENES)) < 0.05)).astype(np.float32)
    parts, batch = [], np.arange(n_cells) * n_batches // n_cells
    for size in np.bincount(batch):
        own, shares = rates * rng.lognormal(0, 0.3, N_GENES).astype(np.float32), rng.dirichlet(np.full(N_TYPES, 2))
        for start in range(0, size, BLOCK):
            mean = own[rng.choice(N_TYPES, min(BLOCK, size - start), p=shares)]
            draw = rng.standard_exponential(mean.shape, np.float32)
            parts.append(sp.csr_matrix(np.where(draw < mean, np.log1p(3 * np.maximum(1 + mean - draw, 0)), 0)))
    return ad.AnnData(sp.vstack(parts), obs=pd.DataFrame({"batch": pd.Categorical(batch)}).rename(index=str))


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def ours(adata):
    cs.pp.integrate(adata, "batch")


def theirs(adata):
    import harmonypy
    import scanpy as sc

    sc.pp.pca(adata, 30)
    harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, "batch", verbose=False)


def compare(n_cells):
    for work in (ours, theirs):
        work(simulate(1000, 2))
    adata = simulate(n_cells, 16)
    own, other = min(seconds(ours, adata) for _ in range(2)), min(seconds(theirs, adata) for _ in range(2))
    print(f"{n_cells:,} cells, 16 batches: integrate {own:.2f} s, PCA and Harmony {other:.2f} s ({own / other:.2f})")
    print(f"Ten times the cells: {own / seconds(ours, simulate(n_cells // 10, 16)):.1f} times as long")
    print(f"Ten times the batches: {seconds(ours, simulate(n_cells, 160)) / own:.1f} times as long")


def on_disk(n_cells):
    """The file repeats 20,000 cells, each time with a little noise."""
    block, rng = simulate(20_000, 16), np.random.default_rng(1)
    repeats = n_cells // block.n_obs
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "in.h5ad"
        ad.AnnData(obs=pd.concat([block.obs] * repeats, ignore_index=True).rename(index=str), var=block.var).write(
            source
        )
        with h5py.File(source, "a") as file:
            file.pop("X", None)
            ad.io.write_elem(file, "X", block.X)
            for _ in range(repeats - 1):
                noisy = block.X.copy()
                noisy.data *= 0.9 + 0.2 * rng.random(noisy.nnz, np.float32)
                ad.io.sparse_dataset(file["X"]).append(noisy)
        command = [Path(sys.executable).with_name("condo-sc"), "integrate", source, source.with_name("out.h5ad")]
        took = seconds(subprocess.check_call, [*command, "--batch-key", "batch"])
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"{repeats * block.n_obs:,} cells in {source.stat().st_size / 1e9:.1f} GB: {took:.0f} s, {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--on-disk", type=int, metavar="N")
    args = parser.parse_args()
    on_disk(args.on_disk) if args.on_disk else compare(args.cells)
