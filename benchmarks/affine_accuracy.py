"""Affine maps on the leading principal components of each real case, scored on the cells that had no label.

Usage: python benchmarks/affine_accuracy.py FOLDER. Harmony needs harmonypy; it sees all cells and no labels.
"""

import argparse
from itertools import product

import harmonypy
import pandas as pd
from protocol import CASES, N_COMPONENTS, hold_out, load_case, neighbour_scores, to_dense
from sklearn.decomposition import PCA

import condo_sc as cs

VARIANTS = {
    "Location-scale": {},
    "Affine": {"transform_type": "affine"},
    "Affine, linear": {"transform_type": "affine", "model": "linear"},
    "Affine, graphical lasso": {"transform_type": "affine", "covariance": "graphical-lasso"},
    "Affine, forward KL": {"transform_type": "affine", "divergence": "forward-kl"},
    "Affine, MMD": {"transform_type": "affine", "divergence": "mmd"},
}


def embeddings(adata):
    points = adata.obsm["X_pca"] = PCA(N_COMPONENTS, random_state=0).fit_transform(to_dense(adata.X))
    yield "Uncorrected", points
    yield "Harmony", harmonypy.run_harmony(points, adata.obs, "batch", verbose=False).Z_corr
    for name, options in VARIANTS.items():
        yield name, cs.pp.correct(adata, "batch", "label", "source", "target", obsm="X_pca", out=True, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the folder of real data sets")
    parser.add_argument("--seeds", type=int, default=3)
    args, rows = parser.parse_args(), []
    cases = {name: load_case(args.folder, case) for name, case in CASES.items()}
    for case, seed in product(cases, range(args.seeds)):
        adata = hold_out(cases[case], seed)
        hidden = adata.obs["label"].isna().to_numpy()
        for method, points in embeddings(adata):
            rows.append({"case": case, "method": method, **neighbour_scores(points[hidden], adata.obs[hidden])})
    for score in ("mixing", "purity"):
        table = pd.DataFrame(rows).pivot_table(score, "method", "case", sort=False)
        print(score, table.assign(mean=table.mean(axis=1)).round(3).to_string(), sep="\n", end="\n\n")
