"""Score embeddings of real studies: ours, Harmony's, Scanorama's and ComBat's.

    python benchmarks/integration.py FOLDER {studies,small,scib} [METHOD ...]

studies  eleven studies, with three seeds: as they are, with their compositions skewed, and one batch dealt into three
small    pancreas studies of 40 to 200 cells a batch, with protocols of very different depth
scib     up to 1,500 cells and 2,000 genes of each of the eleven, by the metrics of scib-metrics

The peers need `pip install harmonypy scanorama`, and the last needs `scib-metrics`.
"""

import argparse
import logging
import warnings
from itertools import product
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import condo_sc as cs

WIDTH, NEIGHBOURS, MOST_CELLS = 30, 10, 4000
# The columns of batches, of types and, where the file holds only some genes, of library sizes.
STUDIES = {
    "kang_full": ("batch", "cell_type", None),
    "pancreas_donors": ("donor", "cell_type", None),
    "cellbench_5cl": ("batch", "cell_type", "size"),
    "cellbench_rnamix": ("batch", "mixture", None),
    "pbmc_3chemistries": ("batch", "cell_type", "nUMI"),
    "onek1k": ("batch", "cell_type", None),
    "worm_embryo": ("batch", "cell_type", "size"),
    "olfactory_hbc": ("batch", "cell_type", "size"),
    "cellmix_plates": ("batch", "cell_type", "size"),
    "cortex_interneurons": ("batch", "cell_type", None),
    "baron_species": ("batch", "cell_type", "size"),
}
# The model was not tuned on these, but they were seen when the prior odds of joins were chosen.
HELD_OUT = ("cellbench_5cl", "pbmc_3chemistries", "worm_embryo", "cortex_interneurons")
# A run is harmed if a score falls this far below that of the uncorrected cells.
HARM = {"purity": 0.03, "transfer": 0.03, "private": 0.1}


def study(counts, sizes, batch, truth):
    values = sp.csr_matrix(sp.diags(1e4 / np.maximum(sizes, 1)) @ sp.csr_matrix(counts)).log1p().astype(np.float32)
    obs = pd.DataFrame({"batch": np.asarray(batch, str), "truth": np.asarray(truth, str)})
    return ad.AnnData(values, obs=obs.rename(index=str))


def read(folder, name):
    """The singlets of types that have 30 cells."""
    (batch, label, size), raw = STUDIES[name], ad.read_h5ad(folder / f"{name}.h5ad")
    sizes = raw.obs[size].to_numpy(float) if size else np.asarray(raw.X.sum(axis=1)).ravel()
    counts = raw.X[:, raw.var["highly_variable"].to_numpy()] if "highly_variable" in raw.var else raw.X
    adata = study(counts, sizes, raw.obs[batch], raw.obs[label])
    common = adata.obs["truth"].map(adata.obs["truth"].value_counts()).to_numpy() >= 30
    return adata[common & np.asarray(raw.obs.get("demuxlet_cls", "SNG") == "SNG")].copy()


def skew(adata, seed):
    """Thin every other type of each batch sixfold, and leave two types in one batch each."""
    rng, table = np.random.default_rng(seed), pd.crosstab(adata.obs["truth"], adata.obs["batch"])
    table = table.iloc[rng.permutation(len(table))]
    kept = pd.DataFrame(np.where(np.indices(table.shape).sum(axis=0) % 2, 1, 1 / 6), table.index, table.columns)
    for kind in table.index[: min(2, len(table) - 3)]:
        home = table.loc[kind].idxmax()
        kept.loc[kind], table[home] = 1.0 * (kept.columns == home), 0
    chance = kept.stack().loc[list(zip(adata.obs["truth"], adata.obs["batch"], strict=True))].to_numpy()
    return adata[rng.random(adata.n_obs) < chance].copy()


def deal(adata, seed):
    """Three batches with no batch effect, from the largest one. Each type has a home, and the first never leaves it."""
    rng, own = np.random.default_rng(seed), adata[adata.obs["batch"] == adata.obs["batch"].mode()[0]].copy()
    kind, names = pd.factorize(own.obs["truth"])
    home = rng.permutation(len(names))[kind]
    step = np.where((home > 0) & (rng.random(own.n_obs) < 0.3), rng.integers(1, 3, own.n_obs), 0)
    own.obs["batch"] = ((home + step) % 3).astype(str)
    return own


