"""How accuracy is measured: real pairs of batches, made unalike in composition, and scored on unlabelled cells."""

from pathlib import Path
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import condo_sc as cs

HELD_OUT = 0.4
THINNING = 6
FEWEST_CELLS = 12
N_COMPONENTS = 15
N_NEIGHBOURS = 10
# A gene is harmed if its gap in some type grew by this much, and by this many standard errors.
HARMFUL_GROWTH, HARMFUL_ERRORS = 0.5, 3


class Case(NamedTuple):
    file: str
    label: str
    source: str
    target: str
    depth: str | None = None
    """The column of library sizes, for files that hold only some genes."""

    def reverse(self):
        return self._replace(source=self.target, target=self.source)


_PANCREAS = Case("pancreas_donors", "cell_type", "baron_indrop", "segerstolpe_smartseq2")
_THINNED = _PANCREAS._replace(file="pancreas_shallow")
_INTERFERON = Case("kang_full", "cell_type", "STIM", "CTRL")
CASES = {
    "Drop-seq to CEL-seq2": Case("cellbench_3cl_2protocols", "cell_line", "dropseq", "celseq2"),
    "CEL-seq2 to 10x": Case("cellbench_3cl_3protocols", "cell_line", "celseq2", "10x", "total_count_per_cell"),
    "RNA mixtures": Case("cellbench_rnamix", "mixture", "sortseq", "celseq2"),
    "PBMC 3' to 5'": Case("pbmc_3chemistries", "cell_type", "3pv2", "5p", "nUMI"),
    "Mouse ES cells": Case("mesc_2batches", "cell_type", "batch2", "batch3"),
    "Stimulated to control": _INTERFERON,
    "Control to stimulated": _INTERFERON.reverse(),
    "inDrop to Smart-seq2": _PANCREAS,
    "Smart-seq2 to inDrop": _PANCREAS.reverse(),
    "Shallow to deep": _THINNED,
    "Deep to shallow": _THINNED.reverse(),
}
"""The cases that guided the design of the estimators."""
OTHER_CASES = {
    **{f"{name}, reversed": case.reverse() for name, case in list(CASES.items())[:5]},
    "PBMC 3' v1 to 5'": CASES["PBMC 3' to 5'"]._replace(source="3pv1"),
    "Proteins, CITE-seq to ASAP-seq": Case("asap_pbmc_protein", "cell_type", "c1", "c3"),
    "Proteins, ASAP-seq to CITE-seq": Case("asap_pbmc_protein", "cell_type", "c4", "c2"),
    "Five lines to Drop-seq": Case("cellbench_5cl", "cell_type", "celseq2_5cl_p1", "dropseq", "size"),
    "Five lines, plate to plate": Case("cellbench_5cl", "cell_type", "celseq2_5cl_p3", "celseq2_5cl_p1", "size"),
}
"""Further cases, of which six guided how zeros are lifted."""


def to_dense(matrix):
    return (matrix.toarray() if sp.issparse(matrix) else np.array(matrix)).astype(np.float64)


def load_case(folder, case):
    """Log-normalised counts with `batch` ("source" or "target") and `truth`, without doublets and scarce types."""
    adata = ad.read_h5ad(Path(folder) / f"{case.file}.h5ad")
    if "demuxlet_cls" in adata.obs:
        adata = adata[adata.obs["demuxlet_cls"] == "SNG"]
    adata = adata[adata.obs["batch"].isin([case.source, case.target])]
    obs = pd.DataFrame(index=adata.obs_names)
    obs["batch"] = np.where(adata.obs["batch"] == case.source, "source", "target")
    obs["truth"] = adata.obs[case.label].astype(str)
    counts = sp.csr_matrix(adata.X, dtype=float)
    depth = adata.obs[case.depth].to_numpy(float) if case.depth else np.ravel(counts.sum(axis=1))
    if "highly_variable" in adata.var:
        counts = counts[:, adata.var["highly_variable"].to_numpy()]
    result = ad.AnnData((sp.diags(1e4 / depth) @ counts).log1p().astype(np.float32).sorted_indices(), obs)
    sizes = obs.value_counts(["truth", "batch"]).unstack(fill_value=0)
    return result[obs["truth"].map(sizes.min(axis=1)) >= FEWEST_CELLS].copy()


def subsample(adata, seed, n_cells=100, n_types=3):
    """About `n_cells` of each batch, from some of the commonest types."""
    rng, obs = np.random.default_rng(seed), adata.obs
    types = rng.permutation(obs["truth"].value_counts().index[: n_types + 2].to_numpy(str))[:n_types]
    place = pd.Series(rng.random(len(obs)), obs.index).groupby([obs["batch"], obs["truth"]], observed=True).rank()
    return adata[obs["truth"].isin(types) & (place <= n_cells / len(types))].copy()


