"""How accuracy is measured: real pairs of batches, made unalike in composition, and scored on unlabelled cells."""

from pathlib import Path
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.spatial.distance import cdist

HELD_OUT = 0.4
THINNING = 6
FEWEST_CELLS = 12
N_COMPONENTS = 15
N_NEIGHBOURS = 10


class Case(NamedTuple):
    file: str
    label: str
    source: str
    target: str
    depth: str | None = None
    """The column of library sizes, for files that hold only some genes."""


CASES = {
    "Drop-seq to CEL-seq2": Case("cellbench_3cl_2protocols", "cell_line", "dropseq", "celseq2"),
    "CEL-seq2 to 10x": Case("cellbench_3cl_3protocols", "cell_line", "celseq2", "10x", "total_count_per_cell"),
    "RNA mixtures": Case("cellbench_rnamix", "mixture", "sortseq", "celseq2"),
    "PBMC 3' to 5'": Case("pbmc_3chemistries", "cell_type", "3pv2", "5p", "nUMI"),
    "Mouse ES cells": Case("mesc_2batches", "cell_type", "batch2", "batch3"),
}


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
    counts = to_dense(adata.X)
    depth = adata.obs[case.depth].to_numpy(float) if case.depth else counts.sum(axis=1)
    result = ad.AnnData(sp.csr_matrix(np.log1p(1e4 * counts / depth[:, None]), dtype=np.float32), obs)
    sizes = obs.value_counts(["truth", "batch"]).unstack(fill_value=0)
    return result[obs["truth"].map(sizes.min(axis=1)) >= FEWEST_CELLS].copy()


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


def neighbour_scores(points, obs):
    """Among each cell's neighbours: the other batch's share over its share of the type, and the own type's share."""
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    neighbours = np.argsort(distances, axis=1)[:, :N_NEIGHBOURS]
    batch, truth = (pd.factorize(obs[name])[0] for name in ("batch", "truth"))
    share = pd.Series(batch).groupby(truth).transform("mean").to_numpy()
    expected = np.where(batch == 1, 1 - share, share)
    return {
        "mixing": np.mean(batch[neighbours] != batch[:, None]) / expected.mean(),
        "purity": np.mean(truth[neighbours] == truth[:, None]),
    }


def batch_distance(values, obs):
    """Root mean square distance between the batches' means of each type, without the part that sampling explains."""
    groups = pd.DataFrame(values).groupby([obs["batch"].to_numpy(), obs["truth"].to_numpy()])
    means, noise = groups.mean(), groups.sem() ** 2
    excess = (means.loc["source"] - means.loc["target"]) ** 2 - noise.loc["source"] - noise.loc["target"]
    return np.sqrt(np.clip(excess.to_numpy().mean(), 0, None))


def scores(adata, corrected):
    """`left`, `mixing` and `purity` of the cells that had no label."""
    hidden = adata.obs["label"].isna().to_numpy()
    obs, before, after = adata.obs[hidden], to_dense(adata.X[hidden]), to_dense(corrected[hidden])
    centred = after - after.mean(axis=0)
    variances, axes = np.linalg.eigh(centred @ centred.T)
    points = axes[:, -N_COMPONENTS:] * np.sqrt(variances[-N_COMPONENTS:])
    return {"left": batch_distance(after, obs) / batch_distance(before, obs), **neighbour_scores(points, obs)}
