"""Raw counts, drift, patients within a condition, and surface proteins, on real studies.

Usage: python benchmarks/designs.py FOLDER [counts] [combat_seq] [cells] [drift] [within] [proteins]

docs/accuracy.md says where FOLDER's files come from. `combat_seq` needs the package inmoose.
"""

import sys
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

import condo_sc as cs


def logged(counts, per):
    counts = counts.toarray() if sp.issparse(counts) else counts
    return np.log1p(per * counts / counts.sum(axis=1, keepdims=True))


def explained(counts, obs):
    """The sums of squares of batch and of type in log counts per million, each over that of the residuals."""
    counts = counts.toarray() if sp.issparse(counts) else np.asarray(counts)
    values = np.log2((counts + 0.5) / counts.sum(axis=1, keepdims=True))

    def residual(*names):
        design = pd.get_dummies(obs[list(names)].astype(str)).to_numpy(float)
        return np.sum((values - design @ np.linalg.lstsq(design, values)[0]) ** 2)

    both = residual("batch", "cell_type")
    return {"batch": residual("cell_type") / both - 1, "type": residual("batch") / both - 1}


def counts(folder):
    adata = ad.read_h5ad(folder / "bulk_bottomly.h5ad")
    genes = np.ravel(adata.X.mean(axis=0)) > 5
    results = {"before": adata.X}
    for target in adata.obs["batch"].cat.categories:
        results[f"onto {target}"] = cs.pp.correct(
            adata, "batch", "cell_type", target=target, transform_type="counts", out=True
        )
    return pd.DataFrame({name: explained(x[:, genes], adata.obs) for name, x in results.items()}).T


def combat_seq(folder):
    from inmoose.pycombat import pycombat_seq

    adata = ad.read_h5ad(folder / "bulk_bottomly.h5ad")
    adata = adata[:, np.ravel(adata.X.mean(axis=0)) > 5].copy()
    methods = {
        "condo_sc": lambda: cs.pp.correct(adata, "batch", "cell_type", transform_type="counts", out=True),
        "ComBat-seq": lambda: pycombat_seq(adata.X.toarray().T, list(adata.obs["batch"]), adata.obs[["cell_type"]]).T,
    }
    methods["condo_sc"]()
    rows = {}
    for name, correct in methods.items():
        start = time.perf_counter()
        result = correct()
        rows[name] = {"seconds": time.perf_counter() - start, **explained(result, adata.obs)}
    return pd.DataFrame(rows).T


def gap(values, obs):
    """Root mean square distance between two batches' means of each type."""
    means = pd.DataFrame(values).groupby([obs["batch"].to_numpy(str), obs["cell_type"].to_numpy(str)]).mean()
    first, second = (means.loc[batch] for batch in means.index.levels[0])
    return np.sqrt(np.nanmean((first - second) ** 2))


def cells(folder):
    """Counts of single cells, learned from half of them and scored on the other half's summed counts."""
    rows = {}
    for file, label, source, target in (
        ("cellbench_3cl_2protocols", "cell_line", "dropseq", "celseq2"),
        ("mesc_2batches", "cell_type", "batch2", "batch3"),
        ("pancreas_donors", "cell_type", "segerstolpe_smartseq2", "baron_indrop"),
    ):
        adata = ad.read_h5ad(folder / f"{file}.h5ad")
        held = np.arange(adata.n_obs) % 2 == 0
        result = cs.pp.correct(adata, "batch", label, source, target, fit_on=~held, transform_type="counts", out=True)
        groups = pd.get_dummies(adata.obs["batch"].astype(str) + "/" + adata.obs[label].astype(str))[held]
        groups = groups.loc[:, groups.sum() >= 20]
        obs = pd.DataFrame([name.split("/") for name in groups], columns=["batch", "cell_type"])
        before, after = (gap(logged(groups.to_numpy(float).T @ x[held], 1e5), obs) for x in (adata.X, result))
        rows[file] = {"gap left": after / before, "stored values": result.nnz / adata.X.nnz}
    return pd.DataFrame(rows).T


def drift(folder):
    """How much the replicates of one accession differ, as the root of their mean variance."""
    adata = ad.read_h5ad(folder / "metab_arabidopsis1.h5ad")
    adata = adata[:, np.isnan(adata.X).mean(axis=0) < 0.2].copy()
    controls = (adata.obs["sample_type"] == "QC").to_numpy()
    results = {"before": adata.X}
    for name, options in {
        "shift": {},
        "shift and run order": {"remove": "run_order"},
        "shift, from the controls": {"fit_on": controls},
        "shift and run order, from the controls": {"remove": "run_order", "fit_on": controls},
    }.items():
        results[name] = cs.pp.correct(adata, "batch", [], transform_type="shift", out=True, **options)
    accession = adata.obs["cell_type"].to_numpy(str)[~controls]
    return pd.Series(
        {name: pd.DataFrame(x[~controls]).groupby(accession).var().mean().mean() ** 0.5 for name, x in results.items()}
    )


def within(folder):
    """The 100 largest responses to interferon, averaged over types, and the spread between donors."""
    adata = ad.read_h5ad(folder / "kang_full.h5ad")
    values = logged(adata.X.astype(np.float32), 1e4)[:, adata.var["highly_variable"].to_numpy()]
    obs = adata.obs.assign(sample=adata.obs["donor"].astype(str) + " " + adata.obs["batch"].astype(str))
    adata = ad.AnnData(sp.csr_matrix(values), obs)
    result = cs.pp.correct(adata, "sample", "cell_type", within="batch", out=True).toarray()
    rows, top = {}, None
    for name, x in {"before": values, "after": result}.items():
        means = pd.DataFrame(x).groupby([obs[key].to_numpy(str) for key in ("batch", "cell_type")]).mean()
        response = (means.loc["STIM"] - means.loc["CTRL"]).mean()
        top = response.nlargest(100).index if top is None else top
        common = obs["cell_type"].isin(["CD14+ Monocytes", "CD4+ T cells"]).to_numpy()
        keys = [obs[key].to_numpy(str)[common] for key in ("batch", "cell_type", "donor")]
        donors = pd.DataFrame(x[common]).groupby(keys).mean().groupby(level=[0, 1]).var()
        rows[name] = {"response": response[top].mean(), "between donors": donors.mean(axis=None) ** 0.5}
    return pd.DataFrame(rows).T


def proteins(folder):
    """The gap between two runs of the control cells that is left, for each way of normalising antibody counts."""
    adata = ad.read_h5ad(folder / "asap_pbmc_protein.h5ad")
    adata = adata[adata.obs["batch"].isin(["c1", "c3"])]
    logs, rows = np.log1p(adata.X.toarray().astype(float)), {}
    for name, values in {"centred logs": logs - logs.mean(axis=1, keepdims=True), "log1p": logs}.items():
        data = ad.AnnData(values, adata.obs.copy())
        for kind in ("location-scale", "local"):
            result = cs.pp.correct(data, "batch", "cell_type", "c3", "c1", transform_type=kind, out=True)
            rows[name, kind] = gap(result, data.obs) / gap(values, data.obs)
    return pd.Series(rows)


PARTS = {part.__name__: part for part in (counts, combat_seq, cells, drift, within, proteins)}

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or PARTS:
        print(part, PARTS[part](Path(sys.argv[1])).round(3).to_string(), "", sep="\n")
