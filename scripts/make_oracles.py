"""Write what limma, edgeR and sva give on the tests' inputs into tests/oracles.

    python scripts/make_oracles.py

It needs Rscript with those packages. The files in the repository come from limma 3.54.1, edgeR 3.40.2 and sva 3.46.0.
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
test <- function(values, design, coef = ncol(design), ...) {
  table <- topTable(eBayes(lmFit(values, design), ...), coef = coef, number = Inf, sort.by = "none")
  if (length(coef) > 1) return(setNames(table[c("F", "P.Value", "adj.P.Val")], c("F", "p", "fdr")))
  setNames(table[c("logFC", "t", "P.Value", "adj.P.Val")], c("logfoldchange", "t", "p", "fdr"))
}
design <- with(read("arrays_sheet.csv"), model.matrix(~ factor(batch) + I(cancer == "Biopsy") + I(cancer == "Cancer")))
arrays <- cbind(complete = test(read("arrays.csv"), design), missing = test(read("holes.csv"), design))
arrays <- cbind(arrays, any = test(read("arrays.csv"), design, 6:7))
write.csv(signif(arrays[seq(1, nrow(arrays), 223), ], 8), file.path(commandArgs(TRUE), "bladderbatch.csv"))

design <- with(read("counts_sheet.csv"), model.matrix(~ batch + age + I(group == "case")))
counts <- calcNormFactors(DGEList(read("counts.csv")))
logs <- cpm(counts, log = TRUE)
genes <- cbind(voom = test(voom(counts, design), design), trend = test(logs, design, trend = TRUE))
genes <- cbind(genes, log_cpm = logs[, 1:2])
write.csv(signif(genes[seq(1, nrow(genes), 5), ], 8), file.path(commandArgs(TRUE), "counts_results.csv"))

sheet <- read("factorial_sheet.csv")
counts <- calcNormFactors(DGEList(read("factorial.csv")))
logs <- log2(counts$counts + 1)
crossed <- model.matrix(~ batch + genotype * drug, sheet)
paired <- model.matrix(~ mouse + drug, sheet)
means <- model.matrix(~ 0 + stage + batch, sheet)
trait <- model.matrix(~ batch + age, sheet)
later <- topTable(eBayes(contrasts.fit(lmFit(logs, means), c(-0.5, -0.5, 1, 0))), number = Inf, sort.by = "none")
designs <- cbind(
  interaction = test(voom(counts, crossed), crossed),
  paired = test(voom(counts, paired), paired),
  trait = test(voom(counts, trait), trait),
  stages = test(logs, model.matrix(~ batch + stage, sheet), 3:4),
  curve = test(logs, model.matrix(~ batch + poly(age, 2), sheet), 3:4),
  contrast = setNames(later[c("logFC", "t", "P.Value")], c("logfoldchange", "t", "p"))
)
write.csv(signif(designs[seq(1, nrow(designs), 8), ], 8), file.path(commandArgs(TRUE), "factorial_results.csv"))

intensities <- as.matrix(read("counts.csv"))
intensities[(row(intensities) + col(intensities) - 2) %% 7 == 0 | intensities == 0] <- NA
quantiles <- normalizeQuantiles(log2(intensities))
write.csv(signif(quantiles[seq(1, nrow(quantiles), 10), ], 8), file.path(commandArgs(TRUE), "quantiles.csv"))

set.seed(1)
hidden <- sva::sva(as.matrix(read("arrays.csv")), model.matrix(~ cancer, read("arrays_sheet.csv")))$sv
write.csv(signif(hidden, 4), file.path(commandArgs(TRUE), "bladderbatch_sva.csv"))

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


def factorial_counts() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Twelve mice of two genotypes and three stages, each with and without a drug that acts in the mutants."""
    rng, mouse, treated = np.random.default_rng(1), np.arange(24) // 2, np.arange(24) % 2
    columns = {
        "mouse": [f"m{one}" for one in mouse],
        "genotype": np.where(mouse < 5, "control", "mutant"),
        "drug": np.where(treated, "yes", "no"),
        "stage": np.array(list("abc"))[mouse % 3],
        "batch": np.array(list("xy"))[mouse % 2],
        "age": rng.integers(8, 60, 12)[mouse],
    }
    sheet = pd.DataFrame(columns, [f"s{i}" for i in range(24)])
    logs = rng.normal(5, 1, (320, 1)) + rng.normal(0, 0.4, 24) + rng.normal(0, 0.2, (320, 12))[:, mouse]
    logs += np.outer(np.arange(320) < 40, treated * (mouse >= 5)) + np.outer(rng.normal(0, 0.4, 320), mouse % 2)
    shape = rng.lognormal(2.5, 0.6, (320, 1))
    counts = pd.DataFrame(rng.poisson(np.exp(logs) * rng.gamma(shape, 1 / shape, logs.shape)), columns=sheet.index)
    return counts[counts.median(axis=1) > 15].rename(index="g{}".format), sheet


if __name__ == "__main__":
    adata = cs.datasets.bladderbatch()
    arrays = adata.to_df().astype(float)
    holes = arrays.mask(np.add.outer(3 * np.arange(adata.n_obs), np.arange(adata.n_vars)) % 7 == 0)
    counts, sheet = simulated_counts()
    inputs = {"arrays": arrays.T, "holes": holes.T, "arrays_sheet": adata.obs, "counts": counts, "counts_sheet": sheet}
    inputs["factorial"], inputs["factorial_sheet"] = factorial_counts()
    with tempfile.TemporaryDirectory() as folder:
        for name, table in inputs.items():
            table.to_csv(Path(folder, f"{name}.csv"))
        Path(folder, "run.R").write_text(PROGRAM)
        subprocess.run(["Rscript", "run.R", ORACLES], cwd=folder, check=True)
    for name in ("counts", "counts_sheet", "factorial", "factorial_sheet"):
        inputs[name].to_csv(ORACLES / f"{name}.csv")