def hold_out(adata, seed):
    """Hide the `label` of some cells of every type, and thin the rest so that the two batches' compositions differ."""
    rng = np.random.default_rng(seed)
    obs = adata.obs.assign(draw=rng.random(adata.n_obs))
    groups = obs.groupby(["batch", "truth"], observed=True)["draw"]
    place, size = groups.rank() - 1, groups.transform("size")
    n_hidden = np.floor(HELD_OUT * size)
    scarce_in_source = obs["truth"].isin(rng.permutation(np.unique(obs["truth"]))[::2])
    scarce = scarce_in_source == (obs["batch"] == "source")
    n_labelled = (size - n_hidden).mask(scarce, np.maximum((size - n_hidden) // THINNING, 3))
    result = adata[place < n_hidden + n_labelled].copy()
    result.obs["label"] = obs["truth"].mask(place < n_hidden).astype("category")
    return result


def condo(adata, confounders="label", **options):
    """Our correction, learned from the labelled cells and applied without labels."""
    labelled = adata[adata.obs["label"].notna()].copy()
    correction = cs.pp.fit(labelled, "batch", confounders, "source", "target", **options)
    return cs.pp.apply(ad.AnnData(adata.X, adata.obs[["batch"]]), correction, out=True)


def linear_model(adata):
    """limma's approach. By the Frisch-Waugh theorem, the batch coefficient needs only the batch's residual."""
    values, source = to_dense(adata.X), (adata.obs["batch"] == "source").to_numpy()
    labelled = adata.obs["label"].notna().to_numpy()
    indicator = pd.Series(source[labelled], dtype=float)
    residual = (indicator - indicator.groupby(adata.obs["label"].to_numpy()[labelled]).transform("mean")).to_numpy()
    return values - np.outer(source, residual @ values[labelled] / (residual @ residual))


def neighbour_scores(points, obs):
    """Among each cell's neighbours: the other batch's share over its share of the type, and the own type's share."""
    neighbours = NearestNeighbors(n_neighbors=N_NEIGHBOURS, algorithm="brute").fit(points).kneighbors()[1]
    batch, truth = (pd.factorize(obs[name])[0] for name in ("batch", "truth"))
    share = pd.Series(batch).groupby(truth).transform("mean").to_numpy()
    expected = np.where(batch == 1, 1 - share, share)
    return {
        "mixing": np.mean(batch[neighbours] != batch[:, None]) / expected.mean(),
        "purity": np.mean(truth[neighbours] == truth[:, None]),
    }


def gaps(values, obs):
    """(types, genes) differences between the batches' means, and their sampling variances."""
    groups = obs.groupby(["batch", "truth"], observed=True).indices
    means = np.array([values[groups[key]].mean(axis=0) for key in sorted(groups)])
    noise = np.array([values[groups[key]].var(axis=0, ddof=1) / len(groups[key]) for key in sorted(groups)])
    return np.subtract(*np.split(means, 2)), np.add(*np.split(noise, 2))


def scores(adata, corrected, neighbours=True):
    """`left`, `harm` and, with `neighbours`, `mixing` and `purity`, of the cells that had no label."""
    hidden = adata.obs["label"].isna().to_numpy()
    obs, values = adata.obs[hidden], to_dense(corrected[hidden])
    (before, noise_before), (after, noise) = gaps(to_dense(adata.X[hidden]), obs), gaps(values, obs)
    harmed = np.abs(after) - np.abs(before) > np.maximum(HARMFUL_GROWTH, HARMFUL_ERRORS * np.sqrt(noise))
    result = {"left": np.sqrt(max(np.mean(after**2 - noise), 0) / np.mean(before**2 - noise_before))}
    if neighbours:
        pca = PCA(N_COMPONENTS, svd_solver="randomized", random_state=0)
        result |= neighbour_scores(pca.fit_transform(values.astype(np.float32)), obs)
    return result | {"harm": 1000 * harmed.any(axis=0).mean()}


def measure(folder, methods, cases=CASES, seeds=range(3), small=False, neighbours=True):
    """The mean scores of each case and method. A method takes the AnnData of `hold_out`, and returns its values."""
    rows = []
    for name, case in cases.items():
        whole = load_case(folder, case)
        for seed in seeds:
            adata = hold_out(subsample(whole, seed) if small else whole, seed)
            for method, correct in methods.items():
                rows.append({"case": name, "method": method, **scores(adata, correct(adata), neighbours)})
    return pd.DataFrame(rows).groupby(["case", "method"], sort=False).mean()
