"""ANSUR II: 93 standardised body measures of 500 people a side, 75% male in the source and 25% in the target.

The source is distorted by a scale and a shift from U(0.5, 2), or by a random matrix with those singular values.
The folder must hold ansur2.csv.gz: the male and the female public files of the 2012 US Army Anthropometric Survey
(Natick Soldier RD&E Center) joined, as copied at github.com/senihberkay/US-Army-ANSUR-II.
"""

from itertools import product

import numpy as np
import pandas as pd
from common import CATEGORICAL, arguments, fit, rmse, show
from scipy.stats import ortho_group
from sklearn.preprocessing import scale


def distort(rng, values, kind):
    width = values.shape[1]
    stretch = rng.uniform(0.5, 2, width)
    if kind == "location-scale":
        return values * stretch + rng.uniform(0.5, 2, width)
    left, right = ortho_group.rvs(width, size=2, random_state=rng)
    return values @ (left * stretch @ right).T


if __name__ == "__main__":
    args, rows = arguments(__doc__, seeds=5, data=True), []
    table = pd.read_csv(args.folder / "ansur2.csv.gz")
    values, male = scale(table.iloc[:, 1:94].to_numpy(float)), (table["Gender"] == "Male").to_numpy()
    for kind, seed in product(("location-scale", "affine"), range(args.seeds)):
        rng = np.random.default_rng(seed)
        men, women = rng.permutation(np.flatnonzero(male)), rng.permutation(np.flatnonzero(~male))
        ours, theirs = np.r_[men[:375], women[:125]], np.r_[men[375:500], women[125:500]]
        source = distort(rng, values[ours], kind)
        rows.append({"method": "Before", "map": kind, "rMSE": rmse(source, values[ours])})
        for method in CATEGORICAL:
            adapter = fit(method, source, values[theirs], male[ours], male[theirs], transform_type=kind)
            rows.append({"method": method, "map": kind, "rMSE": rmse(adapter.transform(source), values[ours])})
    show(rows, "method", "map", "rMSE", 3)
