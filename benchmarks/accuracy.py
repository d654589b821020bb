"""Accuracy on real data beside the peers, and what the correction does when it should do nothing or is misinformed.

Usage: python benchmarks/accuracy.py FOLDER [PART ...]

The parts are cases, options, peers, others, untuned, small, null, labels, coverage and bladder.

FOLDER holds the h5ad files that `protocol.CASES` names; docs/accuracy.md says where they come from. `peers` needs the
packages inmoose and condo.
"""

import contextlib
import io
import sys
import warnings
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
from protocol import CASES, OTHER_CASES, Case, condo, linear_model, load_case, measure, to_dense
from scipy.stats import false_discovery_control, mannwhitneyu
from sklearn.metrics import silhouette_score

import condo_sc as cs

SEEDS = range(2)
FIRST_CASES = dict(list(CASES.items())[:5])
UNTUNED_CASES = {
    "Drop-seq to five lines": Case("cellbench_5cl", "cell_type", "dropseq", "celseq2_5cl_p2", "size"),
    "Worm embryos": Case("worm_embryo", "cell_type", "Murray_b01", "Waterston_500_minutes_batch_2", "size"),
    "PBMC 3' v1 to v2": Case("pbmc_3chemistries", "cell_type", "3pv1", "3pv2", "nUMI"),
    "PBMC 5' to 3' v1": Case("pbmc_3chemistries", "cell_type", "5p", "3pv1", "nUMI"),
    "Proteins, ASAP-seq to CITE-seq": Case("asap_pbmc_protein", "cell_type", "c3", "c1"),
}
"""Pairs that guided nothing, though other pairs of the same studies did."""


def sides(adata):
    """Dense values, and masks of the source's cells and of the labelled ones."""
    return to_dense(adata.X), (adata.obs["batch"] == "source").to_numpy(), adata.obs["label"].notna().to_numpy()


def combat(adata, told_labels):
    """ComBat, learned from the labelled cells like the others.

    It has no step for new cells, but its map is a line for each gene and covariate level, which is read off its output.
    With the covariate it must be told the hidden labels.
    """
    from inmoose.pycombat import pycombat_norm

    values, source, labelled = sides(adata)
    level = adata.obs["truth"].to_numpy(str) if told_labels else np.zeros(adata.n_obs)
    seen = source & labelled
    usable = (values[seen].std(axis=0) > 0) & (values[~source & labelled].std(axis=0) > 0)
    covariates = pd.DataFrame({"level": level[labelled]}) if told_labels else None
    batch = adata.obs["batch"][labelled].tolist()
    output = pycombat_norm(values[labelled][:, usable].T, batch, covar_mod=covariates, ref_batch="target").T
    x, y = (pd.DataFrame(part, level[seen]) for part in (values[seen][:, usable], output[source[labelled]]))
    dx, dy = (part - part.groupby(level=0).transform("mean") for part in (x, y))
    slope = ((dx * dy).sum() / (dx**2).sum()).fillna(1).to_numpy()
    intercept = (y - x * slope).groupby(level=0).mean().loc[level[source]].to_numpy()
    values[np.ix_(source, usable)] = values[source][:, usable] * slope + intercept
    return values


def reference_package(adata):
    from condo import ConDoAdapterKLD

    values, source, labelled = sides(adata)
    labels = adata.obs[["label"]].to_numpy(str)
    s, t = source & labelled, ~source & labelled
    adapter = ConDoAdapterKLD(transform_type="location-scale")
    with contextlib.redirect_stdout(io.StringIO()):
        adapter.fit(values[s], values[t], labels[s], labels[t])
    values[source] = adapter.transform(values[source])
    return values


METHODS = {
    "Uncorrected": lambda adata: adata.X,
    "Linear model": linear_model,
    "condo_sc": condo,
}
OPTIONS = {
    "shift": partial(condo, transform_type="shift"),
    "keep_zeros=False": partial(condo, keep_zeros=False),
    "shrink=False": partial(condo, shrink=False),
}
PEERS = {
    "condo 1.1.0": reference_package,
    "ComBat, blind": partial(combat, told_labels=False),
    "ComBat, told the hidden labels": partial(combat, told_labels=True),
}
DEFAULT_AND_LINEAR = {name: METHODS[name] for name in ("Linear model", "condo_sc")}


def show(table):
    print(table.round(3).to_string(), table.groupby("method", sort=False).mean().round(3), sep="\n\n")


def cases(folder):
    show(measure(folder, METHODS, seeds=SEEDS))


def options(folder):
    show(measure(folder, OPTIONS, seeds=SEEDS, neighbours=False))


