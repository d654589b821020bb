"""What the checks and the choice of target add to a fit.

Usage: python benchmarks/checks.py [CELLS GENES]

Prints the processor time of a fit with target=None, and the part of it that goes to the checks.
"""

import logging
import sys
import time

import numpy as np

import condo_sc as cs
from condo_sc._anndata.columns import read_batches
from condo_sc._fit.engine import estimate, resolve
from condo_sc._fit.options import Options
from condo_sc._fit.request import Request
from condo_sc._fit.study import Study
from condo_sc._matrix import wrap
from condo_sc._summary.summary import summarise


def fastest(work):
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(n_cells, n_genes, n_batches):
    adata = cs.datasets.simulate(n_cells, n_genes, n_batches=n_batches, n_types=8, density=0.05, truth=False)
    matrix, options, columns = wrap(adata.X, None), Options(), np.arange(n_genes)
    request = Request(read_batches(adata, "batch"), adata.obs[["cell_type"]], genes=adata.var_names)

    def unchecked():
        design = request.lay_out(options, n_genes)
        summaries = summarise(matrix, design, columns)
        options.method.fit(
            Study(design, summaries, resolve(options, design, summaries, n_genes), options, matrix, columns)
        )

    bare, whole = fastest(unchecked), fastest(lambda: estimate(matrix, request, options))
    print(f"{n_cells:,} x {n_genes:,} in {n_batches} batches: {whole:.2f} s, {1 - bare / whole:.0%} of it checks")


if __name__ == "__main__":
    logging.getLogger("condo_sc").setLevel(logging.ERROR)
    for n_batches in (2, 100):
        measure(*map(int, sys.argv[1:] or (200_000, 20_000)), n_batches)
