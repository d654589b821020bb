"""Time and peak memory of `condo-sc correct` on a small table and on large files, and the gain from a second worker.

    python benchmarks/large_data.py FOLDER [--only CASE ...]

FOLDER needs 17 GB free. The files are simulated, and deleted after each case. Linux and macOS only.
The cases "start", "100k" and "1M" run by default. "long" checks the result for over 2**31 stored values.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import scipy.sparse as sp

import condo_sc as cs

N_GENES = 20_000
N_DISTINCT = 20_000
CELLS = {"100k": 100_000, "1M": 1_000_000, "age": 100_000, "workers": 100_000}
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


def measure_start(folder, repeats):
    """A table of 24 samples and 2,000 genes, and the help, against importing anndata."""
    adata = cs.datasets.simulate(24, 2000, n_types=2, sparse=False, truth=False)
    with TemporaryDirectory(dir=folder) as scratch:
        table, sheet, out = (Path(scratch) / name for name in ("table.csv", "samples.csv", "out.csv"))
        adata.to_df().T.to_csv(table)
        adata.obs.to_csv(sheet)
        commands = {
            "import anndata": [sys.executable, "-c", "import anndata"],
            "correct": [COMMAND, "correct", table, out, "--samples", sheet, "--overwrite", *DESIGN],
            "--help": [COMMAND, "correct", "--help"],
        }
        run = partial(subprocess.run, check=True, capture_output=True)
        # The first round compiles.
        best = np.min([[seconds(run, command)[0] for command in commands.values()] for _ in range(repeats + 1)], axis=0)
    return ", ".join(
        f"{name} {taken:.2f} s ({taken / best[0]:.2f} x)" for name, taken in zip(commands, best, strict=True)
    )


def check_long(folder):
    """The same 16 cells again and again, which compress well and have the same result each time."""
    part = cs.datasets.simulate(16, 4096, n_types=2, sparse=False, truth=False)
    part.X = sp.csr_matrix(np.abs(part.X).round(1) + np.float32(0.1))
    part = ad.concat([part] * 16, index_unique="-")
    n_parts = 2**31 // part.X.nnz + 8
    obs = part.obs.iloc[np.tile(np.arange(part.n_obs), n_parts)].reset_index(drop=True).rename(index="cell{}".format)
    with TemporaryDirectory(dir=folder) as scratch:
        path, out = Path(scratch) / "long.h5ad", Path(scratch) / "out.h5ad"
        ad.AnnData(obs=obs, var=part.var).write_h5ad(path)
        with h5py.File(path, "r+") as file:
            ad.io.write_elem(file, "X", part.X, dataset_kwargs={"chunks": (part.X.nnz,), **hdf5plugin.Zstd(1)})
            for array in (file["X/data"], file["X/indices"]):
                _, chunk = array.id.read_direct_chunk((0,))
                array.resize((n_parts * part.X.nnz,))
                for i in range(1, n_parts):
                    array.id.write_direct_chunk((i * part.X.nnz,), chunk)
            del file["X/indptr"]
            file["X/indptr"] = np.arange(len(obs) + 1, dtype=np.int64) * part.n_vars
            file["X"].attrs["shape"] = len(obs), part.n_vars
        taken, peak = seconds(correct, path, out, "--keep-zeros")
        result = ad.read_h5ad(out, backed="r")
        expected = cs.pp.apply(part, cs.Correction.from_anndata(result), out=True)
        assert abs(expected - part.X).max() > 0.1
        for start in (0, len(obs) - part.n_obs):
            np.testing.assert_allclose(result.X[start : start + part.n_obs].toarray(), expected.toarray(), rtol=1e-6)
        size = result.file["X/indptr"][-1]
    return f"{size:,} stored values are right at both ends; {taken:.0f} s, peak memory {peak / 1e9:.2f} GB"


def measure(case, folder, repeats):
    if case == "start":
        return measure_start(folder, repeats)
    if case == "long":
        return check_long(folder)
    with atlas(folder, CELLS[case], 1000) as path:
        if case == "workers":
            return measure_workers(path, repeats)
        options = ["--confounder-keys", "age"] if case == "age" else []
        return f"{path.stat().st_size / 1e9:.1f} GB, {measure_command(path, repeats, *options)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=["start", *CELLS, "long"], default=["start", "100k", "1M"])
    parser.add_argument("--repeats", type=int, default=2, help="the best is reported; the first may compile")
    args = parser.parse_args()
    for case in args.only:
        print(f"{case}: {measure(case, args.folder, args.repeats)}", flush=True)


if __name__ == "__main__":
    main()
