"""Time the linear model against limma's, on the same values and designs.

    python benchmarks/against_limma.py [--genes 20000] [--samples 24 1000]

It needs Rscript with limma and edgeR. Times are seconds of CPU after the data are loaded. limma gets a share of the
genes where a full run would take many minutes, and its time is scaled up, as it fits one gene after another there.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

import condo_sc as cs

PROGRAM = """
suppressMessages(library(edgeR))
given <- commandArgs(TRUE)
sheet <- read.csv("sheet.csv")
values <- matrix(readBin("values", "double", file.size("values") / 8), ncol = nrow(sheet))
cat(sum(system.time({
  design <- model.matrix(as.formula(given[1]), sheet)
  if (given[2] == "counts") values <- voom(calcNormFactors(DGEList(values)), design)
  topTable(eBayes(lmFit(values, design)), coef = ncol(design), number = Inf)
})[1:2]))
"""
DESIGNS = {"~ batch + genotype * drug": "genotype:drug", "~ patient + drug": "drug"}


def study(n: int, n_genes: int, form: str) -> AnnData:
    rng, sample = np.random.default_rng(0), np.arange(n)
    columns = {"patient": sample // 2, "drug": sample % 2, "genotype": sample // 2 % 2, "batch": sample // 4 % 3}
    obs = pd.DataFrame({name: [f"x{one}" for one in codes] for name, codes in columns.items()}, sample.astype(str))
    logs = rng.normal(7, 1.5, n_genes) + rng.normal(0, 0.4, (n, n_genes))
    return AnnData(rng.poisson(2**logs).astype(float) if form == "counts" else logs, obs)


def ours(adata: AnnData, design: str) -> float:
    start = time.process_time()
    cs.tl.differential_expression(adata, design=design, term=DESIGNS[design])
    return time.process_time() - start


def limma(adata: AnnData, design: str, form: str) -> float:
    share = 500 if form == "counts" and "patient" in design and adata.n_obs > 200 else 1
    with tempfile.TemporaryDirectory() as folder:
        adata.X[:, ::share].tofile(Path(folder, "values"))
        adata.obs.to_csv(Path(folder, "sheet.csv"))
        Path(folder, "run.R").write_text(PROGRAM)
        return share * float(subprocess.check_output(["Rscript", "run.R", design, form], cwd=folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--genes", type=int, default=20_000)
    parser.add_argument("--samples", type=int, nargs="+", default=[24, 1000])
    arguments = parser.parse_args()
    for form in ("logs", "counts"):
        ours(study(24, 200, form), next(iter(DESIGNS)))  # Imports and compiles.
        for n in arguments.samples:
            adata = study(n, arguments.genes, form)
            for design in DESIGNS:
                own, theirs = ours(adata, design), limma(adata, design, form)
                print(f"{form}, {n:,} samples, {design}: {own:.2f} s, limma {theirs:.2f} s, ratio {own / theirs:.3f}")