def small_study(raw, seed):
    """Two inDrop donors and two Smart-seq2 donors, each with its own depth, capture of each gene and ambient RNA."""
    rng, parts = np.random.default_rng(seed), []
    for _, donors in raw.obs.groupby("batch", observed=True)["donor"]:
        for donor in rng.choice(np.unique(donors.to_numpy(str)), 2, replace=False):
            own = raw[raw.obs["donor"] == donor]
            types = own.obs["cell_type"].astype(str)
            chance = types.map(types.value_counts()).to_numpy(float) ** -0.5
            own = own[rng.choice(own.n_obs, min(rng.integers(40, 201), own.n_obs), False, chance / chance.sum())]
            shares = own.X.toarray() / np.asarray(own.X.sum(axis=1))
            shares = (shares + rng.uniform(0, 0.08) * shares.mean(axis=0)) * rng.lognormal(0, 0.7, raw.n_vars)
            depth = np.asarray(own.X.sum(axis=1)) * rng.choice([0.1, 0.3, 1])
            counts = rng.poisson(depth * shares / shares.sum(axis=1, keepdims=True))
            parts.append(study(counts, counts.sum(axis=1), own.obs["donor"], own.obs["cell_type"]))
    return ad.concat(parts, index_unique="-")


def uncorrected(adata):
    return PCA(WIDTH, svd_solver="randomized", random_state=0).fit_transform(adata.X.toarray())


def harmony(adata):
    import harmonypy

    logging.getLogger("harmonypy").setLevel(logging.ERROR)
    points = harmonypy.run_harmony(uncorrected(adata).astype(float), adata.obs, "batch", verbose=False).Z_corr
    return np.asarray(points if len(points) == adata.n_obs else points.T)


def scanorama(adata):
    import scanorama

    rows, points = list(adata.obs.groupby("batch").indices.values()), np.empty((adata.n_obs, WIDTH))
    parts = scanorama.integrate([adata.X[own] for own in rows], [adata.var_names] * len(rows), dimred=WIDTH, verbose=0)
    points[np.concatenate(rows)] = np.concatenate(parts[0])
    return points


def combat(adata):
    import scanpy as sc

    dense = ad.AnnData(adata.X.toarray(), obs=adata.obs[["batch"]].astype("category"))
    return PCA(WIDTH, random_state=0).fit_transform(np.nan_to_num(sc.pp.combat(dense, "batch", inplace=False)))


def condo(adata, labelled=None):
    """`labelled` marks the cells whose labels it sees."""
    blind = ad.AnnData(adata.X, obs=adata.obs[["batch"]].copy())
    if labelled is not None:
        blind.obs["label"] = adata.obs["truth"].where(labelled)
    cs.pp.integrate(blind, "batch", None if labelled is None else "label", n_comps=WIDTH)
    return blind.obsm["X_condo"]


METHODS = {
    "uncorrected": uncorrected,
    "combat": combat,
    "scanorama": scanorama,
    "harmony": harmony,
    "condo": condo,
    "condo-one-batch-labelled": lambda adata: condo(adata, adata.obs["batch"] == adata.obs["batch"].mode()[0]),
    "condo-all-labelled": lambda adata: condo(adata, np.ones(adata.n_obs, bool)),
}


