"""SNARE-seq: 10 RNA features onto 19 ATAC features, scored by a cell-type classifier that saw only ATAC.

The classifier is a logistic regression on 500 cells. The map is learned from those and a few other cells with both
assays, and the remaining 447 cells are scored. Features are standardised. The folder must hold snareseq/ with the
files of data/SNARE at github.com/rsinghlab/SCOT (Chen, Lake and Zhang 2019).
"""

from itertools import product

import numpy as np
import pandas as pd
from common import arguments, fit, show
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

if __name__ == "__main__":
    args, rows = arguments(__doc__, seeds=10, data=True), []
    folder = args.folder / "snareseq"
    rna, atac = (scale(np.load(folder / f"SNAREseq_{assay}_feat.npy")) for assay in ("rna", "atac"))
    label = pd.read_csv(folder / "SNAREseq_metadata.txt", sep="\t")["CellType"].to_numpy(str)
    for n_cells, seed in product((5, 10, 20, 50, 100), range(args.seeds)):
        trained, labelled, scored = np.split(np.random.default_rng(seed).permutation(len(label)), [500, 600])
        labelled = labelled[:n_cells]
        reference = np.r_[trained, labelled]
        classifier = LogisticRegression(max_iter=1000).fit(atac[trained], label[trained])
        results = {"ATAC itself": atac[scored]}
        for method in ("MMD", "ConDo MMD"):
            sides = rna[labelled], atac[reference], label[labelled], label[reference]
            results[method] = fit(method, *sides, transform_type="affine").transform(rna[scored])
        for method, values in results.items():
            rows.append({"method": method, "cells": n_cells, "accuracy": classifier.score(values, label[scored])})
    show(rows, "method", "cells", "accuracy")
