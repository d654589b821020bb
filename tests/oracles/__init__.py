"""What limma, edgeR and sva give on the bundled arrays and on simulated counts, from scripts/make_oracles.py."""

from pathlib import Path

import anndata
import pandas as pd


def table(name, prefix=""):
    frame = pd.read_csv(Path(__file__).with_name(f"{name}.csv"), index_col=0)
    return frame.filter(regex=f"^{prefix}").rename(columns=lambda column: column.removeprefix(prefix))


def counts(name="counts"):
    values = table(name).T
    return anndata.AnnData(values.to_numpy(copy=True), obs=table(f"{name}_sheet"), var=values.T[[]])
