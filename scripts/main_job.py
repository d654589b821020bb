"""The main job on whatever is installed, in memory and with the command; with --lazy, also through ``read_lazy``."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import hdf5plugin
import numpy as np

import condo_sc as cs

COMMAND = Path(sys.executable).with_name("condo-sc")
DESIGN = ["--batch-key", "batch", "--confounder-keys", "cell_type", "age", "--source", "v2", "--target", "v1"]


def main(folder):
    adata = cs.datasets.simulate(age=True)
    adata.write_h5ad(folder / "in.h5ad", **hdf5plugin.Zstd())
    before = abs(adata.X - adata.layers["truth"]).sum()
    cs.pp.correct(adata, "batch", ["cell_type", "age"], "v2", "v1")
    left = abs(adata.X - adata.layers["truth"]).sum() / before
    print(f"{cs.__file__}: {left:.0%} of the batch effect is left")
    assert left < 0.3

    def check(values):
        np.testing.assert_allclose(values.toarray(), adata.X.toarray(), atol=1e-4)

    for name, read in (("out.h5ad", ad.read_h5ad), ("out.zarr", ad.read_zarr)):
        subprocess.run([COMMAND, "correct", folder / "in.h5ad", folder / name, *DESIGN, "--quiet"], check=True)
        check(read(folder / name).X)
        if "--lazy" in sys.argv:
            corrected = ad.experimental.read_lazy(folder / name)
            check(corrected.X.compute())
            assert cs.Correction.from_anndata(corrected).sources == ("v2",)
    if "--lazy" in sys.argv:
        lazy = ad.experimental.read_lazy(folder / "in.h5ad")
        cs.pp.correct(lazy, "batch", ["cell_type", "age"], "v2", "v1")
        check(lazy.X.compute())
        check_table(folder)


def check_table(folder):
    """A table without annotation, as it is read and as the command corrects it, opens lazily once it is written."""
    adata, table, sheet = cs.datasets.simulate(40, 50, n_types=2, age=True, sparse=False), "table.csv", "sheet.csv"
    adata.to_df().T.to_csv(folder / table)
    adata.obs.to_csv(folder / sheet)
    cs.io.read_table(folder / table, folder / sheet).write_h5ad(folder / "read.h5ad")
    np.testing.assert_allclose(ad.experimental.read_lazy(folder / "read.h5ad").X.compute(), adata.X, atol=1e-6)
    command = [COMMAND, "correct", table, "table.h5ad", "--samples", sheet, *DESIGN, "--quiet"]
    subprocess.run(command, cwd=folder, check=True)
    assert ad.experimental.read_lazy(folder / "table.h5ad").shape == adata.shape


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
