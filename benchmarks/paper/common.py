"""What the paper's experiments share: the methods, the error, and the printing of tables."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import condo_sc as cs

BLIND = {"Gaussian OT": {"shrink": False}, "MMD": {"divergence": "mmd", "shrink": False}}
CONDO = {
    "ConDo linear": {"model": "linear"},
    "ConDo GP": {"model": "gp"},
    "ConDo mixture": {"model": "mixture"},
    "ConDo MMD": {"divergence": "mmd"},
}
METHODS = BLIND | CONDO
CATEGORICAL = [name for name in METHODS if name != "ConDo GP"]
"""On categories alone the GP is the linear model."""

# Small samples overlap thinly by design.
warnings.filterwarnings("ignore", "Thin overlap|Too few cells")


def fit(method, source, target, z_source, z_target, **options):
    """The baselines are not told the confounders, and no method floors its result."""
    confounders = (None, None) if method in BLIND else (z_source, z_target)
    adapter = cs.ConDoAdapter(**METHODS[method], keep_zeros=False, nonnegative=False, **options)
    return adapter.fit(source, target, *confounders)


def rmse(values, truth):
    return float(np.sqrt(np.mean((values - truth) ** 2)))


def arguments(doc, *, seeds=None, data=False, **more):
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    if data:
        parser.add_argument("folder", type=Path, help="the folder that holds the data")
    if seeds:
        parser.add_argument("--seeds", type=int, default=seeds)
    for name, settings in more.items():
        parser.add_argument(f"--{name}", **settings)
    return parser.parse_args()


def show(rows, index, columns, values, digits=2):
    """Print the means over seeds, in the order in which the rows came."""
    table = pd.DataFrame(rows).pivot_table(values, index, columns, sort=False)
    print(table.to_string(float_format=f"{{:.{digits}f}}".format), end="\n\n", flush=True)
