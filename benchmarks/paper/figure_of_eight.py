"""Figure 5: an affine map of two stacked circles, whose upper one holds half the target and a quarter of the source."""

from itertools import product

import numpy as np
from common import CATEGORICAL, arguments, fit, rmse, show

MATRICES = {"symmetric": [[1.5, 0.7], [0.7, 1.5]], "rotating": [[0.05, 1.1], [-1.5, 1.3]]}


def draw(rng, share, n_points=200):
    upper, angle = np.arange(n_points) < share * n_points, rng.uniform(0, 2 * np.pi, n_points)
    return np.c_[np.cos(angle), np.sin(angle) + 2 * upper] + rng.normal(0, 0.1, (n_points, 2)), upper


if __name__ == "__main__":
    args, rows = arguments(__doc__, seeds=50), []
    for (name, matrix), seed in product(MATRICES.items(), range(args.seeds)):
        rng = np.random.default_rng(seed)
        (source, z_source), (points, z_target) = draw(rng, 0.25), draw(rng, 0.5)
        truth, target = source @ matrix + [4, 2], points @ matrix + [4, 2]
        for method in CATEGORICAL:
            result = fit(method, source, target, z_source, z_target, transform_type="affine").transform(source)
            rows.append({"method": method, "matrix": name, "rMSE": rmse(result, truth)})
    show(rows, "method", "matrix", "rMSE", 3)
