"""Count the runs of integration.py that the check of damage flags, among those that were harmed and the others.

    python benchmarks/damage.py FOLDER [METHOD ...]

The check sees no label. A run is flagged if any cluster is fused. Harmony needs `pip install harmonypy`.
"""

import argparse
import warnings
from pathlib import Path

import anndata as ad
import pandas as pd
from integration import HARM, HELD_OUT, METHODS, cases, neighbourhoods, uncorrected

import condo_sc as cs


def runs(folder, methods):
    for design, name, adata in cases(folder, "studies"):
        plain = uncorrected(adata)
        before = neighbourhoods(adata, plain)
        for method in methods:
            points = plain if method == "uncorrected" else METHODS[method](adata)
            after = neighbourhoods(adata, points)
            blind = ad.AnnData(adata.X, obs=adata.obs[["batch"]], obsm={"X_tested": points})
            fused = cs.metrics.damage(blind, "batch", after="obsm.X_tested").fused
            falls = pd.Series({key: (before[key] - after[key]) / most for key, most in HARM.items()})
            outcome = "badly harmed" if falls.max() > 2 else "harmed" if falls.max() > 1 else "not harmed"
            case = {"held out": name in HELD_OUT, "method": method, "design": design, "study": name}
            yield case | {"outcome": outcome, "flagged": len(fused) > 0}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("methods", nargs="*", default=["uncorrected", "harmony", "condo"], help=", ".join(METHODS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    table = pd.DataFrame(runs(args.folder, args.methods))
    wrong = table[table["flagged"] == (table["outcome"] == "not harmed")]
    print(wrong.groupby(["method", "flagged", "study", "design", "outcome"]).size().to_string(), end="\n\n")
    counts = table.groupby(["held out", "method", "outcome"])["flagged"].agg(lambda one: f"{one.sum()} of {len(one)}")
    print(counts.unstack(fill_value="").to_string())