def neighbourhoods(adata, points):
    """Mixing, purity, transfer and the purity of private types, as means over types of more than 20 cells."""

    def same(values, cells):
        near = NearestNeighbors(n_neighbors=NEIGHBOURS, algorithm="brute").fit(points[cells]).kneighbors()[1]
        return (values[cells][near] == values[cells, None]).mean(axis=1)

    batch, truth = (pd.factorize(adata.obs[key])[0] for key in ("batch", "truth"))
    pure, rows = same(truth, np.arange(len(truth))), []
    agree = np.full(len(truth), np.nan)
    for one in range(batch.max() + 1):
        others = np.flatnonzero(batch != one)
        asked = (batch == one) & (np.bincount(truth[others], minlength=truth.max() + 1)[truth] >= NEIGHBOURS)
        if asked.any():
            search = NearestNeighbors(n_neighbors=NEIGHBOURS, algorithm="brute").fit(points[others])
            agree[asked] = (truth[others][search.kneighbors(points[asked])[1]] == truth[asked, None]).mean(axis=1)
    for cells in (np.flatnonzero(truth == kind) for kind in np.flatnonzero(np.bincount(truth) > 2 * NEIGHBOURS)):
        chance, purity = 1 - np.square(np.bincount(batch[cells]) / len(cells)).sum(), pure[cells].mean()
        mixing = min((1 - same(batch, cells).mean()) / chance, 1) if chance else np.nan
        rows.append({"mixing": mixing, "purity": purity, "private": np.nan if chance else purity})
        rows[-1]["transfer"] = pd.Series(agree[cells]).mean()
    return pd.DataFrame(rows).mean().to_dict()


def scib(adata, points):
    import scib_metrics as metrics
    from scib_metrics.nearest_neighbors import NeighborsResults

    points, (batch, truth) = points.astype(np.float32), (adata.obs[key].to_numpy(str) for key in ("batch", "truth"))
    distances, near = NearestNeighbors(n_neighbors=90, algorithm="brute").fit(points).kneighbors(points)
    wide, narrow = NeighborsResults(near, distances), NeighborsResults(near[:, :15], distances[:, :15])
    clusters = metrics.nmi_ari_cluster_labels_kmeans(points, truth)
    bio = clusters | {"silhouette": metrics.silhouette_label(points, truth), "clisi": metrics.clisi_knn(wide, truth)}
    mixed = {"ilisi": metrics.ilisi_knn(wide, batch), "connectivity": metrics.graph_connectivity(narrow, truth)}
    return bio | mixed | {"bio": np.mean(list(bio.values())), "batch": np.mean(list(mixed.values()))}


def cases(folder, kind, first_seed=0):
    if kind == "small":
        raw = ad.read_h5ad(folder / "pancreas_donors.h5ad")
        for seed in range(100 + first_seed, 108 + first_seed):
            yield "as it is", seed, (adata := small_study(raw, seed))
            yield "skewed", seed, skew(adata, seed)
        return
    for name in STUDIES:
        adata = read(folder, name)
        makers = {"as it is": lambda adata, _: adata, "skewed": skew} | ({} if kind == "scib" else {"dealt": deal})
        for (design, make), seed in product(makers.items(), first_seed + np.arange(1 if kind == "scib" else 3)):
            one = make(adata, seed)
            one = one[np.sort(np.random.default_rng(seed).permutation(one.n_obs)[:MOST_CELLS])].copy()
            if design == "dealt" and one.n_obs < 250:
                continue
            if kind == "scib":
                one = one[one.obs["batch"].isin(one.obs["batch"].value_counts().index[:8])]
                one = one[np.sort(np.random.default_rng(0).permutation(one.n_obs)[:1500])]
                one = one[:, np.sort(np.argsort(-one.X.toarray().var(axis=0))[:2000])].copy()
            yield design, name, one


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("kind", choices=["studies", "small", "scib"])
    parser.add_argument("methods", nargs="*", help=", ".join(METHODS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    score = scib if args.kind == "scib" else neighbourhoods
    rows = []
    for design, name, adata in cases(args.folder, args.kind):
        before = score(adata, uncorrected(adata))
        for method in args.methods or METHODS:
            found = before if method == "uncorrected" else score(adata, METHODS[method](adata))
            harmed = any(before[key] - found[key] > most for key, most in HARM.items() if key in found)
            case = {"held out": name in HELD_OUT, "design": design, "study": name, "method": method}
            rows.append(case | found | {"harmed": harmed})
    table = pd.DataFrame(rows).groupby(list(case), sort=False).mean().astype(float)
    print(table.round(3).to_string(), end="\n\n")
    print(table.groupby(["held out", "design", "method"]).mean().round(3).to_string())
