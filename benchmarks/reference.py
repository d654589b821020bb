"""Label real batches from a reference, with every type in it and with each left out in turn.

Usage: python benchmarks/reference.py FOLDER [STUDY ...]

FOLDER holds the studies as h5ad files of counts. The largest batch is the reference and the others are the query.
A study whose name ends in "+panel" is cut to few genes with few counts, as an in-situ assay gives them.
Shares are means over types, and a cell with no label counts as wrong. The last table sets the confidence of
the labels that were given beside the share that is right, also for small queries of bulk samples.
"""

import sys
import warnings
from itertools import permutations
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

import condo_sc as cs

# file: the columns of batches, types and library sizes, and the types that have no close relative in the study
STUDIES = {
    "kang_full": ("batch", "cell_type", None, ["B"]),
    "pancreas_donors": ("donor", "cell_type", None, ["alpha", "beta", "delta", "ductal", "endothelial", "gamma"]),
    "cellbench_5cl": ("batch", "cell_type", "size", ["A549", "H1975", "H2228", "H838", "HCC827"]),
    "cellbench_rnamix": ("batch", "mixture", None, []),
    "pbmc_3chemistries": ("batch", "cell_type", "nUMI", ["B", "NK"]),
    "onek1k": ("batch", "cell_type", None, ["bmem", "cd4nc"]),
    "worm_embryo": ("batch", "cell_type", "size", []),
    "cortex_interneurons": ("batch", "cell_type", None, []),
    "asap_pbmc_protein": ("batch", "cell_type", None, ["Bcell", "Myeloid"]),
    "mesc_2batches": ("batch", "cell_type", None, ["lif"]),
    "pancreas_donors+panel": ("donor", "cell_type", None, ["alpha", "beta", "ductal", "endothelial"]),
    "kang_ifnb": ("batch", "cell_type", None, ["B cells"]),
    "tal1_chimera": ("batch", "cell_type", None, ["Endothelium"]),
    "baron_species+panel": ("batch", "cell_type", None, ["alpha", "beta", "ductal", "endothelial"]),
}
PANEL_GENES, PANEL_COUNTS, SMALL_QUERY = 250, 100, 50


def panel(adata, label):
    """The genes that stand out most in each type, with their counts thinned."""
    counts = np.rint(adata.X.toarray()).astype(int)
    logs = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    means = pd.DataFrame(logs).groupby(adata.obs[label].to_numpy(str)).mean().to_numpy()
    ranked = np.argsort((means.mean(axis=0) - means) / (logs.std(axis=0) + 0.3), axis=1)
    counts = counts[:, pd.unique(ranked.T.ravel())[:PANEL_GENES]]
    depth = pd.Series(counts.sum(axis=1)).groupby(adata.obs["batch"].to_numpy(str)).transform("median").to_numpy()
    counts = np.random.default_rng(0).binomial(counts, np.minimum(PANEL_COUNTS / depth, 1)[:, None])
    return ad.AnnData(sp.csr_matrix(counts), adata.obs)[counts.sum(axis=1) >= 5].copy()


def load(folder, study, batch, label, library):
    """Log-normalised singlets of the types that have 30 cells, on the highly variable genes if some are marked."""
    adata, total = ad.read_h5ad(Path(folder) / f"{study.removesuffix('+panel')}.h5ad"), 1e4
    if study.endswith("+panel"):
        adata, total = panel(adata, label), PANEL_COUNTS
    sizes = adata.obs[library].to_numpy(float) if library else np.asarray(adata.X.sum(axis=1)).ravel()
    counts = adata.X[:, adata.var["highly_variable"].to_numpy()] if "highly_variable" in adata.var else adata.X
    obs = pd.DataFrame({"batch": adata.obs[batch].astype(str), "truth": adata.obs[label].astype(str)})
    common = obs.groupby("truth")["truth"].transform("size") >= 30
    keep = (common & (adata.obs.get("demuxlet_cls", "SNG") == "SNG")).to_numpy()
    values = sp.csr_matrix(sp.diags(total / sizes) @ counts, dtype=np.float32).log1p()
    whole = ad.AnnData(values[keep], obs=obs[keep])
    largest = (whole.obs["batch"] == whole.obs["batch"].mode()[0]).to_numpy()
    held = whole.obs["truth"][largest].value_counts()
    return whole[largest].copy(), whole[~largest & whole.obs["truth"].isin(held.index[held >= 10])].copy()