def peers(folder):
    show(measure(folder, PEERS | DEFAULT_AND_LINEAR, FIRST_CASES, range(4), neighbours=False))


def others(folder):
    show(measure(folder, DEFAULT_AND_LINEAR, OTHER_CASES, SEEDS, neighbours=False))


def untuned(folder):
    show(measure(folder, DEFAULT_AND_LINEAR, UNTUNED_CASES, SEEDS, neighbours=False))


def small(folder):
    show(measure(folder, DEFAULT_AND_LINEAR, dict(list(CASES.items())[-4:]), range(6), small=True, neighbours=False))


def mislabelled(adata, share):
    rng, right = np.random.default_rng(0), adata.obs["label"].cat
    wrong = (right.codes >= 0) & (rng.random(adata.n_obs) < share)
    other = (right.codes + rng.integers(1, len(right.categories), adata.n_obs)) % len(right.categories)
    adata.obs["noisy"] = pd.Categorical.from_codes(np.where(wrong, other, right.codes), right.categories)
    return condo(adata, "noisy")


def labels(folder):
    methods = {f"{share:.0%} wrong": partial(mislabelled, share=share) for share in (0, 0.1, 0.3)}
    show(measure(folder, methods | {"None used": partial(condo, confounders=[])}, FIRST_CASES, SEEDS, neighbours=False))


def null(folder):
    """Split the target batch of each case in two: at random, and then with every other type five times as common."""
    rows = []
    for name, case in FIRST_CASES.items():
        adata = load_case(folder, case)
        adata = adata[adata.obs["batch"] == "target"].copy()
        values, odd = to_dense(adata.X), pd.factorize(adata.obs["truth"])[0] % 2
        for seed in SEEDS:
            row, draw = {"case": name}, np.random.default_rng(seed).random(adata.n_obs)
            for split, chance in (("even", 1 / 2), ("skewed", np.where(odd, 5 / 6, 1 / 6))):
                source = draw < chance
                adata.obs["batch"] = np.where(source, "source", "target")
                for label, keys in ((split, "truth"), (f"{split}, blind", [])):
                    result = to_dense(cs.pp.correct(adata, "batch", keys, "source", "target", out=True))
                    row[label] = np.sqrt(np.mean((result - values)[source] ** 2) / values.var(axis=0).mean())
                    if label == "even":
                        p = np.nan_to_num(mannwhitneyu(result[source], result[~source]).pvalue, nan=1)
                        row["% called"] = 100 * np.mean(false_discovery_control(p) < 0.05)
            rows.append(row)
    print(pd.DataFrame(rows).groupby("case", sort=False).mean().round(3).to_string())


def coverage(_):
    designs = {
        "dense, 40 samples": {"n_cells": 40, "n_types": 2, "sparse": False},
        "dense, 1,000": {"n_cells": 1000, "sparse": False},
        "dense, 1,000, with age": {"n_cells": 1000, "sparse": False, "age": True},
        "dense, 1,000, five batches": {"n_cells": 1000, "sparse": False, "n_batches": 5},
        "sparse, 4,000": {"n_cells": 4000},
    }
    rows = []
    for name, design in designs.items():
        for seed in SEEDS:
            adata, row = cs.datasets.simulate(n_genes=1000, rng=seed, **design), {"design": name}
            for shrink in (True, False):
                keys = adata.obs.columns.drop("batch")
                table = cs.get.parameters(cs.pp.fit(adata, "batch", keys, target="v1", shrink=shrink))
                for part in ("scale", "shift"):
                    error = table[part] - adata.varm[f"true_{part}"].to_numpy()[:, 1:].ravel("F")
                    covered = error.abs() < 1.96 * table[f"{part}_se"]
                    row[f"{part}, shrink={shrink}"] = covered[table["status"] == "corrected"].mean()
            rows.append(row)
    print(pd.DataFrame(rows).groupby("design", sort=False).mean().round(3).to_string())


def bladder(_):
    adata = cs.datasets.bladderbatch()
    adata = adata[adata.obs["batch"].isin(["2", "5"])]
    adata = ad.AnnData(adata.X.copy(), adata.obs.assign(tumour=adata.obs["cancer"] == "Cancer"))
    for label, values in (("before", adata.X), ("after", cs.pp.correct(adata, "batch", "tumour", 2, 5, out=True))):
        print(label, {key: round(silhouette_score(values, adata.obs[key]), 4) for key in ("batch", "tumour")})


PARTS = {
    part.__name__: part for part in (cases, options, peers, others, untuned, small, null, labels, coverage, bladder)
}

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or PARTS:
        PARTS[part](sys.argv[1])
