"""Count the false discoveries that follow a batch correction, on simulated data.

    python benchmarks/differential_expression.py

Two batches hold cases and controls in equal or in opposite proportions. Under the null no gene differs between the
groups, so every call is false. The test with batch in the model is the recipe of docs/differential-expression.md, read
from that page.
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

import condo_sc as cs

PAGE = Path(__file__).parents[1] / "docs" / "differential-expression.md"
FDR = 0.05
# name: samples in each batch, share of cases in the first (and of controls in the second), sparse
DESIGNS = {
    "bulk, balanced": (30, 0.5, False),
    "bulk, unbalanced": (30, 0.9, False),
    "cells, balanced": (500, 0.5, True),
    "cells, unbalanced": (500, 0.9, True),
}


def load_recipe() -> Callable[..., pd.DataFrame]:
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S) if "def " in block)
    exec(code, namespace := {})
    return namespace["compare_groups"]


def study(n: int, share: float, sparse: bool, n_genes: int, n_changed: int, seed: int) -> AnnData:
    """One kind of cell, with arbitrary groups; the first `n_changed` genes are raised in the cases."""
    adata = cs.datasets.simulate(2 * n, n_genes, n_types=1, sparse=sparse, rng=seed)
    first, rank = adata.obs["batch"] == "v1", adata.obs.groupby("batch", observed=True).cumcount()
    case = ((rank < round(share * n)) == first).to_numpy()
    adata.obs["group"] = np.where(case, "case", "control")
    truth = adata.layers.pop("truth")
    truth = truth.toarray() if sparse else truth
    # Large enough for a balanced design to find most: five standard errors, carried by the non-zero values.
    step = 5 * truth.std(axis=0) * (2 / n) ** 0.5 / np.maximum((truth != 0).mean(axis=0), 1 / n)
    step[n_changed:] = 0
    scale = adata.varm["true_scale"][adata.obs["batch"]].to_numpy().T
    adata.X = (adata.X.toarray() if sparse else adata.X) + np.outer(case, step) * (truth != 0) / scale
    return adata


def calls(adata: AnnData) -> dict[str, np.ndarray]:
    """The genes that each way of testing calls."""
    recipe, case = load_recipe(), (adata.obs["group"] == "case").to_numpy()
    cs.pp.correct(adata, "batch", "group", target="v1", key_added="condo")
    cs.pp.correct(adata, "batch", [], target="v1", key_added="blind")

    def without_batch(values: np.ndarray, test: Callable = stats.ttest_ind) -> np.ndarray:
        return stats.false_discovery_control(np.nan_to_num(test(values[case], values[~case]).pvalue, nan=1))

    fdr = {
        "uncorrected, t-test": without_batch(adata.X),
        "blind correction, t-test": without_batch(adata.layers["blind"]),
        "corrected, t-test": without_batch(adata.layers["condo"]),
        "corrected, Wilcoxon": without_batch(adata.layers["condo"], stats.mannwhitneyu),
        "uncorrected, batch in the model": recipe(adata, "group", "case", "control", "batch")["fdr"],
        "corrected, batch in the model": recipe(adata, "group", "case", "control", "batch", "condo")["fdr"],
    }
    return {name: np.asarray(values) < FDR for name, values in fdr.items()}


def measure(design: str, n_genes: int, seeds: range) -> pd.DataFrame:
    rows = []
    for seed in seeds:
        null, mixed = (calls(study(*DESIGNS[design], n_genes, n, seed)) for n in (0, n_genes // 10))
        for name, called in mixed.items():
            true, false = np.split(called, [n_genes // 10])
            rows.append((name, null[name].sum(), false.sum() / max(called.sum(), 1), true.mean()))
    table = pd.DataFrame(rows, columns=["test", "null calls", "false share", "power"])
    return table.groupby("test", sort=False).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    results = {design: measure(design, arguments.genes, range(arguments.seeds)) for design in DESIGNS}
    print(pd.concat(results).round(2).to_string())
