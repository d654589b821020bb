"""California housing: districts below the median income onto those above it, given latitude and longitude.

A logistic regression learns on the richer districts whether a house price is above their median, and is scored on
whether a poorer district's is above the poorer median. Each seed draws 2,000 districts a side to fit on, and scores the
other poorer ones. The folder must hold california_housing.csv.gz (Pace and Barry 1997), which is
datasets/housing/housing.csv at github.com/ageron/handson-ml2, compressed.
"""

from itertools import product

import numpy as np
import pandas as pd
from common import METHODS, arguments, fit, show
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

if __name__ == "__main__":
    args, rows = arguments(__doc__, seeds=3, data=True), []
    table = pd.read_csv(args.folder / "california_housing.csv.gz").dropna()
    per_household = table[["total_rooms", "total_bedrooms", "population"]].div(table["households"], axis=0)
    values = scale(np.log(np.c_[table[["median_income", "housing_median_age", "population"]], per_household]))
    place = table[["latitude", "longitude"]].to_numpy()
    rich = table["median_income"] > table["median_income"].median()
    price = table["median_house_value"]
    dear = (price > price.groupby(rich).transform("median")).to_numpy()
    for kind, seed in product(("location-scale", "affine"), range(args.seeds)):
        rng = np.random.default_rng(seed)
        source, scored = np.split(rng.permutation(np.flatnonzero(~rich)), [2000])
        target = rng.permutation(np.flatnonzero(rich))[:2000]
        classifier = LogisticRegression().fit(values[target], dear[target])
        results = {"Before": values[scored]}
        for method in METHODS:
            adapter = fit(method, values[source], values[target], place[source], place[target], transform_type=kind)
            results[method] = adapter.transform(values[scored])
        for method, result in results.items():
            rows.append({"method": method, "map": kind, "accuracy": classifier.score(result, dear[scored])})
    show(rows, "method", "map", "accuracy", 3)
