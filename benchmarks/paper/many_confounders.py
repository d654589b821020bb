"""Figures 2 and 3: the continuous experiment with both shifts, and up to 32 confounders.

Either all but one are irrelevant, or they are a noisy split of the true one, which is their sum.
"""

from itertools import product

import numpy as np
from common import METHODS, arguments, fit, rmse, show
from continuous import SHAPES, draw


def irrelevant(rng, z, n_confounders):
    return np.c_[z, rng.normal(size=(len(z), n_confounders - 1))]


def split(rng, z, n_confounders):
    noise = rng.normal(size=(len(z), n_confounders))
    return z[:, None] / n_confounders + noise - noise.mean(axis=1, keepdims=True)


def experiment(seed, shape, widen, n_confounders):
    rng = np.random.default_rng(seed)
    (target, z_target), (truth, z_source) = draw(rng, shape, 200, 0), draw(rng, shape, 100, 4)
    confounders, source = [widen(rng, z, n_confounders) for z in (z_source, z_target)], 2 * truth + 5
    for method in METHODS:
        yield method, rmse(fit(method, source, target, *confounders).transform(source), truth)


if __name__ == "__main__":
    args = arguments(__doc__, seeds=10, counts={"nargs": "+", "type": int, "default": [2, 8, 32]})
    for widen in (irrelevant, split):
        print(f"rMSE, {widen.__name__} confounders")
        rows = [
            {"method": method, "shape": shape, "confounders": count, "rMSE": error}
            for shape, count, seed in product(SHAPES, args.counts, range(args.seeds))
            for method, error in experiment(seed, shape, widen, count)
        ]
        show(rows, "method", ["shape", "confounders"], "rMSE")
