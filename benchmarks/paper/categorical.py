"""Figure 4: one feature and two categories, mixed 3:1 in the target and 1:3 in the source, at several sample sizes."""

from itertools import product

import numpy as np
from common import CATEGORICAL, arguments, fit, rmse, show


def draw(rng, n_samples, share):
    first = np.arange(n_samples) < round(share * n_samples)
    return rng.normal(np.where(first, 5, 0), np.where(first, 1, 2))[:, None], first


if __name__ == "__main__":
    args, rows = arguments(__doc__, seeds=20), []
    for n_samples, seed in product((10, 20, 50, 100, 200), range(args.seeds)):
        rng = np.random.default_rng(seed)
        (target, z_target), (truth, z_source) = draw(rng, n_samples, 0.75), draw(rng, n_samples, 0.25)
        source = 2 * truth + 5
        for method in CATEGORICAL:
            result = fit(method, source, target, z_source, z_target).transform(source)
            rows.append({"method": method, "samples": n_samples, "rMSE": rmse(result, truth)})
    show(rows, "method", "samples", "rMSE")
