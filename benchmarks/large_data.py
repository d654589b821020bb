"""Time and peak memory of `condo-sc correct` on large files, and the speed-up from a second dask worker.

    python benchmarks/large_data.py FOLDER [--only CASE ...]

FOLDER needs 17 GB free. The files are simulated, and deleted after each case. Linux and macOS only.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import h5py
import numpy as np
import pandas as pd

import condo_sc as cs

N_GENES = 20_000
N_DISTINCT = 20_000
FILES = {"100k": (100_000, 1000), "300k": (300_000, 1000), "1M": (1_000_000, 1000), "200k": (200_000, 1500)}
COMMAND = Path(sys.executable).with_name("condo-sc")
DESIGN = ["--batch-key", "batch", "--confounder-keys", "cell_type", "--source", "v2", "--target", "v1", "--quiet"]
# A child's peak memory starts from its parent's, so a small process in between does the measuring.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == 'darwin' else 1024))"
)


@contextmanager
def atlas(folder, n_cells, per_cell):
    """An uncompressed CSR h5ad of two shuffled batches and 12 types, made by repeating 20,000 simulated cells."""
    part = cs.datasets.simulate(N_DISTINCT, N_GENES, n_types=12, age=True, density=per_cell / N_GENES, truth=False)
    part = part[np.random.default_rng(0).permutation(N_DISTINCT)].copy()
    part.X.indptr = part.X.indptr.astype(np.int64)
    obs = pd.concat([part.obs] * (n_cells // N_DISTINCT), ignore_index=True).rename(index="cell{}".format)
    with TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch) / "atlas.h5ad"
        ad.AnnData(obs=obs, var=part.var).write_h5ad(path)
        with h5py.File(path, "r+") as file:
            ad.io.write_elem(file, "X", part.X)
            for _ in range(n_cells // N_DISTINCT - 1):
                ad.io.sparse_dataset(file["X"]).append(part.X)
        with path.open("rb") as written:
            os.fsync(written.fileno())
        yield path


def seconds(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def copy(path, out):
    with path.open("rb", buffering=0) as reader, out.open("wb") as writer:
        buffer = memoryview(bytearray(2**24))
        while size := reader.readinto(buffer):
            writer.write(buffer[:size])


def correct(path, out, *options):
    """Run the command, and return its peak resident memory in bytes."""
    return int(
        subprocess.check_output([sys.executable, "-c", MEASURE, COMMAND, "correct", path, out, *DESIGN, *options])
    )


def measure_command(path, repeats, *options):
    out, runs = path.with_name("out.h5ad"), []
    for _ in range(repeats):
        plain, _ = seconds(copy, path, out)
        out.unlink()
        runs.append((plain, *seconds(correct, path, out, *options)))
        out.unlink()
    (plain, taken, _), peak = np.min(runs, axis=0), np.max(runs, axis=0)[2]
    return f"copy {plain:.1f} s, correct {taken:.1f} s ({taken / plain:.1f} x), peak memory {peak / 1e9:.2f} GB"


def measure_workers(path, repeats):
    from distributed import Client, LocalCluster

    def fit_and_apply():
        with h5py.File(path) as file:
            values = ad.experimental.read_elem_lazy(file["X"], chunks=(10_000, -1))
            adata = ad.AnnData(values, ad.io.read_elem(file["obs"]), ad.io.read_elem(file["var"]))
        cs.pp.correct(adata, "batch", "cell_type", "v2", "v1")
        adata.X.map_blocks(lambda block: np.array([[block.data.sum()]]), chunks=(1, 1), dtype=float).compute()

    best = []
    for n_workers in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster):
            fit_and_apply()
            best.append(min(seconds(fit_and_apply)[0] for _ in range(repeats)))
    return f"one worker {best[0]:.1f} s, two {best[1]:.1f} s ({best[0] / best[1]:.2f} x)"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*FILES, "age", "workers"], default=[*FILES, "age", "workers"])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with atlas(args.folder, N_DISTINCT, 100) as path:
        correct(path, path.with_name("compiled.h5ad"))
        print(f"start-up: {seconds(correct, path, path.with_name('out.h5ad'))[0]:.1f} s", flush=True)
    for case in args.only:
        n_cells, per_cell = FILES.get(case, FILES["100k"])
        with atlas(args.folder, n_cells, per_cell) as path:
            if case == "workers":
                result = measure_workers(path, args.repeats)
            else:
                result = measure_command(path, args.repeats, *(["--confounder-keys", "age"] if case == "age" else []))
            print(f"{case}: {n_cells:,} cells x {per_cell:,}, {path.stat().st_size / 1e9:.1f} GB: {result}", flush=True)


if __name__ == "__main__":
    main()
