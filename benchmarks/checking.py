"""Memory of the scores on wide matrices, and time of the report on a million cells.

Usage: python benchmarks/checking.py [memory] [report] [--cells N]
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import anndata as ad
import matplotlib
import numpy as np
import pandas as pd
import scipy.sparse as sp

import condo_sc as cs


def wide(n_features: int, per_cell: int, n_cells: int = 4000) -> ad.AnnData:
    """Two batches of eight types, with `per_cell` stored values in each cell, and a result beside them."""
    rng, step = np.random.default_rng(0), n_features // per_cell
    indices = rng.integers(0, step, (n_cells, per_cell), np.int32) + np.arange(per_cell, dtype=np.int32) * step
    values = 0.5 + rng.random(indices.size, np.float32)
    matrix = sp.csr_matrix((values, indices.ravel(), np.arange(n_cells + 1) * per_cell), (n_cells, n_features))
    obs = pd.DataFrame({"batch": rng.choice(["a", "b"], n_cells), "type": rng.choice(list("ABCDEFGH"), n_cells)})
    return ad.AnnData(matrix, obs.rename(index=str), layers={"result": matrix * 1.1})


def memory() -> None:
    for n_features, per_cell in ((60_000, 3000), (500_000, 10_000)):
        adata = wide(n_features, per_cell)
        for function in (cs.metrics.evaluate, cs.pl.pca):
            tracemalloc.start()
            function(adata, "batch", "type", after="layers.result")
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{function.__name__}, {n_features:,} features: {peak / 1e9:.2f} GB beyond the data", flush=True)


def report(n_cells: int) -> None:
    adata = cs.datasets.simulate(n_cells, 2000, n_batches=16, n_types=12, density=0.05, truth=False)
    cs.pp.correct(adata, "batch", "cell_type", target="v1", key_added="condo")
    with tempfile.TemporaryDirectory() as folder:
        wall, cpu = time.perf_counter(), time.process_time()
        cs.report(adata, Path(folder) / "report.html")
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"report, {n_cells:,} cells by 2,000 genes in 16 batches: {wall:.0f} s, {cpu:.0f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["memory", "report"])
    parser.add_argument("--cells", type=int, default=1_000_000)
    args = parser.parse_args()
    matplotlib.use("Agg")
    if "memory" in args.parts:
        memory()
    if "report" in args.parts:
        report(args.cells)
