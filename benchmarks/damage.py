"""Count the runs of integration.py that the check of damage flags, among those that were harmed and the others.

    python benchmarks/damage.py FOLDER [METHOD ...] [--first-seed N]

The check sees no label. A run is flagged if any cluster is fused. Harmony needs `pip install harmonypy`.
"""

import argparse
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from integration import HARM, HELD_OUT, METHODS, NEIGHBOURS, cases, neighbourhoods, study, uncorrected
from sklearn.neighbors import NearestNeighbors

import condo_sc as cs

# A time course is harmed if neighbours lie further apart in time, by this share, than they do uncorrected.
LATER = 0.25


def time_course(seed, n_cells=300, n_genes=400):
    """Two to four batches, each a window of one trajectory, with gaps between them and a small batch effect."""
    rng, n_batches = np.random.default_rng(seed), 2 + seed % 3
    batch = np.repeat(np.arange(n_batches), n_cells)
    time = (batch + rng.uniform(0, 0.85, len(batch))) / (n_batches - 0.15)
    heights = rng.normal(0, 1.5, n_genes) * (rng.random(n_genes) < 0.5)
    logs = rng.normal(0, 1, n_genes) + heights / (1 + np.exp(10 * (rng.random(n_genes) - time[:, None])))
    rates = np.exp(logs + rng.normal(0, 0.05, (n_batches, n_genes))[batch])
    counts = rng.poisson(2000 * rates / rates.sum(axis=1, keepdims=True))
    adata = study(counts, counts.sum(axis=1), batch, batch)
    adata.obs["time"] = time
    return adata


def all_cases(folder, first_seed):
    for design, name, adata in cases(folder, "studies", first_seed):
        yield "held out" if name in HELD_OUT else "tuned", design, name, adata
    for design, _, adata in cases(folder, "small", first_seed):
        yield "small", design, "small", adata
    for seed in range(first_seed, first_seed + 12):
        yield "time courses", "as it is", "time course", time_course(seed)


def fall(adata, plain, points):
    """The largest fall of a score from that of the uncorrected cells, over the fall that counts as harm."""
    if "time" in adata.obs:
        time, search = adata.obs["time"].to_numpy(), NearestNeighbors(n_neighbors=NEIGHBOURS)
        before, after = (np.abs(time[search.fit(one).kneighbors()[1]].T - time).mean() for one in (plain, points))
        return (after / before - 1) / LATER
    before, after = neighbourhoods(adata, plain), neighbourhoods(adata, points)
    return np.nanmax([(before[key] - after[key]) / most for key, most in HARM.items()])


def runs(folder, methods, first_seed):
    for group, design, name, adata in all_cases(folder, first_seed):
        plain = uncorrected(adata)
        for method in methods:
            points = plain if method == "uncorrected" else METHODS[method](adata)
            blind = ad.AnnData(adata.X, obs=adata.obs[["batch"]], obsm={"X_tested": points})
            found = cs.metrics.damage(blind, "batch", after="obsm.X_tested")
            types = adata.obs["truth"].groupby(found.cells["cluster"]).agg(lambda labels: labels.mode()[0])
            two_types = sum(types[one] != types[other] for one, other in found.fused["fused_with"].items())
            case = {"studies": group, "method": method, "design": design, "study": name}
            yield case | {"fall": fall(adata, plain, points), "fused": len(found.fused), "of two types": two_types}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("methods", nargs="*", default=["uncorrected", "harmony", "condo"], help=", ".join(METHODS))
    parser.add_argument("--first-seed", type=int, default=30, help="the check was tuned on lower seeds")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    table = pd.DataFrame(runs(args.folder, args.methods, args.first_seed))
    outcomes = ["not harmed", "nearly harmed", "harmed", "badly harmed"]
    table["outcome"] = pd.cut(table["fall"], [-np.inf, 0.5, 1, 2, np.inf], labels=outcomes)
    table["flagged"] = table["fused"] > 0
    print(table[table["flagged"] != (table["fall"] > 1)].round(1).to_string(index=False), end="\n\n")
    groups = table.groupby(["studies", "method", "outcome"], observed=True)
    print(
        groups["flagged"].agg(lambda one: f"{one.sum()} of {len(one)}").unstack(fill_value="").to_string(), end="\n\n"
    )
    print(table.groupby("studies")[["fused", "of two types"]].sum().to_string())
