"""Tables 2 and 3: one feature and one continuous confounder, with and without each kind of shift and noise.

Prints the rMSE on the fitted source, and on new source samples whose confounder follows the target's distribution.
"""

from itertools import product

import numpy as np
from common import METHODS, arguments, fit, rmse, show

SHAPES = ("homoscedastic", "heteroscedastic", "nonlinear")
SHIFTS = {"both": (True, True), "label": (True, False), "feature": (False, True), "none": (False, False)}


def draw(rng, shape, n_samples, lowest):
    """The feature as the target would measure it, and the confounder."""
    z = rng.uniform(lowest, 8, n_samples)
    h = np.maximum(z - 5, 0) ** 2 if shape == "nonlinear" else z
    return rng.normal(4 * h + 1, 2 if shape == "homoscedastic" else h + 1)[:, None], z


def experiment(seed, shape, shift, noise, methods):
    rng = np.random.default_rng(seed)
    label_shift, feature_shift = SHIFTS[shift]
    (target, z_target), (truth, z_source) = draw(rng, shape, 200, 0), draw(rng, shape, 100, 4 * label_shift)
    new_truth, _ = draw(rng, shape, 100, 0)
    scale, offset = (2, 5) if feature_shift else (1, 0)
    source, new = (scale * x + offset + noise * rng.normal(size=x.shape) for x in (truth, new_truth))
    yield "Before", rmse(source, truth), rmse(new, new_truth)
    yield "Oracle", rmse((source - offset) / scale, truth), rmse((new - offset) / scale, new_truth)
    for method in methods:
        adapter = fit(method, source, target, z_source, z_target)
        yield method, rmse(adapter.transform(source), truth), rmse(adapter.transform(new), new_truth)


if __name__ == "__main__":
    args = arguments(
        __doc__,
        seeds=20,
        methods={"nargs": "+", "choices": METHODS, "default": list(METHODS)},
        shifts={"nargs": "+", "choices": SHIFTS, "default": list(SHIFTS)},
        noise={"nargs": "+", "type": float, "default": [0, 1]},
    )
    for noise, shift in product(args.noise, args.shifts):
        print(f"Noise {noise:g}, shift: {shift}")
        rows = [
            {"method": method, "shape": shape, "fitted": fitted, "new": new}
            for shape, seed in product(SHAPES, range(args.seeds))
            for method, fitted, new in experiment(seed, shape, shift, noise, args.methods)
        ]
        show(rows, "method", "shape", ["fitted", "new"])
