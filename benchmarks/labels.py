"""What the check of labels finds in real studies whose labels were spoiled, and what it costs.

Usage: python benchmarks/labels.py FOLDER     the share of spoiled labellings that draw the warning
       python benchmarks/labels.py            its time beside the fit's, at 100 batches by 20,000 genes
"""

import sys
import time
import warnings

import anndata as ad
import numpy as np
import pandas as pd
from reference import STUDIES, load

import condo_sc as cs
from condo_sc._checks.labels import check_labels
from condo_sc._design.labels import Labels
from condo_sc._fit.engine import resolve
from condo_sc._fit.options import Options
from condo_sc._fit.request import Request
from condo_sc._fit.study import Study
from condo_sc._matrix import wrap
from condo_sc._summary.summary import summarise

REPEATS = 10


def study_of(values, batch, labels, target):
    request = Request(Labels.from_column(batch), pd.DataFrame({"label": labels}), target=target)
    matrix, options = wrap(values, None), Options()
    design = request.lay_out(options, matrix.shape[1])
    summaries = summarise(matrix, design)
    resolved = resolve(options, design, summaries, matrix.shape[1])
    return Study(design, summaries, resolved, options, matrix, np.arange(matrix.shape[1]))


def warns(study):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_labels(study.design, study.summaries)
    return bool(caught)


def spoiled(truth, changed, rng):
    """Labellings in which the cells of the `changed` batch go wrong, for two of its types of 10 cells or more."""
    counts = pd.crosstab(truth, changed)
    first, second = rng.permutation(counts.index[counts.min(axis=1) >= 10])[:2]
    smaller, larger = counts.loc[[first, second], True].sort_values().index
    faults = {
        "swapped": {first: second, second: first},
        "own numbers": dict(zip(counts.index, np.roll(counts.index, rng.integers(1, len(counts))), strict=True)),
        "renamed": {first: "other"},
        "merged, new name": {first: "other", second: "other"},
        "merged into the smaller": {larger: smaller},
    }
    labellings = {name: truth.where(~changed, truth.replace(fault)) for name, fault in faults.items()}
    thinned = truth.isin(counts.index[rng.random(len(counts)) < 0.5]) == changed
    return {"right": truth, "right, skewed": truth.where(~thinned | (rng.random(len(truth)) < 1 / 6)), **labellings}


def detection(folder):
    rows, rng = [], np.random.default_rng(0)
    for name, (*columns, _) in STUDIES.items():
        atlas, rest = load(folder, name, *columns)
        for other in np.resize(rest.obs["batch"].value_counts().index[:REPEATS], REPEATS):
            pair = ad.concat([atlas[:2000], rest[rest.obs["batch"] == other][:2000]])
            batch, truth = pair.obs["batch"].astype(str), pair.obs["truth"].astype(str)
            found = spoiled(truth, batch == other, rng).items()
            row = {fault: warns(study_of(pair.X, batch, labels, batch.iloc[0])) for fault, labels in found}
            rows.append({"study": name, **row})
    table = pd.DataFrame(rows).groupby("study").mean()
    table.loc["mean"] = table.mean()
    print(table.round(2).to_string())


def cost():
    adata = cs.datasets.simulate(30_000, 20_000, n_batches=100, n_types=10, density=0.05, truth=False)
    small = adata[:, :100].copy()
    cs.pp.fit(small, "batch", "cell_type", target="v1")
    start = time.process_time()
    study = study_of(adata.X, adata.obs["batch"], adata.obs["cell_type"], "v1")
    study.options.method.fit(study)
    middle = time.process_time()
    check_labels(study.design, study.summaries)
    check, fit = time.process_time() - middle, middle - start
    print(f"CPU time: fit {fit:.1f} s, check of labels {check:.2f} s ({check / fit:.1%})")


if __name__ == "__main__":
    detection(sys.argv[1]) if sys.argv[1:] else cost()
