"""Count the false discoveries that follow a batch correction, on simulated data.

    python benchmarks/differential_expression.py [--data FOLDER]

Two batches hold cases and controls in equal or in opposite proportions. Under the null no gene differs between the
groups, so every call is false. With a folder that holds onek1k.h5ad and kang_full.h5ad, it also tests real donors.
"""

import argparse
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData, read_h5ad
from scipy import stats

import condo_sc as cs

FDR = 0.05
# name: samples in each batch, share of cases in the first (and of controls in the second), sparse
DESIGNS = {
    "bulk, balanced": (30, 0.5, False),
    "bulk, unbalanced": (30, 0.9, False),
    "cells, balanced": (500, 0.5, True),
    "cells, unbalanced": (500, 0.9, True),
}


def compare(adata: AnnData, **options: str | None) -> pd.DataFrame:
    return cs.tl.differential_expression(adata, "group", "case", "control", **options)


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
    case = (adata.obs["group"] == "case").to_numpy()
    cs.pp.correct(adata, "batch", "group", target="v1", key_added="condo")
    cs.pp.correct(adata, "batch", [], target="v1", key_added="blind")

    def without_batch(values: np.ndarray, test: Callable = stats.ttest_ind) -> np.ndarray:
        return stats.false_discovery_control(np.nan_to_num(test(values[case], values[~case]).pvalue, nan=1))

    fdr = {
        "uncorrected, t-test": without_batch(adata.X),
        "blind correction, t-test": without_batch(adata.layers["blind"]),
        "corrected, t-test": without_batch(adata.layers["condo"]),
        "corrected, Wilcoxon": without_batch(adata.layers["condo"], stats.mannwhitneyu),
        "uncorrected, batch in the model": compare(adata, batch_key="batch")["fdr"],
        "corrected, batch in the model": compare(adata, batch_key="batch", layer="condo")["fdr"],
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


def forms(counts: AnnData) -> dict[str, AnnData]:
    logs = counts.copy()
    sc.pp.normalize_total(logs, target_sum=1e4)
    sc.pp.log1p(logs)
    return {"counts": counts, "logs": logs}


def random_splits(folder: Path, seeds: range) -> pd.DataFrame:
    """Calls between two random sets of donors, all of which are false."""
    rows = []
    for form, adata in forms(read_h5ad(folder / "onek1k.h5ad")).items():
        for n, seed in product((20, 4, 2), seeds):
            donors = np.random.default_rng(seed).permutation(list(adata.obs["donor"].unique()))
            sides = [adata.obs["donor"].isin(part) for part in (donors[:n], donors[-n:])]
            adata.obs["group"] = np.select(sides, ["case", "control"], "")
            pooled, cells = compare(adata, sample_key="donor"), compare(adata)
            small = (pooled["p"].dropna() < 0.05).mean()
            rows.append((form, n, pooled["p"].count(), (pooled["fdr"] < FDR).sum(), small, (cells["fdr"] < FDR).sum()))
    columns = ["values", "donors a side", "tested", "calls", "share of p < 0.05", "calls without pooling"]
    return pd.DataFrame(rows, columns=columns).groupby(columns[:2]).mean()


def unequal_pools(folder: Path, seeds: range) -> pd.Series:
    """Calls between twenty donors with few cells each and twenty with all theirs, all of which are false."""
    adata, rows = read_h5ad(folder / "onek1k.h5ad"), []
    for few, seed in product((12, 40, adata.n_obs), seeds):
        rng = np.random.default_rng(seed)
        part = adata[rng.permutation(adata.n_obs)].copy()
        thinned = part.obs["donor"].isin(rng.permutation(list(part.obs["donor"].unique()))[:20])
        part.obs["group"] = np.where(thinned, "case", "control")
        part = part[~thinned | (part.obs.groupby("donor", observed=True).cumcount() < few)]
        rows.append((few, (compare(part, sample_key="donor")["fdr"] < FDR).sum()))
    return pd.DataFrame(rows, columns=["most cells", "calls"]).groupby("most cells")["calls"].mean()


def hidden_batches() -> pd.DataFrame:
    """Bladderbatch with its batches hidden. R's sva is read from the tests' oracles."""
    adata, rows = cs.datasets.bladderbatch(), {}
    sva = pd.read_csv(Path(__file__).parents[1] / "tests/oracles/bladderbatch_sva.csv", index_col=0)
    question = "cancer", "Cancer", "Normal"
    known = cs.tl.differential_expression(adata, *question, batch_key="batch")
    batches = pd.get_dummies(adata.obs["batch"]).to_numpy(float)
    for name, found in {
        "none": sva.iloc[:, :0],
        "sva": sva,
        "ours": cs.tl.surrogate_variables(adata, "cancer"),
    }.items():
        adata.obs[list(found)], columns = found.to_numpy(), np.c_[found, np.ones(adata.n_obs)]
        result = cs.tl.differential_expression(adata, *question, covariate_keys=list(found))
        left = (batches - columns @ np.linalg.lstsq(columns, batches)[0]).var(axis=0).sum() / batches.var(axis=0).sum()
        calls, wanted = result["fdr"] < FDR, known["fdr"] < FDR
        rows[name] = found.shape[1], 1 - left, calls[wanted].mean(), wanted[calls].mean()
    return pd.DataFrame(rows, ["factors", "batch explained", "known-batch calls found", "calls among those"]).T


def two_against_two(folder: Path) -> pd.DataFrame:
    """Monocytes with interferon from two donors, against those without from two others."""
    adata = read_h5ad(folder / "kang_full.h5ad")
    adata = adata[adata.obs["cell_type"] == "CD14+ Monocytes"].copy()
    adata.obs["group"] = np.where(adata.obs["batch"] == "STIM", "case", "control")
    donors, case, rows = sorted(adata.obs["donor"].unique()), adata.obs["group"] == "case", []
    for form, whole in forms(adata).items():
        everyone = compare(whole, sample_key="donor")
        strong = (everyone["fdr"] < FDR) & (everyone["logfoldchange"].abs() > 2)
        for pairs in np.reshape(donors + donors[2:] + donors[:2], (4, 2, 2)):
            few = whole[np.where(case, adata.obs["donor"].isin(pairs[0]), adata.obs["donor"].isin(pairs[1]))]
            result = compare(few, sample_key="donor")
            called = result["fdr"] < FDR
            agree = (result["t"] * everyone["t"] > 0)[called].mean()
            rows.append((form, strong.sum(), called.sum(), called[strong].mean(), agree))
    columns = ["values", "strong in all donors", "calls", "share of strong found", "share with the same sign"]
    return pd.DataFrame(rows, columns=columns).groupby("values").mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # They warn against just what is measured here.
    results = {design: measure(design, arguments.genes, range(arguments.seeds)) for design in DESIGNS}
    print(pd.concat(results).round(2).to_string())
    print(hidden_batches().round(2).to_string())
    if arguments.data:
        print(unequal_pools(arguments.data, range(arguments.seeds)).to_string())
        print(random_splits(arguments.data, range(arguments.seeds)).round(3).to_string())
        print(two_against_two(arguments.data).round(3).to_string())
