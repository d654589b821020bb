"""Time and memory of a whole call, as ratios to a yardstick measured in the same run.

Usage: python benchmarks/speed.py [compile] [atlas] [batches] [combat] [gp] [scaling]

`combat` needs scanpy 1.13 or later, whose ComBat handles categorical covariates.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings

import anndata as ad
import numpy as np
import pandas as pd
import psutil

import condo_sc as cs

THREADS = 2
# A virtual machine may hand idle memory back to its host, and touching it again is slow. So the large cases are timed
# both in quick succession, when memory is reused, and after a pause.
TIMINGS = {"back to back": {"repeats": 7}, "after a pause": {"pause": 4}}


def best_time(work, repeats=3, pause=0):
    times = []
    for _ in range(repeats):
        time.sleep(pause)
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_growth(work):
    """The most that resident memory rises while `work` runs, in GB."""
    process, done = psutil.Process(), threading.Event()
    levels = [process.memory_info().rss]

    def watch():
        while not done.wait(0.002):
            levels.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    work()
    done.set()
    watcher.join()
    return (max(levels) - levels[0]) / 1e9


def cells(n_cells, n_genes=20_000):
    return cs.datasets.simulate(n_cells, n_genes, n_types=12, age=True, density=0.075, truth=False)


def call(adata, confounders, batch_key="batch", target="v1"):
    """A whole correction in place, on a fresh AnnData that shares the matrix."""

    def work():
        fresh = ad.AnnData(adata.X, adata.obs, adata.var)
        cs.pp.correct(fresh, batch_key, confounders, target=target, n_jobs=THREADS)

    return work


def compile_time():
    """Whole processes, in wall time and in CPU time."""
    calls = "cs.pp.correct(a, 'batch', 'cell_type', 'v2', 'v1')", "cs.pp.integrate(a, 'batch', layer_added='condo')"
    for work in calls:
        command = [sys.executable, "-c", f"import condo_sc as cs; a = cs.datasets.simulate(3000); {work}"]
        with tempfile.TemporaryDirectory() as cache:
            clocks = [os.times()]
            for _ in range(2):
                subprocess.run(command, env={**os.environ, "NUMBA_CACHE_DIR": cache}, check=True, capture_output=True)
                clocks.append(os.times())
        wall, cpu = np.diff([(now.elapsed, now.children_user + now.children_system) for now in clocks], axis=0).T
        print(f"{work}: {wall[0]:.1f} s over {wall[1]:.1f} s = {wall[0] / wall[1]:.1f} x; CPU {cpu[0] / cpu[1]:.1f} x")


def shallower(adata, kept=0.8):
    """The same cells, of which the second batch has lost some detections, so that zeros are lifted."""
    values = adata.X.copy()
    source = values.data[values.indptr[np.argmax(adata.obs["batch"] == "v2")] :]
    source *= np.random.default_rng(0).random(len(source), np.float32) < kept
    values.eliminate_zeros()
    return ad.AnnData(values, adata.obs, adata.var)


def atlas():
    adata = cells(200_000)
    size = (adata.X.data.nbytes + adata.X.indices.nbytes) / 1e9
    calls = {keys: call(adata, keys) for keys in (("cell_type",), ("cell_type", "age"))}
    calls["with lifts"] = call(shallower(adata), "cell_type")
    for name, timing in TIMINGS.items():
        copy = best_time(adata.X.copy, **timing)
        print(f"200,000 x 20,000, {name}: X.copy() {copy:.2f} s")
        for keys, work in calls.items():
            seconds = best_time(work, **timing)
            print(f"  {keys}: {seconds:.2f} s = {seconds / copy:.1f} x")
    for keys, work in calls.items():
        print(f"{keys}: peak memory is the result's {size:.2f} GB {peak_growth(work) - size:+.2f} GB")


def batches():
    adata = cells(200_000)
    part = np.random.default_rng(0).integers(50, size=adata.n_obs).astype(str)
    adata.obs["fine"] = pd.Categorical(adata.obs["batch"].astype(str) + "-" + part)
    calls = call(adata, "cell_type"), call(adata, "cell_type", "fine", "v1-0")
    for name, timing in TIMINGS.items():
        two, hundred = (best_time(work, **timing) for work in calls)
        print(f"{name}: 2 batches {two:.2f} s; the same cells in 100 batches {hundred:.2f} s = {hundred / two:.1f} x")


def combat():
    import scanpy as sc

    adata = cells(10_000)
    ours = best_time(call(adata, "cell_type"), 5)
    theirs = best_time(lambda: sc.pp.combat(adata.copy(), "batch", covariates=["cell_type"]), 1)
    print(f"10,000 x 20,000: {ours:.3f} s; sc.pp.combat {theirs:.1f} s = {theirs / ours:.0f} x")


def gp():
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    adata = cs.datasets.bladderbatch()
    adata = adata[adata.obs["batch"].isin(["2", "5"])].copy()
    # As a number, so that both sides have a kernel and its hyperparameters to fit.
    adata.obs["cancer"] = (adata.obs["cancer"] == "Cancer").astype(float)
    sample = np.random.default_rng(0).choice(adata.n_vars, 100, replace=False)
    z = adata.obs[["cancer"]].to_numpy()

    def gene_by_gene():
        for gene in sample:
            for rows in adata.obs.groupby("batch", observed=True).indices.values():
                model = GaussianProcessRegressor(1.0 * RBF() + WhiteKernel(), normalize_y=True)
                model.fit(z[rows], adata.X[rows, gene]).predict(z, return_std=True)

    ours = best_time(call(adata, "cancer", target="5"))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        theirs = best_time(gene_by_gene, 1) * adata.n_vars / len(sample)
    print(f"bladderbatch: {ours:.3f} s; scikit-learn, from {len(sample)} genes, {theirs:.0f} s = {theirs / ours:.0f} x")


def scaling():
    for confounders in (["cell_type"], ["cell_type", "age"]):
        shapes = {"base": (50_000, 2_000), "cells": (500_000, 2_000), "genes": (50_000, 20_000)}
        base, more_cells, more_genes = (best_time(call(cells(*shape), confounders)) for shape in shapes.values())
        print(
            f"{confounders}: 50,000 x 2,000 {base:.2f} s; ten times the cells {more_cells / base:.1f} x, "
            f"the genes {more_genes / base:.1f} x"
        )


PARTS = {"compile": compile_time, "atlas": atlas, "batches": batches, "combat": combat, "gp": gp, "scaling": scaling}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
