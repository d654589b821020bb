"""Figure 7: batch 2 of bladderbatch onto batch 5, given cancer or not; then without seven of batch 2's cancers.

Prints the silhouettes of batch (lower is better) and of cancer (higher is better), on all 22,283 probe sets.
"""

from time import perf_counter

import numpy as np
from common import CATEGORICAL, arguments, fit, show
from sklearn.metrics import silhouette_score

import condo_sc as cs


def load(n_dropped=0):
    """Source, target, and whether each of their samples is a cancer."""
    adata = cs.datasets.bladderbatch()
    values, cancer = adata.X.astype(float), (adata.obs["cancer"] == "Cancer").to_numpy()
    source, target = (np.flatnonzero(adata.obs["batch"] == batch) for batch in "25")
    source = np.setdiff1d(source, source[cancer[source]][:n_dropped])
    return values[source], values[target], cancer[source], cancer[target]


def silhouettes(source, target, z_source, z_target):
    values, batch = np.vstack([source, target]), np.repeat([0, 1], [len(source), len(target)])
    return {"batch": silhouette_score(values, batch), "cancer": silhouette_score(values, np.r_[z_source, z_target])}


if __name__ == "__main__":
    arguments(__doc__)
    rows = []
    for n_dropped in (0, 7):
        source, *rest = load(n_dropped)
        rows.append({"method": "Before", "dropped": n_dropped, **silhouettes(source, *rest), "seconds": 0})
        for method in CATEGORICAL:
            start = perf_counter()
            result = fit(method, source, *rest).transform(source)
            seconds = perf_counter() - start
            rows.append({"method": method, "dropped": n_dropped, **silhouettes(result, *rest), "seconds": seconds})
    show(rows, "method", "dropped", ["batch", "cancer", "seconds"], 3)
