"""Accuracy of the local map on real data, beside the default's.

Usage: python benchmarks/local_accuracy.py FOLDER [cases] [others] [small]

FOLDER holds the h5ad files that `protocol.CASES` names; docs/accuracy.md says where they come from.
"""

import sys
import warnings
from functools import partial

from protocol import CASES, OTHER_CASES, condo, linear_model, measure

LOCAL = {"local": partial(condo, transform_type="local")}
PANCREAS = {name: case for name, case in CASES.items() if case.file.startswith("pancreas")}
PARTS = {
    "cases": partial(measure, methods=LOCAL),
    "others": partial(measure, methods=LOCAL | {"default": condo}, cases=OTHER_CASES, seeds=[0]),
    "small": partial(measure, methods=LOCAL | {"default": condo, "linear": linear_model}, cases=PANCREAS, small=True),
}

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or PARTS:
        table = PARTS[part](sys.argv[1])
        print(table.round(3).to_string(), table.groupby("method", sort=False).mean().round(3), sep="\n\n")
