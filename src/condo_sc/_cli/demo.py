"""The paper's bladder cancer experiment, on the data that ship with the package."""

from argparse import Namespace

from anndata import AnnData
from sklearn.metrics import silhouette_score

from ..datasets import bladderbatch
from ..pp import correct


def run_demo(_: Namespace) -> None:
    adata = bladderbatch()
    adata = adata[adata.obs["batch"].isin(["2", "5"])].copy()
    adata.obs["is_cancer"] = adata.obs["cancer"] == "Cancer"
    before = _silhouettes(adata)
    correct(adata, "batch", "is_cancer", source="2", target="5")
    after = _silhouettes(adata)

    print(f"bladderbatch: {adata.n_obs} microarrays of {adata.n_vars:,} probe sets.")
    print("Moved batch 2 onto batch 5, keeping the difference between cancer and not.\n")
    print(f"{'silhouette':<12}{'before':>8}{'after':>8}")
    for name, aim in (("batch", "lower is better: the batches mix"), ("cancer", "higher is better: biology stays")):
        print(f"{name:<12}{before[name]:>8.3f}{after[name]:>8.3f}   {aim}")


def _silhouettes(adata: AnnData) -> dict[str, float]:
    columns = {"batch": "batch", "cancer": "is_cancer"}
    return {name: silhouette_score(adata.X, adata.obs[column]) for name, column in columns.items()}