def bulk_studies(folder):
    """Logged samples, with their batches and labels."""
    mice, pathways, sponges, livers = (
        ad.read_h5ad(Path(folder) / f"{name}.h5ad")
        for name in ("bulk_bottomly", "batchqc_signature", "microbiome_sponge", "proteomics_bxd")
    )
    counts = mice.X.toarray()
    mice.X = np.log2(1 + 1e6 * counts / counts.sum(axis=1, keepdims=True))
    livers.X = np.log2(1 + livers.X)
    livers = livers[livers.obs["Diet"].isin(["CD", "HF"])]
    studies = cs.datasets.bladderbatch(), mice, pathways, sponges, livers
    for adata, label in zip(studies, ("cancer", "cell_type", "condition", "tissue", "Diet"), strict=True):
        yield ad.AnnData(adata.X.copy(), adata.obs[["batch", label]].astype(str).rename(columns={label: "truth"}))


def mapped(atlas, query, label_key=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        reference = atlas if isinstance(atlas, cs.Reference) else cs.Reference.from_anndata(atlas, "truth")
        return cs.pp.map_query(query, reference, "batch", label_key, copy=True)


def calls(result):
    """For each cell, whether it has a label and the right one, and its confidence."""
    label, truth = result.obs["condo_label"], result.obs["truth"].to_numpy(str)
    right = label.astype(str).to_numpy() == truth
    return pd.DataFrame({"labelled": label.notna(), "right": right, "confidence": result.obs["condo_confidence"]})


def by_type(values, query):
    return pd.Series(np.asarray(values, float)).groupby(query.obs["truth"].to_numpy()).mean().mean()


def mixing(first, second, first_types, second_types):
    """Of a query cell's 10 neighbours of its own type, those in the reference, over what chance gives."""
    shares = []
    for name in np.unique(second_types):
        own, other = second[second_types == name], first[first_types == name]
        if min(len(own), len(other)) >= 10:
            near = NearestNeighbors(n_neighbors=10).fit(np.r_[own, other]).kneighbors(return_distance=False)
            shares.append(min((near[: len(own)] >= len(own)).mean() * (len(own) + len(other)) / len(other), 1))
    return np.mean(shares)


def sorted_cells(atlas, query):
    """The calls when each type of the query's largest batch is mapped alone, if it has 30 cells."""
    batch, reference = (
        query[query.obs["batch"] == query.obs["batch"].mode()[0]],
        cs.Reference.from_anndata(atlas, "truth"),
    )
    sizes = batch.obs["truth"].value_counts()
    return [calls(mapped(reference, batch[batch.obs["truth"] == name])) for name in sizes.index[sizes >= 30]]


def few_cells(atlas, query, n_queries=5):
    """The calls for small draws from the query's batches."""
    rng, reference, found = np.random.default_rng(0), cs.Reference.from_anndata(atlas, "truth"), []
    for name in rng.choice(query.obs["batch"], n_queries):
        batch = query[query.obs["batch"] == name]
        found.append(calls(mapped(reference, batch[rng.permutation(batch.n_obs)[:SMALL_QUERY]])))
    return pd.concat(found)


def few_samples(adata, n_queries=60):
    """The calls for queries of 2 to 8 samples of one batch on a reference of another. Half hold a single label."""
    rng, pairs, found = np.random.default_rng(0), [], []
    for old, new in permutations([adata[adata.obs["batch"] == name] for name in adata.obs["batch"].unique()], 2):
        sizes = old.obs["truth"].value_counts()
        old, new = (part[part.obs["truth"].isin(sizes.index[sizes >= 3])] for part in (old, new))
        if old.obs["truth"].nunique() > 1 and new.n_obs > 1:
            pairs.append((cs.Reference.from_anndata(old, "truth"), new))
    for draw in range(n_queries):
        reference, new = pairs[rng.integers(len(pairs))]
        if draw % 2:
            new = new[new.obs["truth"] == rng.choice(new.obs["truth"])]
        found.append(calls(mapped(reference, new[rng.permutation(new.n_obs)[: rng.integers(2, 9)]])))
    return pd.concat(found)


def calibration(studies):
    """The share of all cells, their mean confidence and the share that is right, in bins. Studies weigh alike."""
    table = pd.concat([one.assign(share=1 / len(one) / len(studies)) for one in studies], ignore_index=True)
    bins = pd.cut(table["confidence"], [0, 0.7, 0.9, 0.99, 1]).cat.add_categories("no label")
    weighted = table[["confidence", "right"]].mul(table["share"], axis=0).assign(share=table["share"])
    sums = weighted.groupby(bins.where(table["labelled"], "no label"), observed=True).sum()
    return sums.assign(confidence=sums["confidence"] / sums["share"], right=sums["right"] / sums["share"])


def score(atlas, query, result, alone, small):
    truth = query.obs["truth"].to_numpy(str)
    label, types = result.obs["condo_label"], atlas.obs["truth"].to_numpy(str)
    pca = PCA(30, random_state=0).fit(atlas.X.toarray())
    before = pca.transform(atlas.X.toarray()), pca.transform(query.X.toarray())
    logistic = LogisticRegression(max_iter=1000, class_weight="balanced").fit(before[0], types)
    after = mapped(atlas, atlas, "truth").obsm["X_condo"], result.obsm["X_condo"]
    right, sure = label.astype(str).to_numpy() == truth, result.obs["condo_confidence"].to_numpy() > 0.9
    return {
        "right": by_type(right, query),
        "unlabelled": by_type(label.isna(), query),
        "sorted": np.mean([one["right"].mean() for one in alone]),
        "small": small["right"].mean(),
        "logistic": by_type(logistic.predict(before[1]) == truth, query),
        "sure": sure.mean(),
        "right if sure": right[sure].mean(),
        "mixing before": mixing(*before, types, truth),
        "mixing": mixing(*after, types, truth),
    }


def left_out(atlas, query, name):
    """The share of a type left unlabelled once the reference lacks it, and of the other cells labelled rightly."""
    label = mapped(atlas[atlas.obs["truth"] != name], query).obs["condo_label"]
    lacking = (query.obs["truth"] == name).to_numpy()
    right = label.astype(str).to_numpy() == query.obs["truth"].to_numpy(str)
    return {"unlabelled": label[lacking].isna().mean(), "others right": by_type(right[~lacking], query[~lacking])}


if __name__ == "__main__":
    whole, lacking, queries = {}, {}, {"mixed": [], "sorted": [], "small": []}
    for study in sys.argv[2:] or STUDIES:
        *columns, distinct = STUDIES[study]
        atlas, query = load(sys.argv[1], study, *columns)
        result, alone, small = mapped(atlas, query), sorted_cells(atlas, query), few_cells(atlas, query)
        whole[study] = score(atlas, query, result, alone, small)
        queries["small"].append(small)
        queries["mixed"].append(calls(result))
        queries["sorted"].append(pd.concat(alone))
        for name in np.unique(query.obs["truth"]):
            lacking[name in distinct, study, name] = left_out(atlas, query, name)
    table = pd.DataFrame(whole).T
    table.loc["mean"] = table.mean()
    types = pd.DataFrame(lacking).T.rename_axis(["distinct", "study", "left out"]).sort_index()
    queries["bulk"] = [few_samples(adata) for adata in bulk_studies(sys.argv[1])]
    bins = pd.concat({kind: calibration(studies) for kind, studies in queries.items()})
    print(*(part.round(3).to_string() for part in (table, types, types.groupby("distinct").mean(), bins)), sep="\n\n")
