"""Write what limma and edgeR give on the tests' inputs into tests/oracles.

    python scripts/make_oracles.py

It needs Rscript with both packages. The files in the repository come from limma 3.54.1 and edgeR 3.40.2.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import condo_sc as cs

ORACLES = Path(__file__).parents[1] / "tests" / "oracles"
PROGRAM = """
suppressMessages(library(edgeR))
read <- function(name) read.csv(name, row.names = 1, check.names = FALSE)
test <- function(values, design, ...) {
  table <- topTable(eBayes(lmFit(values, design), ...), coef = ncol(design), number = Inf, sort.by = "none")
  setNames(table[c("logFC", "t", "P.Value", "adj.P.Val")], c("logfoldchange", "t", "p", "fdr"))
}
design <- with(read("arrays_sheet.csv"), model.matrix(~ factor(batch) + I(cancer == "Cancer")))
arrays <- cbind(complete = test(read("arrays.csv"), design), missing = test(read("holes.csv"), design))
write.csv(signif(arrays[seq(1, nrow(arrays), 223), ], 8), file.path(commandArgs(TRUE), "bladderbatch.csv"))

design <- with(read("counts_sheet.csv"), model.matrix(~ batch + age + I(group == "case")))
counts <- calcNormFactors(DGEList(read("counts.csv")))
logs <- cpm(counts, log = TRUE)
genes <- cbind(voom = test(voom(counts, design), design), trend = test(logs, design, trend = TRUE))
genes <- cbind(genes, log_cpm = logs[, 1:2])
write.csv(signif(genes[seq(1, nrow(genes), 5), ], 8), file.path(commandArgs(TRUE), "counts_results.csv"))

# The first libraries fail: they keep their reads in one gene of seven.
failed <- sapply(setNames(0:10, paste0("failed_", 0:10)), function(n) {
  x <- as.matrix(read("counts.csv"))
  x[(row(x) + col(x)) %% 7 != 0 & col(x) <= n] <- 0
  calcNormFactors(x)
})
write.csv(signif(failed, 8), file.path(commandArgs(TRUE), "tmm_factors.csv"))
"""


def simulated_counts() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Negative binomial counts, with unequal libraries and a tenth of the genes raised in the cases."""
    rng, names = np.random.default_rng(0), [f"s{i}" for i in range(10)]
    sheet = pd.DataFrame({"batch": list("aaaaabbbbb"), "age": rng.integers(30, 70, 10)}, names)
    sheet["group"] = np.where([1, 1, 1, 0, 0, 1, 0, 0, 0, 1], "case", "control")
    logs = rng.normal(4, 1.3, (500, 1)) + rng.normal(0, 0.5, 10)
    logs += np.outer(rng.normal(0, 0.4, 500), sheet["batch"] == "b")
    logs += np.outer(1.5 * (np.arange(500) < 50), sheet["group"] == "case")
    shape = rng.lognormal(2.5, 0.6, (500, 1))
    counts = pd.DataFrame(rng.poisson(np.exp(logs) * rng.gamma(shape, 1 / shape, logs.shape)), columns=names)
    # edgeR gets the genes that log_cpm keeps, with a margin.
    counts = counts[(counts * counts.sum().median() / counts.sum() >= 12).sum(axis=1) >= 2]
    return counts.rename(index="g{}".format), sheet


if __name__ == "__main__":
    adata = cs.datasets.bladderbatch()
    adata = adata[adata.obs["cancer"] != "Biopsy"]
    arrays = adata.to_df().astype(float)
    holes = arrays.mask(np.add.outer(3 * np.arange(adata.n_obs), np.arange(adata.n_vars)) % 7 == 0)
    counts, sheet = simulated_counts()
    inputs = {"arrays": arrays.T, "holes": holes.T, "arrays_sheet": adata.obs, "counts": counts, "counts_sheet": sheet}
    with tempfile.TemporaryDirectory() as folder:
        for name, table in inputs.items():
            table.to_csv(Path(folder, f"{name}.csv"))
        Path(folder, "run.R").write_text(PROGRAM)
        subprocess.run(["Rscript", "run.R", ORACLES], cwd=folder, check=True)
    counts.to_csv(ORACLES / "counts.csv")
    sheet.to_csv(ORACLES / "counts_sheet.csv")
