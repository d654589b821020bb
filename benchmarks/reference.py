"""Label real batches from a reference, with every type in it and with each left out in turn.

Usage: python benchmarks/reference.py FOLDER [STUDY ...]

FOLDER holds the studies as h5ad files of counts. The largest batch is the reference and the others are the query.
Shares are means over types, and a cell with no label counts as wrong.
"""

import sys
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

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
}


def load(folder, study, batch, label, library):
    """Log-normalised singlets of the types that have 30 cells, on the highly variable genes if some are marked."""
    adata = ad.read_h5ad(Path(folder) / f"{study}.h5ad")
    sizes = adata.obs[library].to_numpy(float) if library else np.asarray(adata.X.sum(axis=1)).ravel()
    counts = adata.X[:, adata.var["highly_variable"].to_numpy()] if "highly_variable" in adata.var else adata.X
    obs = pd.DataFrame({"batch": adata.obs[batch].astype(str), "truth": adata.obs[label].astype(str)})
    common = obs.groupby("truth")["truth"].transform("size") >= 30
    keep = (common & (adata.obs.get("demuxlet_cls", "SNG") == "SNG")).to_numpy()
    values = sp.csr_matrix(sp.diags(1e4 / sizes) @ counts, dtype=np.float32).log1p()
    whole = ad.AnnData(values[keep], obs=obs[keep])
    largest = (whole.obs["batch"] == whole.obs["batch"].mode()[0]).to_numpy()
    held = whole.obs["truth"][largest].value_counts()
    return whole[largest].copy(), whole[~largest & whole.obs["truth"].isin(held.index[held >= 10])].copy()


def mapped(atlas, query, label_key=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return cs.pp.map_query(query, cs.Reference.from_anndata(atlas, "truth"), "batch", label_key, copy=True)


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
    """The share that is right when each type of the query's largest batch is mapped alone, if it has 30 cells."""
    batch = query[query.obs["batch"] == query.obs["batch"].mode()[0]]
    sizes = batch.obs["truth"].value_counts()
    labels = {
        name: mapped(atlas, batch[batch.obs["truth"] == name]).obs["condo_label"] for name in sizes.index[sizes >= 30]
    }
    return np.mean([(label == name).mean() for name, label in labels.items()])


def score(atlas, query):
    result, truth = mapped(atlas, query), query.obs["truth"].to_numpy(str)
    label, types = result.obs["condo_label"], atlas.obs["truth"].to_numpy(str)
    pca = PCA(30, random_state=0).fit(atlas.X.toarray())
    before = pca.transform(atlas.X.toarray()), pca.transform(query.X.toarray())
    after = mapped(atlas, atlas, "truth").obsm["X_condo"], result.obsm["X_condo"]
    right, sure = label.astype(str).to_numpy() == truth, result.obs["condo_confidence"].to_numpy() > 0.9
    return {
        "right": by_type(right, query),
        "unlabelled": by_type(label.isna(), query),
        "sorted": sorted_cells(atlas, query),
        "10 neighbours": by_type(KNeighborsClassifier(10).fit(before[0], types).predict(before[1]) == truth, query),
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
    whole, lacking = {}, {}
    for study in sys.argv[2:] or STUDIES:
        *columns, distinct = STUDIES[study]
        atlas, query = load(sys.argv[1], study, *columns)
        whole[study] = score(atlas, query)
        for name in np.unique(query.obs["truth"]):
            lacking[name in distinct, study, name] = left_out(atlas, query, name)
    table = pd.DataFrame(whole).T
    table.loc["mean"] = table.mean()
    types = pd.DataFrame(lacking).T.rename_axis(["distinct", "study", "left out"]).sort_index()
    print(*(part.round(3).to_string() for part in (table, types, types.groupby("distinct").mean())), sep="\n\n")
